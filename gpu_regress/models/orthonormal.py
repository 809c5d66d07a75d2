"""What the models that resist outliers start from, and how their coefficients become a solution.

Least squares decides which terms are dropped, and which fits fail or are exact. The others go on
with orthonormal terms, in which no offset, scale or near-collinearity is left to cost digits.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.quantiles import neighbours
from gpu_regress.data.sorting import edges_of
from gpu_regress.data.table import Column
from gpu_regress.data.variables import Variables
from gpu_regress.inference.covariance import inverse_factors, multiply, row_norms
from gpu_regress.inference.goodness import explained_norm, term_effects
from gpu_regress.kernels.orthonormal import write_orthonormal, write_residuals
from gpu_regress.kernels.outliers import VANISHING
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, shift_at
from gpu_regress.kernels.solve import (
    EXACT_FIT,
    NOT_CONVERGED,
    OFFSET_ROUNDING,
    RESPONSE_SHARE,
    SATURATED,
)
from gpu_regress.models.factoring import fit_design
from gpu_regress.models.model import Model
from gpu_regress.models.per_row import BatchRows
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED, ZERO_SCALE
from gpu_regress.models.steps import fail, least_squares

_LEAST_HEIGHT = 128  # so that a card compiles one kernel for groups of every length


class Orthonormal:
    """A design with one response. `design` is its new form, for the fits that are `active`.

    The precision weights are inside its values. With a constant, the response is measured from its
    median: a mean, or any one row, may be so far out that subtracting it would ruin the others.
    """

    def __init__(self, model: Model, given: Design, drops: Array | None) -> None:
        xp, terms, constant = given.backend.xp, given.n_terms, given.constant
        self.xp, self._model, self._constant, self._drops = xp, model, constant, drops
        self.start = start = least_squares(model, given, drops)
        self.active = start.flags & (FAILED | SATURATED | EXACT_FIT) == 0
        self.kept, self.n_obs = ~xp.isnan(start.estimate), start.factors[:, OBSERVATIONS]
        given = given.only(None if bool(self.active.all()) else self.active)
        self._given, self._effects = given, slice(entry_at(0, terms), entry_at(terms, terms))
        self.constant_norms = xp.maximum(start.factors[:, _diagonal(constant)], 0.0)

        self._factors = factors = start.factors.copy()
        self._centre = self._median_response() if constant else xp.zeros(given.n_fits)
        factors[:, shift_at(terms)] -= self._centre
        self.least_squares = term_effects(factors, terms, constant, xp)
        factors[:, shift_at(terms)], factors[:, self._effects] = self._centre, 0.0
        self.columns = xp.empty((terms + 1, given.batch.n_rows))
        given.launch(write_orthonormal, terms, given.block_rows, factors, self.columns)
        self.design = self.design_of(self.columns)

        self._residuals = xp.abs(self.columns[-1:])
        sizes = neighbours(self.design_of(self._residuals), 0.5)
        self.median_size = sizes.quantile  # of the response
        self.typical = xp.where(sizes.quantile > 0, sizes.quantile, sizes.following)

    def _median_response(self) -> Array:
        columns = self._given.columns
        response = columns.response
        if bool(self.start.n_dropped.any()):
            response = self.xp.where(columns.usable(), response, np.nan)
        return neighbours(self.design_of([response]), 0.5).lower

    def design_of(self, columns: Array | list[Array]) -> Design:
        """The same groups and frequencies, with these terms and then this response."""
        terms = [Column(columns[j]) for j in range(len(columns) - 1)]
        own = Columns(terms, columns[-1], frequency=self._given.columns.frequency)
        return self._given.with_columns(own, n_terms=len(terms), constant=0)

    def part(self, fits: Array) -> tuple["Orthonormal", Array]:
        """Some fits alone, and their rows. It serves for taking steps, not for a `solution`."""
        backend, given, part = self._given.backend, self._given, copy(self)
        rows = self.xp.flatnonzero(fits[given.batch.whole.group])
        part.columns, part._residuals = self.columns.take(rows, 1), self.xp.empty((1, len(rows)))
        frequency = None if given.columns.frequency is None else given.columns.frequency[rows]
        variables = Variables.of({"response": part.columns[-1]})
        batch = Batch.of(variables, edges_of(given.batch.sizes[fits], backend), backend)
        own = Columns([], variables["response"], frequency=frequency)
        part._given = Design(batch, lambda _: own, 0)
        part.design, part.typical = part.design_of(part.columns), self.typical[fits]
        part.active, part.kept, part.n_obs = self.active[fits], self.kept[fits], self.n_obs[fits]
        return part, rows

    def residuals(self, coefficients: Array, fits: Array, signed: bool) -> tuple[Design, Array]:
        """As a design with no terms, which is good until the next call; and their two sums."""
        design = self.design.only(fits)
        sums = design.add_up(write_residuals, 2, signed, coefficients, self._residuals)
        return self.design_of(self._residuals).only(fits), sums

    def weighted_estimate(self, weights: Array, fits: Array) -> Array:
        """Least squares on the terms as they were given, with these weights too."""
        columns = self._given.columns
        weights = weights if columns.weights is None else weights * columns.weights
        weighted = self._given.with_columns(columns._replace(weights=weights)).only(fits)
        return fit_design(weighted, 1, self._model.storage_rounding, self._drops)[1].estimate

    def coefficients_of(self, estimate: Array) -> Array:
        """Those of the orthonormal terms. A missing estimate counts as 0."""
        xp, terms, constant = self.xp, self._given.n_terms, self._constant
        inverse = inverse_factors(self.start.factors, terms, constant, self._given.backend)
        rest, coefficients = xp.where(xp.isnan(estimate), 0.0, estimate), xp.zeros(estimate.shape)
        rest[:, :constant] -= self._centre[:, None]
        for j in reversed(range(terms)):
            coefficients[:, j] = xp.where(self.kept[:, j], rest[:, j] / inverse[:, j, j], 0.0)
            rest -= inverse[:, :, j] * coefficients[:, j, None]
        return coefficients

    def vanishing_scale(self, coefficients: Array) -> Array:
        """The scale of residuals that only the rounding of these coefficients would leave."""
        fitted = self.xp.abs(coefficients).max(axis=1) / self.xp.sqrt(self.n_obs)
        return VANISHING * self.xp.maximum(self.typical, fitted)

    def _stored_rounding(self, estimate: Array) -> Array:
        """The scale of residuals that only the rounding of the given data would leave."""
        xp, factors, rounding = self.xp, self.start.factors, self._model.storage_rounding[0]
        ones = row_norms(self.constant_norms, xp) if self._constant else 0.0
        total = xp.zeros(len(factors))
        for j in range(self._given.n_terms):
            size = row_norms(factors[:, entry_at(0, j) : shift_at(j + 1)], xp)
            size += xp.abs(factors[:, shift_at(j)]) * ones
            share = max(RESPONSE_SHARE * OFFSET_ROUNDING, float(rounding[j]), float(rounding[-1]))
            total += xp.where(self.kept[:, j], share * size * xp.abs(estimate[:, j]), 0.0)
        return total / xp.sqrt(self.n_obs)

    def solution(
        self, coefficients: Array, scale: Array, root: Array, explained: Array
    ) -> Solution:
        """The coefficients' covariance is (scale × root)². They are NaN for a fit that is stuck.

        It has two extras: the share `explained`, and the size of a residual that counts as 0.
        """
        xp, start, backend, active = self.xp, self.start, self._given.backend, self.active
        terms, constant, rows = self._given.n_terms, self._constant, active[:, None]
        factors, inverse = self._factors, inverse_factors(start.factors, terms, constant, backend)
        estimate = multiply(inverse, coefficients[:, :, None], backend)[:, :, 0]
        estimate[:, :constant] += self._centre[:, None]
        negligible = xp.maximum(self.vanishing_scale(coefficients), self._stored_rounding(estimate))
        is_stuck = active & ~xp.isfinite(coefficients).all(axis=1)
        has_no_scale = active & ~is_stuck & (scale <= negligible)
        root = xp.where(rows[:, None], root, xp.eye(terms))
        xp.copyto(root, np.nan, where=(is_stuck | has_no_scale)[:, None, None])
        sigma = xp.where(active, xp.where(has_no_scale, 0.0, scale), start.sigma)
        std_error = sigma[:, None] * row_norms(multiply(inverse, root, backend), xp)
        factors[:, self._effects] = coefficients
        solution = replace(
            start,
            factors=xp.where(rows & ~is_stuck[:, None], factors, start.factors),
            estimate=xp.where(rows & self.kept, estimate + 0.0, start.estimate),  # never -0
            std_error=xp.where(rows & self.kept, std_error, start.std_error),
            sigma=sigma,
            flags=start.flags | has_no_scale * ZERO_SCALE,
            meat=multiply(root, root, backend),
        )
        fail(solution, is_stuck, NOT_CONVERGED)
        varies = explained_norm(start.factors, terms, constant, constant > 0, backend) > 0
        explained = xp.where(active, explained, xp.where(varies, 1.0, np.nan))
        negligible = xp.where(active, negligible, np.inf)
        return solution.adding_measures(pseudo_r_squared=explained, negligible=negligible)


def by_length(design: Design, fits: Array) -> tuple[Array, int, Array]:
    """Those of some fits that have one tile, a block's height that holds each, and the rest."""
    short = fits & ~design.tiles.is_split()
    longest = int((design.batch.sizes * short).max())
    return short, max(longest + longest % 2, _LEAST_HEIGHT), fits & ~short


def coefficients_of(factors: Array, design: Design) -> Array:
    """Of factors of the orthonormal terms under any weights; 0 for a dropped term."""
    backend, terms = design.backend, design.n_terms
    effects = term_effects(factors, terms, 0, backend.xp)
    return multiply(inverse_factors(factors, terms, 0, backend), effects[:, :, None], backend)[
        ..., 0
    ]


def _diagonal(terms: int) -> list[int]:
    return [entry_at(j, j) for j in range(terms)]


def predict(rows: BatchRows, level: float) -> dict[str, Array]:
    """A sigma of 0 means certainty only after an exact fit."""
    xp, solution = rows.batch.backend.xp, rows.solution
    sigma = xp.where(solution.flags & ZERO_SCALE != 0, np.nan, solution.sigma)
    rows = replace(rows, solution=replace(solution, sigma=sigma))
    return rows.linear_predictions(level)
