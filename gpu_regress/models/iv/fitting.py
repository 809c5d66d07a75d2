"""Fitting a batch by two-stage least squares."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Design
from gpu_regress.formula.coding import DesignColumn
from gpu_regress.inference import goodness
from gpu_regress.kernels.packed import COUNTS, OBSERVATIONS, USED_ROWS
from gpu_regress.kernels.solve import NON_FINITE, NOT_CONVERGED, TOO_FEW_ROWS
from gpu_regress.models.absorbing import Absorbed, absorb_effects
from gpu_regress.models.factoring import factor, solve
from gpu_regress.models.instruments import n_exogenous_terms
from gpu_regress.models.iv.errors import Errors
from gpu_regress.models.iv.stages import Layout, SecondStage, Stages
from gpu_regress.models.model import Model, per_fit
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import NOT_IDENTIFIED, WEAK_INSTRUMENTS
from gpu_regress.models.steps import fail, fit_batch, with_meat

WEAK_BELOW = 10.0


class WideModel(Model):
    """With the instruments as further terms, so that they too decide which rows are usable."""

    @classmethod
    def of(cls, model: Model) -> "WideModel":
        bare = (c.numeric[0].column if len(c.numeric) == 1 else None for c in model.instruments)
        own = [model.short_floats.get(name or "", 0.0) for name in bare]
        rounding = np.insert(model.storage_rounding, [len(model.columns)] * len(own), own, axis=1)
        wide = cls(**{each.name: getattr(model, each.name) for each in fields(model)})
        return replace(wide, storage_rounding=rounding)

    @cached_property
    def columns(self) -> Sequence[DesignColumn]:
        return [*super().columns, *self.instruments]

    @cached_property
    def layout(self) -> Layout:
        regressors = self.columns[: -len(self.instruments)]
        n_exogenous = sum(each.term < n_exogenous_terms(self.coding) for each in regressors)
        return Layout.of(n_exogenous, len(self.instruments), len(regressors) - n_exogenous)

    @property
    def constant(self) -> int:
        """The projections of endogenous dummies need not add up to 1."""
        return super().constant if super().constant <= len(self.layout.exogenous) else 0


def fit_iv(model: Model, batch: Batch) -> Solution:
    return fit_batch(WideModel.of(model), batch, _fit, jointly=not model.spec.absorb)


def _fit(model: Model, design: Design, drops: Array | None) -> Solution:
    assert isinstance(model, WideModel)
    backend, xp, layout = design.backend, design.backend.xp, model.layout
    first, n_terms = len(layout.exogenous), len(layout.regressors)
    order = [*range(first), *range(n_terms, design.n_terms), *range(first, n_terms)]
    design = design.derive(lambda _, c: c._replace(terms=[c.terms[at] for at in order]))
    rounding = np.ascontiguousarray(model.storage_rounding[:, [*order, -1]])
    noise = xp.zeros((design.n_fits, design.n_terms + 1))
    if drops is not None:
        noise += drops[:, backend.to_device(np.array([*order, design.n_terms]))]
    absorbed = absorb_effects(model, design, rounding) if model.spec.absorb else None
    if absorbed is not None:
        design, noise, rounding = absorbed.design, noise + absorbed.noise, rounding * 0

    factors = factor(design)
    counts, spent = factors[:, :COUNTS].copy(), 0 if absorbed is None else absorbed.rank
    for field in () if absorbed is None else (USED_ROWS, OBSERVATIONS):
        factors[:, field] = xp.maximum(counts[:, field] - spent, 0.0)
    options: dict[str, Any] = {"min_obs": 0, "storage_rounding": rounding, "noise": noise}
    flags = solve(factors, design.n_terms, design.constant, backend, **options).flags
    stages = Stages(layout, factors, flags, design.constant, rounding, noise, backend)
    second = stages.second_stage()
    second.factors[:, :COUNTS] = counts

    n_obs, n_effects = counts[:, OBSERVATIONS], spent
    if absorbed is not None and absorbed.counted is not None:
        frequency, n_left_out, n_effects = absorbed.counted
        design = design.with_columns(design.columns._replace(frequency=frequency))
        n_obs = n_obs - n_left_out
    errors = Errors(stages, second, model.covariance, design, n_obs, n_effects)
    extras = _measures(model, stages, second, absorbed) | {"first_stage_f": errors.first_stage_f()}
    sandwich = errors.meat() if model.covariance.is_robust else None

    solution = Solution(second.factors, *second.solved, per_fit(design.batch.sizes, design))
    solution.rank[:] += spent
    has_endogenous = ~xp.isnan(solution.estimate[:, first:]).all(axis=1)
    is_weak = has_endogenous & ~(extras["first_stage_f"] >= WEAK_BELOW)
    solution.flags[:] |= is_weak * WEAK_INSTRUMENTS
    fail(solution, ~second.is_identified, NOT_IDENTIFIED)
    fail(solution, flags & NON_FINITE != 0, NON_FINITE)
    fail(solution, counts[:, OBSERVATIONS] < model.min_obs, TOO_FEW_ROWS)
    if absorbed is not None:
        fail(solution, absorbed.unconverged, NOT_CONVERGED)
        solution = replace(solution, effects=absorbed.keeping(layout.regressors))
    solution = solution.adding_measures(**extras)
    return with_meat(model.covariance, design, solution, *sandwich) if sandwich else solution


def _measures(
    model: Model, stages: Stages, second: SecondStage, absorbed: Absorbed | None
) -> dict[str, Array]:
    """R², which can be negative, and Sargan's n R² of the residuals on the instruments."""
    backend, xp, layout = stages.backend, stages.backend.xp, stages.layout
    n_terms, centred = len(layout.regressors), model.has_intercept and absorbed is None
    residual = goodness.residual_norm(second.factors, n_terms)
    total = goodness.total_norm(stages.factors, layout.response, stages.constant, centred, backend)
    df = stages.n_instruments - (second.solved.rank - stages.are_kept(layout.exogenous).sum(axis=1))
    sargan = second.factors[:, OBSERVATIONS] * (second.projected_norm / residual) ** 2
    found = {
        "r_squared": 1 - (residual / total) ** 2,
        "sargan": xp.where((df > 0) & (second.solved.sigma > 0), sargan, np.nan),
        "sargan_df": df,
    }
    if absorbed is None:
        return found
    # F tests the effects and the terms together, as it would with dummies.
    whole = absorbed.total_norm
    by_effects = whole * xp.sqrt(xp.fmax(1 - (total / whole) ** 2, 0.0))
    by_terms = xp.fmax(goodness.explained_norm(second.factors, n_terms, 0, False, backend), 0.0)
    # Where the effects explain everything, what is left to the terms is rounding.
    nothing = (residual == 0) & (total <= 1e-10 * whole)
    return found | {
        "r_squared": 1 - (residual / whole) ** 2,
        "within_r_squared": xp.where(nothing, np.nan, found["r_squared"]),
        "explained_norm": xp.hypot(by_effects, by_terms),
    }
