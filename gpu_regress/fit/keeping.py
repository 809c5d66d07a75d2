"""Columns of the input beside a rolling fit's diagnostics, which need no other reading of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from gpu_regress.data.frames import Flavor, Frame
from gpu_regress.data.values import to_arrow
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import MemorySource, WindowFlavor
from gpu_regress.fit.assembly import repeat_rows, table, without_views
from gpu_regress.fit.tables import Tables
from gpu_regress.models.fitted import Fitted


@dataclass(frozen=True)
class _Columns:
    """A `RowMapper` that only copies."""

    names: Sequence[str]

    def __call__(self, frame: Frame, resources: Resources) -> pa.Table:
        return without_views(pa.table({name: to_arrow(frame[name]) for name in self.names}))


def window_diagnostics(
    fitted: Fitted, tables: Tables, flavor: Flavor, rows: FittedRows, keep: Sequence[str]
) -> Any:
    k, keys = fitted.model.n_responses, fitted.keys.column_names
    kept = pa.concat_tables(rows.row_tables(fitted, _Columns(keep), False, keep))
    places = fitted.solution.extras.get("input_row")  # if only some rows have results
    kept = repeat_rows(kept, k) if places is None else kept.take(tables.stats.host(places))
    own = tables.make("window_diagnostics")
    results = {name: own[name] for name in own.column_names[len(keys) :]}
    first = {name: own[name] for name in keys} | {n: kept[n] for n in keep if n not in keys}
    if isinstance(rows.source, MemorySource) and rows.source.open().library == flavor.library:
        types = rows.source.open().flavor(keep).key_types
        flavor = replace(flavor, key_types={**types, **flavor.key_types})
    index = flavor.index.repeat(k) if isinstance(flavor, WindowFlavor) else None
    return flavor.frame(table(pa.table(first), results), index)
