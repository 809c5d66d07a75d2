"""Wald tests of linear hypotheses, without forming a covariance matrix."""

from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.inference.covariance import multiply, row_norms

# A robust variance this far below the largest is rounding: there are too few clusters to test.
_SINGULAR = 1e-12


class Wald(NamedTuple):
    f_statistic: Array
    difference: Array  # of the first constraint's two sides
    std_error: Array  # of that difference


def wald_test(
    matrix: Array,
    right: Array,
    estimate: Array,
    inverse: Array,
    sigma: Array,
    meat: Array | None,
    backend: Backend,
) -> Wald:
    """Test C b = v in each fit. A constraint on a dropped term gives missing results."""
    xp = backend.xp

    def times_transpose(left: Array, right: Array) -> Array:
        return multiply(left, right.transpose(0, 2, 1), backend)

    dropped = xp.isnan(estimate)
    untestable = (dropped & (matrix != 0).any(axis=0)).any(axis=1)
    difference = times_transpose(xp.where(dropped, 0.0, estimate)[None], matrix[None])[0] - right
    difference[untestable] = np.nan

    # Make the constraints orthonormal in whitened coordinates, carrying the differences along.
    basis, scores = multiply(matrix[None], inverse, backend), difference / sigma[:, None]
    std_error = sigma * row_norms(basis[:, 0], xp)
    for at in range(len(matrix)):
        for _ in range(2 if at else 0):  # once more, to remove what rounding left
            overlap = times_transpose(basis[:, at, None], basis[:, :at])
            basis[:, at] -= multiply(overlap, basis[:, :at], backend)[:, 0]
            scores[:, at] -= (overlap[:, 0] * scores[:, :at]).sum(axis=1)
        norm = row_norms(basis[:, at], xp)
        basis[:, at] /= norm[:, None]
        scores[:, at] /= norm
    if meat is not None:
        variance = times_transpose(multiply(basis, meat, backend), basis)
        floor = _SINGULAR * xp.diagonal(meat, axis1=1, axis2=2).max(axis=1) + 1e-26
        for at in range(len(matrix)):  # Cholesky, one pivot for all the fits at a time
            pivot = xp.sqrt(xp.where(variance[:, at, at] > floor, variance[:, at, at], np.nan))
            if at == 0:
                std_error = xp.where((sigma == 0) & ~xp.isnan(floor), 0.0, std_error * pivot)
            column = variance[:, at + 1 :, at] / pivot[:, None]
            scores[:, at] /= pivot
            scores[:, at + 1 :] -= column * scores[:, at, None]
            variance[:, at + 1 :, at + 1 :] -= column[:, :, None] * column[:, None, :]
    f_statistic = xp.where(sigma > 0, (scores * scores).mean(axis=1), np.nan)
    return Wald(f_statistic, difference[:, 0], xp.where(untestable, np.nan, std_error))
