"""Warnings about labels in a file that were read as written, but may not be meant that way."""

import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.files.numbers import NUMBER_LIKE, count, matches
from gpu_regress.data.labels import plain
from gpu_regress.data.values import is_text
from gpu_regress.errors import listing
from gpu_regress.execution.in_memory import Fitted

_TOTALS = ["total", "totals", "subtotal", "grand total"]
_MOST_NAMED = 5


def warn_of_doubts(fitted: Fitted) -> None:
    model = fitted.model
    labels = {name: fitted.keys[name] for name in model.spec.by}
    labels |= dict(zip(model.spec.absorb, model.effect_levels, strict=True))
    labels |= {factor.name: each.levels for factor, each in model.coding.categories.items()}
    unasked = {factor.name for factor in model.coding.categories if not factor.category}
    for name, column in labels.items():
        if is_text(plain(column[:0]).type):
            for doubt in _doubts(name, pc.unique(plain(column)).drop_null(), name in unasked):
                warnings.warn(doubt, stacklevel=1)


def _doubts(name: str, labels: pa.Array, could_be_a_number: bool) -> Iterator[str]:
    folded = pc.utf8_normalize(pc.utf8_lower(pc.utf8_trim_whitespace(labels)), "NFD")
    if totals := labels.filter(pc.is_in(folded, pa.array(_TOTALS, folded.type))).to_pylist():
        yield f"{name!r} has the value {totals[0]!r}. If those rows are sums, remove them."
    if could_be_a_number and 2 * count(matches(labels, NUMBER_LIKE)) > len(labels):
        yield (
            f"{name!r} is text, so it was fitted as a category, but most of its values look like "
            f"numbers: {listing(labels.to_pylist())}. Convert it, or write C(...) if that is meant."
        )
    if len(pc.unique(folded)) < len(labels):
        alike = defaultdict(list)
        for label in labels.to_pylist():
            alike[unicodedata.normalize("NFD", label.strip().casefold())].append(label)
        sets = [each for each in alike.values() if len(each) > 1]
        more = f"; and {len(sets) - _MOST_NAMED:,} more" if len(sets) > _MOST_NAMED else ""
        yield (
            f"Some values of {name!r} differ only in letter case or spacing, and are kept apart: "
            f"{'; '.join(map(listing, sets[:_MOST_NAMED]))}{more}."
        )
