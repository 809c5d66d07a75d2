"""Polynomials that are orthonormal over each group's rows, as R's `poly` makes them.

Stieltjes' procedure finds their three-term recurrence, with one pass over the rows for each degree.
"""

from dataclasses import dataclass

from gpu_regress.backends import Array, Backend
from gpu_regress.errors import RegressError
from gpu_regress.formula.learning import Learnt, Sample, State, Transform, numbered, row_items
from gpu_regress.kernels.polynomials import (
    CENTRE,
    FLOOR,
    REACHED,
    ROOT_COUNT,
    UNIT,
    evaluate_polynomials,
    norm_at,
    root_at,
    sum_polynomial_squares,
)
from gpu_regress.spec import whole_number

_MOST_DEGREES = 50
_LEAST_NORM = 1e-10  # a polynomial that is smaller beside the one before is the rounding of zero


@dataclass(frozen=True)
class Polynomial(Transform):
    degree: int = 1
    raw: bool = False  # plain powers

    def __post_init__(self) -> None:
        if whole_number("degree", self.degree, 1) > _MOST_DEGREES:
            raise RegressError(f"`degree` can be at most {_MOST_DEGREES}")
        if not isinstance(self.raw, bool):
            raise RegressError("`raw` is True or False")

    @property
    def state_size(self) -> int:
        return 0 if self.raw else norm_at(self.degree) + 1

    @property
    def labels(self) -> list[str]:
        return numbered(self.degree)

    def learn(self, sample: Sample) -> Learnt:
        sample, low, high = sample.finite()
        design, xp = sample.design, sample.design.backend.xp
        table = xp.zeros((len(low), self.state_size))

        def sums(degree: int) -> Array:
            return design.add_up(sum_polynomial_squares, 2, degree, table).T

        size, varies = xp.maximum(-low, high), high > low
        unit = xp.where(varies, high - low, xp.where(size > 0, size, 1.0))
        table[:, CENTRE], table[:, UNIT] = low, unit
        count, total = sums(0)
        count = xp.maximum(count, 1.0)
        table[:, CENTRE] += total / count * unit
        table[:, root_at(0)] = total / count + (low - table[:, CENTRE]) / unit
        table[:, ROOT_COUNT] = xp.sqrt(count)
        least_norm = xp.maximum(sample.rounding * size / unit / xp.sqrt(count), _LEAST_NORM)
        table[:, FLOOR] = xp.maximum(least_norm * xp.sqrt(count), 2 * sample.rounding * ~varies)
        for degree in range(1, self.degree + 1):
            squares, moment = sums(degree)
            norm = xp.sqrt(squares / count)
            varies &= norm > least_norm
            table[:, REACHED] += varies
            table[:, norm_at(degree)] = xp.where(varies, norm, 1.0)
            if degree < self.degree:
                table[:, root_at(degree)] = xp.where(varies, moment / squares, 0.0)
        return Learnt(table, (size, (high - low) / 4))

    def apply(self, x: Array, state: State, backend: Backend) -> Array:
        xp = backend.xp
        if self.raw:
            return xp.stack([x**power for power in range(1, self.degree + 1)])
        columns = xp.empty((self.degree, len(x)))
        arrays = (xp.ascontiguousarray(each) for each in (x, state.group, state.table))
        backend.launch(evaluate_polynomials, *row_items(len(x), backend), *arrays, columns)
        return columns

    def carry(self, x: Array, error: Array, state: State, backend: Backend) -> Array:
        if self.raw:
            return super().carry(x, error, state, backend)
        # By the typical slope. At a far point they are very steep, but would move with that point.
        table, xp = state.table, backend.xp
        slope = 1 / (table[:, UNIT] * table[:, norm_at(1)] * table[:, ROOT_COUNT])
        return xp.arange(1, self.degree + 1)[:, None] * (error * slope[state.group])
