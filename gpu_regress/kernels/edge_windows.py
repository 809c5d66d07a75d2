"""The windows of scores that no tile could sum alone, because a run in them lies at its edge."""

import numpy as np

from gpu_regress.kernels.examples import Example, Problem
from gpu_regress.kernels.language import FloatMatrix, Ints, checked_on, fma, kernel
from gpu_regress.kernels.score_runs import AT_EDGE, INNER, MARK


def _example(problem: Problem) -> Example:
    """Two pieces of each group, which is a series."""
    edges, terms = problem.edges, problem.terms
    ends = problem.random.normal(size=(edges[-1], terms + 2))
    ends[:, terms + MARK] = np.where(np.arange(len(ends)) % 5, INNER, AT_EDGE)
    pieces = np.sort(np.concatenate([edges, edges[:-1] + 3]))
    return {
        "terms": problem.terms,
        "runs": np.arange(len(ends))[::-1],
        "pieces": pieces,
        "series_start": np.repeat(edges[:-1], 2),
        "series_stop": np.repeat(edges[1:], 2),
        "lags": 2,
        "ends": ends,
        "totals": np.zeros((len(pieces) - 1, terms * terms)),
        "problems": (len(pieces) - 1) * terms * terms,
    }


@checked_on(_example)
@kernel
def sum_edge_windows(
    item: int,
    terms: int,
    lags: int,
    ends: FloatMatrix,
    runs: Ints,
    pieces: Ints,
    series_start: Ints,
    series_stop: Ints,
    totals: FloatMatrix,
) -> None:
    """One entry of the products of the windows that end in a piece and hold a run at a tile's edge.

    `runs` lists rows of `ends`, each by now a whole run. A series' last piece goes on past its end.
    """
    piece, entry = item // (terms * terms), item % (terms * terms)
    j, k, start, stop = entry // terms, entry % terms, pieces[piece], pieces[piece + 1]
    first = max(start - lags, series_start[piece])
    left = right = total = 0.0
    n_at_edges = 0
    for at in range(first, stop + lags if stop == series_stop[piece] else stop):
        entering = leaving = other_entering = other_leaving = 0.0
        if at < stop:
            entering, other_entering = ends[runs[at], j], ends[runs[at], k]
            n_at_edges += 1 if ends[runs[at], terms + MARK] >= AT_EDGE else 0
        if at - lags > first:
            oldest = runs[at - lags - 1]
            leaving, other_leaving = ends[oldest, j], ends[oldest, k]
            n_at_edges -= 1 if ends[oldest, terms + MARK] >= AT_EDGE else 0
        left, right = (left - leaving) + entering, (right - other_leaving) + other_entering
        if at >= start and n_at_edges > 0:
            total = fma(left, right, total)
    totals[piece, entry] = total
