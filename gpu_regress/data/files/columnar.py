"""Parquet and Arrow IPC files, whose types and text are taken as they are."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_regress.data.files.cells import TEXT
from gpu_regress.data.files.header import HEAD_LINES
from gpu_regress.data.files.reader import Chunk, Reader, Request
from gpu_regress.data.frames import SEVERAL_LEVELS, pandas_categories, unordered_categories
from gpu_regress.data.periods import PandasType
from gpu_regress.data.values import is_text

_ROWS_BETWEEN_SIGNALS = 2**23  # Arrow does not look for Ctrl-C while it reads
_NO_PART = range(0)


def _usual_type(kind: pa.DataType, is_pandas_category: bool) -> pa.DataType:
    """A dictionary is ordered only if its order means something."""
    if not pa.types.is_dictionary(kind):
        return TEXT if kind == pa.string_view() else kind
    ordered = kind.ordered or is_pandas_category
    if is_text(kind.value_type):
        return pa.dictionary(pa.int32(), TEXT, True) if ordered else TEXT
    return pa.dictionary(pa.int32(), kind.value_type, ordered)


def _recast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if column.type == kind or not pa.types.is_dictionary(column.type):
        return column.cast(kind)
    chunks = []
    for chunk in column.chunks:
        if kind == TEXT:
            chunks.append(chunk.dictionary.cast(TEXT).take(chunk.indices))
        else:
            parts = chunk.indices.cast(pa.int32()), chunk.dictionary.cast(kind.value_type)
            chunks.append(pa.DictionaryArray.from_arrays(*parts, ordered=kind.ordered))
    return pa.chunked_array(chunks, kind)


class Columnar(Reader):
    is_typed = True

    def _adopt(self, schema: pa.Schema) -> None:
        from_pandas = schema.pandas_metadata or {}
        self.index_names = [n for n in from_pandas.get("index_columns", []) if isinstance(n, str)]
        ranked = pandas_categories(schema)
        self._types = [_usual_type(field.type, field.name in ranked) for field in schema]
        self._own_names = schema.names
        self._periods = {
            at: kind for at, field in enumerate(schema) if (kind := PandasType.of(field))
        }
        for at in self._periods:
            self._types[at] = pa.dictionary(pa.int32(), TEXT, True)
        self._levels: dict[int, dict[str, Any]] = {}
        self.unordered = unordered_categories(schema)
        self.header_note = SEVERAL_LEVELS * (len(from_pandas.get("column_indexes", [])) > 1)

    def levels(self, name: str) -> dict[str, Any]:
        at = self.names.place(name)
        if at not in self._periods:
            return {}
        if at not in self._levels:
            found: dict[str, Any] = {}
            own = self._own_names[at]
            with self._naming_failures():
                for table in map(pa.table, self._tables([own], Request([own]), None)):
                    found |= self._periods[at].sort_keys(table[own])
            self._levels[at] = found
        return self._levels[at]

    def _column(self, table: pa.Table, place: int) -> pa.ChunkedArray:
        column = table[self._own_names[place]]
        if place in self._periods:
            return self._periods[place].as_category(column)
        return _recast(column, self._types[place])

    def _tables(
        self, names: list[str], request: Request, part: range | None
    ) -> Iterable[pa.Table | pa.RecordBatch]:
        raise NotImplementedError

    def _sample(self, place: int) -> Sequence[str] | None:
        if not is_text(self._types[place]):
            return None
        name = self._own_names[place]
        chunk = next(self.chunks(Request([name], n_rows=HEAD_LINES)), None)
        return pa.chunked_array(chunk.columns[name]).drop_null().to_pylist() if chunk else []

    def samples(self, request: Request) -> Iterator[Chunk]:
        return self.chunks(request, _NO_PART)

    def _read(
        self, places: dict[str, int], request: Request, part: range | None
    ) -> Iterator[Chunk]:
        if part == _NO_PART:
            empty = {name: pa.chunked_array([], self._types[at]) for name, at in places.items()}
            yield Chunk(self, 0, self.estimated_rows, empty)
            return
        first_row = self.first_row(part)
        wanted = list(dict.fromkeys(self._own_names[at] for at in places.values()))
        for table in map(pa.table, self._tables(wanted, request, part)):
            columns = {name: self._column(table, at) for name, at in places.items()}
            yield Chunk(self, first_row, table.num_rows, columns)
            first_row += table.num_rows


class ParquetReader(Columnar):
    def _open(self, hints: Collection[str]) -> None:
        with pq.ParquetFile(self.path) as file:
            self._adopt(file.schema_arrow)
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
        self._starts = [0, *accumulate(sizes)]
        self.estimated_rows = self._starts[-1]

    def first_row(self, part: range | None) -> int:
        return self._starts[part.start] if part else 0

    def parts(self, n_rows: int) -> Sequence[range]:
        parts, first = [], 0
        for end in range(1, len(self._starts)):
            if end == len(self._starts) - 1 or self._starts[end + 1] - self._starts[first] > n_rows:
                parts.append(range(first, end))
                first = end
        return parts

    def _tables(self, names: list[str], request: Request, part: range | None) -> Iterator[pa.Table]:
        options = {"pre_buffer": False, "page_checksum_verification": True}
        with pq.ParquetFile(self.path, buffer_size=2**18, **options) as file:
            for groups in [part] if part else self.parts(request.n_rows or _ROWS_BETWEEN_SIGNALS):
                yield from file.iter_batches(
                    request.n_rows or _ROWS_BETWEEN_SIGNALS, groups, names, request.threads
                )


class ArrowReader(Columnar):
    def _batches(self, names: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        """An empty batch that shows the schema, and then the file's own."""
        places = [self._own_names.index(name) for name in names or ()]
        options = pa.ipc.IpcReadOptions(included_fields=places)
        with pa.OSFile(str(self.path)) as file:
            is_stream = file.read_at(6, 0) != b"ARROW1"
            file.seek(0)
            reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)
            yield pa.RecordBatch.from_pylist([], reader.schema)
            if is_stream:
                yield from reader
            else:
                yield from map(reader.get_batch, range(reader.num_record_batches))

    def _open(self, hints: Collection[str]) -> None:
        self._adopt(next(self._batches()).schema)
        self.estimated_rows = sum(map(len, self._batches(list(self._own_names[:1]))))

    def _tables(self, names: list[str], request: Request, part: range | None) -> Iterator[pa.Table]:
        for batch in self._batches(names):
            batch.validate(full=True)  # nothing else checks the offsets in a damaged file
            step = request.n_rows or _ROWS_BETWEEN_SIGNALS
            yield from (batch[start : start + step] for start in range(0, len(batch), step))
