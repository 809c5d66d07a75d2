"""Excel workbooks. Each cell has its own type, so cells are read as the text a CSV would hold."""

import warnings
from collections.abc import Collection, Iterator
from datetime import time, timedelta
from itertools import dropwhile, islice, pairwise
from typing import Any

import pyarrow as pa

from gpu_regress.data.files.cells import TEXT, Cells
from gpu_regress.data.files.footer import Shape, left_out
from gpu_regress.data.files.header import HEAD_LINES, Record, column_names, find_header
from gpu_regress.data.files.numbers import Notation
from gpu_regress.data.files.reader import Chunk, Reader, Request
from gpu_regress.errors import RegressError, listing, missing_extra, unknown


class ExcelReader(Reader):
    def _text(self, cell: Any) -> str:
        cell = getattr(cell, "value", cell)  # of an error, such as #DIV/0!
        if isinstance(cell, time):
            cell = timedelta(0, cell.second, cell.microsecond, 0, cell.minute, cell.hour)
        if isinstance(cell, timedelta):
            cell = cell / timedelta(days=1)
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", self.options.decimal or ".")
        return str(cell)

    def _open(self, hints: Collection[str]) -> None:
        try:
            from python_calamine import CalamineError, CalamineWorkbook
        except ImportError:
            raise missing_extra("Reading xlsx", "excel") from None
        wanted, found = self.options.sheet, {}
        try:
            with CalamineWorkbook.from_path(self.path) as book:
                if wanted is not None and wanted not in book.sheet_names:
                    raise unknown("sheet", wanted, book.sheet_names)
                for sheet in book.sheet_names if wanted is None else [wanted]:
                    cells = book.get_sheet_by_name(sheet, load_merged_cells=True)
                    rows = cells.to_python(skip_empty_area=False, preserve_errors=True)
                    filled = _filled(rows[: self.options.last_line])
                    head = islice(filled, HEAD_LINES + (self.options.header_line or 0))
                    records = [Record(line, list(map(self._text, row))) for line, row in head]
                    if records:
                        score, at = find_header(records, hints, self.options.header_line)
                        _fill_down(rows, cells.merged_cell_ranges, records[at].line)
                        found[sheet] = score[0], records, at, filled[at + 1 :]
        except CalamineError as error:
            raise self._unreadable(error) from None
        if not found:
            raise RegressError(f"{self.label} is empty.")
        most = max(named for named, *_ in found.values())
        self._sheet, *others = (sheet for sheet in found if found[sheet][0] == most)
        if others and most:
            warnings.warn(
                f"{self.label}: reading the sheet {self._sheet!r}, not {listing(others)}. "
                "Choose with --sheet.",
                stacklevel=1,
            )
        _, records, at, self._rows = found[self._sheet]
        self._look_for_more_header(records, at)
        if self.options.last_line is None:
            self._leave_out_footer(Shape(records[at + 1 :], self.options.na))
        self._own_names, self.estimated_rows = column_names(records[at]), len(self._rows)

    def _leave_out_footer(self, shape: Shape) -> None:
        later = (
            (Record(line, list(map(self._text, row))), line > above + 1)
            for (above, _), (line, row) in dropwhile(
                lambda pair: pair[1][0] == pair[0][0] + 1, pairwise(self._rows)
            )
        )
        if first := shape.first_left_out(later):
            self.left_out = left_out(f"{self.label}, sheet {self._sheet!r}", first)
            self._rows = [(line, row) for line, row in self._rows if line < first.line]

    def describe(self, row: int) -> str:
        return f"{self.label}, sheet {self._sheet!r}, line {self._rows[row][0]}"

    def _read(
        self, places: dict[str, int], request: Request, part: range | None
    ) -> Iterator[Chunk]:
        chunk, decimal = Chunk(self, 0, len(self._rows)), self.options.decimal
        for name, at in places.items():
            cells = [row[at] for _, row in self._rows]
            text = pa.chunked_array([list(map(self._text, cells))], TEXT)
            # 1.234 could be read two ways only if the sheet holds it as text.
            in_doubt = any(isinstance(cell, str) and "." in cell[1:] for cell in cells)
            notation = Notation(decimal, bool(decimal), assumed=None if in_doubt else ".")
            chunk.columns[name] = Cells.of(text, notation)
        yield chunk


def _filled(rows: list[list[Any]]) -> list[tuple[int, list[Any]]]:
    """The rows that hold something, with their lines."""
    return [
        (line, row)
        for line, row in enumerate(rows, 1)
        if any(not isinstance(cell, str) or cell.strip() for cell in row)
    ]


def _fill_down(rows: list[list[Any]], merged: list[Any], first_row: int) -> None:
    """A cell that is merged over several rows shows its value for each, but only one holds it."""
    for (top, column), (bottom, _) in merged:
        if first_row <= top < len(rows) and column < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
