"""New rows that have none of the keys stand for a row in every group."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.data.frames import Flavor, Frame, from_table
from gpu_regress.data.values import Values, from_arrow, to_arrow
from gpu_regress.errors import RegressError, listing
from gpu_regress.execution.lazy import LazySource
from gpu_regress.execution.memory import exceeds_memory
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import MemorySource, Source
from gpu_regress.fit.assembly import without_views
from gpu_regress.models.fitted import Fitted

_BYTES_PER_PREDICTION = 250


def lacks_keys(fitted: Fitted, new: Source) -> bool:
    """A key that differs only in its capitals is a slip, for the usual error to point out."""
    by = fitted.model.spec.by
    spellings = (each for name in by for each in (name, name.lower(), name.upper(), name.title()))
    return bool(by) and not any(map(new.has, dict.fromkeys(spellings)))


def without_keys(fitted: Fitted) -> Fitted:
    """For telling a source which columns to read."""
    return replace(fitted, model=replace(fitted.model, spec=replace(fitted.model.spec, by=())))


def in_every_group(frame: Frame, fitted: Fitted, flavor: Flavor) -> Frame:
    """Each row in turn, repeated with each key. `flavor` is the fit's."""
    keys, n_groups = without_views(fitted.keys), len(fitted.keys)
    n_rows, width = frame.n_rows * n_groups, len(fitted.model.terms)
    if exceeds_memory(n_rows * (fitted.model.n_responses * _BYTES_PER_PREDICTION + 16 * width)):
        raise RegressError(
            f"The new rows lack {listing(keys.column_names)}, so each of the {frame.n_rows:,} is "
            f"predicted in all {n_groups:,} groups, and that does not fit in memory. Give the "
            "keys, or fewer rows."
        )

    def repeated(name: str) -> Values:
        column = without_views(pa.table({name: to_arrow(frame[name])}))[0]
        return from_arrow(column.take(np.arange(frame.n_rows).repeat(n_groups)))

    def read(name: str) -> Values:
        if name not in keys.column_names:
            return repeated(name)
        return from_arrow(keys[name].take(np.tile(np.arange(n_groups), frame.n_rows)))

    return _Repeated(
        [*keys.column_names, *frame.names],
        n_rows,
        read,
        frame.library,
        index=None if frame.index is None else frame.index.repeat(n_groups),
        describe_row=lambda row: frame.describe_row(row // n_groups),
        is_unordered=lambda name: name in frame and frame.is_unordered(name),
        derived={name: repeated(name) for name in frame.derived},
        given=frame,
        key_types=flavor.key_types if flavor.library == frame.library else {},
    )


@dataclass(kw_only=True)
class _Repeated(Frame):
    """Its keys have the types that they had in the fit, and the other columns their own."""

    given: Frame
    key_types: Mapping[str, Any]

    def flavor(self, keys: Collection[str]) -> Flavor:
        own = self.given.flavor([name for name in keys if name in self.given])
        return replace(own, key_types={**self.key_types, **own.key_types})


def _whole(frame: Frame, _: Resources) -> pa.Table:
    columns = {name: to_arrow(frame[name]) for name in frame.names}
    return pa.table(columns or {"": np.zeros(frame.n_rows, bool)})  # a table needs one to have rows


def for_every_group(new: Source, fitted: Fitted, flavor: Flavor, keep: Sequence[str]) -> Source:
    """Rows that are not in memory are read first: they are few beside their predictions."""
    if isinstance(new, MemorySource):
        frame = new.open()
    else:
        parts = new.row_tables(without_keys(fitted), _whole, False, keep)
        rows = pa.concat_tables(parts, promote_options="permissive")
        frame = from_table(rows, "polars" if isinstance(new, LazySource) else "pandas")
    repeated = in_every_group(frame, fitted, flavor)
    return MemorySource(lambda: repeated, new.resources)
