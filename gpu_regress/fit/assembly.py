"""Putting keys and result columns together as an Arrow table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.data.arrays import free_name
from gpu_regress.models.model import Model


def labels(names: Sequence[str], codes: np.ndarray) -> pa.Array:
    """A text column from codes; a negative code is missing."""
    missing = codes < 0 if codes.dtype.kind == "i" and codes.min(initial=0) < 0 else None
    return pa.array(names, pa.large_string()).take(pa.array(codes, mask=missing))


def response_column(model: Model, n_keys: int) -> dict[str, pa.Array]:
    """`Model.inner_keys`, for a table with a row for each key and response."""
    if not model.inner_keys:
        return {}
    columns, codes = {}, np.tile(np.arange(model.n_responses), n_keys)
    if model.responses_are_numbered:
        columns["response"] = pa.array(codes)
    elif model.keyed_by_response:
        columns["response"] = labels([each.name for each in model.coding.formula.responses], codes)
    if variants := model.spec.estimator.variants:
        columns[variants.key] = pa.array(np.array(variants.values)[codes % model.n_variants])
    return columns


def _column(values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return values
    values = values.ravel()
    has_nan = values.dtype.kind == "f" and np.isnan(values.min(initial=0.0))
    return pa.array(values, from_pandas=bool(has_nan))


def without_views(keys: pa.Table) -> pa.Table:
    """Arrow can neither take rows from string views nor write them as Parquet."""
    for at, field in enumerate(keys.schema):
        if field.type == pa.string_view():
            keys = keys.set_column(at, field.name, keys[at].cast(pa.large_string()))
    return keys


def repeat_rows(keys: pa.Table, times: int) -> pa.Table:
    if times == 1 or keys.num_columns == 0:
        return keys
    return without_views(keys).take(np.repeat(np.arange(len(keys)), times))


def table(keys: pa.Table, columns: Mapping[str, Any], rows_per_key: int = 1) -> pa.Table:
    """NumPy columns are flattened, with NaN as null. A name that is taken gains an underscore."""
    keys = repeat_rows(keys, rows_per_key)
    names = keys.column_names
    for name in columns:
        others = [other for other in columns if other != name] if name in names else []
        names.append(free_name(name, [*names, *others]))
    return pa.table([*keys.columns, *map(_column, columns.values())], names=names)
