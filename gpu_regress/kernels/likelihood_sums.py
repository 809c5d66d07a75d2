"""Sums over a generalised linear model's rows at given coefficients."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.families import FARTHEST, likelihood_at, log_ratio, saturated_likelihood
from gpu_regress.kernels.iteration import add_terms, load_coefficients
from gpu_regress.kernels.language import (
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    checked_on,
    exp,
    fma,
    in_step,
    kernel,
    where,
)
from gpu_regress.kernels.model_codes import LOG, NEGATIVE_BINOMIAL
from gpu_regress.kernels.packed import gather, scatter, shift_at
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    EXTRA,
    FIT,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    point_at_tile,
    read_block,
    read_side,
)
from gpu_regress.kernels.stirling import remainder_slopes

DEVIANCE, SATURATED_LIKELIHOOD = range(2)  # the totals of `sum_likelihoods`
# The totals of `sum_theta_scores`, where alpha is 1 / theta: minus the largest mean; the
# likelihood's two derivatives by alpha; and weighted sums of 1, of the slope of the log variance in
# alpha, of its square, and of the squared relative residual.
LARGEST_MEAN, SCORE, CURVATURE, WEIGHT, SLOPE, SQUARED_SLOPE, SPREAD = range(7)
N_THETA_TOTALS = 7
LARGEST_SPREAD = 100.0  # of one row, so that a count at a tiny mean does not rule the first guess


def read_predictors(
    rows: Rows,
    cursor: IntMatrix,
    done: int,
    n: int,
    terms: int,
    has_extra: int,
    base: Lanes,
    term: LaneMatrix,
    block: LaneMatrix,
    weight: LaneMatrix,
    per_row: LaneMatrix,
) -> None:
    """Read a block, and put its predictors in `per_row[1]`. EXTRA is the offset."""
    read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
    if has_extra:
        read_side(rows, cursor, EXTRA, done, n, weight)
    for i in range(min(n, block.shape[1])):
        per_row[1, i] = base + (weight[EXTRA, i] if has_extra else 0.0)
    add_terms(n, terms, term, block, per_row)


def _example(problem: Problem, n_totals: int) -> Example:
    """An alpha that is small but not 0 would magnify the last digit of `log` in the curvature."""
    ancillary = (0.5 + problem.positive(N_GROUPS, 1)) * (np.arange(N_GROUPS) % 3)[:, None]
    return problem.totals(n_totals) | {"has_extra": 1, "ancillary": ancillary}


@checked_on(lambda problem: _example(problem, 2), variance=NEGATIVE_BINOMIAL, link=LOG)
@in_step
@kernel
def sum_likelihoods(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    variance: Size,
    link: Size,
    has_extra: int,
    factors: FloatMatrix,
    ancillary: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(2, "height")],
    term: Annotated[LaneMatrix, Scratch(2, "terms")],
) -> None:
    """Each tile's deviance at the factor's fit, and its `saturated_likelihood`."""
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    load_coefficients(factors, cursor, terms, term)
    base, own = gather(factors, cursor, FIT, shift_at(terms)), gather(ancillary, cursor, FIT, 0)
    deviance = saturated = 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_predictors(rows, cursor, done, n, terms, has_extra, base, term, block, weight, per_row)
        for i in range(min(n, height)):
            usable = weight[ROOT_WEIGHT, i] > 0.0
            y, eta = where(usable, block[terms, i], 1.0), where(usable, per_row[1, i], 1.0)
            prior = weight[PRECISION, i] if rows.weighted else 1.0
            repeats = weight[FREQUENCY, i] if rows.weighted else 1.0
            lost, _, _, _ = likelihood_at(variance, link, 0, y, eta, own)
            deviance += where(usable, prior * repeats * lost, 0.0)
            saturated += where(usable, repeats * saturated_likelihood(variance, y, prior, own), 0.0)
        done += height
    point_at_tile(rows, cursor, 0)
    scatter(totals, cursor, FIT, DEVIANCE, deviance)
    scatter(totals, cursor, FIT, SATURATED_LIKELIHOOD, saturated)


def theta_derivatives(y: Lanes, mean: Lanes, alpha: Lanes) -> tuple[Lanes, Lanes]:
    """A row's log-likelihood's two derivatives by alpha, but for those of -δ(theta).

    With u = alpha (y - mean) / (1 + alpha mean), the part that holds the mean has the derivative
    (u - log(1 + u)) / alpha². The rest is -log(1 + alpha y) / 2 + δ(y + theta) - δ(theta).
    """
    narrowing, own = 1.0 / fma(alpha, mean, 1.0), fma(alpha, y, 1.0)
    residual, ratio, per_own = (y - mean) * narrowing, own * narrowing, 1.0 / own
    u = alpha * residual
    per_u, is_tiny = 1.0 / u, abs(u) < 1e-3
    series = fma(fma(fma(fma(u, 1.0 / 6.0, -0.2), u, 0.25), u, -1.0 / 3.0), u, 0.5)
    share = where(is_tiny, series, (u - log_ratio(ratio, u)) * per_u * per_u)
    series = residual * fma(fma(-0.6, u, 0.5), u, -1.0 / 3.0) - mean * per_own
    change = where(is_tiny, series, (per_own - 2.0 * share) * residual * per_u)
    first, second = remainder_slopes(alpha * per_own)
    squares, count, chain = residual * residual, y * per_own, per_own * per_own
    score = squares * share - 0.5 * count + first * chain
    curvature = squares * change + 0.5 * count * count
    return score, curvature + chain * (second * chain - 2.0 * first * count)


@checked_on(lambda problem: _example(problem, N_THETA_TOTALS))
@in_step
@kernel
def sum_theta_scores(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    has_extra: int,
    factors: FloatMatrix,
    ancillary: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(2, "height")],
    term: Annotated[LaneMatrix, Scratch(2, "terms")],
    total: Annotated[LaneMatrix, Scratch(1, N_THETA_TOTALS)],
) -> None:
    """What the search for a negative binomial's theta needs of each tile, at the factor's fit."""
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    load_coefficients(factors, cursor, terms, term)
    base, alpha = gather(factors, cursor, FIT, shift_at(terms)), gather(ancillary, cursor, FIT, 0)
    first, second = remainder_slopes(alpha)
    for at in range(N_THETA_TOTALS):
        total[0, at] = 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_predictors(rows, cursor, done, n, terms, has_extra, base, term, block, weight, per_row)
        for i in range(min(n, height)):
            usable = weight[ROOT_WEIGHT, i] > 0.0
            y = where(usable, block[terms, i], 0.0)
            mean = exp(max(where(usable, per_row[1, i], -FARTHEST), -FARTHEST))
            prior = weight[PRECISION, i] * weight[FREQUENCY, i] if rows.weighted else 1.0
            counted, slope = where(usable, prior, 0.0), mean / fma(alpha, mean, 1.0)
            score, curvature = theta_derivatives(y, mean, alpha)
            relative = y / mean - 1.0
            total[0, LARGEST_MEAN] = min(total[0, LARGEST_MEAN], -mean)
            total[0, SCORE] += counted * (score - first)
            total[0, CURVATURE] += counted * (curvature - second)
            total[0, WEIGHT] += counted
            total[0, SLOPE] += counted * slope
            total[0, SQUARED_SLOPE] += counted * slope * slope
            total[0, SPREAD] += counted * min(relative * relative, LARGEST_SPREAD)
        done += height
    point_at_tile(rows, cursor, 0)
    for at in range(N_THETA_TOTALS):
        scatter(totals, cursor, FIT, at, total[0, at])
