"""Finding fits by their keys."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.values import is_text, to_numbers
from gpu_regress.errors import RegressError, listing, unknown
from gpu_regress.report.results import Results
from gpu_regress.report.wording import label

_MOST_COMPARED = 300  # how many keys `unknown` compares with a mistyped one, in Python
_MOST_FRAGMENTS = 12


def find_fits(results: Results, key: Any) -> np.ndarray:
    """The fits that have a key: a value, a tuple of them, or a dict by column.

    The key may stop before `order` or `response`, and then has several fits.
    """
    fits = np.arange(len(results))
    for at, value in _parts(results, key).items():
        column = results.key_column(at)
        column = column if len(fits) == len(column) else column.take(fits)
        found = np.flatnonzero(equal_to(column, value))
        if len(found) == 0:
            raise _unknown_value(results.keys.column_names[at], value, column)
        fits = fits[found]
    return fits


def _parts(results: Results, key: Any) -> dict[int, Any]:
    names, by = results.keys.column_names, results.model.spec.by
    if not names:
        if key is not None:
            raise RegressError(f"This fit has no `by`, so it has no group {key!r}. Omit the key.")
        return {}
    if isinstance(key, Mapping):
        for name in key:
            if name not in names:
                raise unknown("key column", name, names)
        parts = {names.index(name): value for name, value in key.items()}
    else:
        parts = dict(enumerate(key if isinstance(key, tuple | list) else [key]))
    if len(parts) > len(names) or not parts.keys() >= set(range(len(by))):
        raise RegressError(f"A key has a value for each of {listing(names)}; {key!r} does not.")
    return parts


def _as_type(value: Any, kind: pa.DataType) -> pa.Scalar | None:
    """A value in a column's type, so that "2024-01-31" finds a date and 7 finds "7"."""
    if isinstance(value, pa.Scalar):
        if value.type == kind:
            return value
        value = value.as_py()
    if value is None or (np.ndim(value) == 0 and _is_nan(value)):
        return pa.scalar(None, kind)
    try:
        if is_text(kind):
            return pa.scalar(str(value), kind)
        given = pa.array(np.array([value]) if isinstance(value, np.generic) else [value])
        if pa.types.is_temporal(kind) and pa.types.is_integer(given.type):
            return None
        if getattr(kind, "tz", None) and getattr(given.type, "tz", None) is None:
            return _in_zone(given, kind)
        return given.cast(kind)[0]
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None


def _is_nan(value: Any) -> bool:
    """NaN and NaT differ from themselves, and comparing pandas' NA gives NA."""
    differs = value != value
    return not isinstance(differs, bool | np.bool_) or bool(differs)


def _in_zone(given: pa.Array, kind: pa.DataType) -> pa.Scalar:
    """Read a time that has no zone as one in the column's zone."""
    try:
        return pc.assume_timezone(given.cast(pa.timestamp(kind.unit)), kind.tz)[0]
    except pa.ArrowInvalid:  # text that has its own offset
        return given.cast(kind)[0]


def equal_to(column: pa.ChunkedArray, value: Any) -> np.ndarray:
    wanted = _as_type(value, column.type)
    if wanted is None:
        return np.zeros(len(column), bool)
    if not wanted.is_valid:
        return column.is_null(nan_is_null=True).to_numpy()
    return pc.equal(column, wanted).fill_null(False).to_numpy()


def _unknown_value(name: str, value: Any, column: pa.ChunkedArray) -> RegressError:
    known, wanted = pa.chunked_array([column.drop_null().unique()]), _as_type(value, column.type)
    problem = f"There is no {name} {value!r}."
    if len(known) == 0:
        return RegressError(f"{problem} The only key is missing: pass None.")
    if wanted is not None and wanted.is_valid:
        if is_text(column.type):
            return unknown(name, value, _most_alike(known, str(value)))
        if pa.types.is_primitive(column.type):
            place = float(to_numbers(pa.chunked_array([[wanted]], column.type))[0])
            nearest = known[int(np.abs(to_numbers(known) - place).argmin())]
            return RegressError(f"{problem} Did you mean {label(nearest.as_py())}?")
    return RegressError(f"{problem} Keys look like {label(known[0].as_py())}.")


def _most_alike(known: pa.ChunkedArray, text: str) -> list[str]:
    """The texts that share the most fragments with `text`."""
    if len(known) > _MOST_COMPARED:
        folded, text = pc.utf8_lower(known), text.lower()
        starts = np.unique(np.linspace(0, max(len(text) - 3, 0), _MOST_FRAGMENTS).astype(int))
        shared = [pc.match_substring(folded, text[at : at + 3]).to_numpy() for at in starts]
        known = known.take(np.argsort(-np.sum(shared, 0, np.int8), kind="stable")[:_MOST_COMPARED])
    return known.to_pylist()


def latest_windows(results: Results, windows: np.ndarray) -> np.ndarray:
    """Of one group's windows, the last for each response."""
    k = results.model.n_responses
    return windows[windows // k == results.series.in_time_order(windows)[-1] // k]


def find_term(results: Results, name: str | None) -> int:
    """A term's position. The default is the first term that is not an intercept."""
    terms = results.model.terms
    if name is None:
        return results.slopes[0]
    unspaced = ["".join(term.split()) for term in terms]
    if name in terms or "".join(str(name).split()) not in unspaced:
        return _place("term", name, terms)
    return unspaced.index("".join(str(name).split()))


def find_response(results: Results, name: str | int) -> int:
    model = results.model
    if model.responses_are_numbered:
        return _place("response", str(name), list(map(str, range(model.n_responses))))
    return _place("response", name, [each.name for each in model.coding.formula.responses])


def _place(what: str, name: object, names: list[str]) -> int:
    if name not in names:
        raise unknown(what, name, names)
    return names.index(str(name))
