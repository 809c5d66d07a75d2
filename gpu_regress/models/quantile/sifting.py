"""Sparing the simplex method most of the rows of a long group.

It takes about ten steps for each term, and each reads every row. But once a rough fit is known,
rows that lie far above it can be replaced by their mean, and so can those far below, as Portnoy and
Koenker saw. If none of them turns out to have changed sides, the solution is exactly the same.
"""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.quantiles import neighbours
from gpu_regress.data.table import Column
from gpu_regress.data.variables import Variables
from gpu_regress.models.factoring import factor
from gpu_regress.models.orthonormal import Orthonormal, by_length, coefficients_of
from gpu_regress.models.quantile.programmes import best_vertices

_LEAST_TERMS, _LEAST_ROWS_PER_TERM = 4, 30  # or sifting costs more than it saves
_ROUGH_STEPS, _MOST_DUAL, _FARTHEST = 25, 0.999, 1e6
_CARD_TILE = 32  # so few rows are left that a card's usual tiles would occupy only a few threads
_REACHES = (2.0, 5.0, 20.0)  # in median residuals times the root of a leverage: each try's band


def solve(problem: Orthonormal, probability: float) -> Array:
    """The coefficients of the active fits."""
    xp, design, left = problem.xp, problem.design, problem.active
    coefficients = xp.zeros(problem.kept.shape)
    if design.n_terms >= _LEAST_TERMS:
        is_tall = design.batch.sizes >= _LEAST_ROWS_PER_TERM * design.n_terms
        if bool((long := by_length(design, left)[2] & is_tall).any()):
            left = left & ~_sift(problem, probability, long, coefficients)
    found = best_vertices(problem, design, problem.columns, problem.kept, probability, left)
    return xp.where(left[:, None], found, coefficients)


def _rough_fit(problem: Orthonormal, probability: float, fits: Array) -> tuple[Array, Array, Array]:
    """Primal-dual Newton steps on a loss whose corner is rounded off, less at each step.

    Returns the coefficients, their median absolute residuals, and the fits that came to rest.
    """
    xp, design, group = problem.xp, problem.design, problem.design.batch.whole.group
    coefficients, scales = xp.zeros(problem.kept.shape), problem.typical.copy()
    least_corner, moving = xp.sqrt(design.n_terms / problem.n_obs), fits
    dual, before, slope = xp.zeros((3, len(group)))
    for step in range(_ROUGH_STEPS):
        residual = problem.residuals(coefficients, moving, signed=True)[0].columns.response
        found = neighbours(problem.design_of([xp.abs(residual)]).only(moving), 0.5, scales).quantile
        scales = xp.where(moving, found, scales)
        corner = (scales * xp.maximum(0.4**step, least_corner))[group]
        if step:
            dual = xp.clip(dual + slope * (residual - before), -_MOST_DUAL, _MOST_DUAL)
        before, near = residual.copy(), xp.clip(residual / corner, -_FARTHEST, _FARTHEST)
        size = xp.sqrt(near * near + 1)
        curvature, dual = (1 - dual * near / size) / size, near / size
        slope, pull = curvature / corner, dual + (2 * probability - 1)
        working = design.columns._replace(responses=pull / slope, weights=curvature)
        change = coefficients_of(factor(design.with_columns(working).only(moving)), design)
        coefficients += xp.where(moving[:, None], change, 0.0)
        is_still = (xp.abs(change).max(axis=1) < scales / 2) & (0.4**step < least_corner)
        if not bool((moving := moving & ~is_still).any()):
            break
    return coefficients, scales, fits & ~moving


def _sift(problem: Orthonormal, probability: float, fits: Array, coefficients: Array) -> Array:
    """Write the coefficients of those fits that this solves, and return them."""
    xp, design, group = problem.xp, problem.design, problem.design.batch.whole.group
    rough, scales, fits = _rough_fit(problem, probability, fits)
    residual = problem.residuals(rough, fits, signed=True)[0].columns.response.copy()
    leverage = xp.zeros(len(group))
    for j in range(design.n_terms):
        leverage += problem.columns[j] ** 2
    distance = residual / (scales[group] * xp.sqrt(leverage))
    solved, has_crossed = xp.zeros(len(fits), bool), xp.zeros(len(group), bool)
    for reach in _REACHES:
        counts = fits[group] & ~xp.isnan(residual)
        above, below = (counts & ~has_crossed & (side * distance > reach) for side in (1, -1))
        small, columns = _pooled(problem, fits, residual, counts & ~(above | below), above, below)
        found = rough + best_vertices(problem, small, columns, problem.kept, probability, fits)
        after = problem.residuals(found, fits, signed=True)[0].columns.response
        crosses = above & (after < 0) | below & (after > 0)
        crossings = xp.diff(xp.searchsorted(xp.flatnonzero(crosses), design.batch.offsets))
        is_exact = fits & (crossings == 0) & xp.isfinite(found).all(axis=1)
        xp.copyto(coefficients, found, where=is_exact[:, None])
        solved, fits, has_crossed = solved | is_exact, fits & ~is_exact, has_crossed | crosses
        if not bool(fits.any()):
            break
    return solved


def _pooled(
    problem: Orthonormal, fits: Array, residual: Array, near: Array, *far: Array
) -> tuple[Design, Array]:
    """A design of the `near` rows and the mean of each of two `far` sets, and its columns."""
    xp, design, terms = problem.xp, problem.design, problem.design.n_terms
    rows, given = xp.flatnonzero(near), design.columns
    offsets = xp.searchsorted(rows, design.batch.offsets) + 2 * xp.arange(len(fits) + 1)
    places = xp.arange(len(rows)) + 2 * design.batch.whole.group[rows]
    columns, frequency = xp.empty((terms + 1, len(rows) + 2 * len(fits))), xp.ones(int(offsets[-1]))
    columns[:terms, places], columns[terms, places] = problem.columns[:terms, rows], residual[rows]
    if given.frequency is not None:
        frequency[places] = given.frequency[rows]
    for back, side in enumerate(far, 1):
        counted = Columns([Column(), *given.terms], residual, side.view(np.uint8), given.frequency)
        sums = design.with_columns(counted, n_terms=terms + 1).only(fits).summarize().sum
        at = offsets[1:] - back
        columns[:, at], frequency[at] = (sums[:, 1:] / sums[:, :1]).T, sums[:, 0]
    own = Columns([Column(columns[j]) for j in range(terms)], columns[terms], None, frequency)
    batch = Batch.of(Variables.of({"residual": columns[terms]}), offsets, design.backend)
    tiles = batch.tiles(_CARD_TILE) if design.backend.lanes == 1 else None
    return Design(batch, lambda _: own, terms, given_tiles=tiles), columns
