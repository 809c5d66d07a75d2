"""Generalised linear models: from the end of the iterations to a solution."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Batch, Design
from gpu_regress.data.frames import Frame
from gpu_regress.data.values import Values
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.inputs import evaluator_of
from gpu_regress.inference import goodness
from gpu_regress.inference.covariance import classical_errors
from gpu_regress.kernels import reweigh
from gpu_regress.kernels.packed import COUNTS, OBSERVATIONS
from gpu_regress.kernels.solve import EXACT_FIT, SATURATED, SEPARATED, TOO_FEW_ROWS
from gpu_regress.models.factoring import factor
from gpu_regress.models.glm.absorbed import AbsorbedNewton
from gpu_regress.models.glm.families import Family, Totals
from gpu_regress.models.glm.newton import Newton
from gpu_regress.models.glm.null import null_and_saturated
from gpu_regress.models.glm.separation import unidentified_terms
from gpu_regress.models.glm.theta import estimate_theta
from gpu_regress.models.model import Model
from gpu_regress.models.ols.fitting import fit_ols
from gpu_regress.models.option_columns import refuse_rows
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED, PARTLY_SEPARATED
from gpu_regress.models.steps import fail, fit_batch

_VALUES_PER_CHECK = 2**20
_EXACT = 1e-20  # of the squared means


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
        return _with_deviances(model, fit_ols(model, batch), batch.backend)
    return fit_batch(model, batch, partial(_fit_iteratively, family), jointly=False)


def _with_deviances(model: Model, solution: Solution, backend: Backend) -> Solution:
    """Least squares as a Gaussian model."""
    factors, n_terms = solution.factors, len(model.terms)
    total = solution.extras.get("total_norm")
    if total is None:
        total = goodness.total_norm(factors, n_terms, model.constant, model.has_intercept, backend)
    residual = goodness.residual_norm(factors, n_terms)
    return replace(solution, extras={}).adding_measures(
        deviance=residual**2, null_deviance=total**2
    )


def _maximize(
    family: Family, model: Model, design: Design, drops: Array | None
) -> tuple[Newton, Solution]:
    xp = design.backend.xp
    misjudged = xp.zeros(design.n_fits, bool)
    while True:
        state = (AbsorbedNewton if model.spec.absorb else Newton)(model, family, design, drops)
        state.may_hurry &= ~misjudged
        state.maximize(xp.ones(design.n_fits, bool), last=not family.estimates_theta)
        if family.estimates_theta:
            estimate_theta(state)
            state.maximize(~state.has_begun, again=True, last=True)
        state.finish()
        solution = state.conclude()
        if not bool((found := state.misjudged(solution)).any()):
            return state, solution
        misjudged |= found


def _fit_iteratively(family: Family, model: Model, design: Design, drops: Array | None) -> Solution:
    backend, is_robust = design.backend, model.covariance.is_robust
    xp, (state, solution) = backend.xp, _maximize(family, model, design, drops)
    if state.reduced is not None:
        _keep_identified(state, state.reduced, design, solution)
    flags, pearson = solution.flags, state.totals[:, reweigh.PEARSON_SUM]

    if family.fixed_dispersion:
        # The variance is known, so only a sandwich or a theta needs residuals to estimate it from.
        flags &= ~(EXACT_FIT | SATURATED * (not (is_robust or family.estimates_theta)))
        sigma = xp.ones(len(flags))
        solution = solution.adding_measures(pearson=pearson)
    else:
        if not family.is_concave:  # a row whose mean has vanished has no weight, but a residual
            flags &= ~(EXACT_FIT * (pearson > _EXACT * state.totals[:, reweigh.INFORMATION_SUM]))
        dispersion = pearson / (solution.n_obs - solution.rank)
        sigma = xp.where(flags & EXACT_FIT != 0, 0.0, xp.sqrt(dispersion))
    sigma = xp.where(flags & (FAILED | SATURATED) != 0, np.nan, sigma)
    std_error = classical_errors(
        solution.factors, solution.estimate, sigma, design.constant, backend
    )
    solution = state.add_covariance(replace(solution, sigma=sigma, std_error=std_error))

    null_deviance, saturated = null_and_saturated(state)
    deviance, weight = (state.totals[:, at] for at in (reweigh.DEVIANCE_SUM, reweigh.WEIGHT_SUM))
    deviance, null_deviance = xp.maximum(deviance, 0.0), xp.maximum(null_deviance, 0.0)
    totals = Totals(deviance, weight, solution.factors[:, OBSERVATIONS])
    log_likelihood = saturated + family.log_likelihood(totals, backend)
    if not family.fixed_dispersion:
        log_likelihood = xp.where(sigma > 0, log_likelihood, np.nan)
    if family.has_theta:
        theta = 1 / state.ancillary[:, 0] if family.theta is None else family.theta
        solution = solution.adding_measures(theta=theta)
    return solution.adding_measures(
        deviance=deviance, null_deviance=null_deviance, log_likelihood=log_likelihood
    )


def _keep_identified(state: Newton, reduced: Array, design: Design, solution: Solution) -> None:
    """Of fits that lost separated rows, leave only the estimates that the other rows identify."""
    xp, flags = state.xp, solution.flags
    lost = state.dropped & ~state.collinear & reduced[:, None]
    if len(at := xp.flatnonzero(lost.any(axis=1))):
        unidentified = unidentified_terms(design, solution.factors[at], lost[at])
        solution.estimate[at] = xp.where(unidentified, np.nan, solution.estimate[at])
    failed = flags & FAILED
    nothing = reduced & xp.isnan(solution.estimate).all(axis=1) & (failed & ~TOO_FEW_ROWS == 0)
    if design.n_terms == 0:  # the effects alone
        nothing &= failed != 0
    flags |= (reduced & (failed == 0)) * PARTLY_SEPARATED
    xp.copyto(flags, 0, where=nothing)
    fail(solution, nothing, SEPARATED)
    failed = reduced & (flags & FAILED != 0)
    if bool(failed.any()):  # a failed fit reports all its usable rows, the separated ones too
        counts = factor(design.only(failed))[:, :COUNTS]
        xp.copyto(solution.factors[:, :COUNTS], counts, where=failed[:, None])
