"""Adding up listed rows of a matrix, in the order of the list."""

import numpy as np

from gpu_regress.kernels.examples import Example, Problem
from gpu_regress.kernels.language import Ints, LaneMatrix, checked_on, kernel


def _example(problem: Problem) -> Example:
    members = problem.random.permutation(problem.edges[-1])
    return {
        "edges": problem.edges,
        "n_minima": 1,
        "members": members,
        "targets": members[problem.edges[:-1]],
        "values": problem.random.normal(size=(len(members), 2)),
        "problems": 2 * len(np.diff(problem.edges)),
    }


@checked_on(_example)
@kernel
def fold_pieces(
    item: int, members: Ints, edges: Ints, targets: Ints, n_minima: int, values: LaneMatrix
) -> None:
    """Move the sum of one column of a piece's rows to the piece's target, leaving zeros.

    Of the first `n_minima` columns it takes the least instead.
    """
    piece = item // values.shape[1]
    column = item - piece * values.shape[1]
    total = values[members[edges[piece]], column]
    for at in range(edges[piece] + 1, edges[piece + 1]):
        value = values[members[at], column]
        total = min(total, value) if column < n_minima else total + value
    for at in range(edges[piece], edges[piece + 1]):
        values[members[at], column] = 0.0
    values[targets[piece], column] = total
