"""Least squares with fixed effects: remove them from every column, then fit what is left."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Columns, Design
from gpu_regress.data.folding import padded
from gpu_regress.data.table import Column
from gpu_regress.kernels import effects as steps
from gpu_regress.kernels.cells import CellLayout
from gpu_regress.kernels.effects import Work, copy_columns, remove_effects, weigh_cells
from gpu_regress.kernels.packed import entry_at
from gpu_regress.kernels.solve import OFFSET_ROUNDING, RESPONSE_SHARE, SPREAD_ROUNDING
from gpu_regress.models.cells import Route, Sharing, number_cells, share_out
from gpu_regress.models.effect_rank import Counted, count_for_clusters, rank_of_effects
from gpu_regress.models.factoring import factor
from gpu_regress.models.model import Model, effect_variable
from gpu_regress.models.solution import Effects
from gpu_regress.spec import Use

# Iterating leaves more of an explained column behind than subtracting a mean does.
_ITERATED_ROUNDING = 1e-11
_LAST_BITS = 1e-15  # a remainder below this share of an effect is rounding
_GOLDEN_RATIO = 0.6180339887498949
# A launch cannot be interrupted, so it takes the turns of about this many rows and panels.
_WORK_PER_LAUNCH, _LEAST_TURNS = 2**27, 128


@dataclass(frozen=True)
class Absorbed:
    design: Design  # the residuals; for HC2 and HC3, with the side column "leverage"
    rank: Array  # of each group's dummies
    noise: Array  # for `solve`
    unconverged: Array
    total_norm: Array
    effects: Effects
    counted: Counted | None  # with clusters


def absorb_effects(model: Model, design: Design) -> Absorbed:
    """Remove the effects from a design with one response."""
    backend, columns, offsets = design.backend, design.columns, design.batch.offsets
    xp, width, is_iterated = backend.xp, design.n_terms + 1, len(model.spec.absorb) > 1
    layout, (group, effect, level) = number_cells(model, design)
    n_cells = len(level)

    # To tell which new rows are estimable, fit one more column: each row's sum of made-up effects.
    # The fitted effects differ from those by a vector that sums to zero in every estimable row.
    arbitrary = (
        xp.sin((level + 2.0) ** 1.5 + effect * _GOLDEN_RATIO) if is_iterated else xp.empty(0)
    )
    values = _zeros(design.batch.n_rows, padded(width + is_iterated, backend), backend)
    design.launch(copy_columns, design.n_terms, design.block_rows, layout, arbitrary, values)
    cell_weight, fitted, facts = _remove(
        share_out(layout, offsets, n_cells, backend), values, n_cells, backend
    )
    fitted = fitted[:, : width + is_iterated]
    blind = fitted[:, width] - arbitrary if is_iterated else xp.zeros(n_cells)

    terms = [Column(values[:, at]) for at in range(design.n_terms)]
    left = columns._replace(terms=terms, responses=values[:, design.n_terms])
    counted = None
    if model.covariance.needs_leverage:
        left = left._replace(side={"leverage": 1.0 / cell_weight[layout.cells[0]]})
    elif model.covariance.counts_clusters:
        counted = count_for_clusters(
            layout, offsets, n_cells, columns.frequency, columns.side[Use.CLUSTER], backend
        )
    mean_only = columns._replace(terms=[Column()])
    if not bool(layout.weight.all()):
        mean_only = Columns(mean_only.terms, columns.responses, layout.weight)
    total_norm = factor(design.with_columns(mean_only, n_terms=1, constant=1))[:, entry_at(1, 1)]
    per_cell = xp.concatenate([fitted[:, :width], blind[:, None]], axis=1)
    effects, used = Effects(group, effect, level, cell_weight, per_cell), cell_weight > 0
    if not bool(used.all()):
        effects = Effects(*(array[used] for array in vars(effects).values()))
    return Absorbed(
        design.with_columns(left),
        rank_of_effects(layout, offsets, n_cells, backend),
        _noise(model, facts[:, :, :width], backend),
        xp.any(facts[:, steps.ACTIVE] > 0, axis=1),
        total_norm.copy(),
        effects,
        counted,
    )


def _noise(model: Model, facts: Array, backend: Backend) -> Array:
    """How much of each column may be left although the effects explain it."""
    offset, spread = facts[:, steps.OFFSET], facts[:, steps.SPREAD]
    stored = backend.to_device(model.storage_rounding.max(axis=0))
    error = stored * backend.xp.hypot(spread, offset)
    if len(model.spec.absorb) > 1:
        error += _ITERATED_ROUNDING * spread
    error[:, -1] /= RESPONSE_SHARE  # `solve` shrinks a response's margin, but this error is real
    return error + SPREAD_ROUNDING * spread + OFFSET_ROUNDING * offset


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
