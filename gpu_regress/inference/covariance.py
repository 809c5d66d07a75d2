"""Covariances of the estimates: sigma² T M T', where the meat M is the identity unless robust.

The products are the project's own: cuBLAS may round differently as the number of fits changes.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.data.dense import is_wide
from gpu_regress.inference import wide
from gpu_regress.kernels.packed import entry_at, shift_at
from gpu_regress.kernels.products import compare_variances, measure_rows, multiply_matrices
from gpu_regress.kernels.whiten import invert_factors

_CANCELLED = 1e-13


def inverse_factors(factors: Array, n_terms: int, constant: int, backend: Backend) -> Array:
    """T for each fit: T T' is the inverse of X'WX, with zeros for dropped terms."""
    if is_wide(n_terms, backend):
        return wide.invert_factors(factors, n_terms, constant, backend)
    inverse = backend.xp.empty((len(factors), n_terms * n_terms))
    if n_terms:
        backend.launch(invert_factors, len(factors), factors, n_terms, constant, inverse)
    return inverse.reshape(len(factors), n_terms, n_terms)


def classical_errors(
    factors: Array, estimate: Array, sigma: Array, constant: int, backend: Backend
) -> Array:
    """The standard errors that a given sigma implies; NaN where there is no estimate."""
    xp, inverse = backend.xp, inverse_factors(factors, estimate.shape[1], constant, backend)
    return xp.where(xp.isnan(estimate), np.nan, sigma[:, None] * row_norms(inverse, xp))


def factor_block(
    factors: Array, rows: Sequence[int], columns: Sequence[int], backend: Backend
) -> Array:
    """Some of each solved factor's R, as a dense matrix. A dropped term's row is zero."""
    xp, i, j = backend.xp, np.array(rows, np.int64)[:, None], np.array(columns, np.int64)
    places = np.where(i <= j, entry_at(0, 0) + j * (j + 3) // 2 + i, 0)
    least = np.where(i == j, 0.0, -np.inf)
    block = xp.maximum(factors[:, backend.to_device(places)], backend.to_device(least))
    return xp.where(backend.to_device(i <= j), block, 0.0)


def unshifted_rows(factors: Array, n_terms: int, constant: int, backend: Backend) -> Array:
    """R for the terms as they were before their shifts: the inverse of T."""
    r = factor_block(factors, range(n_terms), range(n_terms), backend)
    shifts = factors[:, backend.to_device(np.array([shift_at(j) for j in range(n_terms)]))]
    for at in range(constant):
        r[:, at] += r[:, at, at, None] * shifts
    return r


def _as_rows(stack: Array, xp: Any) -> Array:
    return xp.ascontiguousarray(stack).reshape(math.prod(stack.shape[:-1]), stack.shape[-1])


def row_norms(matrix: Array, xp: Any) -> Array:
    """Euclidean norms along the last axis, even where the squares would overflow or vanish."""
    rows = _as_rows(matrix, xp)
    norms = xp.empty(len(rows))
    backend_of(matrix, 1).launch(measure_rows, len(rows), rows, norms)
    return norms.reshape(matrix.shape[:-1])


def multiply(left: Array, right: Array, backend: Backend) -> Array:
    """`left @ right` for two stacks of matrices. Either may have one matrix for all."""
    xp, (height, width) = backend.xp, (left.shape[1], right.shape[2])
    if is_wide(min(height, left.shape[2], width), backend):
        return wide.multiply_matrices(left, right, backend)
    count = len(right) if len(left) == 1 else len(left)
    product = xp.empty((count * height, width))
    arguments = (_as_rows(left, xp), _as_rows(right, xp), height, product)
    backend.launch(multiply_matrices, len(product), *arguments)
    return product.reshape(count, height, width)


def without_rounding(meat: Array, sizes: Array, xp: Any) -> Array:
    """Zero the entries that have cancelled. Entry (i, j) was summed from parts up to sizes i × j.

    Later tests compare a variance with the meat itself, so they would trust a meat of pure noise.
    """
    noise = _CANCELLED * sizes[:, :, None] * sizes[:, None, :]
    return xp.where(xp.abs(meat) < noise, 0.0, meat)


def robust_ratios(inverse: Array, meat: Array, backend: Backend) -> Array:
    """Each robust standard error over the classical one; NaN if it is only rounding noise."""
    if is_wide(inverse.shape[2], backend):
        return wide.compare_variances(inverse, meat, backend)
    xp = backend.xp
    ratios = xp.empty(inverse.shape[:2])
    arguments = (_as_rows(inverse, xp), _as_rows(meat, xp), ratios.reshape(-1))
    backend.launch(compare_variances, ratios.size, *arguments)
    return ratios


def covariances(
    inverse: Array, sigma: Array, meat: Array | None, std_error: Array, backend: Backend
) -> Array:
    """The full matrices, missing in the rows and columns of missing standard errors."""
    xp, root = backend.xp, inverse * sigma[:, None, None]
    left = root if meat is None else multiply(root, meat, backend)
    product = multiply(left, root.transpose(0, 2, 1), backend)
    missing = xp.isnan(std_error)
    symmetric = (product + product.transpose(0, 2, 1)) / 2
    return xp.where(missing[:, :, None] | missing[:, None, :], np.nan, symmetric)
