"""Rows on disk, sorted into partitions."""

import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpu_regress.execution.partitions import split


@dataclass
class Partition:
    """Some of the record batches of a spill file."""

    file: pa.ipc.RecordBatchFileReader = None
    batches: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])

    def __len__(self) -> int:
        return self.starts[-1]

    def rows(self, start: int, stop: int) -> pa.Table:
        first, last = bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop)
        table = pa.Table.from_batches(map(self.file.get_batch, self.batches[first:last]))
        return table.slice(start - self.starts[first], stop - start)

    def runs(self, n_rows: int) -> Iterator[pa.Table]:
        return (self.rows(start, start + n_rows) for start in range(0, len(self), n_rows))


@contextmanager
def spilled(routed: Iterable[tuple[pa.Table, np.ndarray]], path: Path) -> Iterator[list[Partition]]:
    """Write tables, each with its rows' partitions. Gives those that have rows, in order.

    There is one file however many partitions, and it is read, not mapped, so that it stays out of
    the process's memory.
    """
    partitions: dict[int, Partition] = defaultdict(Partition)
    writer, numbers = None, count()
    with pa.OSFile(str(path), "wb") as file:
        for table, targets in routed:
            writer = writer or pa.ipc.new_file(file, table.schema)
            for target, rows in split(table, targets):
                for batch in filter(len, rows.to_batches()):
                    _write(writer, batch, path)
                    partitions[target].batches.append(next(numbers))
                    partitions[target].starts.append(len(partitions[target]) + len(batch))
            table = rows = batch = None  # free them before the next ones are read
        assert writer is not None
        writer.close()
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        for partition in partitions.values():
            partition.file = reader
        yield [partitions[target] for target in sorted(partitions)]
    path.unlink()


def _write(writer: pa.ipc.RecordBatchFileWriter, batch: pa.RecordBatch, path: Path) -> None:
    try:
        writer.write_batch(batch)
    except OSError as error:  # Arrow does not say which disk is full
        reason = os.strerror(error.errno) if error.errno else error
        raise OSError(
            error.errno,
            f"Cannot spill to {str(path.parents[1])!r}: {reason}. "
            "Choose another folder with --temp-dir (`temp_dir` in Python).",
        ) from None
