"""Absorbing the rows of a run of windows into a stored factor, one at a time."""

from typing import NamedTuple

from gpu_regress.kernels.givens import make_rotation, rotate
from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    any_lane,
    fma,
    in_lane,
    log,
    team,
    where,
    with_lane,
)
from gpu_regress.kernels.packed import LOG_WEIGHTS, OBSERVATIONS, USED_ROWS, entry_at, shift_at
from gpu_regress.kernels.rows import (
    FIRST_ROW,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    ROW_COUNT,
    Rows,
    read_block,
)

# The rows of `index`, after the solver's: the run's first and last windows, and the one in hand.
FIRST, LAST, WINDOW = range(2, 5)


class Runs(NamedTuple):
    window_edges: Ints  # window w ends with rows `window_edges[w]` to `window_edges[w + 1]`
    window_start: Ints
    first_window: Ints  # of each run, then the count
    series_end: Ints  # for each run, the first window that cannot be forecast from it
    middles: FloatMatrix
    place: Ints  # each row's fit in the results


def rotate_in(
    row: LaneMatrix, root: Lanes, columns: int, constant: int, packed: LaneMatrix
) -> None:
    """A row that outweighs the whole factor, as the first one does, becomes its shift."""
    heaviest = 0.0
    for j in range(constant):
        heaviest = max(heaviest, packed[0, entry_at(j, j)])
    heavier = (root > heaviest) & (constant > 0)
    if any_lane(heavier):
        for later in team(columns - constant):
            j = constant + later
            shift = where(heavier, row[0, j], packed[0, shift_at(j)])
            change, packed[0, shift_at(j)] = packed[0, shift_at(j)] - shift, shift
            for k in range(constant):
                at = entry_at(k, j)
                packed[0, at] = fma(change, packed[0, entry_at(k, k)], packed[0, at])
    for j in team(columns):
        row[0, j] = where(root > 0.0, (row[0, j] - packed[0, shift_at(j)]) * root, 0.0)
    for j in range(columns):
        cosine, sine = make_rotation(packed[0, entry_at(j, j)], row[0, j])
        for later in team(columns - j):
            k, at = j + later, entry_at(j, j + later)
            packed[0, at], row[0, k] = rotate(packed[0, at], row[0, k], cosine, sine)


def absorb_row(
    rows: Rows,
    block: LaneMatrix,
    weight: LaneMatrix,
    i: int,
    root: Lanes,
    terms: int,
    constant: int,
    row: LaneMatrix,
    packed: LaneMatrix,
) -> None:
    """Count and absorb a block's row `i`, in the lanes where the `root` of its weight is not 0."""
    for _ in team(1):
        used = repeats = where(root > 0.0, 1.0, 0.0)
        if rows.weighted:
            repeats = where(root > 0.0, weight[FREQUENCY, i], 0.0)
            packed[0, LOG_WEIGHTS] += repeats * log(where(root > 0.0, weight[PRECISION, i], 1.0))
        packed[0, USED_ROWS] += used
        packed[0, OBSERVATIONS] += repeats
    for j in team(terms + 1):
        row[0, j] = block[j, i]
    rotate_in(row, root, terms + 1, constant, packed)


def most_rows(cursor: IntMatrix) -> int:
    most = 0
    for lane in range(LANES):
        most = max(most, cursor[ROW_COUNT, lane])
    return most


def absorb_rows(
    rows: Rows,
    cursor: IntMatrix,
    terms: int,
    constant: int,
    block: LaneMatrix,
    weight: LaneMatrix,
    row: LaneMatrix,
    packed: LaneMatrix,
) -> None:
    """Absorb the rows that the cursor points at."""
    done, longest = 0, most_rows(cursor)
    while done < longest:
        n = min(longest - done, block.shape[1])
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        for i in range(block.shape[1]):
            if i < n:
                root = weight[ROOT_WEIGHT, i]
                absorb_row(rows, block, weight, i, root, terms, constant, row, packed)
        done += n


def starts_at(runs: Runs, index: IntMatrix, step: Lanes) -> Lanes:
    """Where each lane's window of this step starts. Steps past a run's end repeat its last."""
    start = 0.0
    for lane in range(LANES):
        window = min(index[FIRST, lane] + max(int(in_lane(step, lane)), 0), index[LAST, lane])
        start = with_lane(start, lane, runs.window_start[window])
    return start


def keep_reached(
    runs: Runs,
    index: IntMatrix,
    reached: Lanes,
    step: Lanes,
    start: Lanes,
    packed: LaneMatrix,
    earlier: LaneMatrix,
) -> tuple[Lanes, Lanes]:
    """Keep the factor for the steps that start at the row `reached`; return the step before."""
    due = (start >= reached) & (step >= 0.0)
    while any_lane(due):
        latest = 0
        for lane in range(LANES):
            latest = max(latest, int(in_lane(where(due, step, 0.0), lane)))
        now = due & (step == latest)
        for at in team(packed.shape[1]):
            earlier[latest, at] = where(now, packed[0, at], earlier[latest, at])
        step -= where(now, 1.0, 0.0)
        start = starts_at(runs, index, step)
        due = (start >= reached) & (step >= 0.0)
    return step, start


def absorb_earlier_rows(
    rows: Rows,
    runs: Runs,
    steps: int,
    terms: int,
    constant: int,
    index: IntMatrix,
    cursor: IntMatrix,
    block: LaneMatrix,
    weight: LaneMatrix,
    row: LaneMatrix,
    packed: LaneMatrix,
    earlier: LaneMatrix,
) -> None:
    """Go back from the run's middle, leaving in `earlier` each step's rows before the pivot."""
    step = steps - 1.0
    reached = starts_at(runs, index, step)
    step, start = keep_reached(runs, index, reached, step, reached, packed, earlier)
    while any_lane(step >= 0.0):
        first_row = 0.0
        for lane in range(LANES):
            stop = int(in_lane(reached, lane))
            count = min(stop - runs.window_start[index[FIRST, lane]], block.shape[1])
            cursor[FIRST_ROW, lane], cursor[ROW_COUNT, lane] = stop - count, count
            first_row = with_lane(first_row, lane, stop - count)
        n = most_rows(cursor)
        read_block(rows, cursor, 0, n, terms, terms + 1, block, weight)
        for back in range(block.shape[1]):
            i = block.shape[1] - 1 - back
            if i < n:
                root = weight[ROOT_WEIGHT, i]
                absorb_row(rows, block, weight, i, root, terms, constant, row, packed)
                reached = min(reached, first_row + i)
                step, start = keep_reached(runs, index, reached, step, start, packed, earlier)
