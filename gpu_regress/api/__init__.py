"""The functions that users call."""

from typing import Any

from gpu_regress.api.arrays import lstsq, scan
from gpu_regress.api.formulas import glm, iv, ols, penalized, quantile, robust, rolling
from gpu_regress.fit.fit import Fit

__all__ = [
    "Fit",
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


def load(path: Any) -> Fit:
    """Open a model that `Fit.save` or `gpu-regress fit -o` wrote."""
    from gpu_regress.fit.saving import load_model

    return Fit(*load_model(path))
