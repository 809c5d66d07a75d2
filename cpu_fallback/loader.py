"""Finds a kernel's machine code, or has it compiled, and makes it callable.

Only compiling needs Numba, which is slow to import.
"""

import ctypes
import hashlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType

from llvmlite import binding

from cpu_fallback.cache import keep, recall
from cpu_fallback.processor import CHECKS_BOUNDS, PROCESSOR
from cpu_fallback.protocols import ENTRY, Kernel, globals_used

Runner = Callable[[int, int, int, int, int, int], None]

_TOOLCHAIN = ("compiler", "elementary", "lanes", "memory", "processor", "protocols")
# Numba's convention: room for a result and for an exception, then the arguments. 0 is success.
_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 6)
_Room = ctypes.c_int64 * 1
_log = logging.getLogger("gpu_regress.compile")

# Held across a fork, so that no child inherits half a compilation.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def _file_digest(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@cache
def _digest(function: FunctionType) -> str:
    parts = [function.__name__, _file_digest(str(sys.modules[function.__module__].__file__))]
    for _, value in sorted(globals_used(function).items()):
        parts.append(_digest(value) if isinstance(value, FunctionType) else repr(value))
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def stored_name(kernel: Kernel) -> str:
    """Changes with anything that the machine code depends on."""
    toolchain = [_file_digest(Path(__file__).with_name(f"{name}.py")) for name in _TOOLCHAIN]
    source = (_digest(kernel.function), list(kernel.parameters.values()))
    identity = repr((source, toolchain, PROCESSOR, CHECKS_BOUNDS))
    return f"{kernel.function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:20]}"


def is_compiled(kernel: Kernel) -> bool:
    return recall(stored_name(kernel)) is not None


def compile_and_keep(kernel: Kernel) -> tuple[bytes, str | None]:
    """The machine code, and why it could not be kept, if so."""
    from cpu_fallback.compiler import machine_code

    code = machine_code(kernel)
    return code, keep(stored_name(kernel), code)


@cache
def _say_once(message: str) -> None:
    _log.warning("gpu-regress: %s", message)


@cache
def _load(kernel: Kernel) -> Runner:
    code = recall(stored_name(kernel))
    if code is None:
        _say_once(
            "compiling the numerical kernels that this job needs, for a few seconds. They are "
            "kept for later runs; `gpu-regress compile` prepares all of them at once."
        )
        code, problem = compile_and_keep(kernel)
        if problem:
            _say_once(problem)
    empty = binding.parse_assembly("")
    empty.triple = binding.get_process_triple()
    engine = binding.create_mcjit_compiler(empty, PROCESSOR.machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    entry = _Entry(engine.get_function_address(ENTRY))
    engine.detach()  # never freed: a thread may run the code while the process exits

    def run(counters: int, threads: int, own: int, n_items: int, batch: int, words: int) -> None:
        if entry(_Room(), _Room(), counters, threads, own, n_items, batch, words):
            raise IndexError(f"{kernel.function.__name__} went out of bounds")

    return run


def compiled(kernel: Kernel) -> Runner:
    """A function that claims batches of items from shared counters until none is left."""
    with _lock:
        return _load(kernel)
