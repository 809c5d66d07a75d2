"""Measures of fit and the sequential ANOVA, all read off the factor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend, items_for
from gpu_regress.inference.covariance import row_norms
from gpu_regress.kernels.explained import measure_explained
from gpu_regress.kernels.packed import LOG_WEIGHTS, OBSERVATIONS, entry_at, shift_at


def term_effects(factors: Array, n_terms: int, constant: int, xp: Any) -> Array:
    """Q'y: each term's square is the sum of squares that it adds to the terms before it."""
    effects = factors[:, entry_at(0, n_terms) : entry_at(n_terms, n_terms)].copy()
    for at in range(constant):
        effects[:, at] += factors[:, shift_at(n_terms)] * xp.maximum(
            factors[:, entry_at(at, at)], 0
        )
    return effects


def residual_norm(factors: Array, n_terms: int) -> Array:
    return factors[:, entry_at(n_terms, n_terms)]


def explained_norm(
    factors: Array, n_terms: int, constant: int, centred: bool, backend: Backend
) -> Array:
    """The root of the sum of squares that the terms explain; NaN if there is nothing to explain."""
    norm = backend.xp.empty(len(factors))
    arguments = (factors, n_terms, constant, centred, norm)
    backend.launch(measure_explained, items_for(len(factors), backend), *arguments)
    return norm


def total_norm(
    factors: Array, n_terms: int, constant: int, centred: bool, backend: Backend
) -> Array:
    """The root of the response's own sum of squares."""
    explained, xp = explained_norm(factors, n_terms, constant, centred, backend), backend.xp
    return xp.hypot(xp.fmax(explained, 0.0), residual_norm(factors, n_terms))


def gaussian_log_likelihood(factors: Array, norm: Array, xp: Any) -> Array:
    n = factors[:, OBSERVATIONS]
    log_variance = 2 * xp.log(xp.where(norm > 0, norm, np.nan)) - xp.log(n)
    return (factors[:, LOG_WEIGHTS] - n * (np.log(2 * np.pi) + 1 + log_variance)) / 2


def sequential_sums(
    effects: Array, kept: Array, term_of_column: Sequence[int], n_formula_terms: int, xp: Any
) -> tuple[Array, Array]:
    """The degrees of freedom and the root sum of squares of each formula term."""
    df = xp.zeros((len(effects), n_formula_terms), np.int64)
    norms = xp.zeros(df.shape)
    edges = np.searchsorted(term_of_column, np.arange(n_formula_terms + 1)).tolist()
    for term in range(n_formula_terms):
        columns = slice(edges[term], edges[term + 1])
        df[:, term] = kept[:, columns].sum(axis=1)
        norms[:, term] = row_norms(effects[:, columns], xp)
    return df, norms
