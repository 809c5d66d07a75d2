"""Finding a table's header among its first rows, and columns by their names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from gpu_regress.errors import RegressError, listing, unknown_column

HEAD_LINES = 200
_HEADER_CANDIDATES = 50
# What a spreadsheet would run. We write such text after an apostrophe, and read it without.
FORMULA_START = r"'*(?:\s*[=+@-]|[\t\r])"


class Record(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]


def _tidy(name: str) -> str:
    name = re.sub(r'^\s+"(.*)"\s*$', r"\1", name).strip()
    return unicodedata.normalize("NFC", re.sub(f"^'(?={FORMULA_START})", "", name))


@lru_cache(maxsize=2**16)
def _fold(name: str) -> str:
    return _tidy(name).casefold()


def column_names(header: Record) -> list[str]:
    return [_tidy(cell) for cell in header.cells]


def _without_later_tables(records: Sequence[Record], wanted: set[str]) -> Sequence[Record]:
    """Up to the first blank line under a table that has all the wanted names."""
    width = None
    for at, (above, record) in enumerate(pairwise(records), 1):
        if record.line > above.line + 1:
            if width == len(above.cells):
                return records[:at]
        elif width is None and at <= _HEADER_CANDIDATES and wanted and any(above.cells[1:]):
            width = len(record.cells) if wanted <= set(map(_fold, above.cells)) else None
    return records


def find_header(
    records: Sequence[Record], hints: Collection[str], line: int | None
) -> tuple[tuple[int, ...], int]:
    """How well the likeliest header fits, and its place among records that are not blank.

    Above all, a header has the names in `hints`. A title is narrower or emptier than the table.
    """
    if line is not None:
        first = next((at for at, record in enumerate(records) if record.line >= line), None)
        if first is None:
            raise RegressError(f"--header-line {line} is past the end of the file.")
        return find_header(records[first : first + 1], hints, None)[0], first
    wanted = set(map(_fold, hints))
    records = _without_later_tables(records, wanted)
    widths = Counter(len(record.cells) for record in records)
    usual, agreeing = max(widths.items(), key=lambda item: item[::-1])
    filled = [sum(map(bool, map(str.strip, record.cells))) for record in records]
    fullest = max(filled)
    best: tuple[tuple[int, ...], int] = (-1,), 0
    for at, record in enumerate(records[:_HEADER_CANDIDATES]):
        named = len(wanted.intersection(map(_fold, record.cells)))
        full = len(record.cells) == usual and 2 * filled[at] > fullest
        if at == 0 and len(record.cells) == usual - 1:  # R gives its row names no heading
            full = records[1].cells[0] == "1"
        score = (named, full and usual > 1, agreeing)
        if score > best[0]:
            best = score, at
        if full and named == len(wanted):
            break
    return best


class Names:
    """A file's column names. A model may spell one in another letter case, if that is unique."""

    def __init__(self, names: Sequence[str], label: str, note: str = "") -> None:
        """`note` says why a column may not be found."""
        self.all, self._label, self._note = list(names), label, note
        self._folded: dict[str, list[int]] = defaultdict(list)
        for at, name in enumerate(names):
            self._folded[_fold(name)].append(at)

    def __contains__(self, name: str) -> bool:
        return _fold(name) in self._folded

    def place(self, name: str) -> int:
        alike = self._folded.get(_fold(name), [])
        if not alike:
            problem = unknown_column(name, filter(None, self.all), self._note)
            raise RegressError(f"{self._label}: {problem}")
        found = [at for at in alike if self.all[at] == name] or alike
        if len(found) > 1:
            raise RegressError(
                f"{self._label}: {name!r} could be more than one column: "
                f"{listing(self.all[at] for at in found)}. {self._note or 'Rename one.'}"
            )
        return found[0]

    def spelled_as(self, hints: Iterable[str]) -> list[str]:
        """All the names, in a model's spelling where it has one."""
        spelled = {self.place(hint): hint for hint in hints if hint in self}
        return [spelled.get(at, name) for at, name in enumerate(self.all)]
