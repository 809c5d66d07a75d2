"""Quantile regression."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpu_regress.errors import RegressError
from gpu_regress.models.estimator import (
    SOLVER_STATUSES,
    Cost,
    Display,
    Estimator,
    Goodness,
    Variants,
)
from gpu_regress.models.standard_errors import InTime
from gpu_regress.spec import option, real_number

if TYPE_CHECKING:
    from gpu_regress.backends import Array
    from gpu_regress.data.design import Batch
    from gpu_regress.models.model import Model
    from gpu_regress.models.per_row import BatchRows
    from gpu_regress.models.solution import Solution
    from gpu_regress.models.statistics import Statistics

_LEAST_SHARE, _MOST_QUANTILES = 1e-6, 1000


def _checked(given: Any) -> tuple[float, ...]:
    """In rising order, as R has them."""
    given = given.tolist() if hasattr(given, "tolist") else given
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    values = sorted(real_number("q", each, _LEAST_SHARE, 1 - _LEAST_SHARE) for each in listed)
    if not 0 < len(values) <= _MOST_QUANTILES:
        raise RegressError(f"`q` takes from 1 to {_MOST_QUANTILES:,} quantiles, such as 0.5.")
    if len(set(values)) < len(values):
        raise RegressError(f"`q` has {max(values, key=values.count):g} twice.")
    return tuple(values)


@dataclass(frozen=True)
class Quantile(InTime, Estimator):
    q: float | tuple[float, ...] = option("X", "A quantile; repeat for more.", 0.5, chooses=True)

    name = "quantile"
    title = "Quantile regression"
    methods = frozenset({"adjust", "diagnostics", "optimum", "predict", "test", "vcov"})
    statuses = (*SOLVER_STATUSES, "baseline_absent", "not_converged", "zero_scale")
    extras = ("objective", "pseudo_r_squared")
    goodness = Goodness(
        "pseudo R-squared", lambda stats: stats["pseudo_r_squared"], "pseudo_r_squared"
    )
    is_linear = True
    display = Display(
        reading="A coefficient is the change in the quantile q of the response, not in its mean.",
        checks=("residuals",),
    )
    has_prediction_intervals = False  # other quantiles say those

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("q", _checked(self.q))

    @property
    def variants(self) -> Variants:
        assert isinstance(self.q, tuple)
        return Variants("quantile", "q", self.q)

    @property
    def cost(self) -> Cost:
        return Cost(passes=20, copies=3, matrices=8)

    def fit(self, model: Model, batch: Batch) -> Solution:
        from gpu_regress.models.quantile.fitting import fit_quantiles

        return fit_quantiles(self.variants.values, model, batch)

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        return {name: stats[name] for name in self.extras}

    def predict(self, rows: BatchRows, level: float) -> dict[str, Array]:
        from gpu_regress.models.orthonormal import predict

        return predict(rows, level)
