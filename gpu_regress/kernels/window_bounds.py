"""Where windows start, and which of them open a run. An item is `chunk` windows in a row."""

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, InPlace, Problem
from gpu_regress.kernels.language import Floats, Ints, IntTable, checked_on, kernel, load
from gpu_regress.kernels.rows import ADDRESS, STORAGE, STRIDE


def time_of(times: IntTable, row: int) -> float:
    return load(times[0, ADDRESS] + row * times[0, STRIDE], times[0, STORAGE])


def first_reaching(times: IntTable, low: int, high: int, earliest: float) -> int:
    """The first row from `low` that is not too early, or else `high`. It is usually near."""
    stride = 1
    while low + stride <= high and time_of(times, low + stride - 1) < earliest:
        low, stride = low + stride, 2 * stride
    high = min(low + stride - 1, high)
    while low < high:
        middle = (low + high) // 2
        if time_of(times, middle) < earliest:
            low = middle + 1
        else:
            high = middle
    return low


def last_at_most(rising: Ints, low: int, high: int, value: int) -> int:
    """The last place from `low` to `high` that holds at most `value`, or else `low`."""
    stride = 1
    while low + stride <= high and rising[low + stride] <= value:
        low, stride = low + stride, 2 * stride
    high = min(low + stride - 1, high)
    while low < high:
        middle = (low + high + 1) // 2
        if rising[middle] <= value:
            low = middle
        else:
            high = middle - 1
    return low


def _example(problem: Problem) -> Example:
    windows = np.arange(3 * N_GROUPS)
    return {
        "chunk": 3,
        "times": [InPlace(np.arange(2 * len(windows), dtype=np.int32) // 3)],
        "edges": 2 * np.arange(len(windows) + 1),
        "earliest": windows - 7.5,
        "start": np.maximum(2 * windows - 11, windows // 50 * 100),
        "series": np.array([0, 50, 100, len(windows)]),
        "longest": 8,
        "has_one_length": 0,
        "opens": np.zeros(len(windows) + 1, np.int64),
    }


@checked_on(_example)
@kernel
def advance_starts(
    item: int, chunk: int, times: IntTable, edges: Ints, earliest: Floats, start: Ints
) -> None:
    """Move each start past the rows whose time is before `earliest`, but not past the last row."""
    row = 0
    for window in range(item * chunk, min((item + 1) * chunk, start.shape[0])):
        row = first_reaching(
            times, max(row, start[window]), edges[window + 1] - 1, earliest[window]
        )
        start[window] = row


@checked_on(_example)
@kernel
def open_runs(
    item: int,
    chunk: int,
    edges: Ints,
    start: Ints,
    series: Ints,
    longest: int,
    has_one_length: int,
    opens: Ints,
) -> None:
    """Mark for each window one that it reaches back to, a whole number of runs into its series.

    Unless runs have one length, theirs is a power of two, so that neighbours agree on it.
    """
    own = oldest = 0
    for window in range(item * chunk, min((item + 1) * chunk, start.shape[0])):
        own = last_at_most(series, own, series.shape[0] - 2, window)
        length = longest
        if not has_one_length:
            oldest = last_at_most(edges, max(oldest, series[own]), window, start[window])
            while oldest > series[own] and length > window - oldest + 1:
                length = length // 2
        opens[window - (window - series[own]) % length] = 1
