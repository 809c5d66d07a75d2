"""CSV and its relatives. PyArrow parses them; `csv` reads the first lines and locates faults."""

import csv
import io
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from gpu_regress.data.files.cells import Cells
from gpu_regress.data.files.header import HEAD_LINES, Record, column_names, find_header
from gpu_regress.data.files.listing import COMPRESSED
from gpu_regress.data.files.numbers import MISSING, Notation, cast_all, count, marks_shown, matches
from gpu_regress.data.files.reader import Chunk, Column, Reader, Request
from gpu_regress.errors import RegressError

_SEPARATORS = "\t;|,"  # a comma also occurs inside numbers, so it loses a tie
_BLOCK_BYTES, _HEAD_CHARACTERS = 2**20, 2**17
_COMPRESSION_RATIO = 10  # a high guess: too high only costs a pass to count the rows
_INDEX = "index"  # for the unnamed first column in which pandas and R write row labels
_END = "\uffff"  # a line added after the last: an open quote swallows it
csv.field_size_limit(2**31 - 1)


def _records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    reader, line = csv.reader(lines, delimiter=separator), 1
    for cells in reader:
        if "".join(cells).strip():
            yield Record(line, cells)
        line = reader.line_num + 1


class DelimitedReader(Reader):
    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        suffix = self.path.suffix.lower()
        try:
            if suffix == ".zip":
                with zipfile.ZipFile(self.path) as archive:
                    inside = [n for n in archive.namelist() if "__MACOSX" not in n and n[-1] != "/"]
                    if len(inside) != 1:
                        raise RegressError(f"{self.label} must hold one file, not {len(inside)}.")
                    with archive.open(inside[0]) as stream:
                        yield stream
            else:
                with (lzma.open if suffix == ".xz" else pa.input_stream)(self.path) as stream:
                    yield stream
        except (zipfile.BadZipFile, lzma.LZMAError, zlib.error) as error:
            raise self._unreadable(error) from None

    def _lines(self) -> Iterator[str]:
        with self._bytes() as stream:
            lines = io.TextIOWrapper(stream, self.options.encoding, newline="")
            first = lines.readline().removeprefix("\ufeff")
            if "\0" in first:
                raise UnicodeError
            yield from chain([first], lines)

    def _open(self, hints: Collection[str]) -> None:
        options = self.options
        head, is_whole = _head(self._lines(), options.header_line or 0)
        text = "".join(head)
        candidates = options.separator or [each for each in _SEPARATORS if each in text] or ","
        tables = {each: list(_records(head, each)) for each in candidates}
        found = {
            each: find_header(records, hints, options.header_line)
            for each, records in tables.items()
            if records
        }
        if not found:
            raise RegressError(f"{self.label} is empty.")
        self._separator = max(found, key=lambda each: found[each][0])
        header, *rows = tables[self._separator][found[self._separator][1] :]
        if len(header.cells) == 1 and options.separator is None:
            self._separator = ";" if any("," in row.cells[0] for row in rows) else ","
        self._skipped = rows[0].line - 1 if rows else len(head)
        self._header_line = header.line
        names = _fit_to_rows(column_names(header), [row.cells for row in rows])
        if not names[0] and _INDEX not in map(str.casefold, names):
            names[0], self.index_names = _INDEX, [_INDEX]
        self._own_names = names
        self._head = [row.cells for row in rows if len(row.cells) == len(self._own_names)]
        self._marks = marks_shown(chain.from_iterable(self._head))
        self._is_compressed = self.path.suffix.lower() in COMPRESSED
        self._line_bytes = len(text) / len(head)
        self._least_block = max(
            2**16, 4 * max(map(len, head)), 4 * sum(map(len, head[: self._skipped]))
        )
        size = self.path.stat().st_size * (_COMPRESSION_RATIO if self._is_compressed else 1)
        self.estimated_rows = len(rows) if is_whole else int(size / self._line_bytes)

    def _sample(self, place: int) -> Sequence[str] | None:
        text = [row[place] for row in self._head]
        return None if marks_shown(text) else text

    def shows_fractions(self, name: str) -> bool:
        at = self.names.place(name)
        return at < len(self._own_names) and bool(marks_shown(row[at] for row in self._head))

    def _notation(self, place: int) -> Notation:
        if self.options.decimal:
            return Notation(self.options.decimal, grouped=True)
        own = marks_shown(row[place] for row in self._head)
        marks = own or self._marks
        if len(marks) == 1:
            return Notation(min(marks))
        return Notation(assumed=None if self._separator == ";" or marks else ".")

    def _body(self) -> Iterator[Record]:
        records = _records(chain(self._lines(), [_END]), self._separator)
        return (record for record in records if record.line > self._header_line)

    def describe(self, row: int) -> str:
        return f"{self.label}, line {next(islice(self._body(), row, None)).line}"

    def _check_lines(self) -> None:
        """Raise for the first line that does not fit the header."""
        for line, cells in self._body():
            if cells == [_END]:
                return
            if cells[-1].endswith(_END):
                raise RegressError(f"{self.label}, line {line}: a quote opens and never closes.")
            if len(cells) != len(self._own_names):
                raise RegressError(
                    f"{self.label}, line {line} has {len(cells)} fields, but the header has "
                    f"{len(self._own_names)}, separated by {self._separator!r}: "
                    f"{self._separator.join(cells)[:80]!r}. Correct or remove the line."
                )

    def _read_options(self, block_bytes: float, threads: bool) -> arrow_csv.ReadOptions:
        return arrow_csv.ReadOptions(
            use_threads=threads,
            block_size=max(int(block_bytes), self._least_block),
            skip_rows=self._skipped,
            column_names=list(map(str, range(len(self._own_names)))),
            encoding=self.options.encoding,
        )

    def _read(
        self, places: dict[str, int], request: Request, part: range | None
    ) -> Iterator[Chunk]:
        if next(self._body()).cells == [_END]:
            return
        notations = {name: self._notation(at) for name, at in places.items()}
        whole = None if request.n_rows else self._read_if_regular(places, notations, request)
        yield from [whole] if whole else self._read_carefully(places, notations, request)

    def _read_if_regular(
        self, places: dict[str, int], notations: dict[str, Notation], request: Request
    ) -> Chunk | None:
        """The quick way: numbers are parsed as they are read, and other columns are skipped."""
        marks = {
            name: notations[name].mark or notations[name].assumed
            for name, at in places.items()
            if name in request.numeric and self._starts_with_numbers(at, notations[name])
        }
        mark = "," if "," in marks.values() else "."
        types = {str(at): pa.float64() for name, at in places.items() if marks.get(name) == mark}
        types |= {str(at): pa.string() for name, at in places.items() if marks.get(name) != mark}
        last = str(len(self._own_names) - 1)
        if not types or self._ends_with_quotes():
            types.setdefault(last, pa.binary())
        broken = any("\n" in cell or "\r" in cell for row in self._head for cell in row)
        try:
            with self._bytes() as stream:
                table = arrow_csv.read_csv(
                    stream,
                    self._read_options(_BLOCK_BYTES, request.threads),
                    arrow_csv.ParseOptions(delimiter=self._separator, newlines_in_values=broken),
                    arrow_csv.ConvertOptions(
                        column_types=types,
                        include_columns=list(types),
                        null_values=[*MISSING, *map(str.lower, MISSING), *map(str.upper, MISSING)],
                        decimal_point=mark,
                    ),
                )
        except pa.ArrowInvalid:
            return None
        if len(_blank_rows(table)):  # only the other columns can tell if these rows are empty
            return None
        if last in types:
            self._check_last_cell(table[last])
        columns: dict[str, Column] = {name: table[str(at)] for name, at in places.items()}
        for name, column in columns.items():
            if types[str(places[name])] != pa.float64():
                columns[name] = Cells.of(
                    column, notations[name], guarded=True, threads=request.threads
                )
        return Chunk(self, 0, table.num_rows, columns)

    def _starts_with_numbers(self, place: int, notation: Notation) -> bool:
        text = pa.array([row[place].strip() for row in self._head], pa.string())
        return _as_numbers(text, notation) is not None

    def _ends_with_quotes(self) -> bool:
        """Arrow notices an open quote, except in the last blocks."""
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - 2 * max(_BLOCK_BYTES, self._least_block), 0))
            return self._is_compressed or b'"' in file.read()

    def _check_last_cell(self, column: pa.Array) -> None:
        if column.type != pa.float64() and count(matches(column[-1:], r"[\r\n]")):
            self._check_lines()

    def _read_carefully(
        self, places: dict[str, int], notations: dict[str, Notation], request: Request
    ) -> Iterator[Chunk]:
        def skip_if_blank(row: Any) -> str:
            return "error" if row.text.replace(self._separator, "").strip() else "skip"

        block = min((request.n_rows or 2**20) * self._line_bytes, 4 * _BLOCK_BYTES)
        read = self._read_options(block, threads=False)
        parse = arrow_csv.ParseOptions(
            delimiter=self._separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
        )
        convert = arrow_csv.ConvertOptions(column_types=dict.fromkeys(read.column_names, "binary"))
        first_row, batch = 0, None
        try:
            with self._bytes() as stream:
                for batch in arrow_csv.open_csv(stream, read, parse, convert):
                    table = pa.table(batch)
                    if len(blank := _blank_rows(table)):
                        table = table.take(np.delete(np.arange(len(table)), blank))
                    chunk = Chunk(self, first_row, len(table))
                    for name, at in places.items():
                        text, notation = table[at].cast(pa.string()), notations[name]
                        parsed = _as_numbers(text, notation) if name in request.numeric else None
                        chunk.columns[name] = (
                            Cells.of(text, notation, guarded=True) if parsed is None else parsed
                        )
                    yield chunk
                    first_row += len(table)
        except pa.ArrowInvalid:
            self._check_lines()
            raise
        if batch is not None:
            self._check_last_cell(batch.columns[-1])


def _head(lines: Iterator[str], n_skipped: int) -> tuple[list[str], bool]:
    """The first lines, fewer if they are long, and whether they are all."""
    head, size = list(islice(lines, n_skipped)), 0
    for at, line in enumerate(lines, 1):
        head.append(line)
        size += len(line)
        if at == HEAD_LINES or (size > _HEAD_CHARACTERS and at > HEAD_LINES // 10):
            return head, False
    return head, True


def _fit_to_rows(names: list[str], rows: list[list[str]]) -> list[str]:
    """Allow for a separator that ends the header but not the rows, or the other way round."""
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(names)
    spare = chain(names[width:], *(row[len(names) :] for row in rows))
    return names if any(map(str.strip, spare)) else (names + [""] * width)[:width]


def _as_numbers(text: pa.Array, notation: Notation) -> pa.Array | None:
    """Plain numbers and missing values, or `None` if there is anything else."""
    mark = notation.mark or notation.assumed
    if mark is None:
        return None
    text = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return cast_all(text, pa.float64())


def _blank_rows(table: pa.Table) -> np.ndarray:
    """The rows that have nothing in any of these columns."""
    rows = None
    for column in sorted(table.columns, key=lambda column: column.type != pa.float64()):
        column = column if rows is None else column.take(rows)
        blank = column.is_null() if column.type == pa.float64() else matches(column, r"^\s*$")
        found = pc.indices_nonzero(blank).to_numpy() if count(blank) else np.empty(0, int)
        rows = found if rows is None else rows[found]
        if len(rows) == 0:
            break
    assert rows is not None
    return rows
