"""The array layer. Nothing outside this package and `cpu_fallback` knows which backend it has."""

from gpu_regress.backends.choice import as_array, backend_of, host, is_on_device, to_host
from gpu_regress.backends.protocol import Array, Backend, items_for, passes_per_wait

__all__ = [
    "Array",
    "Backend",
    "as_array",
    "backend_of",
    "host",
    "is_on_device",
    "items_for",
    "passes_per_wait",
    "to_host",
]
