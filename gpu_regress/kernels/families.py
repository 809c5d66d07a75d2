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

LOGIT, PROBIT, POISSON, GAMMA_LOG, GAMMA_INVERSE = range(5)
FAMILIES = {
    ("binomial", "logit"): LOGIT,
    ("binomial", "probit"): PROBIT,
    ("poisson", "log"): POISSON,
    ("gamma", "log"): GAMMA_LOG,
    ("gamma", "inverse"): GAMMA_INVERSE,
}
# The rows that `evaluate_family` writes. All but the first two are for a prior weight of 1.
MEAN, SLOPE, DEVIANCE, PEARSON, WEIGHT = range(5)

# Further out, a row's weight would vanish and take the row with it.
FARTHEST, FARTHEST_PROBIT = 300.0, 25.0
ROOT_TWO_PI = 2.5066282746310002


def times_log(x: Lanes) -> Lanes:
    """`x log x`, which is 0 at 0."""
    inside = (x > 0.0) & (x != 1.0)
    return where(inside, x * log(x), 0.0) if any_lane(inside) else 0.0


def starting_predictor(family: int, y: Lanes, trials: Lanes) -> Lanes:
    """Near the response, as R starts."""
    if family == POISSON:
        return log(y + 0.1)
    if family == GAMMA_LOG:
        return log(y)
    if family == GAMMA_INVERSE:
        return 1.0 / y
    odds = (trials * y + 0.5) / (trials * (1.0 - y) + 0.5)
    return log(odds) * (0.6 if family == PROBIT else 1.0)


def boundary_side(family: int, y: Lanes) -> Lanes:
    """1 or -1 where the row's likelihood keeps rising as `eta` goes that way; else 0."""
    return where(y == 0.0, -1.0, where((y == 1.0) & (family <= PROBIT), 1.0, 0.0))


def mean_of(family: int, eta: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The mean, one minus it without cancellation, and its derivative."""
    if family == GAMMA_INVERSE:
        mean = 1.0 / eta
        return mean, 1.0 - mean, -mean * mean
    if family >= POISSON:
        mean = exp(max(eta, -FARTHEST) if family == POISSON else eta)
        return mean, 1.0 - mean, mean
    if family == LOGIT:
        odds = exp(-min(abs(eta), FARTHEST))
        small = odds / (1.0 + odds)
        slope = small * (1.0 - small)
    else:
        size = min(abs(eta), FARTHEST_PROBIT)
        small, slope = 0.5 * erfc(size * sqrt(0.5)), exp(-0.5 * size * size) / ROOT_TWO_PI
    return where(eta < 0.0, small, 1.0 - small), where(eta < 0.0, 1.0 - small, small), slope


def binomial_deviance(family: int, y: Lanes, eta: Lanes, small: Lanes) -> Lanes:
    log_large = log1p(-small)
    if family == LOGIT:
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
    family: int, observed: int, y: Lanes, eta: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """A row's deviance, score, information (observed, or else expected) and Pearson residual²."""
    mean, rest, slope = mean_of(family, eta)
    if family <= PROBIT:
        deviance = binomial_deviance(family, y, eta, min(mean, rest))
        gap = y * rest - (1.0 - y) * mean
        per_variance = 1.0 / (mean * rest)
        score, weight = gap, slope
        if family == PROBIT:
            score, weight = gap * slope * per_variance, slope * per_variance * slope
        if family == PROBIT and any_lane(abs(eta) > FARTHEST_PROBIT):
            # The mean stops there, but a row on the wrong side pulls ever harder.
            hazard = far_hazard(max(abs(eta), FARTHEST_PROBIT))
            gain = where(abs(eta) > FARTHEST_PROBIT, hazard - far_hazard(FARTHEST_PROBIT), 0.0)
            unlikely = where(eta < 0.0, y, y - 1.0)
            score += unlikely * gain
            deviance += 2.0 * abs(unlikely) * log1p(gain / far_hazard(FARTHEST_PROBIT))
        if family == PROBIT and observed:
            near = max(min(eta, FARTHEST_PROBIT), -FARTHEST_PROBIT)
            up, down = slope / mean, slope / rest
            weight = y * up * (up + near) + (1.0 - y) * down * (down - near)
        return deviance, score, weight, gap * gap * per_variance
    excess = (y - mean) / mean
    if family == POISSON:
        deviance = 2.0 * (y * log1p(max(excess, 1e-16 - 1.0)) - (y - mean))
        deviance += 2.0 * y * max(-FARTHEST - eta, 0.0)  # where the mean has stopped
        return deviance, y - mean, mean, excess * (y - mean)
    deviance = 2.0 * (y / mean - 1.0 - log(y / mean))
    if family == GAMMA_INVERSE:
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


def saturated_likelihood(family: int, y: Lanes, prior: Lanes) -> Lanes:
    """The log-likelihood of a perfect fit; for Gamma, the part that is free of the dispersion."""
    if family == POISSON:
        return -prior * log_factorial_excess(y)
    if family >= GAMMA_LOG:
        return -prior * log(y)
    if not any_lane((y > 0.0) & (y < 1.0)):
        return 0.0 * y
    apart = log_factorial_excess(prior * y) + log_factorial_excess(prior * (1.0 - y))
    return log_factorial_excess(prior) - apart


def _example(problem: Problem) -> Example:
    eta, response = problem.positive(2, N_GROUPS)
    return {"observed": 1, "eta": eta, "response": response, "evaluated": np.zeros((5, N_GROUPS))}


@checked_on(_example, family=1)
@kernel
def evaluate_family(
    item: int, family: Size, observed: int, eta: Floats, response: Floats, evaluated: FloatMatrix
) -> None:
    """One row's column of `evaluated`. With no responses, only MEAN and SLOPE."""
    mean, _, slope = mean_of(family, eta[item])
    evaluated[MEAN, item], evaluated[SLOPE, item] = mean, slope
    if response.shape[0] > 0:
        deviance, _, weight, pearson = likelihood_at(family, observed, response[item], eta[item])
        evaluated[DEVIANCE, item], evaluated[PEARSON, item] = deviance, pearson
        evaluated[WEIGHT, item] = weight
