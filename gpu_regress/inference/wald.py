"""Wald tests and the delta method, without forming a covariance matrix."""

from typing import Literal, NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.inference.covariance import multiply, row_norms
from gpu_regress.inference.distributions import check_level, t_multipliers

Alternative = Literal["two-sided", "less", "greater"]
# A robust variance this far below the largest is rounding: there are too few clusters to test.
_SINGULAR = 1e-12


class Wald(NamedTuple):
    f_statistic: Array
    std_error: Array  # of the first constraint


def _times_transpose(left: Array, right: Array, backend: Backend) -> Array:
    return multiply(left, right.transpose(0, 2, 1), backend)


def least_variance(meat: Array, backend: Backend) -> Array:
    return _SINGULAR * backend.xp.diagonal(meat, axis1=1, axis2=2).max(axis=1) + 1e-26


def decorrelate(scores: Array, variance: Array, floor: Array, backend: Backend) -> None:
    """Divide each fit's scores by the Cholesky factor of their variance, which is used up.

    They become NaN from the first pivot that is not above the floor.
    """
    xp = backend.xp
    for at in range(scores.shape[1]):
        pivot = xp.sqrt(xp.where(variance[:, at, at] > floor, variance[:, at, at], np.nan))
        column = variance[:, at + 1 :, at] / pivot[:, None]
        scores[:, at] /= pivot
        scores[:, at + 1 :] -= column * scores[:, at, None]
        variance[:, at + 1 :, at + 1 :] -= column[:, :, None] * column[:, None, :]


def delta_errors(
    gradients: Array, inverse: Array, sigma: Array, meat: Array | None, backend: Backend
) -> Array:
    """Standard errors of functions of the estimates. `gradients` is (fits, functions, terms)."""
    xp, whitened = backend.xp, multiply(gradients, inverse, backend)
    norms = row_norms(whitened, xp)
    classical = sigma[:, None] * norms
    if meat is None:
        return classical
    whitened /= norms[..., None]
    products = multiply(whitened, meat, backend).reshape(norms.size, 1, -1)
    variance = _times_transpose(products, whitened.reshape(products.shape), backend)
    variance, floor = variance.reshape(norms.shape), least_variance(meat, backend)[:, None]
    robust = classical * xp.sqrt(xp.where(variance > floor, variance, np.nan))
    return xp.where((classical == 0) & ~xp.isnan(floor), 0.0, robust)


def wald_test(
    gradients: Array,
    difference: Array,
    inverse: Array,
    sigma: Array,
    meat: Array | None,
    backend: Backend,
) -> Wald:
    """Test that each fit's differences are 0. `gradients` has a matrix for each fit, or for all."""
    xp, n_constraints = backend.xp, difference.shape[1]
    # Make the constraints orthonormal in whitened coordinates, carrying the differences along.
    basis, scores = multiply(gradients, inverse, backend), difference / sigma[:, None]
    std_error = sigma * row_norms(basis[:, 0], xp)
    for at in range(n_constraints):
        for _ in range(2 if at else 0):  # once more, to remove what rounding left
            overlap = _times_transpose(basis[:, at, None], basis[:, :at], backend)
            basis[:, at] -= multiply(overlap, basis[:, :at], backend)[:, 0]
            scores[:, at] -= (overlap[:, 0] * scores[:, :at]).sum(axis=1)
        norm = row_norms(basis[:, at], xp)
        norm = xp.where(norm > 0, norm, np.nan)
        basis[:, at] /= norm[:, None]
        scores[:, at] /= norm
    if meat is not None:
        variance = _times_transpose(multiply(basis, meat, backend), basis, backend)
        floor = least_variance(meat, backend)
        first = xp.sqrt(xp.where(variance[:, 0, 0] > floor, variance[:, 0, 0], np.nan))
        std_error = xp.where((sigma == 0) & ~xp.isnan(floor), 0.0, std_error * first)
        decorrelate(scores, variance, floor, backend)
    f_statistic = xp.where(sigma > 0, (scores * scores).mean(axis=1), np.nan)
    return Wald(f_statistic, xp.where(xp.isnan(difference).any(axis=1), np.nan, std_error))


def one_sided(
    sign: int,
    estimate: np.ndarray,
    std_error: np.ndarray,
    two_sided: np.ndarray,
    level: float,
    df: np.ndarray,
) -> dict[str, np.ndarray]:
    """The p-value and the interval, if the alternative is that the difference has this sign."""
    central = 2 * check_level(level) - 1
    quantile = np.sign(central) * t_multipliers(abs(central), df) if central else 0.0
    bound = estimate - sign * quantile * std_error
    low, high = (bound, np.where(np.isnan(bound), np.nan, sign * np.inf))[::sign]
    p_value = np.where(sign * estimate > 0, two_sided / 2, 1 - two_sided / 2)
    return {"p_value": p_value, "conf_low": low, "conf_high": high}
