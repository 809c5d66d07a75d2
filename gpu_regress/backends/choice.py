"""Which backend an array lives on, and which one should do a job."""

import re
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from cpu_fallback import CpuBackend
from gpu_regress.backends.cuda.cards import CardError
from gpu_regress.backends.cuda.rates import Load, transfer_pays
from gpu_regress.backends.protocol import Array, Backend, DeviceArray
from gpu_regress.errors import RegressError

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13
failures: list[str] = []  # of cards in this process; after one, "auto" leaves host data at home

Result = TypeVar("Result")


def host(threads: int | None = None, memory: int | None = None) -> Backend:
    return CpuBackend(threads, memory)


def _card(index: int | None, threads: int | None, memory: int | None) -> Backend:
    from gpu_regress.backends.cuda.backend import CudaBackend  # a CPU job needs no translator

    return CudaBackend(index, threads, memory)


def is_on_device(array: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def backend_of(array: Array, threads: int | None = None) -> Backend:
    if not is_on_device(array):
        return host(threads)
    return _card(cast(DeviceArray, array).device.id, threads, None)


def home_of(columns: Iterable[Any], threads: int | None, memory: int | None) -> Backend:
    """The card that some of the columns are on, or else the host."""
    cards = sorted({column.device.id for column in columns if is_on_device(column)})
    if len(cards) > 1:
        raise RegressError(f"The columns are on cards {cards}; move them to one.")
    return _card(cards[0], threads, memory) if cards else host(threads, memory)


def to_host(array: Array) -> np.ndarray:
    return backend_of(array).to_host(array)


def move(array: Array, target: Backend) -> Array:
    return target.to_device(array if target.name != "cpu" else to_host(array))


def copy_into(target: Array, array: Array) -> None:
    """Fill a contiguous array from one that may be on another backend."""
    if is_on_device(array) and not is_on_device(target):
        cast(DeviceArray, array).get(out=target)
    else:
        target[...] = move(array, backend_of(target))


def as_array(given: Any) -> Array:
    """A NumPy or CuPy array, sharing the memory of another library's array where it can."""
    if isinstance(given, np.ndarray) or is_on_device(given):
        return given
    if getattr(given, "requires_grad", False):
        given = given.detach()
    if hasattr(given, "__dlpack_device__") and not hasattr(given, "to_numpy"):
        kind, index = given.__dlpack_device__()
        if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED):
            card = _card(index, None, None)
            with card.active():
                return card.xp.from_dlpack(given)
    return np.asarray(given)


def check_request(request: Any) -> str:
    if not (isinstance(request, str) and re.fullmatch(r"auto|cpu|gpu(:\d{1,4})?", request)):
        raise RegressError(f"`backend` must be 'auto', 'cpu', 'gpu' or 'gpu:1', not {request!r}.")
    return request


def require_card(request: str) -> None:
    """Fail now, before any data is read, if a card is asked for and cannot be used."""
    if request.startswith("gpu"):
        _card(_index(request), None, None)


def _index(request: str) -> int | None:
    return int(request[4:]) if ":" in request else None


def choose_backend(request: str, home: Backend, load: Load, memory: int | None) -> Backend:
    """Device data stays where it is, unless another backend is named."""
    if request == "cpu":
        return host(home.threads, memory)
    if request == home.name or (request in ("auto", "gpu") and home.name != "cpu"):
        return home
    if request == "auto" and (failures or not transfer_pays(load, home)):
        return home
    return _card(_index(request), home.threads, memory)


def falling_back(request: str, attempt: Callable[[str], Result]) -> Result:
    """Do a job as requested and, if "auto" meets a card that fails, again on the CPU."""
    try:
        return attempt(request)
    except CardError as error:
        if request != "auto":
            raise
        failures.append(str(error))
        warnings.warn(f"The CPU is doing this job instead of the GPU. {error}", stacklevel=1)
    return attempt("cpu")
