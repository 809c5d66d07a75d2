"""Lags for per-row results of an input that comes in runs of rows, which cut its series.

The few columns that the lags need are gathered by series, and the lags sent back to their rows.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpu_regress.data.files.replacing import temporary_folder
from gpu_regress.data.frames import Frame, from_table
from gpu_regress.data.values import to_arrow
from gpu_regress.execution.hashing import buckets_of
from gpu_regress.execution.partitions import ROW, Labels, Plan, numbered
from gpu_regress.execution.progress import Stage
from gpu_regress.execution.spill_file import spilled
from gpu_regress.execution.spilled import LEAST_BATCH_ROWS, all_decoded
from gpu_regress.formula.expression import Lag
from gpu_regress.formula.parse import Formula
from gpu_regress.models.lagging import with_lags
from gpu_regress.models.model import Model
from gpu_regress.spec import Spec

NO_TERMS = Formula((), (), intercept=True)  # for a `Plan` that fits nothing


@dataclass(frozen=True)
class Lagging:
    spec: Spec
    lags: Mapping[str, Lag]

    @classmethod
    def of(cls, model: Model, with_response: bool, also: Collection[str]) -> "Lagging | None":
        """The model's lags that can be worked out from the columns that are read, if any."""
        read = {*model.columns_needed(with_response), *also}
        lags = {
            name: lag for name, lag in model.coding.formula.lagged.items() if lag.source in read
        }
        return cls(model.spec, lags) if lags and {*model.spec.lag_columns} <= read else None

    @property
    def columns(self) -> list[str]:
        sources = (lag.source for lag in self.lags.values())
        return list(dict.fromkeys([*self.spec.lag_columns, *sources]))

    def buckets(self, table: pa.Table, count: int) -> np.ndarray:
        """A number for each row that is the same throughout a series."""
        return buckets_of([table[name] for name in self.spec.series_keys], len(table), count)

    def table(self, plan: Plan, series: pa.Table) -> pa.Table:
        """The lags and `ROW`, for whole series."""
        host = plan.resources.host
        with host.active():
            derived = with_lags(self.spec, self.lags, plan.frame(series), host).derived
        lagged = pa.table({name: to_arrow(values) for name, values in derived.items()})
        return all_decoded(lagged).append_column(ROW, series[ROW])


def in_input_order(lagged: pa.Table) -> pa.Table:
    """From `Lagging.table`s that together cover a run of the input's rows."""
    return lagged.sort_by(ROW).drop_columns(ROW)


def given_lags(frame: Frame, lagged: pa.Table | None) -> Frame:
    if lagged is None:
        return frame
    columns = from_table(lagged, "pyarrow")
    return replace(frame, derived={name: columns[name] for name in columns.names})


def with_spilled_lags(
    lagging: Lagging, plan: Plan, tables: Iterable[pa.Table], n_rows: int, frames: Iterable[Frame]
) -> Iterator[Frame]:
    """The `frames`, with their lags. `tables` are an earlier reading of the same rows."""
    budget = plan.budget
    n_buckets = min(-(-n_rows // budget.partition_rows), budget.chunk_rows // LEAST_BATCH_ROWS)

    def by_series() -> Iterator[tuple[pa.Table, np.ndarray]]:
        stage = Stage("Working out lags", n_rows)
        for table in (table.select(lagging.columns) for table in tables):
            plan.labels.add(Labels.of(table, NO_TERMS, plan.resources), plan.resources)
            rows = numbered(all_decoded(table), stage.done)
            yield rows, lagging.buckets(rows, n_buckets)
            stage.advance(len(table))

    with (
        temporary_folder(plan.resources.temp_dir) as folder,
        spilled(by_series(), Path(folder, "series.arrow")) as partitions,
    ):
        parts = (lagging.table(plan, each.rows(0, len(each))) for each in partitions)
        by_run = ((part, part[ROW].to_numpy() // budget.chunk_rows) for part in parts)
        with spilled(by_run, Path(folder, "lags.arrow")) as runs:
            coming = (in_input_order(run.rows(0, len(run))) for run in runs)
            held = next(coming)
            for frame in frames:
                while len(held) < frame.n_rows:
                    held = pa.concat_tables([held, next(coming)])
                yield given_lags(frame, held[: frame.n_rows])
                held = held[frame.n_rows :]
