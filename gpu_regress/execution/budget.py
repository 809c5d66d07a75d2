"""How many rows may be held at a time."""

from dataclasses import dataclass

from gpu_regress.errors import RegressError
from gpu_regress.execution.memory import free_bytes
from gpu_regress.execution.resources import Resources
from gpu_regress.formula.parse import Formula
from gpu_regress.models.estimator import WindowEstimator
from gpu_regress.spec import Spec

_SAFE_SHARE = 0.6  # of the free memory
_COPIES = 3  # of a row: as read, as numbers or codes, and sorted by key
_CHUNK_BYTES = 2**26
_PARTITION_BYTES = 2**28
_LEAST_CHUNK_ROWS = 2**12


def safe_bytes() -> int:
    return int(_SAFE_SHARE * free_bytes())


@dataclass(frozen=True)
class Budget:
    memory: int
    stored: int  # bytes for each row as it is read
    working: int  # and while it is fitted
    streams: bool = True  # whether lags, which need whole series, let a group be read in pieces

    @classmethod
    def of(cls, resources: Resources, stored: int, spec: Spec, formula: Formula) -> "Budget":
        working = _COPIES * max(stored, 8) + 8
        if formula.lagged:  # finding each row's place in its series, and the lags themselves
            working += 64 + 8 * _COPIES * len(formula.lagged)
        if isinstance(spec.estimator, WindowEstimator) and spec.estimator.every is None:
            values = spec.estimator.values_per_window(len(formula.terms))
            working += 16 * len(formula.responses) * values  # results, and the tables made of them
        elif not spec.estimator.cost.streams:  # copies of the design
            working += 24 * (len(formula.terms) + len(formula.instruments) + 4)
        streams = not formula.lagged or spec.panel is not None
        return cls(resources.memory or safe_bytes(), max(stored, 8), working, streams)

    @property
    def most_rows(self) -> int:
        """How many rows can be fitted at once."""
        return max(self.memory // self.working, 1)

    @property
    def partition_rows(self) -> int:
        """The size to aim at. It leaves room for uneven hashing and for the results so far."""
        return max(min(self.most_rows // 3, _PARTITION_BYTES // self.stored), 1)

    @property
    def chunk_rows(self) -> int:
        """How many rows to read at a time."""
        return max(min(self.most_rows // 8, _CHUNK_BYTES // self.stored), _LEAST_CHUNK_ROWS)

    def require_room(self, spec: Spec, n_rows: int, group: str) -> None:
        """Refuse a group that this model must hold whole, and cannot."""
        if n_rows > self.most_rows and not (self.streams and spec.estimator.cost.streams):
            raise RegressError(
                f"{group} has {n_rows:,} rows, which this model must hold at once. That needs "
                f"about {-(-n_rows * self.working // 10**6):,} MB of memory, but the limit "
                f"is {round(self.memory / 1e6, 1):,g} MB. Raise --memory (`memory` in Python). "
                "Least squares needs no such room without `absorb`, clusters or HAC, nor does a "
                "penalized model without cross-validation. Lags need room for each `panel` unit."
            )
