"""What a formula function with parameters or a state declares, and what it learns from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Columns, Design, Piece

_CPU_ROWS = 1024  # in one item of a kernel that works row by row


class State(NamedTuple):
    """What a transform has learnt: a row of `table` for each group, and each row's `group`."""

    table: Array
    group: Array

    @classmethod
    def shared(cls, values: Array, n_rows: int, backend: Backend) -> "State":
        return cls(backend.to_device(values)[None], backend.xp.zeros(n_rows, np.int64))

    def of_rows(self, place: int) -> Array:
        return self.table[:, place][self.group]


class Learnt(NamedTuple):
    """The arrays have a row for each group."""

    table: Array
    # If the result hides how large the argument was beside its spread: those two.
    size_and_spread: tuple[Array, Array] | None = None


class Sample(NamedTuple):
    """A transform's argument, as the response of a design with no terms."""

    design: Design  # of the rows that have it, each as often as its frequency
    moments: Callable[[], tuple[Array, Array]]  # mean and deviation, of the rows with some weight
    rounding: float  # of the argument, relative

    def keeping(self, is_kept: Callable[[Array], Array]) -> "Sample":
        xp = self.design.backend.xp

        def blanked(_: Piece, columns: Columns) -> Columns:
            values = columns.response
            return columns._replace(responses=xp.where(is_kept(values), values, np.nan))

        return self._replace(design=self.design.derive(blanked))

    def finite(self) -> tuple["Sample", Array, Array]:
        """Without infinite values, and each group's least and greatest value.

        The two are equal if only rounding parts them, and are 0 in a group with no values.
        """
        xp, sample = self.design.backend.xp, self
        least, most, _ = self.design.summarize()
        if bool(((least == -np.inf) | (most == np.inf)).any()):
            sample = self.keeping(xp.isfinite)
            least, most, _ = sample.design.summarize()
        low, high = (xp.where(least <= most, each, 0.0)[:, 0] for each in (least, most))
        return sample, low, xp.where(high - low > self.rounding * xp.abs(low), high, low)


@dataclass(frozen=True)
class Transform(ABC):
    """Its fields are the call's further arguments, which it checks.

    Its state is learnt once for each group, saved with the fit, and used again by `predict`.
    """

    @property
    def state_size(self) -> int:
        """0 if a row's value does not depend on the other rows."""
        return 0

    @property
    def labels(self) -> list[str]:
        """What tells the columns of a basis apart; nothing for a function with one value."""
        return []

    def learn(self, sample: Sample) -> Learnt:
        raise NotImplementedError

    @abstractmethod
    def apply(self, x: Array, state: State, backend: Backend) -> Array:
        """The transformed values. A basis gives a matrix, with a row for each of `labels`."""

    def carry(self, x: Array, error: Array, state: State, backend: Backend) -> Array:
        """How far a small error in the argument moves the result."""
        return abs(self.apply(x + error, state, backend) - self.apply(x, state, backend))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


def numbered(count: int) -> list[str]:
    return [str(at + 1) for at in range(count)]


def row_items(n_rows: int, backend: Backend) -> tuple[int, int]:
    """How many items a kernel that works row by row has, and how many rows are in each."""
    rows = 1 if backend.lanes == 1 else _CPU_ROWS
    return -(-n_rows // rows), rows
