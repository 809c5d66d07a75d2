"""Feeding groups that are in memory to a backend, in batches that fit its working memory."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Generic, TypeVar

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.backends.cuda.cards import CardError
from gpu_regress.data.design import Batch
from gpu_regress.data.groups import Groups
from gpu_regress.data.variables import Variables
from gpu_regress.errors import RegressError
from gpu_regress.execution.memory import exceeds_memory, free_bytes

Result = TypeVar("Result")
_SMALLEST_BUDGET = 2**14
_MOVED_BYTES = 2**28  # enough to fill a card, and small enough that transfers overlap with work


@dataclass(frozen=True)
class BatchJob(Generic[Result]):
    """Work to do on each batch, and the memory that it takes beyond the batch's variables."""

    run: Callable[[Batch, slice], Result]  # also gets which of the stored groups these are
    bytes_per_row: int
    bytes_per_group: int
    can_stream: bool = False


def run_in_batches(
    job: BatchJob[Result], groups: Groups, home: Backend, backend: Backend
) -> Iterator[Result]:
    """Run on `backend` the groups that live on `home`, halving the batches if memory runs out."""
    variables = groups.variables
    copied = home.name != backend.name or variables.needs_conversion
    bytes_per_row = job.bytes_per_row + 8 * variables.width * copied

    def read(spans: Sequence[tuple[int, int]]) -> Iterator[Variables]:
        # Uploading runs ahead, and spans that are read again may differ in their variables.
        places: deque[Mapping[str, tuple[int, int | slice | None]]] = deque()

        def blocks(span: tuple[int, int]) -> Sequence[Array]:
            rows = variables.rows(*span, home)
            places.append(rows.places)
            return rows.blocks if home.name == backend.name else [*map(home.to_host, rows.blocks)]

        return (Variables(each, places.popleft()) for each in backend.upload(map(blocks, spans)))

    def run_all() -> Result:
        batch = Batch(backend, groups.offsets, variables.n_rows, read, group_size=groups.size)
        return job.run(batch, slice(0, len(groups)))

    if bytes_per_row == 0:
        yield run_all()
        return
    budget, done = backend.batch_bytes(bytes_per_row), 0
    if backend.name == "cpu" and exceeds_memory(2 * budget):
        budget = free_bytes() // 2
    if home.name != backend.name:
        budget = min(budget, _MOVED_BYTES * bytes_per_row // max(8 * variables.width, 1))
    elif variables.n_rows * bytes_per_row + len(groups) * job.bytes_per_group <= budget:
        with suppress(MemoryError):
            yield run_all()
            return
        budget //= 2
    offsets = home.to_host(groups.offsets)
    cost = offsets * bytes_per_row + np.arange(len(offsets)) * job.bytes_per_group

    def run(first: int, last: int, variables: Variables | None) -> Result:
        start, stop = int(offsets[first]), int(offsets[last])
        own = backend.to_device(offsets[first : last + 1] - start)
        if variables is not None:
            batch = replace(Batch.of(variables, own, backend), group_size=groups.size)
            return job.run(batch, slice(first, last))

        def read_own(spans: Sequence[tuple[int, int]]) -> Iterator[Variables]:
            return read([(start + a, start + b) for a, b in spans])

        piece_rows = max(budget // bytes_per_row, 1)
        return job.run(Batch(backend, own, stop - start, read_own, piece_rows), slice(first, last))

    while done < len(groups):
        cuts = _cut(cost, done, budget)
        held = [not job.can_stream or cost[last] - cost[first] <= budget for first, last in cuts]
        whole = read([(int(offsets[a]), int(offsets[b])) for a, b in compress(cuts, held)])
        try:
            for (first, last), at_once in zip(cuts, held, strict=True):
                yield run(first, last, next(whole) if at_once else None)
                done = last
        except MemoryError as error:
            budget //= 2
            if budget < _SMALLEST_BUDGET:
                rows = int(offsets[done + 1] - offsets[done])
                raise (RegressError if backend.name == "cpu" else CardError)(
                    f"Out of memory on {backend.name}: a group of {rows:,} rows needs about "
                    f"{(cost[done + 1] - cost[done]) / 1e6:,.1f} MB for this model. "
                    f"What failed: {error.__cause__ or error}"
                ) from None


def _cut(cost: np.ndarray, first: int, budget: int) -> list[tuple[int, int]]:
    """Runs of groups that each cost at most `budget`, or are a single group."""
    cuts = [first]
    while cuts[-1] < len(cost) - 1:
        fitting = int(np.searchsorted(cost, cost[cuts[-1]] + budget, side="right")) - 1
        cuts.append(max(fitting, cuts[-1] + 1))
    return list(pairwise(cuts))
