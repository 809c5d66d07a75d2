"""The range and the weighted sum of each column over a tile's usable rows."""

from typing import Annotated

from gpu_regress.kernels.language import (
    INFINITY,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    in_step,
    kernel,
    where,
)
from gpu_regress.kernels.packed import scatter
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIT,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_tile,
    read_block,
)

MINIMUM, NEGATED_MAXIMUM, SUM = range(3)


@checked_on(lambda problem: problem.totals(3 * (problem.terms + 1)))
@in_step
@kernel
def summarize_tiles(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    total: Annotated[LaneMatrix, Scratch(3, "terms + 1")],
) -> None:
    """For each tile: every column's minimum, then every negated maximum, then every sum."""
    columns = terms + 1
    longest = open_tiles(item, rows, cursor)
    for j in range(columns):
        total[MINIMUM, j] = total[NEGATED_MAXIMUM, j] = INFINITY
        total[SUM, j] = 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, columns, block, weight)
        for j in range(columns):
            low, high, added = total[MINIMUM, j], total[NEGATED_MAXIMUM, j], total[SUM, j]
            for i in range(min(n, height)):
                usable = weight[ROOT_WEIGHT, i] > 0.0
                times = weight[PRECISION, i] * weight[FREQUENCY, i] if rows.weighted else 1.0
                low = min(low, where(usable, block[j, i], INFINITY))
                high = min(high, where(usable, -block[j, i], INFINITY))
                added += where(usable, block[j, i] * times, 0.0)
            total[MINIMUM, j], total[NEGATED_MAXIMUM, j], total[SUM, j] = low, high, added
        done += height
    point_at_tile(rows, cursor, 0)
    for which in range(3):
        for j in range(columns):
            scatter(totals, cursor, FIT, which * columns + j, total[which, j])
