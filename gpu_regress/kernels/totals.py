"""Merging the totals of a group's tiles in pairs, several levels of the tree in one launch."""

import numpy as np

from gpu_regress.kernels.double_double import add
from gpu_regress.kernels.examples import Example, Problem
from gpu_regress.kernels.language import FloatMatrix, Ints, checked_on, kernel

LEVELS = 5
MOST_ROWS = 2**LEVELS


def _example(problem: Problem) -> Example:
    return {
        "totals": problem.normal(90, 10),
        "heads": np.array([0, 64, 69]),
        "stops": np.array([69, 69, 90]),
        "distance": 2,
        "width": 5,
        "n_minima": 1,
        "n_pairs": 1,
        "problems": 30,
    }


@checked_on(_example)
@kernel
def merge_totals(
    item: int,
    totals: FloatMatrix,
    heads: Ints,
    stops: Ints,
    distance: int,
    width: int,
    n_minima: int,
    n_pairs: int,
) -> None:
    """Fold into one column of a head's row the rows that follow, `distance` apart, until its stop.

    Each `width` columns hold `n_minima` minima, `n_pairs` double-double sums, and plain sums.
    """
    head = item // totals.shape[1]
    at = item - head * totals.shape[1]
    after_minima = at % width - n_minima
    is_pair = 0 <= after_minima < 2 * n_pairs
    if is_pair and after_minima % 2 == 1:
        return  # the item before this one has both halves
    stop, step = min(stops[head], heads[head] + MOST_ROWS * distance), distance
    while heads[head] + step < stop:
        target = heads[head]
        while target + step < stop:
            other = totals[target + step, at]
            if after_minima < 0:
                totals[target, at] = min(totals[target, at], other)
            elif is_pair:
                totals[target, at], low = add(totals[target, at], totals[target, at + 1], other)
                totals[target, at + 1] = low + totals[target + step, at + 1]
            else:
                totals[target, at] += other
            target += 2 * step
        step *= 2
