"""The column that `order` names: which values have an order in time, and how far a span reaches.

Pandas' Periods arrive as a category of their text. Calendars are worked out for each distinct
value, on the host.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Array, Backend
from gpu_regress.data.labels import plain
from gpu_regress.data.values import Values, check_numeric, is_arrow, is_text, to_ticks
from gpu_regress.errors import RegressError
from gpu_regress.formula.inputs import SeenLevels
from gpu_regress.models.option_columns import in_ticks, ranks
from gpu_regress.spec import Duration

_SECONDS_PER_DAY = 86_400
_SPELT_YEARS = range(1700, 2200)  # in which an integer is taken to spell a date
# How pandas writes each kind of Period, and one step of it. Hours and minutes look alike.
_PERIODS = {
    r"^\d{4}$": "1y",
    r"^\d{4}Q[1-4]$": "1q",
    r"^\d{4}-\d\d$": "1mo",
    r"^\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d$": "1w",
    r"^\d{4}-\d\d-\d\d$": "1d",
    r"^\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d(\.\d+)?)?$": None,
}


class _Periods(NamedTuple):
    starts: pa.Array
    step: str | None


def no_order_in_time(name: str) -> RegressError:
    return RegressError(
        f"`order` column {name!r} holds text or unordered categories, which have no reliable "
        "order in time. Convert it to dates or numbers, or to an ordered category."
    )


def _as_periods(labels: pa.Array) -> _Periods | None:
    """The Periods that some text spells, if it is all of one kind."""
    for pattern, step in _PERIODS.items():
        if pc.all(pc.match_substring_regex(labels, pattern)).as_py():
            starts = pc.replace_substring_regex(labels, "/.*", "")
            for quarter, month in enumerate(("01", "04", "07", "10"), 1):
                starts = pc.replace_substring(starts, f"Q{quarter}", f"-{month}")
            try:
                times = starts.to_numpy(zero_copy_only=False).astype(
                    "M8[ns]" if not step else "M8[D]"
                )
            except ValueError:  # such as the season 2019-20
                return None
            return _Periods(pa.array(times), step)
    return None


def _without_labels(name: str, values: Values) -> tuple[Values, _Periods | None]:
    """A category as its Periods' starts, its own numbers or dates, or else its levels' places."""
    if is_arrow(values) and is_text(values.type):
        raise no_order_in_time(name)
    if not (is_arrow(values) and pa.types.is_dictionary(values.type)):
        return values, None
    column = values.combine_chunks()
    labels, periods = plain(column.dictionary), None
    if is_text(labels.type):
        if not values.type.ordered:
            raise no_order_in_time(name)
        periods = _as_periods(labels)
    if periods:
        labels = periods.starts
    elif is_text(labels.type) or (values.type.ordered and not labels.equals(labels.sort())):
        return pa.chunked_array([column.indices]), None
    return pa.chunked_array([labels.take(column.indices)]), periods


def ordering(name: str, values: Values, backend: Backend) -> Array:
    return ranks(name, _without_labels(name, values)[0], backend)


def _spelt_dates(numbers: pa.Array) -> pa.Array | None:
    """The dates that some rising numbers spell as yyyymmdd or yyyymm, if they all do."""
    values = numbers.cast(pa.float64(), safe=False).to_numpy()
    values = values * 100 + 1 if values[-1] < 1e6 else values
    if not _SPELT_YEARS.start <= values[0] / 10_000 <= values[-1] / 10_000 < _SPELT_YEARS.stop:
        return None
    whole = values.astype(np.int64)
    year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + (day - 1)
    exist = (whole == values) & (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == months)
    return pa.array(dates) if exist.all() else None


def _reach_in_numbers(times: pa.Array, length: float | Fraction) -> np.ndarray:
    if pa.types.is_integer(times.type):
        distinct = times.to_numpy().astype(np.uint64)
        since_first = distinct - distinct[:1]
        exact = length if isinstance(length, Fraction) else length * (1 - 4e-16)
        inside = np.uint64(math.ceil(min(exact, 2**64)) - 1)
        return np.searchsorted(since_first, since_first - np.minimum(since_first, inside))
    # 0.3 - 0.2 is below 0.1, which must nevertheless be outside a span of 0.2.
    distinct, length = times.cast(pa.float64()).to_numpy(), float(length)
    precision = 2e-7 if times.type == pa.float32() else 1e-15
    slack = precision * np.maximum(np.abs(distinct), length)
    far_end = distinct - length + np.minimum(slack, 0.25)  # whole numbers have no rounding
    return np.searchsorted(distinct, far_end, side="right")


def _reach_in_time(name: str, times: pa.Array, span: float | Duration) -> np.ndarray:
    """`_reach` for dates and times. A span that is a bare number counts days."""
    if isinstance(span, Duration) and span.months:
        if not (pa.types.is_date(times.type) or pa.types.is_timestamp(times.type)):
            raise RegressError(
                f"`span` counts calendar months, but `order` column {name!r} holds no dates."
            )
        months = pc.year(times).to_numpy() * 12 + pc.month(times).to_numpy()  # in its own zone
        return _reach_in_numbers(pa.array(np.maximum.accumulate(months)), Fraction(span.months))
    ticks, per_day = to_ticks(times)
    if isinstance(span, Duration):
        return _reach_in_numbers(ticks, span.seconds * int(per_day) / _SECONDS_PER_DAY)
    return _reach_in_numbers(ticks, span * per_day)


def _span_of_periods(name: str, count: float, step: str | None) -> Duration:
    if step is None:
        raise RegressError(
            f"`order` column {name!r} holds Periods shorter than a day, so give `span` as a "
            "duration, such as '24h'."
        )
    one, count = Duration.of("span", step), math.ceil(count)
    return Duration(one.months * count, one.seconds * count)


def _reach(name: str, times: pa.Array, span: float | Duration) -> np.ndarray:
    """For each of some rising times, the place of the first that is within its span."""
    if pa.types.is_temporal(times.type):
        return _reach_in_time(name, times, span)
    dates = _spelt_dates(times)
    if isinstance(span, Duration):
        if dates is None:
            raise RegressError(
                f"`span` is a length of time, but `order` column {name!r} holds plain numbers or "
                "labels, not all of which spell a date as yyyymmdd or yyyymm. Give the span in "
                "their units, or convert them to dates."
            )
        return _reach_in_time(name, dates, span)
    if dates is not None:
        raise RegressError(
            f"`order` column {name!r} holds numbers that spell dates, such as "
            f"{int(times[0].as_py())}, and their differences are not lengths of time. Give `span` "
            f"with a unit, as '{span:g}d' or '{span:g}mo'. If they are no dates, count from 0."
        )
    return _reach_in_numbers(times, span)


def ranks_and_reach(
    name: str, values: Values, span: float | str, backend: Backend
) -> tuple[Array, Array]:
    """Each row's rank among the distinct values, and the least rank that is within its span."""
    values, periods = _without_labels(name, values)
    check_numeric(name, values)
    length = Duration.of("span", span) if isinstance(span, str) else span
    if periods and not isinstance(length, Duration):
        length = _span_of_periods(name, length, periods.step)
    levels = SeenLevels.of(name, in_ticks(values), backend)
    times, own = levels.labels, np.arange(len(levels.labels))
    if is_arrow(values) and pa.types.is_temporal(values.type):
        times = times.cast(values.type)
    reach = np.minimum(_reach(name, times, length), own) if len(own) else own
    return levels.look_up(own, np.float64), levels.look_up(reach, np.float64)
