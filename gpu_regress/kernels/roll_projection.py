"""What a window's solved factor makes of two rows."""

from gpu_regress.kernels.language import INFINITY, NAN, LaneMatrix, Lanes, any_lane, fma, where
from gpu_regress.kernels.rows import ROOT_WEIGHT
from gpu_regress.kernels.solve import PER_DIAGONAL, SCALE
from gpu_regress.kernels.whiten import NOISE_ALLOWANCE

PAIR = 2  # rows projected at once: usually the window's own and the next
FITTED, RESIDUAL, FORECAST = range(3)  # the rows of `projected`


def misfit(rest: Lanes, diagonal: Lanes) -> Lanes:
    """What is left of a dropped term, over the noise at which it was dropped."""
    return where(~(diagonal > 0.0) & (rest != 0.0), abs(rest / diagonal), 0.0)


def project_pair(
    r: LaneMatrix,
    terms: int,
    column: LaneMatrix,
    block: LaneMatrix,
    weight: LaneMatrix,
    first: int,
    whitened: LaneMatrix,
    projected: LaneMatrix,
) -> None:
    """`whiten_block` and `is_estimable` for two of a block's rows, a and b, in registers."""
    fit_a = fit_b = squares_a = squares_b = misfit_a = misfit_b = 0.0
    for j in range(terms):
        a, b = block[j, first] - r[terms + 1, j], block[j, first + 1] - r[terms + 1, j]
        for k in range(j):
            a, b = fma(-r[k, j], whitened[k, 0], a), fma(-r[k, j], whitened[k, 1], b)
        if any_lane(~(r[j, j] > 0.0)):
            misfit_a = max(misfit_a, misfit(a, r[j, j]))
            misfit_b = max(misfit_b, misfit(b, r[j, j]))
        per_diagonal = column[PER_DIAGONAL, j] * column[SCALE, j]
        a, b = a * per_diagonal, b * per_diagonal
        whitened[j, 0], whitened[j, 1] = a, b
        squares_a, squares_b = fma(a, a, squares_a), fma(b, b, squares_b)
        fit_a, fit_b = fma(a, r[j, terms], fit_a), fma(b, r[j, terms], fit_b)
    for i in range(PAIR):
        excess = (misfit_b if i else misfit_a) / NOISE_ALLOWANCE
        squares, fit = squares_b if i else squares_a, fit_b if i else fit_a
        is_known = (excess * excess <= squares) & (squares < INFINITY)
        projected[FORECAST, i] = where(is_known, fit + r[terms + 1, terms], NAN)
        is_known &= weight[ROOT_WEIGHT, first + i] > 0.0
        projected[FITTED, i] = where(is_known, projected[FORECAST, i], NAN)
        residual = block[terms, first + i] - r[terms + 1, terms] - fit
        projected[RESIDUAL, i] = where(is_known, residual, NAN)
