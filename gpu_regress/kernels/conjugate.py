"""Finding the minor effects by conjugate gradients, with the major one eliminated.

The matrix is D'W(I - P)D, for the minor dummies D and the projection P on the major ones: the Schur
complement. It is applied in one pass over the rows' cells, and is never formed. Items are as in
parts.py. The work goes in turns: a group of one part can take many at once, and between the turns
of a longer one the host adds up what its parts found.
"""

from typing import NamedTuple

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    any_lane,
    checked_on,
    fma,
    kernel,
    where,
)
from gpu_regress.kernels.parts import (
    CELL_WEIGHT,
    CURVATURE,
    EXPLAINABLE,
    MEANS,
    N_FACTS,
    NO_CELL,
    SCALE,
    SPREAD,
    SQUARES,
    TALLY_WEIGHT,
    TOTAL,
    Parts,
    Work,
    add_to_slots,
    at,
    end_of,
    example_parts,
    fetch_ahead,
    sum_over_minors,
)

# What the effects could still explain, as a share of some sum of squares.
CONVERGED = 1e-24  # of the residual's
EXPLAINED = 1e-27  # of the one at the start: nothing is left
ROUNDING = 1e-32  # of the column's own
# The matrix is singular, and rounding leaves a little of the gradient outside its range. Below this
# share of the sum at the start, a leap in the gradient or in the step is a sign of that, and stops.
STALLED, LEAP = 1e-20, 50.0
LONGEST_STEP = 1e22  # any longer comes from a curvature that is only rounding
MOST_ITERATIONS = 10_000
# Progress is slow if `CHECK_EVERY` iterations leave more than this share of what is explainable.
CHECK_EVERY, SLOW = 4, 0.1

# The turns of an iteration. GAUGE is for a preconditioner that the host applies after STEP.
STEP, GAUGE, AIM, SUM_ENDS, MULTIPLY = range(5)
N_TURNS = 5
RUNNING, FINISHED, PAUSED = range(3)
# More of `Work.facts`. In the end, ACTIVE says that the iterations ran out.
ACTIVE, PREVIOUS, LOWEST, LONGEST, CHECKPOINT, GAINED, STALLED_AT = range(SCALE + 1, N_FACTS)


class Search(NamedTuple):
    """The matrices are [minor cell, panel], and start at zero."""

    gradient: LaneMatrix
    guess: LaneMatrix  # the preconditioned gradient
    direction: LaneMatrix
    direction_address: int
    state: IntMatrix  # [part, panel]
    patience: Ints  # of each group: the first iteration at which slow progress pauses it
    resumed: int  # whether this is after a pause, with the host's preconditioner


def _example(problem: Problem) -> Example:
    example = example_parts(problem)
    return example | {
        **dict.fromkeys(("gradient", "guess", "direction"), 0 * example["effects"]),
        "state": np.zeros((N_GROUPS, 1)),
        "patience": np.arange(N_GROUPS) % 3,
        "resumed": 0,
        "first_turn": 0,
        "n_turns": 2 * N_TURNS,
    }


def total_of(parts: Parts, work: Work, part: int, field: int, panel: int) -> Lanes:
    return work.sums[parts.first_part[parts.owner[part]], at(work, field, panel)]


def size_at_start(parts: Parts, work: Work, part: int, panel: int) -> Lanes:
    return total_of(parts, work, part, SQUARES, panel) + total_of(parts, work, part, MEANS, panel)


def minor_edge(parts: Parts, part: int, past: int) -> int:
    """Where the part's share of its group's minor cells starts or, if `past` is 1, stops."""
    group = parts.owner[part]
    first, count = parts.first_part[group], parts.first_part[group + 1] - parts.first_part[group]
    if count == 1:
        return parts.first_minor[group + past]
    start, stop = parts.first_minor[group], parts.first_minor[group + 1]
    return start + (stop - start) * (part + past - first) // count


def choose_step(parts: Parts, work: Work, part: int, panel: int) -> Lanes:
    previous = work.facts[part, at(work, PREVIOUS, panel)]
    longest = work.facts[part, at(work, LONGEST, panel)]
    active = work.facts[part, at(work, ACTIVE, panel)] > 0.0
    step = previous / total_of(parts, work, part, CURVATURE, panel)
    is_small = previous < STALLED * size_at_start(parts, work, part, panel)
    stalled = active & (is_small & (step > LEAP * longest) | (step > LONGEST_STEP))
    active = active & ~stalled
    step = where(active, step, 0.0)
    work.facts[part, at(work, STALLED_AT, panel)] += where(stalled, previous, 0.0)
    work.facts[part, at(work, ACTIVE, panel)] = where(active, 1.0, 0.0)
    work.facts[part, at(work, LONGEST, panel)] = max(longest, step)
    work.facts[part, at(work, GAINED, panel)] += step * previous
    return step


def take_step(
    parts: Parts, work: Work, search: Search, part: int, panel: int, is_first: bool
) -> None:
    """Move along the direction, and guess the next from each cell's mean residual."""
    step = -1.0 if is_first else choose_step(parts, work, part, panel)  # `product` is the gradient
    length, explainable = step / work.facts[part, at(work, SCALE, panel)], 0.0
    for cell in range(minor_edge(parts, part, 0), minor_edge(parts, part, 1)):
        moved = fma(length, search.direction[cell, panel], work.effects[cell, panel])
        gradient = fma(-step, work.product[cell, panel], search.gradient[cell, panel])
        work.effects[cell, panel], search.gradient[cell, panel] = moved, gradient
        work.product[cell, panel] = 0.0
        if work.tally[cell, TALLY_WEIGHT] > 0.0:
            mean = search.guess[cell, panel] = gradient / work.tally[cell, TALLY_WEIGHT]
            explainable = fma(mean, gradient, explainable)
    work.sums[part, at(work, EXPLAINABLE, panel)] = explainable


def gauge(parts: Parts, work: Work, search: Search, part: int, panel: int) -> None:
    explainable = 0.0
    for cell in range(minor_edge(parts, part, 0), minor_edge(parts, part, 1)):
        explainable = fma(search.guess[cell, panel], search.gradient[cell, panel], explainable)
    work.sums[part, at(work, EXPLAINABLE, panel)] = explainable


def aim(parts: Parts, work: Work, search: Search, part: int, panel: int, iteration: int) -> None:
    """Choose the next direction, or finish, or pause for a better preconditioner."""
    if iteration == 0:
        work.facts[part, at(work, PREVIOUS, panel)] = INFINITY
        work.facts[part, at(work, LOWEST, panel)] = INFINITY
        work.facts[part, at(work, LONGEST, panel)] = 1.0
        if not search.resumed:
            work.facts[part, at(work, ACTIVE, panel)] = 1.0
    explainable = total_of(parts, work, part, EXPLAINABLE, panel)
    squares = total_of(parts, work, part, SQUARES, panel)
    left = max(squares - work.facts[part, at(work, GAINED, panel)], 0.0)
    size = size_at_start(parts, work, part, panel)
    floor = fma(EXPLAINED, size, ROUNDING * total_of(parts, work, part, SPREAD, panel))
    lowest = min(work.facts[part, at(work, LOWEST, panel)], explainable)
    active = work.facts[part, at(work, ACTIVE, panel)] > 0.0
    active = active & (explainable > fma(CONVERGED, left, floor))
    stalled = active & (explainable > LEAP * lowest) & (lowest < STALLED * size)
    active = active & ~stalled
    memory = explainable / work.facts[part, at(work, PREVIOUS, panel)]
    work.facts[part, at(work, STALLED_AT, panel)] += where(stalled, explainable, 0.0)
    work.facts[part, at(work, ACTIVE, panel)] = where(active, 1.0, 0.0)
    work.facts[part, at(work, PREVIOUS, panel)] = explainable
    work.facts[part, at(work, LOWEST, panel)] = lowest
    if iteration == MOST_ITERATIONS or not any_lane(active):
        search.state[part, panel] = FINISHED
        return
    if iteration % CHECK_EVERY == 0 and not search.resumed:
        slow = active & (lowest > SLOW * work.facts[part, at(work, CHECKPOINT, panel)])
        work.facts[part, at(work, CHECKPOINT, panel)] = lowest
        if iteration >= search.patience[parts.owner[part]] and any_lane(slow):
            search.state[part, panel] = PAUSED
            return
    for cell in range(minor_edge(parts, part, 0), minor_edge(parts, part, 1)):
        onward = fma(memory, search.direction[cell, panel], search.guess[cell, panel])
        search.direction[cell, panel] = where(active, onward, 0.0)


def sum_direction_at_ends(parts: Parts, work: Work, search: Search, part: int, panel: int) -> None:
    for end in range(2 * part, 2 * part + 2):
        cell = parts.end_cell[end]
        if cell == NO_CELL:
            continue
        total, anchor = 0.0, sum_over_minors(parts, parts.starts[cell], search.direction, panel)
        start = max(parts.starts[cell], parts.edges[part])
        for place in range(start, min(parts.starts[cell + 1], parts.edges[part + 1])):
            moved = sum_over_minors(parts, place, search.direction, panel) - anchor
            total = fma(max(work.weight[place], 0.0), moved, total)
        work.end_sums[end, at(work, TOTAL, panel)] = total


def multiply(parts: Parts, work: Work, search: Search, part: int, panel: int) -> None:
    """Apply the matrix to the direction.

    Rows are measured from the first of their major cell, so that those with the same minor cells,
    such as a worker's who never moves, add exactly nothing.
    """
    curvature, base, last = 0.0, parts.slot_base[part], parts.edges[part + 1]
    cell, start = parts.opening[part], parts.edges[part]
    while start < last:
        stop, end = min(parts.starts[cell + 1], last), end_of(parts, part, cell)
        anchor = sum_over_minors(parts, parts.starts[cell], search.direction, panel)
        total, weight = 0.0, max(work.weight[start], 0.0)
        if end == NO_CELL:
            for place in range(start + 1, stop):
                own = max(work.weight[place], 0.0)
                moved = sum_over_minors(parts, place, search.direction, panel) - anchor
                total, weight = fma(own, moved, total), weight + own
        else:
            total = work.end_sums[parts.end_total[end], at(work, TOTAL, panel)]
            weight = work.end_sums[parts.end_total[end], at(work, CELL_WEIGHT, panel), 0]
        mean, squares = total * (1.0 / weight if weight > 0.0 else 0.0), 0.0
        for place in range(start, stop):
            fetch_ahead(parts, work, place, base, panel, search.direction_address)
            moved = sum_over_minors(parts, place, search.direction, panel) - anchor - mean
            weighted = max(work.weight[place], 0.0) * moved
            squares = fma(weighted, moved, squares)
            add_to_slots(parts, place, base, work.product, panel, weighted)
        curvature += squares
        cell, start = cell + 1, stop
    work.sums[part, at(work, CURVATURE, panel)] = curvature


@checked_on(_example)
@kernel
def iterate_effects(
    item: int, chosen: Ints, parts: Parts, work: Work, search: Search, first_turn: int, n_turns: int
) -> None:
    """Take some turns. Neighbouring items are a part's panels, which lie side by side in memory."""
    part, panel = chosen[item // work.effects.shape[1]], item % work.effects.shape[1]
    for turn in range(first_turn, first_turn + n_turns):
        stage = turn % N_TURNS
        if search.state[part, panel] != RUNNING:
            break
        if stage == STEP:
            take_step(parts, work, search, part, panel, turn == 0)
        elif stage == GAUGE and search.resumed:
            gauge(parts, work, search, part, panel)
        elif stage == AIM:
            aim(parts, work, search, part, panel, turn // N_TURNS)
        elif stage == SUM_ENDS:
            sum_direction_at_ends(parts, work, search, part, panel)
        elif stage == MULTIPLY:
            multiply(parts, work, search, part, panel)
