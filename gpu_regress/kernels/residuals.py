"""Each row's fitted value or residual under least squares, and nothing else about it."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    LANES,
    NAN,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    fma,
    in_step,
    isnan,
    kernel,
    where,
)
from gpu_regress.kernels.packed import entry_at, gather, scatter, shift_at
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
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
    point_at_tile,
    read_block,
)

COEFFICIENT, SHIFT = range(2)  # the rows of `line`
USED, SQUARES = range(2)  # the columns of `totals`


def load_line(
    factors: FloatMatrix,
    estimate: FloatMatrix,
    cursor: IntMatrix,
    terms: int,
    constant: int,
    line: LaneMatrix,
) -> None:
    """The coefficients of the shifted columns, which an offset does not make cancel."""
    for j in range(terms + 1):
        line[SHIFT, j] = gather(factors, cursor, FIT, shift_at(j))
    for j in range(terms):
        coefficient = gather(estimate, cursor, FIT, j)
        line[COEFFICIENT, j] = where(isnan(coefficient), 0.0, coefficient)
    for i in range(min(constant, terms)):  # these terms are orthogonal to each other
        rest = gather(factors, cursor, FIT, entry_at(i, terms))
        for j in range(constant, terms):
            rest = fma(-gather(factors, cursor, FIT, entry_at(i, j)), line[COEFFICIENT, j], rest)
        diagonal = gather(factors, cursor, FIT, entry_at(i, i))
        line[COEFFICIENT, i] = where(diagonal > 0.0, rest / diagonal, 0.0)


def _example(problem: Problem) -> Example:
    return problem.totals(2) | {
        "estimate": problem.normal(N_GROUPS, problem.terms),
        "blank": np.where(np.arange(N_GROUPS)[:, None] == 3, np.nan, 0.0),
        "wants_fitted": 0,
        "values": np.zeros((problem.n_rows, 1)),
    }


@checked_on(_example)
@in_step
@kernel
def subtract_fits(
    item: int,
    rows: Rows,
    terms: Size,
    constant: Size,
    height: Size,
    factors: FloatMatrix,
    estimate: FloatMatrix,
    blank: FloatMatrix,
    wants_fitted: int,
    values: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    line: Annotated[LaneMatrix, Scratch(2, "terms + 1")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
) -> None:
    """Write `values[row, response]`, with NaN for a row that is not used, and each tile's totals.

    `blank[fit, 0]` is NaN for a fit that failed, and otherwise 0.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    load_line(factors, estimate, cursor, terms, constant, line)
    start, y_shift = gather(blank, cursor, FIT, 0), line[SHIFT, terms]
    used = squares = 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        for i in range(min(n, height)):
            fitted, root = start, weight[ROOT_WEIGHT, i]
            for j in range(terms):
                fitted = fma(block[j, i] - line[SHIFT, j], line[COEFFICIENT, j], fitted)
            residual = (block[terms, i] - y_shift) - fitted
            weighed = where(root > 0.0, residual * root, 0.0)
            used, squares = used + where(root > 0.0, 1.0, 0.0), fma(weighed, weighed, squares)
            block[terms, i] = where(root > 0.0, fitted + y_shift if wants_fitted else residual, NAN)
        for lane in range(LANES):
            response, first = rows.panels[cursor[PANEL, lane], 0], cursor[FIRST_ROW, lane] + done
            for i in range(min(cursor[ROW_COUNT, lane] - done, height)):
                values[first + i, response] = block[terms, i, lane]
        done += height
    point_at_tile(rows, cursor, 0)
    scatter(totals, cursor, FIT, USED, used)
    scatter(totals, cursor, FIT, SQUARES, squares)
