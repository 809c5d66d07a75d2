"""The sines and cosines of a cycle."""

from dataclasses import dataclass

from gpu_regress.backends import Array, Backend
from gpu_regress.errors import RegressError
from gpu_regress.formula.learning import State, Transform, row_items
from gpu_regress.kernels.harmonics import evaluate_harmonics
from gpu_regress.spec import real_number, whole_number

_MOST_FREQUENCIES = 500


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
        waves, x = backend.xp.empty((2 * self.n, len(x))), backend.xp.ascontiguousarray(x)
        backend.launch(evaluate_harmonics, *row_items(len(x), backend), self.period, x, waves)
        return waves
