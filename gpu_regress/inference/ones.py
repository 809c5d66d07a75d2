"""A column of ones among `lstsq`'s terms is that fit's intercept, wherever it stands.

The fit is the same either way, but R², F and the ANOVA are about what the other terms add to it.
"""

from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.inference.covariance import row_norms
from gpu_regress.kernels.packed import entry_at, shift_at
from gpu_regress.kernels.solve import SPREAD_ROUNDING


def ones_column(factors: Array, n_terms: int, xp: Any) -> Array:
    """Of a design with no constant: each fit's first term that is marked ALL_ONES, or -1."""
    marked = xp.signbit(factors[:, [shift_at(j) for j in range(n_terms)]])
    return xp.where(marked.any(axis=1), marked.argmax(axis=1), -1)


def _sums_after(values: Array, xp: Any) -> Array:
    sums = xp.zeros(values.shape)
    sums[:, :-1] = xp.cumsum(values[:, :0:-1], axis=1)[:, ::-1]
    return sums


def effects_after_ones(
    factors: Array, effects: Array, ones: Array, backend: Backend
) -> tuple[Array, Array]:
    """Q'y as if the ones came first, and which term that leaves with nothing to add.

    It is what rotating each fit's column of ones up into the first row does to the response.
    """
    xp, row = backend.xp, backend.xp.arange(effects.shape[1])
    starts = backend.to_device(np.array([entry_at(0, j) for j in range(len(row))]))
    fit, last = xp.arange(len(ones))[:, None], xp.maximum(ones, 0)[:, None]
    column = factors[fit, starts[last] + xp.minimum(row, last)]
    # Earlier dummies may add up to the ones, whose diagonal then holds minus its noise.
    real = (row <= ones[:, None]) & (xp.abs(column) > -column[:, -1:])
    unit = xp.where(real, column / row_norms(xp.where(real, column, 0.0), xp)[:, None], 0.0)
    squares, products = _sums_after(unit * unit, xp), _sums_after(unit * effects, xp)
    rotated = (effects * squares - unit * products) / xp.sqrt(squares * (squares + unit * unit))
    spent = real & (squares == 0)
    return xp.where(squares > 0, rotated, xp.where(spent, 0.0, effects)), spent


def explained_after_ones(centred: Array, whole_norm: Array, residual_norm: Array, xp: Any) -> Array:
    """The norm of such effects; NaN for a constant response, which has nothing to explain."""
    norm = row_norms(centred, xp)
    return xp.where((residual_norm == 0) & (norm <= SPREAD_ROUNDING * whole_norm), np.nan, norm)
