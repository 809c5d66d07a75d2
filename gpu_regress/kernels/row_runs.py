"""For kernels that turn each row's x into some columns. Their lanes hold consecutive rows.

An item is a run of `length` rows, which it takes up to LANES at a time.
"""

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    FloatMatrix,
    Floats,
    Ints,
    Lanes,
    in_lane,
    where,
    with_lane,
)


def example_rows(problem: Problem, n_columns: int) -> Example:
    x = problem.normal(problem.n_rows)
    x[5], x[9] = np.nan, np.inf
    return {
        "length": -(-problem.n_rows // N_GROUPS),
        "x": x,
        "group": np.repeat(np.arange(N_GROUPS), np.diff(problem.edges)),
        "basis": np.zeros((n_columns, problem.n_rows)),
    }


def count_in_group(group: Ints, row: int, stop: int) -> int:
    """How many rows to take next, all of one group. The groups must not fall."""
    n = min(LANES, stop - row)
    while group[row + n - 1] != group[row]:
        n -= 1
    return n


def load_rows(x: Floats, row: int, n: int) -> Lanes:
    values = 0.0
    if n == LANES:  # with no test for each lane, this becomes one load
        for lane in range(LANES):
            values = with_lane(values, lane, x[row + lane])
    else:
        for lane in range(LANES):
            values = with_lane(values, lane, x[row + min(lane, n - 1)])
    return values


def store_rows(basis: FloatMatrix, j: int, row: int, n: int, x: Lanes, values: Lanes) -> None:
    """A missing x gives missing values, and an infinite one infinite values."""
    stored = where(abs(x) < INFINITY, values, abs(x))
    if n == LANES:
        for lane in range(LANES):
            basis[j, row + lane] = in_lane(stored, lane)
    else:
        for lane in range(LANES):
            if lane < n:
                basis[j, row + lane] = in_lane(stored, lane)
