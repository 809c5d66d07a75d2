"""Checks each compiled kernel against the CPU before it is first trusted on a card."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from cpu_fallback import CpuBackend
from gpu_regress.backends.cuda import cards, disk_cache
from gpu_regress.backends.cuda.examples import Example
from gpu_regress.backends.cuda.layout import Variant
from gpu_regress.backends.cuda.source import cuda_source
from gpu_regress.backends.protocol import Backend
from gpu_regress.kernels.language import Type
from gpu_regress.kernels.packed import shift_at

if TYPE_CHECKING:
    from gpu_regress.backends.cuda.backend import CudaBackend

_LARGEST_SIZE = 24  # of the sizes that are not compiled in
_TOLERANCE = 1e-11  # the backends differ only in the last digits of log and exp
_ADDRESSES = ("table", "side", "codes")
_log = logging.getLogger("gpu_regress.compile")
passed: set[tuple[Variant, int]] = set()


def verify(variant: Variant, sizes: dict[str, int], card: "CudaBackend") -> None:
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


def mismatches(variant: Variant, sizes: dict[str, int], card: "CudaBackend") -> list[str]:
    """The arrays that the card and the CPU leave different after a small problem."""
    kernel, cpu = variant.kernel, CpuBackend(threads=1)
    small = {name: min(size, _LARGEST_SIZE) for name, size in sizes.items()} | dict(variant.fixed)
    if "stored" in small:
        small["stored"] = shift_at(small["terms"] + 1)
    if variant.stage:
        small["weighted"] = int(variant.stage.weights > 0)
    with card.active():
        expected, found = Example(kernel, small, cpu), Example(kernel, small, card)
        cpu.launch(kernel, expected.n_items, *expected.arguments)
        card.launch_variant(variant, found.n_items, found.arguments)
    declared = list(kernel.parameters.items())
    pairs = zip(
        _arrays(declared, expected.arguments, cpu),
        _arrays(declared, found.arguments, card),
        strict=True,
    )
    return [name for (name, want), (_, got) in pairs if not _agree(want, got)]


def _arrays(declared: Any, values: Any, backend: Backend) -> Iterator[tuple[str, np.ndarray]]:
    kind: Type
    for (name, kind), value in zip(declared, values, strict=False):  # scratch is not passed
        if kind.record:
            yield from _arrays(kind.fields, value, backend)
        elif kind.ndim and name not in _ADDRESSES:
            array = backend.to_host(value)
            yield name, array[..., 0] if kind.lanes else array


def _agree(want: np.ndarray, got: np.ndarray) -> bool:
    return np.allclose(got, want, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)
