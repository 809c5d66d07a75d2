"""Regression splines, with the knots and the columns of R's `bs` and `ns`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.quantiles import quantiles
from gpu_regress.errors import RegressError
from gpu_regress.formula.learning import Learnt, Sample, State, Transform, numbered, row_items
from gpu_regress.kernels.splines import GIVEN, TAKEN, evaluate_splines
from gpu_regress.spec import whole_number

_MOST_COLUMNS = 500
_MOST_DEGREES = 10


def _rising(name: str, given: Any) -> tuple[float, ...]:
    numbers = given if isinstance(given, tuple) else (given,)
    if not all(type(each) in (int, float) and abs(each) < np.inf for each in numbers):
        raise RegressError(f"`{name}` takes a list of numbers, such as [10, 20]")
    return tuple(sorted(map(float, numbers)))


@dataclass(frozen=True)
class Spline(Transform):
    """A group's state is its lower boundary, its interior knots and its upper boundary.

    Knots that are not strictly inside a group's boundaries come last, at the upper one. Their
    columns are zero, so the solver drops them.
    """

    df: int | None = None
    knots: tuple[float, ...] | None = None
    degree: int = 3
    boundary: tuple[float, ...] | None = None

    @property
    @abstractmethod
    def least_df(self) -> int:
        """The columns of a spline with no interior knots."""

    def __post_init__(self) -> None:
        if whole_number("degree", self.degree, 1) > _MOST_DEGREES:
            raise RegressError(f"`degree` can be at most {_MOST_DEGREES}")
        if self.df is not None and self.knots is not None:
            raise RegressError("give `df` or `knots`, not both")
        if self.df is not None:
            whole_number("df", self.df, self.least_df)
        else:
            self._set("knots", _rising("knots", () if self.knots is None else self.knots))
        if self.least_df + self.n_knots > _MOST_COLUMNS:
            raise RegressError(f"a spline can have at most {_MOST_COLUMNS} columns")
        if self.boundary is not None:
            ends = _rising("boundary", self.boundary)
            if len(ends) != 2 or ends[0] == ends[1]:
                raise RegressError("`boundary` takes two different numbers, such as [0, 100]")
            if not all(ends[0] < knot < ends[1] for knot in self.knots or ()):
                raise RegressError("`knots` must lie inside `boundary`")
            self._set("boundary", ends)

    @property
    def n_knots(self) -> int:
        return len(self.knots or ()) if self.df is None else self.df - self.least_df

    @property
    def state_size(self) -> int:
        return 0 if self.boundary and self.df is None else self.n_knots + 2

    @property
    def labels(self) -> list[str]:
        return numbered(self.least_df + self.n_knots)

    def learn(self, sample: Sample) -> Learnt:
        xp = sample.design.backend.xp
        if self.boundary is None:
            sample, low, high = sample.finite()
        else:
            start, stop = self.boundary
            sample = sample.keeping(lambda x: (x >= start) & (x <= stop))
            low, high = (xp.full(sample.design.n_fits, end) for end in self.boundary)
        ends = low[:, None], high[:, None]
        if self.df is None or self.n_knots == 0:
            knots = xp.asarray(self.knots or (), np.float64)[None]
        else:
            shares = np.arange(1, self.n_knots + 1) * (1 / (self.n_knots + 1))
            knots = _off_boundaries(quantiles(sample.design, shares.tolist()), *ends, xp)
        knots = xp.where((knots > ends[0]) & (knots < ends[1]), knots, ends[1])
        table = xp.concatenate([ends[0], xp.sort(knots, axis=1), ends[1]], axis=1)
        return Learnt(table, (xp.maximum(-low, high), (high - low) / 4))

    def apply(self, x: Array, state: State, backend: Backend) -> Array:
        xp = backend.xp
        if not self.state_size:
            assert self.boundary is not None
            fixed = np.array([self.boundary[0], *(self.knots or ()), self.boundary[1]])
            state = State.shared(fixed, len(x), backend)
        places = np.arange(-self.degree, self.n_knots + 2 + self.degree).clip(0, self.n_knots + 1)
        knots = xp.ascontiguousarray(state.table[:, backend.to_device(places)])
        columns = xp.empty((self.least_df + self.n_knots, len(x)))
        arrays = (xp.ascontiguousarray(x), state.group, knots, self.reflections(knots, xp), columns)
        backend.launch(evaluate_splines, *row_items(len(x), backend), self.degree, *arrays)
        return columns

    def reflections(self, knots: Array, xp: Any) -> Array:
        """What `evaluate_splines` does to each group's B-splines."""
        return xp.empty((0, 1))


def _off_boundaries(knots: Array, low: Array, high: Array, xp: Any) -> Array:
    """Quantiles that ties put on a boundary go an eighth of the way to the next knot, as in R."""
    above = xp.where(knots > low, knots, np.inf).min(axis=1, keepdims=True)
    knots = xp.where(knots == low, low + (above - low) / 8, knots)
    below = xp.where(knots < high, knots, -np.inf).max(axis=1, keepdims=True)
    return xp.where(knots == high, high - (high - below) / 8, knots)


class BSpline(Spline):
    @property
    def least_df(self) -> int:
        return self.degree


class NaturalSpline(Spline):
    least_df = 1

    def __post_init__(self) -> None:
        if self.degree != 3:
            raise RegressError("a natural spline is cubic; for another `degree`, use bs()")
        super().__post_init__()

    def reflections(self, knots: Array, xp: Any) -> Array:
        """Householder QR of the B-splines' curvatures at the two ends leaves those with none.

        B-spline 0 gives way to the intercept. The first reflection mixes only 1 and 2, of which
        the second then starts from one blend; the columns are those from 3 on.
        """
        low, high, place = knots[:, :1], knots[:, -1:], xp.arange(knots.shape[1] - 4)
        last = (knots < high).sum(axis=1, keepdims=True) - 1  # the last B-spline in use
        groups = xp.arange(len(knots))[:, None]
        near, next_near = knots[:, 4:5] - low, knots[:, 5:6] - low
        far, next_far = (high - knots[groups, xp.maximum(last - back, 0)] for back in (0, 1))
        left, right = near / next_near, far / next_far
        curvature = (place == last) - (1 + right) * (place == last - 1)
        curvature += right * (place == last - 2)
        blend = (left * (place == 1) + (1 + left) * (place == 2)) / xp.hypot(left, 1 + left)
        pivot = curvature[:, 1:2] * blend[:, 1:2] + curvature[:, 2:3] * blend[:, 2:3]
        rest = curvature * (place > 2)
        ending = (rest[groups, xp.maximum(last - back, 0)] for back in range(3))
        norm = xp.sqrt(sum((each * each for each in ending), pivot * pivot))
        lead = pivot + xp.where(pivot < 0, -norm, norm)
        both = xp.empty((len(knots), 2, len(place)))
        both[:, TAKEN], both[:, GIVEN] = (lead * blend + rest) / (norm * xp.abs(lead)), rest
        return both.reshape(-1, len(place))
