"""Iteratively reweighted least squares with step halving, for many fits at once.

Each fit minimises the sum of a loss over its rows' linear predictors, η = Xβ + offset:

1. Reweigh: at η, find each row's working weight w and working response z = η + score / w.
2. Solve the weighted least squares of z on X. If w is the loss's curvature, that is Newton's step.
3. Search: try the whole step, and halve it until the loss does not rise. Then go back to 1.
4. Stop when a whole step barely moves η. Each fit stops by itself, and then costs no more passes.

A model supplies step 1, and the loss, as a kernel that is built from kernels/iteration.py.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.kernels.iteration import ACCEPTED, SHARE, WORKING_RESPONSE, WORKING_WEIGHT
from gpu_regress.kernels.packed import entry_at
from gpu_regress.kernels.solve import Solved
from gpu_regress.models.factoring import factor, factor_width, fit_design, solve
from gpu_regress.models.solution import Originals, Solution
from gpu_regress.models.status import FAILED
from gpu_regress.models.steps import fail

_LOSS_ROUNDING = 1e-10  # a loss that rises by a smaller share has not risen


class Reweighed(NamedTuple):
    """What reweighing found, for each fit."""

    loss: Array  # never negative
    moved: Array  # the most that the whole step moves a row's predictor, relative to its size
    totals: Array  # a row of whatever else the model wants to know of its solution


class Iteration(ABC):
    """The state of every fit of a design with one response. Fits are chosen by masks."""

    tolerance: float  # of `Reweighed.moved`
    most_steps = 200  # halvings included

    def __init__(self, design: Design, n_totals: int, min_obs: int, rounding: np.ndarray) -> None:
        self.xp = xp = design.backend.xp
        self.min_obs, self._rounding = min_obs, rounding  # as `solve` takes them
        n_fits, terms = design.n_fits, design.n_terms
        self.work, self.course = xp.empty((4, design.batch.n_rows)), xp.zeros((n_fits, 2))
        self.use(design)
        self.factors = xp.zeros((n_fits, factor_width(terms)))  # solved: where each step leads
        self.flags = xp.zeros(n_fits, np.int64)  # of the fits that have failed
        self.totals = xp.zeros((n_fits, n_totals))  # at the accepted predictor
        self.dropped = xp.zeros((n_fits, terms), bool)
        self.forced_drops = xp.zeros((n_fits, terms + 1))  # as `noise` for `solve`
        self._diagonal = [entry_at(j, j) for j in range(terms)]
        self._first_diagonal, self.has_begun = xp.zeros((n_fits, terms)), xp.zeros(n_fits, bool)
        self._least_loss, self._n_steps = xp.empty(n_fits), xp.zeros(n_fits, np.int64)

    def use(self, design: Design) -> None:
        working = {"responses": self.work[WORKING_RESPONSE], "weights": self.work[WORKING_WEIGHT]}
        self.design, self.working = design, design.with_columns(design.columns._replace(**working))

    @abstractmethod
    def reweigh(self, fits: Array) -> Reweighed:
        """Take some fits' share of their step, and write the working data at that predictor."""

    def diverging(self, trial: Reweighed, measured: Array, unsettled: Array) -> Array | bool:
        """Which `unsettled` fits seem to have no minimum. The `measured` took a whole step."""
        return False

    def begin(self, fits: Array, noise: Array) -> None:
        """Solve the working data at the starting predictor, and fix which terms are dropped."""
        xp, accepted = self.xp, self.course[:, ACCEPTED]
        accepted[:] = xp.where(fits, 1 - accepted, accepted)
        at, flags, self.dropped[fits] = self.solve(fits, noise, self._rounding)
        self.flags[at] = flags & FAILED
        self.forget_steps(at)
        diagonal = self.factors[at][:, self._diagonal]
        forced = xp.isinf(diagonal) & self.has_begun[at, None]
        self._first_diagonal[at] = xp.where(forced, self._first_diagonal[at], diagonal)
        self.forced_drops[:, :-1] = xp.where(self.dropped, np.inf, 0.0)
        self.has_begun |= fits

    def forget_steps(self, fits: Array) -> None:
        """Accept the next predictor whatever its loss, and count the steps anew."""
        self._least_loss[fits], self._n_steps[fits] = np.inf, 0

    def resume(self, fits: Array) -> None:
        """Let settled fits, whose loss has changed, descend again from where they stand."""
        self.forget_steps(fits)
        self.course[fits, SHARE] = 1.0

    def solve(
        self, fits: Array, noise: Array, rounding: np.ndarray | None = None
    ) -> tuple[Array, Array, Array]:
        """Find some fits' next step. Returns their positions, flags and dropped terms."""
        design, at = self.working, self.xp.flatnonzero(fits)
        factors, shape = factor(design.only(fits))[at], (design.n_terms, design.constant)
        options = {"min_obs": self.min_obs, "storage_rounding": rounding, "noise": noise[at]}
        solved = solve(factors, *shape, design.backend, **options)
        self.factors[at], self.course[at, SHARE] = factors, 1.0
        return at, solved.flags, self.xp.isnan(solved.estimate)

    def descend(self, active: Array) -> tuple[Array, Array]:
        """Iterate until some fits settle. Returns those that seem to diverge, and the stuck."""
        xp, least = self.xp, self._least_loss
        diverging, stuck = xp.zeros(len(active), bool), xp.zeros(len(active), bool)
        share, accepted = self.course[:, SHARE], self.course[:, ACCEPTED]
        while bool(active.any()):
            trial = self.reweigh(active)

            # The test of convergence. A starting predictor need not be X times any β, so the
            # step from it is not measured, nor is the loss of a part of that step a standard.
            whole, in_span = active & (share == 1), least < np.inf
            valid = active & xp.isfinite(trial.loss)
            measured = whole & valid & in_span
            settled = measured & (trial.moved < self.tolerance)
            unsettled = ~settled

            # The line search: accept the trial, or try half of the step next.
            better = settled | valid & (trial.loss <= least * (1 + _LOSS_ROUNDING))
            xp.copyto(self.totals, trial.totals, where=better[:, None])
            xp.copyto(least, trial.loss, where=better & (whole | in_span))
            accepted[:] = xp.where(better, 1 - accepted, accepted)
            share *= 0.5
            self._n_steps += active
            diverging |= self.diverging(trial, measured, measured & better & unsettled)
            stuck |= active & unsettled & (self._n_steps >= self.most_steps)
            active = active & ~(settled | diverging | stuck)

            # The next step, which is no use if the new weights have changed the rank.
            if bool((stepping := active & better).any()):
                at, flags, dropped = self.solve(stepping, self.forced_drops)
                stuck[at] = (flags & FAILED != 0) | (dropped != self.dropped[at]).any(axis=1)
                active &= ~stuck
        return diverging & ~stuck, stuck

    def conclude(self) -> Solution:
        """One more step, refined: the least-squares solution of the last working data."""
        return self.solution(*fit_design(self.working, 1, self._rounding, self.forced_drops))

    def solution(self, factors: Array, solved: Solved, originals: Originals | None) -> Solution:
        """From the last step's results, with the fits that failed on the way."""
        xp, failed = self.xp, self.flags != 0
        # Prediction needs the noise at which a term was first dropped, not the infinite one.
        own = factors[:, self._diagonal]
        factors[:, self._diagonal] = xp.where(self.dropped, self._first_diagonal, own)
        solution = Solution(factors, *solved, self.design.batch.sizes, originals=originals)
        xp.copyto(solution.flags, 0, where=failed)
        fail(solution, failed, self.flags)
        return solution
