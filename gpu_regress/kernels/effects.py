"""Removing fixed effects from columns without forming dummies.

A cell is one level of one effect in one group. `cells[effect, row]` numbers them so that a group
has cells `first_cell[effect, group]` to `first_cell[effect, group + 1]` of each effect.
"""

from typing import NamedTuple

from gpu_regress.kernels.language import (
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    any_lane,
    fma,
    kernel,
    sqrt,
    where,
)
from gpu_regress.kernels.packed import normalizer

# Shares of the residual's sum of squares that the effects could still explain.
CONVERGED = 1e-26
STALLED = 1e-22  # good enough once rounding stops the progress
EXPLAINED = 1e-30  # of the original sum of squares: nothing is left
MOST_ITERATIONS = 20_000


class Cells(NamedTuple):
    offsets: Ints  # of each group's rows
    cells: IntMatrix
    first_cell: IntMatrix
    weight: Floats  # of each row; 0 leaves it out
    cell_weight: Floats


@kernel
def weigh_cells(group: int, layout: Cells) -> None:
    """Fill in `cell_weight`, which starts at zero."""
    for effect in range(layout.cells.shape[0]):
        for row in range(layout.offsets[group], layout.offsets[group + 1]):
            layout.cell_weight[layout.cells[effect, row]] += layout.weight[row]


def find_root(parent: Ints, cell: int) -> int:
    while parent[cell] != cell:
        parent[cell] = parent[parent[cell]]
        cell = parent[cell]
    return cell


@kernel
def count_new_levels(group: int, layout: Cells, parent: Ints, rank: Ints) -> None:
    """The rank of a group's dummies: exact for one or two effects, an upper bound beyond.

    Each effect adds its levels in use, less the most sets that it forms with any earlier effect.
    """
    total = 0
    for effect in range(layout.cells.shape[0]):
        first, last = layout.first_cell[effect, group], layout.first_cell[effect, group + 1]
        redundant = 0
        for earlier in range(effect):
            for cell in range(first, last):
                parent[cell] = cell
            for cell in range(
                layout.first_cell[earlier, group], layout.first_cell[earlier, group + 1]
            ):
                parent[cell] = cell
            for row in range(layout.offsets[group], layout.offsets[group + 1]):
                if layout.weight[row] > 0.0:
                    a = find_root(parent, layout.cells[effect, row])
                    b = find_root(parent, layout.cells[earlier, row])
                    parent[min(a, b)] = max(a, b)  # so each root is a cell of the later effect
            sets = 0
            for cell in range(first, last):
                sets += 1 if parent[cell] == cell and layout.cell_weight[cell] > 0.0 else 0
            redundant = max(redundant, sets)
        total -= redundant
        for cell in range(first, last):
            total += 1 if layout.cell_weight[cell] > 0.0 else 0
    rank[group] = total


def sum_over_effects(layout: Cells, row: int, per_cell: LaneMatrix, panel: int) -> Lanes:
    total = 0.0
    for effect in range(layout.cells.shape[0]):
        total += per_cell[panel, layout.cells[effect, row]]
    return total


@kernel
def remove_effects(
    item: int,
    layout: Cells,
    values: LaneMatrix,
    effects: LaneMatrix,
    gradient: LaneMatrix,
    direction: LaneMatrix,
    offset_size: LaneMatrix,
    spread: LaneMatrix,
) -> None:
    """Replace `values[panel, row]` by its residual on the effects, a column in each lane.

    This is conjugate gradients with the cells' weights as the preconditioner, so one effect takes
    one step. The per-cell arrays start at zero. `offset_size` and `spread` get the norms of the
    column's offset and of the rest; the spread is negative if the iterations ran out.
    """
    group, panel = item // values.shape[0], item % values.shape[0]
    start, stop = layout.offsets[group], layout.offsets[group + 1]
    heaviest = total_weight = shift = largest = 0.0
    for row in range(start, stop):
        total_weight += layout.weight[row]
        if layout.weight[row] > heaviest:
            heaviest, shift = layout.weight[row], values[panel, row]
    for row in range(start, stop):
        values[panel, row] = values[panel, row] - shift if layout.weight[row] > 0.0 else 0.0
        largest = max(largest, abs(values[panel, row]))
    scale = normalizer(largest * sqrt(heaviest))
    for row in range(start, stop):
        values[panel, row] *= scale

    step = original = previous = 0.0
    active = True
    iteration = 0
    while True:
        squares = explainable = curvature = 0.0
        for row in range(start, stop):
            moved = sum_over_effects(layout, row, direction, panel)
            residual = values[panel, row] = fma(-step, moved, values[panel, row])
            weighted = residual * layout.weight[row]
            squares = fma(weighted, residual, squares)
            for effect in range(layout.cells.shape[0]):
                gradient[panel, layout.cells[effect, row]] += weighted
        for effect in range(layout.cells.shape[0]):
            for cell in range(
                layout.first_cell[effect, group], layout.first_cell[effect, group + 1]
            ):
                effects[panel, cell] = fma(step, direction[panel, cell], effects[panel, cell])
                if layout.cell_weight[cell] > 0.0:
                    mean = gradient[panel, cell] / layout.cell_weight[cell]
                    explainable = fma(mean, gradient[panel, cell], explainable)
                    gradient[panel, cell] = mean
        original = squares if iteration == 0 else original
        target = where(explainable > previous, STALLED, CONVERGED) * squares
        active &= (explainable > target) & (squares > EXPLAINED * original)
        if iteration == MOST_ITERATIONS or not any_lane(active):
            break
        memory = where(previous > 0.0, explainable / previous, 0.0)
        for effect in range(layout.cells.shape[0]):
            for cell in range(
                layout.first_cell[effect, group], layout.first_cell[effect, group + 1]
            ):
                onward = fma(memory, direction[panel, cell], gradient[panel, cell])
                direction[panel, cell], gradient[panel, cell] = where(active, onward, 0.0), 0.0
        for row in range(start, stop):
            moved = sum_over_effects(layout, row, direction, panel)
            curvature = fma(moved * layout.weight[row], moved, curvature)
        step = where(active, explainable / curvature, 0.0)
        previous = explainable
        iteration += 1

    per_scale = 1.0 / scale
    for row in range(start, stop):
        values[panel, row] *= per_scale
    for effect in range(layout.cells.shape[0]):
        for cell in range(layout.first_cell[effect, group], layout.first_cell[effect, group + 1]):
            effects[panel, cell] = fma(
                effects[panel, cell], per_scale, shift if effect == 0 else 0.0
            )
    offset_size[panel, group] = abs(shift) * sqrt(total_weight)
    spread[panel, group] = where(active, -1.0, sqrt(original) * per_scale)
