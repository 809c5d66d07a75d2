"""Least squares on each window of a run, as `models/windows.py` lays them out.

A backward pass adds to the run's middle the earlier rows that each window reaches. A forward pass
gathers the rows from the pivot on. Each window is one factor from each pass, merged and solved.
"""

from typing import Annotated, NamedTuple

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.explained import explained_norm
from gpu_regress.kernels.givens import make_rotation, rotate
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    any_lane,
    checked_on,
    fma,
    in_lane,
    kernel,
    log,
    where,
)
from gpu_regress.kernels.merge import absorb_factor
from gpu_regress.kernels.packed import (
    COUNTS,
    LOG_WEIGHTS,
    OBSERVATIONS,
    USED_ROWS,
    entry_at,
    gather,
    scatter,
    shift_at,
)
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIRST_ROW,
    FREQUENCY,
    PRECISION,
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
    RESPONSE,
    Solved,
    example_solved,
    final_flags,
    has_failed,
    reduce_factor,
    store_solved,
    unscale_factor,
)
from gpu_regress.kernels.whiten import FITTED, MISFIT, is_estimable, whiten_block

# The rows of `index`, after the solver's: the run's first and last windows, and the one in hand.
FIRST, LAST, WINDOW = range(2, 5)
PAIR = 2  # rows projected at once: usually the window's own and the next
USABLE = MISFIT + 1  # a row of `per_row`


class Runs(NamedTuple):
    window_edges: Ints  # window w ends with rows `window_edges[w]` to `window_edges[w + 1]`
    window_start: Ints
    first_window: Ints  # of each run, then the count
    series_end: Ints  # for each run, the first window that cannot be forecast from it
    middles: FloatMatrix
    place: Ints  # each row's fit in the results


class Rolled(NamedTuple):
    """What a window keeps besides `Solved`, since its factor is not kept."""

    tallies: FloatMatrix  # the factor's counts
    length: Ints
    residual_norm: Floats
    explained: Floats
    fitted: Floats
    residual: Floats
    forecast: Floats  # left as it is where there is no window before


def absorb_row(
    block: LaneMatrix, root: Lanes, columns: int, constant: int, packed: LaneMatrix
) -> None:
    """A row that outweighs the whole factor, as the first one does, becomes its shift."""
    heaviest = 0.0
    for j in range(constant):
        heaviest = max(heaviest, packed[0, entry_at(j, j)])
    heavier = (root > heaviest) & (constant > 0)
    if any_lane(heavier):
        for j in range(constant, columns):
            shift = where(heavier, block[j, 0], packed[0, shift_at(j)])
            change, packed[0, shift_at(j)] = packed[0, shift_at(j)] - shift, shift
            for k in range(constant):
                at = entry_at(k, j)
                packed[0, at] = fma(change, packed[0, entry_at(k, k)], packed[0, at])
    for j in range(columns):
        block[j, 0] = where(root > 0.0, (block[j, 0] - packed[0, shift_at(j)]) * root, 0.0)
    for j in range(columns):
        cosine, sine = make_rotation(packed[0, entry_at(j, j)], block[j, 0])
        for k in range(j, columns):
            at = entry_at(j, k)
            packed[0, at], block[k, 0] = rotate(packed[0, at], block[k, 0], cosine, sine)


def absorb_rows(
    rows: Rows,
    cursor: IntMatrix,
    terms: int,
    constant: int,
    block: LaneMatrix,
    weight: LaneMatrix,
    packed: LaneMatrix,
) -> None:
    """Absorb the rows that the cursor points at, one at a time."""
    done = 0
    while done < most_rows(cursor):
        read_block(rows, cursor, done, 1, terms, terms + 1, block, weight)
        root = weight[ROOT_WEIGHT, 0]
        used = repeats = where(root > 0.0, 1.0, 0.0)
        if rows.weighted:
            repeats = where(root > 0.0, weight[FREQUENCY, 0], 0.0)
            packed[0, LOG_WEIGHTS] += repeats * log(where(root > 0.0, weight[PRECISION, 0], 1.0))
        packed[0, USED_ROWS] += used
        packed[0, OBSERVATIONS] += repeats
        absorb_row(block, root, terms + 1, constant, packed)
        done += 1


def most_rows(cursor: IntMatrix) -> int:
    most = 0
    for lane in range(LANES):
        most = max(most, cursor[ROW_COUNT, lane])
    return most


def point_at_step(bounds: Ints, step: int, skip: int, index: IntMatrix, cursor: IntMatrix) -> None:
    """Point at the rows between a window's bound and the next's, or at none past the run's end.

    `skip` is 1 to end before the run's last window. A lane that has ended stays on that window.
    """
    for lane in range(LANES):
        window = index[WINDOW, lane] = min(index[FIRST, lane] + step, index[LAST, lane])
        inside = index[FIRST, lane] + step + skip <= index[LAST, lane]
        cursor[FIRST_ROW, lane] = bounds[window]
        cursor[ROW_COUNT, lane] = bounds[window + 1] - bounds[window] if inside else 0


def store_window(
    runs: Runs,
    index: IntMatrix,
    tie: int,
    terms: int,
    explained: Lanes,
    r: LaneMatrix,
    tally: LaneMatrix,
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
    return more


def project_window(
    rows: Rows,
    runs: Runs,
    index: IntMatrix,
    cursor: IntMatrix,
    terms: int,
    r: LaneMatrix,
    block: LaneMatrix,
    weight: LaneMatrix,
    per_row: LaneMatrix,
    rolled: Rolled,
) -> None:
    """Fit the window's own rows, and forecast the next window's, which need no response."""
    for lane in range(LANES):
        window = index[WINDOW, lane]
        end = runs.window_edges[min(window + 2, runs.series_end[cursor[TILE, lane]])]
        cursor[FIRST_ROW, lane] = runs.window_edges[window]
        cursor[ROW_COUNT, lane] = end - runs.window_edges[window]
    done = 0
    while done < most_rows(cursor):
        read_block(rows, cursor, done, PAIR, terms, terms + 1, block, weight)
        for i in range(PAIR):
            per_row[USABLE, i], weight[ROOT_WEIGHT, i] = weight[ROOT_WEIGHT, i], 1.0
        whiten_block(r, block, weight, PAIR, terms, per_row)
        for i in range(PAIR):
            known = is_estimable(per_row, i)
            forecast = where(known, per_row[FITTED, i], NAN)
            known &= per_row[USABLE, i] > 0.0
            fitted, residual = where(known, forecast, NAN), where(known, block[terms, i], NAN)
            for lane in range(LANES):
                row = cursor[FIRST_ROW, lane] + done + i
                if row < runs.window_edges[index[WINDOW, lane] + 1]:
                    rolled.fitted[runs.place[row]] = in_lane(fitted, lane)
                    rolled.residual[runs.place[row]] = in_lane(residual, lane)
                elif done + i < cursor[ROW_COUNT, lane]:
                    rolled.forecast[runs.place[row]] = in_lane(forecast, lane)
        done += PAIR


def _example(problem: Problem) -> Example:
    """A run for each group, whose windows take in two rows and let go of one at each step."""
    first = np.cumsum([0, *np.minimum(1 + np.arange(N_GROUPS) % 3, problem.sizes["longest_run"])])
    windows, n_rows = np.arange(first[-1] + 1), 2 * first[-1] + 8
    rolled = {name: problem.positive(n_rows) for name in Rolled._fields}
    runs = {
        "window_edges": 2 * windows + 8,
        "window_start": windows[:-1],
        "first_window": first,
        "series_end": np.full(N_GROUPS, first[-1]),
        "middles": problem.factors(),
        "place": np.arange(n_rows)[::-1],
        "centred": 1,
        "noise": np.zeros((0, problem.terms + 1)),
        "tallies": problem.normal(n_rows, COUNTS),
    }
    return problem.rows() | example_solved(problem, n_rows) | rolled | runs


@checked_on(_example, stored=lambda terms: shift_at(terms + 1), longest_run=128)
@kernel
def roll_windows(
    item: int,
    rows: Rows,
    terms: Size,
    constant: Size,
    stored: Size,
    longest_run: Size,
    centred: int,
    min_obs: int,
    storage_rounding: FloatMatrix,
    noise: FloatMatrix,
    runs: Runs,
    solved: Solved,
    rolled: Rolled,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    index: Annotated[IntMatrix, Scratch(5, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", PAIR)],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, PAIR)],
    per_row: Annotated[LaneMatrix, Scratch(USABLE + 1, PAIR)],
    packed: Annotated[LaneMatrix, Scratch(1, "stored")],
    tally: Annotated[LaneMatrix, Scratch(1, COUNTS)],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 3")],
    other: Annotated[LaneMatrix, Scratch("terms + 3", "terms + 2")],
    column: Annotated[LaneMatrix, Scratch(COLUMN_FACTS, "terms + 1")],
    row: Annotated[LaneMatrix, Scratch(1, "terms + 1")],
    earlier: Annotated[LaneMatrix, Scratch("longest_run", "stored", looked_up=True)],
) -> None:
    """A tile is a run, and `stored` the length of a stored factor.

    `noise[window]`, unless empty, is infinite for the terms that stand in for a baseline.
    """
    columns, steps = terms + 1, 0
    open_tiles(item, rows, cursor)
    for lane in range(LANES):
        index[FIRST, lane] = runs.first_window[cursor[TILE, lane]]
        index[LAST, lane] = runs.first_window[cursor[TILE, lane] + 1] - 1
        index[RESPONSE, lane] = 0
        steps = max(steps, index[LAST, lane] - index[FIRST, lane] + 1)

    for at in range(stored):
        packed[0, at] = gather(runs.middles, cursor, TILE, at)
    for back in range(steps):
        point_at_step(runs.window_start, steps - 1 - back, 1, index, cursor)
        absorb_rows(rows, cursor, terms, constant, block, weight, packed)
        for at in range(stored):
            earlier[steps - 1 - back, at] = packed[0, at]

    for at in range(stored):
        packed[0, at] = 0.0
    for step in range(steps):
        point_at_step(runs.window_edges, step, 0, index, cursor)
        absorb_rows(rows, cursor, terms, constant, block, weight, packed)
        for at in range(COUNTS):
            tally[0, at] = earlier[step, at] + packed[0, at]
        for j in range(columns):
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

        explained, tie, more = explained_norm(r, terms, constant, centred), 0, True
        while more:
            more = store_window(runs, index, tie, terms, explained, r, tally, rolled)
            store_solved(solved, index, terms, tally[0, OBSERVATIONS], rank, flags, column)
            tie += 1
        r[columns, terms] = where(has_failed(flags), NAN, r[columns, terms])
        project_window(rows, runs, index, cursor, terms, r, block, weight, per_row, rolled)
