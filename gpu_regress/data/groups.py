"""From key columns to groups of neighbouring rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Array, Backend, to_host
from gpu_regress.data.codes import Codes, encode_together
from gpu_regress.data.sorting import count_rows, edges_of, group_of_rows, sort_rows
from gpu_regress.data.values import Values, is_arrow
from gpu_regress.data.variables import Variables

INPUT_ROW = "\0input row"
_PROBED_ROWS = 2048
_COMPARED_ROWS = 2**18  # at a time, so that the comparison's result stays in the cache


@dataclass(frozen=True)
class Groups:
    """Rows in which stored group g is `offsets[g]` to `offsets[g + 1]`."""

    variables: Variables
    offsets: Array
    keys: pa.Table | None  # sorted; `None` for a stack, whose groups are numbered from 0
    order: Array | None = None  # the stored group of each key; `None` if they are in key order
    size: int | None = None  # of each group of a stack

    def __len__(self) -> int:
        return len(self.offsets) - 1


def group_rows(
    variables: Variables, keys: Mapping[str, Values], backend: Backend, track_rows: bool = False
) -> Groups:
    """Group the rows, copying them only if some key's rows are not already together.

    With `track_rows`, rows that are moved carry their old number as the variable `INPUT_ROW`.
    """
    xp, n_rows = backend.xp, variables.n_rows
    if not keys:
        return Groups(variables, xp.asarray([0, n_rows], np.int64), pa.table({}))
    names, columns = list(keys), list(keys.values())
    if _has_runs(columns, backend):
        offsets = _run_offsets(columns, backend)
        heads = [take_rows(column, offsets[:-1], backend) for column in columns]
        if len(heads) == 1 and not is_arrow(heads[0]) and _rises(heads[0]):
            labels = to_host(heads[0])
            labels = labels + labels.dtype.type(0)  # adding 0 turns -0.0 into 0.0
            return Groups(variables, offsets, pa.table({names[0]: labels}))
        codes = _on(backend, encode_together(names, heads, backend))
        counts = count_rows(codes, backend)
        if int(counts.max()) == 1:
            values = codes.from_zero()
            order = None if _rises(values) else xp.argsort(values)
            return Groups(variables, offsets, _labels(names, codes, counts, backend), order)
        codes = replace(codes, values=codes.values[group_of_rows(offsets, backend)])
    else:
        codes = _on(backend, encode_together(names, columns, backend))
    if track_rows:
        variables = variables.including(INPUT_ROW, xp.arange(n_rows))
    variables, counts = sort_rows(variables, codes, backend)
    offsets = edges_of(counts[counts > 0], backend)
    return Groups(variables, offsets, _labels(names, codes, counts, backend))


def are_together(name: str, key: Values, backend: Backend) -> bool:
    """Whether `group_rows` would leave the rows where they are."""
    if not _has_runs([key], backend):
        return False
    heads = take_rows(key, _run_offsets([key], backend)[:-1], backend)
    codes = _on(backend, encode_together([name], [heads], backend))
    return int(count_rows(codes, backend).max()) == 1


def _on(backend: Backend, codes: Codes) -> Codes:
    return replace(codes, values=backend.to_device(codes.values))


def _rises(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all() & (values[0] == values[0]))


def _labels(names: list[str], codes: Codes, counts: Array, backend: Backend) -> pa.Table:
    return pa.table(codes.labels(backend.to_host(backend.xp.flatnonzero(counts))), names=names)


def _changes(column: Values, start: int, stop: int) -> Array:
    """Whether each of some rows differs from the row after it."""
    this, following = column[start:stop], column[start + 1 : stop + 1]
    if not (is_arrow(this) and is_arrow(following)):
        differs = this != following
        if column.dtype.kind == "f":
            differs &= (this == this) | (following == following)
        return differs
    if is_arrow(column) and pa.types.is_dictionary(column.type) and column.num_chunks == 1:
        return _changes(pa.chunked_array([column.chunk(0).indices]), start, stop)
    try:
        differs = pc.not_equal(this, following)
    except pa.ArrowNotImplementedError:  # encoding the keys will say whether they are usable
        return np.ones(stop - start, bool)
    if differs.null_count:
        differs = pc.coalesce(differs, pc.xor(this.is_null(), following.is_null()))
    return differs.to_numpy()


def _any_changes(columns: list[Values], start: int, stop: int, backend: Backend) -> Array:
    differs = backend.to_device(_changes(columns[0], start, stop))
    for column in columns[1:]:
        differs = differs | backend.to_device(_changes(column, start, stop))
    return differs


def _has_runs(columns: list[Values], backend: Backend) -> bool:
    """Whether the first rows suggest that looking for runs of equal keys will pay."""
    probed = min(len(columns[0]) - 1, _PROBED_ROWS)
    return int(_any_changes(columns, 0, probed, backend).sum()) < 0.8 * probed


def _run_offsets(columns: list[Values], backend: Backend) -> Array:
    xp, n_rows = backend.xp, len(columns[0])
    step = n_rows if backend.sorts_quickly else _COMPARED_ROWS

    def run_starts(span: tuple[int, int]) -> Array:
        return xp.flatnonzero(_any_changes(columns, *span, backend)) + (span[0] + 1)

    starts = backend.map(run_starts, list(pairwise([*range(0, n_rows - 1, step), n_rows - 1])))
    return xp.concatenate([xp.zeros(1, np.int64), *starts, xp.full(1, n_rows, np.int64)])


def take_rows(column: Values, rows: Array, backend: Backend) -> Values:
    """Some rows, whose numbers rise."""
    if not is_arrow(column):
        return column[rows if isinstance(column, backend.xp.ndarray) else backend.to_host(rows)]
    rows = backend.to_host(rows)
    ends = np.cumsum([len(chunk) for chunk in column.chunks])
    parts = np.split(rows, np.searchsorted(rows, ends[:-1]))
    chunks = zip(column.chunks, parts, ends, strict=True)
    taken = [_take_from_chunk(chunk, part - (end - len(chunk))) for chunk, part, end in chunks]
    return pa.chunked_array(taken, column.type)


def _take_from_chunk(chunk: pa.Array, rows: np.ndarray) -> pa.Array:
    if chunk.type != pa.string_view():
        return chunk.take(rows)
    # Arrow cannot take from Polars' strings, but can from the 16-byte views that they consist of.
    valid, views, *text = chunk.buffers()
    fixed = pa.Array.from_buffers(pa.binary(16), len(chunk), [valid, views], offset=chunk.offset)
    return pa.Array.from_buffers(chunk.type, len(rows), fixed.take(rows).buffers() + text)
