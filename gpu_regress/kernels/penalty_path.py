"""Cross-validation from factors: fit on one, for each penalty in turn, and measure on another."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    NAN,
    FloatMatrix,
    Floats,
    Ints,
    Scratch,
    Size,
    checked_on,
    exp,
    fma,
    kernel,
    log,
    sqrt,
    team,
)
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, normalizer, shift_at
from gpu_regress.kernels.shrink import (
    COEFFICIENT,
    SCALE,
    SIGN,
    SPARE,
    TERM,
    deactivate,
    load_problem,
    minimise,
    set_thresholds,
    solve_active,
)

PREVIOUS = SPARE + 1  # one more row of `a`
# How far a grid goes below the penalty that matters to the narrowest term, as in glmnet: less far
# when the terms could fit the rows exactly.
DEPTH, DEPTH_IF_WIDE = 1e-4, 1e-2
RIDGE_HEIGHT = 1e3  # a ridge of this many variances leaves a thousandth of a slope
WIDEST_GRID = 1e-14


def follow_thresholds(a: FloatMatrix, first: int, active: int, terms: int) -> int:
    """Move the coefficients to their new optimum. One that reaches zero on the way leaves."""
    while True:
        for later in team(active - first):
            a[terms + PREVIOUS, first + later] = a[terms + COEFFICIENT, first + later]
        solve_active(a, first, active, terms)
        share, leaving = 1.0, -1
        for j in range(first, active):
            before = max(a[terms + PREVIOUS, j] * a[terms + SIGN, j], 0.0)
            after = a[terms + COEFFICIENT, j] * a[terms + SIGN, j]
            if after < 0.0 and before / (before - after) <= share:
                share, leaving = before / (before - after), j
        if leaving < 0:
            return active
        for later in team(active - first):
            j = first + later
            change = a[terms + COEFFICIENT, j] - a[terms + PREVIOUS, j]
            moved = fma(share, change, a[terms + PREVIOUS, j])
            a[terms + COEFFICIENT, j] = 0.0 if j == leaving else moved
        active -= 1
        deactivate(a, leaving, active, terms)


def held_out_squares(
    training: FloatMatrix,
    held_out: FloatMatrix,
    fold: int,
    first: int,
    active: int,
    terms: int,
    unit: float,
    a: FloatMatrix,
) -> float:
    """‖R (b, −1)‖² in `unit`s, for the fold's own R and the coefficients in `a`."""
    for later in team(active - first):
        j = first + later
        slope = a[terms + COEFFICIENT, j] * a[terms + SCALE, j] / a[terms + SCALE, terms]
        a[terms + PREVIOUS, j] = slope
    level = 0.0  # the intercept, once the columns are shifted as the fold's are
    if first:
        level = training[fold, entry_at(0, terms)]
        gap = training[fold, shift_at(terms)] - held_out[fold, shift_at(terms)]
        for j in range(first, active):
            term, slope = int(a[terms + TERM, j]), a[terms + PREVIOUS, j]
            level = fma(-training[fold, entry_at(0, term)], slope, level)
            gap = fma(held_out[fold, shift_at(term)] - training[fold, shift_at(term)], slope, gap)
        level = level / training[fold, entry_at(0, 0)] + gap
    for i in team(terms + 1):
        rest = held_out[fold, entry_at(i, terms)]
        if i < first:
            rest = fma(-held_out[fold, entry_at(0, 0)], level, rest)
        for j in range(first, active):
            term = int(a[terms + TERM, j])
            if i <= term:
                rest = fma(-held_out[fold, entry_at(i, term)], a[terms + PREVIOUS, j], rest)
        a[terms + SPARE, i] = rest * unit
    squares = 0.0
    for i in range(terms + 1):
        squares = fma(a[terms + SPARE, i], a[terms + SPARE, i], squares)
    return squares


def _example(problem: Problem) -> Example:
    return {
        **dict.fromkeys(("training", "factors"), problem.factors()),
        "held_out": problem.factors(),
        "owner": np.arange(N_GROUPS) // 2,
        "constant": 1,
        "positive": 0,
        "l1_ratio": 1.0,
        "penalties": np.tile([0.9, 0.3, 0.01], (N_GROUPS, 1)),
        "total_weight": problem.positive(N_GROUPS),
        "units": problem.positive(N_GROUPS),
        "noise": np.zeros((0, problem.terms + 1)),
        "errors": problem.normal(N_GROUPS, 3),
    }


@checked_on(_example)
@kernel
def measure_fold_errors(
    item: int,
    training: FloatMatrix,
    held_out: FloatMatrix,
    owner: Ints,
    terms: Size,
    constant: int,
    positive: int,
    l1_ratio: float,
    penalties: FloatMatrix,
    total_weight: Floats,
    units: Floats,
    noise: FloatMatrix,
    errors: FloatMatrix,
    a: Annotated[FloatMatrix, Scratch("terms + 7", "terms + 1", scope="team")],
) -> None:
    """One fold's sum of squared errors at each of its fit's penalties, which fall.

    `penalties`, `units` and `noise` have a row for each fit; the others, for each fold.
    """
    fit, active = owner[item], -1
    for at in range(penalties.shape[1]):
        penalty = penalties[fit, at] * total_weight[item]
        l1, l2 = penalty * l1_ratio, penalty * (1.0 - l1_ratio)
        signed = l1 > 0.0 or positive > 0
        if active < 0 or l1_ratio < 1.0:  # a ridge is part of the factor
            load_problem(training, item, constant, terms, l2, a)
            active = constant
        set_thresholds(a, constant, terms, l1, noise, fit)
        if signed:
            active = follow_thresholds(a, constant, active, terms)
        active = minimise(a, constant, active, terms, positive, signed)
        squares = NAN
        if active >= 0:
            squares = held_out_squares(
                training, held_out, item, constant, active, terms, units[fit], a
            )
        for _ in team(1):
            errors[item, at] = squares


def column_norm(factors: FloatMatrix, fit: int, first: int, j: int) -> float:
    """After what the intercept explains, if there is one."""
    largest = squares = 0.0
    for i in range(first, j + 1):
        largest = max(largest, abs(factors[fit, entry_at(i, j)]))
    scale = normalizer(largest)
    for i in range(first, j + 1):
        entry = factors[fit, entry_at(i, j)] * scale
        squares = fma(entry, entry, squares)
    return sqrt(squares) / scale


@checked_on(_example)
@kernel
def lay_out_penalties(
    item: int,
    factors: FloatMatrix,
    terms: Size,
    constant: int,
    l1_ratio: float,
    total_weight: Floats,
    noise: FloatMatrix,
    penalties: FloatMatrix,
) -> None:
    """A geometric grid, from where every slope is 0 to where each is almost free."""
    steepest = widest = 0.0
    narrowest = INFINITY
    for j in range(constant, terms):
        norm = column_norm(factors, item, constant, j)
        if norm > 0.0 and not (noise.shape[0] > 0 and noise[item, j] == INFINITY):
            gradient = 0.0
            for i in range(constant, j + 1):
                entry = factors[item, entry_at(i, j)]
                gradient = fma(entry, factors[item, entry_at(i, terms)], gradient)
            steepest = max(steepest, abs(gradient))
            widest, narrowest = max(widest, norm), min(narrowest, norm)
    top = bottom = INFINITY
    if l1_ratio > 0.0:
        top = steepest / l1_ratio
        bottom = min(narrowest * column_norm(factors, item, constant, terms) / l1_ratio, top)
    if l1_ratio < 1.0:
        top = min(top, RIDGE_HEIGHT * widest * widest / (1.0 - l1_ratio))
        bottom = min(bottom, narrowest * narrowest / (1.0 - l1_ratio))
    depth = DEPTH if factors[item, OBSERVATIONS] > terms else DEPTH_IF_WIDE
    fall = max(depth * bottom / top, WIDEST_GRID)
    if not top > 0.0:  # nothing varies, so every penalty gives the same fit
        top, fall = total_weight[item], depth
    for at in range(penalties.shape[1]):
        step = exp(log(fall) * at / (penalties.shape[1] - 1))
        penalties[item, at] = top / total_weight[item] * step
