"""Compiles the CPU's kernels before any job needs them."""

import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

from cpu_fallback.cache import obstacle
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


@contextmanager
def _ignoring_interrupts() -> Iterator[None]:
    """Processes started meanwhile go on ignoring Ctrl-C, and leave it to this one."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def precompile(names: Sequence[str], processes: int) -> Iterator[None]:
    """Yields as each kernel is done. Numba holds a lock, so threads would not help."""
    if not names:
        return
    if problem := obstacle():
        raise RegressError(problem)
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(processes, len(names)), multiprocessing.get_context("spawn"))
    try:
        with _ignoring_interrupts():
            compiling = [pool.submit(_compile, name) for name in names]
        for each in as_completed(compiling):
            if problem := each.result():
                raise RegressError(problem)
            yield
    except BrokenProcessPool:
        raise OSError("A compiling process was killed, perhaps for lack of memory.") from None
    finally:
        # Waiting for them takes seconds, and a second Ctrl-C meanwhile would hang the exit.
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()
        pool.shutdown()
