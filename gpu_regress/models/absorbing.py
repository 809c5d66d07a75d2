"""Fixed effects for any model: remove them from every column, then fit what is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Columns, Design
from gpu_regress.data.stretches import summaries
from gpu_regress.data.table import Column
from gpu_regress.kernels.arranging import Copy, copy_columns, restore_rows
from gpu_regress.kernels.cells import CellLayout
from gpu_regress.kernels.effects import Values
from gpu_regress.kernels.packed import COUNTS, OBSERVATIONS, USED_ROWS, entry_at
from gpu_regress.kernels.parts import SPARE_VALUES
from gpu_regress.kernels.solve import (
    NON_FINITE,
    NOT_CONVERGED,
    OFFSET_ROUNDING,
    RESPONSE_SHARE,
    SPREAD_ROUNDING,
    TOO_FEW_ROWS,
    Solved,
)
from gpu_regress.models.effects.arrangement import arrange
from gpu_regress.models.effects.cells import Described, number_cells
from gpu_regress.models.effects.rank import Counted, count_for_clusters, rank_of_effects
from gpu_regress.models.effects.removal import Removal
from gpu_regress.models.factoring import factor, solve
from gpu_regress.models.model import Model, effect_variable
from gpu_regress.models.solution import Effects, Solution
from gpu_regress.models.steps import add_covariance, fail

# Iterating leaves more of an explained column behind than subtracting a mean does.
_ITERATED_ROUNDING = 1e-11
# A row is estimable if its cells' last column sums to less than this. The probe's error must too.
_ESTIMABLE, _PROBE_SHARE = 1e-7, 0.01
_LAST_BITS = 1e-15  # a remainder below this share of an effect is rounding


@dataclass(frozen=True)
class Removed:
    """What the effects leave of a design's columns, under its weights."""

    model: Model
    original: Design
    design: Design  # the residuals, which are NaN in the rows that are left out
    unconverged: Array
    removal: Removal
    copy: Copy
    by_row: Array  # the residuals' matrix

    def noise(self, rounding: np.ndarray | None = None) -> Array:
        """For `solve`: how much of each column may be left although the effects explain it."""
        backend = self.design.backend
        offset, spread, error = self.removal.offset, self.removal.spread, self.removal.error
        rounding = self.model.storage_rounding if rounding is None else rounding
        stored = backend.to_device(np.atleast_2d(rounding).max(axis=0))
        error = error + stored * backend.xp.hypot(spread, offset)
        if len(self.model.spec.absorb) > 1:
            error += _ITERATED_ROUNDING * spread
        error[:, -1] /= RESPONSE_SHARE  # `solve` shrinks a response's margin, but this is real
        return error + SPREAD_ROUNDING * spread + OFFSET_ROUNDING * offset


@dataclass(frozen=True)
class Absorbed:
    design: Design  # the residuals; for HC2 and HC3, with the side column "leverage"
    rank: Array  # of each group's dummies
    noise: Array  # for `solve`
    unconverged: Array
    total_norm: Array
    effects: Effects
    counted: Counted | None  # with clusters

    def keeping(self, terms: Sequence[int]) -> Effects:
        """The effects on only some of the terms."""
        return replace(self.effects, values=self.effects.values[:, [*terms, -2, -1]])

    def solve(self, factors: Array, n_terms: int, noise: Array) -> tuple[Solved, Array]:
        """Solve on the rows that the effects leave over. Also returns the room for `finish`."""
        backend, xp = self.design.backend, self.design.backend.xp
        counts = factors[:, :COUNTS].copy()
        for field in (USED_ROWS, OBSERVATIONS):
            factors[:, field] = xp.maximum(counts[:, field] - self.rank, 0.0)
        room = xp.empty(factors.shape)
        solved = solve(factors, n_terms, 0, backend, min_obs=0, noise=noise, originals=room)
        room[:, :COUNTS] = factors[:, :COUNTS] = counts
        return solved, room

    def complete(self, solution: Solution, min_obs: int) -> Solution:
        """Add the effects and their rank to a solution of what they leave, and fail bad fits."""
        solution.rank[:] += self.rank
        fail(solution, (solution.flags & NON_FINITE) != 0, NON_FINITE)
        fail(solution, solution.factors[:, OBSERVATIONS] < min_obs, TOO_FEW_ROWS)
        fail(solution, self.unconverged, NOT_CONVERGED)
        return replace(solution, effects=self.effects)

    def add_covariance(self, model: Model, design: Design, solution: Solution) -> Solution:
        """The errors that the model asks for. Clustered ones count rows and effects as fixest."""
        if design.n_terms == 0 and model.covariance.is_robust:  # there is no error to estimate
            xp, n_fits = design.backend.xp, len(solution)
            n_clusters = xp.full(n_fits, np.nan) if model.covariance.counts_clusters else None
            return replace(solution, meat=xp.empty((n_fits, 0, 0)), n_clusters=n_clusters)
        if self.counted is None:
            return add_covariance(model, design, solution)
        frequency, n_left_out, rank = self.counted
        counted = design.with_columns(design.columns._replace(frequency=frequency))
        n_obs = solution.factors[:, OBSERVATIONS] - n_left_out
        return add_covariance(model, counted, solution, (n_obs, solution.rank - self.rank + rank))


class Absorber:
    """Removes a batch's effects from any columns, under any weights.

    Unless it `keeps_order`, it may return each group's rows in another, with no side columns.
    """

    def __init__(self, model: Model, design: Design, keeps_order: bool = True) -> None:
        self.model, self.backend, self.offsets = model, design.backend, design.batch.offsets
        self.layout, self.described = number_cells(model, design)
        self.cells, self.n_cells = self.layout.cells, len(self.described.level)
        self._arranged = arrange(self.layout, self.offsets, self.n_cells, self.backend)
        is_moved = len(self._arranged.places) > 0
        self._restores, self._reorders = is_moved and keeps_order, is_moved and not keeps_order

    def remove(
        self, design: Design, groups: Array | None = None, start: Removed | None = None
    ) -> Removed:
        """Remove the effects from a design with one response, for the groups in a mask or for all.

        `start` is the last result for the same terms, which is used up.
        """
        backend, arranged, n_terms = self.backend, self._arranged, design.n_terms
        if start is None:
            data, copy, by_row = self._make_room(design.batch.n_rows, n_terms + 1)
        else:
            data, copy, by_row = start.removal.data, start.copy, start.by_row
        design.only(groups).launch(copy_columns, n_terms, design.block_rows, arranged.places, copy)
        last, probe = start.removal if start else None, groups is None and len(self.cells) > 2
        removal = Removal(arranged, data, copy.place_weight, groups, last, probe)
        removal.refine()
        if self._restores:
            edges = self.layout.edges
            backend.launch(restore_rows, len(edges) - 1, edges, arranged.places, copy, by_row)
        terms = [Column(by_row[:, at]) for at in range(n_terms)]
        columns = design.columns._replace(terms=terms, responses=by_row[:, -1])
        if self._reorders:
            weights, frequency = (
                None if each is None else self._as_returned(each)
                for each in (columns.weights, columns.frequency)
            )
            columns = Columns(terms, columns.responses, weights, frequency)
        left = design.with_columns(columns)
        return Removed(self.model, design, left, removal.unconverged, removal, copy, by_row)

    def _as_returned(self, per_row: Array) -> Array:
        if not self._reorders:
            return per_row
        moved = self.backend.xp.empty(len(per_row), per_row.dtype)
        moved[self._arranged.places] = per_row
        return moved

    def _make_room(self, n_rows: int, width: int) -> tuple[Values, Copy, Array]:
        xp, is_moved = self.backend.xp, len(self._arranged.places) > 0
        values, weight = xp.zeros(n_rows * width + SPARE_VALUES), xp.zeros(n_rows)
        columns = values[: n_rows * width].reshape(n_rows, width)
        place_weight = xp.zeros(n_rows) if is_moved or len(self.cells) > 1 else weight
        by_row = xp.empty_like(columns) if self._restores else columns
        copy = Copy(weight, place_weight, columns, self.backend.address(values))
        return Values(values, width), copy, by_row

    def conclude(self, removed: Removed, rounding: np.ndarray | None = None) -> Absorbed:
        """Count the effects, and list them for prediction. They were removed with no mask."""
        backend, design, removal = self.backend, removed.original, removed.removal
        columns, left, counted = design.columns, removed.design.columns, None
        layout = self.layout._replace(weight=removed.copy.row_weight)
        rank, effects = self._count_and_list(layout, removal)
        if self.model.covariance.needs_leverage:
            leverage = 1.0 / removal.cell_weight[layout.cells[0]]
            left = left._replace(side={"leverage": self._as_returned(leverage)})
        elif self.model.covariance.counts_clusters and design.n_terms:
            counted = count_for_clusters(
                layout, self.offsets, self.n_cells, columns.frequency, columns.clusters, backend
            )
        mean_only = columns._replace(terms=[Column()])
        if not all(summaries(backend, lambda part: bool(part.all()), layout.weight)):
            mean_only = Columns(mean_only.terms, columns.responses, layout.weight)
        about_mean = factor(design.with_columns(mean_only, n_terms=1, constant=1))
        return Absorbed(
            design.with_columns(left),
            rank,
            removed.noise(rounding),
            removed.unconverged,
            about_mean[:, entry_at(1, 1)].copy(),
            effects,
            counted,
        )

    def _count_and_list(self, layout: CellLayout, removal: Removal) -> tuple[Array, Effects]:
        """The rank of each group's dummies, and the effects of the cells that have some weight.

        Two effects cannot estimate a new row whose cells no rows join. More may fail in other
        ways too, which the removal's probe shows.
        """
        xp, weight, fitted = self.backend.xp, removal.cell_weight, removal.fitted
        used, described = weight > 0, self.described
        if len(self.cells) == 1:
            rank = rank_of_effects(layout, self.offsets, used, self.backend)
        else:
            cells, marks = self._arranged.original_cells(), xp.zeros(self.n_cells)
            described = Described(*(each[cells] for each in described))
            used[cells] = used.copy()
            rank = rank_of_effects(layout, self.offsets, used, self.backend, marks)
            if removal.probe:
                removal.refine_probe()
            fitted[:, -1] = _PROBE_SHARE * fitted[:, -1] + marks[cells]
        effects = Effects(*described, weight, fitted)
        if not bool(used.all()):
            effects = effects.mapped(itemgetter(xp.flatnonzero(weight > 0)))
        return rank, effects

    def rows_in_uniform_cells(self, usable: Array, marked: Array) -> Array:
        """The usable rows that are in some cell whose usable rows are all marked."""
        xp = self.backend.xp
        is_mixed, others = xp.zeros(self.n_cells, bool), xp.flatnonzero(usable & ~marked)
        for cells in self.cells:
            is_mixed[cells[others]] = True
        return usable & ~is_mixed[self.cells].all(axis=0)


def absorb_effects(model: Model, design: Design, rounding: np.ndarray | None = None) -> Absorbed:
    """Remove the effects from a design with one response. `rounding` is its columns' storage's."""
    absorber = Absorber(model, design, keeps_order=model.covariance.sorted_by is not None)
    return absorber.conclude(absorber.remove(design), rounding)


def remove_known_effects(
    design: Design, effects: Effects, model: Model
) -> tuple[Design, Array, Array]:
    """For rows to predict, with one response: what is left of their terms and response.

    Also returns the effects' part of each fitted value, and whether the fit can estimate it.
    """
    backend, piece, columns = design.backend, design.batch.whole, design.columns
    xp = backend.xp
    total = xp.zeros((design.batch.n_rows, effects.values.shape[1]))
    known, leverage = xp.ones(len(total), bool), xp.zeros(len(total))
    for at, levels in enumerate(model.effect_levels):
        rows = xp.flatnonzero(effects.effect == at)
        stored = effects.fit[rows] * len(levels) + effects.level[rows]
        order = xp.argsort(stored)
        level = piece.variables[effect_variable(at)]
        wanted = piece.group * len(levels) + xp.fmax(level, 0.0).astype(np.int64)
        if len(rows) == 0:
            known[:] = False
            break
        found = order[xp.minimum(xp.searchsorted(stored[order], wanted), len(rows) - 1)]
        known &= (stored[found] == wanted) & (level >= 0)
        total += effects.values[rows[found]]
        # With several effects this is only a lower bound, which sets the allowance for rounding.
        leverage = xp.maximum(leverage, 1.0 / effects.weight[rows[found]])
    terms = []
    for at, column in enumerate(columns.terms):
        rest = column.dense(xp) - total[:, at]
        terms.append(Column(xp.where(xp.abs(rest) <= _LAST_BITS * xp.abs(total[:, at]), 0.0, rest)))
    left = columns._replace(
        terms=terms, responses=columns.responses - total[:, -2], side={"leverage": leverage}
    )
    return design.with_columns(left), total[:, -2], known & (xp.abs(total[:, -1]) < _ESTIMABLE)
