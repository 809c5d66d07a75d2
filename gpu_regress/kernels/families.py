"""The likelihoods of generalised linear models, as functions of the linear predictor `eta`."""

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    FloatMatrix,
    Floats,
    Lanes,
    Size,
    any_lane,
    checked_on,
    erfc,
    exp,
    kernel,
    lgamma,
    log,
    log1p,
    sqrt,
    where,
)
from gpu_regress.kernels.model_codes import BINOMIAL, GAMMA, INVERSE, LOG, LOGIT, POISSON, PROBIT

# The rows that `evaluate_family` writes. All but the first two are for a prior weight of 1.
MEAN, SLOPE, DEVIANCE, PEARSON, WEIGHT = range(5)

# Means are held at these predictors. Further out a row's weight would underflow, and drop the row.
FARTHEST, FARTHEST_PROBIT = 300.0, 25.0
ROOT_TWO_PI = 2.5066282746310002


def times_log(x: Lanes) -> Lanes:
    """`x log x`, which is 0 at 0."""
    inside = (x > 0.0) & (x != 1.0)
    return where(inside, x * log(x), 0.0) if any_lane(inside) else 0.0


def starting_predictor(variance: int, link: int, y: Lanes, trials: Lanes) -> Lanes:
    """Near the response, as R starts."""
    if variance == BINOMIAL:
        odds = (trials * y + 0.5) / (trials * (1.0 - y) + 0.5)
        return log(odds) * (0.6 if link == PROBIT else 1.0)
    mean = y + 0.1 if variance == POISSON else y
    return 1.0 / mean if link == INVERSE else log(mean)


def boundary_side(variance: int, y: Lanes) -> Lanes:
    """1 or -1 where the row's likelihood keeps rising as `eta` goes that way; else 0."""
    return where(y == 0.0, -1.0, where((y == 1.0) & (variance == BINOMIAL), 1.0, 0.0))


def mean_of(variance: int, link: int, eta: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The mean, one minus it without cancellation, and its derivative."""
    if link == INVERSE:
        mean = 1.0 / eta
        return mean, 1.0 - mean, -mean * mean
    if link == LOG:
        mean = exp(max(eta, -FARTHEST) if variance == POISSON else eta)
        return mean, 1.0 - mean, mean
    if link == LOGIT:
        odds = exp(-min(abs(eta), FARTHEST))
        small = odds / (1.0 + odds)
        slope = small * (1.0 - small)
    else:
        size = min(abs(eta), FARTHEST_PROBIT)
        small, slope = 0.5 * erfc(size * sqrt(0.5)), exp(-0.5 * size * size) / ROOT_TWO_PI
    return where(eta < 0.0, small, 1.0 - small), where(eta < 0.0, 1.0 - small, small), slope


def binomial_deviance(link: int, y: Lanes, eta: Lanes, small: Lanes) -> Lanes:
    log_large = log1p(-small)
    if link == LOGIT:
        log_small = log_large - abs(eta)
    else:
        log_small = log(small) - 0.5 * max(eta * eta - FARTHEST_PROBIT * FARTHEST_PROBIT, 0.0)
    unlikely = where(eta < 0.0, y, 1.0 - y)
    perfect = times_log(y) + times_log(1.0 - y)
    return 2.0 * (perfect - unlikely * log_small - (1.0 - unlikely) * log_large)


def far_hazard(size: Lanes) -> Lanes:
    """The normal density over its tail, from FARTHEST_PROBIT on."""
    return size + 1.0 / (size + 2.0 / (size + 3.0 / (size + 4.0 / size)))


def likelihood_at(
    variance: int, link: int, observed: int, y: Lanes, eta: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """A row's deviance, score, information (observed, or else expected) and Pearson residual²."""
    mean, rest, slope = mean_of(variance, link, eta)
    if variance == BINOMIAL:
        deviance = binomial_deviance(link, y, eta, min(mean, rest))
        gap = y * rest - (1.0 - y) * mean
        per_variance = 1.0 / (mean * rest)
        score, weight = gap, slope
        if link == PROBIT:
            score, weight = gap * slope * per_variance, slope * per_variance * slope
        if link == PROBIT and any_lane(abs(eta) > FARTHEST_PROBIT):
            # The mean is held there, but a row on the wrong side has an ever larger score.
            hazard = far_hazard(max(abs(eta), FARTHEST_PROBIT))
            gain = where(abs(eta) > FARTHEST_PROBIT, hazard - far_hazard(FARTHEST_PROBIT), 0.0)
            unlikely = where(eta < 0.0, y, y - 1.0)
            score += unlikely * gain
            deviance += 2.0 * abs(unlikely) * log1p(gain / far_hazard(FARTHEST_PROBIT))
        if link == PROBIT and observed:
            near = max(min(eta, FARTHEST_PROBIT), -FARTHEST_PROBIT)
            up, down = slope / mean, slope / rest
            weight = y * up * (up + near) + (1.0 - y) * down * (down - near)
        return deviance, score, weight, gap * gap * per_variance
    excess = (y - mean) / mean
    if variance == POISSON:
        deviance = 2.0 * (y * log1p(max(excess, 1e-16 - 1.0)) - (y - mean))
        deviance += 2.0 * y * max(-FARTHEST - eta, 0.0)  # beyond where the mean is held
        return deviance, y - mean, mean, excess * (y - mean)
    deviance = 2.0 * (y / mean - 1.0 - log(y / mean))
    if link == INVERSE:
        return deviance, mean - y, mean * mean, excess * excess
    vanished = y / mean < 1e-300  # as when the mean overflows
    if any_lane(vanished):
        deviance = where(vanished, 2.0 * (eta - log(y) - 1.0), deviance)
        excess = where(vanished, -1.0, excess)
    return deviance, excess, y / mean if observed else 1.0, excess * excess


def log_factorial_excess(n: Lanes) -> Lanes:
    """`log(n!) - (n log n - n)`, without the cancellation."""
    if not any_lane((n != 0.0) & (n != 1.0)):
        return n
    stirling = log(ROOT_TWO_PI * sqrt(n)) + (1.0 - 1.0 / (30.0 * n * n)) / (12.0 * n)
    return where(n > 300.0, stirling, lgamma(min(n, 300.0) + 1.0) - (times_log(n) - n))


def saturated_likelihood(variance: int, y: Lanes, prior: Lanes) -> Lanes:
    """The log-likelihood of a perfect fit; for Gamma, the part that is free of the dispersion."""
    if variance == POISSON:
        return -prior * log_factorial_excess(y)
    if variance == GAMMA:
        return -prior * log(y)
    if not any_lane((y > 0.0) & (y < 1.0)):
        return 0.0 * y
    apart = log_factorial_excess(prior * y) + log_factorial_excess(prior * (1.0 - y))
    return log_factorial_excess(prior) - apart


def _example(problem: Problem) -> Example:
    eta, response = problem.positive(2, N_GROUPS)
    return {"observed": 1, "eta": eta, "response": response, "evaluated": np.zeros((5, N_GROUPS))}


@checked_on(_example, variance=BINOMIAL, link=PROBIT)
@kernel
def evaluate_family(
    item: int,
    variance: Size,
    link: Size,
    observed: int,
    eta: Floats,
    response: Floats,
    evaluated: FloatMatrix,
) -> None:
    """One row's column of `evaluated`. With no responses, only MEAN and SLOPE."""
    mean, _, slope = mean_of(variance, link, eta[item])
    evaluated[MEAN, item], evaluated[SLOPE, item] = mean, slope
    if response.shape[0] > 0:
        y = response[item]
        deviance, _, weight, pearson = likelihood_at(variance, link, observed, y, eta[item])
        evaluated[DEVIANCE, item], evaluated[PEARSON, item] = deviance, pearson
        evaluated[WEIGHT, item] = weight
