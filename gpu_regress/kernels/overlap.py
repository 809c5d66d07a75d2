"""Passing over the rows of windows, which overlap, as if they were groups laid end to end."""

from typing import NamedTuple

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    LANES,
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    exp,
    with_lane,
)
from gpu_regress.kernels.rows import FIRST_ROW, FIT, FREQUENCY, PRECISION


class Overlap(NamedTuple):
    moved_by: Ints  # for each window, from where its tiles say that its rows are to where they are
    clock: Floats  # each row's time, if weights decay
    newest: Floats  # for each window, the time at which a weight has not decayed
    rate: float  # a weight falls by the factor e in each 1 / `rate` of time; 0 for no decay


def move_to_windows(overlap: Overlap, cursor: IntMatrix) -> Lanes:
    """Point each lane at the true rows of its FIT. Returns that window's newest time."""
    newest = 0.0
    for lane in range(LANES):
        cursor[FIRST_ROW, lane] += overlap.moved_by[cursor[FIT, lane]]
        if overlap.rate > 0.0:
            newest = with_lane(newest, lane, overlap.newest[cursor[FIT, lane]])
    return newest


def fade(
    weighted: int,
    cursor: IntMatrix,
    done: int,
    n: int,
    overlap: Overlap,
    newest: Lanes,
    weight: LaneMatrix,
) -> None:
    """Multiply each row's precision by its decay."""
    for i in range(min(n, weight.shape[1])):
        time = 0.0
        for lane in range(LANES):
            row = min(cursor[FIRST_ROW, lane] + done + i, overlap.clock.shape[0] - 1)
            time = with_lane(time, lane, overlap.clock[row])
        if not weighted:
            weight[PRECISION, i] = weight[FREQUENCY, i] = 1.0
        weight[PRECISION, i] *= exp(overlap.rate * min(time - newest, 0.0))


def example_overlap(problem: Problem) -> Example:
    """Each window overlaps the one before it."""
    return {
        "moved_by": -np.minimum(np.arange(N_GROUPS), 5),
        "clock": np.arange(problem.n_rows) / 1.0,
        "newest": problem.edges[1:] / 1.0,
        "rate": 0.1,
    }
