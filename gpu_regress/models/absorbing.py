"""Least squares with fixed effects: remove them from every column, then fit what is left."""

from dataclasses import dataclass

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.codes import encode
from gpu_regress.data.design import Columns, Design
from gpu_regress.data.sorting import count_rows
from gpu_regress.data.table import Column
from gpu_regress.kernels.effects import Cells, count_new_levels, remove_effects, weigh_cells
from gpu_regress.kernels.packed import entry_at
from gpu_regress.kernels.solve import OFFSET_ROUNDING, SPREAD_ROUNDING
from gpu_regress.models.factoring import factor
from gpu_regress.models.model import Model, effect_variable
from gpu_regress.models.solution import Effects

# Iterating leaves more of an explained column behind than subtracting a mean does.
_ITERATED_ROUNDING = 1e-11
_GOLDEN_RATIO = 0.6180339887498949


@dataclass(frozen=True)
class Absorbed:
    design: Design  # the residuals; with one effect, its extra column is 1 / the level's weight
    rank: Array  # of each group's dummies
    noise: Array  # for `solve`
    unconverged: Array
    total_norm: Array
    effects: Effects


def absorb_effects(model: Model, design: Design) -> Absorbed:
    """Remove the effects from a design with one response."""
    backend, columns = design.backend, design.columns
    xp, n_effects, n_groups = backend.xp, len(model.spec.absorb), design.batch.n_groups
    arrays = [*(column.dense(xp) for column in columns.terms), columns.responses]
    weight, frequency = _row_weights(columns, backend)
    layout, group, effect, level = _number_cells(model, design, weight)
    backend.launch(weigh_cells, n_groups, layout)
    rank = xp.empty(n_groups, np.int64)
    backend.launch(count_new_levels, n_groups, layout, xp.empty(len(level), np.int64), rank)

    # Effects fitted to a sum of arbitrary effects miss them by a vector that no fitted row sees.
    arbitrary = xp.sin((level + 1.0) ** 1.5 + effect * _GOLDEN_RATIO)
    probes = [arbitrary[layout.cells].sum(axis=0)] if n_effects > 1 else []
    residuals, fitted, offset, spread = _remove(layout, [*arrays, *probes], backend)
    if not bool(xp.isfinite(spread + offset).all()):  # infinity less infinity is no missing value
        residuals = [xp.where(xp.isnan(values), np.inf, values) for values in residuals]
    blind = fitted.pop() - arbitrary if probes else xp.zeros(len(level))
    width = len(arrays)
    rounding = _ITERATED_ROUNDING if probes else SPREAD_ROUNDING
    noise = rounding * xp.abs(spread[:, :width]) + OFFSET_ROUNDING * offset[:, :width]
    noise += backend.to_device(model.storage_rounding.max(axis=0)) * (spread + offset)[:, :width]

    extra = columns.extra
    if model.spec.cov in ("HC2", "HC3"):
        extra = 1.0 / layout.cell_weight[layout.cells[0]]
    terms = [Column(values) for values in residuals[: width - 1]]
    left = Columns(terms, residuals[width - 1], columns.weights, frequency, extra)
    mean_only = left._replace(terms=[Column()], responses=columns.responses)
    total_norm = factor(design.with_columns(mean_only, n_terms=1, constant=1))[:, entry_at(1, 1)]
    used = layout.cell_weight > 0
    effects = Effects(group, effect, level, layout.cell_weight, xp.stack([*fitted, blind], axis=1))
    return Absorbed(
        design.with_columns(left),
        rank,
        noise,
        (spread < 0).any(axis=1),
        total_norm.copy(),
        Effects(*(array[used] for array in vars(effects).values())),
    )


def _row_weights(columns: Columns, backend: Backend) -> tuple[Array, Array]:
    """Each row's whole weight, and frequencies that leave out the same rows."""
    xp = backend.xp
    weight = xp.ones(len(columns.responses))
    for factor_of_weight in (columns.weights, columns.frequency):
        if factor_of_weight is not None:
            weight *= factor_of_weight
    usable = columns.usable()
    if bool(usable.all()):
        return weight, columns.frequency
    frequency = 1.0 if columns.frequency is None else columns.frequency
    return xp.where(usable, weight, 0.0), xp.where(usable, frequency, 0.0)


def _number_cells(model: Model, design: Design, weight: Array) -> tuple[Cells, Array, Array, Array]:
    """The layout, and each cell's group, effect and level."""
    backend, piece = design.backend, design.batch.whole
    xp, n_groups = backend.xp, design.batch.n_groups
    cells, firsts, described, count = [], [], [], 0
    for at, levels in enumerate(model.effect_levels):
        size = max(len(levels), 1)
        level = xp.fmax(piece.variables[effect_variable(at)], 0.0).astype(np.int64)
        codes = encode("", piece.group * size + level, backend)
        present = count_rows(codes, backend) > 0
        cells.append((xp.cumsum(present) + (count - 1))[codes.from_zero()])
        pairs = xp.empty(int(present.sum()), np.int64)
        pairs[cells[-1] - count] = piece.group * size + level
        firsts.append(count + xp.searchsorted(pairs, xp.arange(n_groups + 1) * size))
        described.append((pairs // size, xp.full(len(pairs), at), pairs % size))
        count += len(pairs)
    layout = Cells(design.batch.offsets, xp.stack(cells), xp.stack(firsts), weight, xp.zeros(count))
    group, effect, level = map(xp.concatenate, zip(*described, strict=True))
    return layout, group, effect, level


def _remove(
    layout: Cells, arrays: list[Array], backend: Backend
) -> tuple[list[Array], list[Array], Array, Array]:
    """Each array's residuals and effects, then matrices of each group's offsets and spreads."""
    xp, lanes, n_groups = backend.xp, backend.lanes, len(layout.offsets) - 1
    places = [(at // lanes, slice(None), at % lanes) for at in range(len(arrays))]
    n_panels = places[-1][0] + 1
    values = xp.zeros((n_panels, len(layout.weight), lanes))
    for place, array in zip(places, arrays, strict=True):
        values[place] = array
    per_cell = xp.zeros((3, n_panels, len(layout.cell_weight), lanes))
    per_group = xp.empty((2, n_panels, n_groups, lanes))
    backend.launch(remove_effects, n_groups * n_panels, layout, values, *per_cell, *per_group)
    offset, spread = per_group.transpose(0, 2, 1, 3).reshape(2, n_groups, -1)
    return [values[at] for at in places], [per_cell[0][at] for at in places], offset, spread


def remove_known_effects(
    design: Design, effects: Effects, model: Model
) -> tuple[Design, Array, Array]:
    """For rows to predict, with one response: what is left of their terms and response.

    Also returns the effects' part of each fitted value, and whether the fit can estimate it.
    """
    backend, piece, columns = design.backend, design.batch.whole, design.columns
    xp = backend.xp
    total = xp.zeros((design.batch.n_rows, effects.values.shape[1]))
    known, extra = xp.ones(len(total), bool), None
    for at, levels in enumerate(model.effect_levels):
        rows = xp.flatnonzero(effects.effect == at)
        stored = effects.fit[rows] * len(levels) + effects.level[rows]
        order = xp.argsort(stored)
        level = piece.variables[effect_variable(at)]
        wanted = piece.group * len(levels) + xp.fmax(level, 0.0).astype(np.int64)
        if len(rows) == 0:
            known[:], extra = False, xp.zeros(len(total))
            break
        found = order[xp.minimum(xp.searchsorted(stored[order], wanted), len(rows) - 1)]
        known &= (stored[found] == wanted) & (level >= 0)
        total += effects.values[rows[found]]
        extra = 1.0 / effects.weight[rows[found]] if at == 0 else extra
    terms = [Column(column.dense(xp) - total[:, at]) for at, column in enumerate(columns.terms)]
    left = columns._replace(terms=terms, responses=columns.responses - total[:, -2], extra=extra)
    return design.with_columns(left), total[:, -2], known & (xp.abs(total[:, -1]) < 1e-7)
