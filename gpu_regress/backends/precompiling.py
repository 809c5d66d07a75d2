"""Compiles the CPU's kernels before any job needs them."""

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

from cpu_fallback.loader import compile_and_keep, is_compiled
from gpu_regress.errors import RegressError
from gpu_regress.kernels.catalogue import all_kernels


def missing_kernels() -> list[str]:
    """Their names. Those with many parameters take longest, so they come first."""
    kernels = all_kernels()
    missing = [name for name, kernel in kernels.items() if not is_compiled(kernel)]
    return sorted(missing, key=lambda name: -len(kernels[name].parameters))


def _compile(name: str) -> str | None:
    return compile_and_keep(all_kernels()[name])[1]


def precompile(names: Sequence[str], processes: int) -> Iterator[None]:
    """Yields as each kernel is done. Numba holds a lock, so threads would not help."""
    pool = ProcessPoolExecutor(
        min(processes, len(names)) or 1, multiprocessing.get_context("spawn")
    )
    try:
        for problem in pool.map(_compile, names):
            if problem:
                raise RegressError(problem)
            yield
    finally:
        pool.shutdown(cancel_futures=True)
