"""The distinct times in `order`, and how spans, periods and steps are counted along them.

Calendars are worked out for each distinct value, on the host.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Array, Backend
from gpu_regress.data.codes import encode
from gpu_regress.data.values import Values, check_numeric, is_arrow, to_ticks
from gpu_regress.errors import RegressError
from gpu_regress.formula.inputs import SeenLevels
from gpu_regress.models.option_columns import in_ticks
from gpu_regress.models.time_labels import Periods, spelt_dates, without_labels
from gpu_regress.spec import Duration

_SECONDS_PER_DAY = 86_400
_SECONDS_PER_HOUR = 3600
_CONVERTED_ROWS = 2**16  # at a time, so that the steps stay in the cache
_THURSDAY = 3  # the weekday of day 0, counted from Monday
_STEP_SLACK = 0.1  # of a step: decimal years such as 2000.083 are rounded


def _reach_in_numbers(times: pa.Array, length: float | Fraction) -> np.ndarray:
    if pa.types.is_integer(times.type):
        distinct = times.to_numpy().astype(np.uint64)
        since_first = distinct - distinct[:1]
        exact = length if isinstance(length, Fraction) else length * (1 - 4e-16)
        inside = np.uint64(math.ceil(min(exact, 2**64)) - 1)
        return np.searchsorted(since_first, since_first - np.minimum(since_first, inside))
    # 0.3 - 0.2 is below 0.1, which must nevertheless be outside a span of 0.2.
    distinct, length = times.cast(pa.float64()).to_numpy(), float(length)
    slack = _precision(times) * np.maximum(np.abs(distinct), length)
    far_end = distinct - length + np.minimum(slack, 0.25)  # whole numbers have no rounding
    return np.searchsorted(distinct, far_end, side="right")


def _precision(numbers: pa.Array) -> float:
    return 2e-7 if numbers.type == pa.float32() else 1e-15


def _multiples(numbers: pa.Array, length: float | Fraction) -> np.ndarray:
    """How many whole lengths each number has reached, but for rounding."""
    if pa.types.is_integer(numbers.type):
        whole, exact = numbers.to_numpy(), Fraction(str(length))
        is_small = exact.denominator == 1 and exact < 2**62 and whole.dtype != np.uint64
        whole = whole.astype(np.int64 if is_small else object, copy=False)
        if exact == 1:
            return whole
        return whole * exact.denominator // exact.numerator
    quotient = numbers.cast(pa.float64()).to_numpy() / float(length)
    return np.floor(quotient + np.minimum(_precision(numbers) * np.abs(quotient), 0.25))


def _on_the_wall(times: pa.Array) -> pa.Array:
    """What a clock in the column's own zone showed."""
    return pc.local_timestamp(times) if getattr(times.type, "tz", None) else times


def _days(times: pa.Array) -> np.ndarray:
    ticks, per_day = to_ticks(_on_the_wall(times))
    return ticks.to_numpy().astype(np.int64) // int(per_day)


def _as_duration(length: float | Duration) -> Duration:
    """A bare number counts days."""
    if isinstance(length, Duration):
        return length
    return Duration(0, Fraction(str(length)) * _SECONDS_PER_DAY)


def _in_ticks(times: pa.Array, seconds: Fraction) -> tuple[pa.Array, Fraction]:
    ticks, per_day = to_ticks(times)
    return ticks, seconds * int(per_day) / _SECONDS_PER_DAY


def _whole_days(ticks: Values, per_day: int, backend: Backend) -> np.ndarray | None:
    """Times that are all at midnight, as days: those lie close enough together to need no hash."""
    if is_arrow(ticks) or ticks.dtype != np.int64:
        return None
    days = np.empty(len(ticks), np.int32)

    def convert(start: int) -> bool:
        rows = slice(start, start + _CONVERTED_ROWS)
        days[rows] = ticks[rows] // per_day
        return bool((days[rows] * np.int64(per_day) == ticks[rows]).all())

    first, *others = range(0, len(ticks) or 1, _CONVERTED_ROWS)
    return days if convert(first) and all(backend.map(convert, others)) else None


@dataclass(frozen=True)
class Timeline:
    """The distinct values of `order`, rising, and perhaps the days between them.

    Its methods give an entry for each. They take an option's name, for messages, and its value as
    `length_of_time` returns it.
    """

    name: str
    levels: SeenLevels
    times: pa.Array
    periods: Periods | None

    @classmethod
    def of(cls, name: str, values: Values, backend: Backend) -> "Timeline":
        values, periods = without_labels(name, values)
        check_numeric(name, values)
        if not (is_arrow(values) and pa.types.is_temporal(values.type)):
            levels = SeenLevels.of(name, values, backend)
            is_truth = pa.types.is_boolean(levels.labels.type)
            return cls(
                name, levels, levels.labels.cast(pa.int8()) if is_truth else levels.labels, periods
            )
        ticks, per_day = in_ticks(values), int(to_ticks(values[:0])[1])
        days = _whole_days(ticks, per_day, backend)
        if days is None:
            levels = SeenLevels.of(name, ticks, backend)
            return cls(name, levels, levels.labels.cast(values.type), periods)
        codes = encode(name, days, backend)
        labels = codes.labels(np.arange(codes.size))[0].drop_null()
        levels = SeenLevels(codes, np.arange(len(labels)), labels, backend.threads)
        return cls(name, levels, pc.multiply(labels, per_day).cast(values.type), periods)

    def __len__(self) -> int:
        return len(self.times)

    def codes(self) -> Array:
        """Each row's entry of `levels.present`, or NaN."""
        codes, present = self.levels.codes, self.levels.present
        if len(present) == 0 or int(codes.values.max()) - codes.low > present[-1]:
            return self.levels.look_up(present, np.float64)
        if codes.values.dtype == np.int32:
            return codes.values - codes.low
        return codes.from_zero(np.int32 if codes.size < 2**31 else np.int64)

    def reach(self, option: str, given: float | str) -> np.ndarray:
        """The place of the first time that is within a span."""
        return np.minimum(_reach_in_numbers(*self.clock(option, given)), np.arange(len(self)))

    def clock(self, option: str, given: float | str) -> tuple[pa.Array, float | Fraction]:
        """The times as numbers, and a length in their unit."""
        times, length = self._measured(option, given)
        if isinstance(length, Duration) and length.months:
            return pa.array(self._months(option, times)), Fraction(length.months)
        if isinstance(length, Duration):
            return _in_ticks(times, length.seconds)
        if pa.types.is_temporal(times.type):  # a bare number counts days
            ticks, per_day = to_ticks(times)
            return ticks, length * per_day
        return times, length

    def calendar_periods(self, option: str, given: float | str) -> np.ndarray:
        """A number that changes where a period begins. Weeks begin on Monday."""
        times, length = self._measured(option, given)
        if not pa.types.is_temporal(times.type):
            assert not isinstance(length, Duration)
            return _multiples(times, length)
        length = _as_duration(length)
        if length.months:
            return _multiples(pa.array(self._months(option, times)), length.months)
        days = length.seconds / _SECONDS_PER_DAY
        if days % 7 == 0 and not pa.types.is_duration(times.type):
            return _multiples(pa.array(_days(times) + _THURSDAY), days)
        ticks, period = _in_ticks(_on_the_wall(times), length.seconds)
        if _SECONDS_PER_HOUR % length.seconds:
            return _multiples(ticks, period)
        # When clocks go back an hour repeats, and is a period of its own.
        elapsed = to_ticks(times)[0].to_numpy()
        ahead = (ticks.to_numpy() - elapsed) % max(int(period), 1)
        return _multiples(pa.array(elapsed + ahead), period)

    def steps(self, step: float | str | None) -> tuple[np.ndarray, int]:
        """Positions, and how far apart they are at one step. Months and days are the calendar's."""
        if pa.types.is_floating(self.times.type) and pc.any(pc.is_inf(self.times)).as_py():
            raise RegressError(
                f"`order` column {self.name!r} holds an infinite time, which is no number of steps "
                "from the others. Make it missing."
            )
        if step is None:
            self._require_a_natural_step()
        times, length = self._measured("step", 1.0 if step is None else step)
        if not pa.types.is_temporal(times.type):
            assert not isinstance(length, Duration)
            if _are_whole(times) and length % 1 == 0:
                return _multiples(times, 1), int(length)
            if pa.types.is_floating(times.type):
                times = pc.add(times.cast(pa.float64()), _STEP_SLACK * length)
            return _multiples(times, length), 1
        length = _as_duration(length)
        if length.months:
            return self._months("step", times), length.months
        if length.seconds % _SECONDS_PER_DAY == 0:
            return _days(times), length.seconds // _SECONDS_PER_DAY
        return _multiples(*_in_ticks(times, length.seconds)), 1

    def _require_a_natural_step(self) -> None:
        if self.periods and self.periods.step:
            return
        if self.periods:
            holds, example = "Periods shorter than a day", "'1h'"
        elif pa.types.is_temporal(self.times.type) or spelt_dates(self.name, self.times):
            holds, example = "dates or times", "'1d' or '1mo'"
        elif not _are_whole(self.times):
            holds, example = "fractions", "0.25"
        else:
            return
        raise RegressError(
            f"`order` column {self.name!r} holds {holds}, so give `step`: the length of a step, "
            f"such as {example}, or 'row' for the neighbouring row."
        )

    def _months(self, option: str, times: pa.Array) -> np.ndarray:
        if not (pa.types.is_date(times.type) or pa.types.is_timestamp(times.type)):
            raise RegressError(
                f"`{option}` counts calendar months, but `order` column {self.name!r} holds no "
                "dates."
            )
        months = pc.year(times).to_numpy() * 12 + pc.month(times).to_numpy() - 1  # in its own zone
        return np.maximum.accumulate(months)

    def _measured(self, option: str, given: float | str) -> tuple[pa.Array, float | Duration]:
        """The times and a length that suit each other: only dates and times get a `Duration`."""
        name, times = self.name, self.times
        length = Duration.of(option, given) if isinstance(given, str) else given
        if self.periods and not isinstance(length, Duration):
            if self.periods.step is None:
                raise RegressError(
                    f"`order` column {name!r} holds Periods shorter than a day, so give "
                    f"`{option}` as a duration, such as '24h'."
                )
            if option in ("step", "every") and length % 1:
                raise RegressError(f"`{option}` counts Periods here, so it must be whole.")
            one = Duration.of(option, self.periods.step)
            count: Any = Fraction(length) if option == "halflife" else math.ceil(length)
            return times, Duration(one.months * count, one.seconds * count)
        if pa.types.is_temporal(times.type):
            return times, length
        dates = spelt_dates(name, times)
        if isinstance(length, Duration):
            if dates is None:
                raise RegressError(
                    f"`{option}` is a length of time, but `order` column {name!r} holds plain "
                    "numbers or labels, not all of which spell a date as yyyymmdd or yyyymm. "
                    f"Give `{option}` in their units, or convert them to dates."
                )
            return dates, length
        if dates is not None:
            raise RegressError(
                f"`order` column {name!r} holds numbers that spell dates, such as "
                f"{int(times[0].as_py())}, and their differences are not lengths of time. Give "
                f"`{option}` with a unit, as '{length:g}d' or '{length:g}mo'. If they are no "
                "dates, count from 0."
            )
        return times, length


def _are_whole(numbers: pa.Array) -> bool:
    if pa.types.is_integer(numbers.type):
        return True
    return bool((numbers.cast(pa.float64(), safe=False).to_numpy() % 1 == 0).all())
