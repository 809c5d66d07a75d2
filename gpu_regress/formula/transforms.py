"""The formula functions that have parameters, or that learn from the other rows of a group."""

from dataclasses import dataclass

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.quantiles import quantiles
from gpu_regress.errors import RegressError
from gpu_regress.formula.harmonics import Harmonic
from gpu_regress.formula.learning import Learnt, Sample, State, Transform
from gpu_regress.formula.polynomials import Polynomial
from gpu_regress.formula.splines import BSpline, NaturalSpline
from gpu_regress.spec import real_number


@dataclass(frozen=True)
class Center(Transform):
    """The state is the mean and a divisor."""

    state_size = 2
    scales = False

    def learn(self, sample: Sample) -> Learnt:
        # An infinite value must stay so, to fail its group. A constant is left as its rounding
        # error, undivided, so that the solver drops it.
        xp, (mean, deviation) = sample.design.backend.xp, sample.moments()
        varies = (deviation > sample.rounding * xp.abs(mean)) & (deviation < np.inf)
        divisor = xp.where(varies & self.scales, deviation, 1.0)
        table = xp.stack([xp.where(xp.isfinite(mean), mean, 0.0), divisor], axis=1)
        return Learnt(table, (xp.abs(mean), deviation))

    def apply(self, x: Array, state: State, backend: Backend) -> Array:
        centred = x - state.of_rows(0)
        return centred / state.of_rows(1) if self.scales else centred

    def carry(self, x: Array, error: Array, state: State, backend: Backend) -> Array:
        return error / state.of_rows(1)


class Scale(Center):
    scales = True


@dataclass(frozen=True)
class Winsor(Transform):
    """Clips at two of the group's quantiles, which are the state."""

    lower: float = 0.01
    upper: float | None = None  # by default as far from the top

    state_size = 2

    def __post_init__(self) -> None:
        self._set("lower", real_number("lower", self.lower, 0.0, 1.0))
        upper = 1 - self.lower if self.upper is None else real_number("upper", self.upper, 0.0, 1.0)
        if upper <= self.lower:
            raise RegressError(
                "give the share of each tail, as in winsor(x, 0.01), or two rising "
                "probabilities, as in winsor(x, 0.01, 0.95)"
            )
        self._set("upper", upper)

    def learn(self, sample: Sample) -> Learnt:
        assert self.upper is not None
        xp = sample.design.backend.xp
        bounds = quantiles(sample.design, [self.lower, self.upper])
        return Learnt(xp.where(xp.isnan(bounds), xp.asarray([-np.inf, np.inf]), bounds))

    def apply(self, x: Array, state: State, backend: Backend) -> Array:
        return backend.xp.minimum(backend.xp.maximum(x, state.of_rows(0)), state.of_rows(1))


TRANSFORMS: dict[str, type[Transform]] = {
    "center": Center,
    "scale": Scale,
    "winsor": Winsor,
    "poly": Polynomial,
    "ns": NaturalSpline,
    "bs": BSpline,
    "harmonic": Harmonic,
}
