"""A design rewritten with orthonormal terms, and the residuals of any coefficients on them."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, InPlace, Problem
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
    kernel,
    sqrt,
    where,
)
from gpu_regress.kernels.packed import gather, load_factor, scatter
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIRST_ROW,
    FIT,
    FREQUENCY,
    PRECISION,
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
from gpu_regress.kernels.whiten import whiten_block

ABOVE, BELOW = range(2)  # the sums of the positive residuals, and of the sizes of the negative


def write_column(
    block: LaneMatrix, j: int, cursor: IntMatrix, done: int, columns: FloatMatrix, k: int
) -> None:
    """Copy `block[j]` to its rows of `columns[k]`."""
    for lane in range(LANES):
        first = cursor[FIRST_ROW, lane] + done
        for i in range(min(cursor[ROW_COUNT, lane] - done, block.shape[1])):
            columns[k, first + i] = block[j, i, lane]


def clear_unusable(
    weighted: int, block: LaneMatrix, weight: LaneMatrix, n: int, terms: int
) -> None:
    """Make the unusable rows zero, and FREQUENCY the number of times that each row counts."""
    for i in range(min(n, block.shape[1])):
        usable = weight[ROOT_WEIGHT, i] > 0.0
        weight[FREQUENCY, i] = where(usable, weight[FREQUENCY, i] if weighted else 1.0, 0.0)
        for j in range(terms + 1):
            block[j, i] = where(usable, block[j, i], 0.0)


def combine_terms(
    block: LaneMatrix, n: int, terms: int, coefficients: LaneMatrix, k: int, target: int
) -> None:
    """Set `block[target]` to the terms times `coefficients[k]`, over an even number of rows."""
    for i in range(0, min(n, block.shape[1]), 2):
        even = odd = 0.0
        for j in range(terms):
            even = fma(block[j, i], coefficients[k, j], even)
            odd = fma(block[j, i + 1], coefficients[k, j], odd)
        block[target, i], block[target, i + 1] = even, odd


def example_orthonormal(problem: Problem) -> Example:
    """Rows that have frequencies and a missing response, and their `columns` in one matrix."""
    columns = problem.normal(problem.terms + 1, problem.n_rows)
    columns[:-1] /= np.sqrt(problem.terms + 20)
    columns[-1, 5] = np.nan
    frequency = 1.0 + problem.codes()
    return problem.rows() | {
        "table": list(map(InPlace, columns)),
        "side": [InPlace(None), InPlace(frequency), InPlace(None)],
        "columns": columns,
        "frequency": frequency,
        "coefficients": problem.normal(N_GROUPS, problem.terms),
        "typical": problem.positive(N_GROUPS, 1),
    }


def _example(problem: Problem) -> Example:
    arrays = {name: example_orthonormal(problem)[name] for name in ("columns", "coefficients")}
    return problem.totals(2) | arrays | {"residuals": np.zeros((1, problem.n_rows)), "signed": 0}


@checked_on(_example)
@in_step
@kernel
def write_orthonormal(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    factors: FloatMatrix,
    columns: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(4, "height")],
) -> None:
    """Write the whitened terms and the factor's residual, times the root of each row's precision.

    An unusable row's residual is NaN.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    load_factor(factors, cursor, FIT, terms, r)
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        whiten_block(r, block, weight, n, terms, per_row)
        for i in range(min(n, height)):
            usable = weight[ROOT_WEIGHT, i] > 0.0
            if rows.weighted:
                root = where(usable, sqrt(weight[PRECISION, i]), 0.0)
                for j in range(terms + 1):
                    block[j, i] *= root
            block[terms, i] = where(usable, block[terms, i], NAN)
        for j in range(terms + 1):
            write_column(block, j, cursor, done, columns, j)
        done += height


@checked_on(_example)
@in_step
@kernel
def write_residuals(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    signed: int,
    coefficients: FloatMatrix,
    residuals: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 2", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    term: Annotated[LaneMatrix, Scratch(1, "terms")],
) -> None:
    """Or their sizes, unless `signed`. Each tile's totals are ABOVE and BELOW."""
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    for j in range(terms):
        term[0, j] = gather(coefficients, cursor, FIT, j)
    above, below, done = 0.0, 0.0, 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        combine_terms(block, n, terms, term, 0, terms + 1)
        for i in range(min(n, height)):
            residual = block[terms, i] - block[terms + 1, i]
            residual = where(weight[ROOT_WEIGHT, i] > 0.0, residual, NAN)
            counted = residual * weight[FREQUENCY, i] if rows.weighted else residual
            above, below = above + max(0.0, counted), below + max(0.0, -counted)
            block[terms, i] = residual if signed else abs(residual)
        write_column(block, terms, cursor, done, residuals, 0)
        done += height
    point_at_tile(rows, cursor, 0)
    scatter(totals, cursor, FIT, ABOVE, above)
    scatter(totals, cursor, FIT, BELOW, below)
