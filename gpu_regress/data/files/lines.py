"""The lines of a delimited file, as `csv` and plain text show them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from gpu_regress.data.files.header import HEAD_LINES, Record

_SEPARATORS = "\t;|,"  # a comma also occurs inside numbers, so it loses a tie
_HEAD_CHARACTERS = 2**17
_LINES_AT_A_TIME = 2**10
csv.field_size_limit(2**31 - 1)


def first_lines(lines: Iterator[str], n_skipped: int) -> tuple[list[str], bool]:
    """Fewer if they are long, and whether they are all."""
    head, size = list(islice(lines, n_skipped)), 0
    for at, line in enumerate(lines, 1):
        head.append(line)
        size += len(line)
        if at == HEAD_LINES or (size > _HEAD_CHARACTERS and at > HEAD_LINES // 10):
            return head, False
    return head, True


def separators_in(head: list[str]) -> list[str]:
    """Those worth trying. A space is R's, whose `write.table` quotes any text that has another."""
    text = "".join(head)
    found = [each for each in _SEPARATORS if each in text]
    is_spaced = '" ' in text or (not found and all(" " in line for line in head[:2]))
    return [*(found or ","), *" " * is_spaced]


def records_and_gaps(lines: Iterable[str], separator: str) -> Iterator[tuple[Record, bool]]:
    """The records that are not blank, each with whether the one above it is."""
    reader, line, follows_blank = csv.reader(lines, delimiter=separator), 1, False
    for cells in reader:
        if is_filled := bool("".join(cells).strip()):
            yield Record(line, cells), follows_blank
        line, follows_blank = reader.line_num + 1, not is_filled


def records_of(lines: Iterable[str], separator: str) -> Iterator[Record]:
    return (record for record, _ in records_and_gaps(lines, separator))


def has_gap(blocks: Iterable[str], separator: str) -> bool:
    """Whether some text, in blocks of whole lines, has a blank line with more after it."""
    nothing = re.escape(f' \t"\u00a0{separator}')
    blank, filled = re.compile(f"\n[{nothing}]*\n"), re.compile(f"[^\n{nothing}]")
    after_blank = False
    for block in blocks:
        block = "\n" + (re.sub("\r\n?", "\n", block) if "\r" in block else block)
        start = 0
        if not after_blank and (found := blank.search(block)):
            after_blank, start = True, found.end()
        if after_blank and filled.search(block, start):
            return True
    return False


def empty_lines_ending(tail: bytes) -> int:
    ending = tail[len(tail.rstrip(b"\r\n")) :]
    return max(len(ending.splitlines()) - 1, 0)


class Utf8Stream(io.RawIOBase):
    """Some lines as a file."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._pending = lines, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pending:
            self._pending = memoryview("".join(islice(self._lines, _LINES_AT_A_TIME)).encode())
        size = min(len(buffer), len(self._pending))
        buffer[:size], self._pending = self._pending[:size], self._pending[size:]
        return size
