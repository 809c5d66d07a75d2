"""Orthogonal polynomials, by their three-term recurrence.

With u = (x - CENTRE) / UNIT and p(0) = 1, the polynomials have a mean square of 1, and
norm(j + 1) p(j + 1) = (u - root(j)) p(j) - norm(j) p(j - 1).

A group with too few distinct values has them only up to the degree REACHED. The next one vanishes
at all its values, and is made exactly 0 where it is within FLOOR. Those after it are 0.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    in_step,
    kernel,
    where,
)
from gpu_regress.kernels.packed import gather, scatter
from gpu_regress.kernels.row_runs import count_in_group, example_rows, load_rows, store_rows
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIT,
    FREQUENCY,
    ROOT_WEIGHT,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    point_at_tile,
    read_block,
)

CENTRE, UNIT, ROOT_COUNT, REACHED, FLOOR, RECURRENCE = range(6)  # the places in a group's state


def root_at(degree: int) -> int:
    return RECURRENCE + 2 * degree


def norm_at(degree: int) -> int:
    return RECURRENCE + 2 * degree - 1


def _example_states(problem: Problem) -> np.ndarray:
    states = problem.positive(N_GROUPS, norm_at(3) + 1)
    states[:, REACHED] = np.arange(N_GROUPS) % 4
    return states


@checked_on(lambda problem: problem.totals(2) | {"degree": 3, "states": _example_states(problem)})
@in_step
@kernel
def sum_polynomial_squares(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    degree: int,
    states: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    latest: Annotated[LaneMatrix, Scratch(2, "height")],
) -> None:
    """For each tile, the sums of q² and u q², where q is the response's norm(degree) p(degree)."""
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    centre, unit = gather(states, cursor, FIT, CENTRE), gather(states, cursor, FIT, UNIT)
    squares = 0.0
    moment = 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        for i in range(min(n, height)):
            block[terms, i] = (block[terms, i] - centre) / unit
            latest[0, i], latest[1, i] = 0.0, 1.0
        for j in range(degree):
            root = gather(states, cursor, FIT, root_at(j))
            norm = gather(states, cursor, FIT, norm_at(j)) if j > 0 else 1.0
            per_norm = 1.0 / norm
            for i in range(min(n, height)):
                own = latest[1, i] * per_norm
                latest[1, i] = (block[terms, i] - root) * own - norm * latest[0, i]
                latest[0, i] = own
        for i in range(min(n, height)):
            times = weight[FREQUENCY, i] if rows.weighted else 1.0
            square = times * latest[1, i] * latest[1, i]
            squares += where(weight[ROOT_WEIGHT, i] > 0.0, square, 0.0)
            moment += where(weight[ROOT_WEIGHT, i] > 0.0, square * block[terms, i], 0.0)
        done += height
    point_at_tile(rows, cursor, 0)
    scatter(totals, cursor, FIT, 0, squares)
    scatter(totals, cursor, FIT, 1, moment)


@checked_on(lambda problem: example_rows(problem, 3) | {"states": _example_states(problem)})
@kernel
def evaluate_polynomials(
    item: int, length: int, x: Floats, group: Ints, states: FloatMatrix, basis: FloatMatrix
) -> None:
    """The polynomials from degree 1, each with squares that add up to 1 in its group."""
    row, stop = item * length, min((item + 1) * length, x.shape[0])
    while row < stop:
        g, n = group[row], count_in_group(group, row, stop)
        at = load_rows(x, row, n)
        u = (at - states[g, CENTRE]) / states[g, UNIT]
        per_root_count, norm = 1.0 / states[g, ROOT_COUNT], 1.0
        before = 0.0
        own = 1.0
        for j in range(basis.shape[0]):
            following = (u - states[g, root_at(j)]) * own - norm * before
            norm = states[g, norm_at(j + 1)]
            before = own
            own = following * (1.0 / norm)
            value = own * per_root_count
            if j >= states[g, REACHED]:
                floor = states[g, FLOOR] if j == states[g, REACHED] else INFINITY
                value = where(abs(own) > floor, value, 0.0)
            store_rows(basis, j, row, n, at, value)
        row += n
