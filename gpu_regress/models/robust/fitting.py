"""M-estimates as `MASS::rlm` finds them: reweighting from least squares, rescaling at each step.

The steps are the same whether a short group takes them in one kernel or a long one on the driver.
"""

from functools import partial

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Design
from gpu_regress.data.quantiles import neighbours
from gpu_regress.inference.covariance import multiply, row_norms
from gpu_regress.kernels import outliers
from gpu_regress.kernels.iteration import WORKING_RESPONSE, WORKING_WEIGHT
from gpu_regress.models.iteration import Iteration, Reweighed
from gpu_regress.models.model import WEIGHTS, Model
from gpu_regress.models.orthonormal import Orthonormal, by_length, coefficients_of
from gpu_regress.models.per_row import BatchRows
from gpu_regress.models.robust import Loss
from gpu_regress.models.solution import Solution
from gpu_regress.models.steps import fit_batch

_STAGES = {"huber": [outliers.HUBER], "bisquare": [outliers.HUBER, outliers.BISQUARE]}
_LOST_TERM = 1e-9  # of a term's norm: weights that leave less of it no longer identify it
# In scales. Huber's fit lies midway between a level's two rows, where the bisquare loss may have a
# ridge. A fixed nudge decides which way it falls, or else rounding, and so the rows' order, would.
_NUDGE = 1e-7
_STEPS_WITHOUT_A_TERM = 10
_ROW_ROUNDING = 100.0  # one row may be this much further from a fit than the median row is
# A row that is further out than this many fitted or typical values pulls just as it would here.
# There, it would drown the others in a factorisation; from further still, its weight would vanish.
_FAR, _FURTHEST = 1e9, 1e200


class Reweighting(Iteration):
    """Updates `coefficients` and `scales` in place.

    Each step lowers the loss at its own scale, and scales differ, so there is nothing to search.
    """

    tolerance, most_steps = 1.0, outliers.MOST_STEPS

    def __init__(self, problem: Orthonormal, loss: int, coefficients: Array, scales: Array) -> None:
        super().__init__(problem.design, 0, 1, np.zeros((1, problem.design.n_terms + 1)))
        self.problem, self.loss, self.coefficients, self.scales = (
            problem,
            loss,
            coefficients,
            scales,
        )
        self.work[WORKING_RESPONSE] = problem.columns[-1]
        self._last_step, self._n_taken = self.xp.full(coefficients.shape, np.inf), 0
        self._has_far_rows = _has_rows_beyond(problem, _FAR)

    def run(self, fits: Array) -> Array:
        """Returns the fits that are stuck."""
        xp = self.xp
        self._weigh(fits)
        fits = fits & (self.scales > 0)
        self.begin(fits, self.forced_drops + _LOST_TERM)
        xp.maximum(self.forced_drops, _LOST_TERM, out=self.forced_drops)
        is_sound = (self.flags == 0) & (self.dropped != self.problem.kept).all(axis=1)
        return self.descend(fits & is_sound)[1] | fits & ~is_sound

    def reweigh(self, fits: Array) -> Reweighed:
        xp, problem = self.xp, self.problem
        step = coefficients_of(self.factors, self.design) - self.coefficients
        xp.copyto(
            self.coefficients, self.coefficients + self._leap(step) * step, where=fits[:, None]
        )
        self._last_step, self._n_taken = step, self._n_taken + 1
        self._weigh(fits)
        per_row = 1 / xp.sqrt(problem.n_obs)
        allowed = outliers.TOLERANCE * self.scales
        if self._n_taken < outliers.PLAIN_STEPS:
            allowed += outliers.STEP_ROUNDING * xp.abs(self.coefficients).max(axis=1) * per_row
        moved = xp.where(self.scales > 0, xp.abs(step).max(axis=1) * per_row / allowed, 0.0)
        return Reweighed(xp.zeros(len(fits)), moved, self.totals)

    def _leap(self, step: Array) -> Array | float:
        """As the kernel's function of this name."""
        if self._n_taken < outliers.PLAIN_STEPS or self._n_taken % outliers.LEAP_EVERY:
            return 1.0
        xp, backend = self.xp, self.design.backend
        length = row_norms(self._last_step, xp)[:, None]
        ratio = (
            multiply(step[:, None], (self._last_step / length)[:, :, None], backend)[:, 0] / length
        )
        is_early = 2 * self._n_taken < outliers.MOST_STEPS
        longest = outliers.LONG_LEAP if is_early else outliers.SHORT_LEAP
        return xp.where(ratio < 1, xp.minimum(outliers.LEAP_SHARE / (1 - ratio), longest), 1.0)

    def _weigh(self, fits: Array) -> None:
        """Find the scale and the weights at the coefficients."""
        xp, problem = self.xp, self.problem
        fitted = xp.abs(self.coefficients).max(axis=1)
        if self._has_far_rows:
            _draw_in(problem, xp.where(fits, _FAR * xp.maximum(problem.typical, fitted), np.inf))
            self.work[WORKING_RESPONSE] = problem.columns[-1]
        sizes, _ = problem.residuals(self.coefficients, fits, signed=False)
        before = xp.where(self.scales > 0, self.scales * outliers.NORMAL_MAD, np.nan)
        found = neighbours(sizes, 0.5, before).quantile / outliers.NORMAL_MAD
        late = outliers.LATE_VANISHING if self._n_taken >= outliers.PLAIN_STEPS else 1.0
        least = late * problem.vanishing_scale(self.coefficients)
        is_under_way = xp.abs(self._last_step).max(axis=1) > outliers.UNDER_WAY * fitted
        zero = xp.where(is_under_way, late * outliers.VANISHING * problem.typical, least)
        scales = xp.maximum(found, least)
        xp.copyto(self.scales, xp.where(found > zero, scales, 0.0), where=fits)
        _weigh(sizes, self.loss, scales, self.work[WORKING_WEIGHT : WORKING_WEIGHT + 1])


def _has_rows_beyond(problem: Orthonormal, multiple: float) -> bool:
    """Whether some response may be more than this multiple of its group's typical one."""
    xp = problem.xp
    least = xp.where(problem.active, problem.typical, np.inf).min()
    return bool((xp.abs(problem.columns[-1]) > multiple * least).any())


def _draw_in(problem: Orthonormal, limits: Array) -> None:
    """Clip each group's responses."""
    response, limits = problem.columns[-1], limits[problem.design.batch.whole.group]
    problem.xp.copyto(response, problem.xp.sign(response) * limits, where=abs(response) > limits)


def _weigh(residuals: Design, loss: int, scales: Array, weights: Array) -> Array:
    totals, sizes = residuals.per_tile(3), (0, residuals.block_rows)
    residuals.launch(outliers.weigh_residuals, *sizes, loss, scales.reshape(-1, 1), weights, totals)
    return residuals.merge_totals(totals)


def fit_robust(loss: Loss, model: Model, batch: Batch) -> Solution:
    return fit_batch(model, batch, partial(_fit, _STAGES[loss]), jointly=False)


def _fit(stages: list[int], model: Model, design: Design, drops: Array | None) -> Solution:
    problem, xp = Orthonormal(model, design, drops), design.backend.xp
    coefficients, scales, fits = problem.least_squares, xp.zeros(design.n_fits), problem.active
    if _has_rows_beyond(problem, _FURTHEST):
        _draw_in(problem, _FURTHEST * problem.typical)
    for loss in stages:
        if loss == outliers.BISQUARE:
            towards = problem.kept / xp.sqrt(xp.arange(design.n_terms) + np.pi)
            coefficients -= (_NUDGE * scales * xp.sqrt(problem.n_obs))[:, None] * towards
        is_stuck = _settle(problem, loss, fits, coefficients, scales)
        if loss == outliers.BISQUARE and bool(is_stuck.any()):
            regained = _regain_terms(problem, is_stuck, coefficients)
            is_stuck = is_stuck & ~regained | _settle(problem, loss, regained, coefficients, scales)
        xp.copyto(coefficients, np.nan, where=is_stuck[:, None])
        fits = fits & ~is_stuck & (scales > 0)

    # Huber's (1981) errors with his correction for small samples, as `summary.rlm` has them.
    sizes, _ = problem.residuals(coefficients, fits, signed=False)
    totals, n, rank = (
        _weigh(sizes, loss, scales, xp.empty((0, 0))),
        problem.n_obs,
        problem.start.rank,
    )
    slope = totals[:, outliers.SLOPES] / n
    variance = (totals[:, outliers.SLOPE_SQUARES] - n * slope**2) / (n - 1)
    correction = 1 + rank * variance / (n * slope**2)
    ratio = xp.sqrt(totals[:, outliers.INFLUENCE_SQUARES] / (n - rank)) * correction / slope
    null_scale = (
        xp.where(problem.median_size > 0, problem.median_size, np.nan) / outliers.NORMAL_MAD
    )
    root = ratio[:, None, None] * xp.eye(design.n_terms)
    return problem.solution(coefficients, scales, root, 1 - (scales / null_scale) ** 2)


def _settle(
    problem: Orthonormal, loss: int, fits: Array, coefficients: Array, scales: Array
) -> Array:
    """Take some fits to their solution under one loss. Returns those that are stuck."""
    xp, design = problem.xp, problem.design
    short, height, long = by_length(design, fits)
    outcomes = xp.full(design.n_fits, outliers.SETTLED)
    typical, *results = (each.reshape(-1, 1) for each in (problem.typical, scales, outcomes))
    arguments = (design.n_terms, height, loss, typical, coefficients, *results)
    design.only(short).launch(outliers.settle_short_groups, *arguments)
    is_stuck, others = outcomes == outliers.STUCK, long | (outcomes == outliers.ILL_CONDITIONED)
    if 2 * (n_others := int(others.sum())) > len(others):
        is_stuck |= Reweighting(problem, loss, coefficients, scales).run(others)
    elif n_others:  # each of their many steps would cost something for every other group
        (part, rows), own = problem.part(others), (coefficients[others], scales[others])
        is_stuck[others] = Reweighting(part, loss, *own).run(part.active)
        coefficients[others], scales[others], problem.columns[-1, rows] = *own, part.columns[-1]
    return is_stuck


def _regain_terms(problem: Orthonormal, fits: Array, coefficients: Array) -> Array:
    """Step on from where the bisquare rejects all the rows of a term, such as a rare level's two.

    As in R, that term is then 0, which often brings one of its rows within reach. Returns the fits
    that lost a term and have them all again.
    """
    xp, has_lost = problem.xp, problem.xp.zeros(len(fits), bool)
    weights = xp.ones((1, problem.columns.shape[1]))
    for _ in range(_STEPS_WITHOUT_A_TERM):
        sizes, _ = problem.residuals(coefficients, fits, signed=False)
        scales = neighbours(sizes, 0.5).quantile / outliers.NORMAL_MAD
        _weigh(sizes, outliers.BISQUARE, scales, weights)
        estimate = problem.weighted_estimate(weights[0], fits)
        fits = fits & (xp.isnan(estimate) & problem.kept).any(axis=1)
        if not bool(fits.any()):
            break
        xp.copyto(coefficients, problem.coefficients_of(estimate), where=fits[:, None])
        has_lost |= fits
    return has_lost & ~fits


def diagnose(loss: Loss, rows: BatchRows) -> dict[str, Array]:
    """`rstandard` is the residual in scales. With no scale, only rows on the fit have weight."""
    xp, found, solution = rows.batch.backend.xp, rows.residuals(), rows.solution
    precision, sigma = rows.batch.whole.variables.get(WEIGHTS), rows.spread(solution.sigma)
    residual = found["residual"]
    if precision is not None:
        residual = residual * xp.sqrt(precision.astype(np.float64))[:, None]
    standard = residual / xp.where(sigma > 0, sigma, np.nan)
    if loss == "huber":
        weight = xp.minimum(outliers.HUBER_CORNER / xp.abs(standard), 1.0)
    else:
        weight = (1 - xp.minimum(xp.abs(standard) / outliers.BISQUARE_REACH, 1.0) ** 2) ** 2
    is_on_fit = xp.abs(residual) <= _ROW_ROUNDING * rows.spread(solution.extras["negligible"])
    weight = xp.where((sigma > 0) | xp.isnan(residual), weight, is_on_fit * 1.0)
    return found | {"rstandard": standard, "weight": weight}
