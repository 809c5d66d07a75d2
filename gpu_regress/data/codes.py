"""Turning a column of labels into integers that sort as the labels do, a missing one last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Array, Backend, backend_of, is_on_device
from gpu_regress.data.stretches import extremes
from gpu_regress.data.values import Values, is_arrow, to_arrow
from gpu_regress.errors import RegressError

_EXACT_IN_FLOAT64 = 2**53
_PARALLEL_ROWS = 200_000
_SAMPLED_ROWS = 2**14


@dataclass(frozen=True)
class Codes:
    """A code `values[row] - low` for each row, in `range(size)`. Not every code need occur."""

    values: Array
    low: int
    size: int
    labels: Callable[[np.ndarray], list[pa.Array]]  # of some codes, for each key column

    def from_zero(self, dtype: type = np.int64) -> Array:
        values = self.values.astype(np.int64) - self.low if self.low else self.values
        return values.astype(dtype, copy=False)


def is_dense(size: int, n_rows: int) -> bool:
    """Whether a table with an entry for each code costs less than hashing the rows."""
    return size <= max(n_rows, 2**16)


def encode(name: str, values: Values, backend: Backend) -> Codes:
    """Code one column. `backend` lends its threads; device columns are coded where they are."""
    if is_arrow(values) and pa.types.is_integer(values.type) and values.null_count == 0:
        values = values.to_numpy()
    if not is_arrow(values) and values.dtype.kind in "biu" and len(values):
        (low, high), dtype = extremes(backend, values), values.dtype
        if is_dense(high - low + 1, len(values)) and max(-low, high) < _EXACT_IN_FLOAT64:
            return Codes(
                values, low, high - low + 1, lambda at: [pa.array((at + low).astype(dtype))]
            )
    if is_on_device(values) or _hardly_repeats(values):
        return _encode_by_sorting(values)
    column = to_arrow(values)
    try:
        return _encode_by_hashing(column, backend)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise RegressError(
            f"Column {name!r} holds values of type {column.type}, which cannot label rows."
        ) from None


def _hardly_repeats(values: Values) -> bool:
    """Whether these are numbers, such as timestamps, with too many distinct values to hash."""
    if is_arrow(values) or len(values) < _PARALLEL_ROWS or values.dtype.itemsize < 4:
        return False
    sample = values[np.random.default_rng(0).choice(len(values), _SAMPLED_ROWS, replace=False)]
    return len(np.unique(sample)) > 0.98 * _SAMPLED_ROWS


def _encode_by_sorting(values: Array) -> Codes:
    backend = backend_of(values)
    xp = backend.xp
    if values.dtype.kind == "f":  # a sort by bits would put a NaN with a minus sign first
        values = xp.where(values == values, values, values.dtype.type(np.nan))
    order = xp.argsort(values)
    ranked = values[order] + values.dtype.type(0)  # adding 0 turns -0.0 into 0.0
    present, opens = ranked == ranked, xp.ones(len(values), bool)
    opens[1:] = (ranked[1:] != ranked[:-1]) & present[:-1]
    codes, distinct = xp.empty(len(values), np.int64), ranked[opens & present]
    codes[order] = xp.cumsum(opens) - 1
    labels = pa.array(backend.to_host(distinct))
    labels = pa.concat_arrays([labels, pa.nulls(1, labels.type)])
    return Codes(codes, 0, len(labels), lambda at: [labels.take(at)])


def _hash(column: pa.ChunkedArray) -> list[tuple[pa.Array, pa.Array]]:
    """Distinct values, and each row's index among them, for each chunk that has its own."""
    if not pa.types.is_dictionary(column.type):
        column = pc.dictionary_encode(column)
    pieces: list[tuple[pa.Array, list[pa.Array]]] = []
    for chunk in column.chunks:
        if not (pieces and chunk.dictionary.equals(pieces[-1][0])):
            pieces.append((chunk.dictionary, []))
        pieces[-1][1].append(chunk.indices)
    return [(distinct, pa.chunked_array(indices)) for distinct, indices in pieces]


def _comparable(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    """In a type that Arrow can sort, with one spelling of zero and of a missing value."""
    if labels.type == pa.string_view():
        return labels.cast(pa.large_string())
    if pa.types.is_floating(labels.type):
        kind, labels = labels.type, labels.cast(pa.float64())
        labels = pc.if_else(pc.is_nan(labels), None, pc.add(labels, 0.0))
        return labels if kind == pa.float16() else labels.cast(kind)
    return labels.cast(pa.string()) if pa.types.is_null(labels.type) else labels


def _encode_by_hashing(column: pa.ChunkedArray, backend: Backend) -> Codes:
    is_dictionary = pa.types.is_dictionary(column.type)
    if column.type in (pa.float16(), pa.null()):
        column = _comparable(column)
    n_parts = backend.threads if len(column) >= _PARALLEL_ROWS else 1
    cuts = np.linspace(0, len(column), n_parts + 1).astype(int)
    hashed = backend.map(_hash, [column[start:stop] for start, stop in pairwise(cuts)])
    pieces = [piece for part in hashed for piece in part]

    value_type = column.type.value_type if is_dictionary else column.type
    found = _comparable(pa.chunked_array([distinct for distinct, _ in pieces], value_type))
    labels = pc.unique(found).drop_null()
    ordered = is_dictionary and column.type.ordered
    if not ordered:
        labels = labels.sort()
    missing = len(labels)
    code_of_found = pc.index_in(found, labels).fill_null(missing).to_numpy()
    codes = np.empty(len(column), np.int32)
    first_found = np.cumsum([0] + [len(distinct) for distinct, _ in pieces])
    first_row = np.cumsum([0] + [len(indices) for _, indices in pieces])

    def translate(at: int) -> None:
        lookup = pa.array(code_of_found[first_found[at] : first_found[at + 1]])
        translated = lookup.take(pieces[at][1]).fill_null(missing)
        codes[first_row[at] : first_row[at + 1]] = translated.to_numpy()

    backend.map(translate, range(len(pieces)))

    def label(at: np.ndarray) -> list[pa.Array]:
        indices = pa.array(at, pa.int32(), mask=at == missing)
        if ordered:  # results from several partitions are sorted again, by this order
            return [pa.DictionaryArray.from_arrays(indices, labels, ordered=True)]
        return [labels.take(indices)]

    return Codes(codes, 0, missing + 1, label)


def combine(first: Codes, second: Codes, backend: Backend) -> Codes:
    """Codes for pairs of labels, sorted by the first and then by the second."""
    home = backend_of(first.values)
    pairs = first.from_zero() * second.size + home.to_device(second.from_zero())
    inner = encode("", pairs, backend)

    def labels(at: np.ndarray) -> list[pa.Array]:
        major, minor = np.divmod(inner.labels(at)[0].to_numpy(), second.size)
        return first.labels(major) + second.labels(minor)

    return Codes(inner.values, inner.low, inner.size, labels)


def encode_together(names: Sequence[str], columns: Sequence[Values], backend: Backend) -> Codes:
    """Code the rows of several key columns."""
    codes = encode(names[0], columns[0], backend)
    for name, column in zip(names[1:], columns[1:], strict=True):
        codes = combine(codes, encode(name, column, backend), backend)
    return codes
