"""Finding the row of the same series at another time."""

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import Ints, checked_on, kernel

NOWHERE = -1


def _example(problem: Problem) -> Example:
    cells = np.flatnonzero(problem.normal(12 * N_GROUPS) < 1)
    return {
        "length": -(-len(cells) // N_GROUPS),
        "cells": cells,
        "ranks": cells % 12,
        "wanted": np.array([NOWHERE, NOWHERE, 0, 1, 2, 0, NOWHERE, 11, 9, 10, 11, NOWHERE]),
        "found": np.zeros(len(cells)),
    }


@checked_on(_example)
@kernel
def find_other_times(
    item: int, length: int, cells: Ints, ranks: Ints, wanted: Ints, found: Ints
) -> None:
    """For a run of `length` rows: the row whose time is `wanted[rank]`, or NOWHERE.

    A cell is a series' number times the count of times, plus the rank of the time. They rise.
    """
    for row in range(item * length, min((item + 1) * length, cells.shape[0])):
        found[row] = NOWHERE
        if wanted[ranks[row]] == NOWHERE:
            continue
        distance = wanted[ranks[row]] - ranks[row]
        cell = cells[row] + distance
        # It is this far away if the series has no gap in between, and otherwise nearer.
        at = min(max(row + distance, 0), cells.shape[0] - 1)
        if cells[at] != cell:
            stop = max(at, row)
            at = min(at, row)
            while at < stop:
                middle = (at + stop) // 2
                if cells[middle] < cell:
                    at = middle + 1
                else:
                    stop = middle
        if cells[at] == cell:
            found[row] = at
