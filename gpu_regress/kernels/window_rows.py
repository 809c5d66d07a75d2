"""The fitted values and forecasts of windows that keep their factors."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    kernel,
    where,
)
from gpu_regress.kernels.packed import load_factor
from gpu_regress.kernels.roll_projection import FITTED, FORECAST, PAIR, RESIDUAL, project_pair
from gpu_regress.kernels.roll_rows import most_rows
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIRST_ROW,
    FIT,
    ROW_COUNT,
    WEIGHT_FIELDS,
    Rows,
    open_tiles,
    point_at_fit,
    read_block,
)
from gpu_regress.kernels.solve import COLUMN_FACTS, PER_DIAGONAL, SCALE


def _example(problem: Problem) -> Example:
    found = {name: np.zeros(problem.n_rows) for name in ("fitted", "residual", "forecast")}
    spans = {"moved_by": np.zeros(N_GROUPS, np.int64), "own_end": problem.edges[1:] - 2}
    own = {"factors": problem.factors(), "place": np.arange(problem.n_rows)[::-1]}
    return problem.rows() | found | spans | own | {"failed": np.arange(N_GROUPS) % 7 // 6}


@checked_on(_example)
@kernel
def project_window_rows(
    item: int,
    rows: Rows,
    terms: Size,
    factors: FloatMatrix,
    failed: Ints,
    moved_by: Ints,
    own_end: Ints,
    place: Ints,
    fitted: Floats,
    residual: Floats,
    forecast: Floats,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", PAIR)],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, PAIR)],
    whitened: Annotated[LaneMatrix, Scratch("terms", PAIR)],
    projected: Annotated[LaneMatrix, Scratch(3, PAIR)],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1")],
    column: Annotated[LaneMatrix, Scratch(COLUMN_FACTS, "terms")],
) -> None:
    """The tiles lay end to end each window's own rows and, from `own_end`, those it forecasts.

    The true rows are `moved_by` from there.
    """
    open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    load_factor(factors, cursor, FIT, terms, r)
    for lane in range(LANES):
        cursor[FIRST_ROW, lane] += moved_by[cursor[FIT, lane]]
        if failed[cursor[FIT, lane]]:
            r[terms + 1, terms, lane] = NAN
    for j in range(terms):
        column[PER_DIAGONAL, j], column[SCALE, j] = where(r[j, j] > 0.0, 1.0 / r[j, j], 0.0), 1.0
    for done in range(0, most_rows(cursor), 2):
        read_block(rows, cursor, done, PAIR, terms, terms + 1, block, weight)
        project_pair(r, terms, column, block, weight, 0, whitened, projected)
        for lane in range(LANES):
            for i in range(min(cursor[ROW_COUNT, lane] - done, PAIR)):
                row = cursor[FIRST_ROW, lane] + done + i
                if row < own_end[cursor[FIT, lane]]:
                    fitted[place[row]] = projected[FITTED, i, lane]
                    residual[place[row]] = projected[RESIDUAL, i, lane]
                else:
                    forecast[place[row]] = projected[FORECAST, i, lane]
