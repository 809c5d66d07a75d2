"""Merging consecutive factors one after another, with older rows fading if weights decay.

A factor whose weights decay has them relative to its newest row, and keeps that row's time in
place of the logarithms of its weights. Its observations are the sum of its rows' decays.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    IntMatrix,
    Ints,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    exp,
    kernel,
    team,
    where,
    with_lane,
)
from gpu_regress.kernels.merge import absorb_factor
from gpu_regress.kernels.packed import (
    COUNTS,
    LOG_WEIGHTS,
    OBSERVATIONS,
    USED_ROWS,
    entry_at,
    gather,
    load_factor,
    scatter,
    shift_at,
)

NEWEST = LOG_WEIGHTS
TOTAL, NODE, SPAN = range(3)  # the rows of `index`


def store_total(
    factors: FloatMatrix,
    index: IntMatrix,
    which: int,
    columns: int,
    r: LaneMatrix,
    tally: LaneMatrix,
) -> None:
    for j in team(columns):
        scatter(factors, index, which, shift_at(j), r[columns, j])
        for i in range(j + 1):
            scatter(factors, index, which, entry_at(i, j), r[i, j])
    for _ in team(1):
        for at in range(COUNTS):
            scatter(factors, index, which, at, tally[0, at])


def _example(problem: Problem) -> Example:
    spans, nodes = np.arange(N_GROUPS // 4), problem.factors()
    nodes[:, NEWEST] = np.arange(N_GROUPS)
    factors = {"totals": problem.factors(), "nodes": nodes, "running": problem.factors()}
    where_from = {"targets": spans[::-1], "first": 4 * spans, "count": 1 + spans % 4}
    return factors | where_from | {"direction": 1, "rate": 0.1, "problems": len(spans)}


@checked_on(_example)
@kernel
def accumulate_factors(
    item: int,
    totals: FloatMatrix,
    targets: Ints,
    nodes: FloatMatrix,
    first: Ints,
    count: Ints,
    direction: int,
    rate: float,
    running: FloatMatrix,
    columns: Size,
    constant: Size,
    index: Annotated[IntMatrix, Scratch(3, "LANES")],
    tally: Annotated[LaneMatrix, Scratch(1, COUNTS)],
    scale: Annotated[LaneMatrix, Scratch(1, "columns", scope="team")],
    block: Annotated[LaneMatrix, Scratch("columns", "columns + 1", scope="team")],
    r: Annotated[LaneMatrix, Scratch("columns + 1", "columns", scope="team", upper=True)],
) -> None:
    """Absorb into each target `count` > 0 nodes, going from `first` in a direction of 1 or -1.

    If `running` has rows, it gets the total so far at each node's place, and the targets stay as
    they were. A weight falls by the factor e in each 1 / `rate` of time.
    """
    longest, left = 0, 0.0
    for lane in range(LANES):
        span = index[SPAN, lane] = min(item * LANES + lane, targets.shape[0] - 1)
        index[TOTAL, lane], longest = targets[span], max(longest, count[span])
        left = with_lane(left, lane, count[span])
    load_factor(totals, index, TOTAL, columns - 1, r)
    for at in range(COUNTS):
        tally[0, at] = gather(totals, index, TOTAL, at)
    for step in range(longest):
        for lane in range(LANES):
            span = index[SPAN, lane]
            index[NODE, lane] = first[span] + direction * min(step, count[span] - 1)
        used = where(left > step, gather(nodes, index, NODE, USED_ROWS), 0.0)
        observations = where(used > 0.0, gather(nodes, index, NODE, OBSERVATIONS), 0.0)
        logs_or_time, node_root = gather(nodes, index, NODE, LOG_WEIGHTS), 1.0
        if rate > 0.0:
            both = (used > 0.0) & (tally[0, USED_ROWS] > 0.0)
            newer_by = where(both, logs_or_time - tally[0, NEWEST], 0.0)
            older_root = exp(-0.5 * rate * abs(newer_by))
            own_root = where(newer_by > 0.0, older_root, 1.0)
            node_root = where(newer_by < 0.0, older_root, 1.0)
            is_newest = (used > 0.0) & (newer_by >= 0.0)
            tally[0, NEWEST] = where(is_newest, logs_or_time, tally[0, NEWEST])
            tally[0, OBSERVATIONS] *= own_root * own_root
            for j in team(columns):
                for i in range(j + 1):
                    r[i, j] *= own_root
        else:
            tally[0, LOG_WEIGHTS] += where(used > 0.0, logs_or_time, 0.0)
        tally[0, USED_ROWS] += used
        tally[0, OBSERVATIONS] += observations * node_root * node_root
        for j in team(columns):
            block[j, columns] = where(used > 0.0, gather(nodes, index, NODE, shift_at(j)), 0.0)
            for i in range(j + 1):
                entry = gather(nodes, index, NODE, entry_at(i, j)) * node_root
                block[j, i] = where(used > 0.0, entry, 0.0)
        absorb_factor(r, block, columns, constant, scale)
        if running.shape[0] > 0:  # a lane that has finished stores the same again
            store_total(running, index, NODE, columns, r, tally)
    if running.shape[0] == 0:
        store_total(totals, index, TOTAL, columns, r, tally)
