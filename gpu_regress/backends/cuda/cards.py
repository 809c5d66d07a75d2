"""Which CUDA cards there are, or why there is none to use."""

import ctypes
import os
import sys
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from gpu_regress.errors import RegressError

_INSTALL = (
    'In the gpu-regress checkout, run pip install ".[cuda13]", or ".[cuda12]" if nvidia-smi shows '
    "CUDA 12."
)
_NO_DRIVER = "No NVIDIA driver was found. Install one, so that nvidia-smi lists the card."
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100  # CUDA's error codes


class CardError(RegressError):
    """A card is busy, full or faulty, which need not stop the CPU from doing the job."""


class CardFullError(CardError, MemoryError):
    """A smaller batch may still fit."""


class Card(NamedTuple):
    name: str
    memory: int
    multiprocessors: int
    software: str


def cupy() -> Any:
    return sys.modules.get("cupy") or import_module("cupy")


@cache
def has_driver() -> bool:
    """Answers in a millisecond, where importing CuPy takes a second."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def why_unusable() -> str | None:
    try:
        cuda = cupy().cuda
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = (
            f"CuPy {'is not installed' if missing else 'is installed but cannot be imported'}."
        )
        return f"{problem} {_INSTALL}" + ("" if has_driver() else f" {_NO_DRIVER}")
    try:
        status = 0 if cuda.runtime.getDeviceCount() else _NO_DEVICE
    except RuntimeError as error:
        status = getattr(error, "status", _INSUFFICIENT_DRIVER)
        if status not in (_INSUFFICIENT_DRIVER, _NO_DEVICE):
            return f"CUDA did not start ({error}). It cannot be used after a fork, for one."
    if status == _NO_DEVICE:
        return "The driver sees no card. Check nvidia-smi, and CUDA_VISIBLE_DEVICES if it is set."
    if status == _INSUFFICIENT_DRIVER and not has_driver():
        return _NO_DRIVER
    if status == _INSUFFICIENT_DRIVER:
        return f"The NVIDIA driver is too old for this CuPy. Update it, or change CuPy: {_INSTALL}"
    try:
        cuda.nvrtc.getVersion()
    except (RuntimeError, OSError, ImportError):
        return f"CUDA's compiler library, NVRTC, was not found. {_INSTALL}"
    return None


def is_failure(error: Exception) -> bool:
    """Whether an error, raised while a card was in use, is a raw one from CUDA or CuPy."""
    raw = isinstance(error, MemoryError | RuntimeError) or type(error).__module__.startswith("cupy")
    return raw and not isinstance(error, CardError)


def explain(error: Exception, name: str) -> CardError:
    said = str(error).partition("\n")[0].rstrip(".")
    if isinstance(error, MemoryError):
        return CardFullError(f"Out of memory on {name}: {said}.")
    return CardError(f"CUDA failed on {name}: {said}. Check nvidia-smi.")


def count() -> int:
    return int(cupy().cuda.runtime.getDeviceCount())


@cache
def describe(index: int) -> Card:
    cuda = cupy().cuda
    found = cuda.runtime.getDeviceProperties(index)
    major, minor = cuda.nvrtc.getVersion()
    driver = cuda.runtime.driverGetVersion()
    software = f"CuPy {cupy().__version__}, NVRTC {major}.{minor}, driver API {driver}"
    return Card(
        found["name"].decode(), found["totalGlobalMem"], found["multiProcessorCount"], software
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=why_unusable.cache_clear)
