"""One step of iterative refinement, for fits in which much has cancelled.

The residual and its products with the raw terms are summed in double-double. The correction then
comes from the factor that is already known.
"""

from typing import Annotated

from gpu_regress.kernels.double_double import add, add_product
from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    checked_on,
    fma,
    in_lane,
    in_step,
    isnan,
    kernel,
    sqrt,
    where,
)
from gpu_regress.kernels.packed import entry_at, gather, normalizer, scatter, shift_at
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIT,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    WEIGHT_FIELDS,
    Rows,
    any_in_step,
    block_length,
    open_tiles,
    point_at_fit,
    point_at_tile,
    read_block,
)
from gpu_regress.kernels.solve import NEEDS_REFINEMENT, Solved, example_solved

ESTIMATE, HIGH, LOW = range(3)  # the rows of `term`


def response_scale(factors: FloatMatrix, index: IntMatrix, terms: int) -> Lanes:
    """The power of two by which residuals are scaled, so that their squares stay in range."""
    largest = 0.0
    for i in range(terms + 1):
        largest = max(largest, abs(gather(factors, index, FIT, entry_at(i, terms))))
    return normalizer(largest)


def any_to_refine(solved: Solved, index: IntMatrix) -> bool:
    flags = 0
    for lane in range(LANES):
        flags |= solved.flags[index[FIT, lane]] & NEEDS_REFINEMENT
    return flags != 0


def _example(problem: Problem) -> Example:
    sums = problem.normal(N_GROUPS, 2 * problem.terms + 1)
    return problem.rows() | example_solved(problem) | {"sums": sums}


@checked_on(_example)
@in_step
@kernel
def sum_residual_products(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    factors: FloatMatrix,
    solved: Solved,
    sums: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    term: Annotated[LaneMatrix, Scratch(3, "terms")],
) -> None:
    """For each tile: the high and low part of each entry of X'Wr, and then r'Wr."""
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    if not any_in_step(any_to_refine(solved, cursor)):
        return
    scale = response_scale(factors, cursor, terms)
    for j in range(terms):
        estimate = gather(solved.estimate, cursor, FIT, j)
        term[ESTIMATE, j] = where(isnan(estimate), 0.0, estimate)
        term[HIGH, j] = term[LOW, j] = 0.0
    squares = 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        for i in range(min(n, height)):
            usable = weight[ROOT_WEIGHT, i] > 0.0
            high, low = block[terms, i], 0.0
            for j in range(terms):
                high, low = add_product(high, low, block[j, i], -term[ESTIMATE, j])
            high, low = add(high * scale, 0.0, low * scale)
            times = weight[PRECISION, i] * weight[FREQUENCY, i] if rows.weighted else 1.0
            weighted = high * times
            low = where(usable, fma(low, times, fma(high, times, -weighted)), 0.0)
            squares += where(usable, weighted * high, 0.0)
            weighted = where(usable, weighted, 0.0)
            for j in range(terms):
                x = where(usable, block[j, i], 0.0)
                term[HIGH, j], term[LOW, j] = add_product(
                    term[HIGH, j], fma(x, low, term[LOW, j]), x, weighted
                )
        done += height
    point_at_tile(rows, cursor, 0)
    for j in range(terms):
        scatter(sums, cursor, FIT, 2 * j, term[HIGH, j])
        scatter(sums, cursor, FIT, 2 * j + 1, term[LOW, j])
    scatter(sums, cursor, FIT, 2 * terms, squares)


@checked_on(_example)
@kernel
def correct_estimates(
    item: int,
    factors: FloatMatrix,
    sums: FloatMatrix,
    terms: Size,
    constant: Size,
    solved: Solved,
    index: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    step: Annotated[LaneMatrix, Scratch(1, "terms")],
) -> None:
    """Solve R'R d = X'Wr, add d to the estimates, and take sigma from the exact residuals."""
    for lane in range(LANES):
        index[FIT, lane] = min(item * LANES + lane, factors.shape[0] - 1)
    if not any_to_refine(solved, index):
        return
    ones_high = ones_low = 0.0
    for j in range(constant):
        ones_low += gather(sums, index, FIT, 2 * j + 1)
        ones_high, ones_low = add(ones_high, ones_low, gather(sums, index, FIT, 2 * j))
    squares = gather(sums, index, FIT, 2 * terms)
    for j in range(terms):
        shift = gather(factors, index, FIT, shift_at(j))
        low = fma(-shift, ones_low, gather(sums, index, FIT, 2 * j + 1))
        high, low = add_product(gather(sums, index, FIT, 2 * j), low, -shift, ones_high)
        rest = high + low
        for i in range(j):
            rest = fma(-gather(factors, index, FIT, entry_at(i, j)), step[0, i], rest)
        diagonal = gather(factors, index, FIT, entry_at(j, j))
        step[0, j] = where(diagonal > 0.0, rest / diagonal, 0.0)
        squares = fma(-step[0, j], step[0, j], squares)

    per_scale = 1.0 / response_scale(factors, index, terms)
    offset = 0.0
    for back in range(terms):
        j = terms - 1 - back
        diagonal = gather(factors, index, FIT, entry_at(j, j))
        change = where(diagonal > 0.0, step[0, j] / diagonal, 0.0)
        for i in range(j):
            step[0, i] = fma(-gather(factors, index, FIT, entry_at(i, j)), change, step[0, i])
        offset = fma(gather(factors, index, FIT, shift_at(j)), change, offset)
        step[0, j] = (change - offset if j < constant else change) * per_scale

    old_norm = gather(factors, index, FIT, entry_at(terms, terms))
    ratio = where((old_norm > 0.0) & (squares > 0.0), sqrt(squares) * per_scale / old_norm, 1.0)
    size = ratio
    for j in range(terms):
        size += abs(step[0, j])
    for lane in range(LANES):
        fit = index[FIT, lane]
        repeated = item * LANES + lane > fit
        if (
            repeated
            or solved.flags[fit] & NEEDS_REFINEMENT == 0
            or not in_lane(size, lane) < INFINITY
        ):
            continue
        factors[fit, entry_at(terms, terms)] *= in_lane(ratio, lane)
        solved.sigma[fit] *= in_lane(ratio, lane)
        for j in range(terms):
            solved.estimate[fit, j] += step[0, j, lane]
            solved.std_error[fit, j] *= in_lane(ratio, lane)
