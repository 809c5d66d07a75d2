"""Fitting more rows than memory holds: they are hashed by key into partitions on disk."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from gpu_regress.data.codes import encode_together
from gpu_regress.data.files.replacing import temporary_folder
from gpu_regress.data.frames import Frame
from gpu_regress.data.labels import row_positions
from gpu_regress.errors import listing
from gpu_regress.execution.hashing import buckets_of, decoded
from gpu_regress.execution.in_memory import LongGroup
from gpu_regress.execution.joining import join_groups, take_keys
from gpu_regress.execution.lagging import Lagging, given_lags, in_input_order
from gpu_regress.execution.partitions import (
    ROW,
    Labels,
    Part,
    Plan,
    numbered,
    pack,
    windows_in_order,
)
from gpu_regress.execution.progress import Stage
from gpu_regress.execution.spill_file import Partition, spilled
from gpu_regress.models.fitted import Fitted

Item = TypeVar("Item")
_PLACE = "\0place"  # of a row among those whose lags are wanted
_LEAST_BATCH_ROWS = 256  # rather than write smaller batches, split the partitions again


def fit_spilled(plan: Plan, tables: Iterable[pa.Table], n_rows: int) -> Iterator[Fitted]:
    """One fit or, for rolling windows, a fit for each run of the input's rows."""
    if not plan.spec.by:
        plan.budget.require_room(plan.spec, n_rows, "The data")

    with (
        temporary_folder(plan.resources.temp_dir) as folder,
        closing(
            fit_partitions(plan, labelled(plan, tables, n_rows), n_rows, Path(folder))
        ) as parts,
    ):
        if plan.spec.estimator.per_window:
            yield from _in_input_order(plan, parts, n_rows, Path(folder))
            return
        fitted = join_groups((part.fitted for part in parts), plan.resources.host)
    yield fitted


def labelled(plan: Plan, tables: Iterable[pa.Table], n_rows: int) -> Iterator[pa.Table]:
    """Numbered and decoded, with their labels added to the plan's."""
    stage = Stage("Spilling", n_rows)
    for table in tables:
        plan.labels.add(Labels.of(table, plan.formula, plan.resources), plan.resources)
        yield numbered(all_decoded(table), stage.done)
        stage.advance(len(table))


def all_decoded(table: pa.Table) -> pa.Table:
    return pa.table(list(map(decoded, table.columns)), names=table.column_names)


def fit_partitions(
    plan: Plan, tables: Iterable[pa.Table], n_rows: int, folder: Path
) -> Generator[Part, None, None]:
    """`tables` are numbered and decoded, and `plan.labels` are whole once they have been read."""
    with closing(_partitions(plan, tables, n_rows, folder, "Fitting")) as partitions:
        yield from (_fit_partition(plan, partition) for partition in partitions)


def _partitions(
    plan: Plan, tables: Iterable[pa.Table], n_rows: int, folder: Path, work: str
) -> Generator[Partition, None, None]:
    """Whole groups that memory can hold, or a single group that it cannot."""
    budget = plan.budget
    n_buckets = min(-(-n_rows // budget.partition_rows), budget.chunk_rows // _LEAST_BATCH_ROWS)

    def route(table: pa.Table) -> tuple[pa.Table, np.ndarray]:
        return table, buckets_of([table[name] for name in plan.spec.by], len(table), n_buckets)

    with (
        closing(_ahead(map(route, tables), plan.resources.host.threads > 1)) as routed,
        spilled(routed, folder / "rows.arrow") as partitions,
    ):
        stage = Stage(work, n_rows)
        # The largest come first, so that a group that is too large is refused early.
        for partition in sorted(partitions, key=len, reverse=True):
            if len(partition) <= min(2 * budget.partition_rows, budget.most_rows):
                yield partition
            else:
                yield from _split_large(plan, partition, folder)
            stage.advance(len(partition))


def _ahead(items: Iterator[Item], in_parallel: bool) -> Generator[Item, None, None]:
    """Make each item while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:

        def start() -> Callable[[], Item | None]:
            if in_parallel:
                with suppress(RuntimeError):  # the main thread has ended
                    return thread.submit(next, items, None).result
            return partial(next, items, None)

        coming = start()
        while (item := coming()) is not None:
            coming = start()
            yield item


def _count_keys(plan: Plan, partition: Partition) -> tuple[pa.Table, np.ndarray]:
    by = list(plan.spec.by)
    if not by:
        return pa.table({}), np.array([len(partition)])
    keys = partition.rows(0, 1).select(by)[:0]
    sizes: np.ndarray = np.empty(0)
    for table in partition.runs(plan.budget.chunk_rows):
        both = [pa.chunked_array([*keys[name].chunks, *table[name].chunks]) for name in by]
        codes = encode_together(by, both, plan.resources.host)
        counts = np.bincount(codes.from_zero(), np.concatenate([sizes, np.ones(len(table))]))
        present = np.flatnonzero(counts)
        keys, sizes = pa.table(codes.labels(present), names=by), counts[present]
    return keys, sizes.astype(np.int64)


def _split_large(plan: Plan, partition: Partition, folder: Path) -> Iterator[Partition]:
    """Split a partition by the exact sizes of its groups."""
    budget, (keys, sizes) = plan.budget, _count_keys(plan, partition)
    largest = [column[int(sizes.argmax())].as_py() for column in keys.columns]
    name = f"The group {listing(largest)}" if largest else "The data"
    budget.require_room(plan.spec, int(sizes.max()), name)
    if len(sizes) == 1:
        yield partition
        return
    targets = pack(sizes, budget.partition_rows, alone=sizes > budget.partition_rows)
    routed = (
        (table, targets[row_positions(table, keys, plan.resources.host)])
        for table in partition.runs(budget.chunk_rows)
    )
    with spilled(routed, folder / "split.arrow") as smaller:
        yield from smaller


def _fit_partition(plan: Plan, partition: Partition) -> Part:
    """A partition that is still too large to hold is a single group."""
    n_rows, budget = len(partition), plan.budget
    if n_rows <= max(budget.most_rows, 2 * budget.partition_rows):
        return plan.fit(partition.rows(0, n_rows))
    lagging = Lagging(plan.spec, plan.formula.lagged) if plan.formula.lagged else None
    with spilled_lags(lagging, plan, partition.runs(budget.chunk_rows), n_rows) as lags:

        def frame(start: int, stop: int) -> Frame:
            return given_lags(plan.frame(partition.rows(start, stop)), lags(start, stop))

        return plan.fit(partition.rows(0, 1), LongGroup(n_rows, budget.working, frame))


@contextmanager
def spilled_lags(
    lagging: Lagging | None, plan: Plan, tables: Iterable[pa.Table], n_rows: int
) -> Iterator[Callable[[int, int], pa.Table | None]]:
    """Gives the lags of any span of the rows of `tables`, which are as for `fit_partitions`."""
    if lagging is None:
        yield lambda start, stop: None
        return
    spec = replace(plan.spec, by=tuple(plan.spec.series_keys))
    budget = replace(plan.budget, streams=False)

    def placed() -> Iterator[pa.Table]:
        done = 0
        for table in tables:
            places = pa.array(np.arange(done, done := done + len(table)))
            yield table.select([*lagging.columns, ROW]).append_column(_PLACE, places)

    by_series = replace(plan, spec=spec, budget=budget)
    with (
        temporary_folder(plan.resources.temp_dir) as folder,
        closing(_partitions(by_series, placed(), n_rows, Path(folder), "Finding lags")) as series,
    ):
        parts = (lagging.table(plan, each.rows(0, len(each)), _PLACE) for each in series)
        routed = ((part, part[ROW].to_numpy() // budget.chunk_rows) for part in parts)
        with spilled(routed, Path(folder, "runs.arrow")) as runs:
            ordered = (in_input_order(run.rows(0, len(run))) for run in runs)
            together = ((table, np.zeros(len(table), np.uint8)) for table in ordered)
            with spilled(together, Path(folder, "lags.arrow")) as (lags,):
                yield lags.rows


def _in_input_order(
    plan: Plan, parts: Iterator[Part], n_rows: int, folder: Path
) -> Iterator[Fitted]:
    first = next(parts)
    like = take_keys(first.fitted, np.arange(1))
    run_rows = max(plan.budget.partition_rows, plan.budget.chunk_rows)
    tables = map(Part.windows, chain([first], parts))
    del first
    routed = ((table, table[ROW].to_numpy() // run_rows) for table in tables)
    with spilled(routed, folder / "windows.arrow") as runs:
        stage = Stage("Putting the windows in order", n_rows)
        for run in runs:
            yield windows_in_order(run.rows(0, len(run)), like)
            stage.advance(len(run))
