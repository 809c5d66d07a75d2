"""Predictions and diagnostics of a generalised linear model, from its rows' linear predictors."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.kernels import families
from gpu_regress.kernels.influence import DIAGNOSTICS
from gpu_regress.models.glm.families import Family
from gpu_regress.models.per_row import PREDICTIONS, BatchRows

_WORK_PER_ROW = 20
_FULL_LEVERAGE = 1 - 1e-6  # the factor has the weights of one step before the last


def predict(family: Family, rows: BatchRows, level: float) -> dict[str, Array]:
    """The mean, its standard error, and the image of eta's interval. New rows get no interval."""
    xp, linear = rows.batch.backend.xp, rows.linear_predictions(level)
    if family.is_linear:
        return linear
    eta, se_fit, least, most = (linear[name] for name in PREDICTIONS[:4])
    (mean, low, high), slope = _evaluate(family, rows, xp.stack([eta, least, most]), None)
    if family.link.has_pole:  # an interval of the predictor that crosses 0 has an unbounded image
        low, high = (
            xp.where((eta < 0) & (most >= 0), -np.inf, high),
            xp.where((eta > 0) & (least <= 0), np.inf, low),
        )
    missing = xp.full(eta.shape, np.nan)
    columns = (mean, se_fit * xp.abs(slope[0]), low, high, missing, missing, linear["status"])
    return dict(zip(PREDICTIONS, columns, strict=True))


def diagnose(family: Family, rows: BatchRows) -> dict[str, Array]:
    """R's `hatvalues`, `rstandard`, `rstudent` and `cooks.distance`. The residual is y - fitted."""
    if family.is_linear:
        return rows.linear_influence()
    xp, fits, design = rows.batch.backend.xp, rows.solution, rows.design(with_response=True)
    per_fit = (fits.sigma, fits.rank, fits.n_obs - fits.rank, fits.extras["deviance"])
    sigma, rank, df, total = map(rows.spread, per_fit)
    (eta, _, variance), responses = rows.project_fitted_rows(design), design.columns.responses
    y = xp.stack(responses, axis=1) if isinstance(responses, list) else responses[:, None]
    mean, slope, deviance, pearson, weight = _evaluate(family, rows, eta, y)
    prior = 1.0 if design.columns.weights is None else design.columns.weights[:, None]
    deviance, pearson = prior * xp.maximum(deviance, 0.0), prior * pearson
    has_leverages = len(rows.model.spec.absorb) < 2
    hat, residual = prior * weight * (variance if has_leverages else np.nan), y - mean
    hat = xp.where(xp.isnan(mean), np.nan, xp.where(hat >= _FULL_LEVERAGE, 1.0, hat))
    odds = xp.where(hat < 1, 1 / (1 - hat), np.nan)
    per_sigma = xp.where(sigma > 0, 1 / sigma, np.nan)
    standard = xp.sign(residual) * xp.sqrt(deviance * odds) * per_sigma
    student = xp.sign(residual) * xp.sqrt(deviance + hat * pearson * odds)
    if not family.fixed_dispersion:
        others = (total - deviance * odds) / (df - 1)
        student /= xp.sqrt(xp.where((df > 1) & (others > 0), others, np.nan))
    student = xp.where(sigma > 0, student, np.nan)
    cooks_distance = pearson * (odds * per_sigma) ** 2 * hat / rank
    columns = (mean, residual, hat, standard, student, cooks_distance)
    # Like `rstudent`, the fit without a row is taken to be one Newton step away.
    score = residual * slope * xp.where(residual == 0, 0.0, pearson / residual**2)
    without, _ = mean_and_slope(family, rows, eta - variance * odds * score)
    return dict(zip(DIAGNOSTICS, columns, strict=True)) | {"loo_residual": y - without}


def mean_and_slope(family: Family, rows: BatchRows, eta: Array) -> tuple[Array, Array]:
    """The inverse of the link, and its derivative."""
    mean, slope = _evaluate(family, rows, eta, None)
    return mean, slope


def _evaluate(family: Family, rows: BatchRows, eta: Array, y: Array | None) -> Array:
    backend, xp = rows.batch.backend, rows.batch.backend.xp
    evaluated = xp.empty((2 if y is None else 5, eta.size))
    response = xp.empty(0) if y is None else xp.ascontiguousarray(y, np.float64).ravel()
    ancillary = xp.empty(0)
    if family.has_theta and y is not None:
        ancillary = rows.spread(1 / rows.solution.extras["theta"]).ravel()
    is_observed = rows.model.covariance.is_robust and family.is_concave  # as in the factor
    codes = (family.variance, family.link.code, is_observed)
    arguments = (*codes, eta.ravel(), response, ancillary, evaluated)
    backend.launch(families.evaluate_family, eta.size, *arguments, work=_WORK_PER_ROW * eta.size)
    return evaluated.reshape(-1, *eta.shape)
