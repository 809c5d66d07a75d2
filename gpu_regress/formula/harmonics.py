"""The sines and cosines of a cycle."""

from dataclasses import dataclass

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.errors import RegressError
from gpu_regress.formula.learning import State, Transform
from gpu_regress.spec import real_number, whole_number

_MOST_FREQUENCIES = 500
_PHASE_ROUNDING = 4 * np.pi * float(np.finfo(float).eps)  # in radians, for each turn


@dataclass(frozen=True)
class Harmonic(Transform):
    period: float
    n: int = 1

    def __post_init__(self) -> None:
        if isinstance(self.period, str):
            raise RegressError("`period` is a number. Dates count in days, so a year is 365.25")
        self._set("period", real_number("period", self.period, 0.0))
        self._set("n", whole_number("n", self.n, 1))
        if self.period == 0:
            raise RegressError("`period` must be more than 0")
        if self.n > _MOST_FREQUENCIES:
            raise RegressError(f"`n` can be at most {_MOST_FREQUENCIES}")

    @property
    def labels(self) -> list[str]:
        return [f"{wave}{k}" for k in range(1, self.n + 1) for wave in ("sin", "cos")]

    def apply(self, x: Array, state: State, backend: Backend) -> Array:
        xp = backend.xp
        # The remainder is exact, so whole times repeat exactly, however large they are.
        angle = xp.fmod(x, self.period) * (2 * np.pi / self.period)
        turns = xp.abs(x) / self.period
        if self.period % 1 == 0:
            turns[xp.rint(x) == x] = 0.0
        rounding = (turns + 1) * _PHASE_ROUNDING
        waves = xp.empty((2 * self.n, len(x)))
        for at, wave in enumerate(waves):
            k = at // 2 + 1
            (xp.cos if at % 2 else xp.sin)(k * angle, out=wave)
            # Sampled twice a cycle, a sine is all zeros, and its rounding must not be fitted.
            xp.copyto(wave, 0.0, where=xp.abs(wave) <= k * rounding)
        xp.copyto(waves, np.inf, where=xp.isinf(x))
        return waves
