"""Regression quantiles, with the errors that `quantreg` calls "ker": Powell's kernel sandwich."""

import math
from dataclasses import replace
from functools import partial
from statistics import NormalDist

import numpy as np
from scipy.special import ndtri

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Design
from gpu_regress.data.quantiles import quantiles
from gpu_regress.data.table import Column
from gpu_regress.inference.covariance import inverse_factors, multiply, row_norms
from gpu_regress.inference.goodness import residual_norm
from gpu_regress.kernels.orthonormal import ABOVE, BELOW, write_residuals
from gpu_regress.models.factoring import factor
from gpu_regress.models.long_form import fit_in_long_form
from gpu_regress.models.model import Model
from gpu_regress.models.orthonormal import Orthonormal
from gpu_regress.models.quantile.programmes import best_vertices
from gpu_regress.models.quantile.sifting import solve
from gpu_regress.models.solution import Solution
from gpu_regress.models.steps import fit_batch

_NORMAL = NormalDist()
_NORMAL_IQR = 1.34  # to R's three digits


def fit_quantiles(probabilities: tuple[float, ...], model: Model, batch: Batch) -> Solution:
    return fit_batch(model, batch, partial(_fit_each, probabilities))


def _fit_each(
    probabilities: tuple[float, ...], model: Model, design: Design, drops: Array | None
) -> Solution:
    """The design has each response once for each quantile."""
    xp, times, columns = design.backend.xp, len(probabilities), design.columns
    if columns.weights is not None:  # a weight multiplies the loss, and so the row itself
        columns = columns._replace(weights=columns.weights.astype(np.float64) ** 2)
    if isinstance(columns.responses, list):
        responses = columns.responses[::times]
        columns = columns._replace(responses=responses if len(responses) > 1 else responses[0])
    k, rounding = design.n_responses // times, model.storage_rounding[::times].copy()
    model = replace(model, n_responses=k, storage_rounding=rounding)
    design = design.with_columns(columns, n_responses=k)
    drops = None if drops is None else drops[::times]
    parts = [fit_in_long_form(model, design, drops, partial(_fit, each)) for each in probabilities]
    if times == 1:
        return parts[0]
    order = xp.arange(times * design.n_fits).reshape(times, -1).T.ravel()
    return Solution.concatenate(parts).take(order)


def _fit(probability: float, model: Model, design: Design, drops: Array | None) -> Solution:
    problem, xp = Orthonormal(model, design, drops), design.backend.xp
    null_objective = _null_objective(problem, probability)
    coefficients = solve(problem, probability)
    residuals, sums = problem.residuals(coefficients, problem.active, signed=True)
    spread, objective = _spread(problem, residuals), _objective(sums, probability)
    root = _sandwich_root(problem, residuals, spread, probability)
    solution = problem.solution(coefficients, spread, root, 1 - objective / null_objective)
    solution = replace(solution, extras={"pseudo_r_squared": solution.extras["pseudo_r_squared"]})
    return solution.adding_measures(objective=xp.where(problem.active, objective, 0.0))


def _objective(sums: Array, probability: float) -> Array:
    return probability * sums[:, ABOVE] + (1 - probability) * sums[:, BELOW]


def _null_objective(problem: Orthonormal, probability: float) -> Array:
    """The least loss of a constant or, if the terms do not add up to one, the loss of 0."""
    xp, norms, n_fits = problem.xp, problem.constant_norms, len(problem.active)
    columns, coefficients = xp.zeros((2, problem.columns.shape[1])), xp.zeros((n_fits, 1))
    columns[1] = problem.columns[-1]
    if norms.shape[1] == 1:
        columns[0] = problem.columns[0]
    elif norms.shape[1] > 1:
        shares, group = norms / row_norms(norms, xp)[:, None], problem.design.batch.whole.group
        for j in range(norms.shape[1]):
            columns[0] += problem.columns[j] * shares[:, j][group]
    design = problem.design_of(columns)
    if norms.shape[1] > 0:
        kept = xp.ones((n_fits, 1))
        coefficients = best_vertices(problem, design, columns, kept, probability, problem.active)
    sums = design.add_up(write_residuals, 2, True, coefficients, xp.empty(columns[1:].shape))
    return _objective(sums, probability)


def _spread(problem: Orthonormal, residuals: Design) -> Array:
    """The less of the residuals' standard deviation and the one that their quartiles imply."""
    xp, about_mean = problem.xp, residuals.columns._replace(terms=[Column()])
    norm = residual_norm(factor(residuals.with_columns(about_mean, n_terms=1, constant=1)), 1)
    lower, upper = quantiles(residuals, (0.25, 0.75)).T
    return xp.minimum(norm / xp.sqrt(problem.n_obs - 1), (upper - lower) / _NORMAL_IQR)


def _bandwidth(n_obs: np.ndarray, probability: float) -> np.ndarray:
    """Hall and Sheather's, as a distance between normal quantiles."""
    z = _NORMAL.inv_cdf(probability)
    shape = (_NORMAL.inv_cdf(0.975) ** 2 * 1.5 * _NORMAL.pdf(z) ** 2 / (2 * z * z + 1)) ** (1 / 3)
    reach = shape * np.maximum(n_obs, 1) ** (-1 / 3)
    while (is_wide := (probability - reach < 0) | (probability + reach > 1)).any():
        reach[is_wide] /= 2
    return ndtri(probability + reach) - ndtri(probability - reach)


def _sandwich_root(
    problem: Orthonormal, residuals: Design, spread: Array, probability: float
) -> Array:
    """The symmetric root of the covariance, in units of the spread."""
    xp, design, backend = problem.xp, problem.design, problem.design.backend
    width = backend.to_device(_bandwidth(backend.to_host(problem.n_obs), probability))
    density = residuals.columns.response / (width * spread)[design.batch.whole.group]
    density *= density
    density *= -0.5
    xp.exp(density, out=density)
    weighted = factor(design.with_columns(design.columns._replace(weights=density)))
    inverse = inverse_factors(weighted, design.n_terms, 0, backend)
    size = width * math.sqrt(2 * math.pi * probability * (1 - probability))
    return size[:, None, None] * multiply(inverse, inverse.transpose(0, 2, 1), backend)
