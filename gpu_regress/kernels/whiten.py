"""Expressing rows in the coordinates z = R⁻ᵀ(x - shift), in which a fit's terms are orthonormal."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.householder import dot
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Mask,
    Scratch,
    Size,
    any_lane,
    checked_on,
    fma,
    in_step,
    kernel,
    sqrt,
    team,
    where,
)
from gpu_regress.kernels.packed import entry_at, gather, load_factor, shift_at
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    EXTRA,
    FIRST_ROW,
    FIT,
    PANEL,
    ROOT_WEIGHT,
    ROW_COUNT,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    read_block,
    read_side,
)

# The rows of `per_row`: the fitted value, ‖z‖², the distance from the fitted rows' span, and z'Mz.
FITTED, SQUARES, MISFIT, ROBUST = range(4)
# The rows of a projection.
PROJECTED_FITTED, PROJECTED_RESIDUAL, PROJECTED_VARIANCE = range(3)
NOISE_ALLOWANCE = 30.0  # a single row may be this much noisier than the column was on average


def whiten_block(
    r: LaneMatrix, block: LaneMatrix, weight: LaneMatrix, n: int, terms: int, per_row: LaneMatrix
) -> None:
    """Replace the terms by z and the response by the residual; unusable rows become zero."""
    height = block.shape[1]
    for i in range(min(n, height)):
        per_row[FITTED, i] = per_row[SQUARES, i] = per_row[MISFIT, i] = 0.0
    for j in range(terms + 1):
        shift = r[terms + 1, j]
        for i in range(min(n, height)):
            block[j, i] = where(weight[ROOT_WEIGHT, i] > 0.0, block[j, i] - shift, 0.0)
    for j in range(terms):
        for i in range(0, min(n, height), 2):
            even, odd = block[j, i], block[j, i + 1]
            for k in range(j):
                even, odd = fma(-r[k, j], block[k, i], even), fma(-r[k, j], block[k, i + 1], odd)
            block[j, i], block[j, i + 1] = even, odd
        dropped = ~(r[j, j] > 0.0)
        if any_lane(dropped):
            per_noise = 1.0 / abs(r[j, j])
            for i in range(min(n, height)):
                misfit = where(dropped & (block[j, i] != 0.0), abs(block[j, i]) * per_noise, 0.0)
                per_row[MISFIT, i] = max(per_row[MISFIT, i], misfit)
        per_diagonal, effect = where(dropped, 0.0, 1.0 / r[j, j]), r[j, terms]
        for i in range(min(n, height)):
            z = block[j, i] = block[j, i] * per_diagonal
            per_row[SQUARES, i] = fma(z, z, per_row[SQUARES, i])
            per_row[FITTED, i] = fma(z, effect, per_row[FITTED, i])
    for i in range(min(n, height)):
        block[terms, i] -= per_row[FITTED, i]
        per_row[FITTED, i] += r[terms + 1, terms]


def is_estimable(per_row: LaneMatrix, i: int) -> Mask:
    """Whether a whitened row is a linear combination of the fitted rows, but for rounding."""
    limit = NOISE_ALLOWANCE * sqrt(per_row[SQUARES, i])
    return (per_row[MISFIT, i] <= limit) & (limit < INFINITY)


def add_products(block: LaneMatrix, n: int, terms: int, total: LaneMatrix) -> None:
    """Add the block's cross products to the upper triangle of `total`."""
    for j in range(terms):
        for k in range(j + 1):
            total[k, j] += dot(block, k, j, n)


def apply_meat(
    meat: FloatMatrix, cursor: IntMatrix, block: LaneMatrix, n: int, terms: int, per_row: LaneMatrix
) -> None:
    """Replace ‖z‖² by z'Mz, or by -1 where that is undefined or only rounding noise."""
    for i in range(min(n, block.shape[1])):
        per_row[ROBUST, i] = 0.0
    for j in range(terms):
        for k in range(terms):
            entry = gather(meat, cursor, FIT, j * terms + k)
            for i in range(min(n, block.shape[1])):
                per_row[ROBUST, i] = fma(entry * block[j, i], block[k, i], per_row[ROBUST, i])
    for i in range(min(n, block.shape[1])):
        exists = per_row[ROBUST, i] >= 1e-13 * per_row[SQUARES, i]
        per_row[SQUARES, i] = where(exists, per_row[ROBUST, i], -1.0)


def _example(problem: Problem) -> Example:
    meat, inverse = problem.positive(2, N_GROUPS, problem.terms**2)
    own = {"meat": meat, "has_extra": 1, "projection": np.zeros((3, problem.n_rows))}
    return problem.rows() | own | {"factors": problem.factors(), "constant": 1, "inverse": inverse}


@checked_on(_example)
@in_step
@kernel
def project_rows(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    factors: FloatMatrix,
    meat: FloatMatrix,
    has_extra: int,
    projection: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(4, "height")],
) -> None:
    """Write `projection[:, row * n_responses + response]`.

    The variance is that of the fitted value in units of sigma²: z'Mz, where M is `meat` or the
    identity, plus the EXTRA column. It is NaN for an unusable row, and infinite for one that is no
    linear combination of the fitted rows; the fitted value is then NaN too.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    load_factor(factors, cursor, FIT, terms, r)
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        if has_extra:
            read_side(rows, cursor, EXTRA, done, n, weight)
        whiten_block(r, block, weight, n, terms, per_row)
        for i in range(min(n, height)):
            if has_extra:
                per_row[SQUARES, i] += weight[EXTRA, i]
            estimable = is_estimable(per_row, i)
            failure = where(weight[ROOT_WEIGHT, i] > 0.0, where(estimable, 0.0, INFINITY), NAN)
            per_row[MISFIT, i] = failure
        if meat.shape[0] > 0:
            apply_meat(meat, cursor, block, n, terms, per_row)
        for i in range(min(n, height)):
            good = per_row[MISFIT, i] == 0.0
            per_row[FITTED, i] = where(good, per_row[FITTED, i], NAN)
            per_row[SQUARES, i] = where(good, per_row[SQUARES, i], per_row[MISFIT, i])
            block[terms, i] = where(good, block[terms, i], NAN)
        for lane in range(LANES):
            response = rows.panels[cursor[PANEL, lane], 0]
            first = (cursor[FIRST_ROW, lane] + done) * rows.n_responses + response
            for i in range(min(cursor[ROW_COUNT, lane] - done, height)):
                at = first + i * rows.n_responses
                projection[PROJECTED_FITTED, at] = per_row[FITTED, i, lane]
                projection[PROJECTED_RESIDUAL, at] = block[terms, i, lane]
                projection[PROJECTED_VARIANCE, at] = per_row[SQUARES, i, lane]
        done += height


@checked_on(_example)
@kernel
def invert_factors(
    item: int,
    factors: FloatMatrix,
    terms: Size,
    constant: int,
    inverse: FloatMatrix,
    shifted: Annotated[FloatMatrix, Scratch("terms", "terms", scope="team", upper=True)],
) -> None:
    """Write T, row by row, with T T' = (X'WX)⁻¹ for the unshifted terms; 0 for dropped ones."""
    for k in team(terms):
        offset = 0.0
        for back in range(k + 1):
            j = k - back
            rest = 1.0 if j == k else 0.0
            for later in range(j + 1, k + 1):
                rest = fma(-factors[item, entry_at(j, later)], shifted[later, k], rest)
            diagonal = factors[item, entry_at(j, j)]
            entry = shifted[j, k] = rest / diagonal if diagonal > 0.0 else 0.0
            offset = fma(factors[item, shift_at(j)], entry, offset)
        for j in range(terms):
            entry = shifted[j, k] if j <= k else 0.0
            is_constant = j < constant and factors[item, entry_at(j, j)] > 0.0
            inverse[item, j * terms + k] = entry - offset if is_constant else entry
