"""One column's values, whoever holds them, and their conversion to numbers."""

from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Array, backend_of
from gpu_regress.errors import RegressError
from gpu_regress.kernels.language import STORAGE_TYPES

# Numbers and booleans may be in a NumPy or CuPy array; anything else is in Arrow.
Values: TypeAlias = Array | pa.ChunkedArray

_ROUNDING: dict[type | None, float] = {np.float32: 1e-7, np.float16: 1e-3}
_STORED = frozenset(map(np.dtype, STORAGE_TYPES))
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_NOT_A_TIME = np.iinfo(np.int64).min


def is_arrow(values: Values) -> TypeGuard[pa.ChunkedArray]:
    return isinstance(values, pa.ChunkedArray)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_categorical(values: Values) -> bool:
    """Whether a formula codes the column as a category without being told to."""
    return is_arrow(values) and (is_text(values.type) or pa.types.is_dictionary(values.type))


def from_arrow(column: pa.Array | pa.ChunkedArray) -> Values:
    """A NumPy view of the column if that takes no copy, else the column."""
    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    plain = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if plain and column.num_chunks == 1 and column.null_count == 0:
        return column.chunk(0).to_numpy()
    return column


def to_arrow(values: Values) -> pa.ChunkedArray:
    """The column in Arrow, with NaN as null."""
    if is_arrow(values):
        return values
    values = backend_of(values).to_host(values)
    lacks_nan = values.dtype.kind == "f" and not np.isnan(values.min(initial=0.0))  # far quicker
    return pa.chunked_array([pa.array(values, from_pandas=not lacks_nan)])


def from_sequence(name: str, given: Any) -> Values:
    """Read a host array, a masked array, a pandas column or a list."""
    if isinstance(given, np.ndarray) and not np.ma.is_masked(given) and given.dtype.kind in "biuf":
        native = np.float64 if given.dtype.itemsize > 8 else given.dtype.newbyteorder("=")
        return np.asarray(given, dtype=native)
    if isinstance(given, np.ndarray) and given.dtype.kind in "mM":
        unit = np.datetime_data(given.dtype)[0]
        if given.dtype.kind == "M" and unit in ("Y", "M", "W"):
            given = given.astype("M8[D]")
        elif unit in ("W", "D", "h", "m") and given.dtype != "M8[D]":  # units that Arrow lacks
            given = given.astype(f"{given.dtype.kind}8[s]")
        if given.dtype.isnative and unit in _PER_DAY and len(given) and given.flags.c_contiguous:
            ticks = given.view(np.int64)
            if ticks.min() > _NOT_A_TIME:  # which Arrow takes several times as long to find out
                return from_arrow(pa.array(ticks).view(pa.from_numpy_dtype(given.dtype)))
    try:
        return from_arrow(pa.array(given, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise RegressError(
            f"Column {name!r} must hold values of one type: numbers, text or dates. ({error})"
        ) from None


def check_numeric(name: str, values: Values) -> None:
    """Refuse a column that `to_numbers` cannot convert."""
    if not is_arrow(values):
        return
    tests = ("integer", "floating", "boolean", "decimal", "null", "date", "time", "timestamp")
    if any(getattr(pa.types, f"is_{test}")(values.type) for test in (*tests, "duration")):
        return
    holds = "text or categories" if is_categorical(values) else f"values of type {values.type}"
    raise RegressError(f"Column {name!r} holds {holds}, but the model needs numbers there.")


def short_float_type(values: Values) -> type | None:
    """NumPy's type for a column of floats with fewer than 64 bits."""
    kind = values.type if is_arrow(values) else pa.from_numpy_dtype(values.dtype)
    return {pa.float32(): np.float32, pa.float16(): np.float16}.get(kind)


def widened(values: Values) -> Values:
    """Short floats as float64, and anything else as it is."""
    return to_numbers(values).astype(np.float64) if short_float_type(values) else values


def storage_rounding(values: Values) -> float:
    """The relative precision of a column of short floats; 0 for any other."""
    return _ROUNDING.get(short_float_type(values), 0.0)


def to_numbers(values: Values) -> Array:
    """An array that kernels can read, with NaN for a missing value and days for time."""
    if is_arrow(values):
        values = _arrow_to_numbers(values)
    if values.dtype == bool:
        return values.view(np.uint8)
    aligned = getattr(values.flags, "aligned", True)
    if values.dtype in _STORED and aligned:
        return values
    return values.astype(np.float64)


def to_ticks(column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, float]:
    """Dates, times or durations as whole numbers, and how many of those make a day."""
    kind = column.type
    unit = getattr(kind, "unit", "ms" if kind == pa.date64() else None)
    return column.cast(pa.int32() if kind.bit_width == 32 else pa.int64()), _PER_DAY.get(
        unit or "", 1
    )


def _arrow_to_numbers(column: pa.ChunkedArray) -> np.ndarray:
    kind = column.type
    if pa.types.is_temporal(kind):
        ticks, per_day = to_ticks(column)
        return ticks.to_numpy() if per_day == 1 else ticks.to_numpy() / per_day
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        column = pc.cast(column, pa.float64(), safe=False)
    return column.to_numpy()
