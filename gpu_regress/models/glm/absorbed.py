"""Newton's method with fixed effects: each step removes them under its own working weights."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.data.table import Column
from gpu_regress.kernels.absorbed_step import fit_working_rows
from gpu_regress.kernels.iteration import SHARE
from gpu_regress.kernels.packed import entry_at
from gpu_regress.kernels.solve import NOT_CONVERGED
from gpu_regress.models.absorbing import Absorbed, Absorber, Removed, remove_known_effects
from gpu_regress.models.factoring import factor, factor_width, finish, solve
from gpu_regress.models.glm import separation
from gpu_regress.models.glm.families import Family
from gpu_regress.models.glm.newton import Newton
from gpu_regress.models.model import Model
from gpu_regress.models.solution import Solution


class AbsorbedNewton(Newton):
    """The effects are too many to keep in a factor, so a step is kept as each row's target."""

    largest_residual = 1e6  # a target is the working response less its residual, and keeps 1e-10
    _absorbed: Absorbed  # after `conclude`

    def __init__(self, model: Model, family: Family, design: Design, noise: Array | None) -> None:
        super().__init__(model, family, design, noise)
        xp, self._absorber = self.xp, Absorber(model, design)
        self.may_hurry[:] = False
        self._usable = design.columns.usable()
        self._target = xp.where(self._usable, 0.0, np.nan)
        self._unit_slope = xp.zeros((design.n_fits, factor_width(1)))
        self._removed: Removed | None = None
        if len(model.spec.absorb) > 1:
            self.one_way = separation.ONE_WAY_IF_ITERATED

    def predictors(self) -> tuple[Design, Array]:
        columns = self.design.columns._replace(terms=[Column(self._target)])
        return self.design.with_columns(columns, n_terms=1), self._unit_slope

    def start(self, fits: Array) -> None:
        """Levels that are all at a boundary leave at once, since steps would take long to tell.

        The first start, with all the rows, finds the fits that fail and the collinear terms.
        """
        super().start(fits)
        if self.family.has_boundary and bool((lost := self._remove_levels(fits)).any()):
            super().start(lost)

    def _remove_levels(self, fits: Array) -> Array:
        xp, columns, fits = self.xp, self.design.columns, fits & (self.flags == 0)
        usable = self._usable
        if columns.frequency is not None:
            usable = usable & (columns.frequency > 0)
        if not bool(fits.all()):
            usable = usable & fits[self.design.batch.whole.group]
        boundaries = [columns.response <= 0, *[columns.response == 1] * self.family.has_outcomes]
        kept, n_quiet, turn = usable, 0, 0
        while n_quiet < len(boundaries):  # rows that leave at one may empty a level at the other
            found = self._absorber.rows_in_uniform_cells(kept, boundaries[turn % len(boundaries)])
            kept, n_quiet, turn = kept & ~found, 1 if bool(found.any()) else n_quiet + 1, turn + 1
        rows = xp.flatnonzero(usable & ~kept)
        if len(rows) == 0:
            return xp.zeros(len(fits), bool)
        self._allow_reduction()[rows] = 0.0
        return self._note_losses(xp.searchsorted(self.design.batch.offsets, rows, side="right") - 1)

    def solve(
        self, fits: Array, noise: Array, rounding: np.ndarray | None = None
    ) -> tuple[Array, Array, Array]:
        xp, at, terms = self.xp, self.xp.flatnonzero(fits), self.design.n_terms
        removed = self._removed = self._absorber.remove(self.working, fits, self._removed)
        left, noise = removed.design.only(fits), noise[at]
        if rounding is not None:
            noise = noise + removed.noise()[at]
        factors = factor(left)[at]
        solved = solve(factors, terms, 0, left.backend, min_obs=self.min_obs, noise=noise)
        self.factors[at], self.course[at, SHARE], self._unit_slope[at] = factors, 1.0, 0.0
        self._unit_slope[at, entry_at(0, 0)] = self._unit_slope[at, entry_at(0, 1)] = 1.0
        arrays = (self.factors, self.work, self._target)
        left.launch(fit_working_rows, terms, left.block_rows, *arrays)
        flags = solved.flags | removed.unconverged[at] * NOT_CONVERGED
        return at, flags, xp.isnan(solved.estimate)

    def conclude(self) -> Solution:
        absorber, noise = self._absorber, self.forced_drops.copy()
        absorbed = absorber.conclude(absorber.remove(self.working, None, self._removed))
        self._absorbed, self._removed, noise[:, -1] = absorbed, None, absorbed.noise[:, -1]
        factors = factor(absorbed.design)
        solved, room = absorbed.solve(factors, self.design.n_terms, noise)
        solution = self.solution(factors, solved, finish(absorbed.design, factors, solved, room))
        failed, own = self.flags != 0, solution.flags.copy()
        solution = absorbed.complete(solution, 1)
        # A fit that failed on the way keeps its reason, whatever its last working data give.
        self.xp.copyto(solution.flags, own, where=failed)
        self.xp.copyto(solution.rank, 0, where=failed)
        return solution

    def add_covariance(self, solution: Solution) -> Solution:
        return self._absorbed.add_covariance(self.model, self._absorbed.design, solution)

    def _unpredictable(self, fits: Array, candidates: Design) -> Array:
        self._removed = None  # its memory is needed
        absorbed = self._absorber.conclude(self._absorber.remove(self.design))
        factors = factor(absorbed.design)
        absorbed.solve(factors, self.design.n_terms, self._noise + absorbed.noise)
        left, _, is_known = remove_known_effects(candidates, absorbed.effects, self.model)
        return ~is_known | separation.outside_span(left, factors)
