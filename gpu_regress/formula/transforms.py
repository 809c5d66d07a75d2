"""The formula functions whose value in one row depends on the other rows of its group."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpu_regress.backends import Array, backend_of


class Sample(NamedTuple):
    """A transform's argument in each group, over the rows that have it and have some weight."""

    mean: Array
    deviation: Array
    rounding: Array  # a deviation no larger than this is that of a constant


class Transform(Protocol):
    """Its state is learnt once for each group, saved with the fit, and used again by `predict`."""

    state_size: int

    def learn(self, sample: Sample) -> Sequence[Array | float]:
        """Each number of the state, for each group."""

    def apply(self, x: Array, state: Sequence[Array]) -> Array:
        """The transformed values, given the state of each row's group."""

    def carry(self, error: Array, state: Sequence[Array]) -> Array:
        """How far a small error in the argument moves the result."""


class Standardise:
    """Subtracts the mean, and divides by the standard deviation if it `scales`."""

    state_size = 2

    def __init__(self, scales: bool) -> None:
        self.scales = scales

    def learn(self, sample: Sample) -> Sequence[Array | float]:
        # An infinite value must stay so, to fail its group. A constant is left as its rounding
        # error, undivided, so that the solver drops it.
        xp = backend_of(sample.mean).xp
        varies = (sample.deviation > sample.rounding) & (sample.deviation < np.inf)
        divisor = xp.where(varies, sample.deviation, 1.0) if self.scales else 1.0
        return xp.where(xp.isfinite(sample.mean), sample.mean, 0.0), divisor

    def apply(self, x: Array, state: Sequence[Array]) -> Array:
        return (x - state[0]) / state[1]

    def carry(self, error: Array, state: Sequence[Array]) -> Array:
        return error / state[1]


TRANSFORMS: dict[str, Transform] = {"center": Standardise(False), "scale": Standardise(True)}
