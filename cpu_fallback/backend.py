"""Runs kernels on the CPU."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, suppress
from itertools import count
from typing import Any, TypeVar

import numpy as np

from cpu_fallback.protocols import Kernel
from cpu_fallback.threads import MOST_THREADS, pool, usable_cores

_PARALLEL_WORK = 200_000  # values; below this, waking a thread costs more than it saves
_CACHE_LINE = 64
_BLOCK_BYTES = {4: 28_000, 8: 46_000}  # most of the first-level cache that goes with the lanes
# For each thread: enough tiles to fill its lanes, in buffers small enough to be reused.
_BATCH_ROWS, _BATCH_BYTES = 2**17, 12 * 2**20

Result = TypeVar("Result")


class CpuBackend:
    """NumPy arrays, and kernels compiled by Numba, on `threads` threads."""

    xp: Any = np
    name = "cpu"
    sort_window = 512  # tiles that stay this close share their cache lines
    sorts_quickly = False

    def __init__(self, threads: int | None = None, memory: int | None = None) -> None:
        self.memory = memory
        self.threads = min(threads or usable_cores(), MOST_THREADS)

    @property
    def lanes(self) -> int:
        from cpu_fallback.processor import LANES

        return LANES

    def block_rows(self, columns: int) -> int:
        fitting = _BLOCK_BYTES[self.lanes] // (columns * self.lanes * 8)
        return min(max(fitting, 24), 128) // 2 * 2

    def factor_rows(self, columns: int) -> int:
        return self.block_rows(columns)

    def tile_rows(self, columns: int) -> int:
        return max(4096, 8 * columns)

    def team_rows(self, columns: int) -> int:
        return 0

    def panel_width(self, terms: int, responses: int) -> int:
        return 32 if terms <= 24 else 128

    def batch_bytes(self, bytes_per_row: int) -> int:
        wanted = self.threads * max(_BATCH_ROWS * bytes_per_row, _BATCH_BYTES)
        return min(wanted, self.memory // 4) if self.memory else wanted

    def active(self) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")  # NaN and infinity are results here, as on the GPU

    def to_device(self, array: Any) -> Any:
        return np.asarray(array)

    def to_host(self, array: Any) -> Any:
        return array

    def upload(self, batches: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
        return map(list, batches)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        threads = min(self.threads, len(items))
        if threads <= 1:
            return [function(item) for item in items]
        results: list[Any] = [None] * len(items)
        pending = iter(range(len(items)))

        def work() -> None:
            with self.active():
                for index in pending:
                    results[index] = function(items[index])

        _run_on_threads(work, threads, stop=lambda: list(pending))
        return results

    def launch(self, kernel: Kernel, n_items: int, *arguments: Any, work: int = 0) -> None:
        from cpu_fallback.loader import compiled  # LLVM is slow to import

        run = compiled(kernel)
        words: list[int] = []
        for kind, value in kernel.flatten(arguments):
            if kind.ndim:
                words += (value.ctypes.data, value.shape[0], value.shape[kind.ndim - 1])
                work += value.size
            elif kind.dtype == "float64":
                words += struct.unpack("q", struct.pack("d", value))
            else:
                words.append(int(value))
        shapes = kernel.scratch_shapes(kernel.sizes(arguments), self.lanes)
        threads = max(min(self.threads, n_items), 1) if work >= _PARALLEL_WORK else 1
        batch = min(max(n_items // (64 * self.threads), 1), 64)
        claimed, turns = np.zeros(threads, np.int64), count()

        def run_items() -> None:
            own_words, buffers = list(words), []
            for name, shape in shapes.items():
                width = self.lanes if kernel.parameters[name].lanes else 1
                entries = shape[0] * (shape[1] if len(shape) > 1 else 1) * width
                buffers.append(np.zeros(entries * 8 + 2 * _CACHE_LINE, np.uint8))
                aligned = -(-buffers[-1].ctypes.data // _CACHE_LINE) * _CACHE_LINE
                own_words += (aligned, shape[0], shape[-1])
            packed = np.array(own_words, np.int64)
            run(claimed.ctypes.data, threads, next(turns), n_items, batch, packed.ctypes.data)

        if threads <= 1:
            run_items()
        else:
            _run_on_threads(run_items, threads, stop=lambda: claimed.fill(n_items))


def _run_on_threads(work: Callable[[], None], threads: int, stop: Callable[[], object]) -> None:
    workers: list[Future[None]] = []
    try:
        # Pools refuse work once the main thread has ended, or if no thread can be started.
        with suppress(RuntimeError):
            while len(workers) < threads:
                workers.append(pool().submit(work))
        if len(workers) < threads:
            work()
        for worker in workers:
            worker.result()
    finally:
        # After Ctrl-C, hand out no more work, and free no array that is still in use.
        stop()
        wait(workers)
