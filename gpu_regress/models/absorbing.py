"""Least squares with fixed effects: remove them from every column, then fit what is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Columns, Design
from gpu_regress.data.folding import padded
from gpu_regress.data.table import Column
from gpu_regress.kernels import effects as steps
from gpu_regress.kernels.cells import CellLayout
from gpu_regress.kernels.effects import Work, copy_columns, remove_effects, weigh_cells
from gpu_regress.kernels.packed import COUNTS, OBSERVATIONS, USED_ROWS, entry_at
from gpu_regress.kernels.solve import (
    NON_FINITE,
    NOT_CONVERGED,
    OFFSET_ROUNDING,
    RESPONSE_SHARE,
    SPREAD_ROUNDING,
    TOO_FEW_ROWS,
    Solved,
)
from gpu_regress.models.cells import Route, Sharing, number_cells, share_out
from gpu_regress.models.effect_rank import Counted, count_for_clusters, rank_of_effects
from gpu_regress.models.factoring import factor, solve
from gpu_regress.models.model import Model, effect_variable
from gpu_regress.models.solution import Effects, Solution
from gpu_regress.models.steps import add_covariance, fail
from gpu_regress.spec import Use

# Iterating leaves more of an explained column behind than subtracting a mean does.
_ITERATED_ROUNDING = 1e-11
_LAST_BITS = 1e-15  # a remainder below this share of an effect is rounding
_GOLDEN_RATIO = 0.6180339887498949
# A launch cannot be interrupted, so it takes the turns of about this many rows and panels.
_WORK_PER_LAUNCH, _LEAST_TURNS = 2**27, 128


@dataclass(frozen=True)
class Removed:
    """What the effects leave of a design's columns, under its weights."""

    model: Model
    original: Design
    design: Design  # the residuals, which are NaN in the rows that are left out
    unconverged: Array
    layout: CellLayout
    cell_weight: Array
    fitted: Array  # [cell, column]
    facts: Array

    def noise(self, rounding: np.ndarray | None = None) -> Array:
        """For `solve`: how much of each column may be left although the effects explain it."""
        backend = self.design.backend
        offset, spread = self.facts[:, steps.OFFSET], self.facts[:, steps.SPREAD]
        rounding = self.model.storage_rounding if rounding is None else rounding
        stored = backend.to_device(np.atleast_2d(rounding).max(axis=0))
        error = stored * backend.xp.hypot(spread, offset)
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
        if self.counted is None:
            return add_covariance(model, design, solution)
        frequency, n_left_out, rank = self.counted
        counted = design.with_columns(design.columns._replace(frequency=frequency))
        n_obs = solution.factors[:, OBSERVATIONS] - n_left_out
        return add_covariance(model, counted, solution, (n_obs, solution.rank - self.rank + rank))


class Absorber:
    """Removes a batch's effects from any columns, under any weights."""

    def __init__(self, model: Model, design: Design) -> None:
        self.model, self.backend, self.offsets = model, design.backend, design.batch.offsets
        self.layout, self.described = number_cells(model, design)
        self.cells, self.n_cells = self.layout.cells, len(self.described.level)

    def remove(
        self,
        design: Design,
        groups: Array | None = None,
        start: Removed | None = None,
        tolerance: float = 0.0,
    ) -> Removed:
        """Remove the effects from a design with one response, for at least the groups in a mask."""
        backend, xp, layout = self.backend, self.backend.xp, self.layout
        width, is_iterated = design.n_terms + 1, len(self.cells) > 1
        values = _zeros(design.batch.n_rows, padded(width + is_iterated, backend), backend)
        design.launch(
            copy_columns, design.n_terms, design.block_rows, layout, self._made_up, values
        )
        sharing = share_out(layout, self.offsets, self.n_cells, backend)
        cell_weight, fitted, facts = _remove(sharing, values, self.n_cells, backend)
        terms = [Column(values[:, at]) for at in range(design.n_terms)]
        left = design.columns._replace(terms=terms, responses=values[:, design.n_terms])
        unconverged = xp.any(facts[:, steps.ACTIVE] > 0, axis=1)
        arrays = (cell_weight, fitted, facts[:, :, :width])
        return Removed(self.model, design, design.with_columns(left), unconverged, layout, *arrays)

    @cached_property
    def _made_up(self) -> Array:
        """To tell which new rows are estimable, one more column is fitted: their sum in each row.

        The fitted effects differ from these by a vector that sums to zero in every estimable row.
        """
        xp, (_, effect, level) = self.backend.xp, self.described
        if len(self.cells) == 1:
            return xp.empty(0)
        return xp.sin((level + 2.0) ** 1.5 + effect * _GOLDEN_RATIO)

    def conclude(self, removed: Removed, rounding: np.ndarray | None = None) -> Absorbed:
        """Count the effects, and list them for prediction."""
        backend, xp, layout, design = (
            self.backend,
            self.backend.xp,
            removed.layout,
            removed.original,
        )
        columns, left, width = design.columns, removed.design.columns, design.n_terms + 1
        cell_weight, fitted, counted = removed.cell_weight, removed.fitted, None
        blind = fitted[:, width] - self._made_up if len(self.cells) > 1 else xp.zeros(self.n_cells)
        if self.model.covariance.needs_leverage:
            left = left._replace(side={"leverage": 1.0 / cell_weight[layout.cells[0]]})
        elif self.model.covariance.counts_clusters:
            clusters = columns.side[Use.CLUSTER]
            counted = count_for_clusters(
                layout, self.offsets, self.n_cells, columns.frequency, clusters, backend
            )
        mean_only = columns._replace(terms=[Column()])
        if not bool(layout.weight.all()):
            mean_only = Columns(mean_only.terms, columns.responses, layout.weight)
        about_mean = factor(design.with_columns(mean_only, n_terms=1, constant=1))
        per_cell = xp.concatenate([fitted[:, :width], blind[:, None]], axis=1)
        effects, used = Effects(*self.described, cell_weight, per_cell), cell_weight > 0
        if not bool(used.all()):
            effects = effects.mapped(lambda array: array[used])
        return Absorbed(
            design.with_columns(left),
            rank_of_effects(layout, self.offsets, self.n_cells, backend),
            removed.noise(rounding),
            removed.unconverged,
            about_mean[:, entry_at(1, 1)].copy(),
            effects,
            counted,
        )

    def rows_in_uniform_cells(self, usable: Array, marked: Array) -> Array:
        """The usable rows that are in some cell whose usable rows are all marked."""
        xp = self.backend.xp
        is_mixed, others = xp.zeros(self.n_cells, bool), xp.flatnonzero(usable & ~marked)
        for cells in self.cells:
            is_mixed[cells[others]] = True
        return usable & ~is_mixed[self.cells].all(axis=0)


def absorb_effects(model: Model, design: Design, rounding: np.ndarray | None = None) -> Absorbed:
    """Remove the effects from a design with one response. `rounding` is its columns' storage's."""
    absorber = Absorber(model, design)
    return absorber.conclude(absorber.remove(design), rounding)


def _zeros(n_rows: int, width: int, backend: Backend) -> Array:
    """A matrix in which no item's lanes straddle two cache lines."""
    flat = backend.xp.zeros(n_rows * width + backend.lanes)
    skipped = -backend.address(flat) // flat.itemsize % backend.lanes
    return flat[skipped : skipped + n_rows * width].reshape(n_rows, width)


def _remove(
    sharing: Sharing, values: Array, n_cells: int, backend: Backend
) -> tuple[Array, Array, Array]:
    """Leave the residuals in `values`.

    Returns the cells' weights, their effects on each column, and `facts[group, field, column]`.
    """
    xp, lanes, layout, width = backend.xp, backend.lanes, sharing.layout, values.shape[1]
    n_parts, n_panels = len(layout.owner), width // lanes

    def in_panels(n_rows: int, n_columns: int = n_panels) -> Array:
        return _zeros(n_rows, n_columns * lanes, backend).reshape(n_rows, n_columns, lanes)

    slot_weight = in_panels(sharing.n_slots, 1)
    for route in sharing.routes:
        backend.launch(weigh_cells, len(route.parts.chosen), layout, route.parts, slot_weight)
        route.over_slots.apply(slot_weight)
    cell_weight = slot_weight[:n_cells, 0, 0].copy()
    del slot_weight
    work = Work(
        cell_weight,
        values.reshape(len(values), n_panels, lanes),
        effects=in_panels(n_cells),
        direction=in_panels(n_cells),
        gradient=in_panels(sharing.n_slots),
        sums=in_panels(n_parts, steps.N_SUMS * n_panels),
        facts=in_panels(n_parts, steps.N_FACTS * n_panels),
        finished=xp.zeros((n_parts, n_panels), np.int64),
    )
    for route in sharing.routes:
        (_iterate_in_parts if route.is_split else _iterate_whole)(layout, route, work, backend)
    facts = work.facts.reshape(n_parts, steps.N_FACTS, width)
    if n_parts >= len(sharing.first_part):
        facts = facts[sharing.first_part[:-1]]
    return cell_weight, work.effects.reshape(n_cells, width), facts


def _iterate_whole(layout: CellLayout, route: Route, work: Work, backend: Backend) -> None:
    n_rows, n_panels = work.values.shape[:2]
    n_items = len(route.parts.chosen) * n_panels
    turn, n_turns = 0, max(_WORK_PER_LAUNCH // max(n_rows * n_panels, 1), _LEAST_TURNS)
    while turn == 0 or not bool(work.finished[route.parts.chosen].all()):
        backend.launch(remove_effects, n_items, layout, route.parts, work, turn, n_turns)
        turn += n_turns


def _iterate_in_parts(layout: CellLayout, route: Route, work: Work, backend: Backend) -> None:
    n_panels = work.values.shape[1]
    n_items = len(route.parts.chosen) * n_panels
    for turn in count():
        backend.launch(remove_effects, n_items, layout, route.parts, work, turn, 1)
        stage = steps.stage_of(turn)
        if stage == steps.MOVE:
            route.over_slots.apply(work.gradient)
        elif stage in (steps.MEASURE, steps.AVERAGE, steps.BEND):
            route.over_parts.apply(work.sums, steps.N_MINIMA * n_panels)
        elif stage == steps.AIM and bool(work.finished[route.parts.chosen].all()):
            return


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
        leverage = 1.0 / effects.weight[rows[found]] if at == 0 else leverage
    terms = []
    for at, column in enumerate(columns.terms):
        rest = column.dense(xp) - total[:, at]
        terms.append(Column(xp.where(xp.abs(rest) <= _LAST_BITS * xp.abs(total[:, at]), 0.0, rest)))
    left = columns._replace(
        terms=terms, responses=columns.responses - total[:, -2], side={"leverage": leverage}
    )
    return design.with_columns(left), total[:, -2], known & (xp.abs(total[:, -1]) < 1e-7)
