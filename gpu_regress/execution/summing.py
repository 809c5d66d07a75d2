"""Totals over each fit's rows, for any run of rows in memory. The runs' totals are merged later."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend
from gpu_regress.data.frames import Frame
from gpu_regress.data.values import Values
from gpu_regress.execution.memory import naming_lack_of_memory
from gpu_regress.execution.placing import falls_back
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.row_results import Placed, RowJob, map_fitted_rows
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import Model
from gpu_regress.models.per_row import BatchRows


class Totals(Protocol):
    """What to add up."""

    def shape(self, model: Model) -> tuple[int, ...]:
        """Of one fit's totals."""

    def columns(self, model: Model) -> Sequence[str]:
        """Those that the rows must have."""

    def read(self, model: Model, frame: Frame, backend: Backend) -> Mapping[str, Values]: ...

    def add_up(self, rows: BatchRows) -> Array:
        """A row for each of the batch's fits."""


@dataclass(frozen=True)
class Summing:
    """A `RowMapper` whose table has a row for each fit that the rows belong to."""

    fitted: Fitted
    totals: Totals

    def __call__(self, frame: Frame, resources: Resources) -> pa.Table:
        with naming_lack_of_memory():
            fits, totals = _sum_rows(resources, self.fitted, frame, self.totals)
        return pa.table({"fit": fits, "totals": as_lists(totals)})

    def merge(
        self, tables: Iterable[pa.Table], merge: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Each fit's totals, or zeros. `merge` joins runs of rows, given where they start."""
        shape = self.totals.shape(self.fitted.model)
        merged = np.zeros((len(self.fitted.solution), *shape))
        seen = np.zeros(len(merged), bool)
        for table in tables:
            fits, totals = table["fit"].to_numpy(), from_lists(table["totals"], shape)
            again = seen[fits]
            if again.any():
                pairs = np.stack([merged[fits[again]], totals[again]], axis=1).reshape(-1, *shape)
                totals = totals.copy()
                totals[again] = merge(pairs, np.arange(0, len(pairs), 2))
            merged[fits], seen[fits] = totals, True
        return merged


def as_lists(array: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(array.ravel(), math.prod(array.shape[1:]))


def from_lists(column: pa.ChunkedArray, shape: tuple[int, ...]) -> np.ndarray:
    return column.combine_chunks().flatten().to_numpy().reshape(-1, *shape)


@falls_back
def _sum_rows(
    resources: Resources, fitted: Fitted, frame: Frame, totals: Totals
) -> tuple[np.ndarray, np.ndarray]:
    shape = totals.shape(fitted.model)
    if frame.n_rows == 0:
        frame.require(totals.columns(fitted.model))
        return np.empty(0, np.int64), np.empty((0, *shape))

    def add_up(placed: Placed) -> tuple[np.ndarray, np.ndarray]:
        return placed.fits.ravel(), placed.rows.batch.backend.to_host(totals.add_up(placed.rows))

    job = RowJob(totals.columns, totals.read, add_up, fit_bytes=16 * math.prod(shape))
    parts = map_fitted_rows(resources, fitted, frame, job)
    fits, found = map(np.concatenate, zip(*parts, strict=True))
    return (fits, found) if fits.min() >= 0 else (fits[fits >= 0], found[fits >= 0])
