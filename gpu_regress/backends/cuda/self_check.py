"""Checks each compiled kernel against the CPU before it is first trusted on a card."""

import logging
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from cpu_fallback import CpuBackend
from gpu_regress.backends.cuda import cards, disk_cache
from gpu_regress.backends.cuda.layout import Variant
from gpu_regress.backends.cuda.source import cuda_source
from gpu_regress.backends.protocol import Array, Backend, items_for
from gpu_regress.kernels.examples import N_GROUPS, InPlace, Problem
from gpu_regress.kernels.language import STORAGE_TYPES, Kernel, Type
from gpu_regress.kernels.rows import ONES

_LARGEST_SIZE = 24  # of the sizes that are not compiled in
_TOLERANCE = 1e-11  # the backends differ only in the last digits of log and exp
_log = logging.getLogger("gpu_regress.compile")
passed: set[tuple[Variant, int]] = set()


class CheckedCard(Backend, Protocol):
    index: int

    def launch_variant(self, variant: Variant, n_items: int, arguments: Sequence[Any]) -> None: ...


def verify(variant: Variant, sizes: dict[str, int], card: CheckedCard) -> None:
    if (variant, card.index) in passed:
        return
    described = cards.describe(card.index)
    subject = (cuda_source(variant), described)
    if disk_cache.recall(subject) != "passed":
        if not passed:
            _log.warning("gpu-regress: compiling and checking kernels for the %s", described.name)
        if wrong := mismatches(variant, sizes, card):
            raise cards.CardError(
                f"On the {described.name} ({described.software}), the kernel {variant.kernel.name} "
                f"gave other {' and '.join(wrong)} than on the CPU, so no result can be trusted. "
                "Use backend='cpu', and please report this message."
            )
        disk_cache.remember(subject, "passed")
    passed.add((variant, card.index))


class Trial:
    """A kernel's example as its arguments on one backend."""

    def __init__(self, kernel: Kernel, sizes: dict[str, int], backend: Backend) -> None:
        assert kernel.example, f"{kernel.name} has no example; see `checked_on`"
        self._values, self._backend = kernel.example(Problem(sizes)) | sizes, backend
        self._columns: list[Array] = []  # kept alive, since tables hold only their addresses
        self.arrays: dict[str, Array] = {}
        passed = [(name, kind) for name, kind in kernel.parameters.items() if not kind.shape]
        self.arguments = [self._make(name, kind) for name, kind in passed]
        n_problems = self._values.get("problems", N_GROUPS)
        in_lanes = any("LANES" in kind.shape for kind in kernel.parameters.values())
        self.n_items = items_for(n_problems, backend) if in_lanes else n_problems

    def _make(self, name: str, kind: Type) -> Any:
        if kind.record:
            return kind.record(*(self._make(*field) for field in kind.fields))
        value: Any = self._values[name]
        if not kind.ndim:
            return value
        if isinstance(value, list) and isinstance(value[0], InPlace):
            return np.array([[*self._locate(v), *self._locate(c), level] for v, c, level in value])
        if kind.lanes:
            value = np.repeat(value[..., None], self._backend.lanes, axis=-1)
        array = self._backend.to_device(np.array(value, kind.dtype, order="C"))
        self.arrays[name] = array[..., 0] if kind.lanes else array
        return array

    def _locate(self, column: np.ndarray | None) -> tuple[int, int, int]:
        if column is None:
            return 0, 0, ONES
        self._columns.append(self._backend.to_device(np.ascontiguousarray(column)))
        storage = STORAGE_TYPES.index(column.dtype.name)
        return self._backend.address(self._columns[-1]), column.itemsize, storage


def mismatches(variant: Variant, sizes: dict[str, int], card: CheckedCard) -> list[str]:
    """The arrays that the card and the CPU leave different after the kernel's example."""
    kernel, cpu = variant.kernel, CpuBackend(threads=1)
    small = {name: min(size, _LARGEST_SIZE) for name, size in sizes.items()} | dict(variant.fixed)
    rules = kernel.example_sizes.items()
    small |= {name: rule(small["terms"]) for name, rule in rules if callable(rule)}
    if variant.stage:
        small["weighted"] = int(variant.stage.weights > 0)
    with card.active():
        expected, found = Trial(kernel, small, cpu), Trial(kernel, small, card)
        cpu.launch(kernel, expected.n_items, *expected.arguments)
        card.launch_variant(variant, found.n_items, found.arguments)
        return [
            name
            for name, array in found.arrays.items()
            if not np.allclose(
                card.to_host(array), expected.arrays[name], _TOLERANCE, _TOLERANCE, equal_nan=True
            )
        ]
