"""A column of text, and its conversion once its type is settled."""

import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Backend, host
from gpu_regress.data.files import dates, numbers
from gpu_regress.data.files.header import FORMULA_START
from gpu_regress.data.files.numbers import Notation, count, matches

TEXT = pa.large_string()
BOOLEAN = "(?i)^(?:true|false)$"
_SAMPLE = 2**14
_ROWS_FOR_A_THREAD = 2**18
_UNTIDY = r"^[^!#-&(-~]|[^!-~]$|[^ -~]"


class BadCellError(Exception):
    def __init__(self, row: int, text: str, problem: str) -> None:
        shown = text if len(text) <= 80 else text[:80] + "…"
        super().__init__(f"{shown!r} {problem}.")
        self.row = row


@dataclass(frozen=True)
class Target:
    """What a column becomes."""

    type: pa.DataType
    day_first: bool | None = None  # `None` if nothing settles it
    date_format: str | None = None
    missing: tuple[str, ...] = ()  # the codes of --na that apply to it
    levels: pa.Array | None = None  # of Periods or Intervals: those of all the files, in order


def _hardly_repeats(column: pa.ChunkedArray) -> bool:
    """As with measurements and times, where only the spellings of a missing value do."""
    counts = pc.value_counts(column[:_SAMPLE]).field("counts")
    return len(counts) > _SAMPLE // 2 and count(pc.greater(counts, 1)) < len(numbers.MISSING)


def _spellings(column: pa.ChunkedArray, cpu: Backend) -> tuple[pa.Array, pa.ChunkedArray]:
    """The distinct cells in order of appearance, and each row's place among them."""
    step = max(-(-len(column) // cpu.threads), _ROWS_FOR_A_THREAD)
    parts = [column[start : start + step] for start in range(0, len(column), step)]
    coded = cpu.map(lambda part: pc.dictionary_encode(part).chunks, parts)
    found = [chunks[-1].dictionary.cast(TEXT) for chunks in coded]
    merged = pa.chunked_array(found, TEXT).combine_chunks().dictionary_encode()
    firsts = np.cumsum([0, *map(len, found)])

    def renumber(at: int) -> list[pa.Array]:
        own = [chunk.indices for chunk in coded[at]]
        return own if at == 0 else [merged.indices[firsts[at] :].take(each) for each in own]

    indices = chain.from_iterable(cpu.map(renumber, range(len(coded))))
    return merged.dictionary, pa.chunked_array(indices, pa.int32())


def _tidy(text: pa.Array, guarded: bool) -> pa.Array:
    if not count(matches(text, _UNTIDY)):
        return text
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r'^\s+"(.*)"\s*$', r"\1"))
    if guarded:
        text = pc.replace_substring_regex(text, f"^'({FORMULA_START})", r"\1")
    accented = pc.invert(pc.string_is_ascii(text))
    # Arrow's utf8_normalize decomposes, whatever form it is asked for.
    composed = [unicodedata.normalize("NFC", cell) for cell in text.filter(accented).to_pylist()]
    return pc.replace_with_mask(text, accented, pa.array(composed, TEXT))


@dataclass(frozen=True)
class Cells:
    """Row r holds `text[indices[r]]`, trimmed and in NFC, so each spelling is read only once."""

    text: pa.Array
    indices: pa.ChunkedArray
    notation: Notation
    _formatted: dict[str, pa.Array] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        column: pa.ChunkedArray,
        notation: Notation,
        guarded: bool = False,
        threads: bool = False,
    ) -> "Cells":
        """If `guarded`, an apostrophe that keeps a spreadsheet from running the cell comes off."""
        if _hardly_repeats(column):  # then looking for repeats would cost more than it saves
            text, rows = column.cast(TEXT).combine_chunks(), np.arange(len(column))
            return cls(_tidy(text, guarded), pa.chunked_array([rows]), notation)
        text, indices = _spellings(column, host(None if threads else 1))
        return cls(_tidy(text, guarded), indices, notation)

    @classmethod
    def repeating(cls, text: str, n_rows: int) -> "Cells":
        indices = pa.chunked_array([np.zeros(n_rows, np.int8)])
        return cls(_tidy(pa.array([text], TEXT), False), indices, Notation("."))

    def __len__(self) -> int:
        return len(self.indices)

    def without(self, codes: tuple[str, ...]) -> "Cells":
        """With the cells that hold these codes emptied."""
        if not (codes and count(coded := pc.is_in(self.text, pa.array(codes, TEXT)))):
            return self
        return Cells(pc.if_else(coded, "", self.text), self.indices, self.notation)

    @cached_property
    def present(self) -> pa.Array:
        """The text, with null for each spelling of a missing number."""
        return pc.if_else(numbers.is_missing(self.text), None, self.text)

    @cached_property
    def numbers(self) -> pa.Array:
        return self.notation.read(self.present)

    @cached_property
    def iso_dates(self) -> pa.Array | None:
        return dates.read_iso(self.present)

    def dates_in(self, date_format: str) -> pa.Array:
        """A column in ISO's form, as a workbook's dates are, needs no format."""
        if date_format not in self._formatted:
            read = dates.read_each(self.present, date_format)
            is_iso = read.null_count == len(read) and self.iso_dates
            self._formatted[date_format] = self.iso_dates if is_iso else read
        return self._formatted[date_format]

    @cached_property
    def _repeats(self) -> np.ndarray:
        return np.bincount(self.indices.to_numpy(), minlength=len(self.text))

    def rows_with(self, mask: pa.Array) -> int:
        """How many rows hold the spellings that are marked."""
        marked = mask.fill_null(False).to_numpy(zero_copy_only=False)
        if marked.all() or not marked.any():
            return len(self) * bool(marked.any())
        return int(self._repeats[marked].sum())

    def _refuse(self, bad: pa.Array, problem: str | None) -> None:
        if count(bad):
            spelling = pc.index(bad, True).as_py()  # they are listed in order of appearance
            text = self.text[spelling].as_py()
            row = pc.index(self.indices, spelling).as_py()
            raise BadCellError(row, text, problem or numbers.advice(text))

    def convert(self, target: Target) -> pa.ChunkedArray:
        return self._values(target).take(self.indices)

    def _values(self, target: Target) -> pa.Array:
        kind, problem = target.type, None
        if kind == TEXT:
            return pc.if_else(pc.equal(self.text, ""), None, self.text)
        if kind == pa.int64():
            return self.present.cast(kind)
        if kind == pa.bool_():
            truth = pc.equal(pc.ascii_lower(self.present), "true")
            values = pc.if_else(matches(self.present, BOOLEAN), truth, None)
            problem = "is neither true nor false"
        elif pa.types.is_temporal(kind):
            values, problem = self._dates(target), dates.ADVICE
        else:
            values = self.numbers
        self._refuse(pc.and_(values.is_null(), self.present.is_valid()), problem)
        return values.cast(kind, safe=False)

    def _dates(self, target: Target) -> pa.Array:
        if target.date_format is not None:
            return self.dates_in(target.date_format)
        if self.iso_dates:
            return self.iso_dates
        if target.day_first is None:
            self._refuse(
                dates.ends_in_year(self.present),
                "could start with the day or with the month. Pass --day-first or --month-first",
            )
        return dates.read_dates(self.present, bool(target.day_first))
