"""Where a step of an iterated fit leads when effects are absorbed."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import Example, Problem
from gpu_regress.kernels.iteration import WORKING_RESPONSE, add_terms, load_coefficients
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    IntMatrix,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    in_step,
    kernel,
    where,
)
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIRST_ROW,
    ROOT_WEIGHT,
    ROW_COUNT,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    read_block,
)


def _example(problem: Problem) -> Example:
    per_row = {"work": problem.normal(4, problem.n_rows), "target": np.zeros(problem.n_rows)}
    return problem.rows() | per_row | {"factors": problem.factors()}


@checked_on(_example)
@in_step
@kernel
def fit_working_rows(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    factors: FloatMatrix,
    work: FloatMatrix,
    target: Floats,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(2, "height")],
    term: Annotated[LaneMatrix, Scratch(2, "terms + 1")],
) -> None:
    """Write the working response less its residual. `rows` are what the effects leave.

    A row that has no finite residual keeps the target that it had.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    load_coefficients(factors, cursor, terms, term)
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        for i in range(min(n, height)):
            per_row[1, i] = where(weight[ROOT_WEIGHT, i] > 0.0, -block[terms, i], NAN)
        add_terms(n, terms, term, block, per_row)
        for lane in range(LANES):
            first = cursor[FIRST_ROW, lane] + done
            for i in range(min(cursor[ROW_COUNT, lane] - done, height)):
                fitted = work[WORKING_RESPONSE, first + i] + per_row[1, i, lane]
                if abs(fitted) < INFINITY:
                    target[first + i] = fitted
        done += height
