"""The description of a model: everything about a job except its data and where it runs."""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

from gpu_regress.errors import RegressError, listing, unknown

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
MOST_LAGS = 10_000
# Each family's links, the default first.
LINKS = {
    "gaussian": ("identity",),
    "binomial": ("logit", "probit"),
    "poisson": ("log",),
    "gamma": ("inverse", "log"),
}
_SHARED = ("formula", "kind", "by", "weights", "frequency", "min_obs", "responses")
_ROBUST = ("cov", "cluster", "lags", "order")
OPTIONS = {
    "ols": (*_SHARED, *_ROBUST, "absorb"),
    "glm": (*_SHARED, *_ROBUST, "family", "link", "offset"),
    "penalized": (*_SHARED, "penalty", "l1_ratio", "positive"),
    "rolling": (*_SHARED, "order", "window", "span"),
}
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
    if given is None:
        return ()
    names = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if not all(isinstance(name, str) for name in names):
        raise RegressError(f"`{option}` takes a column name or a list of them, as text.")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise RegressError(f"`{option}` names {repeated!r} twice.")
    return tuple(map(str, names))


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


def one_of(option: str, given: Any, choices: Iterable[str]) -> str:
    """The choice that `given` spells, in any letter case."""
    choices = list(choices)
    for choice in choices:
        if isinstance(given, str) and given.casefold() == choice.casefold():
            return choice
    raise unknown(f"`{option}` called", given, choices)


@dataclass(frozen=True)
class Spec:
    """A checked model description. docs/python.md and docs/models.md define the fields."""

    formula: str
    kind: str = "ols"
    by: tuple[str, ...] = ()
    weights: str | None = None
    frequency: str | None = None
    min_obs: int | None = None
    responses: tuple[str, ...] = ()
    absorb: tuple[str, ...] = ()
    cov: str = "classical"
    cluster: str | None = None
    lags: int | None = None
    order: str | None = None
    family: str | None = None
    link: str | None = None
    offset: str | None = None
    penalty: float | None = None
    l1_ratio: float | None = None
    positive: bool = False
    window: int | None = None
    span: float | str | None = None  # text is a `Duration`

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise RegressError(
                f"The formula comes first and is text, such as 'y ~ x', "
                f"not a {type(self.formula).__name__}."
            )
        for option in ("by", "responses", "absorb"):
            self._set(option, column_names(option, getattr(self, option)))
        for option in ("weights", "frequency", "cluster", "order", "offset"):
            if not isinstance(getattr(self, option), str | None):
                raise RegressError(f"`{option}` takes the name of one column of the data.")
        for option in ("min_obs", "lags"):
            if getattr(self, option) is not None:
                self._set(option, whole_number(option, getattr(self, option), 0))
        if (self.lags or 0) > MOST_LAGS:
            raise RegressError(f"`lags` can be at most {MOST_LAGS:,}.")
        self._set("cov", one_of("cov", self.cov, COVARIANCES))
        self._set("kind", one_of("kind", self.kind, OPTIONS))
        for field in fields(self):
            if field.name not in OPTIONS[self.kind] and getattr(self, field.name) != field.default:
                raise RegressError(f"`{field.name}` does not apply to {self.kind} models.")
        if self.kind == "glm":
            self._check_family()
        if self.kind == "penalized":
            self._check_penalty()
        if self.kind == "rolling":
            self._check_window()
        else:
            self._check_covariance()

    def _set(self, field: str, value: Any) -> None:
        object.__setattr__(self, field, value)

    def _check_family(self) -> None:
        family = one_of("family", "gaussian" if self.family is None else self.family, LINKS)
        links = LINKS[family]
        link = links[0] if self.link is None else str(self.link).casefold()
        if link not in links:
            raise RegressError(
                f"The {family} family has no `link` {self.link!r}. It takes: {listing(links)}."
            )
        self._set("family", family)
        self._set("link", link)

    def _check_penalty(self) -> None:
        if self.positive not in (True, False):
            raise RegressError(f"`positive` must be True or False, not {self.positive!r}.")
        if self.penalty is None and not self.positive:
            raise RegressError("A penalized model needs `penalty`, or `positive`.")
        self._set("positive", bool(self.positive))
        penalty = 0.0 if self.penalty is None else self.penalty
        l1_ratio = 1.0 if self.l1_ratio is None else self.l1_ratio
        self._set("penalty", real_number("penalty", penalty, 0.0))
        self._set("l1_ratio", real_number("l1_ratio", l1_ratio, 0.0, 1.0))

    def _check_window(self) -> None:
        if self.window is not None and self.span is not None:
            raise RegressError("Give `window` or `span`, not both.")
        if self.window is not None:
            self._set("window", whole_number("window", self.window, 1))
        if self.span is None:
            return
        self._set("span", length_of_time("span", self.span))
        if self.order is None:
            raise RegressError("`span` needs `order`, the column of times that it reaches along.")

    def _check_covariance(self) -> None:
        if self.cluster is not None and self.cov == "classical":
            self._set("cov", "cluster")
        for option, cov in (("cluster", "cluster"), ("lags", "HAC")):
            given = getattr(self, option) is not None
            if given and self.cov != cov:
                raise RegressError(f"`{option}` applies only with cov={cov!r}.")
            if not given and self.cov == cov:
                raise RegressError(f"cov={cov!r} needs `{option}`.")
        if self.order is not None and self.cov != "HAC":
            raise RegressError("`order` applies only with cov='HAC'.")
        if self.cov == "HAC" and self.frequency is not None:
            raise RegressError("cov='HAC' cannot take `frequency`: repeats have no place in time.")
        if len(self.absorb) > 1 and self.cov in ("HC2", "HC3"):
            raise RegressError(
                f"cov={self.cov!r} needs leverages, which are not known with several absorbed "
                "effects. Use 'HC1' or 'cluster', or move an effect into the formula with C()."
            )

    @property
    def fixed_dispersion(self) -> bool:
        return self.family in ("binomial", "poisson")

    @property
    def key_columns(self) -> list[str]:
        """The columns that label a fit."""
        in_time = [self.order] if self.kind == "rolling" and self.order is not None else []
        return list(dict.fromkeys([*self.by, *in_time]))

    @property
    def option_columns(self) -> list[str]:
        """The columns that options name, as opposed to the formula."""
        single = (self.weights, self.frequency, self.cluster, self.order, self.offset)
        return [*self.by, *self.absorb, *(name for name in single if name is not None)]
