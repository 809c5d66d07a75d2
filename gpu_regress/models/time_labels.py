"""Which values of `order` have an order in time, and the dates that labels and integers spell.

Pandas' Periods arrive as a category of their text.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Array, Backend
from gpu_regress.data.labels import plain
from gpu_regress.data.values import Values, is_arrow, is_text
from gpu_regress.errors import RegressError
from gpu_regress.models.option_columns import ranks

_SPELT_YEARS = range(1700, 2200)  # in which an integer is taken to spell a date
_MOSTLY = 0.9  # the share of such integers that must be real dates
# How pandas writes each kind of Period, and one step of it. Hours and minutes look alike.
_PERIODS = {
    r"^\d{4}$": "1y",
    r"^\d{4}Q[1-4]$": "1q",
    r"^\d{4}-\d\d$": "1mo",
    r"^\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d$": "1w",
    r"^\d{4}-\d\d-\d\d$": "1d",
    r"^\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d(\.\d+)?)?$": None,
}


class Periods(NamedTuple):
    starts: pa.Array
    step: str | None


def no_order_in_time(name: str) -> RegressError:
    return RegressError(
        f"`order` column {name!r} holds text or unordered categories, which have no reliable "
        "order in time. Convert it to dates or numbers, or to an ordered category."
    )


def _as_periods(labels: pa.Array) -> Periods | None:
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
            return Periods(pa.array(times), step)
    return None


def without_labels(name: str, values: Values) -> tuple[Values, Periods | None]:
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
    return ranks(name, without_labels(name, values)[0], backend)


def spelt_dates(name: str, numbers: pa.Array) -> pa.Array | None:
    """The dates that some numbers spell as yyyymmdd or yyyymm, or `None` if they are plain.

    A few strays, such as 0 or 999999 for a missing date, must not make the others plain.
    """
    given = numbers.cast(pa.float64(), safe=False).to_numpy()
    values = given * 100 + 1 if given[len(given) // 2] < 1e6 else given
    in_range = (values >= _SPELT_YEARS.start * 10_000) & (values < _SPELT_YEARS.stop * 10_000)
    if 2 * in_range.sum() <= len(values):
        return None
    whole = np.where(in_range, values, 0).astype(np.int64)
    year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + (day - 1)
    exist = (whole == values) & (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == months)
    if exist.all():
        return pa.array(dates)
    if exist.sum() < _MOSTLY * in_range.sum():
        return None
    raise RegressError(
        f"`order` column {name!r} holds numbers that spell dates, such as "
        f"{given[exist.argmax()]:.0f}, but also {given[exist.argmin()]:.15g}. Correct it, or make "
        "it missing. If they are no dates, count from 0."
    )
