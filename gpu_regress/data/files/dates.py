"""Dates written as text."""

import re
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.files.numbers import cast_all, count

TIMESTAMP, _ZONED = pa.timestamp("us"), pa.timestamp("us", "UTC")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# Meant as a date or a time, readable or not.
DATE_LIKE = (
    r"(?i)^(?:\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d{4}-\d\d-\d\dT|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)\b"
    rf"|(?:[a-z]+,? )?(?:\d\d?\w*[-. ]+{_MONTH}|{_MONTH} \d\d?\w*)[-, ]+\d\d+|\d\d?:\d\d(?::|$))"
)
_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)\b"
_YEAR_LAST = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4})\b"
_LIKELY_YEARS = range(1600, 2200)
WITH_TIME = r":|\d[T\s]+\d"
ADVICE = "is not a date that can be read. Correct it, or give its form as --date-format '%d %b %Y'"


def orders_shown(text: pa.Array) -> tuple[int, int]:
    """How many dates must start with the day, and how many with the month."""
    parts = pc.extract_regex(text, _YEAR_LAST).drop_null()
    first, second = (pc.struct_field(parts, at).cast(pa.int8()) for at in (0, 1))
    return count(pc.greater(first, 12)), count(pc.greater(second, 12))


def ends_in_year(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, _YEAR_LAST)


def looks_like_a_number(date_format: str | None) -> bool:
    """Whether dates of this form, such as %Y%m%d, could pass for numbers."""
    return bool(date_format and re.fullmatch(r"(?:%[YymdjHMSfUWVGuw]|[\d.,])+", date_format))


def read_iso(text: pa.Array) -> pa.Array | None:
    """`None` unless all are in ISO's form, and all or none name a zone."""
    moments = cast_all(text, TIMESTAMP) or cast_all(text, _ZONED)
    return moments.cast(TIMESTAMP) if moments else None


def read_dates(text: pa.Array, day_first: bool) -> pa.Array:
    """Timestamps, in UTC if they name a zone, with null for whatever is not a date."""
    iso = pc.replace_substring_regex(text, _YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2")
    iso = pc.replace_substring_regex(iso, _YEAR_FIRST, r"\1-\2-\3")
    for _ in range(2):  # neighbouring matches overlap
        iso = pc.replace_substring_regex(iso, r"([- ])(\d)([-: ]|$)", r"\10\2\3")
    return read_iso(iso) or read_each(iso, None)


def read_each(text: pa.Array, date_format: str | None) -> pa.Array:
    """Arrow's own `strptime` would take 30 February for a day in March."""
    read = _read_digits if looks_like_a_number(date_format) else _read_date
    return pa.array([read(cell, date_format) for cell in text.to_pylist()], TIMESTAMP)


def _read_digits(cell: str | None, date_format: Any) -> datetime | None:
    """A number is a date only if it has every digit, and a likely year: 11111 is no %Y%m."""
    if cell is None or not re.fullmatch(r"\d+(?:[.,]\d+)?", cell):
        return _read_date(cell, date_format)
    width = len(datetime(2000, 1, 1).strftime(date_format.removesuffix("%f")))
    cell = cell.zfill(width) if len(cell) == width - 1 else cell  # a spreadsheet drops a first 0
    moment = _read_date(cell, date_format) if len(cell) >= width else None
    return moment if moment and moment.year in _LIKELY_YEARS else None


def _read_date(cell: str | None, date_format: str | None) -> datetime | None:
    try:
        if date_format is None:
            moment = datetime.fromisoformat(cell or "")
        else:
            moment = datetime.strptime(cell or "", date_format)
    except (ValueError, re.error):
        return None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
