"""Generalised linear models: from the end of the iterations to a solution."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.frames import Frame
from gpu_regress.data.table import Column
from gpu_regress.data.values import Values
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.inputs import evaluator_of
from gpu_regress.inference import goodness
from gpu_regress.inference.covariance import inverse_factors, row_norms
from gpu_regress.kernels import reweigh
from gpu_regress.kernels.iteration import SHARE
from gpu_regress.kernels.packed import COUNTS
from gpu_regress.kernels.solve import EXACT_FIT, SATURATED, SEPARATED, TOO_FEW_ROWS
from gpu_regress.models.factoring import factor
from gpu_regress.models.glm.families import Family
from gpu_regress.models.glm.newton import Newton
from gpu_regress.models.glm.separation import unidentified_terms
from gpu_regress.models.model import Model
from gpu_regress.models.option_columns import refuse_rows
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED, PARTLY_SEPARATED
from gpu_regress.models.steps import add_covariance, fail, fit_batch, fit_plainly

_VALUES_PER_CHECK = 2**20


def check_responses(
    family: Family, responses: Sequence[Factor], frame: Frame, variables: Mapping[str, Values]
) -> None:
    """Refuse a response outside the family's range. An infinite one fails only its own group."""
    if family.is_outside is None:
        return
    tests = [name for name in variables if name[0] == "\0"]
    step = max(_VALUES_PER_CHECK // max(frame.n_rows, 1), 1)
    for some in (responses[start : start + step] for start in range(0, len(responses), step)):
        names = [name for response in some for name in response.node.columns if name in variables]
        evaluator = evaluator_of({name: variables[name] for name in (*names, *tests)})
        xp, each = evaluator.xp, [evaluator.values(response.node) for response in some]
        y = xp.stack(each) if len(each) > 1 else each[0][None]
        if bool((bad := family.is_outside(y) & xp.isfinite(y)).any()):
            at = int(bad.any(axis=1).argmax())
            rule = f"The {family.name} response {some[at].name!r} must be {family.allowed}"
            refuse_rows(bad[at], y[at], frame, rule)


def fit_glm(family: Family, model: Model, batch: Batch) -> Solution:
    if family.is_linear:
        return fit_batch(model, batch, _fit_gaussian)
    return fit_batch(model, batch, partial(_fit_iteratively, family), jointly=False)


def _fit_gaussian(model: Model, design: Design, drops: Array | None) -> Solution:
    solution, xp = fit_plainly(model, design, drops), design.backend.xp
    total = goodness.total_norm(
        solution.factors, design.n_terms, design.constant, model.has_intercept, design.backend
    )
    failed = solution.flags & FAILED != 0
    norms = goodness.residual_norm(solution.factors, design.n_terms), total
    deviance, null_deviance = (xp.where(failed, np.nan, norm * norm) for norm in norms)
    return solution.adding(deviance=deviance, null_deviance=null_deviance)


def _fit_iteratively(family: Family, model: Model, design: Design, drops: Array | None) -> Solution:
    backend, is_robust = design.backend, model.covariance.is_robust
    xp, state = backend.xp, Newton(model, family, design, drops)
    state.run()
    # Classical errors use the expected information, as R's do. A sandwich's bread is the observed
    # one, which is right under any variance.
    if family != family.canonical and not is_robust:
        state.course[:, SHARE] = 0.0
        state.reweigh(state.flags == 0, observed=False)
    solution = state.conclude()
    if state.reduced is not None:
        _keep_identified(state, state.reduced, design, solution)
    failed, flags = solution.flags & FAILED != 0, solution.flags

    if family.fixed_dispersion:
        # The variance is known, so only a sandwich needs residuals to estimate it from.
        flags &= ~(EXACT_FIT | SATURATED * (not is_robust))
        sigma = xp.ones(len(flags))
    else:
        dispersion = state.totals[:, reweigh.PEARSON_SUM] / (solution.n_obs - solution.rank)
        sigma = xp.where(flags & EXACT_FIT != 0, 0.0, xp.sqrt(dispersion))
    sigma = xp.where(flags & (FAILED | SATURATED) != 0, np.nan, sigma)
    inverse = inverse_factors(solution.factors, design.n_terms, design.constant, backend)
    std_error = xp.where(
        xp.isnan(solution.estimate), np.nan, sigma[:, None] * row_norms(inverse, xp)
    )
    solution = add_covariance(
        model, state.working, replace(solution, sigma=sigma, std_error=std_error)
    )

    deviance = xp.where(failed, np.nan, xp.maximum(state.totals[:, reweigh.DEVIANCE_SUM], 0.0))
    saturated, weight = (state.opening[:, at] for at in (reweigh.SATURATED_SUM, reweigh.WEIGHT_SUM))
    log_likelihood = saturated + family.log_likelihood(deviance, weight, backend)
    if not family.fixed_dispersion:
        log_likelihood = xp.where(sigma > 0, log_likelihood, np.nan)
    null_deviance = xp.where(failed, np.nan, xp.maximum(_null_deviance(model, design, state), 0.0))
    return solution.adding(
        deviance=deviance, null_deviance=null_deviance, log_likelihood=log_likelihood
    )


def _keep_identified(state: Newton, reduced: Array, design: Design, solution: Solution) -> None:
    """Of fits that lost separated rows, leave only the estimates that the other rows identify."""
    xp, flags = state.xp, solution.flags
    at = xp.flatnonzero(reduced)
    if len(at) == 0:
        return
    lost = (state.dropped & ~state.collinear)[at]
    unidentified = unidentified_terms(design, solution.factors[at], lost)
    solution.estimate[at] = xp.where(unidentified, np.nan, solution.estimate[at])
    failed = flags & FAILED
    nothing = reduced & xp.isnan(solution.estimate).all(axis=1) & (failed & ~TOO_FEW_ROWS == 0)
    flags |= (reduced & (failed == 0)) * PARTLY_SEPARATED
    xp.copyto(flags, 0, where=nothing)
    fail(solution, nothing, SEPARATED)
    failed = reduced & (flags & FAILED != 0)
    if bool(failed.any()):  # a failed fit reports all its usable rows, the separated ones too
        counts = factor(design.only(failed))[:, :COUNTS]
        xp.copyto(solution.factors[:, :COUNTS], counts, where=failed[:, None])


def _null_deviance(model: Model, design: Design, state: Newton) -> Array:
    """With only the intercept, if the model has one, and the offset. It uses up `state`."""
    xp = state.xp
    if model.has_intercept and model.spec.offset is not None:
        columns, weights = design.columns, state.working.columns.weights
        assert weights is not None
        ones = Column(xp.where(weights > 0, 1.0, np.nan))
        alone = design.with_columns(Columns([ones], *columns[1:]), n_terms=1, constant=1)
        null = Newton(replace(model, storage_rounding=np.zeros((1, 2))), state.family, alone, None)
        null.run()
        return xp.where(null.flags == 0, null.totals[:, reweigh.DEVIANCE_SUM], np.nan)
    if model.has_intercept:  # then the deviance is the same under any link
        state.family = state.family.canonical
    state.aim_at_mean(xp.ones(design.n_fits, bool))
    return state.reweigh(None).loss
