"""The lasso, ridge and non-negative least squares, solved exactly from a factor.

The ridge is absorbed as extra rows. Terms then enter an active set one by one, the most promising
first, and leave when their coefficients reach zero. Rotations keep the active columns triangular,
so that the conditioning is never squared and the result needs no tolerance on its iterations.
"""

from typing import Annotated

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.givens import make_rotation, rotate
from gpu_regress.kernels.language import (
    INFINITY,
    NAN,
    FloatMatrix,
    Floats,
    Scratch,
    Size,
    checked_on,
    fma,
    kernel,
    sqrt,
    team,
)
from gpu_regress.kernels.packed import entry_at, normalizer, shift_at
from gpu_regress.kernels.solve import (
    NON_FINITE,
    NOT_CONVERGED,
    SPREAD_ROUNDING,
    TOO_FEW_ROWS,
    Solved,
    example_solved,
)

# `a` holds the scaled factor in its first `terms` rows, and below it these facts about each
# column, which move with the column. After them comes a spare row.
TERM, SCALE, THRESHOLD, SIGN, COEFFICIENT, SPARE = range(6)
CHANGES_PER_TERM = 50


def filled_rows(a: FloatMatrix, terms: int) -> int:
    """How many of the factor's rows are in use: few, if there are more terms than observations.

    The response is no term, so its TERM holds this.
    """
    return int(a[terms + TERM, terms])


def eliminate(a: FloatMatrix, top: int, bottom: int, column: int) -> None:
    """Rotate two rows so that `a[bottom, column]` becomes 0. Earlier columns are 0 in both."""
    if a[bottom, column] != 0.0:
        cosine, sine = make_rotation(a[top, column], a[bottom, column])
        for later in team(a.shape[1] - column):
            k = column + later
            a[top, k], a[bottom, k] = rotate(a[top, k], a[bottom, k], cosine, sine)
        for _ in team(1):
            a[bottom, column] = 0.0


def swap_columns(a: FloatMatrix, j: int, k: int, terms: int) -> None:
    height = filled_rows(a, terms)
    for at in team(height + SPARE):
        i = at if at < height else terms + at - height
        a[i, j], a[i, k] = a[i, k], a[i, j]


def back_substitute(a: FloatMatrix, first: int, active: int, row: int) -> None:
    """Solve the active triangle for the values in a row of `a`, in place."""
    for back in range(active - first):
        j = active - 1 - back
        value = a[row, j] / a[j, j]
        for later in team(j - first):
            a[row, first + later] = fma(-a[first + later, j], value, a[row, first + later])
        for _ in team(1):
            a[row, j] = value


def solve_active(a: FloatMatrix, first: int, active: int, terms: int) -> None:
    """Set the coefficients, and in SPARE the residual that their thresholds hold open."""
    for later in team(active - first):
        j = first + later
        a[terms + SPARE, j] = a[terms + SIGN, j] * a[terms + THRESHOLD, j]
    for i in range(first, active):
        value = a[terms + SPARE, i] / a[i, i]
        for later in team(active - i - 1):
            j = i + 1 + later
            a[terms + SPARE, j] = fma(-a[i, j], value, a[terms + SPARE, j])
        for _ in team(1):
            a[terms + SPARE, i], a[terms + COEFFICIENT, i] = value, a[i, terms] - value
    back_substitute(a, first, active, terms + COEFFICIENT)


def choose_entering(a: FloatMatrix, first: int, active: int, terms: int, positive: int) -> float:
    """Put the most promising column just after the active ones; return its excess gradient."""
    height = filled_rows(a, terms)
    for later in team(terms - active):
        j = active + later
        gradient = size = fresh = squares = 0.0
        for i in range(first, active):
            gradient = fma(a[i, j], a[terms + SPARE, i], gradient)
            size += abs(a[i, j] * a[terms + SPARE, i])
        for i in range(active, height):
            fresh, squares = fma(a[i, j], a[i, terms], fresh), fma(a[i, j], a[i, j], squares)
        if squares > SPREAD_ROUNDING * SPREAD_ROUNDING:
            gradient += fresh
            size += sqrt(squares)
        excess = (gradient if positive else abs(gradient)) - a[terms + THRESHOLD, j]
        a[terms + SIGN, j] = -1.0 if gradient < 0.0 else 1.0
        a[terms + SPARE, j] = excess if excess > SPREAD_ROUNDING * size else 0.0
    best, chosen = 0.0, active
    for j in range(active, terms):
        if a[terms + SPARE, j] > best:
            best, chosen = a[terms + SPARE, j], j
    if best > 0.0:
        swap_columns(a, active, chosen, terms)
        for i in range(active + 1, height):
            eliminate(a, active, i, active)
    return best


def deactivate(a: FloatMatrix, leaving: int, last: int, terms: int) -> None:
    """Move a column to the place `last`, keeping those before it triangular."""
    for j in range(leaving, last):
        swap_columns(a, j, j + 1, terms)
        eliminate(a, j, j + 1, j)


def bring_in(
    a: FloatMatrix, first: int, active: int, terms: int, excess: float, signed: bool
) -> int:
    """Grow the entering coefficient until it is best; return the new end of the active set.

    An active coefficient that reaches zero on the way leaves. Returns -1 if nothing stops it.
    """
    while True:
        for later in team(active - first):
            i = first + later
            a[terms + SPARE, i] = -a[terms + SIGN, active] * a[i, active]
        back_substitute(a, first, active, terms + SPARE)
        curvature = a[active, active] * a[active, active]
        step, leaving = excess / curvature, -1
        for j in range(first, active):
            if signed and a[terms + SPARE, j] * a[terms + SIGN, j] < 0.0:
                to_zero = max(-a[terms + COEFFICIENT, j] / a[terms + SPARE, j], 0.0)
                if to_zero < step:
                    step, leaving = to_zero, j
        if leaving < 0:
            return active + 1 if step < INFINITY else -1
        for later in team(active - first):
            j = first + later
            a[terms + COEFFICIENT, j] = fma(step, a[terms + SPARE, j], a[terms + COEFFICIENT, j])
        for _ in team(1):
            a[terms + COEFFICIENT, active] += step * a[terms + SIGN, active]
            a[terms + COEFFICIENT, leaving] = 0.0
        excess -= step * curvature
        deactivate(a, leaving, active, terms)
        active -= 1


def minimise(
    a: FloatMatrix, first: int, active: int, terms: int, positive: int, signed: bool
) -> int:
    """Bring terms in until none helps; return the end of the active set, or -1 on failure."""
    changes = 0
    while active >= 0 and changes < CHANGES_PER_TERM * terms:  # a card would unroll a `for`
        solve_active(a, first, active, terms)
        excess = choose_entering(a, first, active, terms, positive)
        if excess == 0.0:
            return active
        active = bring_in(a, first, active, terms, excess, signed)
        changes += 1
    return -1


def stored(factors: FloatMatrix, fit: int, i: int, j: int) -> float:
    """An entry of a solved factor, in which a dropped term's diagonal is not R's."""
    return max(factors[fit, entry_at(i, j)], 0.0) if i == j else factors[fit, entry_at(i, j)]


def load_problem(
    factors: FloatMatrix, fit: int, first: int, terms: int, l2: float, a: FloatMatrix
) -> None:
    height = terms if l2 > 0.0 else first + 1
    for j in range(first, terms):
        for i in range(height - 1, j + 1):
            if factors[fit, entry_at(i, j)] != 0.0:
                height = min(i + 2, terms)  # with a row of zeros, for a term that adds nothing new
    for later in team(terms + 1 - first):
        j = first + later
        largest = sqrt(l2) if j < terms else 0.0
        for i in range(first, j + 1 if j == terms else min(j + 1, height)):
            largest = max(largest, abs(stored(factors, fit, i, j)))
        scale = normalizer(largest) if largest > 0.0 else 1.0
        for i in range(first, height):
            a[i, j] = stored(factors, fit, i, j) * scale if i <= j else 0.0
        a[terms + TERM, j] = j if j < terms else height
        a[terms + SCALE, j], a[terms + COEFFICIENT, j] = scale, 0.0
        a[terms + SIGN, j] = a[terms + THRESHOLD, j] = 0.0
    for j in range(first, terms if l2 > 0.0 else 0):
        for k in team(terms + 1):
            a[terms + SPARE, k] = sqrt(l2) * a[terms + SCALE, j] if k == j else 0.0
        for k in range(j, terms):
            eliminate(a, k, terms + SPARE, k)


def set_thresholds(
    a: FloatMatrix, first: int, terms: int, l1: float, noise: FloatMatrix, fit: int
) -> None:
    for later in team(terms - first):
        j = first + later
        excluded = noise.shape[0] > 0 and noise[fit, int(a[terms + TERM, j])] == INFINITY
        threshold = l1 * a[terms + SCALE, j] * a[terms + SCALE, terms]
        a[terms + THRESHOLD, j] = INFINITY if excluded else threshold


def store_estimates(
    fit: int, first: int, active: int, terms: int, signed: bool, solved: Solved, a: FloatMatrix
) -> None:
    if active < 0:
        solved.flags[fit], solved.rank[fit] = NOT_CONVERGED, 0
        for j in range(terms):
            solved.estimate[fit, j] = NAN
        return
    solved.rank[fit] = first
    for j in range(first, terms):
        coefficient = a[terms + COEFFICIENT, j]
        if j >= active or (signed and coefficient * a[terms + SIGN, j] <= 0.0):
            coefficient = 0.0
        solved.rank[fit] += 1 if coefficient != 0.0 else 0
        unscaled = coefficient * a[terms + SCALE, j] / a[terms + SCALE, terms]
        solved.estimate[fit, int(a[terms + TERM, j])] = unscaled


def store_solution(
    factors: FloatMatrix, fit: int, first: int, terms: int, solved: Solved, a: FloatMatrix
) -> None:
    """Finish the estimates, and turn the factor into one that predicts with them."""
    scale = a[terms + SCALE, terms]
    squares = factors[fit, entry_at(terms, terms)] * scale
    squares *= squares
    level = 0.0
    for i in range(terms):
        rest = factors[fit, entry_at(i, terms)]
        for j in range(max(i, first), terms):
            if solved.estimate[fit, j] != 0.0:
                rest = fma(-stored(factors, fit, i, j), solved.estimate[fit, j], rest)
        if i < first:
            level = rest / factors[fit, entry_at(0, 0)]
        else:
            squares = fma(rest * scale, rest * scale, squares)
    factors[fit, entry_at(terms, terms)] = sqrt(squares) / scale
    intercept = factors[fit, shift_at(terms)] + level
    for j in range(terms):
        for i in range(j + 1):
            factors[fit, entry_at(i, j)] = 1.0 if i == j else 0.0
        factors[fit, entry_at(j, terms)] = level if j < first else solved.estimate[fit, j]
        if j >= first:
            intercept = fma(-factors[fit, shift_at(j)], solved.estimate[fit, j], intercept)
    if first:
        solved.estimate[fit, 0] = intercept


def _example(problem: Problem) -> Example:
    penalty = {"positive": 0, "l1_ratio": 0.3, "penalty": problem.positive(N_GROUPS) / 3}
    return example_solved(problem) | penalty | {"constant": 1}


@checked_on(_example)
@kernel
def shrink_estimates(
    item: int,
    factors: FloatMatrix,
    terms: Size,
    constant: int,
    positive: int,
    l1_ratio: float,
    penalty: Floats,
    noise: FloatMatrix,
    solved: Solved,
    a: Annotated[FloatMatrix, Scratch("terms + 6", "terms + 1", scope="team")],
) -> None:
    """Replace one fit's least-squares solution. `constant` is 1 for an intercept, which is free.

    `penalty` is on half the sum of squares, not half their mean. `noise[fit, j]`, unless empty, is
    infinite for a term that must stay at 0.
    """
    failed = solved.flags[item] & (NON_FINITE | TOO_FEW_ROWS)
    for _ in team(1):
        solved.flags[item] = failed
    if failed:
        return
    l1 = penalty[item] * l1_ratio
    load_problem(factors, item, constant, terms, penalty[item] * (1.0 - l1_ratio), a)
    set_thresholds(a, constant, terms, l1, noise, item)
    signed = l1 > 0.0 or positive > 0
    active = minimise(a, constant, constant, terms, positive, signed)
    for _ in team(1):
        store_estimates(item, constant, active, terms, signed, solved, a)
        if active >= 0:
            store_solution(factors, item, constant, terms, solved, a)
