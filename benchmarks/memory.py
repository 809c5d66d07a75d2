"""How much memory a call takes, by NumPy's and Arrow's own accounting."""

import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

_pools: list[pa.MemoryPool] = []  # a pool must outlive every buffer that came from it


class Usage(NamedTuple):
    peak: int  # the sum of the two libraries' peaks, so at least the true one
    kept: int  # by the result


def measure_memory(run: Callable[[], Any]) -> Usage:
    run()  # compiles, and imports what is loaded on first use
    usual = pa.default_memory_pool()
    pool = pa.proxy_memory_pool(usual)
    _pools.append(pool)
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        _result = run()
        kept, peak = tracemalloc.get_traced_memory()
        return Usage(peak + pool.max_memory(), kept + pool.bytes_allocated())
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
