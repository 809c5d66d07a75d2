"""The likelihoods of generalised linear models, as functions of the linear predictor `eta`.

`ancillary` is a number that a fit holds fixed: the negative binomial's 1 / theta, which is 0 for
Poisson counts, and the least mean that a Gaussian fit starts from.
"""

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
    inlined,
    kernel,
    log,
    log1p,
    sqrt,
    where,
)
from gpu_regress.kernels.model_codes import (
    BINOMIAL,
    CLOGLOG,
    GAMMA,
    GAUSSIAN,
    IDENTITY,
    INVERSE,
    LOG,
    LOGIT,
    NEGATIVE_BINOMIAL,
    POISSON,
    PROBIT,
)
from gpu_regress.kernels.stirling import ROOT_TWO_PI, log_factorial_excess, times_log

# The rows that `evaluate_family` writes. All but the first two are for a prior weight of 1.
MEAN, SLOPE, DEVIANCE, PEARSON, WEIGHT = range(5)

# Means are held at these predictors. Further out a row's weight would underflow, and drop the row.
FARTHEST, FARTHEST_PROBIT = 300.0, 25.0
FARTHEST_CLOGLOG = 5.703782474656201  # upwards: the log of FARTHEST


def starting_predictor(
    variance: int, link: int, y: Lanes, trials: Lanes, ancillary: Lanes
) -> Lanes:
    """Near the response, as R starts."""
    if variance == BINOMIAL:
        odds = (trials * y + 0.5) / (trials * (1.0 - y) + 0.5)
        if link == CLOGLOG:
            return log(log1p(odds))
        return log(odds) * (0.6 if link == PROBIT else 1.0)
    mean = y if variance == GAMMA else max(y, ancillary) if variance == GAUSSIAN else y + 0.1
    return 1.0 / mean if link == INVERSE else log(mean)


def boundary_side(variance: int, y: Lanes) -> Lanes:
    """1 or -1 where the row's likelihood keeps rising as `eta` goes that way; else 0."""
    return where(y <= 0.0, -1.0, where((y == 1.0) & (variance == BINOMIAL), 1.0, 0.0))


def cloglog_mean(eta: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    hazard = exp(max(min(eta, FARTHEST_CLOGLOG), -FARTHEST))
    rest, series = exp(-hazard), 1.0
    for back in range(10):
        series = 1.0 - hazard * (1.0 / (11 - back)) * series
    return where(hazard < 0.125, hazard * series, 1.0 - rest), rest, hazard * rest


@inlined
def mean_of(variance: int, link: int, eta: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The mean, one minus it without cancellation, and its derivative."""
    if link == CLOGLOG:
        return cloglog_mean(eta)
    if link == IDENTITY:
        return eta, 1.0 - eta, 1.0 + 0.0 * eta
    if link == INVERSE:
        mean = 1.0 / eta
        return mean, 1.0 - mean, -mean * mean
    if link == LOG:
        mean = exp(eta if variance == GAMMA else max(eta, -FARTHEST))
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


def cloglog_likelihood(observed: int, y: Lanes, eta: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    mean, rest, slope = cloglog_mean(eta)
    # The mean is held at both ends, but a row on the wrong side keeps its pull.
    hazard, held = exp(max(min(eta, FARTHEST), -FARTHEST)), slope / rest
    log_mean = where(mean < 0.5, log(mean) + min(eta + FARTHEST, 0.0), log1p(-rest))
    deviance = 2.0 * (times_log(y) + times_log(1.0 - y) - y * log_mean + (1.0 - y) * hazard)
    up, gap = slope / mean, y * rest - (1.0 - y) * mean
    weight = up * held
    if observed:
        bend = where(held < 1e-4, held * (0.5 + held / 12.0), up + held - 1.0)
        weight = y * up * bend + (1.0 - y) * hazard
    return deviance, y * up - (1.0 - y) * hazard, weight, gap * gap / (mean * rest)


def log_ratio(ratio: Lanes, excess: Lanes) -> Lanes:
    """`log(ratio)`, where `excess` is `ratio - 1` found without cancellation."""
    return log(ratio) + where(abs(excess) < 0.5, (excess - (ratio - 1.0)) / ratio, 0.0)


def negative_binomial_likelihood(
    observed: int, y: Lanes, eta: Lanes, alpha: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """`alpha` is 1 / theta. No term grows as that vanishes, nor with the size of the counts."""
    mean, own = exp(max(eta, -FARTHEST)), 1.0 + alpha * y
    narrowing = 1.0 / (1.0 + alpha * mean)
    score, weight = (y - mean) * narrowing, mean * narrowing
    excess = alpha * score
    spread = where(excess == 0.0, 1.0, log_ratio(own * narrowing, excess) / excess)
    per_weight = 1.0 / (weight * own)
    pull = log_ratio(y * per_weight, score * per_weight) + max(-FARTHEST - eta, 0.0)
    deviance = 2.0 * (where(y > 0.0, y * pull, 0.0) - score * spread)
    pearson = score * (y - mean) / mean
    return deviance, score, weight * (own * narrowing) if observed else weight, pearson


@inlined
def likelihood_at(
    variance: int, link: int, observed: int, y: Lanes, eta: Lanes, ancillary: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """A row's deviance, score, information (observed, or else expected) and Pearson residual²."""
    if link == CLOGLOG:
        return cloglog_likelihood(observed, y, eta)
    if variance == NEGATIVE_BINOMIAL:
        return negative_binomial_likelihood(observed, y, eta, ancillary)
    mean, rest, slope = mean_of(variance, link, eta)
    if variance == GAUSSIAN:
        gap = y - mean
        return gap * gap, gap * slope, slope * (slope - gap if observed else slope), gap * gap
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


def saturated_likelihood(variance: int, y: Lanes, prior: Lanes, ancillary: Lanes) -> Lanes:
    """The log-likelihood of a perfect fit, or the part that is free of an estimated dispersion."""
    if variance == POISSON:
        return -prior * log_factorial_excess(y)
    if variance == NEGATIVE_BINOMIAL:
        theta = 1.0 / ancillary
        gain = log_factorial_excess(y + theta) - log_factorial_excess(theta) - log1p(ancillary * y)
        return prior * (where(ancillary > 0.0, gain, 0.0) - log_factorial_excess(y))
    if variance == GAUSSIAN:
        return 0.5 * log(prior)
    if variance == GAMMA:
        return -prior * log(y)
    if not any_lane((y > 0.0) & (y < 1.0)):
        return 0.0 * y
    apart = log_factorial_excess(prior * y) + log_factorial_excess(prior * (1.0 - y))
    return where((y > 0.0) & (y < 1.0), log_factorial_excess(prior) - apart, 0.0)


def _example(problem: Problem) -> Example:
    per_row = dict(
        zip(("eta", "response", "ancillary"), problem.positive(3, N_GROUPS), strict=True)
    )
    return per_row | {"observed": 1, "evaluated": np.zeros((5, N_GROUPS))}


@checked_on(_example, variance=BINOMIAL, link=PROBIT)
@kernel
def evaluate_family(
    item: int,
    variance: Size,
    link: Size,
    observed: int,
    eta: Floats,
    response: Floats,
    ancillary: Floats,
    evaluated: FloatMatrix,
) -> None:
    """One row's column of `evaluated`. With no responses, only MEAN and SLOPE."""
    mean, _, slope = mean_of(variance, link, eta[item])
    evaluated[MEAN, item], evaluated[SLOPE, item] = mean, slope
    if response.shape[0] > 0:
        y, own = response[item], ancillary[item] if ancillary.shape[0] > 0 else 0.0
        deviance, _, weight, pearson = likelihood_at(variance, link, observed, y, eta[item], own)
        evaluated[DEVIANCE, item], evaluated[PEARSON, item] = deviance, pearson
        evaluated[WEIGHT, item] = weight
