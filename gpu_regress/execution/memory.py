"""How much memory there is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from gpu_regress.errors import RegressError

_UNCHECKED_BYTES = 2**28  # asking the system takes longer than a small fit
_CGROUP_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file"),
)


def free_bytes(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """What the machine has free, or less if its container or this process is limited."""
    free = int(psutil.virtual_memory().available)
    for limit, usage, cache in _CGROUP_FILES:
        try:
            words = (cgroup / limit).with_name("memory.stat").read_text().split()
            used = int((cgroup / usage).read_text()) - int(words[words.index(cache) + 1])
            free = min(free, int((cgroup / limit).read_text()) - used)
        except (OSError, ValueError):  # not in such a container, or the limit is "max"
            continue
    return max(min([free, *_room_under_limits()]), 0)


def _room_under_limits() -> Iterator[int]:
    """What `ulimit -v` and `ulimit -d` leave to this process."""
    process = psutil.Process()
    for name, usage in (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")):
        if hasattr(psutil, name):
            limit = process.rlimit(getattr(psutil, name))[0]
            if limit != psutil.RLIM_INFINITY:
                yield limit - getattr(process.memory_info(), usage)


def exceeds_memory(n_bytes: int) -> bool:
    return n_bytes > _UNCHECKED_BYTES and n_bytes > free_bytes()


def check_results_fit(n_bytes: int, n_fits: int, n_terms: int) -> None:
    if exceeds_memory(n_bytes):
        raise RegressError(
            f"{n_fits:,} fits of {n_terms:,} terms need {n_bytes / 1e9:,.1f} GB for their results, "
            f"but {free_bytes() / 1e9:,.1f} GB is free. A category with many levels belongs in "
            "`absorb`; otherwise fit the groups in parts."
        )


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    """Report a `MemoryError` that no estimate foresaw. Its message has the size that failed."""
    try:
        yield
    except MemoryError as error:
        raise RegressError(f"Out of memory; use fewer rows or terms at a time. {error}") from None
