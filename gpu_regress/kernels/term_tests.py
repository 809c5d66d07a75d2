"""Wald tests of a formula's terms, each after all the terms that do not contain it.

The factor's columns are put in the order: other terms, the term, the terms that contain it. Plane
rotations make it triangular again, and carry along the response and the robust meat. The term's
rows are then its own directions. A column that was dropped takes part too, so a term gets no
credit for what a collinear one could explain.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    NAN,
    FloatMatrix,
    IntMatrix,
    Scratch,
    Size,
    checked_on,
    kernel,
    sqrt,
)
from gpu_regress.kernels.packed import entry_at, normalizer, shift_at

# A row of `plans` is these three numbers, and then the columns in their new order.
N_BEFORE, N_THROUGH, UNSHIFTS, FIRST_COLUMN = range(4)
DF, NORM, ROBUST_NORM = range(3)  # the columns of `results`
COLLINEAR = 1e-7  # R's tolerance; it applies only in a fit that has dropped a column
NOISE_ALLOWANCE = 30.0
# A robust variance this far below the largest is rounding: there are too few clusters to test.
SINGULAR = 1e-12


def load_column(
    factors: FloatMatrix, fit: int, j: int, terms: int, shifted: int, r: FloatMatrix, place: int
) -> float:
    """Copy the kept rows of a column, with its shift put back in the first `shifted` of them.

    It is scaled to about 1, and the scale returned.
    """
    rank, largest = 0, 0.0
    for i in range(terms):
        diagonal = factors[fit, entry_at(i, i)]
        if diagonal > 0.0:
            entry = factors[fit, entry_at(i, j)] if i <= j else 0.0
            r[rank, place] = entry + factors[fit, shift_at(j)] * diagonal if i < shifted else entry
            largest = max(largest, abs(r[rank, place]))
            rank += 1
    scale = normalizer(largest)
    for i in range(rank):
        r[i, place] *= scale
    return scale


def rotate_rows(matrix: FloatMatrix, i: int, start: int, stop: int, c: float, s: float) -> None:
    for j in range(start, stop):
        upper, lower = matrix[i - 1, j], matrix[i, j]
        matrix[i - 1, j], matrix[i, j] = c * upper + s * lower, c * lower - s * upper


def clear_column(
    r: FloatMatrix, m: FloatMatrix, j: int, done: int, rank: int, terms: int, n_meat: int
) -> None:
    """Rotate all of column j from the row `done` down into that row."""
    for back in range(rank - done - 1):
        i = rank - 1 - back
        if r[i, j] != 0.0:
            length = sqrt(r[i - 1, j] * r[i - 1, j] + r[i, j] * r[i, j])
            c, s = r[i - 1, j] / length, r[i, j] / length
            rotate_rows(r, i, j, terms + 1, c, s)
            rotate_rows(m, i, 0, n_meat, c, s)
            for k in range(n_meat):
                left, right = m[k, i - 1], m[k, i]
                m[k, i - 1], m[k, i] = c * left + s * right, c * right - s * left


def robust_squares(
    r: FloatMatrix, m: FloatMatrix, first: int, last: int, rank: int, terms: int
) -> float:
    """The Wald statistic of some rows of the response, given those below, by Cholesky."""
    floor = squares = 0.0
    for i in range(rank):
        floor = max(floor, SINGULAR * m[i, i])
    for back in range(rank - first):
        i = rank - 1 - back
        pivot = m[i, i] if m[i, i] > floor + 1e-26 else NAN
        squares += r[i, terms] * r[i, terms] / pivot if i < last else 0.0
        for j in range(first, i):
            share = m[j, i] / pivot
            r[j, terms] -= share * r[i, terms]
            for k in range(first, i):
                m[j, k] -= share * m[i, k]
    return squares


def _example(problem: Problem) -> Example:
    terms = problem.terms
    roots = problem.normal(N_GROUPS, terms, 2 * terms)
    plan = [terms // 3, terms // 3 + 1, 1, *np.arange(terms)[::-1]]
    return {
        "factors": problem.factors(),
        "constant": 1,
        "meat": (roots @ roots.transpose(0, 2, 1)).reshape(N_GROUPS, -1),
        "plans": np.array([plan]),
        "results": np.zeros((N_GROUPS, 3)),
    }


@checked_on(_example)
@kernel
def measure_terms(
    item: int,
    factors: FloatMatrix,
    terms: Size,
    constant: int,
    meat: FloatMatrix,
    plans: IntMatrix,
    results: FloatMatrix,
    r: Annotated[FloatMatrix, Scratch("terms", "terms + 1", looked_up=True)],
    m: Annotated[FloatMatrix, Scratch("terms", "terms", looked_up=True)],
    limits: Annotated[FloatMatrix, Scratch(1, "terms", looked_up=True)],
) -> None:
    """For one fit and term: its df, its root sum of squares, and that root by the meat, if any."""
    fit, plan = item // plans.shape[0], item % plans.shape[0]
    shifted = constant * plans[plan, UNSHIFTS]
    rank = 0
    for i in range(terms):
        if factors[fit, entry_at(i, i)] > 0.0:
            kept = 0
            for j in range(terms if meat.shape[0] > 0 else 0):
                if factors[fit, entry_at(j, j)] > 0.0:
                    m[rank, kept] = meat[fit, i * terms + j]
                    kept += 1
            rank += 1
    for place in range(terms):
        j = plans[plan, FIRST_COLUMN + place]
        scale = load_column(factors, fit, j, terms, shifted, r, place)
        noise = NOISE_ALLOWANCE * max(-factors[fit, entry_at(j, j)], 0.0) * scale
        limits[0, place] = noise + COLLINEAR if rank < terms else 0.0
    scale = load_column(factors, fit, terms, terms, shifted, r, terms)

    first = done = 0
    for place in range(plans[plan, N_THROUGH]):
        first = done if place == plans[plan, N_BEFORE] else first
        squares = 0.0
        for i in range(done, rank):
            squares += r[i, place] * r[i, place]
        if sqrt(squares) > limits[0, place]:
            clear_column(r, m, place, done, rank, terms, rank if meat.shape[0] > 0 else 0)
            done += 1
    first = done if plans[plan, N_BEFORE] == plans[plan, N_THROUGH] else first
    squares = 0.0
    for i in range(first, done):
        squares += r[i, terms] * r[i, terms]
    results[item, DF], results[item, NORM] = done - first, sqrt(squares) / scale
    if meat.shape[0] > 0:
        squares = robust_squares(r, m, first, done, rank, terms)
    results[item, ROBUST_NORM] = sqrt(squares) / scale
