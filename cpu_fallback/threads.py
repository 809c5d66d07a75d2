"""The process's worker threads."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

MOST_THREADS = 1024


@cache
def _container_quota() -> float:
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):  # not in a container, or the quota is "max"
        return math.inf


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return int(min(cores, _container_quota()))


@cache
def pool() -> ThreadPoolExecutor:
    """Starts threads only as they are needed, so callers set the real limit."""
    return ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="gpu-regress")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)  # threads do not survive a fork
