"""The simplex method of simplex.py: its passes over the rows, and its kernels.

Residuals are carried from step to step, and exactly 0 marks a row of the basis. Any other that
cancels to rounding error is given a tiny, arbitrary value. That breaks every tie, so each step
lowers the loss and none is repeated.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.householder import dot
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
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
    kernel,
    team,
    where,
    with_lane,
)
from gpu_regress.kernels.orthonormal import (
    clear_unusable,
    combine_terms,
    example_orthonormal,
    write_column,
)
from gpu_regress.kernels.packed import gather, scatter
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIRST_ROW,
    FIT,
    FREQUENCY,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    point_at_tile,
    read_block,
)
from gpu_regress.kernels.selection import tally
from gpu_regress.kernels.simplex import (
    BASIS_ROWS,
    DIRECTION,
    ENTERED,
    ENTERING,
    GAIN,
    KEPT_ROWS,
    LEAVING,
    LENGTH,
    N_FACTS,
    NEAREST,
    NEEDED,
    NEGATED_FARTHEST,
    NEGATED_UNDER,
    OVER,
    PHASE,
    PIVOT,
    SCORES,
    SEARCHING,
    STARTING,
    STEP,
    Programme,
    jitter,
    narrow_search,
    start,
    store_vertex,
    turn,
)

MOVE, BREAKPOINT, SLOPE = range(1, 4)  # the rows of a block after the residuals
PARALLEL = 1e-10  # of an edge's length: a row that moves less lies in the span of the basis
TIED, JITTER = 1e-13, 1e-15  # of the residual before a step


def clear_totals(terms: int, total: LaneMatrix) -> None:
    for at in range(SCORES + terms):
        total[0, at] = INFINITY if at < GAIN else 0.0


def find_breakpoints(
    block: LaneMatrix,
    weight: LaneMatrix,
    first_row: Lanes,
    n: int,
    terms: int,
    facts: LaneMatrix,
    total: LaneMatrix,
) -> None:
    """From each row's MOVE: the step at which it changes sides, and the slope that it then adds."""
    least, entered = PARALLEL * facts[0, LENGTH], facts[0, ENTERED] - first_row
    nearest, farthest = total[0, NEAREST], -total[0, NEGATED_FARTHEST]
    for i in range(min(n, block.shape[1])):
        residual = block[terms, i] = where(entered == i, 0.0, block[terms, i])
        move = block[terms + MOVE, i]
        move = block[terms + MOVE, i] = where(abs(move) > least, move, 0.0)
        step = residual / move
        step = block[terms + BREAKPOINT, i] = where((step > 0.0) & (step < INFINITY), step, NAN)
        block[terms + SLOPE, i] = abs(move) * weight[FREQUENCY, i]
        nearest, farthest = min(nearest, step), max(farthest, step)
    total[0, NEAREST], total[0, NEGATED_FARTHEST] = nearest, -farthest


def weigh_breakpoints(
    block: LaneMatrix, n: int, terms: int, pivot: Lanes, total: LaneMatrix
) -> None:
    under, over, gain = tally(1, block, terms + BREAKPOINT, block, terms + SLOPE, n, pivot, pivot)
    total[0, NEGATED_UNDER] = min(total[0, NEGATED_UNDER], -under)
    total[0, OVER], total[0, GAIN] = min(total[0, OVER], over), total[0, GAIN] + gain


def advance(
    probability: float,
    typical: Lanes,
    block: LaneMatrix,
    weight: LaneMatrix,
    first_row: Lanes,
    n: int,
    terms: int,
    facts: LaneMatrix,
    total: LaneMatrix,
) -> None:
    """Take the STEP where one was chosen; find the row that enters, and each term's score."""
    advances, starts = facts[0, PHASE] < SEARCHING, facts[0, PHASE] == STARTING
    step, leaving = facts[0, STEP], facts[0, LEAVING] - first_row
    for i in range(min(n, block.shape[1])):
        before, count = block[terms, i], weight[FREQUENCY, i]
        moves = advances & ((before != 0.0) | (leaving == i) | (starts & (count > 0.0)))
        after = where(moves, fma(-step, block[terms + MOVE, i], before), before)
        is_tied = moves & (abs(after) <= TIED * abs(before))
        if any_lane(is_tied):
            size = max(JITTER * where(starts, typical, abs(before)), 1e-290)
            after = where(is_tied, size * jitter(first_row + i), after)
            enters = is_tied & (block[terms + BREAKPOINT, i] == step)
            total[0, ENTERING] = min(total[0, ENTERING], where(enters, first_row + i, INFINITY))
        block[terms, i] = after
        side = where(after > 0.0, probability, where(after < 0.0, probability - 1.0, 0.0))
        block[terms + SLOPE, i] = side * count
    for j in range(terms):
        total[0, SCORES + j] += dot(block, terms + SLOPE, j, n)


def _example(problem: Problem) -> Example:
    terms = problem.terms
    facts = problem.positive(N_GROUPS, N_FACTS)
    facts[:, PHASE] = np.arange(N_GROUPS) % 4
    rows = example_orthonormal(problem)
    return rows | {
        "offsets": problem.edges,
        "kept": np.ones((N_GROUPS, terms)),
        "n_obs": 2 * np.diff(problem.edges)[:, None],
        "probability": 0.3,
        "fits": np.arange(N_GROUPS),
        "is_first": 0,
        "bases": problem.positive(N_GROUPS, (terms + KEPT_ROWS) * terms),
        "all_facts": facts,
        "residuals": rows["columns"][-1:],
        "totals": problem.positive(N_GROUPS, SCORES + terms),
    }


@checked_on(_example, height=lambda _: 128)
@kernel
def solve_short_programmes(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    programme: Programme,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 4", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    basis: Annotated[LaneMatrix, Scratch(f"terms + {BASIS_ROWS}", "terms")],
    facts: Annotated[LaneMatrix, Scratch(1, N_FACTS)],
    total: Annotated[LaneMatrix, Scratch(1, f"terms + {SCORES}")],
) -> None:
    """Take all the steps of groups that a block can hold."""
    n = (open_tiles(item, rows, cursor) + 1) // 2 * 2
    point_at_fit(rows, cursor)
    read_block(rows, cursor, 0, n, terms, terms + 1, block, weight)
    clear_unusable(rows.weighted, block, weight, n, terms)
    start(programme, cursor, terms, basis, facts)
    typical = gather(programme.typical, cursor, FIT, 0)
    while any_lane(facts[0, PHASE] <= SEARCHING):
        clear_totals(terms, total)
        combine_terms(block, n, terms, basis, terms + DIRECTION, terms + MOVE)
        find_breakpoints(block, weight, 0.0, n, terms, facts, total)
        while any_lane(facts[0, PHASE] == SEARCHING):
            total[0, NEGATED_UNDER], total[0, OVER], total[0, GAIN] = INFINITY, INFINITY, 0.0
            weigh_breakpoints(block, n, terms, facts[0, PIVOT], total)
            narrow_search(facts, total)
        advance(programme.probability, typical, block, weight, 0.0, n, terms, facts, total)
        turn(programme, cursor, terms, facts[0, PHASE] < SEARCHING, basis, facts, total)
    store_vertex(programme, cursor, terms, basis, facts)


@checked_on(_example)
@in_step
@kernel
def pass_long_programmes(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    programme: Programme,
    bases: FloatMatrix,
    all_facts: FloatMatrix,
    residuals: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 4", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    direction: Annotated[LaneMatrix, Scratch(1, "terms")],
    facts: Annotated[LaneMatrix, Scratch(1, NEEDED)],
    total: Annotated[LaneMatrix, Scratch(1, f"terms + {SCORES}")],
) -> None:
    """One pass over a tile, as its fit's phase asks. The response that it reads is `residuals`."""
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    for j in range(terms):
        direction[0, j] = gather(bases, cursor, FIT, (terms + DIRECTION) * terms + j)
    for at in range(NEEDED):
        facts[0, at] = gather(all_facts, cursor, FIT, at)
    first_row, typical = 0.0, gather(programme.typical, cursor, FIT, 0)
    for lane in range(LANES):
        before = cursor[FIRST_ROW, lane] - programme.offsets[cursor[FIT, lane]]
        first_row = with_lane(first_row, lane, before)
    clear_totals(terms, total)
    advances, done = facts[0, PHASE] < SEARCHING, 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        clear_unusable(rows.weighted, block, weight, n, terms)
        combine_terms(block, n, terms, direction, 0, terms + MOVE)
        find_breakpoints(block, weight, first_row + done, n, terms, facts, total)
        weigh_breakpoints(block, n, terms, facts[0, PIVOT], total)
        if any_lane(advances):
            probability, at_row = programme.probability, first_row + done
            advance(probability, typical, block, weight, at_row, n, terms, facts, total)
            for i in range(min(n, height)):
                block[terms, i] = where(weight[FREQUENCY, i] > 0.0, block[terms, i], NAN)
            write_column(block, terms, cursor, done, residuals, 0)
        done += height
    point_at_tile(rows, cursor, 0)
    for at in range(SCORES + terms):
        scatter(totals, cursor, FIT, at, where(advances | (at < SCORES), total[0, at], 0.0))


@checked_on(_example)
@kernel
def steer_long_programmes(
    item: int,
    fits: Ints,
    terms: Size,
    is_first: int,
    programme: Programme,
    totals: FloatMatrix,
    bases: FloatMatrix,
    all_facts: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    basis: Annotated[LaneMatrix, Scratch(f"terms + {BASIS_ROWS}", "terms", scope="team")],
    facts: Annotated[LaneMatrix, Scratch(1, N_FACTS)],
    total: Annotated[LaneMatrix, Scratch(1, f"terms + {SCORES}", scope="team")],
) -> None:
    """Start some fits, or go on from their tiles' merged totals. Any that end get a vertex."""
    for lane in range(LANES):
        cursor[FIT, lane] = fits[min(item * LANES + lane, fits.shape[0] - 1)]
    uses_basis = True
    if is_first:
        start(programme, cursor, terms, basis, facts)
    else:
        for at in range(N_FACTS):
            facts[0, at] = gather(all_facts, cursor, FIT, at)
        for at in team(SCORES + terms):
            total[0, at] = gather(totals, cursor, FIT, at)
        has_advanced = facts[0, PHASE] < SEARCHING
        narrow_search(facts, total)
        uses_basis = any_lane(has_advanced | (facts[0, PHASE] > SEARCHING))
        if uses_basis:
            for j in team(terms):
                for k in range(terms + KEPT_ROWS):
                    basis[k, j] = gather(bases, cursor, FIT, k * terms + j)
            turn(programme, cursor, terms, has_advanced, basis, facts, total)
    for _ in team(1):
        for at in range(N_FACTS):
            scatter(all_facts, cursor, FIT, at, facts[0, at])
    for j in team(terms if uses_basis else 0):
        for k in range(terms + KEPT_ROWS):
            scatter(bases, cursor, FIT, k * terms + j, basis[k, j])
    if any_lane(facts[0, PHASE] > SEARCHING):
        store_vertex(programme, cursor, terms, basis, facts)
