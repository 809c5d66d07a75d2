"""Ordinary and weighted least squares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpu_regress.models.estimator import R_SQUARED, SOLVER_STATUSES, Cost, Estimator
from gpu_regress.models.fixed_effects import FixedEffects
from gpu_regress.models.standard_errors import StandardErrors

if TYPE_CHECKING:
    from gpu_regress.backends import Array
    from gpu_regress.data.design import Batch
    from gpu_regress.models.model import Model
    from gpu_regress.models.per_row import BatchRows
    from gpu_regress.models.solution import Solution
    from gpu_regress.models.statistics import Statistics


@dataclass(frozen=True)
class Ols(FixedEffects, StandardErrors, Estimator):
    name = "ols"
    title = "Least squares"
    methods = frozenset(
        {
            "adjust",
            "anova",
            "diagnostics",
            "fama_macbeth",
            "lack_of_fit",
            "moderated",
            "optimum",
            "predict",
            "r_squared",
            "test",
            "vcov",
        }
    )
    statuses = (*SOLVER_STATUSES, "baseline_absent", "not_converged")
    extras = ("total_norm",)  # of the response before any effects are absorbed
    goodness = R_SQUARED
    is_linear = True

    @property
    def cost(self) -> Cost:
        return self.with_errors(self.with_effects(Cost(passes=1, streams=True)))

    @property
    def is_plain_least_squares(self) -> bool:
        return not self.absorb

    def fit(self, model: Model, batch: Batch) -> Solution:
        from gpu_regress.models.ols.fitting import fit_ols

        return fit_ols(model, batch)

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        return stats.least_squares_metrics()

    def diagnose(self, rows: BatchRows) -> dict[str, Array]:
        return rows.linear_influence()
