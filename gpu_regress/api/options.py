"""What the public functions' options have in common."""

import inspect
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import wraps
from typing import ParamSpec, TypeAlias, TypeVar

from gpu_regress.errors import unknown
from gpu_regress.models.registry import MODELS, not_an_option

Names: TypeAlias = str | Sequence[str] | None
Memory: TypeAlias = int | str | None
Length: TypeAlias = float | str | timedelta | None  # of time
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def naming_wrong_options(model: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make an option that the model lacks a `RegressError`, like any other mistake."""
    known = inspect.signature(model).parameters

    @wraps(model)
    def checked(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        for name in options:
            if name in known:
                continue
            if model.__name__ in MODELS and any(name in m.declared() for m in MODELS.values()):
                raise not_an_option(name, model.__name__)
            raise unknown(f"{model.__name__}() option", name, known)
        return model(*arguments, **options)

    return checked
