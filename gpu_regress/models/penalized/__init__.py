"""The lasso, ridge, elastic net and non-negative least squares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from gpu_regress.errors import RegressError
from gpu_regress.models.estimator import R_SQUARED, SOLVER_STATUSES, Cost, Estimator
from gpu_regress.spec import option, real_number

if TYPE_CHECKING:
    from gpu_regress.backends import Array
    from gpu_regress.data.design import Batch
    from gpu_regress.models.model import Model
    from gpu_regress.models.per_row import BatchRows
    from gpu_regress.models.solution import Solution
    from gpu_regress.models.statistics import Statistics


@dataclass(frozen=True)
class Penalized(Estimator):
    penalty: float | None = option("X", "Lasso, ridge or elastic net.", chooses=True)
    l1_ratio: float = option("X", "1 for lasso (the default), 0 for ridge.", 1.0)
    positive: bool = option(None, "No negative slopes.", False, chooses=True)

    name = "penalized"
    methods = frozenset({"diagnostics", "predict", "r_squared"})
    statuses = (*SOLVER_STATUSES, "baseline_absent", "not_converged")
    extras = ("total_norm",)
    goodness = R_SQUARED
    cost = Cost(passes=1, streams=True, factors=2)
    is_linear = True
    shifts_only_intercept = True  # the other terms are penalized

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.positive not in (True, False):
            raise RegressError(f"`positive` must be True or False, not {self.positive!r}.")
        if self.penalty is None and not self.positive:
            raise RegressError("A penalized model needs `penalty`, or `positive`.")
        self._set("positive", bool(self.positive))
        penalty = 0.0 if self.penalty is None else self.penalty
        l1_ratio = 1.0 if self.l1_ratio is None else self.l1_ratio
        self._set("penalty", real_number("penalty", penalty, 0.0))
        self._set("l1_ratio", real_number("l1_ratio", l1_ratio, 0.0, 1.0))

    @property
    def title(self) -> str:
        name = {1.0: "lasso", 0.0: "ridge"}.get(self.l1_ratio, "elastic net")
        name = name if self.penalty else "least squares"
        return f"{'non-negative ' * self.positive}{name}".capitalize()

    @property
    def in_title(self) -> tuple[str, ...]:
        return ("positive",) if self.penalty else ("positive", "l1_ratio")

    def fit(self, model: Model, batch: Batch) -> Solution:
        from gpu_regress.models.penalized.fitting import shrink
        from gpu_regress.models.steps import fit_batch

        return fit_batch(model, batch, partial(shrink, self))

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        """The columns of least squares, of which only R² needs no degrees of freedom."""
        undefined = ("adj_r_squared", "sigma", "f_statistic", "f_p_value", "log_likelihood")
        missing = stats.solution.sigma
        return {"r_squared": stats.r_squared} | dict.fromkeys((*undefined, "aic", "bic"), missing)

    def predict(self, rows: BatchRows, level: float) -> dict[str, Array]:
        return rows.linear_predictions(level, with_errors=False)

    def diagnose(self, rows: BatchRows) -> dict[str, Array]:
        return rows.residuals()
