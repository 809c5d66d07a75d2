"""The driver of iterated fits, with a loss that is no likelihood's."""

import numpy as np
import pytest
from scipy import optimize, special

from gpu_regress.backends import host
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.table import Column
from gpu_regress.data.variables import Variables
from gpu_regress.kernels.iteration import ACCEPTED, SHARE, WORKING_RESPONSE, WORKING_WEIGHT
from gpu_regress.kernels.packed import entry_at
from gpu_regress.models.iteration import Iteration, Reweighed
from tests.helpers import close

GROUPS, ROWS = 5, 40


class SmoothHuber(Iteration):
    """A line through 0. Whole Newton steps overshoot on this loss, so they must be halved."""

    tolerance = 1e-6

    def __init__(self, x, y):
        batch = Batch.of(Variables.of({"x": x.ravel()}), ROWS * np.arange(GROUPS + 1), host())
        design = Design(batch, lambda _: Columns([Column(x.ravel())], y.ravel()), n_terms=1)
        super().__init__(design, 1, 1, np.zeros((1, 2)))
        self.x, self.y, self.least_share = x, y, 1.0
        self.work[:2], self.work[WORKING_WEIGHT], self.work[WORKING_RESPONSE] = 0, 1, y.ravel()

    def reweigh(self, fits):
        work, at = self.work.reshape(4, GROUPS, ROWS), np.flatnonzero(fits)
        accepted, share = self.course[:, ACCEPTED].astype(int), self.course[:, SHARE, None]
        slope = self.factors[:, entry_at(0, 1)] / self.factors[:, entry_at(0, 0)]
        before = work[accepted, np.arange(GROUPS)]
        step = self.x * slope[:, None] - before
        eta = before + share * step
        residual = self.y - eta
        work[1 - accepted[at], at] = eta[at]
        work[WORKING_WEIGHT, at] = ((1 + residual**2) ** -1.5)[at]
        work[WORKING_RESPONSE, at] = (eta + residual * (1 + residual**2))[at]
        self.least_share = min(self.least_share, share[at].min())
        loss = special.pseudo_huber(1, residual).sum(axis=1)
        return Reweighed(loss, np.abs(step).max(axis=1), loss[:, None])


def test_another_loss_is_minimised():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(GROUPS, ROWS))
    y = 2 * x + rng.normal(size=x.shape) + 500 * (np.arange(ROWS) == 0)
    state, every = SmoothHuber(x, y), np.ones(GROUPS, bool)
    state.begin(every, state.forced_drops)
    diverging, stuck = state.descend(every)
    assert not (diverging | stuck).any()
    assert state.least_share < 0.5

    def score(slope, x, y):
        return x @ ((y - slope * x) / np.hypot(1, y - slope * x))

    slopes = np.array([optimize.brentq(score, -9, 9, group) for group in zip(x, y, strict=True)])
    close(state.conclude().estimate[:, 0], slopes)
    least = special.pseudo_huber(1, y - slopes[:, None] * x).sum(axis=1)
    assert state.totals[:, 0] == pytest.approx(least, rel=1e-10)
