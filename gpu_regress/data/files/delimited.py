"""CSV and its relatives. PyArrow parses them; `csv` reads the first lines and locates faults."""

import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, dropwhile, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from gpu_regress.data.files.cells import Cells
from gpu_regress.data.files.footer import Shape, left_out
from gpu_regress.data.files.header import Record, column_names, find_header
from gpu_regress.data.files.lines import (
    Utf8Stream,
    empty_lines_ending,
    first_lines,
    has_gap,
    records_and_gaps,
    records_of,
    separators_in,
)
from gpu_regress.data.files.listing import COMPRESSED
from gpu_regress.data.files.numbers import (
    MISSING,
    Notation,
    cast_all,
    count,
    marks_shown,
    matches,
    numeric_codes,
)
from gpu_regress.data.files.reader import Chunk, Column, Reader, Request
from gpu_regress.errors import RegressError

_SPELLINGS = [*MISSING, *map(str.lower, MISSING), *map(str.upper, MISSING)]
_BLOCK_BYTES = 2**20
_COMPRESSION_RATIO = 10  # a high guess: too high only costs a pass to count the rows
_INDEX = "index"  # for the unnamed first column in which pandas and R write row labels
_END = "\uffff"  # a line added after the last: an open quote swallows it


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

    @contextmanager
    def _table_bytes(self) -> Iterator[Any]:
        """The file up to the table's last line."""
        if self._last_line is None:
            with self._bytes() as stream:
                yield stream
        else:
            yield io.BufferedReader(Utf8Stream(self._lines()))

    def _lines(self) -> Iterator[str]:
        with self._bytes() as stream:
            lines = io.TextIOWrapper(stream, self.options.encoding, newline="")
            first = lines.readline().removeprefix("\ufeff")
            if "\0" in first:
                raise UnicodeError
            yield from islice(chain([first], lines), self._last_line)

    def _open(self, hints: Collection[str]) -> None:
        options = self.options
        self._last_line, self._end_is_known = options.last_line, options.last_line is not None
        head, is_whole = first_lines(self._lines(), options.header_line or 0)
        candidates = options.separator or separators_in(head)
        tables = {each: list(records_of(head, each)) for each in candidates}
        found = {
            each: find_header(records, hints, options.header_line)
            for each, records in tables.items()
            if records
        }
        if not found:
            raise RegressError(f"{self.label} is empty.")
        self._separator = max(found, key=lambda each: found[each][0])
        records, at = tables[self._separator], found[self._separator][1]
        header, *rows = records[at:]
        self._look_for_more_header(records, at)
        if len(header.cells) == 1 and options.separator is None and self._separator != " ":
            self._separator = ";" if any("," in row.cells[0] for row in rows) else ","
            rows = [row for row in records_of(head, self._separator) if row.line > header.line]
        self._skipped = rows[0].line - 1 if rows else len(head)
        self._header_line, self._shape = header.line, Shape(rows, options.na)
        if not self._end_is_known and has_gap(["".join(head[self._skipped :])], self._separator):
            self._find_end()
        self._end_is_known |= is_whole
        rows = [row for row in rows if row.line <= (self._last_line or row.line)]
        names = self._names_for(column_names(header), [row.cells for row in rows], head)
        if not names[0] and _INDEX not in map(str.casefold, names):
            names[0], self.index_names = _INDEX, [_INDEX]
        self._own_names = names
        self._head = [row.cells for row in rows if len(row.cells) == len(self._own_names)]
        self._marks = marks_shown(chain.from_iterable(self._head))
        self._is_compressed = self.path.suffix.lower() in COMPRESSED
        self._line_bytes = sum(map(len, head)) / len(head)
        self._least_block = max(
            2**16, 4 * max(map(len, head)), 4 * sum(map(len, head[: self._skipped]))
        )
        size = self.path.stat().st_size * (_COMPRESSION_RATIO if self._is_compressed else 1)
        self.estimated_rows = len(rows) if is_whole else int(size / self._line_bytes)

    def _names_for(self, names: list[str], rows: list[list[str]], head: list[str]) -> list[str]:
        """Allow for R's row names, and for a separator that ends only the header or the rows."""
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(names)
        spare = chain(names[width:], *(row[len(names) :] for row in rows))
        # R quotes the numbers of its rows, and may leave the last column empty.
        numbered = width == len(names) + 1 and re.match(r'"1".[^"]', head[self._skipped])
        if not (numbered or any(map(str.strip, spare))):
            return (names + [""] * width)[:width]
        if any(len(row) != len(names) + 1 for row in rows) or len({r[0] for r in rows}) < len(rows):
            return names
        if self._separator == "," and not head[self._skipped].startswith('"'):
            warnings.warn(  # the other reading is a decimal comma
                f"{self.label}: the header has one name fewer than the rows have fields, so the "
                "first field is taken for the row's name, as R writes it.",
                stacklevel=1,
            )
        return ["", *names]

    def _find_end(self) -> None:
        """Leave out what follows a blank line and is not more rows."""
        self._end_is_known = True
        with self._bytes() as stream:
            text = io.TextIOWrapper(stream, self.options.encoding)
            deque(islice(text, self._skipped), 0)
            blocks = iter(lambda: text.read(_BLOCK_BYTES) + text.readline(), "")
            if not has_gap(blocks, self._separator):
                return
        records = records_and_gaps(self._lines(), self._separator)
        later = dropwhile(lambda each: each[0].line <= self._skipped + 1, records)
        if first := self._shape.first_left_out(later):
            self._last_line, self.left_out = first.line - 1, left_out(self.label, first)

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
        records = records_of(chain(self._lines(), [_END]), self._separator)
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
                    f"{self._separator.join(cells)[:80]!r}. Correct or remove the line, or end "
                    "the table before it with --last-line."
                )

    def _read_options(self, block_bytes: float, threads: bool) -> arrow_csv.ReadOptions:
        return arrow_csv.ReadOptions(
            use_threads=threads,
            block_size=max(int(block_bytes), self._least_block),
            skip_rows=self._skipped,
            column_names=list(map(str, range(len(self._own_names)))),
            encoding=self.options.encoding if self._last_line is None else "utf-8",
        )

    def _read(
        self, places: dict[str, int], request: Request, part: range | None
    ) -> Iterator[Chunk]:
        if next(self._body()).cells == [_END]:
            return
        notations = {name: self._notation(at) for name, at in places.items()}
        whole = None if request.n_rows else self._read_if_regular(places, notations, request)
        if whole is None and not self._end_is_known:
            self._find_end()
            yield from self._read(places, request, part)
            return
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
        tail = self._tail()
        if not types or tail is None or b'"' in tail:  # Arrow overlooks an open quote there
            types.setdefault(last, pa.binary())
        broken = any("\n" in cell or "\r" in cell for row in self._head for cell in row)
        try:
            with self._table_bytes() as stream:
                table = arrow_csv.read_csv(
                    stream,
                    self._read_options(_BLOCK_BYTES, request.threads),
                    arrow_csv.ParseOptions(
                        delimiter=self._separator,
                        newlines_in_values=broken,
                        ignore_empty_lines=self._end_is_known,  # or else one may end the table
                    ),
                    arrow_csv.ConvertOptions(
                        column_types=types,
                        include_columns=list(types),
                        null_values=[*_SPELLINGS, *self._words],
                        decimal_point=mark,
                    ),
                )
        except pa.ArrowInvalid:
            return None
        n_empty = 0 if self._end_is_known or tail is None else empty_lines_ending(tail)
        if not np.array_equal(_blank_rows(table), np.arange(len(table) - n_empty, len(table))):
            return None  # only the other columns can tell if these rows are empty
        table = table[: len(table) - n_empty]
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
        return _as_numbers(text, notation, self._words) is not None

    @property
    def _words(self) -> list[str]:
        """The missing codes that would stop a column of numbers from being parsed."""
        return [code for code in self.options.na if not numeric_codes([code])]

    def _tail(self) -> bytes | None:
        """The table's last blocks, if they can be had without reading the rest."""
        if self._is_compressed or self._last_line is not None:
            return None
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - 2 * max(_BLOCK_BYTES, self._least_block), 0))
            return file.read()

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
            with self._table_bytes() as stream:
                for batch in arrow_csv.open_csv(stream, read, parse, convert):
                    table = pa.table(batch)
                    if len(blank := _blank_rows(table)):
                        table = table.take(np.delete(np.arange(len(table)), blank))
                    chunk = Chunk(self, first_row, len(table))
                    for name, at in places.items():
                        text, notation = table[at].cast(pa.string()), notations[name]
                        parsed = (
                            _as_numbers(text, notation, self._words)
                            if name in request.numeric
                            else None
                        )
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


def _as_numbers(text: pa.Array, notation: Notation, codes: list[str]) -> pa.Array | None:
    """Plain numbers and missing values, or `None` if there is anything else."""
    mark = notation.mark or notation.assumed
    if mark is None:
        return None
    text = pc.if_else(pc.is_in(text, pa.array([*MISSING, *codes])), None, text)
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
