"""Robust regression: Huber's and Tukey's M-estimates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from gpu_regress.models.estimator import SOLVER_STATUSES, Cost, Display, Estimator, Goodness
from gpu_regress.models.standard_errors import InTime
from gpu_regress.spec import one_of, option

if TYPE_CHECKING:
    from gpu_regress.backends import Array
    from gpu_regress.data.design import Batch
    from gpu_regress.models.model import Model
    from gpu_regress.models.per_row import BatchRows
    from gpu_regress.models.solution import Solution
    from gpu_regress.models.statistics import Statistics

Loss = Literal["huber", "bisquare"]


@dataclass(frozen=True)
class Robust(InTime, Estimator):
    loss: Loss = option("NAME", "A robust fit: huber or bisquare.", "huber", chooses=True)

    name = "robust"
    methods = frozenset({"adjust", "diagnostics", "optimum", "predict", "test", "vcov"})
    statuses = (*SOLVER_STATUSES, "baseline_absent", "not_converged", "zero_scale")
    extras = ("pseudo_r_squared", "negligible")
    more_diagnostics = ("weight",)
    goodness = Goodness("pseudo R-squared", lambda stats: stats["pseudo_r_squared"], "sigma")
    is_linear = True
    display = Display(
        reading="Rows far from the fit count for less, and the plots ring those that count least.",
        checks=("residuals",),
        metrics=("sigma",),
    )
    in_title = ("loss",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("loss", one_of("loss", self.loss, get_args(Loss)))

    @property
    def title(self) -> str:
        return f"Robust regression, {'Huber' if self.loss == 'huber' else self.loss} loss"

    @property
    def cost(self) -> Cost:
        return Cost(passes=20, copies=2, matrices=6)

    def fit(self, model: Model, batch: Batch) -> Solution:
        from gpu_regress.models.robust.fitting import fit_robust

        return fit_robust(self.loss, model, batch)

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        return {name: stats[name] for name in ("sigma", "pseudo_r_squared")}

    def predict(self, rows: BatchRows, level: float) -> dict[str, Array]:
        from gpu_regress.models.orthonormal import predict

        return predict(rows, level)

    def diagnose(self, rows: BatchRows) -> dict[str, Array]:
        from gpu_regress.models.robust.fitting import diagnose

        return diagnose(self.loss, rows)
