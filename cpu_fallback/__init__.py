"""The NumPy backend: compiles kernels with Numba and runs them on a thread pool."""

from cpu_fallback.backend import CpuBackend

__all__ = ["CpuBackend"]
