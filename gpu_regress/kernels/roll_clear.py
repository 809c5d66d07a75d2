"""The CPU's quick way through a run whose windows each add one row.

It makes the passes of `roll_windows`, a stage of windows at a time. It drops no term and scales
nothing, so it stores only the windows that are clear of needing that, and leaves the others.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
    IntMatrix,
    Ints,
    IntTable,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    in_lane,
    inlined,
    kernel,
    where,
    with_lane,
)
from gpu_regress.kernels.packed import (
    COUNTS,
    OBSERVATIONS,
    USED_ROWS,
    entry_at,
    gather,
    shift_at,
)
from gpu_regress.kernels.roll_results import Rolled, example_runs, fetch_results, point_at_windows
from gpu_regress.kernels.roll_rows import FIRST, LAST, WINDOW, Runs, most_rows
from gpu_regress.kernels.roll_stages import (
    EXPLAINED,
    FITTED,
    FORECAST,
    GATE,
    PER_COLUMN,
    RESIDUAL,
    SIGMA,
    SIZE,
    STAGE,
    absorb_stage,
    find_margins,
    finish_stage,
    invert_stage,
    is_clear,
    merge_stage,
    note_range,
    project_stage,
    unshift_inverse,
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
from gpu_regress.kernels.solve import TOO_FEW_ROWS, Solved

BLOCK = 4 * STAGE  # rows that are read at once
REACH = 8 * BLOCK  # the most rows that a run's windows may let go of
IS_STORED = SIZE  # a row of `work`
SOME_FITTED, SOME_LEFT = 1, 2  # what became of a run's windows
SLOTS = WINDOW + 1  # the rows of `index` that say where each window of a stage is in `earlier`


def go_back(
    rows: Rows,
    runs: Runs,
    terms: int,
    index: IntMatrix,
    cursor: IntMatrix,
    block: LaneMatrix,
    weight: LaneMatrix,
    work: LaneMatrix,
    packed: LaneMatrix,
    earlier: LaneMatrix,
) -> None:
    """Keep in `earlier` the middle's factor, and then that after each row of each block before."""
    for at in range(packed.shape[1]):
        earlier[at, 0] = packed[0, at]
    for turn in range(REACH // BLOCK):
        done = turn * BLOCK
        for lane in range(LANES):
            start = runs.window_start[index[FIRST, lane]]
            stop = max(runs.window_start[index[LAST, lane]] - done, start)
            cursor[ROW_COUNT, lane] = min(stop - start, BLOCK)
            cursor[FIRST_ROW, lane] = stop - cursor[ROW_COUNT, lane]
        n = (most_rows(cursor) + STAGE - 1) // STAGE * STAGE
        if n == 0:
            return
        read_block(rows, cursor, 0, n, terms, terms + 1, block, weight)
        for stage in range(n // STAGE):
            i = n - 1 - stage * STAGE
            slot = done + BLOCK - i
            absorb_stage(rows.weighted, block, weight, i, -1, terms, work, packed, earlier, slot)
        if n < BLOCK:
            return


def take_earlier(
    runs: Runs, step: int, index: IntMatrix, earlier: LaneMatrix, r: LaneMatrix
) -> None:
    """Copy to `r` each window's factor of the rows before the pivot."""
    for lane in range(LANES):
        first, last = index[FIRST, lane], index[LAST, lane]
        stop = runs.window_start[last]
        length = stop - runs.window_start[first]
        in_whole_blocks = length // BLOCK * BLOCK  # a short block begins with empty rows
        for s in range(STAGE):
            back = stop - runs.window_start[min(first + step + s, last)]
            slot = back + in_whole_blocks + BLOCK - length if back > in_whole_blocks else back
            index[SLOTS + s, lane] = slot
    for at in range(r.shape[0]):
        for s in range(STAGE):
            r[at, s] = earlier[at, index[SLOTS + s, 0]]
    for s in range(STAGE):
        for lane in range(1, LANES):
            slot = index[SLOTS + s, lane]
            if slot != index[SLOTS + s, 0] and index[FIRST, lane] + step + s <= index[LAST, lane]:
                for at in range(r.shape[0]):
                    r[at, s, lane] = earlier[at, slot, lane]


@inlined
def store_terms(
    fit: int,
    s: int,
    lane: int,
    terms: int,
    inverse: LaneMatrix,
    work: LaneMatrix,
    solved: Solved,
    rolled: Rolled,
) -> None:
    for k in range(terms):
        solved.estimate[fit, k] = inverse[entry_at(k, terms), s, lane]
        solved.std_error[fit, k] = work[PER_COLUMN + k, s, lane]
        for j in range(k):
            rolled.couplings[fit, k * (k - 1) // 2 + j] = inverse[entry_at(j, k), s, lane]


def store_stage(
    runs: Runs,
    index: IntMatrix,
    cursor: IntMatrix,
    lane: int,
    first: int,
    terms: int,
    r: LaneMatrix,
    inverse: LaneMatrix,
    work: LaneMatrix,
    solved: Solved,
    rolled: Rolled,
) -> None:
    """Store one lane's windows, from WINDOW on, and the forecasts from them."""
    window, first_row = index[WINDOW, lane], cursor[FIRST_ROW, lane]
    for s in range(STAGE):
        if work[IS_STORED, s, lane] == 0.0:
            continue
        row = first_row + first + s
        fit, has_rows = runs.place[row], work[GATE, s, lane] == 0.0
        solved.rank[fit] = terms if has_rows else 0
        solved.flags[fit] = 0 if has_rows else TOO_FEW_ROWS
        solved.sigma[fit] = work[SIGMA, s, lane]
        rolled.length[fit] = row + 1 - runs.window_start[window + s]
        for at in range(COUNTS):
            rolled.tallies[fit, at] = r[at, s, lane]
        rolled.residual_norm[fit] = r[entry_at(terms, terms), s, lane]
        rolled.explained[fit] = work[EXPLAINED, s, lane]
        rolled.fitted[fit], rolled.residual[fit] = work[FITTED, s, lane], work[RESIDUAL, s, lane]
        if first + s + 1 < cursor[ROW_COUNT, lane]:
            rolled.forecast[runs.place[row + 1]] = work[FORECAST, s, lane]
        if LANES == 1 or terms < 2 or terms > 4:
            store_terms(fit, s, lane, terms, inverse, work, solved, rolled)
        elif terms == 2:  # the usual widths get code with no loop
            store_terms(fit, s, lane, 2, inverse, work, solved, rolled)
        elif terms == 3:
            store_terms(fit, s, lane, 3, inverse, work, solved, rolled)
        else:
            store_terms(fit, s, lane, 4, inverse, work, solved, rolled)


def fetch_quarter(runs: Runs, index: IntMatrix, quarter: int, outputs: IntMatrix) -> None:
    """Memory answers only so many requests at once, so they are spread through the arithmetic."""
    for lane in range(quarter * LANES // 4, (quarter + 1) * LANES // 4):
        fetch_results(runs, index, lane, STAGE, outputs)


def _example(problem: Problem) -> Example:
    example = example_runs(problem)
    edges = np.arange(len(example["window_edges"])) + 8
    return example | {"window_edges": edges, "outcome": np.zeros(N_GROUPS, np.int64)}


@checked_on(_example, stored=lambda terms: shift_at(terms + 1), height=BLOCK + 2)
@kernel
def roll_clear_windows(
    item: int,
    rows: Rows,
    terms: Size,
    constant: Size,
    stored: Size,
    height: Size,
    centred: int,
    min_obs: int,
    storage_rounding: FloatMatrix,
    runs: Runs,
    solved: Solved,
    rolled: Rolled,
    outputs: IntTable,
    outcome: Ints,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    index: Annotated[IntMatrix, Scratch(SLOTS + STAGE, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    packed: Annotated[LaneMatrix, Scratch(1, "stored")],
    work: Annotated[LaneMatrix, Scratch(f"terms + {PER_COLUMN + 1}", STAGE)],
    r: Annotated[LaneMatrix, Scratch("stored", STAGE)],
    other: Annotated[LaneMatrix, Scratch("stored", STAGE)],
    earlier: Annotated[LaneMatrix, Scratch("stored", REACH + 1)],
) -> None:
    """As `roll_windows`, with at most one constant term."""
    steps, last_step = 0, 0.0
    open_tiles(item, rows, cursor)
    for lane in range(LANES):
        index[FIRST, lane] = runs.first_window[cursor[TILE, lane]]
        index[LAST, lane] = runs.first_window[cursor[TILE, lane] + 1] - 1
        steps = max(steps, index[LAST, lane] - index[FIRST, lane] + 1)
        last_step = with_lane(last_step, lane, index[LAST, lane] - index[FIRST, lane])

    # The shift is the middle's, or else the pivot: every window has those rows.
    read_block(rows, cursor, 0, 2, terms, terms + 1, block, weight)
    has_middle = gather(runs.middles, cursor, TILE, USED_ROWS) > 0.0
    for at in range(stored):
        packed[0, at] = where(has_middle, gather(runs.middles, cursor, TILE, at), 0.0)
    for j in range(1, terms + 1 if constant else 0):
        pivot = where(weight[ROOT_WEIGHT, 0] > 0.0, block[j, 0], 0.0)
        packed[0, shift_at(j)] = where(has_middle, packed[0, shift_at(j)], pivot)
    packed[0, entry_at(terms, terms)] *= packed[0, entry_at(terms, terms)]
    go_back(rows, runs, terms, index, cursor, block, weight, work, packed, earlier)

    for at in range(COUNTS):
        packed[0, at] = 0.0
    for j in range(terms + 1):
        for i in range(j + 1):
            packed[0, entry_at(i, j)] = 0.0
    some_fitted = some_left = False
    for stage in range((steps + STAGE - 1) // STAGE):
        step = stage * STAGE
        first = step % BLOCK
        for lane in range(LANES):
            index[WINDOW, lane] = min(index[FIRST, lane] + step, index[LAST, lane])
        if first == 0:
            point_at_windows(runs, index, LAST, cursor)
            read_block(rows, cursor, 0, height, terms, terms + 1, block, weight)
        for s in range(STAGE):
            root = weight[ROOT_WEIGHT, first + s]
            weight[ROOT_WEIGHT, first + s] = where(last_step >= step + s, root, 0.0)
        fetch_quarter(runs, index, 0, outputs)
        absorb_stage(rows.weighted, block, weight, first, 1, terms, work, packed, other, 0)
        take_earlier(runs, step, index, earlier, r)
        for at in range(COUNTS):
            for s in range(STAGE):
                r[at, s] += other[at, s]
        fetch_quarter(runs, index, 1, outputs)
        note_range(r, other, terms, work)
        merge_stage(r, other, terms, work)
        fetch_quarter(runs, index, 2, outputs)
        find_margins(r, terms, constant, packed, storage_rounding, work)
        invert_stage(r, terms, other, work)
        for s in range(STAGE):
            has_too_few, in_run = r[OBSERVATIONS, s] < min_obs, last_step >= step + s
            is_stored = (work[SIZE, s] < INFINITY) & (has_too_few | is_clear(r, terms, work, s))
            some_fitted |= in_run & is_stored & ~has_too_few
            some_left |= in_run & ~is_stored
            work[GATE, s] = where(has_too_few, NAN, 0.0)
            work[IS_STORED, s] = where(in_run & is_stored, 1.0, 0.0)
        fetch_quarter(runs, index, 3, outputs)
        project_stage(block, weight, first, terms, packed, other, work)
        if constant:
            unshift_inverse(terms, packed, other)
        finish_stage(r, terms, centred, packed, other, work)
        for lane in range(LANES):
            store_stage(runs, index, cursor, lane, first, terms, r, other, work, solved, rolled)
    found = where(some_fitted, SOME_FITTED, 0.0) + where(some_left, SOME_LEFT, 0.0)
    for lane in range(LANES):
        outcome[cursor[TILE, lane]] = int(in_lane(found, lane))
