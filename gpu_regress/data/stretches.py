"""Sharing a pass of NumPy's over a long column among the threads, a stretch of rows at a time.

A column on a card is passed whole, since each of CuPy's operations already fills the card.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpu_regress.backends import Array, Backend, is_on_device

STRETCH_ROWS = 2**18  # that can be read twice for little more than the cost of once
MOST_UNSHARED_ROWS = 4 * STRETCH_ROWS  # up to here, waking the threads costs more than it saves

Summary = TypeVar("Summary")


def _stretches(values: Array) -> list[slice]:
    if is_on_device(values) or len(values) <= MOST_UNSHARED_ROWS:
        return [slice(None)]
    return [slice(start, start + STRETCH_ROWS) for start in range(0, len(values), STRETCH_ROWS)]


def summaries(
    backend: Backend, summarise: Callable[[Array], Summary], values: Array
) -> list[Summary]:
    """A summary of each stretch of a column, in order."""
    return backend.map(summarise, [values[rows] for rows in _stretches(values)])


def elementwise(backend: Backend, function: Callable[..., Array], *columns: Array) -> Array:
    """`function(*columns)`, where each row of the result depends on that row of them alone."""
    stretches = _stretches(columns[0])
    if len(stretches) == 1:
        return function(*columns)
    result = np.empty(len(columns[0]), function(*(each[:1] for each in columns)).dtype)

    def fill(rows: slice) -> None:
        result[rows] = function(*(each[rows] for each in columns))

    backend.map(fill, stretches)
    return result


def extremes(backend: Backend, values: Array) -> tuple[int, int]:
    """The least and the greatest of some integers."""
    found = summaries(backend, lambda part: (int(part.min()), int(part.max())), values)
    return min(low for low, _ in found), max(high for _, high in found)
