"""pandas, Polars and PyArrow frames and dicts: columns out of them, and tables back into them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from gpu_regress.backends import as_array, is_on_device
from gpu_regress.data import wide
from gpu_regress.data.periods import PandasType
from gpu_regress.data.values import (
    Values,
    from_arrow,
    from_sequence,
    to_arrow,
    widened,
)
from gpu_regress.data.variables import Variables
from gpu_regress.errors import RegressError, unknown_column

_LABELLED = ("period", "interval")  # pandas types that Arrow cannot sort: they travel as text
SEVERAL_LEVELS = (
    "The columns have several levels of names (a pandas MultiIndex). Make them one, as with "
    "data.columns = data.columns.map('_'.join), or stack a level into a key."
)


@dataclass(frozen=True)
class Flavor:
    """The kind of frame that results come back as, and the types that its keys had."""

    library: str = "pandas"
    key_types: Mapping[str, Any] = field(default_factory=dict)
    unordered: Collection[str] = ()  # the keys that are categories with no order in time

    def frame(self, table: pa.Table, index: Any = None) -> Any:
        """Convert a table of results. Only pandas has a use for the input's `index`."""
        types = {
            name: self.key_types[name] for name in table.column_names if name in self.key_types
        }
        if self.library == "pyarrow":
            for name, kind in types.items():
                at = table.column_names.index(name)
                table = table.set_column(at, name, table[name].cast(kind))
            return table
        if self.library == "polars":
            return nw.from_arrow(table, backend="polars").to_native().cast(types)
        frame = table.to_pandas(ignore_metadata=True)  # a copy: views of Arrow are read-only
        for name, kind in types.items():
            if frame[name].dtype != kind or kind == "category":
                frame[name] = _as_pandas_type(table[name], kind)
        return frame if index is None else frame.set_axis(index)


def _as_pandas_type(column: pa.ChunkedArray, kind: Any) -> Any:
    import pandas as pd

    if isinstance(kind, pd.CategoricalDtype):
        labels = kind.categories
        labels = labels.astype(str) if labels.dtype.name.startswith(_LABELLED) else labels
        found = column.combine_chunks().dictionary_encode()  # whole, it would lose a time zone
        places = np.append(labels.get_indexer(found.dictionary.to_pandas()), -1)
        codes = places[found.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
        return pd.Categorical.from_codes(codes, dtype=kind)
    if kind.name.startswith("period"):
        return column.to_pandas().astype(object).astype(kind)
    if kind.name.startswith(("interval", "Sparse")):
        return column.to_pandas()
    if hasattr(kind, "__from_arrow__"):  # keeps large nullable integers exact
        return kind.__from_arrow__(column)
    return column.to_pandas(integer_object_nulls=True).astype(kind)


@dataclass
class Frame:
    """Named columns of one length, each converted when it is first asked for."""

    names: list[str]
    n_rows: int
    read: Callable[[str], Values]
    library: str = "pandas"
    native_type: Callable[[str], Any] | None = None
    index: Any = None
    index_levels: Collection[str] = ()  # names that can be asked for, but that '.' leaves out
    describe_row: Callable[[int], str] = "row {} (counting from 0)".format
    matrix: Variables | None = None  # columns that are known to share a block
    group_size: int | None = None  # known of a stack of equal groups, keyed 0, 1, ...
    # Whether a column is a pandas category whose order sorts keys but means nothing in time.
    is_unordered: Callable[[str], bool] = lambda _: False
    note_on_names: str = ""  # why a column may not be found
    # Some columns as one matrix, or `None`, where that is quicker than reading each of them.
    read_matrix: Callable[[Sequence[str]], np.ndarray | None] | None = None
    # Columns that were worked out from the others, such as lags. They are not among `names`.
    derived: Mapping[str, Values] = field(default_factory=dict)
    _columns: dict[str, Values] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._known = set(self.names)
        self._repeated = len(self._known) < len(self.names)

    def __contains__(self, name: str) -> bool:
        return name in self._known

    def __getitem__(self, name: str) -> Values:
        if name in self.derived:
            return self.derived[name]
        if name not in self._columns:
            self.require([name])
            self._columns[name] = self.read(name)
        return self._columns[name]

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self:
                raise unknown_column(name, self.names, self.note_on_names)
            if self._repeated and self.names.count(name) > 1:
                raise RegressError(f"The data has more than one column called {name!r}.")

    def side_by_side(self, names: Sequence[str]) -> np.ndarray | None:
        """Some columns as a matrix, if they are numbers on the host and of one precision."""
        if self._repeated or not self._known.issuperset(names):
            return None
        if self.read_matrix and (matrix := self.read_matrix(names)) is not None:
            return matrix
        return wide.from_values(list(map(self.read, names)))

    def showing(self, columns: Mapping[str, Values]) -> "Frame":
        """A view with some more columns, or with other values in some."""
        names = [*self.names, *(name for name in columns if name not in self)]
        return replace(self, names=names, read=self.__getitem__, _columns=dict(columns))

    def in_float64(self) -> "Frame":
        return replace(self, read=lambda name: widened(self[name]), _columns={})

    def flavor(self, keys: Collection[str]) -> Flavor:
        types = {key: self.native_type(key) for key in keys} if self.native_type else {}
        return Flavor(self.library, types, tuple(filter(self.is_unordered, keys)))


def as_frame(data: Any) -> Frame:
    """Wrap whatever the caller passed, without copying or changing it."""
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return from_table(data if isinstance(data, pa.Table) else pa.table(data), "pyarrow")
    if nw.dependencies.is_pandas_dataframe(data):
        return _from_pandas(data)
    if nw.dependencies.is_polars_dataframe(data):
        return _from_polars(data)
    raise RegressError(
        "`data` must be a pandas, Polars or PyArrow frame, a dict of columns or a path, "
        f"not {type(data).__name__}."
    )


def from_table(table: pa.Table, library: str) -> Frame:
    ranked = cache(partial(pandas_categories, table.schema))  # slow to parse, if the table is wide

    def read(name: str) -> Values:
        column = table[name]
        if periods := PandasType.of(table.field(name)):
            return periods.as_category(column)
        is_ranked = pa.types.is_dictionary(column.type) and name in ranked()
        return _with_meaningful_order(column) if is_ranked else from_arrow(column)

    def native_type(name: str) -> pa.DataType:
        periods = PandasType.of(table.field(name))
        return (periods.as_category(table[name]) if periods else table[name]).type

    return Frame(
        table.column_names,
        table.num_rows,
        read,
        library,
        native_type if library == "pyarrow" else None,
        is_unordered=lambda name: name in unordered_categories(table.schema),
        read_matrix=partial(wide.from_table, table),
    )


def pandas_categories(schema: pa.Schema) -> set[str]:
    described = (schema.pandas_metadata or {}).get("columns", [])
    return {
        entry.get("field_name") for entry in described if entry.get("pandas_type") == "categorical"
    }


def unordered_categories(schema: pa.Schema) -> set[str]:
    """Those from pandas that were never given an order."""
    return pandas_categories(schema) & {
        field.name
        for field in schema
        if pa.types.is_dictionary(field.type) and not (field.type.ordered or PandasType.of(field))
    }


def _is_unordered(series: Any) -> bool:
    """A category of numbers, dates or Periods needs no order of its own if it lists them rising."""
    kind: Any = getattr(series, "dtype", None)
    if getattr(kind, "name", "") != "category" or kind.ordered:
        return False
    listed = kind.categories  # which Dask leaves empty until it has seen the rows
    return listed.empty or listed.inferred_type == "string" or not listed.is_monotonic_increasing


def _with_meaningful_order(column: Values) -> Values:
    """Mark a pandas category or a Polars enum as ordered; other dictionaries list values as met."""
    if not (isinstance(column, pa.ChunkedArray) and pa.types.is_dictionary(column.type)):
        return column
    chunks = [
        pa.DictionaryArray.from_arrays(chunk.indices, chunk.dictionary, ordered=True, safe=False)
        for chunk in column.chunks
    ]
    return pa.chunked_array(chunks) if chunks else column


def _from_series(name: str, series: Any) -> Values:
    if isinstance(series.dtype, np.dtype):
        return from_sequence(name, series.to_numpy())
    if series.dtype.name.startswith("Sparse"):
        return from_sequence(name, np.asarray(series))
    if series.dtype.name.startswith(_LABELLED):
        series = series.astype("category")
    if series.dtype.name != "category":
        return from_sequence(name, series)
    categorical = series.array
    labels = categorical.categories
    if labels.dtype.name.startswith(_LABELLED):
        labels = labels.astype(str)
    codes = pa.array(categorical.codes, mask=categorical.codes < 0)
    levels = to_arrow(_from_series(name, labels)).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, levels, ordered=True)])


def _from_pandas(data: Any) -> Frame:
    names = list(map(str, data.columns.tolist()))
    position = dict(zip(names, range(len(names)), strict=True))
    levels = [name for name in data.index.names if isinstance(name, str) and name not in position]

    def series(name: str) -> Any:
        return (
            data.iloc[:, position[name]] if name in position else data.index.get_level_values(name)
        )

    def read(name: str) -> Values:
        if name in position and hasattr(data, "_get_column_array"):  # a Series is slow to make
            values = data._get_column_array(position[name])
            if type(values) is np.ndarray and values.dtype.kind in "biuf":
                return from_sequence(name, values)
        return _from_series(name, series(name))

    def read_matrix(wanted: Sequence[str]) -> np.ndarray | None:
        places = np.array([position.get(name, -1) for name in wanted])
        return wide.from_pandas(data, places) if places.min() >= 0 else None

    return Frame(
        names + levels,
        len(data),
        read=read,
        native_type=lambda name: series(name).dtype,
        index=data.index,
        index_levels=levels,
        is_unordered=lambda name: _is_unordered(series(name)),
        note_on_names=SEVERAL_LEVELS * (data.columns.nlevels > 1),
        read_matrix=read_matrix,
    )


def _from_polars_series(name: str, series: Any) -> Values:
    polars = nw.dependencies.get_polars()
    if series.dtype != polars.Object:  # of which Arrow would get the addresses
        with suppress(pa.ArrowException):
            newest = polars.CompatLevel.newest()  # leaves text as it is held
            parts = [part.to_arrow(compat_level=newest) for part in series.get_chunks()]
            read = _with_meaningful_order if series.dtype == polars.Enum else from_arrow
            return read(pa.chunked_array(parts))
    raise RegressError(f"Column {name!r} has the type {series.dtype}, which no model can use.")


def _from_polars(data: Any) -> Frame:
    def read(name: str) -> Values:
        return _from_polars_series(name, data[name])

    return Frame(
        data.columns,
        data.height,
        read,
        "polars",
        lambda name: data[name].dtype,
        read_matrix=partial(wide.from_polars, data),
    )


def as_column(name: str, given: Any) -> Values:
    """One column, from any library's array or series, or from a list."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        return from_arrow(given)
    if nw.dependencies.is_pandas_series(given) or nw.dependencies.is_pandas_index(given):
        return _from_series(name, given)
    if nw.dependencies.is_polars_series(given):
        return _from_polars_series(name, given)
    if type(given).__module__.startswith("pandas") and getattr(given, "ndim", 0) == 1:
        import pandas as pd

        return _from_series(name, pd.Series(given))
    if hasattr(given, "__dlpack__"):
        given = as_array(given)
    if getattr(given, "ndim", 1) != 1 or isinstance(given, str) or not isinstance(given, Iterable):
        raise RegressError(f"{name!r} must be one-dimensional, with a value for each row.")
    return given if is_on_device(given) else from_sequence(name, given)


def _from_mapping(data: Mapping[Any, Any]) -> Frame:
    columns = {str(name): column for name, column in data.items()}
    lengths = {
        name: len(c)
        for name, c in columns.items()
        if getattr(c, "ndim", 1) and isinstance(c, Sized)
    }
    if columns and not lengths:
        raise RegressError("Each column must be a list or an array, with a value for each row.")
    first = next(iter(lengths), "")
    for name, length in lengths.items():
        if length != lengths[first]:
            raise RegressError(
                f"Column {name!r} has {length:,} rows, but {first!r} has {lengths[first]:,}."
            )
    others = (name for name, c in columns.items() if not isinstance(c, np.ndarray))
    indexed = [name for name in others if nw.dependencies.is_pandas_series(columns[name])]
    for name in indexed[1:]:
        if not columns[name].index.equals(columns[indexed[0]].index):
            raise RegressError(
                f"Columns {indexed[0]!r} and {name!r} have different indexes. Match their rows by "
                "label with pandas.DataFrame(data), or by position with to_numpy()."
            )
    return Frame(
        list(columns),
        lengths.get(first, 0),
        lambda name: as_column(name, columns[name]),
        is_unordered=lambda name: _is_unordered(columns[name]),
        read_matrix=lambda names: wide.from_arrays([columns[name] for name in names]),
    )
