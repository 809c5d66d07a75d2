"""Numbers written as text."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", ".", "..", "NA", "N/A", "#N/A", "#NA", "<NA>", "NaN", "NaT", "null", "None", "\\N")
INTEGER = r"^(?:0|-?[1-9]\d{0,18})$"
# Digits among marks and signs, as in $1,200.50 or 12%: meant as a number, readable or not.
NUMBER_LIKE = r"^[^\pL\d]*\d[\d.,'’_\pZ]*(?:[eE][-+]?\d+)?[^\pL\d]*$"
# Reading these as numbers would lose something: 007, +4420, 12E3, and 20 digits in a row.
CODE_LIKE = r"^(?:\+|-?0\d|\d+[eE]\d+$|-?\d{16})"
_TWO_WAYS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_FRACTION = {mark: rf"^[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?$" for mark in ".,"}
_SHOWS_MARK = {
    mark: re.compile(rf"\0\s*(?!{_TWO_WAYS[1:-1]}\s*\0){form[1:-1]}\s*\0")
    for mark, form in _FRACTION.items()
}
_GROUPING = {".": r"[,'’\pZ]", ",": r"[.'’\pZ]"}


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, pattern)


def count(mask: pa.Array) -> int:
    return int(pc.sum(mask, min_count=0).as_py())


def cast_all(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """`None` unless Arrow can read all of it."""
    try:
        text[:100].cast(kind)  # Arrow goes on after a failure, slowly
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def is_missing(text: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(text), pa.array([word.lower() for word in MISSING]))


def numeric_codes(codes: Iterable[str]) -> dict[str, float]:
    """The missing codes that are numbers, which match by value: -999 is also -999.0."""
    form = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
    return {code: float(code.replace(",", ".")) for code in codes if re.fullmatch(form, code)}


def marks_shown(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    text = "\0".join(["", *cells, ""])
    return {mark for mark, form in _SHOWS_MARK.items() if mark in text and form.search(text)}


class Notation(NamedTuple):
    """How a column writes its numbers."""

    mark: str | None = None  # if it is known
    grouped: bool = False  # whether thousands may be separated
    assumed: str | None = "."  # the mark where nothing shows one; `None` if 1.234 is in doubt

    def _mark_in(self, text: pa.Array) -> str | None:
        certain = text.filter(pc.invert(matches(text, _TWO_WAYS)))
        points, commas = (count(matches(certain, _FRACTION[mark])) for mark in ".,")
        return self.assumed if points == commas == 0 else "," if commas > points else "."

    def read(self, text: pa.Array) -> pa.Array:
        """Trimmed text as float64, with null for whatever is not a number."""
        if (self.mark or self.assumed) == "." and (plain := cast_all(text, pa.float64())):
            return plain
        mark = self.mark or self._mark_in(text)
        if self.grouped and mark:
            grouping = _GROUPING[mark]
            grouped = matches(text, rf"^[-+]?[1-9]\d?\d?(?:{grouping}\d{{3}})+(?:[{mark}]\d*)?$")
            text = pc.if_else(grouped, pc.replace_substring_regex(text, grouping, ""), text)
        digits = rf"(?:\d+[{mark}]?\d*|[{mark}]\d+)" if mark else r"\d+"
        valid = matches(text, rf"(?i)^[-+]?(?:{digits}(?:e[-+]?\d+)?|inf|infinity)$")
        text = pc.replace_substring(text, ",", ".") if mark == "," else text
        return pc.if_else(valid, text, None).cast(pa.float64())


def advice(text: str) -> str:
    """What to do about a cell that is not a number."""
    if re.match(_TWO_WAYS, text):
        return (
            "could be read two ways. Pass --decimal comma or --decimal point to say which is the "
            "decimal mark; the other one then separates thousands"
        )
    if re.fullmatch(r"[-+]?\d+(?:[.,'’\s]\d+)+", text):
        return (
            "does not fit the column's decimal mark. If it has separated thousands, name the mark "
            "with --decimal comma or --decimal point"
        )
    return (
        "is not a number. Correct it, or name it with --na if it stands for a missing value. "
        "For categories, write C(...) in the formula; for dates, give --date-format"
    )
