"""Which rows each rolling window has, and the runs of windows that share their work.

Rows that tie in `order` share one window. All the windows of a run reach back to one row, its
pivot, so each is a prefix that starts there, a middle that they all have, and a suffix of what
comes before the middle. Every piece lies inside the window, so nothing is ever subtracted.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Batch
from gpu_regress.data.sorting import group_of_rows
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.kernels.window_bounds import advance_starts, open_runs
from gpu_regress.models.factoring import factor_width
from gpu_regress.models.model import ORDER
from gpu_regress.models.rolling import Rolling
from gpu_regress.models.rolling.calendar import Calendar, look_up

_LONGEST_RUN = 128  # windows: so many that finding the middles costs little
_RUN_ENTRIES = 2**21  # a run holds a factor for each of its windows
_CHUNK_PER_LANE = 32  # windows whose bounds are sought one after another


def longest_run(n_terms: int) -> int:
    """The most windows that a run may have: a power of two."""
    return min(_LONGEST_RUN, 1 << max((_RUN_ENTRIES // factor_width(n_terms)).bit_length() - 1, 0))


@dataclass(frozen=True)
class Windows:
    """Window w has the rows from `start[w]` to `edges[w + 1]`.

    Unless only some `ends` are wanted, it is the window of each row from `edges[w]` on.
    """

    backend: Backend
    edges: Array
    start: Array
    series: Array  # the first window of each stretch that no window reaches out of, then the count
    first_row: Array  # of each series
    ends: Array | None

    @classmethod
    def of(
        cls, options: Rolling, calendar: Calendar, batch: Batch, ends: Array | None
    ) -> "Windows":
        """For a batch whose groups are sorted by `order`, with any missing values last."""
        backend, order, bounds = batch.backend, batch.whole.variables.get(ORDER), batch.offsets
        xp = backend.xp
        if ends is not None:
            edges = xp.concatenate([xp.zeros(1, np.int64), ends + 1])
            series, first_row = xp.searchsorted(ends, bounds), bounds[:-1]
            if order is not None and order.dtype.kind == "f":
                first_row = xp.where(xp.isnan(order[first_row]), bounds[1:] - 1, first_row)
        else:
            if order is not None and order.dtype.kind == "f":  # such a row is a series of its own
                bounds = union(bounds, xp.flatnonzero(xp.isnan(order)), backend)
            series, first_row, edges = bounds, bounds[:-1], None
            if order is not None and options.window is None:
                distinct = xp.empty(batch.n_rows + 1, bool)
                distinct[1:-1] = order[1:] != order[:-1]
                distinct[bounds] = True
                if not bool(distinct.all()):
                    edges = xp.flatnonzero(distinct)
                    series = xp.searchsorted(edges, bounds)
            edges = xp.arange(batch.n_rows + 1) if edges is None else edges
        start = spread(first_row, series, backend)
        if options.window is not None:
            xp.maximum(start, edges[1:] - options.window, out=start)
        windows = cls(backend, edges, start, series, first_row, ends)
        if calendar.reach is None or order is None:
            return windows
        return windows.since(look_up(calendar.reach, windows.at_end(order)), order)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def stop(self) -> Array:
        return self.edges[1:]

    def at_end(self, per_row: Array) -> Array:
        return per_row if len(per_row) == len(self) else per_row[self.stop - 1]

    def count(self, marked: Array) -> Array:
        """The total, in each window, of a mask or of whole numbers."""
        before = self.backend.xp.zeros(len(marked) + 1, np.int64)
        before[1:] = self.backend.xp.cumsum(marked)
        return before[self.stop] - before[self.start]

    @cached_property
    def of_results(self) -> Array | slice:
        """The window of each row that has results."""
        is_shared = self.ends is None and int(self.edges[-1]) > len(self)
        return group_of_rows(self.edges, self.backend) if is_shared else slice(None)

    @property
    def _chunks(self) -> tuple[int, int]:
        chunk = _CHUNK_PER_LANE * self.backend.lanes
        return -(-len(self) // chunk), chunk

    def since(self, earliest: Array, times: Array) -> "Windows":
        """Without the rows whose times are before each window's `earliest`."""
        table, start = ColumnTable([Column(times)], len(times), self.backend), self.start.copy()
        arguments = (table.entries, self.edges, earliest, start)
        self.backend.launch(advance_starts, *self._chunks, *arguments)
        return replace(self, start=start)

    def runs(self, longest: int, has_one_length: bool = False) -> Array:
        """The first window of each run, then the count."""
        if has_one_length and not self.backend.sorts_quickly:
            counts = -(-np.diff(self.series) // longest)
            shifts = self.series[:-1] - longest * (np.cumsum(counts) - counts)
            firsts = np.repeat(shifts, counts) + longest * np.arange(counts.sum())
            return np.append(firsts, len(self))
        opens = self.backend.xp.zeros(len(self) + 1, np.int64)
        opens[-1] = 1
        arguments = (self.edges, self.start, self.series, longest, has_one_length, opens)
        self.backend.launch(open_runs, *self._chunks, *arguments)
        return self.backend.xp.flatnonzero(opens > 0)


def spread(values: Array, offsets: Array, backend: Backend) -> Array:
    """Value i, for each place from `offsets[i]` to `offsets[i + 1]`."""
    if backend.sorts_quickly:
        return values[group_of_rows(offsets, backend)]
    return np.repeat(values, np.diff(offsets))


def union(one: Array, other: Array, backend: Backend) -> Array:
    """The distinct values of two rising arrays."""
    xp = backend.xp
    both = xp.sort(xp.concatenate([one, other]), kind="stable")  # which merges the two
    return both[xp.concatenate([xp.ones(1, bool), both[1:] != both[:-1]])]
