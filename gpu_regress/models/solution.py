"""What fitting leaves behind: arrays with a row for each fit, on one backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from gpu_regress.backends import Array, backend_of
from gpu_regress.kernels.packed import OBSERVATIONS, USED_ROWS


@dataclass(frozen=True)
class Effects:
    """Absorbed effects: a row for each level of each effect that has rows in a fit."""

    fit: Array
    effect: Array
    level: Array
    weight: Array
    # The level's effect on each term and on the response. The last column, summed over a row's
    # levels, is zero exactly if that combination of levels is estimable.
    values: Array


@dataclass(frozen=True)
class Solution:
    factors: Array  # reduced, as `solve_factors` leaves them
    estimate: Array
    std_error: Array
    rank: Array  # absorbed effects included
    sigma: Array
    flags: Array
    n_rows: Array  # usable or not
    moments: Array = None  # the mean and the divisor of each `center` and `scale`
    first_level: Array = None  # the lowest code of each category among the usable rows
    bounds: Array = None  # the least and greatest value of each variable of a quadratic surface
    meat: Array = None
    n_clusters: Array = None
    total_norm: Array = None  # of the response, where the factor no longer tells it
    deviance: Array = None
    null_deviance: Array = None
    log_likelihood: Array = None
    # A rolling fit has these, and only the counts of its factors.
    residual_norm: Array = None
    explained_norm: Array = None
    fitted: Array = None
    residual: Array = None
    forecast: Array = None
    effects: Effects | None = None

    def __len__(self) -> int:
        return len(self.flags)

    @property
    def n_obs(self) -> Array:
        return self.factors[:, OBSERVATIONS].astype(np.int64)

    @property
    def n_dropped(self) -> Array:
        return self.n_rows - self.factors[:, USED_ROWS].astype(np.int64)

    def arrays(self) -> dict[str, Array]:
        """The per-fit arrays that are present."""
        present = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "effects"}
        return {name: array for name, array in present.items() if array is not None}

    def moved(self, move: Callable[[Array], Array]) -> "Solution":
        """With every array passed through `move`."""
        effects = self.effects and Effects(*map(move, vars(self.effects).values()))
        return Solution(**{name: move(a) for name, a in self.arrays().items()}, effects=effects)

    def take(self, fits: Any) -> "Solution":
        """The fits at some positions. At a negative one stands some fit, with no effects."""
        effects = self.effects
        if effects is not None:
            xp = backend_of(self.flags).xp
            renumbered = xp.full(len(self), -1)
            renumbered[fits[fits >= 0]] = xp.flatnonzero(fits >= 0)
            effects = replace(effects, fit=renumbered[effects.fit])
            effects = Effects(*(array[effects.fit >= 0] for array in vars(effects).values()))
        return Solution(**{name: a[fits] for name, a in self.arrays().items()}, effects=effects)

    @classmethod
    def concatenate(cls, parts: Sequence["Solution"]) -> "Solution":
        if len(parts) == 1:
            return parts[0]
        xp = backend_of(parts[0].flags).xp
        joined = {
            name: xp.concatenate([getattr(p, name) for p in parts]) for name in parts[0].arrays()
        }
        firsts = np.cumsum([0, *map(len, parts)]).tolist()
        shifted = [
            vars(replace(part.effects, fit=part.effects.fit + first)).values()
            for part, first in zip(parts, firsts, strict=False)
            if part.effects
        ]
        effects = Effects(*map(xp.concatenate, zip(*shifted, strict=True))) if shifted else None
        return cls(**joined, effects=effects)


def fits_of_groups(groups: Array, n_responses: int) -> Array:
    """The fits of some groups, in order."""
    if n_responses == 1:
        return groups
    return (groups[:, None] * n_responses + backend_of(groups).xp.arange(n_responses)).ravel()
