"""A prior for many fits' variances, as in Smyth (2004) and limma's `eBayes`, found on the host.

Each variance is taken to be `sigma`² times an F variable. The mean and the variance of their
logarithms then give `sigma` and the F's second degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

_LEAST_SHARE = 1e-5  # of the median variance; a smaller one is raised to it, as in limma


class VariancePrior(NamedTuple):
    df: float  # infinite if the variances differ no more than chance makes them
    sigma: float


def _inverse_trigamma(value: float) -> float:
    """Newton's method on the reciprocal, which is convex and nearly straight."""
    from scipy.special import polygamma

    x = 0.5 + 1 / value
    for _ in range(50 if value > 1e-6 else 0):
        trigamma = polygamma(1, x)
        step = float(trigamma * (1 - trigamma / value) / polygamma(2, x))
        x += step
        if abs(step) < 1e-14 * x:
            break
    return x


def find_variance_prior(sigma: np.ndarray, df: np.ndarray) -> VariancePrior:
    """From positive standard deviations and their degrees of freedom."""
    from scipy.special import digamma, polygamma

    def shortfall(half_df: np.ndarray | float) -> np.ndarray:
        """How far the expected logarithm of a variance lies below that of its true value."""
        return np.log(half_df) - digamma(half_df)

    lower, upper = (len(sigma) - 1) // 2, len(sigma) // 2
    middle = np.partition(sigma, upper)
    unit = float(np.hypot(middle[: lower + 1].max(), middle[upper]) / np.sqrt(2))
    logs = np.maximum(2 * np.log(sigma / unit), np.log(_LEAST_SHARE))
    coded = pa.array(df).dictionary_encode()
    halves, which = coded.dictionary.to_numpy() / 2, coded.indices.to_numpy()
    unbiased = logs + shortfall(halves)[which]
    excess = float(unbiased.var(ddof=1) - polygamma(1, halves)[which].mean())
    if excess <= 0:
        return VariancePrior(np.inf, unit * float(np.sqrt(np.exp(logs).mean())))
    half = _inverse_trigamma(excess)
    return VariancePrior(2 * half, unit * float(np.exp((unbiased.mean() - shortfall(half)) / 2)))
