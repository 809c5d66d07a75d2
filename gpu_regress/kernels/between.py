"""The mean and the spread of some true values, from estimates with known errors, by REML.

This is the random-effects model of meta-analysis. Variances are in units of the least one, and
weights are scaled so that the greatest is 1: no power of them overflows.
"""

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    NAN,
    FloatMatrix,
    Ints,
    checked_on,
    kernel,
    log,
    sqrt,
)

MEAN, MEAN_ERROR, DEVIATION = range(3)  # the columns of `prior`
MOST_STEPS = 200
LAST_STEP = 1e-11  # as a share of the least variance plus that between the groups
LARGE_PRODUCT = 1e100


def weigh(
    estimate: FloatMatrix,
    std_error: FloatMatrix,
    row: int,
    start: int,
    stop: int,
    unit: float,
    centre: float,
    between: float,
) -> tuple[float, float, float, float]:
    """At one variance between groups: the mean, its error, the score, and a step to its root."""
    scale = between + 1.0
    per_unit = 1.0 / unit
    per_distance = per_unit / sqrt(scale)
    # Sums of the weights' first three powers, alone and times the distances and their squares.
    w1 = w2 = w3 = d1 = d2 = d3 = q2 = q3 = 0.0
    for at in range(start, stop):
        error = std_error[row, at] * per_unit
        if error == error:
            weight = scale / (between + error * error)
            pull = weight * (estimate[row, at] - centre) * per_distance
            square = weight * weight
            w1, w2, w3 = w1 + weight, w2 + square, w3 + square * weight
            d1, d2, d3 = d1 + pull, d2 + weight * pull, d3 + square * pull
            q2, q3 = q2 + pull * pull, q3 + weight * pull * pull
    move = d1 / w1
    score = q2 - move * (2.0 * d2 - move * w2) - (w1 - w2 / w1)
    expected = w2 - 2.0 * w3 / w1 + (w2 / w1) * (w2 / w1)
    tilt = d2 - move * w2
    observed = 2.0 * (q3 - move * (2.0 * d3 - move * w3) - tilt * tilt / w1) - expected
    # Newton's step near a maximum, and Fisher's, which does not creep, far from one.
    is_near = abs(observed - expected) < 0.5 * expected or 10.0 * abs(score) < observed
    step = scale * score / (observed if is_near else expected)
    return centre + move / per_distance, unit * sqrt(scale / w1), score, step


def deviance(
    estimate: FloatMatrix,
    std_error: FloatMatrix,
    row: int,
    start: int,
    stop: int,
    unit: float,
    mean: float,
    between: float,
) -> float:
    """Minus twice the restricted log likelihood, but for a constant."""
    total = weights = 0.0
    product, per_unit = 1.0, 1.0 / unit
    for at in range(start, stop):
        error, distance = std_error[row, at] * per_unit, (estimate[row, at] - mean) * per_unit
        if error == error:
            variance = between + error * error
            weight = 1.0 / variance
            weights += weight
            total += distance * weight * distance
            product *= variance
            if product > LARGE_PRODUCT:  # one logarithm serves many groups
                total, product = total + log(product), 1.0
    return total + log(product) + log(weights)


def _example(problem: Problem) -> Example:
    std_error = problem.positive(1, problem.n_rows)
    std_error[:, ::7] = np.nan
    estimate, prior = problem.normal(1, problem.n_rows), np.zeros((N_GROUPS, 3))
    return {"edges": problem.edges, "estimate": estimate, "std_error": std_error, "prior": prior}


@checked_on(_example)
@kernel
def find_priors(
    item: int, edges: Ints, estimate: FloatMatrix, std_error: FloatMatrix, prior: FloatMatrix
) -> None:
    """For one span of one row of estimates. Those whose errors are NaN are left out."""
    span, row = item // estimate.shape[0], item % estimate.shape[0]
    start, stop = edges[span], edges[span + 1]
    count, unit, mean = 0.0, INFINITY, NAN
    for at in range(start, stop):
        count += 1.0 if std_error[row, at] == std_error[row, at] else 0.0
        if std_error[row, at] < unit:
            unit, mean = std_error[row, at], estimate[row, at]
    prior[item, MEAN] = mean
    prior[item, MEAN_ERROR] = unit if count > 0.0 else NAN
    prior[item, DEVIATION] = 0.0 if count > 0.0 else NAN
    if count < 2.0:
        return

    # Start where metafor does: at the estimates' variance less their mean squared error.
    distances = excess = 0.0
    for at in range(start, stop):
        error, distance = std_error[row, at] / unit, (estimate[row, at] - mean) / unit
        if error == error:
            distances += distance
            excess += distance * distance - error * error * (1.0 - 1.0 / count)
    between = (excess - distances * distances / count) / (count - 1.0)
    between = between if between > 0.0 and between < INFINITY else 0.0
    common, common_error, score, step = weigh(
        estimate, std_error, row, start, stop, unit, mean, 0.0
    )
    mean, mean_error = common, common_error
    low, high = -1.0, INFINITY  # the score is positive at one, and negative at the other
    for turn in range(MOST_STEPS):
        if turn > 0 or between > 0.0:
            mean, mean_error, score, step = weigh(
                estimate, std_error, row, start, stop, unit, mean, between
            )
        if score > 0.0:
            low = between
        else:
            high = between
        settled = LAST_STEP * (between + 1.0)
        if high == 0.0 or abs(step) <= settled or high - low <= settled:
            break
        between = between + step if step > -between else between / 2.0 if turn < 8 else 0.0
        if not (between > low and between < high) or (turn > 30 and low >= 0.0):
            bisected = sqrt(max(low, 0.0) + 1.0) * sqrt(high + 1.0) - 1.0
            between = bisected if high < INFINITY else 4.0 * low + 1.0
    if between > 0.0:  # the likelihood may have a second peak, with no spread at all
        apart = deviance(estimate, std_error, row, start, stop, unit, mean, between)
        if deviance(estimate, std_error, row, start, stop, unit, common, 0.0) < apart:
            mean, mean_error, between = common, common_error, 0.0
    prior[item, MEAN], prior[item, MEAN_ERROR] = mean, mean_error
    prior[item, DEVIATION] = unit * sqrt(between)
