"""Maximum likelihood by Newton's method: the loss is the deviance, and the weight its curvature."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.kernels import reweigh
from gpu_regress.kernels.iteration import SHARE
from gpu_regress.kernels.packed import shift_at
from gpu_regress.kernels.solve import NOT_CONVERGED
from gpu_regress.models.glm import separation
from gpu_regress.models.glm.families import Family
from gpu_regress.models.iteration import Iteration, Reweighed
from gpu_regress.models.model import Model
from gpu_regress.spec import Use


class Newton(Iteration):
    """`noise` is as for `solve`, at the scale of the prior weights."""

    tolerance = 1e-4  # the step after one this small is about 1e-8, and `conclude` takes it

    def __init__(self, model: Model, family: Family, design: Design, noise: Array | None) -> None:
        super().__init__(design, reweigh.N_TOTALS, model.min_obs, model.storage_rounding)
        xp, self.model, self.family = self.xp, model, family
        self.opening = xp.zeros(self.totals.shape)  # the totals at the starting predictor
        self._noise = xp.zeros(self.forced_drops.shape) if noise is None else noise.copy()
        self._has_maximum = xp.zeros(design.n_fits, bool)  # as far as that has been proved
        # Once any rows are separated: the fits that lost some, and the terms dropped before that.
        self.reduced: Array | None = None
        self.collinear = self.dropped

    def reweigh(
        self, fits: Array | None, starting: bool = False, observed: bool = True
    ) -> Reweighed:
        """`None` stands for all the fits. The weights are the observed or expected information."""
        design, family = self.design.only(fits), self.family
        totals = design.per_tile(reweigh.N_TOTALS)
        sizes = (design.n_terms, design.block_rows, family.variance, family.link.code)
        arrays = (self.factors, self.course, self.work, totals)
        switches = (starting, observed, Use.OFFSET in design.columns.side)
        design.launch(reweigh.reweigh_rows, *sizes, *switches, *arrays, extra=Use.OFFSET)
        totals = design.merge_totals(totals, n_minima=reweigh.N_MAXIMA)
        self.xp.negative(totals[:, : reweigh.N_MAXIMA], out=totals[:, : reweigh.N_MAXIMA])
        return Reweighed(totals[:, reweigh.DEVIANCE_SUM], totals[:, reweigh.MOVED], totals)

    def diverging(self, trial: Reweighed, measured: Array, unsettled: Array) -> Array | bool:
        if not self.family.has_boundary:
            return False
        self._has_maximum |= measured & separation.rules_out(trial.totals)
        return unsettled & ~self._has_maximum & separation.suggests(trial.totals)

    def run(self) -> None:
        xp, n_fits = self.xp, len(self.flags)
        self._start(xp.ones(n_fits, bool))
        active, from_mean = self.flags == 0, xp.zeros(n_fits, bool)
        while True:
            suspect, stuck = self.descend(active)
            if not bool((suspect | stuck).any()):
                return
            # The first step is taken unchecked, and can overshoot beyond repair. So a stuck fit
            # gets one more try, from the constant predictor of its mean, whose deviance is finite.
            self.flags |= (stuck & from_mean) * NOT_CONVERGED
            active = stuck & ~from_mean
            self.aim_at_mean(active)
            self.forget_steps(active)
            from_mean |= active
            if bool(suspect.any()):
                lost = self._remove_separated(suspect)
                if bool(lost.any()):
                    self._start(lost)
                if bool((suspect & ~lost).any()):
                    self.solve(suspect & ~lost, self.forced_drops)
                from_mean &= ~lost
                active |= suspect & (self.flags == 0)

    def _start(self, fits: Array) -> None:
        """From a predictor near each row's own response."""
        xp, opening = self.xp, self.opening
        xp.copyto(opening, self.reweigh(fits, starting=True).totals, where=fits[:, None])
        scale = xp.sqrt(opening[:, reweigh.INFORMATION_SUM] / opening[:, reweigh.WEIGHT_SUM])
        self.begin(fits, self._noise * xp.where((scale > 0) & (scale < np.inf), scale, 1)[:, None])
        xp.copyto(self._has_maximum, False, where=fits)

    def aim_at_mean(self, fits: Array) -> None:
        """Make some fits' next predictor constant: their mean's, or 0 without an intercept."""
        xp = self.xp
        xp.copyto(self.factors, 0.0, where=fits[:, None])
        xp.copyto(self.course[:, SHARE], 1.0, where=fits)
        if self.model.has_intercept:
            mean = self.opening[:, reweigh.RESPONSE_SUM] / self.opening[:, reweigh.WEIGHT_SUM]
            shift = self.factors[:, shift_at(self.design.n_terms)]
            xp.copyto(shift, self.family.link.near(mean, xp), where=fits)

    def _remove_separated(self, fits: Array) -> Array:
        """Give some fits' separated rows a frequency of 0, and return the fits that had any."""
        xp, design = self.xp, self.design
        if self.reduced is None:
            self.reduced, self.collinear = xp.zeros(len(fits), bool), self.dropped.copy()
            self.min_obs = 1  # it was met, and separated rows count towards it
            self._noise += self.forced_drops
            given, frequency = design.columns.frequency, xp.ones(design.batch.n_rows)
            frequency *= 1.0 if given is None else given
            self.use(design.with_columns(design.columns._replace(frequency=frequency)))
        rows, owner = separation.moved_rows(design, fits, self.work, self.totals)
        lost = separation.remove_separated(self.model, self.design, fits, rows, owner, self._noise)
        self.reduced |= lost
        return lost
