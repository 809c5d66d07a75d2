"""Fitting, and working out per-row results, for a frame that is in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend, backend_of, is_on_device
from gpu_regress.backends.choice import choose_backend, falling_back, home_of, move
from gpu_regress.backends.cuda.rates import Load
from gpu_regress.data.design import Batch
from gpu_regress.data.frames import Frame
from gpu_regress.data.groups import INPUT_ROW, Groups, group_rows
from gpu_regress.data.labels import row_positions
from gpu_regress.data.values import Values, to_numbers
from gpu_regress.data.variables import Variables
from gpu_regress.execution import rolling
from gpu_regress.execution.batches import BatchJob, run_in_batches
from gpu_regress.execution.memory import check_results_fit
from gpu_regress.execution.resources import Resources
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.parse import Formula
from gpu_regress.kernels.influence import DIAGNOSTICS
from gpu_regress.models.binding import bind, read_variables
from gpu_regress.models.fitted import Fitted, numbered_keys
from gpu_regress.models.model import Model
from gpu_regress.models.per_row import PREDICTIONS, UNSEEN_GROUP, BatchRows
from gpu_regress.models.solution import Solution, fits_of_groups
from gpu_regress.spec import Spec

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_PER_ROW_BYTES = 200  # for each response: the results and the steps towards them
_BATCHES_IN_MEMORY = 2  # a card has room for one group as large as this many batches


class LongGroup(NamedTuple):
    """One group that is too large to hold, whose rows are read again for each pass."""

    n_rows: int
    bytes_per_row: int  # to read them
    frame: Callable[[int, int], Frame]  # reads the rows from a start to a stop


@dataclass(frozen=True)
class _Reread(Variables):
    model: Model
    group: LongGroup
    needs_conversion = True

    @property
    def n_rows(self) -> int:
        return self.group.n_rows

    def rows(self, start: int, stop: int, backend: Backend) -> Variables:
        frame = self.group.frame(start, stop)
        return Variables.of(read_variables(self.model, frame, backend)).rows(
            0, stop - start, backend
        )


def _falling_back(
    work: Callable[Concatenate[Resources, Arguments], Result],
) -> Callable[Concatenate[Resources, Arguments], Result]:
    """Do the work again on the CPU if "auto" chose a card that fails."""

    @wraps(work)
    def attempts(
        resources: Resources, /, *given: Arguments.args, **named: Arguments.kwargs
    ) -> Result:
        return falling_back(
            resources.backend, lambda name: work(replace(resources, backend=name), *given, **named)
        )

    return attempts


def _home(frame: Frame, names: list[str], resources: Resources) -> Backend:
    return home_of(
        [frame[name] for name in names if name in frame], resources.threads, resources.memory
    )


def _group(
    spec: Spec, columns: Mapping[str, Values], frame: Frame, home: Backend, track_rows: bool = False
) -> Groups:
    # A block of zero width stands for the rows themselves when the model reads nothing else.
    variables = Variables.of(columns or {"": np.empty((frame.n_rows, 0))}, frame.matrix)
    if any(map(is_on_device, variables.blocks)) or home.name != "cpu":
        variables = variables.with_blocks([home.to_device(to_numbers(b)) for b in variables.blocks])
    if frame.group_size is None:
        keys = {name: frame[name] for name in spec.by}
        keys |= {name: move(key, home) for name, key in keys.items() if is_on_device(key)}
        return group_rows(variables, keys, home, track_rows)
    offsets = home.xp.arange(0, frame.n_rows + 1, frame.group_size)
    return Groups(variables, offsets, None, size=frame.group_size)


def _worker(
    model: Model, groups: Groups, home: Backend, resources: Resources, held_per_row: int
) -> Backend:
    """`held_per_row` is the working memory of a job that needs whole groups, or else 0."""
    variables, spec, columns = groups.variables, model.spec, len(model.columns) + 1
    passes = spec.estimator.cost.passes
    per_row = passes * columns * (columns + 2 * model.n_responses)
    n_keys = variables.n_rows if spec.estimator.per_window else len(groups)
    results = n_keys * model.bytes_per_group
    values = variables.n_rows * variables.width
    load = Load(8 * values + results, passes * values, variables.n_rows * per_row, columns**3)
    backend = choose_backend(resources.backend, home, load, resources.memory)
    if held_per_row and resources.backend == "auto" and backend is not home:
        largest = int(np.diff(groups.offsets).max()) * (held_per_row + 8 * variables.width)
        return backend if largest <= _BATCHES_IN_MEMORY * backend.batch_bytes(0) else home
    return backend


@_falling_back
def fit_frame(
    resources: Resources,
    spec: Spec,
    formula: Formula,
    frame: Frame,
    levels: Mapping[Factor, pa.Array] | None = None,
    long: LongGroup | None = None,
) -> Fitted:
    """The solution is left where the data is. Of a `long` group, the frame is only the start."""
    home = _home(frame, [*formula.columns, *spec.option_columns[len(spec.by) :]], resources)
    rolls, streams = spec.estimator.per_window, spec.estimator.cost.streams
    with home.active():
        model, columns = bind(spec, formula, frame, home, levels)
        groups = _group(spec, columns, frame, home, track_rows=rolls)
        del columns
        if long is not None:
            reread = _Reread(groups.variables.blocks, {}, model, long)
            groups = Groups(reread, np.array([0, long.n_rows]), groups.keys)
        groups = rolling.in_order(model, groups, frame, home) if rolls else groups
        held = model.bytes_per_row + rolls * model.bytes_per_group
        backend = _worker(model, groups, home, resources, 0 if streams else held)
    if rolls:
        with home.active(), backend.active():
            return rolling.fit(model, groups, frame, home, backend)
    n_fits = len(groups) * model.n_responses
    check_results_fit(len(groups) * model.bytes_per_group, n_fits, len(model.columns))
    per_row = model.bytes_per_row + (long.bytes_per_row if long else 0)
    job = BatchJob(
        lambda batch, _: spec.estimator.fit(model, batch), per_row, model.bytes_per_group, streams
    )
    with home.active(), backend.active():
        parts = run_in_batches(job, groups, home, backend)
        solution = Solution.concatenate(parts, n_fits, home)
        if groups.order is not None:
            solution = solution.take(fits_of_groups(groups.order, model.n_responses))
    return Fitted(model, groups.keys, solution, backend.name)


@_falling_back
def compute_rows(
    resources: Resources, fitted: Fitted, frame: Frame, level: float | None
) -> dict[str, np.ndarray]:
    """Predictions with intervals of this `level` or, for `None`, diagnostics.

    The rows need not be whole groups. Each column has the shape (rows, responses).
    """
    model, spec, k = fitted.model, fitted.model.spec, fitted.model.n_responses
    needed = model.columns_needed(with_response=level is None)
    frame.require(needed)
    if frame.n_rows == 0:
        names = DIAGNOSTICS if level is None else PREDICTIONS
        return {n: np.empty((0, k), np.uint8 if n == "status" else float) for n in names}
    home = _home(frame, [*needed[len(spec.by) :], *filter(None, [spec.weights])], resources)
    with home.active():
        columns = read_variables(model, frame, home, with_response=level is None)
        groups = _group(spec, columns, frame, home, track_rows=True)
    known = np.zeros(1, np.int64)
    if spec.by:
        keys = numbered_keys(spec, len(groups)) if groups.keys is None else groups.keys
        known = row_positions(keys, fitted.keys, resources.host)
    if groups.order is not None:
        known = known[np.argsort(home.to_host(groups.order))]
    per_row, owner = model.bytes_per_row + _PER_ROW_BYTES * k, backend_of(fitted.solution.flags)
    backend = _worker(model, groups, home, resources, per_row)
    results: dict[str, np.ndarray] = {}

    def compute(batch: Batch, span: slice) -> None:
        fits = owner.to_device(fits_of_groups(known[span], k))
        solution = fitted.solution.take(fits).moved(lambda array: move(array, backend))
        rows, estimator = BatchRows(model, batch, solution), spec.estimator
        computed = estimator.diagnose(rows) if level is None else estimator.predict(rows, level)
        place: Array | slice
        if INPUT_ROW in batch.whole.variables:
            place = backend.to_host(batch.whole.variables[INPUT_ROW]).astype(np.int64)
        else:
            place = slice(int(groups.offsets[span.start]), int(groups.offsets[span.stop]))
        unseen = None
        if known[span].min() < 0:
            unseen = known[span][backend.to_host(batch.whole.group)] < 0
        for name, values in computed.items():
            values = backend.to_host(values)
            if unseen is not None:
                values[unseen] = UNSEEN_GROUP if name == "status" else np.nan
            if name not in results:
                results[name] = np.empty((frame.n_rows, k), values.dtype)
            results[name][place] = values

    job = BatchJob(compute, per_row, model.bytes_per_group)
    with home.active(), backend.active():
        for _ in run_in_batches(job, groups, home, backend):
            pass
    return results
