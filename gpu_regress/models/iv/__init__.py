"""Instrumental variables, by two-stage least squares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpu_regress.models.estimator import (
    R_SQUARED,
    SOLVER_STATUSES,
    Cost,
    Display,
    Estimator,
    Parser,
)
from gpu_regress.models.fixed_effects import FixedEffects
from gpu_regress.models.iv.brackets import find_brackets, parse_instrumented
from gpu_regress.models.standard_errors import StandardErrors

if TYPE_CHECKING:
    from gpu_regress.backends import Array
    from gpu_regress.data.design import Batch
    from gpu_regress.formula.parse import Formula
    from gpu_regress.models.model import Model
    from gpu_regress.models.solution import Solution
    from gpu_regress.models.statistics import Statistics


@dataclass(frozen=True)
class Iv(FixedEffects, StandardErrors, Estimator):
    name = "iv"
    title = "Two-stage least squares"
    methods = frozenset(
        {"adjust", "diagnostics", "fama_macbeth", "optimum", "predict", "r_squared", "test", "vcov"}
    )
    statuses = (
        *SOLVER_STATUSES,
        "baseline_absent",
        "not_converged",
        "not_identified",
        "weak_instruments",
    )
    extras = (
        "r_squared",
        "within_r_squared",
        "explained_norm",
        "first_stage_f",
        "sargan",
        "sargan_df",
    )
    goodness = R_SQUARED
    is_linear = True
    display = Display(
        reading="Trust an estimate only as far as its instruments: the first-stage F should be "
        "well above 10, and a small p of Sargan says that the instruments disagree.",
        metrics=("first_stage_f", "sargan_p_value"),
    )

    @classmethod
    def claim_on(cls, formula: str) -> str | None:
        return "instruments in square brackets" if find_brackets(formula) else None

    def read_formula(
        self, parse: Parser, text: str, responses: Sequence[str], others: Sequence[str]
    ) -> Formula:
        return parse_instrumented(parse, text, responses, others)

    @property
    def cost(self) -> Cost:
        return self.with_errors(self.with_effects(Cost(passes=2, matrices=3, streams=True)))

    def fit(self, model: Model, batch: Batch) -> Solution:
        from gpu_regress.models.iv.fitting import fit_iv

        return fit_iv(model, batch)

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        from gpu_regress.models.iv.metrics import metrics

        return metrics(stats)
