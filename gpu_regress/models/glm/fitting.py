"""Generalised linear models: from the end of the iterations to a solution."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array, backend_of
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.frames import Frame
from gpu_regress.data.table import Column
from gpu_regress.data.values import Values
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.inputs import evaluate
from gpu_regress.inference import goodness
from gpu_regress.inference.covariance import inverse_factors, row_norms
from gpu_regress.kernels import families, reweigh
from gpu_regress.kernels.packed import COUNTS
from gpu_regress.kernels.solve import EXACT_FIT, SATURATED, SEPARATED, TOO_FEW_ROWS
from gpu_regress.models.factoring import factor
from gpu_regress.models.glm import Glm
from gpu_regress.models.model import Model
from gpu_regress.models.newton import Iteration, family_of
from gpu_regress.models.option_columns import refuse_rows
from gpu_regress.models.separation import unidentified_terms
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED, PARTLY_SEPARATED
from gpu_regress.models.steps import add_covariance, fail, fit_batch, fit_plainly, least_squares


def uses_observed_information(model: Model) -> bool:
    """A sandwich's bread is the observed information, which is right under any variance."""
    return model.spec.cov != "classical"


def check_responses(
    family: str, responses: Sequence[Factor], frame: Frame, variables: Mapping[str, Values]
) -> None:
    """An infinite response is no such mistake: it fails its own group."""
    if family == "gaussian":
        return
    for response in responses:
        leaves = [name for name in variables if name in response.node.columns or name[0] == "\0"]
        y = evaluate(response.node, {name: variables[name] for name in leaves})
        if family == "binomial":
            bad, rule = (y < 0) | (y > 1), "from 0 to 1 (a share, with the trials as `weights`)"
        else:
            bad, rule = (y < 0, "0 or more") if family == "poisson" else (y <= 0, "more than 0")
        rule = f"The {family} response {response.name!r} must be {rule}"
        refuse_rows(bad & backend_of(y).xp.isfinite(y), y, frame, rule)


def fit_glm(model: Model, batch: Batch) -> Solution:
    if family_of(model) is None:
        return fit_batch(model, batch, _fit_gaussian)
    return fit_batch(model, batch, _fit_iteratively, jointly=False)


def _fit_gaussian(model: Model, design: Design, drops: Array) -> Solution:
    solution, xp = fit_plainly(model, design, drops), design.backend.xp
    total = goodness.total_norm(
        solution.factors, design.n_terms, design.constant, model.has_intercept, design.backend
    )
    failed = solution.flags & FAILED != 0
    norms = goodness.residual_norm(solution.factors, design.n_terms), total
    deviance, null_deviance = (xp.where(failed, np.nan, norm * norm) for norm in norms)
    return replace(solution, deviance=deviance, null_deviance=null_deviance)


def _fit_iteratively(model: Model, design: Design, drops: Array) -> Solution:
    backend, family = design.backend, family_of(model)
    xp, state = backend.xp, Iteration(model, design, drops)
    state.run()
    if family in (families.PROBIT, families.GAMMA_LOG) and not uses_observed_information(model):
        state.course[:, reweigh.SHARE] = 0.0
        state.weigh(state.flags == 0, observed=False)
    any_size = replace(model, spec=replace(model.spec, min_obs=None))  # the iterations have judged
    solution = least_squares(any_size, state.working, state.forced_drops)
    state.restore_noise(solution.factors)
    failed = state.flags != 0
    solution.flags[:] = xp.where(failed, 0, solution.flags)
    fail(solution, failed, state.flags)
    if state.reduced is not None:
        _keep_identified(design, state, solution)
    failed, flags = solution.flags & FAILED != 0, solution.flags

    if model.spec.estimator.fixed_dispersion:
        # Only a sandwich needs residuals.
        flags &= ~(EXACT_FIT | SATURATED * (model.spec.cov == "classical"))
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
    log_likelihood = state.opening[:, reweigh.SATURATED_SUM] - deviance / 2
    if not model.spec.estimator.fixed_dispersion:
        log_likelihood = xp.where(sigma > 0, _gamma_likelihood(state, deviance), np.nan)
    null_deviance = xp.where(failed, np.nan, xp.maximum(_null_deviance(model, design, state), 0.0))
    return replace(
        solution, deviance=deviance, null_deviance=null_deviance, log_likelihood=log_likelihood
    )


def _keep_identified(design: Design, state: Iteration, solution: Solution) -> None:
    """Of fits that lost separated rows, leave only the estimates that the other rows identify."""
    xp, reduced, flags = state.xp, state.reduced, solution.flags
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
    if bool(failed.any()):  # with no fit, no row counts as left out of it
        counts = factor(design.only(failed))[:, :COUNTS]
        xp.copyto(solution.factors[:, :COUNTS], counts, where=failed[:, None])


def _gamma_likelihood(state: Iteration, deviance: Array) -> Array:
    """As in R, with the dispersion taken as the mean deviance."""
    from scipy.special import gammaln

    backend, weight = state.working.backend, state.opening[:, reweigh.WEIGHT_SUM]
    shape = backend.to_host(weight / deviance)
    stirling = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape)
    peak = np.where(shape > 1e4, stirling, shape * (np.log(shape) - 1) - gammaln(shape))
    return state.opening[:, reweigh.SATURATED_SUM] + weight * backend.to_device(peak - 0.5)


def _null_deviance(model: Model, design: Design, state: Iteration) -> Array:
    """With only the intercept, if the model has one, and the offset. It uses up `state`."""
    xp = state.xp
    if model.has_intercept and model.spec.offset is not None:
        columns = design.columns
        ones = Column(xp.where(state.working.columns.weights > 0, 1.0, np.nan))
        alone = design.with_columns(Columns([ones], *columns[1:]), n_terms=1, constant=1)
        null = Iteration(replace(model, storage_rounding=np.zeros((1, 2))), alone, None)
        null.run()
        return xp.where(null.flags == 0, null.totals[:, reweigh.DEVIANCE_SUM], np.nan)
    if model.has_intercept:
        # This deviance is the same under any link, so the plainest will do.
        glm = Glm.of(model)
        plainest = replace(glm, link="logit" if glm.family == "binomial" else "log")
        state.model = replace(model, spec=replace(model.spec, estimator=plainest))
    state.aim_at_mean(xp.ones(design.n_fits, bool))
    return state.weigh(None)[:, reweigh.DEVIANCE_SUM]
