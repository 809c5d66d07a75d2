"""Fitting rows that are spread over workers: shuffle by key, then fit each partition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import dask
import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from gpu_regress.data.files.replacing import temporary_folder
from gpu_regress.data.files.types import common_type
from gpu_regress.errors import RegressError
from gpu_regress.execution.budget import Budget
from gpu_regress.execution.cluster.tasks import OneAtATime, exchange, for_each, kept, task_resources
from gpu_regress.execution.hashing import buckets_of
from gpu_regress.execution.joining import join_groups, take_keys
from gpu_regress.execution.partitions import (
    ROW,
    Labels,
    Part,
    Plan,
    numbered,
    pack,
    split,
    windows_in_order,
)
from gpu_regress.execution.progress import Stage
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.spilled import all_decoded, fit_partitions
from gpu_regress.formula.parse import Formula
from gpu_regress.models.fitted import Fitted
from gpu_regress.spec import Spec

_BUCKETS = 4096


class _Census(NamedTuple):
    """What one piece of the input holds."""

    schema: pa.Schema
    labels: Labels
    bucket_sizes: np.ndarray
    n_bytes: int


@dataclass(frozen=True)
class ClusterWindows:
    """A rolling fit that stays on the workers: a `Fitted` for each piece that has windows."""

    parts: list[Delayed]
    pieces: list[int]
    starts: list[int]  # the first row of each
    like: Fitted  # one row of it


def _buckets(table: pa.Table, by: Sequence[str]) -> np.ndarray:
    return buckets_of([table[name] for name in by], len(table), _BUCKETS)


def _take_census(spec: Spec, formula: Formula, resources: Resources, table: pa.Table) -> _Census:
    sizes = np.bincount(_buckets(table, spec.by), minlength=_BUCKETS).astype(np.uint32)
    schema = all_decoded(table[:0]).schema
    return _Census(schema, Labels.of(table, formula, resources), sizes, table.nbytes)


def _common_schema(censuses: Sequence[_Census]) -> pa.Schema:
    """One partition of a frame may hold integers where another holds floats, or nothing."""
    types: dict[str, dict[pa.DataType, str]] = {name: {} for name in censuses[0].schema.names}
    for at, census in enumerate(censuses):
        for field in census.schema if census.bucket_sizes.any() else ():
            if field.type != pa.null():
                types[field.name].setdefault(field.type, f"partition {at}")
    return pa.schema({name: common_type(name, found, False) for name, found in types.items()})


class Survey(NamedTuple):
    """The pieces that have rows: numbered, decoded, and of one schema."""

    plan: Plan
    pieces: list[Delayed]
    filled: list[int]  # their places among all the pieces
    starts: np.ndarray  # their first rows
    bucket_sizes: np.ndarray


def survey_pieces(
    spec: Spec,
    formula: Formula,
    pieces: list[Delayed],
    resources: Resources,
    describe_row: Callable[[int], str],
) -> Survey | None:
    """`None` if there are no rows."""
    each_task = task_resources(resources)[0]
    pieces = kept(pieces)
    Stage("Reading on the workers", 0)
    censuses = dask.compute(*for_each(partial(_take_census, spec, formula, each_task), pieces))
    starts = [0, *accumulate(int(census.bucket_sizes.sum()) for census in censuses)]
    if starts[-1] == 0:
        return None
    stored = -(-sum(census.n_bytes for census in censuses) // starts[-1])
    plan = Plan(spec, formula, each_task, Budget.of(each_task, stored, spec, formula), describe_row)
    for census in censuses:
        plan.labels.add(census.labels, resources)
    filled = np.flatnonzero(np.diff(starts)).tolist()
    prepare = partial(_prepare, _common_schema(censuses))
    pieces = for_each(prepare, [pieces[at] for at in filled], [starts[at] for at in filled])
    sizes = np.stack([census.bucket_sizes for census in censuses]).sum(axis=0, dtype=np.int64)
    return Survey(plan, pieces, filled, np.array(starts)[filled], sizes)


def fit_pieces(
    spec: Spec,
    formula: Formula,
    pieces: list[Delayed],
    resources: Resources,
    describe_row: Callable[[int], str],
) -> Fitted | ClusterWindows:
    """`pieces` are Arrow tables of the model's columns, in input order."""
    if (survey := survey_pieces(spec, formula, pieces, resources, describe_row)) is None:
        raise RegressError("The data has no rows.")
    plan, pieces, filled, starts, sizes = survey
    if not spec.by:
        plan.budget.require_room(spec, int(sizes.sum()), "The data")
    Stage("Fitting on the workers", int(sizes.sum()))
    fits = _fit_buckets(plan, pieces, sizes, task_resources(resources)[1])
    if not spec.estimator.per_window:
        parts = (part.fitted for each in dask.compute(*fits) for part in each)
        return join_groups(parts, resources.host)
    fits = kept(fits)
    found = dask.compute(*for_each(partial(_sample, starts), fits))
    samples = [sample for sample, _ in found if sample]
    with_windows = sorted(set().union(*(pieces for _, pieces in found)))
    filled, starts = [filled[at] for at in with_windows], starts[with_windows]
    backends = ", ".join(sorted({sample.backend for sample in samples}))
    like = replace(samples[0], backend=backends)
    routed = for_each(partial(_route_windows, starts), fits)
    ordered = for_each(partial(windows_in_order, like=like), exchange(routed, len(filled)))
    return ClusterWindows(kept(ordered), filled, starts.tolist(), like)


def _prepare(schema: pa.Schema, table: pa.Table, first_row: int) -> pa.Table:
    try:
        return numbered(all_decoded(table).cast(schema), first_row)
    except pa.ArrowException as error:
        raise RegressError(f"The partitions' columns differ in type: {error}") from None


def _fit_buckets(
    plan: Plan, pieces: list[Delayed], sizes: np.ndarray, n_tasks: int
) -> list[Delayed]:
    """Lists of parts. A bucket that no task can hold is not shuffled, but fetched and spilled."""
    heavy = sizes > 2 * plan.budget.partition_rows
    n_light = int(sizes[~heavy].sum())
    fits = []
    for bucket in np.flatnonzero(heavy).tolist():
        rows = OneAtATime(for_each(partial(_rows_in_bucket, plan.spec.by, bucket), pieces))
        fits += for_each(partial(_fit_heavy, plan, rows), [int(sizes[bucket])])
    if n_light:
        targets = pack(sizes, min(plan.budget.partition_rows, -(-n_light // n_tasks)), heavy)
        used = np.unique(targets[~heavy & (sizes > 0)])
        targets = np.where(
            heavy, len(used), np.minimum(np.searchsorted(used, targets), len(used) - 1)
        )
        routed = for_each(partial(_route, plan.spec.by, targets, len(used)), pieces)
        fits += for_each(partial(_fit_light, plan), exchange(routed, len(used)))
    return fits


def _route(
    by: Sequence[str], targets: np.ndarray, n_targets: int, table: pa.Table
) -> list[tuple[int, pa.Table]]:
    return [pair for pair in split(table, targets[_buckets(table, by)]) if pair[0] < n_targets]


def _fit_light(plan: Plan, table: pa.Table | None) -> list[Part]:
    return [] if table is None else [plan.fit(table)]


def _rows_in_bucket(by: Sequence[str], bucket: int, table: pa.Table) -> pa.Table:
    return table.filter(_buckets(table, by) == bucket)


def _fit_heavy(plan: Plan, tables: OneAtATime, n_rows: int) -> list[Part]:
    with temporary_folder(plan.resources.temp_dir) as folder:
        return list(fit_partitions(plan, tables, n_rows, Path(folder)))


def _sample(starts: np.ndarray, parts: list[Part]) -> tuple[Fitted | None, set[int]]:
    """One window, and the pieces of the input that the windows belong to."""
    pieces = (np.searchsorted(starts, np.asarray(part.rows), "right") - 1 for part in parts)
    filled = {at for each in pieces for at in np.flatnonzero(np.bincount(each)).tolist()}
    return take_keys(parts[0].fitted, np.arange(1)) if parts else None, filled


def _route_windows(starts: np.ndarray, parts: list[Part]) -> list[tuple[int, pa.Table]]:
    return [
        pair
        for table in map(Part.windows, parts)
        for pair in split(table, np.searchsorted(starts, table[ROW].to_numpy(), "right") - 1)
    ]
