"""Totals over each fit's rows, for any run of rows in memory. The runs' totals are merged later."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.backends.choice import move
from gpu_regress.data.design import Batch
from gpu_regress.data.frames import Frame
from gpu_regress.data.labels import row_positions
from gpu_regress.data.values import Values
from gpu_regress.execution.batches import BatchJob, run_in_batches
from gpu_regress.execution.in_memory import _falling_back, _group, _home, _worker
from gpu_regress.execution.memory import naming_lack_of_memory
from gpu_regress.execution.resources import Resources
from gpu_regress.models.fitted import Fitted, numbered_keys
from gpu_regress.models.model import Model
from gpu_regress.models.per_row import BatchRows
from gpu_regress.models.solution import fits_of_groups

_PER_ROW_BYTES = 200  # for each response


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
    return pa.FixedSizeListArray.from_arrays(array.ravel(), int(np.prod(array.shape[1:])))


def from_lists(column: pa.ChunkedArray, shape: tuple[int, ...]) -> np.ndarray:
    return column.combine_chunks().flatten().to_numpy().reshape(-1, *shape)


@_falling_back
def _sum_rows(
    resources: Resources, fitted: Fitted, frame: Frame, totals: Totals
) -> tuple[np.ndarray, np.ndarray]:
    model, spec, k = fitted.model, fitted.model.spec, fitted.model.n_responses
    needed, shape = totals.columns(model), totals.shape(model)
    frame.require(needed)
    if frame.n_rows == 0:
        return np.empty(0, np.int64), np.empty((0, *shape))
    home = _home(frame, [*needed[len(spec.by) :], *filter(None, [spec.weights])], resources)
    with home.active():
        groups = _group(spec, totals.read(model, frame, home), frame, home)
    known = np.zeros(1, np.int64)
    if spec.by:
        keys = numbered_keys(spec, len(groups)) if groups.keys is None else groups.keys
        known = row_positions(keys, fitted.keys, resources.host)
    if groups.order is not None:
        known = known[np.argsort(home.to_host(groups.order))]
    per_row, owner = model.bytes_per_row + _PER_ROW_BYTES * k, backend_of(fitted.solution.flags)
    backend = _worker(model, groups, home, resources, per_row)

    def add_up(batch: Batch, span: slice) -> np.ndarray:
        fits = owner.to_device(fits_of_groups(known[span], k))
        solution = fitted.solution.take(fits).moved(lambda array: move(array, backend))
        return backend.to_host(totals.add_up(BatchRows(model, batch, solution)))

    job = BatchJob(add_up, per_row, model.bytes_per_group + 16 * k * int(np.prod(shape)))
    with home.active(), backend.active():
        found = np.concatenate(list(run_in_batches(job, groups, home, backend)))
    fits = fits_of_groups(known, k)
    return (fits, found) if known.min() >= 0 else (fits[fits >= 0], found[fits >= 0])
