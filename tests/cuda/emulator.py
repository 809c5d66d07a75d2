"""Builds generated CUDA source with g++ and runs it on host memory."""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from functools import cache
from pathlib import Path

import numpy as np

SHIM = Path(__file__).with_name("emulator.hpp").read_text()
RUNNER = Path(__file__).with_name("emulator.cpp").read_text()
BUILT = Path(__file__).parent / "__pycache__" / "emulated"
FAULTS = {1: "an index is out of bounds", 2: "threads miss a barrier", 3: "shared memory overrun"}
SCALARS = {"Int": np.int64, "double": np.float64, "bool": np.bool_}
# With no C++ library to parse or link, a build takes a tenth of a second.
_FLAGS = (
    *("-std=c++17", "-ffp-contract=off", "-shared", "-fPIC", "-w", "-nostdinc++", "-nostdlib"),
    *("-U_FORTIFY_SOURCE", "-fno-gnu-unique", "-fno-threadsafe-statics", "-fno-exceptions"),
    *("-fno-asynchronous-unwind-tables", "-fvisibility-inlines-hidden"),
)
_one_at_a_time = threading.Lock()


class Counts(ctypes.Structure):
    """What one launch did, as emulator.cpp describes it."""

    _fields_ = tuple(
        (name, ctypes.c_longlong) for name in ("work", "most_work", "warp_loads", "cache_lines")
    )


class Emulated:
    def __init__(self, source, name):
        signature = re.search(rf"^{name}\((.*)\) {{$", source, re.MULTILINE)[1]
        self.name, self.types = name, [part.split()[0] for part in signature.split(", ")]
        unpacked = ", ".join(f"*({kind}*)arguments[{at}]" for at, kind in enumerate(self.types))
        entry = f'extern "C" void unpack(void** arguments) {{ {name}({unpacked}); }}'
        self._has_barriers = "__sync" in source
        self._library = ctypes.CDLL(_build(f"{source}\n{entry}\n", "-O0", _runner()))

    def run(self, blocks, threads, shared_bytes, arguments, backwards, counts=None):
        """Arrays are NumPy's. Unlike CuPy, this checks each argument's type."""
        assert 1 <= threads <= 1024 and 1 <= blocks < 2**31 and shared_bytes <= 48 * 1024
        words = []
        for kind, value in zip(self.types, arguments, strict=True):
            if kind.endswith("*"):
                assert value.dtype == SCALARS[kind[:-1]] and value.flags.c_contiguous
                words.append(np.array(value.ctypes.data, np.uint64))
            else:
                assert type(value) is SCALARS[kind]
                words.append(np.array(value))
        pointers = (ctypes.c_void_p * len(words))(*(word.ctypes.data for word in words))
        with _one_at_a_time:
            fault = self._library.run_grid(
                self._library.unpack,
                blocks,
                threads,
                shared_bytes,
                self._has_barriers,
                backwards,
                pointers,
                counts and ctypes.byref(counts),
            )
        assert not fault, f"{self.name}: {FAULTS[fault]}"


@cache
def _runner():
    return _build(RUNNER, "-O2", "-lm", "-lc")


def _build(source, *options):
    command = ["g++", *_FLAGS, "-x", "c++", "-", "-x", "none", "-Wl,--no-as-needed", *options]
    source = f"{SHIM}\n{source}"
    library = BUILT / f"{hashlib.sha256(f'{command}{source}'.encode()).hexdigest()[:24]}.so"
    if not library.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        done = subprocess.run(
            [*command, "-o", partial], input=source, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stderr[:3000]
        partial.replace(library)
    return str(library)


emulated = cache(Emulated)
