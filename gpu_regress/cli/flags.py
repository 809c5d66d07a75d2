"""From dataclass fields, the command line's own and the models', to flags and job-file keys."""

from dataclasses import MISSING, Field, field
from types import GenericAlias, NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from gpu_regress.models.estimator import Estimator
from gpu_regress.models.registry import MODELS
from gpu_regress.models.standard_errors import StandardErrors
from gpu_regress.spec import Options, Spec


class Flag(NamedTuple):
    types: list[Any]  # what a job file may give; it is read as the first
    default: Any  # `MISSING` for an argument
    shown: dict[str, Any]  # in the help, as Typer's keywords

    @property
    def takes_one_value(self) -> bool:
        return self.default is not MISSING and self.types[0] in (str, int, float)

    def is_unset(self, value: Any) -> bool:
        """A job file has no null, so an empty list or the default undoes a key of `defaults`."""
        if isinstance(value, str) and isinstance(self.default, str):
            return value.casefold() == self.default.casefold()
        return value is None or value is self.default or value == []


def argument(text: str) -> Any:
    return field(metadata={"help": text})


def option(panel: str, metavar: str | None, text: str, default: Any = None) -> Any:
    shown = {"help": text, "metavar": metavar, "rich_help_panel": panel, "show_default": False}
    return field(default=default, metadata=shown)


def switch(panel: str, text: str) -> Any:
    return option(panel, None, text, False)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _types(hint: Any) -> list[Any]:
    """The types that an annotation allows. Text comes first, since it can spell a number."""
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        members = [kind for each in inner if each is not NoneType for kind in _types(each)]
        return sorted(members, key=lambda kind: kind in (int, float))
    return [str if origin is Literal else GenericAlias(list, inner[0]) if origin is tuple else hint]


def flags_of(owner: Any, fields: dict[str, Field[Any]]) -> dict[str, Flag]:
    hints = get_type_hints(owner, localns={"Estimator": Estimator})
    return {n: Flag(_types(hints[n]), f.default, dict(f.metadata)) for n, f in fields.items()}


def _model_option(declared: Field[Any], panel: str) -> Field[Any]:
    """A number, or an option that chooses its model, counts as given even at its default."""
    facts, default = declared.metadata, declared.default
    is_kept = default is False or (isinstance(default, str) and not facts["chooses"])
    return option(panel, facts["metavar"], facts["help"], default if is_kept else None)


def model_flags() -> dict[str, Flag]:
    """The options that all models share, and then each model's own."""
    flags: dict[str, Flag] = {}
    owners: list[type[Options]] = [Spec, *MODELS.values()]
    panels = dict.fromkeys(StandardErrors.declared(), "Standard errors")
    for at, owner in enumerate(owners):
        usual = "Model" if at <= 1 else "Other models"  # the first model is the default
        fields = {n: _model_option(f, panels.get(n, usual)) for n, f in owner.declared().items()}
        flags |= {name: each for name, each in flags_of(owner, fields).items() if name not in flags}
    return flags
