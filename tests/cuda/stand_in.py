"""A strict stand-in for CuPy: NumPy underneath, with kernels run by the emulator.

It refuses implicit conversion to the host, mixed host and device operands, calls that the installed
CuPy would not take, and those whose results on a card are inexact or vary from run to run. An index
out of range, which CuPy would wrap around, is an error. It sorts NaN and rounds products as
CuPy may, and fresh memory is filled with garbage.
"""

import inspect
import operator
import sys
import threading
import types
import weakref
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import cupy as real
import numpy as np

from gpu_regress.backends import choice
from gpu_regress.backends.cuda import cards, rates, self_check
from tests.cuda.emulator import Counts, emulated
from tests.cuda.notes import keep_notes_in

_REDUCTIONS = ("sum", "prod", "min", "max", "any", "all", "mean", "argmax", "argmin", "cumsum")
_NO_LAUNCH = ("empty", "empty_like", "zeros", "reshape", "view", "transpose", "broadcast_to")


class Launch(NamedTuple):
    kernel: str
    stream: "Stream"
    threads: int
    counts: Counts | None  # if the machine is counting


class Machine:
    """What a test can set and observe."""

    def __init__(self):
        self.capacity = 2**33
        self.multiprocessors = 1
        self.claimed_capacity = None  # what the driver says is there, if another program took some
        self.backwards = self.counting = False
        self.failure = None  # what every allocation raises, as on a busy card or with no driver
        self.tamper = None  # called with a kernel's name and its arrays after each launch
        self.used = self.peak = self.downloads = self.downloaded_bytes = 0
        self.operations = 0  # CuPy's own that make or change an array, each a launch or more
        self.launches, self.pinned_copies = [], []
        self.current = threading.local()


machine = Machine()


class OutOfMemoryError(MemoryError):
    pass


def _release(owner, size):
    owner.used -= size


class ndarray:  # noqa: N801
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values, card=None):
        self._values = values = np.asarray(values)
        assert values.dtype.kind in "biuf", f"CuPy has no {values.dtype} arrays"
        self.device = Device(getDevice() if card is None else card)
        if values.base is None and values.nbytes:
            if machine.failure:
                raise machine.failure
            if machine.used + values.nbytes > machine.capacity:
                raise OutOfMemoryError(f"{values.nbytes} bytes")
            machine.used += values.nbytes
            machine.peak = max(machine.peak, machine.used)
            weakref.finalize(values, _release, machine, values.nbytes)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if not (method == "__call__" and isinstance(inputs[0], np.generic)):
            raise TypeError(f"numpy.{ufunc.__name__} was given a device array")
        return _call(ufunc, inputs, options)  # a NumPy scalar on the left of an operator

    def __array_function__(self, function, *_):
        raise TypeError(f"numpy.{function.__name__} was given a device array")

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(real.ndarray, name):
            raise AttributeError(name)
        found = getattr(self._values, name)
        if not callable(found):
            return _wrap(found, self.device.id) if name == "T" else found

        def method(*arguments, **options):
            _bind(getattr(real.ndarray, name), (self, *arguments), options)
            _refuse_differences(name, (self, *arguments), options)
            return _call(getattr(np.ndarray, name), (self, *arguments), options)

        return method

    @property
    def flags(self):
        flags = self._values.flags
        return types.SimpleNamespace(
            c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous
        )

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self._values.ctypes.data)

    def _download(self):
        machine.downloads += 1
        machine.downloaded_bytes += self._values.nbytes
        return self._values.copy()

    def get(self, out=None):
        if out is None:
            return self._download()
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        out[...] = self._download()
        return out

    def item(self):
        return self._download().item()

    def tolist(self):
        return self._download().tolist()

    def set(self, source, stream):
        assert source.shape == self.shape and source.dtype == self.dtype
        assert source.flags.c_contiguous and self._values.flags.c_contiguous
        machine.pinned_copies.append((source.ctypes.data, stream))
        stream.pending.append(lambda: np.copyto(self._values, source))

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    def __getitem__(self, index):
        found = self._values[_index(index)]
        machine.operations += np.ndim(found) > 0 and found.base is None
        return _wrap(found, self.device.id)

    def __setitem__(self, index, value):
        machine.operations += 1
        self._values[_index(index)] = _unwrap(value)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **_):
        return self


def _operator(function, reflected=False, in_place=False):
    def method(self, *others):
        operands = (*others, self) if reflected else (self, *others)
        result = _call(function, operands, {})
        return self if in_place else result

    return method


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    _function = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", _operator(_function))
    setattr(ndarray, f"__r{_name}__", _operator(_function, reflected=True))
    setattr(ndarray, f"__i{_name}__", _operator(getattr(operator, f"__i{_name}__"), in_place=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "invert", "abs"):
    setattr(ndarray, f"__{_name}__", _operator(getattr(operator, _name)))
for _kind in (bool, int, float):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self._download()))


def _unwrap(value):
    if isinstance(value, ndarray):
        assert value.device.id == getDevice(), "an array of another card than the current one"
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("a host array among device operands")
    return type(value)(map(_unwrap, value)) if type(value) in (list, tuple) else value


def _index(index):
    parts = index if isinstance(index, tuple) else (index,)
    if any(
        isinstance(part, slice) and isinstance(part.stop or part.start, ndarray) for part in parts
    ):
        raise TypeError("a device scalar as the bound of a slice")
    parts = tuple(part._values if isinstance(part, ndarray) else _unwrap(part) for part in parts)
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if any(array.dtype == bool for array in arrays):
        assert len(arrays) == 1, "CuPy takes a mask only as the one advanced index"
        machine.downloads += 1  # the count of its entries
    return parts


def _wrap(result, card=None):
    if isinstance(result, np.ndarray | np.generic):
        return ndarray(result, card)
    return tuple(_wrap(each, card) for each in result) if isinstance(result, tuple) else result


def _call(function, arguments, options):
    values = _unwrap(arguments)
    if function in (np.argsort, np.ndarray.argsort) and values[0].dtype.kind == "f":
        values = (
            np.where(np.isnan(values[0]) & np.signbit(values[0]), -np.inf, values[0]),
            *values[1:],
        )
    with np.errstate(all="ignore"):
        result = function(*values, **{k: _unwrap(v) for k, v in options.items()})
    if function in (operator.matmul, np.matmul, np.einsum) and np.ndim(result) > 1:
        result *= 1 + len(result) % 3 * np.finfo(result.dtype).eps  # cuBLAS rounds by batch size
    same = [each for each in arguments if isinstance(each, ndarray) and each._values is result]
    machine.operations += getattr(function, "__name__", "") not in _NO_LAUNCH and not (
        same and function in (np.ascontiguousarray, np.ndarray.astype)
    )
    return same[0] if same else _wrap(result)


@cache
def _signature(function):
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _bind(function, arguments, options):
    if isinstance(function, real.ufunc):
        assert set(options) <= {"out", "dtype", "casting"}, f"CuPy's ufuncs do not take {options}"
    elif _signature(function):
        _signature(function).bind(*arguments, **options)


def _refuse_differences(name, arguments, options):
    assert name != "bincount", "it allocates a histogram for each block, and adds in any order"
    if name in _REDUCTIONS:
        assert not {"initial", "where"} & set(options), f"CuPy's {name} does not take {options}"
    if name == "repeat":
        assert not isinstance(arguments[1], ndarray), "CuPy's repeat takes no array of counts"
    if name in ("flatnonzero", "nonzero", "unique"):
        machine.downloads += 1  # the size of the result
    if name == "searchsorted":
        assert isinstance(arguments[1], ndarray), "CuPy's searchsorted takes no scalar"


def _namespace_function(name, ours, theirs):
    genuine, function = getattr(theirs, name), getattr(ours, name)
    if isinstance(function, type) or not callable(function):
        return function

    def call(*arguments, **options):
        _bind(genuine, arguments, options)
        _refuse_differences(name, arguments, options)
        result = _call(function, arguments, options)
        if name in ("empty", "empty_like"):
            result._values[...] = np.nan if result.dtype.kind == "f" else 113
        return result

    return call  # with no `reduceat`: CuPy's subtracts entries of one long cumulative sum


class Device:
    def __init__(self, index=None):
        self.id = getDevice() if index is None else index

    def __enter__(self):
        self._before, machine.current.card = getDevice(), self.id

    def __exit__(self, *_):
        machine.current.card = self._before


def getDevice():  # noqa: N802
    return getattr(machine.current, "card", 0)


class Stream:
    """Copies happen only when they are waited for, so a buffer that is reused too soon shows."""

    def __init__(self, non_blocking=False):
        self.pending, self.done, self._lock = [], 0, threading.Lock()

    def _run_to(self, count):
        with self._lock:
            while self.done < count:
                self.pending[self.done]()
                self.pending[self.done], self.done = None, self.done + 1

    def synchronize(self):
        self._run_to(len(self.pending))

    def record(self):
        count = len(self.pending)
        return types.SimpleNamespace(synchronize=lambda: self._run_to(count))

    def wait_event(self, event):
        event.synchronize()

    def __enter__(self):
        self._before, machine.current.stream = _current_stream(), self
        return self

    def __exit__(self, *_):
        machine.current.stream = self._before


_DEFAULT_STREAM = Stream()


def _current_stream():
    return getattr(machine.current, "stream", _DEFAULT_STREAM)


class RawKernel:
    def __init__(self, code, name, options):
        self._kernel = emulated(code, name)

    def compile(self):
        """It is built already."""

    def __call__(self, grid, block, args, *, shared_mem):
        arguments = [_unwrap(each) for each in args]
        counts = Counts() if machine.counting else None
        launch = Launch(self._kernel.name, _current_stream(), grid[0] * block[0], counts)
        machine.launches.append(launch)
        self._kernel.run(*grid, *block, shared_mem, arguments, machine.backwards, counts)
        if machine.tamper:
            machine.tamper(self._kernel.name, [a for a in arguments if isinstance(a, np.ndarray)])


def _asarray(given, dtype=None):
    if isinstance(given, ndarray):
        return given if dtype is None else given.astype(dtype, copy=False)
    return ndarray(np.array(given, dtype))


def _like(genuine, **members):
    assert all(hasattr(genuine, name) for name in members), f"{genuine} lacks one of {members}"
    return types.SimpleNamespace(**members)


def _properties(index):
    return {
        "name": b"stand-in",
        "totalGlobalMem": machine.capacity,
        "multiProcessorCount": machine.multiprocessors,
    }


def _free_and_total():
    total = machine.claimed_capacity or machine.capacity
    return total - machine.used, total


class _Module(types.ModuleType):
    def __getattr__(self, name):
        return _namespace_function(name, np, real)


module = _Module("cupy")
vars(module).update(
    vars(
        _like(
            real,
            __version__=real.__version__,
            ndarray=ndarray,
            RawKernel=RawKernel,
            asarray=_asarray,
            asnumpy=lambda array: array.get() if isinstance(array, ndarray) else np.asarray(array),
            from_dlpack=lambda foreign: foreign.__dlpack__(),
            get_default_memory_pool=lambda: _like(
                real.cuda.MemoryPool, free_bytes=lambda: 0, free_all_blocks=lambda: None
            ),
            linalg=_like(
                real.linalg,
                **{
                    n: _namespace_function(n, np.linalg, real.linalg)
                    for n in ("eigh", "qr", "solve")
                },
            ),
            cuda=_like(
                real.cuda,
                Device=Device,
                Stream=Stream,
                get_current_stream=_current_stream,
                alloc_pinned_memory=bytearray,
                nvrtc=_like(real.cuda.nvrtc, getVersion=lambda: (0, 0)),
                runtime=_like(
                    real.cuda.runtime,
                    getDevice=getDevice,
                    getDeviceCount=lambda: 2,
                    getDeviceProperties=_properties,
                    driverGetVersion=lambda: 0,
                    memGetInfo=_free_and_total,
                    deviceSynchronize=lambda: None,
                ),
            ),
        )
    )
)


@contextmanager
def installed(monkeypatch, notes_folder):
    """Put the stand-in in CuPy's place, as two fresh cards."""

    caches = (cards.why_unusable, cards.describe, rates.rates)

    def forget():
        for remembered in caches:
            remembered.cache_clear()

    machine.__init__()
    monkeypatch.setitem(sys.modules, "cupy", module)
    keep_notes_in(notes_folder, monkeypatch)
    monkeypatch.setattr(self_check, "passed", set())
    monkeypatch.setattr(choice, "failures", [])
    monkeypatch.setattr(rates, "PROBED_VALUES", 0)
    forget()
    try:
        yield machine
    finally:
        forget()
