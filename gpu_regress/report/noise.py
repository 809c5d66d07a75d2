"""Telling rounding noise from a result, so that it is shown as 0. Tables and files keep it."""

from collections.abc import Mapping

import numpy as np

from gpu_regress.backends import host
from gpu_regress.inference.covariance import inverse_factors, row_norms, unshifted_rows
from gpu_regress.models.model import Model
from gpu_regress.models.solution import Solution
from gpu_regress.report.series import Series

_LEAST_STATISTIC = 1e-10  # an estimate over its error
_ROUNDING = 2 * np.finfo(np.float64).eps
_MOST_INFLATION = 1e4  # of rounding, by collinear terms
_TINY_IN_A_WINDOW, _UNSTEADY = 1e-11, 0.01
_LEAST_SHARE = 1e-12
_WITHOUT_UNITS = ("r_squared", "f_statistic", "first_stage_f", "sargan", "goodness")
_OF_A_KNOWN_SCALE = ("deviance", "null_deviance", "dispersion")


def is_nothing_beside(estimate: np.ndarray, std_error: np.ndarray) -> np.ndarray:
    return np.abs(estimate) < _LEAST_STATISTIC * std_error


def noise_in_fits(model: Model, fits: Solution) -> np.ndarray:
    """Which estimates are less than rounding the response could make of a true 0.

    It is for fits that have no errors to judge by, such as exact ones.
    """
    shape, cpu = (len(model.terms), model.constant), host()
    norms = row_norms(unshifted_rows(fits.true_factors(), *shape, cpu).transpose(0, 2, 1), np)
    parts, inflation = np.abs(fits.estimate) * norms, 1.0
    if "vcov" in model.spec.estimator.methods:
        spreads = row_norms(inverse_factors(fits.factors, *shape, cpu), np)
        inflation = np.clip(spreads * norms, 1.0, _MOST_INFLATION)
    return parts < _ROUNDING * inflation * np.nansum(parts, axis=1, keepdims=True)


def noise_in_windows(series: Series, estimate: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Windows keep no scale for each term. But noise is tiny and also varies among exact fits."""
    largest = np.fmax.reduce(np.abs(estimate), axis=1, keepdims=True)
    noise = exact[:, None] & (np.abs(estimate) < _TINY_IN_A_WINDOW * largest)
    for term in np.flatnonzero(noise.any(axis=0)):
        tiny = np.where(noise[:, term], estimate[:, term], np.nan)
        spread = series.greatest(tiny) + series.greatest(-tiny)
        noise[:, term] &= spread > _UNSTEADY * np.abs(tiny)
    return noise


def without_noise(columns: Mapping[str, np.ndarray], known_scale: bool) -> dict[str, np.ndarray]:
    """The columns of a table of results, each judged by what its name says that it is."""
    found = dict(columns)

    def clear(noise: np.ndarray, *names: str) -> None:
        found.update({name: np.where(noise, 0.0, found[name]) for name in names if name in found})

    for name, values in columns.items():
        if f"{name}_se" in columns:
            clear(is_nothing_beside(values, columns[f"{name}_se"]), name)
        elif name.endswith(_WITHOUT_UNITS) or (known_scale and name in _OF_A_KNOWN_SCALE):
            clear(np.abs(values) < _LEAST_SHARE, name)
    if "std_error" in columns:
        for name in columns.keys() & {"estimate", "raw_estimate", "prior_mean"}:
            noise = is_nothing_beside(columns[name], columns["std_error"])
            clear(noise, name, *["statistic"] * (name == "estimate"))
    if "f_statistic" in columns:
        clear(found["f_statistic"] == 0, "sum_sq", "mean_sq")
    if "r_squared" in columns:
        clear(columns["r_squared"] == 1, "rmse", "mae", "cv_rmse")
    return found


def without_noise_in_deviances(
    metrics: Mapping[str, np.ndarray], share_explained: float
) -> dict[str, np.ndarray]:
    """One fit's metrics. An exact fit leaves no deviance, and a constant response has none."""
    is_exact = bool(metrics.get("dispersion") == 0)
    names = ["deviance", *["null_deviance"] * bool(np.isnan(share_explained))] * is_exact
    return {name: value * (name not in names) for name, value in metrics.items()}


def without_noise_of_exact_fits(
    columns: Mapping[str, np.ndarray], estimates: np.ndarray
) -> dict[str, np.ndarray]:
    """Each column has a row for each fit. Sums and contrasts with no error are judged by size."""
    found = dict(columns)
    if "sum_sq" in found:
        total = np.nansum(found["sum_sq"], axis=1, keepdims=True)
        noise = np.isnan(found["f_statistic"]) & (found["sum_sq"] < 1e-28 * total)
        found |= {name: np.where(noise, 0.0, found[name]) for name in ("sum_sq", "mean_sq")}
    if "std_error" in found:
        sizes = np.where(estimates == 0, np.nan, np.abs(estimates))
        least = np.fmin.reduce(sizes, axis=1, keepdims=True, initial=np.nan)
        noise = (found["std_error"] == 0) & (np.abs(found["estimate"]) < _LEAST_SHARE * least)
        names = found.keys() & {"estimate", "conf_low", "conf_high", "raw_estimate"}
        found |= {name: np.where(noise, 0.0, found[name]) for name in names}
    return found
