"""Least squares on the window that ends at each row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpu_regress.errors import RegressError
from gpu_regress.models.estimator import R_SQUARED, SOLVER_STATUSES, Cost, WindowEstimator
from gpu_regress.models.standard_errors import InTime
from gpu_regress.spec import length_of_time, option, whole_number

if TYPE_CHECKING:
    from gpu_regress.backends import Array, Backend
    from gpu_regress.data.design import Batch
    from gpu_regress.formula.parse import Formula
    from gpu_regress.models.model import Model
    from gpu_regress.models.solution import Solution
    from gpu_regress.models.statistics import Statistics


@dataclass(frozen=True)
class Rolling(InTime, WindowEstimator):
    window: int | None = option("N", "Rolling windows of this many rows.", chooses=True)
    span: float | str | None = option(  # text is a `Duration`
        "LENGTH", "Windows of 30d, 3mo, or a length of --order.", chooses=True
    )

    name = "rolling"
    methods = frozenset({"adjust", "diagnostics", "r_squared"})
    statuses = (*SOLVER_STATUSES, "baseline_absent")
    extras = ("residual_norm", "explained_norm", "fitted", "residual", "forecast")
    goodness = R_SQUARED
    cost = Cost(passes=20)
    is_linear = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window is not None and self.span is not None:
            raise RegressError("Give `window` or `span`, not both.")
        if self.window is not None:
            self._set("window", whole_number("window", self.window, 1))
        if self.span is not None:
            self._set("span", length_of_time("span", self.span))
            if self.order is None:
                raise RegressError(
                    "`span` needs `order`, the column of times that it reaches along."
                )

    @property
    def title(self) -> str:
        return f"{'Rolling' if self.window or self.span else 'Expanding'} least squares"

    def default_min_obs(self, n_terms: int) -> int:
        return self.window or n_terms + 1

    def check_formula(self, formula: Formula) -> None:
        from gpu_regress.formula.expression import refuse_transforms

        everything = [*formula.responses, *formula.factors]
        refuse_transforms(everything, "would look ahead in `rolling`")

    def room(self, model: Model, n_rows: int, backend: Backend) -> Solution:
        from gpu_regress.models.rolling.fitting import room_for_windows

        return room_for_windows(model, n_rows, backend)

    def fit_into(self, model: Model, batch: Batch, place: Array, results: Solution) -> None:
        from gpu_regress.models.rolling.fitting import fit_windows

        fit_windows(self, model, batch, place, results)

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        return stats.least_squares_metrics()
