"""The description of a model: everything about a job except its data and where it runs."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from datetime import timedelta
from decimal import Decimal
from enum import Enum, auto
from fractions import Fraction
from functools import cache, cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gpu_regress.errors import RegressError, unknown

if TYPE_CHECKING:
    from gpu_regress.models.estimator import Estimator

Choice = TypeVar("Choice", bound=str)
BY_ROW = "row"  # the `step` that is the neighbouring row
_NUMBER = r"(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?"
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SUBSECOND = ("ms", "us", "ns", "ps", "fs", "as")


class Duration(NamedTuple):
    """A length of time: whole calendar months, or else a fixed number of seconds."""

    months: int
    seconds: Fraction

    @classmethod
    def of(cls, option: str, text: str) -> "Duration":
        """Read a number and a unit, such as "30d"."""
        found = re.fullmatch(rf"\s*({_NUMBER})\s*({'|'.join(_MONTHS | _SECONDS)})\s*", text)
        if not found:
            raise RegressError(
                f"`{option}` must be a number, or a duration such as '30d' or '3mo', not {text!r}. "
                "The units are s, m (minutes), h, d, w, mo, q and y."
            )
        count, unit = Fraction(found[1]), found[2]
        months = count * _MONTHS.get(unit, 0)
        if months.denominator != 1:
            raise RegressError(f"`{option}` counts whole calendar months, but is {text!r}.")
        return cls(int(months), count * _SECONDS.get(unit, 0))


def _duration_text(option: str, given: Any) -> str:
    """A `timedelta` of Python's, NumPy's or pandas', in the longest unit that divides it."""
    import numpy as np

    length = given.to_timedelta64() if hasattr(given, "to_timedelta64") else np.timedelta64(given)
    unit, step = np.datetime_data(length.dtype)
    count = int(length.astype(np.int64)) * step  # NaT is negative
    if unit == "generic" or count <= 0:
        raise RegressError(f"`{option}` must be a length of time of more than 0, not {given!r}.")
    if unit in ("Y", "M"):
        return f"{count}{'y' if unit == 'Y' else 'mo'}"
    if unit in _SUBSECOND:
        seconds = Decimal(count) / 1000 ** (1 + _SUBSECOND.index(unit))
    else:
        seconds = Decimal(count * _SECONDS[unit.lower()])
    unit = next((unit for unit in "dhm" if seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:f}{unit}"


def length_of_time(option: str, given: Any) -> float | str:
    """A positive number, or the text of a positive `Duration`: either can be saved as JSON."""
    if isinstance(given, timedelta) or getattr(getattr(given, "dtype", None), "kind", "") == "m":
        given = _duration_text(option, given)
    if isinstance(given, str) and not re.fullmatch(rf"\s*-?{_NUMBER}\s*", given):
        length: float | str = "".join(given.split())
        is_positive = any(Duration.of(option, given))
    else:
        length = real_number(option, float(given) if isinstance(given, str) else given, 0.0)
        is_positive = length > 0
    if not is_positive:
        raise RegressError(f"`{option}` must be more than 0.")
    return length


def column_names(option: str, given: Any) -> tuple[str, ...]:
    """Read an option that takes `None`, a column name or several."""
    if given is None or (isinstance(given, tuple) and not given):
        return ()
    names = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if not all(isinstance(name, str) for name in names):
        raise RegressError(f"`{option}` takes a column name or a list of them, as text.")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise RegressError(f"`{option}` names {repeated!r} twice.")
    return tuple(map(str, names))


def effect_columns(effect: str) -> tuple[str, ...]:
    """The columns of an effect such as "industry:year". Backticks keep a colon in a name."""
    if ":" not in effect:
        return (effect,)
    part = r"\s*(?:`[^`]+`|[^:`\s][^:`]*+)"
    if not re.fullmatch(rf"{part}(?:\s*:{part})*\s*", effect):
        raise RegressError(
            f"`absorb` takes a column, or columns joined by colons such as 'industry:year', "
            f"not {effect!r}."
        )
    return column_names("absorb", [name.strip().strip("`") for name in re.findall(part, effect)])


def whole_number(option: str, given: Any, least: int) -> int:
    try:
        number = operator.index(given)
    except TypeError:
        number = least - 1
    if isinstance(given, bool) or not least <= number < 2**62:
        raise RegressError(f"`{option}` must be a whole number of at least {least}, not {given!r}.")
    return number


def real_number(option: str, given: Any, least: float, most: float = math.inf) -> float:
    valid = isinstance(given, Real) and not isinstance(given, bool)
    if not (valid and math.isfinite(given) and least <= given <= most):
        bounds = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise RegressError(f"`{option}` must be a number {bounds}, not {given!r}.")
    return float(given)


def one_of(option: str, given: Any, choices: Iterable[Choice]) -> Choice:
    """The choice that `given` spells, in any letter case."""
    choices = list(choices)
    for choice in choices:
        if isinstance(given, str) and given.casefold() == choice.casefold():
            return choice
    raise unknown(f"`{option}` called", given, choices)


class Use(Enum):
    """What a model does with the column that an option names."""

    KEY = auto()
    EFFECT = auto()
    WEIGHTS = auto()
    FREQUENCY = auto()
    CLUSTER = auto()
    ORDER = auto()
    OFFSET = auto()
    FOLD = auto()
    PANEL = auto()


def option(
    metavar: str | None,
    text: str,
    default: Any = None,
    use: Use | None = None,
    *,
    chooses: bool = False,
) -> Any:
    """A field that is also a flag and a job file's key. If it `chooses`, it implies its model."""
    facts = {"metavar": metavar, "help": text, "use": use, "chooses": chooses}
    return field(default=default, metadata=facts)


@dataclass(frozen=True)
class Options:
    """Options that check themselves. One whose default is `()` takes several columns."""

    @classmethod
    @cache
    def declared(cls) -> Mapping[str, Field[Any]]:
        return {each.name: each for each in fields(cls) if each.metadata}

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            if declared.default == ():
                self._set(name, column_names(name, getattr(self, name)))
            elif declared.metadata["use"] and not isinstance(getattr(self, name), str | None):
                raise RegressError(f"`{name}` takes the name of one column of the data.")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def check_shared(self, shared: "Options") -> None:
        """Refuse those of the `Spec`'s options that do not go with these."""

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.declared()}

    @classmethod
    @cache
    def _naming(cls, use: Use) -> list[str]:
        return [name for name, each in cls.declared().items() if each.metadata["use"] is use]

    def columns(self, use: Use) -> tuple[str, ...]:
        found: tuple[str, ...] = ()
        for name in self._naming(use):
            found += column_names(name, getattr(self, name))
        return found


@dataclass(frozen=True)
class Spec(Options):
    """The options that all models share, and the model with its own."""

    formula: str
    estimator: "Estimator"
    by: tuple[str, ...] = option(
        "COLUMN", "A fit for each value; repeat for more keys.", (), Use.KEY
    )
    weights: str | None = option("COLUMN", "Precision weights.", use=Use.WEIGHTS)
    frequency: str | None = option("COLUMN", "Repeat counts.", use=Use.FREQUENCY)
    min_obs: int | None = option("N", "Leave smaller groups unestimated.")
    responses: tuple[str, ...] = option("COLUMN", "For '~ x'; repeat it, or use 'gene_*'.", ())
    panel: str | None = option("COLUMN", "The unit that lag() stays within.", use=Use.PANEL)
    step: float | str | None = option("LENGTH", "One step of lag(): 1, 1d, 1mo, or row.")

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise RegressError(
                f"The formula comes first and is text, such as 'y ~ x', "
                f"not a {type(self.formula).__name__}."
            )
        super().__post_init__()
        if self.min_obs is not None:
            self._set("min_obs", whole_number("min_obs", self.min_obs, 0))
        if isinstance(self.step, str) and self.step.strip().casefold() == BY_ROW:
            self._set("step", BY_ROW)
        elif self.step is not None:
            self._set("step", length_of_time("step", self.step))
        self.estimator.check_shared(self)

    def options(self) -> dict[str, Any]:
        """The estimator's too."""
        return super().options() | self.estimator.options()

    @cached_property
    def uses(self) -> dict[Use, tuple[str, ...]]:
        """The columns that options name, as opposed to the formula."""
        uses = {use: self.columns(use) + self.estimator.columns(use) for use in Use}
        return uses | {Use.EFFECT: tuple(dict.fromkeys(sum(self.effects, ())))}

    @property
    def option_columns(self) -> list[str]:
        return [name for names in self.uses.values() for name in names]

    @property
    def key_columns(self) -> list[str]:
        """The columns that label a fit."""
        in_time = self.uses[Use.ORDER] if self.estimator.per_window else ()
        return list(dict.fromkeys([*self.by, *in_time]))

    @property
    def finds_lags(self) -> bool:
        """Whether a formula's lags are worked out. A plot's rows have them as plain columns."""
        return self.order is not None or self.step is not None

    @property
    def series_keys(self) -> list[str]:
        """The columns whose values a lag never crosses."""
        return list(dict.fromkeys([*self.by, *self.uses[Use.PANEL]]))

    @property
    def lag_columns(self) -> list[str]:
        """The columns that say which row a lag comes from."""
        return [*self.series_keys, *self.uses[Use.ORDER]]

    @cached_property
    def absorb(self) -> tuple[str, ...]:
        """The effects, as they were given."""
        return self.estimator.columns(Use.EFFECT)

    @cached_property
    def effects(self) -> tuple[tuple[str, ...], ...]:
        """The columns of each effect."""
        return tuple(map(effect_columns, self.absorb))

    @property
    def absorbed_columns(self) -> tuple[str, ...]:
        return self.uses[Use.EFFECT]

    def for_columns(self, exists: Callable[[str], bool]) -> "Spec":
        """An effect with a colon is no interaction if the data has a column of that whole name."""
        names = tuple(f"`{name}`" if ":" in name and exists(name) else name for name in self.absorb)
        changed: dict[str, Any] = {"absorb": names}
        if names == self.absorb:
            return self
        return replace(self, estimator=replace(self.estimator, **changed))

    @property
    def order(self) -> str | None:
        return next(iter(self.uses[Use.ORDER]), None)

    @property
    def offset(self) -> str | None:
        return next(iter(self.uses[Use.OFFSET]), None)
