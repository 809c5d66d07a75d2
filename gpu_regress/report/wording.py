"""Numbers and users' text, made fit to show."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, time

from rich.cells import cell_len, chop_cells, set_cell_size

MISSING_KEY = "(missing)"
# Control codes, line separators, direction overrides, and what UTF-8 or XML cannot hold.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_CUT = "..."
_MOST_DIGITS = 13


def escape(character: str) -> str:
    return character.encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Escape every character that would act on a terminal or a page."""
    return _UNSAFE.sub(lambda found: escape(found[0]), text)


def shorten(text: str, width: int) -> str:
    """Cut out the middle, since long keys and terms tend to differ at their ends."""
    if 2 * len(text) <= width or cell_len(text) <= width:
        return text
    tail = (width - len(_CUT)) // 2
    head = set_cell_size(text, width - len(_CUT) - tail).rstrip()
    return head + _CUT + set_cell_size(text[::-1], tail)[::-1].lstrip()


def flow(parts: Iterable[str], width: int, separator: str = " ") -> list[str]:
    """Lines that break between the parts, and within one only if it is too long for a line."""
    lines: list[str] = []
    for part in parts:
        if lines and cell_len(lines[-1] + separator + part) <= width:
            lines[-1] += separator + part
        else:
            lines += chop_cells(part, width)
    return lines


def label(value: object) -> str:
    """One value of a key or a category."""
    if value is None:
        return MISSING_KEY
    if isinstance(value, datetime) and value.tzinfo is None and value.time() == time():
        value = value.date()
    return printable(str(value)) or '""'


def number(value: float | None, digits: int = 4) -> str:
    if value is None or math.isnan(value):
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    if 10**digits - 0.5 <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"  # adding 0 turns -0.0 into 0.0


def digits_to_tell_apart(low: float, high: float, least: int = 4) -> int:
    """Enough that the ends of a narrow interval differ by two digits."""
    if not 0 < high - low < math.inf:
        return least
    needed = math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))) + 2
    return needed if least < needed <= _MOST_DIGITS else least


def interval(low: float, high: float) -> str:
    if math.isnan(low) or math.isnan(high):
        return "-"
    digits = digits_to_tell_apart(low, high)
    return f"{number(low, digits)} to {number(high, digits)}"


def interval_name(level: float, kind: str = "interval") -> str:
    return f"{100 * level:g}% {kind}"


def probability(value: float | None) -> str:
    """A p-value that underflowed is shown as a bound, not as 0."""
    return "<1e-300" if value is not None and value < 1e-300 else number(value, 3)


def share(part: int, whole: int) -> str:
    """A percentage that is 0% or 100% only if exactly so."""
    if whole == 0:
        return "-"
    if part in (0, whole):
        return f"{part / whole:.0%}"
    percent = 100 * part / whole
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{percent:.1f}%"


def joined(parts: Sequence[str], word: str, most: int) -> str:
    """Such as "a, b or c"."""
    if len(parts) > most:
        parts = [*parts[: most - 1], f"{len(parts) - most + 1:,} others"]
    return f"{', '.join(parts[:-1])} {word} {parts[-1]}" if len(parts) > 1 else parts[0]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
