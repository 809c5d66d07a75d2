"""The host's linear-algebra library, called from our own threads."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

_BLOCK = 32  # columns that the QR takes at a time
_lock, _users = threading.Lock(), 0
_limits: list[Any] = []


@cache
def _libraries(with_scipy: bool) -> Any:
    """SciPy may have a library of its own, which can be found only once it is loaded."""
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:  # as in a checkout on a borrowed machine; the threads then only compete
        return None
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Its own threads would get in the way of ours, and could change the order of sums."""
    global _users
    with _lock:
        if (libraries := _libraries("scipy.linalg" in sys.modules)) is not None:
            _limits.append(libraries.limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            while _limits and not _users:
                _limits.pop().restore_original_limits()


@cache
def _routine(called: str, n_arguments: int) -> Any:
    """SciPy's wrapper of a routine holds the interpreter's lock; its address does not."""
    from scipy.linalg import cython_blas, cython_lapack

    capsule, api = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[called], ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    kinds = (ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = ctypes.PYFUNCTYPE(*kinds)(("PyCapsule_GetPointer", api))(capsule, name(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def triangulate(columns: np.ndarray) -> None:
    """Householder QR in place: `columns[j, : j + 1]` becomes column j of R."""
    assert columns.flags.c_contiguous and columns.dtype == np.float64
    n_columns, n_rows = columns.shape
    block = min(_BLOCK, n_columns, n_rows)
    n, m, size, info = (ctypes.byref(ctypes.c_int(k)) for k in (n_columns, n_rows, block, 0))
    reflectors, work = np.empty((2, block * n_columns))
    arrays = (columns.ctypes.data, m, reflectors.ctypes.data, size, work.ctypes.data)
    _routine("dgeqrt", 9)(m, n, size, *arrays, info)


def solve_lower(lower: np.ndarray, right: np.ndarray) -> None:
    """Replace `right` by the inverse of a lower triangle times it."""
    assert all(each.flags.c_contiguous and each.dtype == np.float64 for each in (lower, right))
    assert lower.shape == (len(right), len(right))
    if right.size:
        n, m = (ctypes.byref(ctypes.c_int(k)) for k in right.shape)
        one, arrays = ctypes.byref(ctypes.c_double(1)), (lower.ctypes.data, n, right.ctypes.data, m)
        _routine("dtrsm", 11)(b"R", b"U", b"N", b"N", m, n, one, *arrays)
