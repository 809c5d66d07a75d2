"""Removing fixed effects from columns without forming dummies.

This is conjugate gradients with the cells' weights as the preconditioner, so one effect takes one
step. An item is a part of a group's rows and cells, with a panel of columns, one in each lane. The
work goes in turns. A group of one part can take many at once; between the turns of a longer one,
the host adds up what its parts found.
"""

from typing import Annotated, NamedTuple

import numpy as np

from gpu_regress.kernels.cells import CellLayout, example_cells
from gpu_regress.kernels.examples import Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    any_lane,
    checked_on,
    fma,
    in_step,
    isnan,
    kernel,
    sqrt,
    where,
)
from gpu_regress.kernels.packed import normalizer
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIRST_ROW,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    ROW_COUNT,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    read_block,
)

# Shares of the residual's sum of squares that the effects could still explain.
CONVERGED = 1e-26
STALLED = 1e-22  # good enough once rounding stops the progress
EXPLAINED = 1e-30  # of the original sum of squares: nothing is left
MOST_ITERATIONS = 20_000

# After the first two turns, each iteration takes the other four.
MEASURE, CENTRE, MOVE, AVERAGE, AIM, BEND = range(6)
TURNS_PER_ITERATION = 4

# What a part finds. Its group's total is read from the group's first part. Minima come first.
LEAST, MINUS_MOST, MINUS_HEAVIEST, WEIGHT, SQUARES, EXPLAINABLE, CURVATURE = range(7)
N_MINIMA, N_SUMS = 3, 7
# What each part remembers, the same as the others of its group. OFFSET and SPREAD are the norms of
# what the shift took and of the rest; in the end, ACTIVE says that the iterations ran out.
SHIFT, SCALE, OFFSET, SPREAD, STEP, ORIGINAL, PREVIOUS, ACTIVE = range(8)
N_FACTS = 8


class Parts(NamedTuple):
    """The tiles of a `CellLayout`, as parts of their groups."""

    chosen: Ints  # those to work on
    first_part: Ints  # of each group, then the count
    slots: IntMatrix  # [effect, row]: where the row's part keeps its share of the cell's sum


class Work(NamedTuple):
    """Everything but `values` and `cell_weight` starts at zero."""

    cell_weight: Floats
    values: LaneMatrix  # [row, panel]: the columns, which become their residuals
    effects: LaneMatrix  # [cell, panel]
    direction: LaneMatrix
    gradient: LaneMatrix  # the cells, then any other slots
    sums: LaneMatrix  # [part, field * panels + panel]
    facts: LaneMatrix
    finished: IntMatrix  # [part, panel]


def _example(problem: Problem) -> Example:
    example, n_groups = example_cells(problem), len(problem.edges) - 1
    n_rows, n_cells = problem.edges[-1], len(example["cell_weight"])
    return (
        problem.rows()
        | example
        | {
            "chosen": np.arange(n_groups)[::-1],
            "first_part": np.arange(n_groups + 1),
            "slots": example["cells"],
            "values": problem.random.normal(2, size=(n_rows, 2)),
            **{name: np.zeros((n_cells, 2)) for name in ("effects", "direction", "gradient")},
            "slot_weight": np.zeros((n_cells, 1)),
            "sums": np.zeros((n_groups, 2 * N_SUMS)),
            "facts": np.zeros((n_groups, 2 * N_FACTS)),
            "finished": np.zeros((n_groups, 2)),
            "first_turn": 0,
            "n_turns": 50,
            "arbitrary": problem.random.normal(size=n_cells),
            "copy": np.zeros((n_rows, problem.terms + 2)),
        }
    )


@checked_on(_example)
@in_step
@kernel
def copy_columns(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    layout: CellLayout,
    arbitrary: Floats,
    copy: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weights: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
) -> None:
    """Fill in each row's weight, terms and response, and its total of any `arbitrary` effects."""
    longest = open_tiles(item, rows, cursor)
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weights)
        for i in range(min(n, height)):
            whole = weights[PRECISION, i] * weights[FREQUENCY, i] if rows.weighted else 1.0
            weights[ROOT_WEIGHT, i] = where(weights[ROOT_WEIGHT, i] > 0.0, whole, 0.0)
        for lane in range(LANES):
            for i in range(min(cursor[ROW_COUNT, lane] - done, height)):
                row = cursor[FIRST_ROW, lane] + done + i
                layout.weight[row] = weights[ROOT_WEIGHT, i, lane]
                for j in range(terms + 1):
                    copy[row, j] = block[j, i, lane]
                if arbitrary.shape[0] > 0:
                    total = 0.0
                    for effect in range(layout.cells.shape[0]):
                        total += arbitrary[layout.cells[effect, row]]
                    copy[row, terms + 1] = total
        done += height


@checked_on(_example)
@kernel
def weigh_cells(item: int, layout: CellLayout, parts: Parts, slot_weight: LaneMatrix) -> None:
    """Add each row's weight to its slots. A slot has a cache line, so no two threads share one."""
    part = parts.chosen[item]
    for row in range(layout.edges[part], layout.edges[part + 1]):
        for effect in range(layout.cells.shape[0]):
            slot_weight[parts.slots[effect, row], 0] += layout.weight[row]


def at(work: Work, field: int, panel: int) -> int:
    return field * work.values.shape[1] + panel


def total_of(
    layout: CellLayout, parts: Parts, work: Work, part: int, field: int, panel: int
) -> Lanes:
    return work.sums[parts.first_part[layout.owner[part]], at(work, field, panel)]


def cell_edge(layout: CellLayout, parts: Parts, part: int, effect: int, past: int) -> int:
    """Where the part's share of an effect's cells starts or, if `past` is 1, stops."""
    group = layout.owner[part]
    first, count = parts.first_part[group], parts.first_part[group + 1] - parts.first_part[group]
    if count == 1:
        return layout.first_cell[effect, group + past]
    start, stop = layout.first_cell[effect, group], layout.first_cell[effect, group + 1]
    return start + (stop - start) * (part + past - first) // count


def own_cell(layout: CellLayout, work: Work, row: int) -> int:
    """A cell that the row has to itself, and whose effect therefore fits it exactly; or -1."""
    for effect in range(layout.cells.shape[0]):
        if work.cell_weight[layout.cells[effect, row]] == layout.weight[row]:
            return layout.cells[effect, row]
    return -1


def measure(layout: CellLayout, work: Work, part: int, panel: int) -> None:
    """Find the range and weights of the rows, but for those that have a cell to themselves."""
    least = minus_most = INFINITY
    heaviest = weight = 0.0
    for row in range(layout.edges[part], layout.edges[part + 1]):
        if layout.weight[row] > 0.0 and own_cell(layout, work, row) < 0:
            least = min(least, work.values[row, panel])
            minus_most = min(minus_most, -work.values[row, panel])
            heaviest = max(heaviest, layout.weight[row])
            weight += layout.weight[row]
    work.sums[part, at(work, LEAST, panel)] = least
    work.sums[part, at(work, MINUS_MOST, panel)] = minus_most
    work.sums[part, at(work, MINUS_HEAVIEST, panel)] = -heaviest
    work.sums[part, at(work, WEIGHT, panel)] = weight


def centre(layout: CellLayout, parts: Parts, work: Work, part: int, panel: int) -> None:
    """Shift and scale the values. That of a row with its own cell moves into the cell's effect.

    The shift is the point of the range that is nearest 0, which no outlier can drag away.
    """
    weight = total_of(layout, parts, work, part, WEIGHT, panel)
    least = where(weight > 0.0, total_of(layout, parts, work, part, LEAST, panel), 0.0)
    most = where(weight > 0.0, -total_of(layout, parts, work, part, MINUS_MOST, panel), 0.0)
    shift = min(max(least, 0.0), most)
    largest = max(most - shift, shift - least)
    heaviest = -total_of(layout, parts, work, part, MINUS_HEAVIEST, panel)
    scale = where(largest > 0.0, normalizer(largest * sqrt(heaviest)), 1.0)
    for row in range(layout.edges[part], layout.edges[part + 1]):
        value = work.values[row, panel] - shift if layout.weight[row] > 0.0 else 0.0
        cell = own_cell(layout, work, row) if layout.weight[row] > 0.0 else -1
        if cell >= 0:
            work.effects[cell, panel] = value
            value -= value  # an infinity must still spoil the fit
        work.values[row, panel] = value * scale
    work.facts[part, at(work, SHIFT, panel)] = shift
    work.facts[part, at(work, SCALE, panel)] = scale
    work.facts[part, at(work, OFFSET, panel)] = abs(shift) * sqrt(weight)


def sum_over_effects(layout: CellLayout, row: int, per_cell: LaneMatrix, panel: int) -> Lanes:
    total = 0.0
    for effect in range(layout.cells.shape[0]):
        total += per_cell[layout.cells[effect, row], panel]
    return total


def move(layout: CellLayout, parts: Parts, work: Work, part: int, panel: int) -> None:
    """Step along the direction, and add the weighted residuals to their slots."""
    active = work.facts[part, at(work, ACTIVE, panel)] > 0.0
    curvature = total_of(layout, parts, work, part, CURVATURE, panel)
    step = where(active, work.facts[part, at(work, PREVIOUS, panel)] / curvature, 0.0)
    squares = 0.0
    for row in range(layout.edges[part], layout.edges[part + 1]):
        moved = sum_over_effects(layout, row, work.direction, panel)
        residual = work.values[row, panel] = fma(-step, moved, work.values[row, panel])
        weighted = residual * layout.weight[row]
        squares = fma(weighted, residual, squares)
        for effect in range(layout.cells.shape[0]):
            work.gradient[parts.slots[effect, row], panel] += weighted
    work.facts[part, at(work, STEP, panel)] = step
    work.sums[part, at(work, SQUARES, panel)] = squares


def average(layout: CellLayout, parts: Parts, work: Work, part: int, panel: int) -> None:
    """Add the step to the effects, and turn each cell's sum of residuals into their mean."""
    step = work.facts[part, at(work, STEP, panel)] / work.facts[part, at(work, SCALE, panel)]
    explainable = 0.0
    for effect in range(layout.cells.shape[0]):
        first = cell_edge(layout, parts, part, effect, 0)
        for cell in range(first, cell_edge(layout, parts, part, effect, 1)):
            moved = fma(step, work.direction[cell, panel], work.effects[cell, panel])
            work.effects[cell, panel] = moved
            if work.cell_weight[cell] > 0.0:
                mean = work.gradient[cell, panel] / work.cell_weight[cell]
                explainable = fma(mean, work.gradient[cell, panel], explainable)
                work.gradient[cell, panel] = mean
    work.sums[part, at(work, EXPLAINABLE, panel)] = explainable


def aim(
    layout: CellLayout, parts: Parts, work: Work, part: int, panel: int, iteration: int
) -> None:
    """Choose the next direction, or finish."""
    squares = total_of(layout, parts, work, part, SQUARES, panel)
    explainable = total_of(layout, parts, work, part, EXPLAINABLE, panel)
    if iteration == 0:
        work.facts[part, at(work, ORIGINAL, panel)] = squares
        work.facts[part, at(work, ACTIVE, panel)] = 1.0
    previous = work.facts[part, at(work, PREVIOUS, panel)]
    active = (
        (work.facts[part, at(work, ACTIVE, panel)] > 0.0)
        & (explainable > where(explainable > previous, STALLED, CONVERGED) * squares)
        & (squares > EXPLAINED * work.facts[part, at(work, ORIGINAL, panel)])
    )
    work.facts[part, at(work, ACTIVE, panel)] = where(active, 1.0, 0.0)
    work.facts[part, at(work, PREVIOUS, panel)] = explainable
    if iteration == MOST_ITERATIONS or not any_lane(active):
        finish(layout, parts, work, part, panel)
        return
    memory = where(previous > 0.0, explainable / previous, 0.0)
    for effect in range(layout.cells.shape[0]):
        first = cell_edge(layout, parts, part, effect, 0)
        for cell in range(first, cell_edge(layout, parts, part, effect, 1)):
            onward = fma(memory, work.direction[cell, panel], work.gradient[cell, panel])
            work.direction[cell, panel] = where(active, onward, 0.0)
            work.gradient[cell, panel] = 0.0


def bend(layout: CellLayout, work: Work, part: int, panel: int) -> None:
    """Find the curvature along the direction, which gives the length of the step."""
    curvature = 0.0
    for row in range(layout.edges[part], layout.edges[part + 1]):
        moved = sum_over_effects(layout, row, work.direction, panel)
        curvature = fma(moved * layout.weight[row], moved, curvature)
    work.sums[part, at(work, CURVATURE, panel)] = curvature


def finish(layout: CellLayout, parts: Parts, work: Work, part: int, panel: int) -> None:
    """Undo the shift and the scale. Only rows that are left out end as NaN."""
    per_scale = 1.0 / work.facts[part, at(work, SCALE, panel)]
    for row in range(layout.edges[part], layout.edges[part + 1]):
        residual = work.values[row, panel] * per_scale
        residual = where(isnan(residual), INFINITY, residual)
        work.values[row, panel] = residual if layout.weight[row] > 0.0 else NAN
    shift = work.facts[part, at(work, SHIFT, panel)]
    for cell in range(cell_edge(layout, parts, part, 0, 0), cell_edge(layout, parts, part, 0, 1)):
        work.effects[cell, panel] += shift
    original = work.facts[part, at(work, ORIGINAL, panel)]
    work.facts[part, at(work, SPREAD, panel)] = sqrt(original) * per_scale
    work.finished[part, panel] = 1


def stage_of(turn: int) -> int:
    return turn if turn < MOVE else MOVE + (turn - MOVE) % TURNS_PER_ITERATION


@checked_on(lambda problem: _example(problem) | {"problems": 2 * (len(problem.edges) - 1)})
@kernel
def remove_effects(
    item: int, layout: CellLayout, parts: Parts, work: Work, first_turn: int, n_turns: int
) -> None:
    """Take some turns. Neighbouring items are a part's panels, which lie side by side in memory."""
    part, panel = parts.chosen[item // work.values.shape[1]], item % work.values.shape[1]
    for turn in range(first_turn, first_turn + n_turns):
        stage = stage_of(turn)
        if work.finished[part, panel]:
            break
        if stage == MEASURE:
            measure(layout, work, part, panel)
        elif stage == CENTRE:
            centre(layout, parts, work, part, panel)
        elif stage == MOVE:
            move(layout, parts, work, part, panel)
        elif stage == AVERAGE:
            average(layout, parts, work, part, panel)
        elif stage == AIM:
            aim(layout, parts, work, part, panel, (turn - MOVE) // TURNS_PER_ITERATION)
        else:
            bend(layout, work, part, panel)
