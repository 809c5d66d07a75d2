"""Least squares on each window of a run, as `models/rolling/windows.py` lays them out.

A backward pass adds to the run's middle the earlier rows that each window reaches. A forward pass
gathers the rows from the pivot on. Each window is one factor from each pass, merged and solved.
"""

from typing import Annotated

from gpu_regress.kernels.explained import explained_norm
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
    IntMatrix,
    IntTable,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    checked_on,
    fma,
    in_lane,
    kernel,
    team,
    where,
    with_lane,
)
from gpu_regress.kernels.merge import absorb_factor
from gpu_regress.kernels.packed import (
    COUNTS,
    OBSERVATIONS,
    USED_ROWS,
    entry_at,
    gather,
    scatter,
    shift_at,
)
from gpu_regress.kernels.roll_projection import FITTED, FORECAST, PAIR, RESIDUAL, project_pair
from gpu_regress.kernels.roll_results import Rolled, example_runs, fetch_results, point_at_windows
from gpu_regress.kernels.roll_rows import (
    FIRST,
    LAST,
    WINDOW,
    Runs,
    absorb_earlier_rows,
    absorb_row,
    absorb_rows,
    most_rows,
)
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIRST_ROW,
    ROOT_WEIGHT,
    ROW_COUNT,
    TILE,
    WEIGHT_FIELDS,
    Rows,
    open_tiles,
    read_block,
)
from gpu_regress.kernels.solve import (
    BASELINE_ABSENT,
    COLUMN_FACTS,
    FIT,
    PER_DIAGONAL,
    RESPONSE,
    SCALE,
    Solved,
    final_flags,
    has_failed,
    reduce_factor,
    store_solved,
    unscale_factor,
)


def find_couplings(
    r: LaneMatrix, terms: int, constant: int, column: LaneMatrix, couplings: LaneMatrix
) -> None:
    """Set `couplings[j, k]`, for j < k, to T[j, k] / T[j, j], where T is as in `invert_factors`.

    With the standard errors these give the whole covariance, and lose no digits to an offset.
    """
    for k in range(terms):
        couplings[k, k] = column[PER_DIAGONAL, k] * column[SCALE, k]
        offset = r[terms + 1, k] * couplings[k, k]
        for back in range(k):
            j, rest = k - 1 - back, 0.0
            for later in range(j + 1, k + 1):
                rest = fma(-r[j, later], couplings[later, k], rest)
            couplings[j, k] = rest * couplings[j, j]
            offset = fma(r[terms + 1, j], couplings[j, k], offset)
        for j in range(k):
            unshifted = couplings[j, k] - offset if j < constant else couplings[j, k]
            couplings[j, k] = unshifted * max(r[j, j], 0.0)


def store_window(
    runs: Runs,
    index: IntMatrix,
    tie: int,
    terms: int,
    explained: Lanes,
    r: LaneMatrix,
    tally: LaneMatrix,
    couplings: LaneMatrix,
    rolled: Rolled,
) -> bool:
    """Point FIT at the window's `tie`th row and fill in its figures; say whether more follow."""
    more = False
    for lane in range(LANES):
        window = index[WINDOW, lane]
        row, end = runs.window_edges[window] + tie, runs.window_edges[window + 1]
        fit = index[FIT, lane] = runs.place[min(row, end - 1)]
        more |= row + 1 < end
        rolled.length[fit] = end - runs.window_start[window]
        rolled.residual_norm[fit] = r[terms, terms, lane]
        rolled.explained[fit] = in_lane(explained, lane)
    for at in range(COUNTS):
        scatter(rolled.tallies, index, FIT, at, tally[0, at])
    if rolled.couplings.shape[0] > 0:
        for k in range(terms):
            for j in range(k):
                scatter(rolled.couplings, index, FIT, k * (k - 1) // 2 + j, couplings[j, k])
    return more


def store_pair(
    runs: Runs,
    index: IntMatrix,
    cursor: IntMatrix,
    done: int,
    projected: LaneMatrix,
    rolled: Rolled,
) -> None:
    """Store the fits of the window's own rows, and the forecasts of those that follow them."""
    for lane in range(LANES):
        own_end = runs.window_edges[index[WINDOW, lane] + 1]
        for i in range(PAIR):
            row = cursor[FIRST_ROW, lane] + done + i
            if row < own_end:
                rolled.fitted[runs.place[row]] = projected[FITTED, i, lane]
                rolled.residual[runs.place[row]] = projected[RESIDUAL, i, lane]
            elif done + i < cursor[ROW_COUNT, lane]:
                rolled.forecast[runs.place[row]] = projected[FORECAST, i, lane]


def has_ties(runs: Runs, index: IntMatrix, cursor: IntMatrix) -> bool:
    """Whether any lane's run, or the window after it, ends with several rows at once."""
    tied = False
    for lane in range(LANES):
        first, end = index[FIRST, lane], index[LAST, lane] + 2
        end = min(end, runs.series_end[cursor[TILE, lane]])
        tied |= runs.window_edges[end] - runs.window_edges[first] > end - first
    return tied


@checked_on(example_runs, stored=lambda terms: shift_at(terms + 1), longest_run=128, height=PAIR)
@kernel
def roll_windows(
    item: int,
    rows: Rows,
    terms: Size,
    constant: Size,
    stored: Size,
    longest_run: Size,
    height: Size,
    centred: int,
    min_obs: int,
    storage_rounding: FloatMatrix,
    noise: FloatMatrix,
    runs: Runs,
    solved: Solved,
    rolled: Rolled,
    outputs: IntTable,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    index: Annotated[IntMatrix, Scratch(5, "LANES")],
    projected: Annotated[LaneMatrix, Scratch(3, PAIR)],
    tally: Annotated[LaneMatrix, Scratch(1, COUNTS)],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height", scope="team")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height", scope="team")],
    whitened: Annotated[LaneMatrix, Scratch("terms", PAIR, scope="team")],
    column: Annotated[LaneMatrix, Scratch(COLUMN_FACTS, "terms + 1", scope="team")],
    row: Annotated[LaneMatrix, Scratch(1, "terms + 1", scope="team")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1", scope="team", upper=True)],
    other: Annotated[LaneMatrix, Scratch("terms + 1", "terms + 2", scope="team")],
    packed: Annotated[LaneMatrix, Scratch(1, "stored", scope="team")],
    earlier: Annotated[LaneMatrix, Scratch("longest_run", "stored", scope="team", looked_up=True)],
) -> None:
    """A tile is a run, and `stored` the length of a stored factor.

    Rows are read `height` at a time, or window by window where some tie.
    `noise[window]`, unless empty, is as for `reduce_factor`: infinite where a term is the baseline.
    `outputs` has the ADDRESS and STRIDE of each array of results.
    """
    columns, steps, last_step = terms + 1, 0, 0.0
    open_tiles(item, rows, cursor)
    for lane in range(LANES):
        index[FIRST, lane] = runs.first_window[cursor[TILE, lane]]
        index[LAST, lane] = runs.first_window[cursor[TILE, lane] + 1] - 1
        index[RESPONSE, lane] = 0
        steps = max(steps, index[LAST, lane] - index[FIRST, lane] + 1)
        last_step = with_lane(last_step, lane, index[LAST, lane] - index[FIRST, lane])

    for at in team(stored):
        packed[0, at] = gather(runs.middles, cursor, TILE, at)
    absorb_earlier_rows(
        rows, runs, steps, terms, constant, index, cursor, block, weight, row, packed, earlier
    )

    for at in team(stored):
        packed[0, at] = 0.0
    by_window = LANES == 1 or has_ties(runs, index, cursor)  # a thread has no room for blocks
    for step in range(steps):
        for lane in range(LANES):
            index[WINDOW, lane] = min(index[FIRST, lane] + step, index[LAST, lane])
        if LANES > 1:
            fetch_results(runs, index, step % LANES, LANES, outputs)
        in_block = step % (height - 1)  # a block's last row is only forecast
        if by_window:
            for lane in range(LANES):
                window = index[WINDOW, lane]
                count = runs.window_edges[window + 1] - runs.window_edges[window]
                cursor[FIRST_ROW, lane] = runs.window_edges[window]
                cursor[ROW_COUNT, lane] = count if index[FIRST, lane] + step == window else 0
            absorb_rows(rows, cursor, terms, constant, block, weight, row, packed)
        else:
            if in_block == 0:
                point_at_windows(runs, index, LAST, cursor)
                read_block(rows, cursor, 0, height, terms, columns, block, weight)
            root = where(last_step >= step, weight[ROOT_WEIGHT, in_block], 0.0)
            absorb_row(rows, block, weight, in_block, root, terms, constant, row, packed)
        for at in range(COUNTS):
            tally[0, at] = earlier[step, at] + packed[0, at]
        for j in team(columns):
            r[columns, j], other[j, columns] = earlier[step, shift_at(j)], packed[0, shift_at(j)]
            for i in range(j + 1):
                r[i, j], other[j, i] = earlier[step, entry_at(i, j)], packed[0, entry_at(i, j)]
        absorb_factor(r, other, columns, constant, row)

        for lane in range(LANES):
            index[FIT, lane] = index[WINDOW, lane]
        rank, flags = reduce_factor(
            index, terms, constant, tally[0, USED_ROWS], storage_rounding, noise, r, column, row
        )
        flags = final_flags(flags, rank, tally[0, OBSERVATIONS], min_obs)
        absent = False
        for j in range(terms if noise.shape[0] > 0 else 0):
            absent |= gather(noise, index, WINDOW, j) == INFINITY
        flags += where(absent & ~has_failed(flags), BASELINE_ABSENT, 0.0)
        unscale_factor(r, terms, column)
        for _ in team(1):
            if rolled.couplings.shape[0] > 0:
                find_couplings(r, terms, constant, column, other)
            explained, tie, more = explained_norm(r, terms, constant, centred), 0, True
            while more:
                more = store_window(runs, index, tie, terms, explained, r, tally, other, rolled)
                store_solved(solved, index, terms, tally[0, OBSERVATIONS], rank, flags, column)
                tie += 1
            r[columns, terms] = where(has_failed(flags), NAN, r[columns, terms])
        if by_window:
            point_at_windows(runs, index, WINDOW, cursor)
            for done in range(0, most_rows(cursor), 2):
                read_block(rows, cursor, done, PAIR, terms, columns, block, weight)
                for _ in team(1):
                    project_pair(r, terms, column, block, weight, 0, whitened, projected)
                    store_pair(runs, index, cursor, done, projected, rolled)
        else:
            project_pair(r, terms, column, block, weight, in_block, whitened, projected)
            store_pair(runs, index, cursor, in_block, projected, rolled)
