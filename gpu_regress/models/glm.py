"""Generalised linear models, by Newton's method with step halving. Each fit stops by itself.

Separation is told from the steps. A step's normal equations weigh each row by what is left of its
working residual, so one that uses up less than all of every boundary row's residual proves that a
finite solution exists. One that moves rows only towards their boundaries proves that none does.
"""

from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.table import Column
from gpu_regress.inference import goodness
from gpu_regress.inference.covariance import inverse_factors, row_norms
from gpu_regress.kernels import families, reweigh
from gpu_regress.kernels.packed import shift_at
from gpu_regress.kernels.solve import EXACT_FIT, NOT_CONVERGED, SATURATED, SEPARATED
from gpu_regress.models.factoring import factor, factor_width, solve
from gpu_regress.models.model import OFFSET, Model
from gpu_regress.models.ols import add_covariance, fail, fit_batch, fit_plainly, least_squares
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED

_MOST_STEPS = 200  # halvings included
_SETTLED = 1e-4  # the step after one this small is about 1e-8, and it is still taken
_ONE_WAY = 1e-8  # of a step's progress towards the boundaries: any other movement is rounding
_DEVIANCE_ROUNDING = 1e-10


def family_of(model: Model) -> int | None:
    """The kernels' code for the model; `None` if it is linear."""
    return families.FAMILIES.get((model.spec.family or "", model.spec.link or ""))


def uses_observed_information(model: Model) -> bool:
    """A sandwich's bread is the observed information, which is right under any variance."""
    return model.spec.cov != "classical"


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


class _Iteration:
    """The state of every fit of a design with one response."""

    def __init__(self, model: Model, design: Design, noise: Array) -> None:
        self.xp = xp = design.backend.xp
        self.model, self.noise, n_fits = model, noise, design.n_fits
        self._offset = design.batch.whole.variables.get(OFFSET)
        self._design = design.with_columns(design.columns._replace(extra=self._offset))
        self._work = xp.empty((4, design.batch.n_rows))
        weights, responses = (
            self._work[reweigh.WORKING_WEIGHT],
            self._work[reweigh.WORKING_RESPONSE],
        )
        self.working = design.with_columns(
            design.columns._replace(responses=responses, weights=weights)
        )
        self.factors = xp.zeros((n_fits, factor_width(design.n_terms)))
        self.course = xp.zeros((n_fits, 2))
        self.flags = xp.zeros(n_fits, np.int64)
        self.opening = self.totals = self.weigh(None, starting=True)
        self.course[:, reweigh.ACCEPTED] = 1.0

    def weigh(self, fits: Array, starting: bool = False, observed: bool = True) -> Array:
        """Run `reweigh_rows` on the fits in a mask, or on all. Only their totals mean anything."""
        design = self._design.only(fits)
        totals = design.per_tile(reweigh.N_TOTALS)
        sizes = (design.n_terms, design.block_rows, family_of(self.model))
        arrays = (self.factors, self.course, self._work, totals)
        design.launch(
            reweigh.reweigh_rows, *sizes, starting, observed, self._offset is not None, *arrays
        )
        return design.merge_totals(totals, n_minima=reweigh.N_MAXIMA)

    def _aim(self, fits: Array) -> tuple[Array, Array, Array]:
        """Solve some fits' working data: which they are, their flags, and their dropped terms."""
        design, at = self.working, self.xp.flatnonzero(fits)
        factors = factor(design.only(fits))[at]
        solved = solve(
            factors,
            design.n_terms,
            design.constant,
            design.backend,
            min_obs=self.model.min_obs,
            storage_rounding=self.model.storage_rounding if self._is_first else None,
            noise=None if self.noise is None else self.noise[at],
        )
        self.factors[at], self.course[at, reweigh.SHARE] = factors, 1.0
        return at, solved.flags, self.xp.isnan(solved.estimate)

    def run(self) -> None:
        xp, n_fits = self.xp, len(self.flags)
        self._is_first = True
        _, flags, dropped = self._aim(xp.ones(n_fits, bool))
        self._is_first = False
        self.flags = flags & FAILED
        self.noise = xp.where(
            xp.concatenate([dropped, xp.zeros((n_fits, 1), bool)], 1), np.inf, 0.0
        )
        finite = xp.full(n_fits, self.model.spec.family == "gamma")
        self.totals = self.totals.copy()
        stuck = self._descend(self.flags == 0, finite, dropped)
        if bool(stuck.any()):
            # Nothing checks the first step, which can overshoot beyond repair. The mean cannot.
            self.aim_at_mean(stuck)
            stuck = self._descend(stuck, finite, dropped)
            self.flags |= stuck * xp.where(finite, NOT_CONVERGED, SEPARATED)

    def aim_at_mean(self, fits: Array) -> None:
        """Make some fits' next predictor constant: their mean's, or 0 without an intercept."""
        xp, link = self.xp, self.model.spec.link
        xp.copyto(self.factors, 0.0, where=fits[:, None])
        self.course[:, reweigh.SHARE] = 1.0
        if self.model.has_intercept:
            mean = self.opening[:, reweigh.RESPONSE_SUM] / self.opening[:, reweigh.WEIGHT_SUM]
            odds = mean / (1 - mean) if self.model.spec.family == "binomial" else mean
            level = 1 / mean if link == "inverse" else xp.log(odds)
            shift = self.factors[:, shift_at(self.working.n_terms)]
            xp.copyto(shift, level, where=fits)

    def _descend(self, active: Array, finite: Array, dropped: Array) -> Array:
        """Step until the fits in a mask settle or prove separated; return those that do neither.

        `finite` gains the fits that prove to have a finite solution.
        """
        xp, n_fits = self.xp, len(self.flags)
        best, stuck = xp.full(n_fits, np.inf), xp.zeros(n_fits, bool)
        share, accepted = self.course[:, reweigh.SHARE], self.course[:, reweigh.ACCEPTED]
        for _ in range(_MOST_STEPS):
            if not bool(active.any()):
                break
            totals = self.weigh(active)
            moved, towards, otherwise, covered = -totals[:, : reweigh.N_MAXIMA].T
            deviance, whole = totals[:, reweigh.DEVIANCE_SUM], active & (share == 1)
            in_span = best < np.inf  # the start is no linear predictor, and sets no standard
            valid = active & xp.isfinite(deviance)
            settled = whole & valid & in_span & (moved < _SETTLED)
            better = settled | valid & (deviance <= best * (1 + _DEVIANCE_ROUNDING))
            finite |= whole & valid & in_span & (covered < 0.5)
            separated = whole & in_span & ~finite & ~settled & (otherwise <= _ONE_WAY * towards)
            self.flags |= separated * SEPARATED
            xp.copyto(self.totals, totals, where=better[:, None])
            best = xp.where(better & (whole | in_span), deviance, best)
            accepted[:] = xp.where(better, 1 - accepted, accepted)
            share *= 0.5
            active = active & ~(settled | separated)
            if bool((active & better).any()):
                at, flags, now_dropped = self._aim(active & better)
                stuck[at] = (flags & FAILED != 0) | (now_dropped != dropped[at]).any(axis=1)
                active &= ~stuck
        return stuck | active


def _fit_iteratively(model: Model, design: Design, drops: Array) -> Solution:
    backend, family = design.backend, family_of(model)
    xp, state = backend.xp, _Iteration(model, design, drops)
    state.run()
    if family in (families.PROBIT, families.GAMMA_LOG) and not uses_observed_information(model):
        state.course[:, reweigh.SHARE] = 0.0
        state.weigh(state.flags == 0, observed=False)
    solution = least_squares(model, state.working, factor(state.working), state.noise)
    failed = state.flags != 0
    solution.flags[:] = xp.where(failed, 0, solution.flags)
    fail(solution, failed, state.flags)
    failed, flags = solution.flags & FAILED != 0, solution.flags

    if model.spec.fixed_dispersion:
        flags &= ~EXACT_FIT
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
    if not model.spec.fixed_dispersion:
        log_likelihood = xp.where(sigma > 0, _gamma_likelihood(state, deviance), np.nan)
    null_deviance = xp.where(failed, np.nan, xp.maximum(_null_deviance(model, design, state), 0.0))
    return replace(
        solution, deviance=deviance, null_deviance=null_deviance, log_likelihood=log_likelihood
    )


def _gamma_likelihood(state: _Iteration, deviance: Array) -> Array:
    """As in R, with the dispersion taken as the mean deviance."""
    from scipy.special import gammaln

    backend, weight = state.working.backend, state.opening[:, reweigh.WEIGHT_SUM]
    shape = backend.to_host(weight / deviance)
    stirling = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape)
    peak = np.where(shape > 1e4, stirling, shape * (np.log(shape) - 1) - gammaln(shape))
    return state.opening[:, reweigh.SATURATED_SUM] + weight * backend.to_device(peak - 0.5)


def _null_deviance(model: Model, design: Design, state: _Iteration) -> Array:
    """With only the intercept, if the model has one, and the offset. It uses up `state`."""
    xp = state.xp
    if model.has_intercept and model.spec.offset is not None:
        columns = design.columns
        ones = Column(xp.where(state.working.columns.weights > 0, 1.0, np.nan))
        alone = design.with_columns(Columns([ones], *columns[1:]), n_terms=1, constant=1)
        null = _Iteration(replace(model, storage_rounding=np.zeros((1, 2))), alone, None)
        null.run()
        return xp.where(null.flags == 0, null.totals[:, reweigh.DEVIANCE_SUM], np.nan)
    if model.has_intercept:
        # This deviance is the same under any link, so the plainest will do.
        link = {"binomial": "logit"}.get(model.spec.family or "", "log")
        state.model = replace(model, spec=replace(model.spec, link=link))
    state.aim_at_mean(xp.ones(design.n_fits, bool))
    return state.weigh(None)[:, reweigh.DEVIANCE_SUM]
