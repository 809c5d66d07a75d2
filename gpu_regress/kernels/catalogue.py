"""Every kernel in this package, by name."""

import importlib
import pkgutil
from functools import cache

from gpu_regress import kernels
from gpu_regress.kernels.language import Kernel


@cache
def all_kernels() -> dict[str, Kernel]:
    modules = pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}.")
    members = (vars(importlib.import_module(module.name)).values() for module in modules)
    return {each.name: each for values in members for each in values if isinstance(each, Kernel)}
