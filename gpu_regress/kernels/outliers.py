"""M-estimates with the median absolute residual as their scale, on orthonormal terms."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.householder import dot
from gpu_regress.kernels.language import (
    INFINITY,
    NAN,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Lanes,
    Mask,
    Scratch,
    Size,
    any_lane,
    checked_on,
    fma,
    in_step,
    kernel,
    sqrt,
    where,
)
from gpu_regress.kernels.orthonormal import (
    clear_unusable,
    combine_terms,
    example_orthonormal,
    write_column,
)
from gpu_regress.kernels.packed import gather, scatter
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIT,
    FREQUENCY,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    point_at_tile,
    read_block,
)
from gpu_regress.kernels.selection import BRACKET_FIELDS, median_size

HUBER, BISQUARE = range(2)
HUBER_CORNER, BISQUARE_REACH = 1.345, 4.685  # in scales: each is 95% efficient for normal errors
NORMAL_MAD = 0.6745  # to R's four digits

# A fit has settled when a step moves it by this share of the scale, plus this of the fitted values.
TOLERANCE, STEP_ROUNDING = 1e-10, 4e-15
VANISHING = 1e-12  # of the fitted values or a typical response: a smaller scale is zero
# A wild row can drag one level's fit so far that the other residuals seem to vanish beside it.
# So while steps move a fit by this share, only a typical response can show that the scale is zero.
UNDER_WAY = 1e-6
# With few or tied rows, the scale may swing for ever, or sink by 0.3% a step. So every fourth of
# the late steps goes most of the way to where such a geometric series would end. They are too
# short to be told from rounding, so they have no allowance for it, and a coarser zero.
PLAIN_STEPS, MOST_STEPS, LEAP_EVERY = 200, 2000, 4
LEAP_SHARE, LATE_VANISHING = 0.9, 10.0
# In steps. Long leaps can keep passing over a solution, so the later half are short.
LONG_LEAP, SHORT_LEAP = 300.0, 10.0
LEAST_PIVOT = 1e-9  # of the normal equations, whose unweighted pivots are 1

SETTLED, STUCK, ILL_CONDITIONED = 0.0, 1.0, 2.0
INFLUENCE_SQUARES, SLOPES, SLOPE_SQUARES = range(3)  # the sums of ψ², ψ' and ψ'²
RESIDUAL, WEIGHT, WEIGHTED = range(1, 4)  # the rows of a block after the response's
COEFFICIENT, STEP, LAST_STEP, PER_PIVOT = range(4)  # the rows of `term`


def weight_and_slope(loss: int, size: Lanes) -> tuple[Lanes, Lanes]:
    """ψ(u) / u and ψ'(u), for a residual of this size in scales."""
    if loss == HUBER:
        is_inside = size <= HUBER_CORNER
        return where(is_inside, 1.0, HUBER_CORNER / size), where(is_inside, 1.0, 0.0)
    share = min(size * (1.0 / BISQUARE_REACH), 1.0)
    rest = fma(-share, share, 1.0)
    return rest * rest, rest * fma(-5.0 * share, share, 1.0)


def find_step(
    block: LaneMatrix, n: int, terms: int, kept: LaneMatrix, lower: LaneMatrix, term: LaneMatrix
) -> Mask:
    """Regress RESIDUAL on the terms with WEIGHT, by Cholesky. Returns whether that was unsafe."""
    is_unsafe = False
    for j in range(terms):
        for i in range(n):
            block[terms + WEIGHTED, i] = block[terms + WEIGHT, i] * block[j, i]
        right = dot(block, terms + WEIGHTED, terms + RESIDUAL, n)
        for k in range(j + 1):
            entry = dot(block, terms + WEIGHTED, k, n)
            for m in range(k):
                entry = fma(-lower[j, m], lower[k, m], entry)
            if k < j:
                lower[j, k] = entry * term[PER_PIVOT, k]
                right = fma(-lower[j, k], term[STEP, k], right)
            else:
                is_unsafe |= (kept[0, j] > 0.0) & ~(entry > LEAST_PIVOT)
                term[PER_PIVOT, j] = where(entry > LEAST_PIVOT, 1.0 / sqrt(entry), 0.0)
        term[STEP, j] = right * term[PER_PIVOT, j]
    for back in range(terms):
        j = terms - 1 - back
        term[STEP, j] *= term[PER_PIVOT, j]
        for k in range(j):
            term[STEP, k] = fma(-lower[j, k], term[STEP, j], term[STEP, k])
    return is_unsafe


def leap(step: int, terms: int, moved: Lanes, term: LaneMatrix) -> Lanes:
    """The multiple of STEP to take, from its ratio to the last, whose size is about `moved`."""
    along = squares = 0.0
    for j in range(terms):
        last = term[LAST_STEP, j] / moved
        along, squares = fma(term[STEP, j] / moved, last, along), fma(last, last, squares)
    ratio, longest = along / squares, LONG_LEAP if 2 * step < MOST_STEPS else SHORT_LEAP
    return where(ratio < 1.0, min(LEAP_SHARE / (1.0 - ratio), longest), 1.0)


def _example(problem: Problem) -> Example:
    return example_orthonormal(problem) | {
        "loss": HUBER,
        "outcomes": np.zeros((N_GROUPS, 1)),
        "scales": problem.positive(N_GROUPS, 1),
        "weights": np.zeros((1, problem.n_rows)),
        "totals": np.zeros((N_GROUPS, 3)),
    }


@checked_on(_example, height=lambda _: 128)
@kernel
def settle_short_groups(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    loss: int,
    typical: FloatMatrix,
    coefficients: FloatMatrix,
    scales: FloatMatrix,
    outcomes: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 4", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    kept: Annotated[LaneMatrix, Scratch(1, "terms")],
    lower: Annotated[LaneMatrix, Scratch("terms", "terms")],
    term: Annotated[LaneMatrix, Scratch(4, "terms")],
    bracket: Annotated[LaneMatrix, Scratch(1, BRACKET_FIELDS)],
) -> None:
    """Take all the steps of groups that a block can hold, from the given coefficients.

    A step is solved from the residuals, so the normal equations' rounding does not stay in the end.
    """
    n = (open_tiles(item, rows, cursor) + 1) // 2 * 2
    point_at_fit(rows, cursor)
    read_block(rows, cursor, 0, n, terms, terms + 1, block, weight)
    clear_unusable(rows.weighted, block, weight, n, terms)
    count = 0.0
    for i in range(n):
        count += weight[FREQUENCY, i]
    for j in range(terms):
        term[COEFFICIENT, j] = gather(coefficients, cursor, FIT, j)
        kept[0, j] = dot(block, j, j, n)
    per_row, usual = 1.0 / sqrt(count), gather(typical, cursor, FIT, 0)
    median, scale, moved, outcome = usual, 0.0, INFINITY, STUCK
    for step in range(MOST_STEPS):
        combine_terms(block, n, terms, term, COEFFICIENT, terms + RESIDUAL)
        largest = fitted = 0.0
        for i in range(n):
            residual = block[terms + RESIDUAL, i] = block[terms, i] - block[terms + RESIDUAL, i]
            block[terms + WEIGHT, i] = where(weight[FREQUENCY, i] > 0.0, abs(residual), NAN)
            largest = max(largest, abs(residual))
        for j in range(terms):
            fitted = max(fitted, abs(term[COEFFICIENT, j]) * per_row)
        median = median_size(
            rows.weighted, block, terms + WEIGHT, weight, n, count, largest, median, bracket
        )
        found, is_late = median * (1.0 / NORMAL_MAD), step >= PLAIN_STEPS
        least = VANISHING * (LATE_VANISHING if is_late else 1.0)
        vanishes = found <= least * max(usual, where(moved > UNDER_WAY * fitted, 0.0, fitted))
        found = max(found, least * fitted)
        allowed = TOLERANCE * found + (0.0 if is_late else STEP_ROUNDING) * fitted
        is_still = vanishes | (moved <= allowed)
        scale = where(outcome == STUCK, where(vanishes, 0.0, found), scale)
        outcome = where((outcome == STUCK) & is_still, SETTLED, outcome)
        if not any_lane(outcome == STUCK):
            break

        per_scale = 1.0 / scale
        for i in range(n):
            share, _ = weight_and_slope(loss, abs(block[terms + RESIDUAL, i]) * per_scale)
            block[terms + WEIGHT, i] = share * weight[FREQUENCY, i]
        is_unsafe = find_step(block, n, terms, kept, lower, term)
        outcome = where((outcome == STUCK) & is_unsafe, ILL_CONDITIONED, outcome)
        multiple = leap(step, terms, moved, term) if is_late and step % LEAP_EVERY == 0 else 1.0
        moved = 0.0
        for j in range(terms):
            term[COEFFICIENT, j] += where(outcome == STUCK, multiple * term[STEP, j], 0.0)
            term[LAST_STEP, j] = term[STEP, j]
            moved = max(moved, abs(term[STEP, j]) * per_row)
    for j in range(terms):
        scatter(coefficients, cursor, FIT, j, term[COEFFICIENT, j])
    scatter(scales, cursor, FIT, 0, scale)
    scatter(outcomes, cursor, FIT, 0, outcome)


@checked_on(_example)
@in_step
@kernel
def weigh_residuals(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    loss: int,
    scales: FloatMatrix,
    weights: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
) -> None:
    """The response is a residual. Write each tile's sums and, unless they have no rows, weights."""
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    per_scale = 1.0 / gather(scales, cursor, FIT, 0)
    squares, slopes, slope_squares, done = 0.0, 0.0, 0.0, 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        clear_unusable(rows.weighted, block, weight, n, terms)
        for i in range(min(n, height)):
            size, count = min(abs(block[terms, i]) * per_scale, 1e300), weight[FREQUENCY, i]
            share, slope = weight_and_slope(loss, size)
            squares += count * (share * size) * (share * size)
            slopes, slope_squares = slopes + count * slope, slope_squares + count * slope * slope
            block[terms, i] = share
        if weights.shape[0] > 0:
            write_column(block, terms, cursor, done, weights, 0)
        done += height
    point_at_tile(rows, cursor, 0)
    scatter(totals, cursor, FIT, INFLUENCE_SQUARES, squares)
    scatter(totals, cursor, FIT, SLOPES, slopes)
    scatter(totals, cursor, FIT, SLOPE_SQUARES, slope_squares)
