"""Consecutive spans of positions, given by their edges: span k is `edges[k]` to `edges[k + 1]`."""

import operator

from gpu_regress.backends import Array, Backend
from gpu_regress.data.sorting import group_of_rows
from gpu_regress.data.stretches import elementwise


def spans_and_places(edges: Array, backend: Backend) -> tuple[Array, Array]:
    """Each position's span, and its place in that span. The edges start at 0."""
    span = group_of_rows(edges, backend)
    return span, backend.xp.arange(len(span)) - edges[span]


def runs_in(backend: Backend, keys: Array, *more_keys: Array) -> Array:
    """The edges of the runs in which all the keys are equal. A NaN is a run by itself."""
    opens = backend.xp.ones(len(keys) + 1, bool)
    opens[1:-1] = elementwise(backend, operator.ne, keys[1:], keys[:-1])
    for each in more_keys:
        opens[1:-1] |= elementwise(backend, operator.ne, each[1:], each[:-1])
    return backend.xp.flatnonzero(opens)
