"""Warnings about labels in a file that were read as written, but may not be meant that way."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.files.dates import DATE_LIKE
from gpu_regress.data.files.numbers import NUMBER_LIKE, count, matches
from gpu_regress.data.labels import plain
from gpu_regress.data.values import is_text
from gpu_regress.errors import listing
from gpu_regress.models.effects.levels import labels_by_column
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import Model

_TOTALS = ["total", "totals", "subtotal", "grand total"]
_MISSING = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "\\N", "."]
_SORTS_IN_TIME = r"^(?:\d{4}[-/.]\d\d[-/.]\d\d|\d\d:)"
# What word processors put for the keyboard's marks, and marks that do not show.
_TYPOGRAPHY = {"[’‘‛ʼʻ´′]": "'", "[“”„″]": '"', r"[\p{Pd}−]": "-", r"\p{Cf}": ""}
_MOST_NAMED = 5


def distinct_keys(fitted: Fitted) -> dict[str, pa.Array]:
    """The distinct values of each key that is text."""
    keys = {name: fitted.keys[name] for name in fitted.model.spec.by}
    return {n: pc.unique(plain(key)) for n, key in keys.items() if is_text(plain(key[:0]).type)}


def warn_of_labels(model: Model, keys: Sequence[Mapping[str, pa.Array]]) -> None:
    """`keys` are the `distinct_keys` of each part of a fit."""
    labels = [(n, pa.chunked_array([part[n] for part in keys]), _key_doubts) for n in keys[0]]
    effects = labels_by_column(model.spec.effects, model.effect_levels).items()
    labels += [(name, levels, _level_doubts) for name, levels in effects]
    labels += [
        (factor.name, each.levels, _level_doubts if factor.category else _bare_term_doubts)
        for factor, each in model.coding.categories.items()
    ]
    for name, column, doubts in labels:
        if is_text(plain(column[:0]).type):
            distinct = pc.unique(plain(column)).drop_null()
            warn_of_each([*_spelling_doubts(name, distinct), *doubts(name, distinct)])


def warn_of_each(doubts: Iterable[str]) -> None:
    for doubt in dict.fromkeys(doubts):
        warnings.warn(doubt, stacklevel=1)


def _key_doubts(name: str, labels: pa.Array) -> Iterator[str]:
    if (
        0
        < count(matches(labels, DATE_LIKE))
        == len(labels)
        > count(matches(labels, _SORTS_IN_TIME))
    ):
        yield (
            f"{name!r} holds dates as text, so its groups are not in order of time. To read them "
            "as dates from CSV or xlsx, pass --day-first, --month-first or --date-format."
        )


def _level_doubts(name: str, labels: pa.Array) -> Iterator[str]:
    if missing := labels.filter(pc.is_in(labels, pa.array(_MISSING, labels.type))).to_pylist():
        yield (
            f"{name!r} has the value {missing[0]!r}, which is kept as a level. If it stands for a "
            "missing value, leave those cells empty or, in a formula's term, name it with --na."
        )


def _bare_term_doubts(name: str, labels: pa.Array) -> Iterator[str]:
    yield from _level_doubts(name, labels)
    if 2 * count(matches(labels, NUMBER_LIKE)) > len(labels):
        yield (
            f"{name!r} is text, so it was fitted as a category, but most of its values look like "
            f"numbers: {listing(labels.to_pylist())}. Convert it, or write C(...) if that is meant."
        )


def _folded(labels: pa.Array) -> pa.Array:
    folded = pc.utf8_trim_whitespace(labels)
    if count(pc.invert(pc.string_is_ascii(folded))):
        for marks, usual in _TYPOGRAPHY.items():
            folded = pc.replace_substring_regex(folded, marks, usual)
    folded = pc.utf8_lower(pc.utf8_normalize(folded, "NFKD"))
    folded = pc.replace_substring_regex(folded, r"\s\s+|[\t\r\n]", " ")
    return pc.replace_substring_regex(folded, r"^(-?\d+)\.0+$|\.$", r"\1")


def _spelling_doubts(name: str, labels: pa.Array) -> Iterator[str]:
    folded = _folded(labels)
    if totals := labels.filter(pc.is_in(folded, pa.array(_TOTALS, folded.type))).to_pylist():
        yield f"{name!r} has the value {totals[0]!r}. If those rows are sums, remove them."
    spellings, counts = pc.value_counts(folded).flatten()
    if shared := spellings.filter(pc.greater(counts, 1)):
        sets = [labels.filter(pc.equal(folded, each)).to_pylist() for each in shared[:_MOST_NAMED]]
        more = f"; and {len(shared) - _MOST_NAMED:,} more" if len(shared) > _MOST_NAMED else ""
        yield (
            f"Some values of {name!r} differ only in letter case, spacing or form, and are kept "
            f"apart: {'; '.join(map(listing, sets))}{more}."
        )
