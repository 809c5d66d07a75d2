"""Totals of scores over runs of rows, and over sliding windows of those runs, for scores.py.

In a group of several tiles, a tile's first and last runs may go on in its neighbours. The tile
leaves out the windows that hold either, and sets aside their runs for edge_windows.py.
"""

from gpu_regress.kernels.language import (
    LANES,
    NAN,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Lanes,
    any_lane,
    in_lane,
    where,
)
from gpu_regress.kernels.rows import (
    EXTRA,
    ROOT_WEIGHT,
)
from gpu_regress.kernels.whiten import MISFIT

CLOSED = MISFIT  # a row of `per_row`: the number of the run that ended just before, from 1; or 0
RUN_TOTAL, WINDOW_TOTAL = range(2)  # the rows of `running`
# A row of `ends` holds a run's total, and then its mark and its code. An unused one is zero.
MARK, RUN_CODE = range(2)
INNER, AT_EDGE = 1.0, 2.0


def clear_sums(
    terms: int, lags: int, meat: LaneMatrix, running: LaneMatrix, recent: LaneMatrix
) -> None:
    for j in range(terms):
        running[RUN_TOTAL, j] = running[WINDOW_TOTAL, j] = 0.0
        for k in range(terms):
            meat[k, j] = 0.0
        for k in range(lags + 1):
            recent[k, j] = 0.0


def total_runs(
    block: LaneMatrix,
    weight: LaneMatrix,
    per_row: LaneMatrix,
    n: int,
    terms: int,
    has_extra: int,
    left: Lanes,
    first_code: Lanes,
    code: Lanes,
    n_runs: Lanes,
    running: LaneMatrix,
) -> tuple[Lanes, Lanes, Lanes]:
    """Leave a run's total in the row after its last, and zeros elsewhere.

    Returns the codes of the first run and of the one that is still open, and how many have begun.
    """
    for i in range(min(n, block.shape[1])):
        own = weight[EXTRA, i] if has_extra else NAN
        begins = (weight[ROOT_WEIGHT, i] > 0.0) & (own != code)
        per_row[CLOSED, i] = where(begins | (left == i), n_runs, 0.0)
        code = where(begins, own, code)
        first_code = where(n_runs == 0.0, code, first_code)
        n_runs += where(begins, 1.0, 0.0)
    for j in range(terms):
        total = running[RUN_TOTAL, j]
        for i in range(min(n, block.shape[1])):
            closes, score = per_row[CLOSED, i] > 0.0, block[j, i]
            block[j, i] = where(closes, total, 0.0)
            total = where(closes, score, total + score)
        running[RUN_TOTAL, j] = total
    return first_code, code, n_runs


def total_windows(
    block: LaneMatrix,
    per_row: LaneMatrix,
    n: int,
    terms: int,
    left: Lanes,
    lags: int,
    oldest: Lanes,
    recent: LaneMatrix,
    running: LaneMatrix,
) -> Lanes:
    """Add to each run's total the `lags` before it, and go on past the end.

    `recent` is a ring. Returns the place of its oldest entry, which differs by lane after a gap.
    """
    for i in range(min(n, block.shape[1])):
        moves = (per_row[CLOSED, i] > 0.0) | ((left < i) & (left + lags >= i))
        pending = moves
        while any_lane(pending):
            place = 0
            for lane in range(LANES):
                place = max(place, int(in_lane(where(pending, oldest, 0.0), lane)))
            now = pending & (oldest == place)
            for j in range(terms):
                total = running[WINDOW_TOTAL, j] + (block[j, i] - recent[place, j])
                recent[place, j] = where(now, block[j, i], recent[place, j])
                running[WINDOW_TOTAL, j] = where(now, total, running[WINDOW_TOTAL, j])
                block[j, i] = where(now, total, block[j, i])
            pending &= ~now
        oldest = where(moves, where(oldest < lags, oldest + 1.0, 0.0), oldest)
    return oldest


def set_aside_first_runs(
    block: LaneMatrix,
    per_row: LaneMatrix,
    n: int,
    terms: int,
    n_aside: Lanes,
    own_end: IntMatrix,
    ends: FloatMatrix,
) -> None:
    for lane in range(LANES):
        for i in range(min(n, block.shape[1])):
            if 0.0 < per_row[CLOSED, i, lane] <= in_lane(n_aside, lane):
                at = own_end[0, lane] + int(per_row[CLOSED, i, lane]) - 1
                for j in range(terms):
                    ends[at, j] = block[j, i, lane]


def leave_out_first_windows(
    block: LaneMatrix, per_row: LaneMatrix, n: int, terms: int, n_aside: Lanes
) -> None:
    for j in range(terms):
        for i in range(min(n, block.shape[1])):
            is_early = (per_row[CLOSED, i] <= n_aside) & (n_aside > 0.0)
            block[j, i] = where(is_early, 0.0, block[j, i])


def set_aside_last_runs(
    lane: int,
    terms: int,
    lags: int,
    n_runs: int,
    first_code: float,
    last_code: float,
    own_end: IntMatrix,
    recent: LaneMatrix,
    running: LaneMatrix,
    ends: FloatMatrix,
) -> int:
    """Complete a lane's rows of `ends`, and return their number. The last run is still open."""
    count = min(n_runs, 2 * lags + 2)
    for slot in range(count):
        at, is_last = own_end[0, lane] + slot, slot == count - 1
        for j in range(terms):
            if is_last:
                ends[at, j] = running[RUN_TOTAL, j, lane]
            elif lags > 0 and slot > lags:
                ends[at, j] = recent[(slot + n_runs - count) % (lags + 1), j, lane]
        ends[at, terms + MARK] = AT_EDGE if slot == 0 or is_last else INNER
        ends[at, terms + RUN_CODE] = first_code if slot == 0 else last_code if is_last else NAN
    return count
