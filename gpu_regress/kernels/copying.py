"""Gathering and scattering the rows of a matrix in one pass."""

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import IntMatrix, Ints, checked_on, kernel


def _example(problem: Problem) -> Example:
    n_rows = 3 * N_GROUPS // 2 - 1
    return {
        "chunk": 3,
        "ways": 2,
        "source": problem.random.integers(0, 99, (N_GROUPS, 4)),
        "picks": np.arange(n_rows) // 2,
        "target": np.zeros((n_rows + 1, 4), np.int64),
        "places": problem.random.permutation(n_rows),
    }


@checked_on(_example)
@kernel
def copy_rows(
    item: int,
    chunk: int,
    ways: int,
    source: IntMatrix,
    picks: Ints,
    target: IntMatrix,
    places: Ints,
) -> None:
    """`target[places] = source[picks]`, or all of `source` if `picks` is empty.

    An item has `chunk` of the places, and one of `ways` equal parts of their columns.
    """
    first, width = item // ways * chunk, target.shape[1] // ways
    skipped = item % ways * width
    for at in range(first, min(first + chunk, places.shape[0])):
        row, place = picks[at] if picks.shape[0] > 0 else at, places[at]
        for j in range(skipped, skipped + width):
            target[place, j] = source[row, j]
