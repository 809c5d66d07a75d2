"""Lags for per-row results of an input that comes in runs of rows, which cut its series.

The few columns that the lags need are gathered by series, and the lags sent back to their rows.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gpu_regress.data.frames import Frame, from_table
from gpu_regress.data.values import to_arrow
from gpu_regress.execution.hashing import buckets_of, decoded
from gpu_regress.execution.partitions import ROW, Plan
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

    def table(self, plan: Plan, series: pa.Table, place: str = ROW) -> pa.Table:
        """The lags of whole series, with the column `place` as their `ROW`."""
        host = plan.resources.host
        with host.active():
            derived = with_lags(self.spec, self.lags, plan.frame(series), host).derived
        lagged = {name: decoded(to_arrow(values)) for name, values in derived.items()}
        return pa.table({**lagged, ROW: series[place]})


def in_input_order(lagged: pa.Table) -> pa.Table:
    """From `Lagging.table`s that together cover a run of the input's rows."""
    return lagged.sort_by(ROW).drop_columns(ROW)


def given_lags(frame: Frame, lagged: pa.Table | None) -> Frame:
    if lagged is None:
        return frame
    columns = from_table(lagged, "pyarrow")
    return replace(frame, derived={name: columns[name] for name in columns.names})
