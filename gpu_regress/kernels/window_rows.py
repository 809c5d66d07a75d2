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
    ROW_COUNT,
    TILE,
    WEIGHT_FIELDS,
    Rows,
    open_tiles,
    read_block,
)
from gpu_regress.kernels.solve import COLUMN_FACTS, PER_DIAGONAL, SCALE


def _example(problem: Problem) -> Example:
    found = {name: np.zeros(problem.n_rows) for name in ("fitted", "residual", "forecast")}
    marks = {"failed": np.arange(N_GROUPS) % 7 // 6, "series": np.arange(N_GROUPS + 1) // 8}
    own = {"factors": problem.factors(), "place": np.arange(problem.n_rows)[::-1]}
    return problem.rows() | found | marks | own


@checked_on(_example)
@kernel
def project_window_rows(
    item: int,
    rows: Rows,
    terms: Size,
    factors: FloatMatrix,
    failed: Ints,
    series: Ints,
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
    """A tile is a window's own rows. It forecasts the next one's, if they share a `series`."""
    open_tiles(item, rows, cursor)
    load_factor(factors, cursor, TILE, terms, r)
    for lane in range(LANES):
        window = cursor[TILE, lane]
        if series[window + 1] == series[window]:
            cursor[ROW_COUNT, lane] = rows.edges[window + 2] - cursor[FIRST_ROW, lane]
        if failed[window]:
            r[terms + 1, terms, lane] = NAN
    for j in range(terms):
        column[PER_DIAGONAL, j], column[SCALE, j] = where(r[j, j] > 0.0, 1.0 / r[j, j], 0.0), 1.0
    for done in range(0, most_rows(cursor), 2):
        read_block(rows, cursor, done, PAIR, terms, terms + 1, block, weight)
        project_pair(r, terms, column, block, weight, 0, whitened, projected)
        for lane in range(LANES):
            own_end = rows.edges[cursor[TILE, lane] + 1]
            for i in range(PAIR):
                row = cursor[FIRST_ROW, lane] + done + i
                if row < own_end:
                    fitted[place[row]] = projected[FITTED, i, lane]
                    residual[place[row]] = projected[RESIDUAL, i, lane]
                elif done + i < cursor[ROW_COUNT, lane]:
                    forecast[place[row]] = projected[FORECAST, i, lane]
