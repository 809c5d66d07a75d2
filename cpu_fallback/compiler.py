"""Compiles a kernel and its helpers with Numba, and keeps the result on disk."""

import hashlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

from cpu_fallback import elementary, lanes, memory
from cpu_fallback.cache import keep_on_disk
from cpu_fallback.protocols import Kernel

_PRIMITIVES = lanes.PRIMITIVES | elementary.PRIMITIVES | memory.PRIMITIVES | {"team": range}
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_log = logging.getLogger("gpu_regress.compile")

# Held across a fork, so that no child inherits half a compilation.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

# Bound anew in each kernel's copy of `_run_items`.
_kernel: Any = None
_read_arguments: Any = None


def _run_items(counter: int, n_items: int, batch: int, words: int) -> None:
    arguments = _read_arguments(words)
    while True:
        first = memory.fetch_and_add(counter, batch)
        if first >= n_items:
            return
        for item in range(first, min(first + batch, n_items)):
            _kernel(item, *arguments)


def _copy(function: Any, **names: Any) -> FunctionType:
    return FunctionType(function.__code__, function.__globals__ | names, function.__name__)


def _globals_used(function: Any) -> dict[str, Any]:
    known = function.__globals__
    return {name: known[name] for name in function.__code__.co_names if name in known}


@cache
def _jit_helper(function: FunctionType) -> Any:
    if hasattr(function, "primitive"):
        return _PRIMITIVES[function.__name__]
    used = _globals_used(function).items()
    helpers = {name: _jit_helper(value) for name, value in used if isinstance(value, FunctionType)}
    bound = _copy(function, **helpers, LANES=lanes.LANES)
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(bound)


@cache
def _module_digest(name: str) -> str:
    return hashlib.sha256(Path(str(sys.modules[name].__file__)).read_bytes()).hexdigest()


@cache
def _digest(function: FunctionType) -> str:
    """Changes with anything that the machine code depends on; Numba only watches one file."""
    parts = [function.__name__, _module_digest(function.__module__)]
    for value in _globals_used(function).values():
        parts.append(_digest(value) if isinstance(value, FunctionType) else repr(value))
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


@cache
def _announce() -> None:
    _log.warning("gpu-regress: compiling kernels for this machine; they are kept for later runs")


@cache
def _compile(kernel: Kernel) -> Callable[[int, int, int, int], None]:
    parameters = list(kernel.parameters.values())
    loop = _copy(
        _run_items,
        _kernel=_jit_helper(kernel.function),
        _read_arguments=memory.argument_reader(parameters),
    )
    modules = (__name__, elementary.__name__, lanes.__name__, memory.__name__)
    toolchain = list(map(_module_digest, modules))
    settings = (lanes.LANES, numba.config.BOUNDSCHECK)
    identity = repr((_digest(kernel.function), parameters, toolchain, settings))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
    # Numba names its cache files after the function, so each kernel needs a name of its own.
    loop.__qualname__ = f"{kernel.function.__name__}_{digest}"
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(loop)
    keep_on_disk(dispatcher)
    with numba.core.event.install_listener("numba:compile", _Announcer()):
        return dispatcher.compile((numba.int64,) * 4)


class _Announcer(numba.core.event.Listener):
    def on_start(self, event: Any) -> None:
        _announce()

    def on_end(self, event: Any) -> None:
        """Nothing to say."""


def compiled(kernel: Kernel) -> Callable[[int, int, int, int], None]:
    """A function that claims batches of items from a shared counter until none is left."""
    with _lock:
        return _compile(kernel)
