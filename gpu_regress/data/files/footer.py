"""Telling a table's rows from what people put around them: more header lines, notes and sums."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from gpu_regress.data.files.header import Record
from gpu_regress.data.files.numbers import MISSING

_NUMBER = re.compile(r"\W*\d[\d.,'’\s/:T-]*(?:[eE][-+]?\d+)?\W*|(?i:[-+]?inf(?:inity)?)")  # or date
_SUMS = "(?:grand |sub)?totals?|averages?|means?|median|maximum|minimum|variance|standard deviation"
_SUMS_OR_NAMES = r"sum|avg|max|min|count|sd|std|std?\.? ?dev|^n$"  # of a person, a state or a stock
_SUMMARY = re.compile(rf"(?i)\b(?:{_SUMS}|{_SUMS_OR_NAMES})\b")
_SURELY_SUMMARY = re.compile(rf"(?i)\W*(?:{_SUMS})\W*")
_ROWS, _COLUMNS = 16, 64  # that show a table's shape
_MISSING = {word.casefold() for word in MISSING}


class Shape:
    """What a table's first rows are like."""

    def __init__(self, rows: Sequence[Record], codes: Collection[str]) -> None:
        self._codes = codes
        blocks = groupby(enumerate(rows[:_ROWS]), lambda each: each[1].line - each[0])
        first = [row.cells for _, row in next(blocks, (0, ()))[1]]
        self._widths = set(map(len, first))
        self._numeric = [
            at
            for at in range(min(min(self._widths, default=0), _COLUMNS))
            if 2 * sum(self._is_number(cells[at]) for cells in first)
            >= max(sum(not self._is_missing(cells[at]) for cells in first), 1)
        ]

    def _is_missing(self, cell: str) -> bool:
        return cell.strip().casefold() in _MISSING or cell.strip() in self._codes

    @staticmethod
    def _is_number(cell: str) -> bool:
        return bool(_NUMBER.fullmatch(cell.strip()))

    def _has_numbers(self, cells: Sequence[str]) -> bool:
        return any(self._is_number(cells[at]) for at in self._numeric)

    def _is_word(self, cells: Sequence[str], at: int) -> bool:
        """Where the rows have a number."""
        return at in self._numeric and not (
            self._is_number(cells[at]) or self._is_missing(cells[at])
        )

    def is_heading(self, cells: Sequence[str]) -> bool:
        """Whether a line has words, and only words, where the rows have numbers."""
        if len(cells) not in self._widths or self._has_numbers(cells):
            return False
        return any(self._is_word(cells, at) for at in self._numeric)

    def first_left_out(self, records: Iterable[tuple[Record, bool]]) -> Record | None:
        """The line after a blank one at which notes, sums or another table begin.

        Each record comes with whether a blank line is above it.
        """
        opening = None  # the first of some lines that are yet to prove themselves rows
        label = None  # of a doubtful line, which is a row after all if the next has it too
        for record, follows_blank in records:
            cells = record.cells
            if label is not None:
                if follows_blank or _label(cells) != label:
                    return opening
                opening = label = None
            opening = opening or (record if follows_blank else None)
            if opening is None:
                continue
            at, text = _label(cells)
            if len(cells) not in self._widths or _SURELY_SUMMARY.fullmatch(text):
                return opening
            if _SUMMARY.search(text) or self.is_heading(cells) or self._is_word(cells, at):
                label = at, text
            elif self._has_numbers(cells) or not self._numeric:
                opening = None
        return opening


def _label(cells: Sequence[str]) -> tuple[int, str]:
    """The first cell that is not empty, and its place."""
    return next((at, cell.strip()) for at, cell in enumerate(cells) if cell.strip())


def left_out(where: str, record: Record) -> str:
    """The warning for the lines from `record` on."""
    text = " ".join(filter(None, map(str.strip, record.cells)))
    return (
        f"{where}: the table is taken to end at the blank line before line {record.line} "
        f"({text[:60]!r}), and the rest is left out. To say where it ends, pass --last-line."
    )


def several_header_lines(
    records: Sequence[Record], header_at: int, codes: Collection[str]
) -> tuple[int, ...]:
    """The header's line and the one beside it, if that names the columns too."""
    header, later = records[header_at], records[header_at + 2 :]
    shape = Shape(later, codes)
    for other in records[max(header_at - 1, 0) : header_at + 2]:
        if abs(other.line - header.line) == 1 and shape.is_heading(other.cells):
            return tuple(sorted((header.line, other.line)))
    return ()
