"""What fitting and per-row work share: grouping a frame's rows, and choosing their backend."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from gpu_regress.backends import Backend, is_on_device
from gpu_regress.backends.choice import choose_backend, falling_back, home_of, move
from gpu_regress.backends.cuda.rates import Load
from gpu_regress.data.frames import Frame
from gpu_regress.data.groups import Groups, group_rows
from gpu_regress.data.values import Values, to_numbers
from gpu_regress.data.variables import Variables
from gpu_regress.execution.resources import Resources
from gpu_regress.models.model import Model
from gpu_regress.spec import Spec

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_BATCHES_IN_MEMORY = 2  # a card has room for one group as large as this many batches


def falls_back(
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


def home_of_columns(frame: Frame, names: list[str], resources: Resources) -> Backend:
    return home_of(
        [frame[name] for name in names if name in frame], resources.threads, resources.memory
    )


def group_frame(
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


def choose_worker(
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
