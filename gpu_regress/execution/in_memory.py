"""Fitting a frame that is in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Backend
from gpu_regress.data.frames import Frame
from gpu_regress.data.groups import Groups
from gpu_regress.data.variables import Variables
from gpu_regress.execution import rolling
from gpu_regress.execution.batches import BatchJob, run_in_batches
from gpu_regress.execution.memory import check_results_fit
from gpu_regress.execution.placing import choose_worker, falls_back, group_frame, home_of_columns
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.response_blocks import (
    FITTING_BYTES,
    count_responses,
    join_blocks,
    one_after_another,
    split_responses,
)
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.parse import Formula
from gpu_regress.models.binding import bind, read_variables
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import Model
from gpu_regress.models.solution import Solution, fits_of_groups
from gpu_regress.spec import Spec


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


@falls_back
def fit_frame(
    resources: Resources,
    spec: Spec,
    formula: Formula,
    frame: Frame,
    levels: Mapping[Factor, pa.Array] | None = None,
    long: LongGroup | None = None,
) -> Fitted:
    """The solution is left where the data is. Of a `long` group, the frame is only the start."""
    k = count_responses(formula, frame)
    blocks = None if long else split_responses(spec, formula, frame, k, FITTING_BYTES, resources)
    if blocks is None:
        return _fit_together(resources, spec, formula, frame, levels, long)
    fits = (_fit_together(resources, b.spec, b.formula, b.frame, levels, None) for b in blocks)
    return join_blocks(spec, formula, k, fits)


def _fit_together(
    resources: Resources,
    spec: Spec,
    formula: Formula,
    frame: Frame,
    levels: Mapping[Factor, pa.Array] | None,
    long: LongGroup | None,
) -> Fitted:
    home = home_of_columns(
        frame, [*formula.columns, *spec.option_columns[len(spec.by) :]], resources
    )
    rolls, streams = spec.estimator.per_window, spec.estimator.cost.streams
    with home.active():
        model, columns = bind(spec, formula, frame, home, levels)
        groups = group_frame(spec, columns, frame, home, track_rows=rolls)
        del columns
        if long is not None:
            reread = _Reread(groups.variables.blocks, {}, model, long)
            groups = Groups(reread, np.array([0, long.n_rows]), groups.keys)
        groups = rolling.in_order(model, groups, frame, home) if rolls else groups
        held = model.bytes_per_row + rolls * model.bytes_per_group
        backend = choose_worker(model, groups, home, resources, 0 if streams else held)
    if rolls:
        with home.active(), backend.active():
            return rolling.fit(model, groups, frame, home, backend)
    n_fits = len(groups) * model.n_responses
    if home.name == "cpu":  # a card refuses an allocation itself, where a host would swap
        check_results_fit(len(groups) * model.bytes_per_group, n_fits, len(model.columns))
    with home.active(), backend.active():
        inner, stored = one_after_another(model, groups, home)
        per_row = inner.bytes_per_row + (long.bytes_per_row if long else 0)
        job = BatchJob(
            lambda batch, _: spec.estimator.fit(inner, batch),
            per_row,
            inner.bytes_per_group,
            streams,
        )
        solution = Solution.concatenate(run_in_batches(job, stored, home, backend), n_fits, home)
        if stored is not groups:
            solution = solution.take(home.xp.arange(n_fits).reshape(-1, len(groups)).T.ravel())
        if groups.order is not None:
            solution = solution.take(fits_of_groups(groups.order, model.n_responses))
    return Fitted(model, groups.keys, solution, backend.name)
