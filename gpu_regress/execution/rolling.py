"""Rolling fits of groups that are in memory, put back in the order of the input's rows."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Backend
from gpu_regress.backends.choice import move
from gpu_regress.data.design import Batch
from gpu_regress.data.frames import Frame
from gpu_regress.data.groups import INPUT_ROW, Groups
from gpu_regress.data.sorting import is_sorted_within_groups, sort_within_groups
from gpu_regress.data.values import to_arrow
from gpu_regress.errors import RegressError
from gpu_regress.execution.batches import BatchJob, run_in_batches
from gpu_regress.execution.memory import check_results_fit, exceeds_memory, free_bytes
from gpu_regress.models.estimator import WindowEstimator
from gpu_regress.models.factoring import factor_width
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import ORDER, Model
from gpu_regress.models.rolling.windows import longest_run
from gpu_regress.models.solution import Solution, fits_of_groups

_WORKING_BYTES = 64  # for each row of a batch: its window's bounds and its place


def _estimator(model: Model) -> WindowEstimator:
    assert isinstance(model.spec.estimator, WindowEstimator)
    return model.spec.estimator


def row_keys(model: Model, frame: Frame) -> pa.Table:
    """Each row's keys, copied so that later changes to the input cannot reach them."""
    names = model.spec.key_columns
    return pa.table({name: pa.concat_arrays(to_arrow(frame[name]).chunks) for name in names})


def in_order(model: Model, groups: Groups, frame: Frame, home: Backend) -> Groups:
    variables, offsets = groups.variables, groups.offsets
    if ORDER not in variables:
        return groups
    if not is_sorted_within_groups(variables[ORDER], offsets):
        if INPUT_ROW not in variables:
            variables = variables.including(INPUT_ROW, home.xp.arange(variables.n_rows))
        variables = sort_within_groups(variables, offsets, ORDER, home)
    if _estimator(model).window is not None:
        tied = variables[ORDER][1:] == variables[ORDER][:-1]
        tied[offsets[1:-1] - 1] = False
        if bool(tied.any()):
            at = int(tied.argmax())
            pair = (
                variables[INPUT_ROW][at : at + 2].tolist()
                if INPUT_ROW in variables
                else (at, at + 1)
            )
            rows = " and ".join(frame.describe_row(int(row)) for row in pair)
            raise RegressError(
                f"`window` counts rows, so a group's values of {model.spec.order!r} must be "
                f"distinct, but {rows} have the same. Add a column to `by`, or use `span`."
            )
    return replace(groups, variables=variables)


def _factor_bytes_per_row(model: Model) -> int:
    """Each run of windows has a factor for its middle, and up to two for the rows it is made of."""
    n_terms = len(model.columns)
    run = min(_estimator(model).window or longest_run(n_terms), longest_run(n_terms))
    expands = _estimator(model).window is None and _estimator(model).span is None
    return (2 if expands else 3) * 8 * factor_width(n_terms) // run


def _check_room(model: Model, longest: int, bytes_per_row: int, n_rows: int) -> None:
    n_bytes = longest * bytes_per_row + n_rows * model.bytes_per_group
    if exceeds_memory(n_bytes):
        raise RegressError(
            f"The windows of a group of {longest:,} rows and {len(model.columns):,} terms need "
            f"{n_bytes / 1e9:,.1f} GB with the results, but {free_bytes() / 1e9:,.1f} GB is free. "
            "Use fewer terms, or split the group."
        )


def roll(model: Model, groups: Groups, home: Backend, backend: Backend) -> Solution:
    offsets, elsewhere = home.to_host(groups.offsets), backend.name != home.name
    per_row = model.bytes_per_row + _WORKING_BYTES + _factor_bytes_per_row(model)
    per_row += elsewhere * model.bytes_per_group
    if not elsewhere and home.name == "cpu":
        _check_room(model, int(np.diff(offsets).max()), per_row, groups.variables.n_rows)
    with home.active():
        results = _estimator(model).room(model, groups.variables.n_rows, home)

    def fit_batch(batch: Batch, span: slice) -> None:
        start, stop = int(offsets[span.start]), int(offsets[span.stop])
        with home.active():
            if INPUT_ROW in groups.variables:
                place = groups.variables[INPUT_ROW][start:stop].astype(np.int64)
            else:
                place = home.xp.arange(start, stop)
        if not elsewhere:
            return _estimator(model).fit_into(model, batch, place, results)
        own = _estimator(model).fit(model, batch).arrays()
        with home.active():
            fits = fits_of_groups(place, model.n_responses)
            for name, values in results.arrays().items():
                values[fits] = move(own[name], home)

    job = BatchJob(fit_batch, per_row, 0)
    for _ in run_in_batches(job, groups, home, backend):
        pass
    return results


def fit(model: Model, groups: Groups, frame: Frame, home: Backend, backend: Backend) -> Fitted:
    n_keys = frame.n_rows
    check_results_fit(n_keys * model.bytes_per_group, n_keys * model.n_responses, len(model.terms))
    return Fitted(model, row_keys(model, frame), roll(model, groups, home, backend), backend.name)
