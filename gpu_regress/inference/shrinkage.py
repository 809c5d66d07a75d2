"""Pulling estimates towards their common mean, as metafor's `blup` does, on the host."""

from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Backend
from gpu_regress.kernels.between import find_priors

_WORK_PER_ESTIMATE = 50


class Shrunk(NamedTuple):
    estimate: np.ndarray
    std_error: np.ndarray
    prior_mean: np.ndarray
    prior_sd: np.ndarray


def shrink_estimates(
    estimate: np.ndarray,
    std_error: np.ndarray,
    informs: np.ndarray,
    pool: np.ndarray | None,
    host: Backend,
) -> Shrunk:
    """Down each column, among the rows that have the same `pool`; `None` is one for all.

    Only the estimates in the mask `informs` are evidence for the prior.
    """
    order: np.ndarray | slice = slice(None)
    edges = np.array([0, len(estimate)])
    if pool is not None:
        sizes = np.bincount(pool)
        edges = np.append(0, np.cumsum(sizes))
        if (pool[1:] < pool[:-1]).any():
            order = np.argsort(pool.astype(np.min_scalar_type(len(sizes))), kind="stable")
    evidence = (estimate, np.where(informs, std_error, np.nan))
    prior = np.empty(((len(edges) - 1) * estimate.shape[1], 3))
    arguments = (edges, *(np.ascontiguousarray(each[order].T) for each in evidence), prior)
    host.launch(find_priors, len(prior), *arguments, work=_WORK_PER_ESTIMATE * estimate.size)
    by_pool = np.ascontiguousarray(prior.T).reshape(3, len(edges) - 1, -1)
    mean, mean_error, deviation = by_pool if pool is None else by_pool.take(pool, axis=1)

    # The prior's share and the estimate's own. An exact estimate stays where it is.
    odds = np.square(deviation / std_error)
    is_exact = std_error == 0
    odds[is_exact] = np.inf
    borrowed = 1 / (1 + odds)
    own = 1 / (1 + 1 / odds)
    shrunk = estimate + borrowed * (mean - estimate)
    error = std_error * np.sqrt(own + np.square(borrowed * mean_error / std_error))
    np.copyto(shrunk, estimate, where=is_exact)
    error[is_exact] = 0.0
    return Shrunk(shrunk, error, *(np.broadcast_to(a, estimate.shape) for a in (mean, deviation)))
