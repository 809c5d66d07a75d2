"""Settling each column's type from its use in the model and from all the rows of all the files."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.files import dates, numbers
from gpu_regress.data.files.cells import BOOLEAN, TEXT, Cells, Target
from gpu_regress.data.files.numbers import matches
from gpu_regress.data.files.options import Files
from gpu_regress.data.values import is_text
from gpu_regress.errors import RegressError


class Role(IntEnum):
    """What a model does with a column. Of several uses, the later one decides."""

    CATEGORY = 0  # numbers if all of it is, else text
    LABEL = 1  # like a key, but among integers NA is missing
    KEY = 2  # text, or integers if nothing is lost, or dates if an option says how to read them
    TERM = 3  # numbers or dates if most of it is, else a category
    TEXT = 4
    NUMBER = 5
    AMOUNT = 6  # a response or a weight, which is seldom a date
    EXACT = 7  # like a number, but it is shown again, so integers stay integers


def digits_may_be_dates(role: Role, options: Files) -> bool:
    """A count can look like a year or a month by chance, but hardly like a whole date."""
    form = options.date_format or ""
    return dates.looks_like_a_number(form) and (role != Role.AMOUNT or "%d" in form)


def missing_codes(role: Role, options: Files) -> tuple[str, ...]:
    """Those of --na that apply. Keys and labels keep their text: C is also a ticker."""
    if role == Role.LABEL:
        return tuple(numbers.numeric_codes(options.na))
    return () if role in (Role.KEY, Role.TEXT) else options.na


@dataclass
class Evidence:
    """What was seen of a column: counts of the rows written as text, and the types of the rest."""

    rows: Counter[str] = field(default_factory=Counter)
    stored: dict[pa.DataType, str] = field(default_factory=dict)  # and a file that has each
    levels: dict[str, Any] = field(default_factory=dict)  # of Periods, each with what sorts it

    def add(self, other: "Evidence") -> None:
        self.rows.update(other.rows)
        self.stored = other.stored | self.stored
        self.levels |= other.levels

    @classmethod
    def of(cls, cells: Cells, role: Role, options: Files) -> "Evidence":
        rows = Counter({"text": 1})
        if role == Role.TEXT:
            return cls(rows)
        cells = cells.without(missing_codes(role, options))
        present = cells.present
        rows["present"] = cells.rows_with(present.is_valid())
        rows["filled"] = cells.rows_with(pc.not_equal(cells.text, ""))
        rows["integer"] = cells.rows_with(_is_integer(present))
        integers = rows["integer"] == rows["present"]
        if role == Role.KEY and options.describes_dates and not integers:
            rows.update(_count_dates(cells, _marked_dates(cells, options), options))
        elif role == Role.CATEGORY and integers:
            rows["plain number"] = rows["present"]
        elif role == Role.CATEGORY:
            plain = pc.and_not(cells.numbers.is_valid(), matches(present, numbers.CODE_LIKE))
            rows["plain number"] = cells.rows_with(plain)
            rows["boolean"] = cells.rows_with(matches(present, BOOLEAN))
        elif role >= Role.TERM:
            rows.update(_count_values(cells, role, options))
        return cls(rows)


def _count_values(cells: Cells, role: Role, options: Files) -> dict[str, int]:
    """The rows that are meant as numbers, dates and truth values, readable or not."""
    present = cells.present
    if options.date_format is None and cells.iso_dates:
        return _count_dates(cells, present.is_valid(), options)
    read = cells.numbers.is_valid()
    if read.equals(present.is_valid()) and not digits_may_be_dates(role, options):
        return {"number": cells.rows_with(read)}
    dated = pc.or_kleene(_marked_dates(cells, options), matches(present, dates.DATE_LIKE))
    meant = pc.or_(read, pc.and_not(matches(present, numbers.NUMBER_LIKE), dated))
    return _count_dates(cells, dated, options) | {
        "number": cells.rows_with(meant),
        "boolean": cells.rows_with(matches(present, BOOLEAN)),
    }


def _marked_dates(cells: Cells, options: Files) -> pa.Array:
    if options.date_format is None:
        return matches(cells.present, dates.DATE_LIKE)
    return cells.dates_in(options.date_format).is_valid()


def _count_dates(cells: Cells, dated: pa.Array, options: Files) -> dict[str, int]:
    rows = {"date": cells.rows_with(dated)}
    if options.date_format is not None:
        moments = cells.dates_in(options.date_format)
        rows["timed"] = cells.rows_with(pc.not_equal(moments, pc.floor_temporal(moments, 1, "day")))
    else:
        rows["timed"] = cells.rows_with(matches(cells.present, dates.WITH_TIME))
        rows["day first"], rows["month first"] = dates.orders_shown(cells.present)
    return rows


def _is_integer(text: pa.Array) -> pa.Array:
    """Whether it would be written again exactly as it is."""
    integer = matches(text, numbers.INTEGER)
    digits = pc.ascii_ltrim(text, "-")
    too_large = pc.and_(pc.equal(pc.binary_length(digits), 19), pc.greater(digits, str(2**63 - 1)))
    return pc.and_not(integer, too_large)


def _type_of_text(role: Role, rows: Counter[str], options: Files) -> pa.DataType:
    present = rows["present"]
    if role == Role.TEXT:
        return TEXT
    moment = dates.TIMESTAMP if rows["timed"] else pa.date32()
    if role < Role.TERM:
        if rows["date"] == present > 0:
            return moment
        if rows["integer"] == rows["filled"] or (
            role < Role.KEY and rows["integer"] == present > 0
        ):
            return pa.int64() if rows["integer"] else pa.null()
        if role == Role.CATEGORY and present in (rows["plain number"], rows["boolean"]) and present:
            return pa.bool_() if rows["boolean"] else pa.float64()
        return TEXT
    if present == 0:
        return pa.null()
    # A format such as %Y%m%d also fits some numbers, so there it must fit them all.
    if rows["date"] == present or (2 * rows["date"] >= present and not rows["integer"]):
        return moment
    if 2 * rows["date"] > present and options.date_format is None:
        return dates.TIMESTAMP
    if rows["boolean"] == present or (role > Role.TERM and 2 * rows["boolean"] > present):
        return pa.bool_()
    if role == Role.TERM and 2 * rows["number"] < present:
        return TEXT
    return pa.int64() if role == Role.EXACT and rows["integer"] == present else pa.float64()


def settle(name: str, role: Role, evidence: Evidence, options: Files) -> Target:
    rows, types = evidence.rows, dict(evidence.stored)
    if rows["text"] or rows["parsed"]:
        types.setdefault(_type_of_text(role, rows, options), "the text files")
    types.pop(pa.null(), None)
    day_first: bool | None = rows["day first"] > rows["month first"]
    if options.day_first or options.month_first:
        day_first = options.day_first
    elif bool(rows["day first"]) == bool(rows["month first"]):
        day_first = None
    kind = common_type(name, types, role in (Role.CATEGORY, Role.LABEL, Role.KEY, Role.TEXT))
    if rows["text"] and pa.types.is_dictionary(kind):
        kind = TEXT
    levels = None
    if evidence.levels and pa.types.is_dictionary(kind):
        levels = pa.array(sorted(evidence.levels, key=evidence.levels.__getitem__), TEXT)
    return Target(kind, day_first, options.date_format, missing_codes(role, options), levels)


def _is_textual(kind: pa.DataType) -> bool:
    return is_text(kind.value_type if pa.types.is_dictionary(kind) else kind)


def common_type(name: str, types: dict[pa.DataType, str], labels: bool) -> pa.DataType:
    """The type that holds all of these, each given with where it was found."""
    if len(types) <= 1:
        return next(iter(types), TEXT if labels else pa.float64())
    if all(_is_textual(kind) or (labels and pa.types.is_integer(kind)) for kind in types) and any(
        map(_is_textual, types)
    ):
        return TEXT
    if all(pa.types.is_date(kind) or kind == dates.TIMESTAMP for kind in types):
        return dates.TIMESTAMP
    widened = [
        dates.TIMESTAMP if pa.types.is_date(kind) else pa.int8() if kind == pa.bool_() else kind
        for kind in types
    ]
    try:
        schemas = [pa.schema({"": kind}) for kind in widened]
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        found = " but ".join(f"{kind} in {where}" for kind, where in list(types.items())[:3])
        raise RegressError(f"Column {name!r} holds {found}.") from None
    return pa.float64() if pa.types.is_floating(kind) else kind
