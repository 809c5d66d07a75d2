"""Where a job may run and how much it may use."""

import os
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

from gpu_regress.backends import Backend, host
from gpu_regress.backends.choice import check_request
from gpu_regress.errors import RegressError
from gpu_regress.spec import whole_number

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_LEAST_MEMORY = 10**5


def parse_memory(given: Any) -> int:
    """Bytes, from a number or from text such as `1GB`, `1.5 GiB` or `512M`."""
    size = float(given) if isinstance(given, Real) else 0.0
    if found := re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt]?)(i?)b?", str(given).strip().lower()):
        size = float(found[1]) * (1024 if found[3] else 1000) ** _UNITS[found[2]]
    if not _LEAST_MEMORY <= size < 2**62:
        raise RegressError(
            f"`memory` must be a size of 100kB or more, such as '2GB', not {given!r}."
        )
    return int(size)


@dataclass(frozen=True)
class Resources:
    backend: str = "auto"
    threads: int | None = None
    memory: int | None = None  # in bytes, for the host and for a card alike
    temp_dir: str | None = None

    def __post_init__(self) -> None:
        if os.environ.get("NUMBA_DISABLE_JIT", "").strip("0 "):
            raise RegressError(
                "NUMBA_DISABLE_JIT is set, but the kernels of gpu-regress run only once Numba has "
                "compiled them. Unset it."
            )

    @classmethod
    def checked(cls, backend: Any, threads: Any, memory: Any, temp_dir: Any = None) -> "Resources":
        return cls(
            check_request(backend),
            None if threads is None else whole_number("threads", threads, 1),
            None if memory is None else parse_memory(memory),
            None if temp_dir is None else str(temp_dir),
        )

    @property
    def host(self) -> Backend:
        return host(self.threads, self.memory)
