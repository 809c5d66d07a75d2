"""Thousands to millions of independent regressions at once, on a CUDA GPU or on the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpu_regress.errors import RegressError

if TYPE_CHECKING:
    from gpu_regress.api import Fit, glm, load, lstsq, ols, penalized, rolling

__version__ = "0.1.0"
__all__ = ["Fit", "RegressError", "glm", "load", "lstsq", "ols", "penalized", "rolling"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line's help loads no numerical library.
    if name in __all__:
        return getattr(import_module("gpu_regress.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
