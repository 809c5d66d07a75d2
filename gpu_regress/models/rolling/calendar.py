"""What `span`, `every` and `halflife` make of each time, and the rows that end a period."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.data.groups import take_rows
from gpu_regress.data.sorting import edges_of, group_of_rows
from gpu_regress.data.spans import runs_in
from gpu_regress.data.values import Values
from gpu_regress.models.option_columns import in_ticks
from gpu_regress.models.rolling import Rolling
from gpu_regress.models.times import Timeline

# Older rows weigh nothing. Their squared weights would lose their digits to underflow.
HALFLIVES_REMEMBERED = 256
_NO_PERIOD = -1
_PROBED_ROWS, _LEAST_RUN = 2048, 8
_COMPARED_ROWS = 2**16  # at a time, so that the steps stay in the cache


@dataclass(frozen=True)
class Calendar:
    """Tables by the codes that the variable ORDER holds, with a last entry for a missing time."""

    reach: Array | None = None  # the least code that is within the span
    period: Array | None = None
    clock: Array | None = None  # the time as a number
    rate: float = 0.0  # of decay, for each unit of the clock or else for each row

    @classmethod
    def of_rows(cls, options: Rolling) -> "Calendar":
        """For a fit that measures no time."""
        return cls(rate=0.0 if options.halflife is None else _rate(float(options.halflife)))

    @classmethod
    def read(cls, options: Rolling, values: Values, backend: Backend) -> tuple["Calendar", Array]:
        """The tables, and each row's code or NaN."""
        edges = _runs_of_times(values, backend)
        if edges is None:
            return cls._of_times(options, values, backend)
        calendar, codes = cls._of_times(options, take_rows(values, edges[:-1], backend), backend)
        return calendar, np.repeat(codes, np.diff(edges))

    @classmethod
    def _of_times(
        cls, options: Rolling, values: Values, backend: Backend
    ) -> tuple["Calendar", Array]:
        assert options.order is not None
        timeline = Timeline.of(options.order, values, backend)
        if len(timeline) == 0:
            nothing = np.full(1, _NO_PERIOD)
            return cls(None, nothing, nothing, float(bool(options.halflife))), timeline.codes()
        codes = timeline.levels.present
        entry = np.zeros(codes[-1] + 2, np.int64)  # of each code in the timeline
        entry[codes] = np.arange(len(codes))
        reach = period = clock = None
        rate = 0.0
        if options.span is not None:
            reach = codes[timeline.reach("span", options.span)][entry].astype(np.float64)
        if options.every is not None:
            numbers = timeline.calendar_periods("every", options.every)
            period = np.cumsum(np.append(False, numbers[1:] != numbers[:-1]), dtype=np.int32)[entry]
            period[-1] = _NO_PERIOD
        if options.halflife is not None:
            ticks, length = timeline.clock("halflife", options.halflife)
            halflife = float(min(length, 1e300))
            clock, rate = _as_clock(ticks, halflife)[entry], _rate(halflife)
        return cls(reach, period, clock, rate), timeline.codes()

    def on(self, backend: Backend) -> "Calendar":
        tables = (self.reach, self.period, self.clock)
        reach, period, clock = (None if t is None else backend.to_device(t) for t in tables)
        return Calendar(reach, period, clock, self.rate)


def _runs_of_times(values: Values, backend: Backend) -> np.ndarray | None:
    """The edges of runs of equal times, if they are long, as in a panel that is sorted by date."""
    ticks = in_ticks(values)
    if backend.sorts_quickly or not isinstance(ticks, np.ndarray) or len(ticks) < _PROBED_ROWS:
        return None
    has_long_runs = len(runs_in(backend, ticks[:_PROBED_ROWS])) * _LEAST_RUN < _PROBED_ROWS
    return runs_in(backend, ticks) if has_long_runs else None


def _as_clock(ticks: pa.Array, halflife: float) -> np.ndarray:
    """Whole numbers stay exact. An infinite time is just so far away that nothing is remembered."""
    if pa.types.is_integer(ticks.type):
        return ticks.to_numpy().astype(np.int64)
    clock = ticks.cast(pa.float64()).to_numpy()
    finite, far = clock[np.isfinite(clock)], 2 * HALFLIVES_REMEMBERED * halflife
    return (
        np.clip(clock, finite[0] - far, finite[-1] + far) if len(finite) else np.sign(clock) * far
    )


def _rate(halflife: float) -> float:
    return min(max(math.log(2) / halflife, 1e-300), 1e300)


def look_up(table: Array, order: Array) -> Array:
    if order.dtype.kind == "f":
        order = backend_of(order).xp.fmin(order, len(table) - 1).astype(np.int64)
    return table.take(order)


def every_nth_row(step: int, offsets: Array, backend: Backend) -> Array:
    """The last of each `step` rows of each group, and of those that are left over."""
    xp, step = backend.xp, min(step, 2**60)
    first = edges_of(-(-xp.diff(offsets) // step), backend)
    group = group_of_rows(first, backend)
    stop = offsets[group] + (xp.arange(len(group)) - first[group] + 1) * step
    return xp.minimum(stop, offsets[group + 1]) - 1


def period_ends(period: Array, order: Array, offsets: Array, backend: Backend) -> Array:
    """Each group's last row of each period. A group with no times has its last row, to say so."""
    xp, n_rows = backend.xp, len(order)
    is_end = xp.empty(n_rows, bool)

    def mark(span: tuple[int, int]) -> None:
        own = look_up(period, order[span[0] : span[1] + 1])
        is_end[span[0] : span[1]] = own[1:] != own[:-1]

    step = n_rows if backend.sorts_quickly else _COMPARED_ROWS
    backend.map(mark, list(pairwise([*range(0, n_rows - 1, step), n_rows - 1])))
    first, last = (look_up(period, order[rows]) for rows in (offsets[:-1], offsets[1:] - 1))
    is_end[offsets[1:] - 1] = (last != _NO_PERIOD) | (first == _NO_PERIOD)
    return xp.flatnonzero(is_end)
