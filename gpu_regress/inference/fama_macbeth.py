"""Averaging estimates across periods, as Fama and MacBeth (1973) did. This is done on the host."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Backend
from gpu_regress.data.codes import encode, encode_together
from gpu_regress.data.labels import plain
from gpu_regress.data.values import is_text
from gpu_regress.errors import RegressError, listing

# Quarters and weeks, which pandas does not parse as ISO 8601 but which sort as they are written.
_SORTS_AS_TEXT = (r"^\d{4}Q[1-4]$", r"^\d{4}-Q[1-4]$", r"^\d{4}-W\d\d$", r"^\d{4}W\d\d$")


class Series(NamedTuple):
    """The groups, arranged in a series of periods for each value of the other keys."""

    groups: np.ndarray
    starts: np.ndarray  # of each series, in `groups`


class Average(NamedTuple):
    mean: np.ndarray
    std_error: np.ndarray
    n_periods: np.ndarray


def period_key(by: Sequence[str], time: Any) -> str:
    """The key whose values are the periods."""
    if not by:
        raise RegressError("fama_macbeth() averages over periods, so the fit needs `by`.")
    if time is None and len(by) > 1:
        raise RegressError(
            f"The fit has the keys {listing(by)}. Say with `time` which of them is the period: "
            "fama_macbeth then gives a result for each value of the others."
        )
    if time is not None and not (isinstance(time, str) and time in by):
        raise RegressError(f"`time` must be one of the fit's keys, {listing(by)}, not {time!r}.")
    return by[0] if time is None else time


def places_in_time(
    name: str, periods: pa.ChunkedArray, is_unordered: bool, host: Backend
) -> np.ndarray:
    """Numbers that rise with time. If `is_unordered`, a category's own order is ignored."""
    if pa.types.is_dictionary(periods.type) and periods.type.ordered and not is_unordered:
        return encode(name, periods, host).from_zero()
    labels = pa.chunked_array([plain(periods)]) if pa.types.is_dictionary(periods.type) else periods
    if pa.types.is_binary(labels.type) or pa.types.is_large_binary(labels.type):
        raise _no_order(name, labels.drop_null()[0].as_py())
    if is_text(labels.type):
        labels = _as_times(name, plain(labels))
    return encode(name, labels, host).from_zero()


def _as_times(name: str, text: pa.ChunkedArray) -> pa.ChunkedArray:
    import pandas as pd

    for pattern in _SORTS_AS_TEXT:
        if pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py():
            return text
    starts = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1")
    dated = pc.if_else(pc.match_substring_regex(starts, r"^[12]\d{3}"), starts, None)
    times = pd.to_datetime(dated.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    unread = text.filter(times.isna().to_numpy()).drop_null()
    if len(unread):
        raise _no_order(name, unread[0].as_py())
    return pa.chunked_array([pa.array(times)])


def _no_order(name: str, example: object) -> RegressError:
    return RegressError(
        f"With `lags`, the periods need an order in time, but {name!r} holds text such as "
        f"{example!r}. Convert it to dates, numbers, ISO dates or an ordered category."
    )


def arrange(others: pa.Table, places: np.ndarray, host: Backend) -> Series:
    """From each group's other keys and its period's place in time."""
    if others.num_columns == 0:
        return Series(np.argsort(places, kind="stable"), np.zeros(1, np.int64))
    series = encode_together(others.column_names, others.columns, host).from_zero()
    groups = np.lexsort((places, series))
    return Series(groups, np.flatnonzero(np.diff(series[groups], prepend=-1)))


def average_over_periods(values: np.ndarray, series: Series, lags: int) -> Average:
    """For each series and column, skipping NaN, with Bartlett weights between what remains."""
    starts, values = series.starts, values.T.take(series.groups, axis=1)
    lengths = np.diff(starts, append=values.shape[1])

    def totals(terms: np.ndarray) -> np.ndarray:
        return np.add.reduceat(terms, starts, axis=1, dtype=np.float64)

    def spread(per_series: np.ndarray) -> np.ndarray:
        return per_series if len(starts) == 1 else per_series.repeat(lengths, axis=1)

    present = ~np.isnan(values)
    count = totals(present)
    mean = totals(np.where(present, values, 0.0)) / count
    deviation = np.where(present, values - spread(mean), 0.0)
    unit = np.maximum(np.maximum.reduceat(np.abs(deviation), starts, axis=1), 1e-300)
    deviation /= spread(unit)
    owner = np.arange(len(starts)).repeat(lengths)
    if lags and not present.all():
        order = np.argsort(2 * owner + ~present, axis=1, kind="stable")
        deviation = np.take_along_axis(deviation, order, axis=1)
    neighbours = deviation.copy()
    for lag in range(1, min(lags, lengths.max() - 1) + 1):
        weight = 2 * (1 - lag / (lags + 1)) * (owner[lag:] == owner[:-lag])
        neighbours[:, lag:] += weight * deviation[:, :-lag]
    variance = np.where(count > 1, totals(deviation * neighbours) / count / (count - 1), np.nan)
    std_error = np.sqrt(np.maximum(variance, 0.0)) * unit
    return Average(mean.T, std_error.T, count.T.astype(np.int64))
