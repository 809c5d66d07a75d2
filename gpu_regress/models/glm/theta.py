"""Each negative binomial fit's theta, by maximum likelihood.

The search is in alpha = 1 / theta, so that Poisson counts are the ordinary point 0. The terms are
refitted at each alpha, which makes its score that of the profile likelihood, whose root can be
bracketed. That likelihood can have a peak at 0 beside a higher one, as when a large count has a
term to itself. So the search comes from above, and a second peak is compared with the one at 0.
"""

from typing import Any

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.kernels import likelihood_sums as sums
from gpu_regress.kernels.solve import NOT_CONVERGED
from gpu_regress.models.glm.newton import Newton, has_offset, likelihood_sums
from gpu_regress.spec import Use

_MOST_STEPS = 100
_TOLERANCE = 1e-6  # of alpha; the last step is taken, and leaves about a thousandth of this
_REACH = 4.0  # the largest factor by which a step changes alpha
_NEARLY_POISSON = 0.25  # of alpha times the largest mean: from here a step may go to 0
_NEARBY = 0.25  # of alpha: the scores at both ends of such a step give the profile's curvature


def estimate_theta(state: Newton) -> None:
    """From Poisson fits, leave each fit at its best alpha, in `state.ancillary`."""
    xp, alpha, active = state.xp, state.ancillary[:, 0], state.flags == 0
    totals = _scores(state, active)
    peaks_at_zero = active & ~(totals[:, sums.SCORE] > 0)
    poisson = _log_likelihood(state, peaks_at_zero)
    guess = totals[:, sums.SPREAD] / totals[:, sums.WEIGHT]  # as MASS::theta.ml starts
    search = _Search(xp, peaks_at_zero)
    active &= guess > 0
    xp.copyto(alpha, guess, where=active)
    state.maximize(active, again=True)
    for _ in range(_MOST_STEPS):
        active &= state.flags == 0
        if not bool(active.any()):
            break
        proposed, has_settled = search.step(alpha.copy(), _scores(state, active))
        xp.copyto(alpha, proposed, where=active)
        state.maximize(active, again=True)
        active &= ~has_settled
    state.flags |= active * NOT_CONVERGED
    rivals = peaks_at_zero & (alpha > 0) & (state.flags == 0)
    if bool((lower := rivals & (_log_likelihood(state, rivals) <= poisson)).any()):
        xp.copyto(alpha, 0.0, where=lower)
        state.maximize(lower, again=True)


def _scores(state: Newton, fits: Array) -> Array:
    design, factors = state.predictors()
    arguments = (sums.N_THETA_TOTALS, has_offset(design), factors, state.ancillary)
    return design.only(fits).add_up(sums.sum_theta_scores, *arguments, n_minima=1, extra=Use.OFFSET)


def _log_likelihood(state: Newton, fits: Array) -> Array:
    design, factors = state.predictors()
    totals = likelihood_sums(design.only(fits), state.family, factors, state.ancillary)
    return totals[:, sums.SATURATED_LIKELIHOOD] - totals[:, sums.DEVIANCE] / 2


class _Search:
    """Newton's method on each fit's score, within the bracket that the earlier scores give."""

    def __init__(self, xp: Any, peaks_at_zero: Array) -> None:
        self.xp, self.peaks_at_zero = xp, peaks_at_zero
        self.low, self.high = xp.zeros(len(peaks_at_zero)), xp.full(len(peaks_at_zero), np.inf)
        self.last = (self.high * np.nan,) * 3  # alpha, the score and the curvature

    def step(self, alpha: Array, totals: Array) -> tuple[Array, Array]:
        """The next alpha, and whether it is the last."""
        xp, score, own = self.xp, totals[:, sums.SCORE], totals[:, sums.CURVATURE]
        self.low = xp.where(score > 0, alpha, self.low)
        self.high = xp.where(score > 0, self.high, alpha)
        # The kernel's curvature holds the coefficients still. The last step shows what they add.
        (before, last_score, last_own), self.last = self.last, (alpha, score, own)
        added = (score - last_score) / (alpha - before) - (own + last_own) / 2
        is_near = (xp.abs(alpha - before) < _NEARBY * alpha) & (alpha != before)
        curvature = own + xp.where(is_near, added, 0.0)
        # The score times the squared variance is nearly linear in alpha, so find the root of that.
        curvature = curvature + 2 * score * totals[:, sums.SLOPE] / totals[:, sums.WEIGHT]
        change = xp.where(curvature < 0, -score / curvature, xp.where(score > 0, np.inf, -np.inf))
        std_error = xp.sqrt(2 / totals[:, sums.SQUARED_SLOPE])
        precision = _TOLERANCE * (alpha + 1e-3 * xp.minimum(std_error, 1.0))
        has_settled = (xp.abs(change) < precision) | (self.high - self.low < 1e-3 * precision)

        is_small = -alpha * totals[:, sums.LARGEST_MEAN] < _NEARLY_POISSON
        least = xp.where(is_small, 0.0, alpha / _REACH)
        proposed = xp.minimum(xp.maximum(alpha + change, least), alpha * _REACH)
        ends_at_zero = (proposed == 0) & (self.low == 0) & self.peaks_at_zero
        is_inside = (proposed > self.low) & (proposed < self.high)
        middle = xp.where(self.low > 0, xp.sqrt(self.low * self.high), self.high / _REACH)
        proposed = xp.where(
            is_inside | ends_at_zero, proposed, xp.where(has_settled, alpha, middle)
        )
        return proposed, has_settled | ends_at_zero
