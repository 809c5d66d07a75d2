"""Runs kernels on a CUDA card, on the caller's current stream."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from cpu_fallback import CpuBackend
from gpu_regress.backends.cuda import cards, self_check, transfer
from gpu_regress.backends.cuda.layout import Variant, choose_variant, lay_out
from gpu_regress.backends.cuda.source import OPTIONS, cuda_source
from gpu_regress.backends.protocol import Array, DeviceArray
from gpu_regress.errors import RegressError
from gpu_regress.kernels.language import Kernel

_WIDEST_FOR_A_THREAD = 12  # columns; beyond, most of a thread's factor would spill
_WIDEST_PANEL = 128  # threads in a team that serves many responses, unless the terms need more
_BLOCKS_PER_MULTIPROCESSOR = 16  # when each needs a workspace
_SMALL_WORKSPACE = 2**26  # bytes; not worth asking the driver what is free
_MOST_BLOCKS = 2**31 - 1
_SCALARS = {"int64": np.int64, "float64": np.float64, "bool": np.bool_}

Result = TypeVar("Result")


@cache
def compiled(xp: Any, variant: Variant) -> Any:
    return xp.RawKernel(cuda_source(variant), variant.kernel.name, options=OPTIONS)


class CudaBackend:
    """CuPy arrays on card `index`, or on the current card. `memory` caps the working memory."""

    lanes = 1
    sort_window = 2**62
    sorts_quickly = True

    def __init__(
        self, index: int | None = None, threads: int | None = None, memory: int | None = None
    ) -> None:
        if problem := cards.why_unusable():
            raise RegressError(f"The GPU cannot be used. {problem}")
        self.xp = cards.cupy()
        self.index = self.xp.cuda.runtime.getDevice() if index is None else index
        if self.index >= cards.count():
            raise RegressError(
                f"There is no gpu:{index}; the last card is gpu:{cards.count() - 1}."
            )
        self.name, self.memory = f"gpu:{self.index}", memory
        self._host = CpuBackend(threads)
        self.threads = self._host.threads

    def block_rows(self, columns: int) -> int:
        if columns > _WIDEST_FOR_A_THREAD + 1:
            return 8  # in the workspace, where a taller block rereads the factor less often
        return 4 if columns <= 10 else 2  # from the compiler's count of registers

    def factor_rows(self, columns: int) -> int:
        return 8 if columns <= 8 else 6 if columns <= 10 else 4

    def tile_rows(self, columns: int) -> int:
        return 256 if columns <= _WIDEST_FOR_A_THREAD else max(2048, 8 * columns)

    def team_rows(self, columns: int) -> int:
        return 16 if columns > _WIDEST_FOR_A_THREAD else 0

    def panel_width(self, terms: int, responses: int) -> int:
        # Only in a team is a response's arithmetic the same whatever its panel, as it must be
        # for a result not to depend on the batches.
        if terms + responses <= _WIDEST_FOR_A_THREAD:
            return 1
        return min(responses, max(_WIDEST_PANEL - terms, 64))

    def free_bytes(self) -> int:
        with self.active():
            pooled = self.xp.get_default_memory_pool().free_bytes()
            free = int(self.xp.cuda.runtime.memGetInfo()[0] + pooled)
        return min(free, self.memory or free)

    def batch_bytes(self, bytes_per_row: int) -> int:
        return self.free_bytes() // 4  # one in use, one arriving, a workspace

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with self.xp.cuda.Device(self.index), self._host.active():
                yield
        except Exception as error:
            if cards.is_failure(error):
                raise cards.explain(error, self.name) from error
            raise

    def to_device(self, array: Array) -> Array:
        if isinstance(array, self.xp.ndarray) and array.device.id == self.index:
            return array
        with self.active():
            return self.xp.asarray(self.to_host(array))

    def to_host(self, array: Array) -> Array:
        return array.get() if isinstance(array, self.xp.ndarray) else array

    def upload(self, batches: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        return transfer.upload(batches, self)

    def address(self, array: DeviceArray) -> int:
        if array.device.id != self.index:
            raise TypeError(f"an array is not on {self.name}")
        return int(array.data.ptr)

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return self._host.map(function, items)

    def launch(self, kernel: Kernel, n_items: int, *arguments: Any, work: int = 0) -> None:
        if n_items:
            sizes, weights = kernel.sizes(arguments), None
            if kernel.in_step and arguments[0].n_responses == 1:
                weights = 2 * bool(arguments[0].weighted)
            variant = choose_variant(kernel, tuple(sizes.items()), weights)
            self_check.verify(variant, sizes, self)
            self.launch_variant(variant, n_items, arguments)

    def launch_variant(self, variant: Variant, n_items: int, arguments: Sequence[Any]) -> None:
        """Launch without the check against the CPU."""
        layout = lay_out(variant, tuple(variant.kernel.sizes(arguments).items()))
        threads, entries = layout.threads, layout.workspace_entries
        per_block = 1 if variant.in_teams else threads
        in_progress = min(n_items, self._most_in_progress(entries, per_block))
        if in_progress < per_block and not variant.stage:
            threads = per_block = in_progress
        blocks = min(-(-in_progress // per_block), _MOST_BLOCKS)
        with self.xp.cuda.Device(self.index):
            workspace = self.xp.empty(blocks * per_block * entries)
            opening = (np.int64(n_items), workspace, np.int64(entries))
            values = self._flatten(variant.kernel, arguments)
            function = compiled(self.xp, variant)
            function(
                (blocks,), (threads,), (*opening, *values), shared_mem=8 * layout.shared_entries
            )

    def _flatten(self, kernel: Kernel, arguments: Sequence[Any]) -> list[Any]:
        """The arguments as the entry point takes them. The host's tables travel in one copy."""
        values: list[Any] = []
        tables = []
        for kind, value in kernel.flatten(arguments):
            if not kind.ndim:
                values.append(_SCALARS[kind.dtype](value))
                continue
            if kind.from_host and isinstance(value, np.ndarray):
                tables.append(len(values))
            elif not isinstance(value, self.xp.ndarray) or value.device.id != self.index:
                raise TypeError(f"{kernel.name}: an array is not on {self.name}")
            values += (value, np.int64(value.shape[0]), np.int64(value.shape[kind.ndim - 1]))
        if tables:
            words = self.xp.asarray(
                np.concatenate([values[at].view(np.int64) for at in tables], None)
            )
            for at in tables:
                size, dtype = values[at].size, values[at].dtype
                values[at], words = words[:size].view(dtype), words[size:]
        return values

    def _most_in_progress(self, entries: int, per_block: int) -> int:
        """How many items may hold a workspace at once. The others take their turns."""
        if not entries:
            return _MOST_BLOCKS * per_block
        most = cards.describe(self.index).multiprocessors * _BLOCKS_PER_MULTIPROCESSOR * per_block
        if 8 * entries * most <= min(_SMALL_WORKSPACE, (self.memory or 2**62) // 4):
            return most
        return max(min(most, self.free_bytes() // 4 // (8 * entries)), 1)
