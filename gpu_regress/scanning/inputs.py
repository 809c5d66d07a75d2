"""A scan's responses, covariates and names, from whatever library holds them."""

from collections.abc import Iterable
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import backend_of
from gpu_regress.data.arrays import check_indexes, numeric_array
from gpu_regress.data.cubes import is_cube
from gpu_regress.data.frames import as_column, as_frame
from gpu_regress.data.labels import plain
from gpu_regress.data.values import Values, check_numeric, is_categorical, to_arrow, to_numbers
from gpu_regress.errors import RegressError
from gpu_regress.formula.parse import MOST_TERMS, too_many_terms
from gpu_regress.scanning.basis import Shared


def check_rows(**inputs: Any) -> None:
    """Rows are matched by position, which the labels of pandas or xarray must not contradict."""
    for name, given in inputs.items():
        if is_cube(given) and hasattr(given, "data_vars"):
            raise RegressError(f"`{name}` is a Dataset. Pass one of its variables.")
        if is_cube(given) and given.ndim and given.dims[0] in given.indexes:
            inputs[name] = given.indexes[given.dims[0]].to_series()
    check_indexes(**inputs)


def shared_of(y: Any, covariates: Any, intercept: bool, n_rows: int) -> Shared:
    if y is None or (y := _columns("y", y, n_rows)).shape[1] == 0:
        raise RegressError("`y` must be an array of one or more responses.")
    if covariates is None:
        return Shared(y, np.empty((n_rows, 0)), intercept)
    coded = _with_dummies(covariates)
    covariates = _columns("covariates", covariates if coded is None else coded, n_rows)
    if covariates.shape[1] >= MOST_TERMS:
        raise too_many_terms(covariates.shape[1] + 1)
    # A constant column is an intercept, which spares the candidates' offsets from cancelling.
    # So are a category's levels together.
    least, most = np.fmin.reduce(covariates), np.fmax.reduce(covariates)
    has_constant = coded is not None or bool(((least == most) & (most != 0)).any())
    return Shared(y, covariates, intercept or has_constant)


def _columns(name: str, given: Any, n_rows: int) -> np.ndarray:
    array = numeric_array(name, given.toarray() if hasattr(given, "toarray") else given)
    if array.ndim not in (1, 2) or len(array) != n_rows:
        raise RegressError(
            f"`{name}` has shape {tuple(array.shape)}, but `X` has {n_rows:,} rows. It needs a "
            "row for each of them, and a column for each variable."
        )
    array = backend_of(array).to_host(array)
    return array[:, None] if array.ndim == 1 else array


def _with_dummies(covariates: Any) -> np.ndarray | None:
    """The matrix for a frame or a series, if it has text or categories."""
    if nw.dependencies.is_pandas_dataframe(covariates):
        named = [(str(name), each) for name, each in covariates.items()]
    elif nw.dependencies.is_into_dataframe(covariates):
        frame = as_frame(covariates)
        named = [(name, frame[name]) for name in frame.names]
    elif _is_column(covariates):
        named = [("covariates", covariates)]
    else:
        return None
    columns = [(name, as_column(name, each)) for name, each in named]
    if not any(is_categorical(values) for _, values in columns):
        return None
    return np.column_stack([_coded(name, values) for name, values in columns])


def _is_column(given: Any) -> bool:
    is_array = isinstance(given, pa.Array) or hasattr(given, "categories")
    return is_array or nw.dependencies.is_into_series(given)


def _coded(name: str, values: Values) -> np.ndarray:
    if not is_categorical(values):
        check_numeric(name, values)
        return to_numbers(values)
    labels = plain(to_arrow(values).combine_chunks())
    levels = labels.unique().drop_null().sort()
    if len(levels) >= MOST_TERMS or 2 < len(levels) == len(labels):
        raise RegressError(
            f"The covariate {name!r} is a category with {len(levels):,} levels, which is too many "
            "to give each an effect. Leave it out, or give it as numbers."
        )
    codes = to_numbers(pa.chunked_array([pc.index_in(labels, levels)]))[:, None]
    # A lone level keeps a column, of zeros, to say which rows are missing.
    return np.where(np.isnan(codes), np.nan, codes == np.arange(1, max(len(levels), 2)))


def own_names(given: Any) -> pa.Array | None:
    """Those of a frame's columns, of a DataArray's second dimension, or of a series."""
    if nw.dependencies.is_into_dataframe(given):
        is_pandas = nw.dependencies.is_pandas_dataframe(given)
        names = given.columns if is_pandas else nw.from_native(given).columns
    elif is_cube(given) and given.ndim == 2 and given.dims[1] in given.indexes:
        names = given.indexes[given.dims[1]]
    elif nw.dependencies.is_into_series(given) or (is_cube(given) and given.ndim == 1):
        names = [getattr(given, "name", None)]
        if not (isinstance(names[0], str) and names[0]):
            return None
    else:
        return None
    try:
        return checked_names(names, len(names))
    except RegressError:  # of several types or levels
        return pa.array(map(str, names), pa.large_string())


def checked_names(names: Any, count: int) -> pa.Array:
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable):
        raise RegressError("`names` must be a list with a name for each column of `X`.")
    found = plain(to_arrow(as_column("names", names)).combine_chunks())
    if pa.types.is_nested(found.type):
        raise RegressError("`names` must be text or numbers.")
    if len(found) != count:
        raise RegressError(f"`X` has {count:,} columns, but `names` has {len(found):,}.")
    return found


def library_of(*inputs: Any) -> str:
    for given in inputs:
        if nw.dependencies.is_polars_dataframe(given) or nw.dependencies.is_polars_series(given):
            return "polars"
        if isinstance(given, pa.Table | pa.ChunkedArray | pa.Array):
            return "pyarrow"
    return "pandas"
