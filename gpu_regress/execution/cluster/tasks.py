"""The few things that we ask of Dask."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed
from distributed import Client, get_client, get_worker, worker_client

from gpu_regress.execution.budget import safe_bytes
from gpu_regress.execution.resources import Resources

_TASK_SHARE = 0.5  # of a worker's memory for each of its threads; the rest holds data in transit
_MOST_EXCHANGED_DIRECTLY = 32  # partitions; Dask's shuffle starts more slowly but scales further


def current_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def task_resources(resources: Resources) -> tuple[Resources, int]:
    """What one task may use, and how many run at once: each takes one of a worker's threads."""
    client, memory = current_client(), resources.memory
    if client is None:
        n_tasks = resources.host.threads
        return replace(resources, threads=1, memory=memory or safe_bytes() // n_tasks), n_tasks
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    shares = [
        w["memory_limit"] * _TASK_SHARE // w["nthreads"] for w in workers if w["memory_limit"]
    ]
    memory = memory or int(min(shares, default=0)) or None
    return replace(resources, threads=1, memory=memory), sum(w["nthreads"] for w in workers) or 1


def for_each(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Delayed]:
    """Like `map`. The function is sent once, and Dask does not look inside it."""
    sent = dask.delayed([function], traverse=False)
    name = getattr(getattr(function, "func", function), "__name__", "rows").strip("_")
    call = dask.delayed(_call)
    return [
        call(sent, *each, dask_key_name=f"gpu-regress-{name}-{uuid4().hex}")  # for the dashboard
        for each in zip(*arguments, strict=True)
    ]


def _call(function: list[Callable[..., Any]], *arguments: Any) -> Any:
    return function[0](*arguments)


def kept(results: list[Delayed]) -> list[Delayed]:
    """Computed once and held by the workers, if there are any."""
    return list(dask.persist(*results)) if current_client() else results


@dataclass(frozen=True)
class OneAtATime:
    """Results that are fetched in turn by whichever process iterates over them."""

    results: Sequence[Delayed]

    def __iter__(self) -> Iterator[Any]:
        try:
            get_worker()
        except ValueError:
            yield from (result.compute() for result in self.results)
            return
        for result in self.results:
            with worker_client() as client:
                value = client.compute(result).result()
            yield value


def exchange(routed: list[Delayed], n_targets: int) -> list[Delayed]:
    """From lists of (target, table) to a table for each target, or `None` if it has no rows.

    A target's rows keep the order of `routed`.
    """
    if n_targets > 1 and max(len(routed), n_targets) > _MOST_EXCHANGED_DIRECTLY:
        return _shuffle(routed, n_targets)
    shares = [for_each(partial(_share, target), routed) for target in range(n_targets)]
    return for_each(_joined, shares)


def _share(target: int, routed: Iterable[tuple[int, pa.Table]]) -> list[pa.Table]:
    """Copies, since a slice would be sent with all the rows that it was cut from."""
    return [
        pa.table([pa.concat_arrays(column.chunks) for column in table.columns], schema=table.schema)
        for to, table in routed
        if to == target
    ]


def _joined(shares: list[list[pa.Table]]) -> pa.Table | None:
    tables = [table for share in shares for table in share]
    return pa.concat_tables(tables) if tables else None


def _shuffle(routed: list[Delayed], n_targets: int) -> list[Delayed]:
    """Dask moves whole Arrow streams, as the cells of a frame, so no column is converted."""
    packed = for_each(_pack, routed, range(len(routed)))
    frame = dd.from_delayed(packed, meta=_pack([], 0), verify_meta=False)
    frame = frame.set_index("target", divisions=[*range(n_targets + 1)])
    return for_each(_unpack, frame.to_delayed())


def _pack(routed: Iterable[tuple[int, pa.Table]], source: int) -> pd.DataFrame:
    targets, streams = [], []
    for target, table in routed:
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table)
        targets.append(target)
        streams.append(memoryview(stream.getvalue()))
    cells = pd.arrays.ArrowExtensionArray(pa.array(streams, pa.large_binary()))
    return pd.DataFrame({"target": pd.array(targets, "int64"), "source": source, "stream": cells})


def _unpack(frame: pd.DataFrame) -> pa.Table | None:
    streams = pa.array(frame["stream"].array)
    order = frame["source"].to_numpy().argsort(kind="stable").tolist()
    return _joined([[pa.ipc.open_stream(streams[at].as_buffer()).read_all() for at in order]])
