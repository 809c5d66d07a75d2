"""Maximum likelihood by Newton's method: the loss is the deviance, and the weight its curvature."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.kernels import reweigh
from gpu_regress.kernels.head_start import approach_maxima
from gpu_regress.kernels.iteration import SHARE
from gpu_regress.kernels.likelihood_sums import sum_likelihoods
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, shift_at
from gpu_regress.kernels.solve import NEEDS_REFINEMENT, NOT_CONVERGED
from gpu_regress.models.factoring import factor, finish, solve
from gpu_regress.models.glm import separation
from gpu_regress.models.glm.families import Family
from gpu_regress.models.iteration import Iteration, Reweighed
from gpu_regress.models.model import Model
from gpu_regress.models.solution import Solution
from gpu_regress.models.steps import add_covariance
from gpu_regress.spec import Use

# Where the observed information can be negative, the steps are damped Gauss-Newton ones, which
# shrink only by a steady factor.
_GAUSS_NEWTON_TOLERANCE, _GAUSS_NEWTON_RESIDUAL = 1e-9, 4.0
_DISPERSION_TOLERANCE = 1e-5  # the dispersion is summed before the last step, so keeps its error
_LEAST_STARTING_MEAN = 1e-3  # of the largest response, where responses may be negative


def has_offset(design: Design) -> bool:
    return Use.OFFSET in design.columns.side


def likelihood_sums(design: Design, family: Family, factors: Array, ancillary: Array) -> Array:
    """The totals of `sum_likelihoods`, for each fit."""
    options = (family.variance, family.link.code, has_offset(design))
    return design.add_up(sum_likelihoods, 2, *options, factors, ancillary, extra=Use.OFFSET)


class Newton(Iteration):
    """`noise` is as for `solve`, at the scale of the prior weights.

    A short group first gets a head start, by a kernel that takes all its steps at once. It `begin`s
    in the driver only if that gives it up.
    """

    tolerance = 1e-4  # the step after one this small is about 1e-8, and `conclude` takes it
    largest_residual = reweigh.LARGEST_RESIDUAL  # of the working data, on the way
    one_way = separation.ONE_WAY

    def __init__(self, model: Model, family: Family, design: Design, noise: Array | None) -> None:
        super().__init__(design, reweigh.N_TOTALS, model.min_obs, model.storage_rounding)
        xp, self.model, self.family = self.xp, model, family
        self.ancillary = xp.zeros((design.n_fits, 1))  # as kernels/families.py describes it
        if family.theta is not None:
            self.ancillary += 1 / family.theta
        if not family.fixed_dispersion:
            self.tolerance = min(self.tolerance, _DISPERSION_TOLERANCE)
        if not family.is_concave:
            self.tolerance, self.largest_residual = _GAUSS_NEWTON_TOLERANCE, _GAUSS_NEWTON_RESIDUAL
            ranges = design.summarize()
            size = xp.maximum(ranges.maximum[:, -1], -ranges.minimum[:, -1])
            self.ancillary[:, 0] = xp.where(size > 0, _LEAST_STARTING_MEAN * size, 1.0)
        self.may_hurry = ~design.tiles.is_split()
        self.may_hurry &= not design.backend.team_rows(design.n_terms + 1)
        self._last_factors = xp.zeros(self.factors.shape)  # of the fits that hurried
        # Classical errors use the expected information, as R's do. A sandwich's bread is the
        # observed one, which is right under any variance.
        self._ends_observed = model.covariance.is_robust and family.is_concave
        self._noise = xp.zeros(self.forced_drops.shape) if noise is None else noise.copy()
        self._has_maximum = xp.zeros(design.n_fits, bool)  # as far as that has been proved
        # Once any rows are separated: the fits that lost some, and the terms dropped before that.
        self.reduced: Array | None = None
        self.collinear = self.dropped

    def predictors(self) -> tuple[Design, Array]:
        """The design and the solved factors whose fitted values each fit's step leads to."""
        return self.design, self.factors

    def reweigh(self, fits: Array, move: int = reweigh.STEP) -> Reweighed:
        """A JUMP is to the maximum, and gives the weights that errors come from."""
        (design, factors), family = self.predictors(), self.family
        weighing = (family.is_concave, self.largest_residual)
        if move == reweigh.JUMP:
            weighing = (self._ends_observed, reweigh.LARGEST_RESIDUAL)
        totals = design.only(fits).add_up(
            reweigh.reweigh_rows,
            reweigh.N_TOTALS,
            *(family.variance, family.link.code, move, *weighing, has_offset(design)),
            *(factors, self.ancillary, self.course, self.work),
            n_minima=reweigh.N_MAXIMA,
            extra=Use.OFFSET,
        )
        self.xp.negative(totals[:, : reweigh.N_MAXIMA], out=totals[:, : reweigh.N_MAXIMA])
        return Reweighed(totals[:, reweigh.DEVIANCE_SUM], totals[:, reweigh.MOVED], totals)

    def diverging(self, trial: Reweighed, measured: Array, unsettled: Array) -> Array | bool:
        if not self.family.has_boundary:
            return False
        self._has_maximum |= measured & separation.rules_out(trial.totals)
        return unsettled & ~self._has_maximum & separation.suggests(trial.totals, self.one_way)

    def maximize(self, fits: Array, again: bool = False, last: bool = False) -> None:
        """Find some fits' coefficients; `again`, from their own, after a change of `ancillary`.

        Each fit needs a `last` call before `conclude`.
        """
        fits = fits & ~self._hurry(fits & self.may_hurry & ~self.has_begun, again, last)
        if not bool(fits.any()):
            return
        self.resume(fits & self.has_begun)
        if bool((fresh := fits & ~self.has_begun).any()):
            self.start(fresh)
        active, from_mean = fits & (self.flags == 0), self.xp.zeros(len(fits), bool)
        while True:
            suspect, stuck = self.descend(active)
            if not bool((suspect | stuck).any()):
                return
            # The first step is taken unchecked, and can overshoot beyond repair. So a stuck fit
            # gets one more try, from the constant predictor of its mean, whose deviance is finite.
            self.flags |= (stuck & from_mean) * NOT_CONVERGED
            active = stuck & ~from_mean
            self._aim_at_mean(active)
            from_mean |= active
            if bool(suspect.any()):
                lost = self._remove_separated(suspect)
                if bool(lost.any()):
                    self.start(lost)
                if bool((suspect & ~lost).any()):
                    self.solve(suspect & ~lost, self.forced_drops)
                from_mean &= ~lost
                active |= suspect & (self.flags == 0)

    def _hurry(self, fits: Array, again: bool, last: bool) -> Array:
        """Give some fits a head start, and return those that it brought to their maximum."""
        if not bool(fits.any()):
            return fits
        design, family, height = self.design, self.family, self.design.block_rows
        if design.backend.lanes > 1:  # most groups are then read once, into the second-level cache
            height = 4 * height - 2
        # The error left is about its square. Under a canonical link, `conclude` squares that again.
        tolerance = 2e-4 if family.is_canonical and family.fixed_dispersion else 1e-5
        sizes = (design.n_terms, design.constant, height, family.variance, family.link.code)
        options = (*sizes, tolerance, again, self._ends_observed, has_offset(design))
        arrays = (self.ancillary, self.factors, self._last_factors[: None if last else 0])
        design.only(fits).launch(approach_maxima, *options, *arrays, self.totals, extra=Use.OFFSET)
        return fits & (self.factors[:, OBSERVATIONS] >= self.min_obs)

    def start(self, fits: Array) -> None:
        """From a predictor near each row's own response."""
        self.xp.copyto(self.totals, self.reweigh(fits, reweigh.START).totals, where=fits[:, None])
        self.begin(fits, self._weighed_noise())
        self._has_maximum &= ~fits

    def _weighed_noise(self) -> Array:
        xp, totals = self.xp, self.totals
        scale = xp.sqrt(totals[:, reweigh.INFORMATION_SUM] / totals[:, reweigh.WEIGHT_SUM])
        return self._noise * xp.where((scale > 0) & (scale < np.inf), scale, 1)[:, None]

    @property
    def mean_response(self) -> Array:
        return self.totals[:, reweigh.RESPONSE_SUM] / self.totals[:, reweigh.WEIGHT_SUM]

    def _aim_at_mean(self, fits: Array) -> None:
        """Make some fits' next predictor constant: their mean's, or 0 without an intercept."""
        xp, (design, factors) = self.xp, self.predictors()
        xp.copyto(factors, 0.0, where=fits[:, None])
        if self.model.has_intercept:
            level = self.family.link.near(self.mean_response, xp)
            xp.copyto(factors[:, shift_at(design.n_terms)], level, where=fits)
        xp.copyto(self.course[:, SHARE], 1.0, where=fits)
        self.forget_steps(fits)

    def finish(self) -> None:
        """Give the fits in the driver the working data that their errors are to come from."""
        fits = self.has_begun & (self.flags == 0)
        is_newtons = self._ends_observed or self.family.is_canonical  # the step from that data
        is_ready = is_newtons and self.largest_residual == reweigh.LARGEST_RESIDUAL
        if is_ready or not bool(fits.any()):
            return
        if not is_newtons:
            self.solve(fits, self.forced_drops)
        self.xp.copyto(self.totals, self.reweigh(fits, reweigh.JUMP).totals, where=fits[:, None])

    def conclude(self) -> Solution:
        """A head start leaves its last factor, so its rows are written out only if needed."""
        xp, design, hurried, factors = self.xp, self.working, ~self.has_begun, self._last_factors
        if not bool(hurried.any()):
            return super().conclude()
        if not bool(hurried.all()):
            xp.copyto(factors, factor(design.only(self.has_begun)), where=self.has_begun[:, None])
        noise, room = self.forced_drops.copy(), xp.empty(factors.shape)
        xp.copyto(noise[:, :-1], self._weighed_noise()[:, :-1], where=hurried[:, None])
        shape, rounding = (design.n_terms, design.constant, design.backend), self._rounding
        solved = solve(factors, *shape, storage_rounding=rounding, noise=noise, originals=room)
        if not self.model.covariance.is_robust:
            hurried &= solved.flags & NEEDS_REFINEMENT != 0
        if bool(hurried.any()):
            self.reweigh(hurried, reweigh.JUMP)
        return self.solution(factors, solved, finish(design, factors, solved, room))

    def misjudged(self, solution: Solution) -> Array:
        """The fits whose head start did not keep the same terms as the last step."""
        kept = self.factors[:, [entry_at(j, j) for j in range(self.design.n_terms)]] > 0
        return ~self.has_begun & (kept == self.xp.isnan(solution.estimate)).any(axis=1)

    def add_covariance(self, solution: Solution) -> Solution:
        return add_covariance(self.model, self.working, solution)

    def _allow_reduction(self) -> Array:
        """The rows' frequencies, which can be set to 0 to leave rows out."""
        if self.reduced is None:
            xp, design = self.xp, self.design
            self.reduced, self.collinear = xp.zeros(design.n_fits, bool), self.dropped.copy()
            self.min_obs = 1  # it was met, and separated rows count towards it
            self._noise += self.forced_drops
            given, frequency = design.columns.frequency, xp.ones(design.batch.n_rows)
            frequency *= 1.0 if given is None else given
            self.use(design.with_columns(design.columns._replace(frequency=frequency)))
        assert self.design.columns.frequency is not None
        return self.design.columns.frequency

    def _remove_separated(self, fits: Array) -> Array:
        """Leave out those rows of some fits that moved, and that the others cannot predict."""
        frequency = self._allow_reduction()
        rows, owner = separation.moved_rows(self.design, fits, self.work, self.totals)
        repeats, frequency[rows] = frequency[rows], 0.0
        every_row = self.design.with_columns(self.design.columns._replace(frequency=None))
        separated = self._unpredictable(fits, every_row)[rows]
        frequency[rows] = self.xp.where(separated, 0.0, repeats)
        return self._note_losses(owner[separated])

    def _unpredictable(self, fits: Array, candidates: Design) -> Array:
        """Which rows of some fits are no linear combination of those in use."""
        return separation.unpredictable(self.model, self.design, fits, candidates, self._noise)

    def _note_losses(self, owners: Array) -> Array:
        """From the fit of each row that was left out, the mask of those fits."""
        lost = self.xp.zeros(self.design.n_fits, bool)
        lost[owners] = True
        self.reduced = lost | self.reduced
        return lost
