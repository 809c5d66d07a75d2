"""Predictions and diagnostics of a generalised linear model, from its rows' linear predictors."""

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Design
from gpu_regress.kernels import families
from gpu_regress.kernels.influence import DIAGNOSTICS
from gpu_regress.models.glm.fitting import uses_observed_information
from gpu_regress.models.model import Model
from gpu_regress.models.newton import family_of
from gpu_regress.models.per_row import PREDICTIONS, BatchRows

_WORK_PER_ROW = 20
_FULL_LEVERAGE = 1 - 1e-6  # the factor has the weights of one step before the last


def predict(rows: BatchRows, level: float) -> dict[str, Array]:
    model, linear = rows.model, rows.linear_predictions(level, with_errors=True)
    if family_of(model) is None:
        return linear
    eta = [linear[name] for name in PREDICTIONS[:4]]
    columns = on_response_scale(model, *eta, backend=rows.batch.backend)
    return dict(zip(PREDICTIONS, (*columns, linear["status"]), strict=True))


def diagnose(rows: BatchRows) -> dict[str, Array]:
    if family_of(rows.model) is None:
        return rows.linear_influence(blank_failed=True)
    fits, design = rows.solution, rows.design(with_response=True)
    projection = rows.project_fitted_rows(design)
    per_fit = (fits.sigma, fits.rank, fits.n_obs - fits.rank, fits.deviance)
    columns = influence(rows.model, design, projection, *map(rows.spread, per_fit))
    return dict(zip(DIAGNOSTICS, columns, strict=True))


def _evaluate(model: Model, eta: Array, y: Array, backend: Backend) -> Array:
    xp = backend.xp
    evaluated = xp.empty((2 if y is None else 5, eta.size))
    response = xp.empty(0) if y is None else xp.ascontiguousarray(y, np.float64).ravel()
    arguments = (
        family_of(model),
        uses_observed_information(model),
        eta.ravel(),
        response,
        evaluated,
    )
    backend.launch(families.evaluate_family, eta.size, *arguments, work=_WORK_PER_ROW * eta.size)
    return evaluated.reshape(-1, *eta.shape)


def on_response_scale(
    model: Model, eta: Array, se_fit: Array, least: Array, most: Array, *, backend: Backend
) -> tuple[Array, ...]:
    """The mean, its standard error, and the image of eta's interval. New rows get no interval."""
    xp = backend.xp
    mean, slope = _evaluate(model, xp.stack([eta, least, most]), None, backend)
    low, high = mean[1], mean[2]
    if family_of(model) == families.GAMMA_INVERSE:
        # An interval of the predictor that crosses 0 has an unbounded image.
        low, high = (
            xp.where((eta < 0) & (most >= 0), -np.inf, high),
            xp.where((eta > 0) & (least <= 0), np.inf, low),
        )
    missing = xp.full(eta.shape, np.nan)
    return mean[0], se_fit * xp.abs(slope[0]), low, high, missing, missing


def influence(
    model: Model,
    design: Design,
    projection: Array,
    sigma: Array,
    rank: Array,
    df: Array,
    total: Array,
) -> list[Array]:
    """R's `hatvalues`, `rstandard`, `rstudent` and `cooks.distance`. The residual is y - fitted.

    The last four arguments give, for each row, its fit's; `total` is the deviance.
    """
    xp, columns = design.backend.xp, design.columns
    responses = columns.responses
    y = xp.stack(responses, axis=1) if isinstance(responses, list) else responses[:, None]
    mean, _, deviance, pearson, weight = _evaluate(model, projection[0], y, design.backend)
    prior = 1.0 if columns.weights is None else columns.weights[:, None]
    deviance, pearson = prior * xp.maximum(deviance, 0.0), prior * pearson
    hat, residual = prior * weight * projection[2], y - mean
    hat = xp.where(xp.isnan(mean), np.nan, xp.where(hat >= _FULL_LEVERAGE, 1.0, hat))
    odds = xp.where(hat < 1, 1 / (1 - hat), np.nan)
    per_sigma = xp.where(sigma > 0, 1 / sigma, np.nan)
    standard = xp.sign(residual) * xp.sqrt(deviance * odds) * per_sigma
    student = xp.sign(residual) * xp.sqrt(deviance + hat * pearson * odds)
    if not model.spec.estimator.fixed_dispersion:
        others = (total - deviance * odds) / (df - 1)
        student /= xp.sqrt(xp.where((df > 1) & (others > 0), others, np.nan))
    student = xp.where(sigma > 0, student, np.nan)
    cooks_distance = pearson * (odds * per_sigma) ** 2 * hat / rank
    return [mean, residual, hat, standard, student, cooks_distance]
