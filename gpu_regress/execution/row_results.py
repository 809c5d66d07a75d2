"""Work on the rows of a frame in memory whose fits are known, such as prediction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.backends.choice import move
from gpu_regress.data.design import Batch
from gpu_regress.data.frames import Frame
from gpu_regress.data.groups import INPUT_ROW
from gpu_regress.data.labels import row_positions
from gpu_regress.data.values import Values, is_categorical
from gpu_regress.execution.batches import BatchJob, run_in_batches
from gpu_regress.execution.placing import choose_worker, falls_back, group_frame, home_of_columns
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.response_blocks import (
    FITTING_BYTES,
    one_after_another,
    split_responses,
)
from gpu_regress.kernels.influence import DIAGNOSTICS
from gpu_regress.models.binding import read_variables
from gpu_regress.models.fitted import Fitted, numbered_keys
from gpu_regress.models.model import Model
from gpu_regress.models.per_row import PREDICTIONS, UNSEEN_GROUP, BatchRows
from gpu_regress.models.residuals import RowValue, row_values

Result = TypeVar("Result")
_PER_ROW_BYTES = 200  # for each response: the results and the steps towards them


class FileFrame(Frame):
    """Rows of a file, where 7 and "7" are the same key."""


class Placed(NamedTuple):
    """A batch of a frame's rows with their fits, and where both belong."""

    rows: BatchRows
    fits: np.ndarray  # a row for each of the batch's groups; negative for one that is unseen
    cells: tuple[Any, Any]  # its index in an array of (rows, responses), if rows are tracked
    home: Backend  # of the frame, and of any arrays in `cells`


@dataclass(frozen=True)
class RowJob(Generic[Result]):
    """Work on rows whose fits are known. Its `Model` may be for a block of the responses."""

    columns: Callable[[Model], Sequence[str]]  # that the frame must have, the keys first
    read: Callable[[Model, Frame, Backend], Mapping[str, Values]]
    work: Callable[[Placed], Result]
    value_bytes: int = _PER_ROW_BYTES
    fit_bytes: int = 0
    track_rows: bool = False


def keys_to_match(fitted: Fitted, frame: Frame) -> pa.Table:
    """The fit's keys, as this frame would hold them."""
    is_file = isinstance(frame, FileFrame)
    return fitted.keys_as_text(lambda name: is_file and is_categorical(frame[name]))


def map_fitted_rows(
    resources: Resources, fitted: Fitted, frame: Frame, job: RowJob[Result]
) -> list[Result]:
    """The results for each batch. The frame has some rows, which need not be whole groups."""
    model, k = fitted.model, fitted.model.n_responses
    blocks = split_responses(model.spec, model.coding.formula, frame, k, job.value_bytes, resources)
    if blocks is None:
        return _map_block(resources, fitted, model, range(k), frame, job)
    found = (_map_block(resources, fitted, b.of(model), b.responses, b.frame, job) for b in blocks)
    return list(chain.from_iterable(found))


def _map_block(
    resources: Resources,
    fitted: Fitted,
    model: Model,
    responses: range,
    frame: Frame,
    job: RowJob[Result],
) -> list[Result]:
    spec, needed = model.spec, job.columns(model)
    frame.require(needed)
    home = home_of_columns(
        frame, [*needed[len(spec.by) :], *filter(None, [spec.weights])], resources
    )
    with home.active():
        groups = group_frame(spec, job.read(model, frame, home), frame, home, job.track_rows)
        inner, stored = one_after_another(model, groups, home)
    known = np.zeros(1, np.int64)
    if spec.by:
        keys = numbered_keys(spec, len(groups)) if groups.keys is None else groups.keys
        known = row_positions(keys, keys_to_match(fitted, frame), resources.host)
    if groups.order is not None:
        known = known[np.argsort(home.to_host(groups.order))]
    fits = known[:, None] * fitted.model.n_responses + np.arange(responses.start, responses.stop)
    fits = fits if stored is groups else fits.T.reshape(-1, 1)
    per_row = inner.bytes_per_row + job.value_bytes * inner.n_responses
    backend = choose_worker(inner, stored, home, resources, per_row)

    def cells(batch: Batch, span: slice) -> tuple[Any, Any]:
        start, stop = int(stored.offsets[span.start]), int(stored.offsets[span.stop])
        place: Any = slice(start, stop)
        if INPUT_ROW in batch.whole.variables:
            place = move(batch.whole.variables[INPUT_ROW].astype(np.int64), home)
        if stored is groups:
            return place, slice(responses.start, responses.stop)
        with home.active():
            place = (home.xp.arange(start, stop) if isinstance(place, slice) else place)[:, None]
            return place % frame.n_rows, responses.start + place // frame.n_rows

    def work(batch: Batch, span: slice) -> Result:
        own, solution = fits[span].ravel(), fitted.solution
        if len(own) != len(solution) or not np.array_equal(own, np.arange(len(own))):
            solution = solution.take(backend_of(solution.flags).to_device(own))
        rows = BatchRows(inner, batch, solution.moved(lambda array: move(array, backend)))
        return job.work(Placed(rows, fits[span], cells(batch, span), home))

    batch_job = BatchJob(work, per_row, inner.bytes_per_group + job.fit_bytes * inner.n_responses)
    with home.active(), backend.active():
        return list(run_in_batches(batch_job, stored, home, backend))


def _row_job(work: Callable[[Placed], Result], with_response: bool) -> RowJob[Result]:
    return RowJob(
        lambda model: model.columns_needed(with_response),
        partial(read_variables, with_response=with_response),
        work,
        track_rows=True,
    )


def _store(
    results: dict[str, Array],
    computed: Mapping[str, Array],
    placed: Placed,
    shape: tuple[int, int],
    target: Backend,
) -> None:
    batch, unseen = placed.rows.batch, None
    if placed.fits.min() < 0:
        unseen = target.to_device(placed.fits[batch.backend.to_host(batch.whole.group), 0] < 0)
    cells = tuple(each if isinstance(each, slice) else move(each, target) for each in placed.cells)
    is_in_place = len(computed) == 1 and isinstance(cells[0], slice)
    for name, values in computed.items():
        values = move(values, target)
        with target.active():
            if unseen is not None:
                values[unseen] = UNSEEN_GROUP if name == "status" else np.nan
            if is_in_place and values.shape == shape:
                results[name] = values
                continue
            if name not in results:
                results[name] = target.xp.empty(shape, values.dtype)
            if shape[1] == 1 and isinstance(cells[1], slice):  # one axis is indexed much faster
                results[name][:, 0][cells[0]] = values[:, 0]
            else:
                results[name][cells] = values


@falls_back
def compute_rows(
    resources: Resources, fitted: Fitted, frame: Frame, level: float | None
) -> dict[str, np.ndarray]:
    """Predictions with intervals of this `level` or, for `None`, diagnostics.

    The rows need not be whole groups. Each column has the shape (rows, responses).
    """
    estimator, shape = fitted.model.spec.estimator, (frame.n_rows, fitted.model.n_responses)
    if frame.n_rows == 0:
        frame.require(fitted.model.columns_needed(with_response=level is None))
        names = DIAGNOSTICS if level is None else PREDICTIONS
        return {n: np.empty(shape, np.uint8 if n == "status" else float) for n in names}
    results: dict[str, np.ndarray] = {}

    def work(placed: Placed) -> None:
        rows = placed.rows
        computed = estimator.diagnose(rows) if level is None else estimator.predict(rows, level)
        _store(results, computed, placed, shape, resources.host)

    map_fitted_rows(resources, fitted, frame, _row_job(work, with_response=level is None))
    return results


@falls_back
def compute_values(
    resources: Resources, fitted: Fitted, frame: Frame, name: RowValue
) -> tuple[Array, bool]:
    """One diagnostic, where the data is; and whether it shows the rows to be those fitted."""
    shape = frame.n_rows, fitted.model.n_responses
    if frame.n_rows == 0:
        return np.empty(shape), False
    results: dict[str, Array] = {}

    def work(placed: Placed) -> int:
        values, is_same = row_values(placed.rows, name)
        _store(results, {name: values}, placed, shape, placed.home)
        return placed.fits.size if is_same and placed.fits.min() >= 0 else 0

    job = _row_job(work, with_response=True)
    if fitted.model.spec.estimator.is_plain_least_squares:
        job = replace(job, value_bytes=FITTING_BYTES)
    confirmed = map_fitted_rows(resources, fitted, frame, job)
    return results[name], all(confirmed) and sum(confirmed) == len(fitted.solution)
