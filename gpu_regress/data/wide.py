"""Many columns of a frame as one matrix. Each function gives `None` where it has no quick way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.backends import is_on_device
from gpu_regress.data.values import Values, is_arrow, short_float_type, to_numbers


def _is_one_plain_type(kinds: set[Any]) -> bool:
    kind, *others = kinds
    is_plain = isinstance(kind, np.dtype) and kind.kind in "biuf" and kind.isnative
    return is_plain and kind.itemsize <= 8 and not others


def from_arrays(columns: Sequence[Any]) -> np.ndarray | None:
    if set(map(type, columns)) != {np.ndarray} or {each.ndim for each in columns} != {1}:
        return None
    if not _is_one_plain_type({each.dtype for each in columns}):
        return None
    return np.concatenate(columns).reshape(len(columns), -1).T


def from_values(columns: Sequence[Values]) -> np.ndarray | None:
    """Of any numbers on the host that have one precision."""
    kinds = {each.type for each in columns if is_arrow(each)}
    if not all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        return None
    precision, *others = set(map(short_float_type, columns))
    if others or any(map(is_on_device, columns)):
        return None
    return np.array(list(map(to_numbers, columns)), precision or np.float64).T


def from_pandas(data: Any, places: np.ndarray) -> np.ndarray | None:
    """A view, if the columns are neighbours in one of pandas' blocks."""
    first, last = (np.asarray(data.iloc[:, at]) for at in places[[0, -1]])
    # A frame that was read from a file has a block for each column, and slices slowly.
    if (first.base is None or first.base is not last.base) and hasattr(data, "_get_column_array"):
        return from_arrays(list(map(data._get_column_array, places.tolist())))
    is_run = (np.diff(places) == 1).all()
    some = data.iloc[:, places[0] : places[-1] + 1] if is_run else data.take(places, axis=1)
    return some.to_numpy() if _is_one_plain_type(set(some.dtypes.tolist())) else None


def from_polars(data: Any, names: Sequence[str]) -> np.ndarray | None:
    some = data[list(names)]
    kind, *others = set(map(type, some.dtypes))  # the types themselves compare slowly
    return some.to_numpy() if kind.__name__ in ("Float32", "Float64") and not others else None


def from_table(table: pa.Table, names: Sequence[str]) -> np.ndarray | None:
    some = table.select(list(names))
    kind, *others = set(some.schema.types)
    if others or kind not in (pa.float32(), pa.float64()) or len(some) == 0:
        return None
    batches = [each for each in some.to_batches() if len(each)]
    parts = [each.to_tensor(null_to_nan=True, row_major=False).to_numpy() for each in batches]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
