"""Least squares in one kernel, for groups that are each one tile and have one response."""

from typing import Annotated

from gpu_regress.kernels.factor import SHIFT, factor_tile
from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    FloatTable,
    IntMatrix,
    Ints,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    in_step,
    kernel,
)
from gpu_regress.kernels.rows import CURSOR_FIELDS, TILE, WEIGHT_FIELDS, Rows
from gpu_regress.kernels.solve import (
    COLUMN_FACTS,
    FIT,
    RESPONSE,
    Solved,
    example_solved,
    solve_factor,
)


@checked_on(lambda problem: problem.rows() | example_solved(problem) | {"any_flagged": [0]})
@in_step
@kernel
def factor_and_solve(
    item: int,
    rows: Rows,
    terms: Size,
    constant: Size,
    height: Size,
    min_obs: int,
    storage_rounding: FloatTable,
    noise: FloatMatrix,
    factors: FloatMatrix,
    originals: FloatMatrix,
    solved: Solved,
    any_flagged: Ints,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    index: Annotated[IntMatrix, Scratch(2, "LANES")],
    state: Annotated[LaneMatrix, Scratch(3, "terms + 2", seldom_used=True)],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1", upper=True, seldom_used=True)],
    block: Annotated[LaneMatrix, Scratch("terms + 3", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    column: Annotated[LaneMatrix, Scratch(COLUMN_FACTS, "terms + 1")],
    row: Annotated[LaneMatrix, Scratch(1, "terms + 1")],
) -> None:
    """The same bits as `factor_tiles` and then `solve_factors`. Also sets `any_flagged[0]`."""
    used, observations = factor_tile(
        item, rows, terms, constant, 1, height, factors, cursor, r, block, weight, state
    )
    if item * LANES >= rows.order.shape[0]:  # a spare thread must not change a factor in use
        return
    for j in range(terms + 1):
        r[terms + 1, j] = state[SHIFT, j]
    for lane in range(LANES):
        index[FIT, lane], index[RESPONSE, lane] = cursor[TILE, lane], 0
    solve_factor(
        factors,
        index,
        terms,
        constant,
        min_obs,
        used,
        observations,
        storage_rounding,
        noise,
        originals,
        solved,
        r,
        column,
        row,
    )
    for lane in range(LANES):
        if solved.flags[index[FIT, lane]] != 0:
            any_flagged[0] = 1
