"""Thousands to millions of independent regressions at once, on a CUDA GPU or on the CPU."""

import concurrent.futures.thread  # noqa: F401 (it cannot be imported once the main thread has ended)
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpu_regress.errors import RegressError

if TYPE_CHECKING:
    from gpu_regress.api import (
        Fit,
        glm,
        iv,
        load,
        lstsq,
        ols,
        penalized,
        quantile,
        robust,
        rolling,
        scan,
    )
    from gpu_regress.data.files.options import Files

__version__ = "0.2.0"
__all__ = [
    "Files",
    "Fit",
    "RegressError",
    "glm",
    "iv",
    "load",
    "lstsq",
    "ols",
    "penalized",
    "quantile",
    "robust",
    "rolling",
    "scan",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line's help loads no numerical library.
    if name in __all__:
        module = "data.files.options" if name == "Files" else "api"
        return getattr(import_module(f"gpu_regress.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
