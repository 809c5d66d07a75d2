"""Newton's method with step halving, for generalised linear models. Each fit stops by itself.

Separation is told from the steps. A step's normal equations weigh each row by what is left of its
working residual, so one that uses up less than all of every boundary row's residual proves that a
finite solution exists. One that moves rows only towards their boundaries is examined: the rows that
prove to be separated are left out, and the fit starts again without them.
"""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.kernels import families, reweigh
from gpu_regress.kernels.packed import entry_at, shift_at
from gpu_regress.kernels.solve import NOT_CONVERGED
from gpu_regress.models import separation
from gpu_regress.models.factoring import factor, factor_width, solve
from gpu_regress.models.glm import Glm
from gpu_regress.models.model import OFFSET, Model
from gpu_regress.models.status import FAILED

_MOST_STEPS = 200  # halvings included
_SETTLED = 1e-4  # the step after one this small is about 1e-8, and it is still taken
_ONE_WAY = 1e-8  # of a step's progress towards the boundaries: any other movement is rounding
_STILL = 1e-12  # of that progress: a row that moves less is not moving
_BEYOND_DOUBT = 1e3  # times the largest movement in any other way
_DEVIANCE_ROUNDING = 1e-10


def family_of(model: Model) -> int | None:
    """The kernels' code for the model; `None` if it is linear."""
    return families.FAMILIES.get((Glm.of(model).family, Glm.of(model).link or ""))


class Iteration:
    """The state of every fit of a design with one response. `noise` is as for `solve`."""

    def __init__(self, model: Model, design: Design, noise: Array) -> None:
        self.xp = xp = design.backend.xp
        self.model, n_fits, terms = model, design.n_fits, design.n_terms
        self._noise = xp.zeros((n_fits, terms + 1)) if noise is None else noise.copy()
        self._offset = design.batch.whole.variables.get(OFFSET)
        self._work = xp.empty((4, design.batch.n_rows))
        self._use(design)
        self.factors = xp.zeros((n_fits, factor_width(terms)))
        self.course = xp.zeros((n_fits, 2))
        self.flags = xp.zeros(n_fits, np.int64)
        self.opening = xp.zeros((n_fits, reweigh.N_TOTALS))  # the totals at the start
        self.totals = xp.zeros((n_fits, reweigh.N_TOTALS))
        self._diagonal = [entry_at(j, j) for j in range(terms)]
        self._first_diagonal = xp.zeros((n_fits, terms))
        self._best = xp.empty(n_fits)  # the deviance
        self._finite = xp.zeros(n_fits, bool)  # proved to have a finite solution
        self._steps = xp.zeros(n_fits, np.int64)
        self.dropped = xp.zeros((n_fits, terms), bool)
        self.forced_drops: Array = None  # `noise` that drops them
        # Once any rows are separated: the fits that lost some, and the terms that all rows drop.
        self.reduced: Array = None
        self.collinear: Array = None

    def _use(self, design: Design) -> None:
        self._design = design
        self._with_offset = design.with_columns(design.columns._replace(extra=self._offset))
        weights = self._work[reweigh.WORKING_WEIGHT]
        responses = self._work[reweigh.WORKING_RESPONSE]
        self.working = design.with_columns(
            design.columns._replace(responses=responses, weights=weights)
        )

    def weigh(self, fits: Array, starting: bool = False, observed: bool = True) -> Array:
        """Run `reweigh_rows` on the fits in a mask, or on all. Only their totals mean anything."""
        design = self._with_offset.only(fits)
        totals = design.per_tile(reweigh.N_TOTALS)
        sizes = (design.n_terms, design.block_rows, family_of(self.model))
        arrays = (self.factors, self.course, self._work, totals)
        design.launch(
            reweigh.reweigh_rows, *sizes, starting, observed, self._offset is not None, *arrays
        )
        return design.merge_totals(totals, n_minima=reweigh.N_MAXIMA)

    def _aim(self, fits: Array, first: bool = False) -> tuple[Array, Array, Array]:
        """Solve some fits' working data: which they are, their flags, and their dropped terms."""
        design, at = self.working, self.xp.flatnonzero(fits)
        factors = factor(design.only(fits))[at]
        solved = solve(
            factors,
            design.n_terms,
            design.constant,
            design.backend,
            min_obs=self.model.min_obs if self.reduced is None else 1,  # separated rows count
            storage_rounding=self.model.storage_rounding if first else None,
            noise=self._opening_noise(at) if first else self.forced_drops[at],
        )
        self.factors[at], self.course[at, reweigh.SHARE] = factors, 1.0
        return at, solved.flags, self.xp.isnan(solved.estimate)

    def _opening_noise(self, at: Array) -> Array:
        """Taken from the prior weights' scale to that of the working weights."""
        noise, opening = self._noise[at], self.opening[at]
        ratio = self.xp.sqrt(opening[:, reweigh.INFORMATION_SUM] / opening[:, reweigh.WEIGHT_SUM])
        return noise * self.xp.where((ratio > 0) & (ratio < np.inf), ratio, 1.0)[:, None]

    def _start(self, fits: Array) -> None:
        """Aim some fits at their responses. That decides, for good, which terms they drop."""
        xp = self.xp
        xp.copyto(self.opening, self.weigh(fits, starting=True), where=fits[:, None])
        accepted = self.course[:, reweigh.ACCEPTED]
        accepted[:] = xp.where(fits, 1 - accepted, accepted)
        at, flags, self.dropped[fits] = self._aim(fits, first=True)
        self.flags[at], self._best[at], self._steps[at] = flags & FAILED, np.inf, 0
        self._finite[at] = Glm.of(self.model).family == "gamma"
        diagonal = self.factors[at][:, self._diagonal]
        forced = xp.isinf(diagonal) & (self.reduced is not None)  # by the start before
        self._first_diagonal[at] = xp.where(forced, self._first_diagonal[at], diagonal)
        self.forced_drops = xp.zeros(self._noise.shape)
        self.forced_drops[:, :-1] = xp.where(self.dropped, np.inf, 0.0)

    def restore_noise(self, factors: Array) -> None:
        """Give terms that were forced out the noise at which they fell, which prediction needs."""
        own = factors[:, self._diagonal]
        factors[:, self._diagonal] = self.xp.where(self.dropped, self._first_diagonal, own)

    def run(self) -> None:
        xp, n_fits = self.xp, len(self.flags)
        self._start(xp.ones(n_fits, bool))
        active, from_mean = self.flags == 0, xp.zeros(n_fits, bool)
        while True:
            suspect, stuck = self._descend(active)
            if not bool((suspect | stuck).any()):
                return
            self.flags |= (stuck & from_mean) * NOT_CONVERGED
            # Nothing checks the first step, which can overshoot beyond repair. The mean cannot.
            active = stuck & ~from_mean
            self.aim_at_mean(active)
            self._best[active], self._steps[active] = np.inf, 0
            from_mean |= active
            if bool(suspect.any()):
                lost = self._remove_separated(suspect)
                if bool(lost.any()):
                    self._start(lost)
                if bool((suspect & ~lost).any()):
                    self._aim(suspect & ~lost)
                from_mean &= ~lost
                active |= suspect & (self.flags == 0)

    def aim_at_mean(self, fits: Array) -> None:
        """Make some fits' next predictor constant: their mean's, or 0 without an intercept."""
        xp, link = self.xp, Glm.of(self.model).link
        xp.copyto(self.factors, 0.0, where=fits[:, None])
        xp.copyto(self.course[:, reweigh.SHARE], 1.0, where=fits)
        if self.model.has_intercept:
            mean = self.opening[:, reweigh.RESPONSE_SUM] / self.opening[:, reweigh.WEIGHT_SUM]
            odds = mean / (1 - mean) if Glm.of(self.model).family == "binomial" else mean
            level = 1 / mean if link == "inverse" else xp.log(odds)
            shift = self.factors[:, shift_at(self.working.n_terms)]
            xp.copyto(shift, level, where=fits)

    def _descend(self, active: Array) -> tuple[Array, Array]:
        """Step until the fits in a mask settle; return those that seem separated, and the stuck."""
        xp, n_fits, best, finite = self.xp, len(self.flags), self._best, self._finite
        suspect, stuck = xp.zeros(n_fits, bool), xp.zeros(n_fits, bool)
        share, accepted = self.course[:, reweigh.SHARE], self.course[:, reweigh.ACCEPTED]
        while bool(active.any()):
            totals = self.weigh(active)
            moved, towards, otherwise, covered = -totals[:, : reweigh.N_MAXIMA].T
            deviance, whole = totals[:, reweigh.DEVIANCE_SUM], active & (share == 1)
            in_span = best < np.inf  # the start is no linear predictor, and sets no standard
            valid = active & xp.isfinite(deviance)
            measured = whole & valid & in_span
            settled = measured & (moved < _SETTLED)
            better = settled | valid & (deviance <= best * (1 + _DEVIANCE_ROUNDING))
            finite |= measured & (covered < 0.5)
            suspect |= measured & better & ~finite & ~settled & (otherwise <= _ONE_WAY * towards)
            xp.copyto(self.totals, totals, where=better[:, None])
            xp.copyto(best, deviance, where=better & (whole | in_span))
            accepted[:] = xp.where(better, 1 - accepted, accepted)
            share *= 0.5
            self._steps += active
            stuck |= active & ~settled & (self._steps >= _MOST_STEPS)
            active = active & ~(settled | suspect | stuck)
            if bool((active & better).any()):
                at, flags, dropped = self._aim(active & better)
                stuck[at] = (flags & FAILED != 0) | (dropped != self.dropped[at]).any(axis=1)
                active &= ~stuck
        return suspect & ~stuck, stuck

    def _remove_separated(self, fits: Array) -> Array:
        """Examine the rows that some fits' last step moved; return the fits that lose any."""
        xp, design = self.xp, self._design
        if self.reduced is None:
            self.reduced, self.collinear = xp.zeros(len(fits), bool), self.dropped.copy()
            self._noise += self.forced_drops
            given, frequency = design.columns.frequency, xp.ones(design.batch.n_rows)
            frequency *= 1.0 if given is None else given
            self._use(design.with_columns(design.columns._replace(frequency=frequency)))
        rows, owner = separation.rows_of(design, fits)
        towards, otherwise = -self.totals[:, reweigh.TOWARDS], -self.totals[:, reweigh.OTHERWISE]
        least = xp.maximum(_STILL * towards, _BEYOND_DOUBT * otherwise)
        moved = xp.abs(self._work[0, rows] - self._work[1, rows]) > least[owner]
        lost = separation.remove_separated(
            self.model, self._design, fits, rows[moved], owner[moved], self._noise
        )
        self.reduced |= lost
        return lost
