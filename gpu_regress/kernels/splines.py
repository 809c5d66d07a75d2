"""B-splines, by de Boor's recurrence."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    FloatMatrix,
    Floats,
    Ints,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    any_lane,
    checked_on,
    kernel,
    where,
)
from gpu_regress.kernels.row_runs import count_in_group, example_rows, load_rows, store_rows

TAKEN, GIVEN = range(2)  # the rows of each group's reflection
VALUE, BELOW, ABOVE = range(3)  # the rows of `near`: its B-splines, and knots from the nearest


def _example(problem: Problem) -> Example:
    degree = problem.sizes["degree"]
    knots = np.sort(problem.normal(N_GROUPS, 4), axis=1)
    knots[3], knots[4, 2] = 0.5, knots[4, 3]
    knots = knots[:, np.clip(np.arange(2 * degree + 4) - degree, 0, 3)]
    reflections = problem.normal(2 * N_GROUPS, degree + 3)
    return example_rows(problem, degree) | {"knots": knots, "reflections": reflections}


def find_interval(knots: FloatMatrix, g: int, degree: int, at: Lanes, near: LaneMatrix) -> Lanes:
    """The first B-spline that is not zero here. `near` gets the `degree` knots on each side."""
    n_splines, first = knots.shape[1] - degree - 1, 0.0
    for j in range(degree + 1, n_splines):
        if knots[g, j] < knots[g, n_splines]:
            first += where(at >= knots[g, j], 1.0, 0.0)
    for i in range(degree):
        below = knots[g, degree - i]
        above = knots[g, degree + 1 + i]
        for j in range(1, n_splines - degree):
            below = where(first == j, knots[g, j + degree - i], below)
            above = where(first == j, knots[g, j + degree + 1 + i], above)
        near[BELOW, i], near[ABOVE, i] = below, above
    return first


def raise_degree(degree: int, at: Lanes, near: LaneMatrix) -> None:
    near[VALUE, 0] = 1.0
    for order in range(1, degree + 1):
        carried = 0.0
        for i in range(order):
            below, above = near[BELOW, order - 1 - i], near[ABOVE, i]
            share = near[VALUE, i] / (above - below)
            near[VALUE, i] = carried + (above - at) * share
            carried = (at - below) * share
        near[VALUE, order] = carried


def go_straight(degree: int, at: Lanes, near: LaneMatrix) -> None:
    """Beyond a boundary, only the two outermost B-splines have a value or a slope."""
    below, above = near[BELOW, 0], near[ABOVE, 0]
    if any_lane((at < below) | (at > above)):
        inner = degree * where(at < below, at - below, above - at) / (above - below)
        for i in range(degree + 1):
            left = 1.0 - inner if i == 0 else (inner if i == 1 else 0.0)
            right = 1.0 - inner if i == degree else (inner if i == degree - 1 else 0.0)
            near[VALUE, i] = where(at < below, left, where(at > above, right, near[VALUE, i]))


def spline(j: int, first: Lanes, degree: int, near: LaneMatrix) -> Lanes:
    value = 0.0
    for i in range(degree + 1):
        value = where(first == j - i, near[VALUE, i], value)
    return value


@checked_on(_example, degree=3)
@kernel
def evaluate_splines(
    item: int,
    length: int,
    degree: Size,
    x: Floats,
    group: Ints,
    knots: FloatMatrix,
    reflections: FloatMatrix,
    basis: FloatMatrix,
    near: Annotated[LaneMatrix, Scratch(3, "degree + 1")],
) -> None:
    """The last B-splines, as many as `basis` has room for.

    A group's `knots` rise, and have each boundary `degree + 1` times. Any more of the upper one are
    spare, and give columns of zeros. Beyond the boundaries the last polynomial piece goes on.

    A natural spline goes on straight instead, and has two rows of `reflections` for each group: its
    B-splines b become b - GIVEN (TAKEN · b).
    """
    n_splines = knots.shape[1] - degree - 1
    skipped, is_natural = n_splines - basis.shape[0], reflections.shape[0] > 0
    row, stop = item * length, min((item + 1) * length, x.shape[0])
    while row < stop:
        g, n = group[row], count_in_group(group, row, stop)
        at = load_rows(x, row, n)
        first = find_interval(knots, g, degree, at, near)
        raise_degree(degree, at, near)
        taken = 0.0
        if is_natural:
            go_straight(degree, at, near)
            for j in range(n_splines):
                taken += reflections[2 * g + TAKEN, j] * spline(j, first, degree, near)
        for j in range(basis.shape[0]):
            value = spline(skipped + j, first, degree, near)
            if is_natural:
                value -= taken * reflections[2 * g + GIVEN, skipped + j]
            if knots[g, degree] == knots[g, n_splines]:  # a constant: only its value is predicted
                value = at - knots[g, degree] if j == 0 else 0.0
            store_rows(basis, j, row, n, at, value)
        row += n
