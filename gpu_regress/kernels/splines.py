"""B-splines, by de Boor's recurrence."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    FloatMatrix,
    Floats,
    Ints,
    Scratch,
    Size,
    checked_on,
    kernel,
)
from gpu_regress.kernels.polynomials import example_rows

TAKEN, GIVEN = range(2)  # the rows of each group's reflection


def _example(problem: Problem) -> Example:
    degree = problem.sizes["degree"]
    knots = np.sort(problem.normal(N_GROUPS, 4), axis=1)
    knots[3], knots[4, 2] = 0.5, knots[4, 3]
    knots = knots[:, np.clip(np.arange(2 * degree + 4) - degree, 0, 3)]
    reflections = problem.normal(2 * N_GROUPS, degree + 3)
    return example_rows(problem, degree) | {"knots": knots, "reflections": reflections}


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
    value: Annotated[FloatMatrix, Scratch(1, "degree + 1")],
) -> None:
    """For a run of `length` rows: the last B-splines, as many as `basis` has room for.

    A group's `knots` rise, and have each boundary `degree + 1` times. Any more of the upper one are
    spare, and give columns of zeros. Beyond the boundaries the last polynomial piece goes on.

    A natural spline goes on straight instead, and has two rows of `reflections` for each group: its
    B-splines b become b - GIVEN (TAKEN · b).
    """
    n_splines = knots.shape[1] - degree - 1
    skipped, is_natural = n_splines - basis.shape[0], reflections.shape[0] > 0
    for row in range(item * length, min((item + 1) * length, x.shape[0])):
        g, at = group[row], x[row]
        low, high = knots[g, degree], knots[g, n_splines]
        if not (abs(at) < INFINITY and low < high):
            for j in range(basis.shape[0]):
                basis[j, row] = 0.0 if abs(at) < INFINITY else abs(at)
            if abs(at) < INFINITY:  # any other value than a constant's own cannot be predicted
                basis[0, row] = at - low
            continue
        first = 0  # of the B-splines that are not zero here
        for j in range(degree + 1, n_splines):
            first += int((knots[g, j] <= at) & (knots[g, j] < high))
        for i in range(degree + 1):
            value[0, i] = 0.0
        if is_natural and at < low:
            value[0, 1] = degree * (at - low) / (knots[g, degree + 1] - low)
            value[0, 0] = 1.0 - value[0, 1]
        elif is_natural and at > high:
            value[0, degree - 1] = degree * (high - at) / (high - knots[g, first + degree])
            value[0, degree] = 1.0 - value[0, degree - 1]
        else:
            value[0, 0] = 1.0
            for order in range(1, degree + 1):
                carried = 0.0
                for i in range(order):
                    right = knots[g, first + degree + i + 1]
                    left = knots[g, first + degree + i + 1 - order]
                    share = value[0, i] / (right - left)
                    value[0, i] = carried + (right - at) * share
                    carried = (at - left) * share
                value[0, order] = carried
        if is_natural:
            taken = 0.0
            for i in range(degree + 1):
                taken += reflections[2 * g + TAKEN, first + i] * value[0, i]
            for j in range(basis.shape[0]):
                basis[j, row] = 0.0 - taken * reflections[2 * g + GIVEN, skipped + j]
        else:
            for j in range(basis.shape[0]):
                basis[j, row] = 0.0
        for i in range(degree + 1):
            if first + i >= skipped:
                basis[first + i - skipped, row] += value[0, i]
