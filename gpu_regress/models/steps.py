"""The steps that the models with a fit for each group share."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array, backend_of
from gpu_regress.data.design import Batch, Design
from gpu_regress.inference.cov_types import Covariance
from gpu_regress.inference.covariance import inverse_factors, robust_ratios
from gpu_regress.inference.meat import robust_meat
from gpu_regress.inference.multiway import repair
from gpu_regress.kernels.packed import OBSERVATIONS
from gpu_regress.kernels.solve import SATURATED
from gpu_regress.models.centring import add_hidden_rounding, find_centring
from gpu_regress.models.factoring import fit_design
from gpu_regress.models.long_form import fit_in_long_form
from gpu_regress.models.model import SIDE_VARIABLES, Model, per_fit
from gpu_regress.models.ranges import find_ranges, flag_changed_baselines
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED

# Fits a design, given `noise` for `solve`: infinite for the columns that must be dropped.
DesignFitter = Callable[[Model, Design, Array | None], Solution]


def fit_batch(model: Model, batch: Batch, fitter: DesignFitter, jointly: bool = True) -> Solution:
    """The steps that all per-group models share. Unless `jointly`, responses go in long form."""
    sorting = model.covariance.sorted_by and SIDE_VARIABLES[model.covariance.sorted_by]
    if sorting and sorting in batch.whole.variables:
        batch = batch.sorted_by(sorting)
    centring = find_centring(model, batch)
    moments = centring.moments
    design = model.design(batch, moments)
    ranges = find_ranges(model, design, moments)
    drops = ranges.forced_drops(model, batch.backend)
    drops = add_hidden_rounding(model, design, centring, drops)
    if jointly:
        solution = fitter(model, design, drops)
    else:
        solution = fit_in_long_form(model, design, drops, fitter)
    solution = replace(
        solution, moments=None if moments is None else per_fit(moments, design), **ranges._asdict()
    )
    flag_changed_baselines(model, solution)
    return solution


def fit_plainly(model: Model, design: Design, drops: Array | None) -> Solution:
    return add_covariance(model, design, least_squares(model, design, drops))


def least_squares(model: Model, design: Design, noise: Array | None) -> Solution:
    n_rows = per_fit(design.batch.sizes, design)
    factors, solved, originals = fit_design(design, model.min_obs, model.storage_rounding, noise)
    return Solution(factors, *solved, n_rows, originals=originals)


def fail(solution: Solution, failed: Array, flag: Array | int) -> None:
    """Give the fits in a mask a failing flag, the same or their own, and take their numbers."""
    xp = backend_of(failed).xp
    xp.copyto(solution.flags, solution.flags & FAILED | flag, where=failed)
    xp.copyto(solution.rank, 0, where=failed)
    xp.copyto(solution.sigma, np.nan, where=failed)
    for array in (solution.estimate, solution.std_error):
        xp.copyto(array, np.nan, where=failed[:, None])


def add_covariance(
    model: Model, design: Design, solution: Solution, n_and_k: tuple[Array, Array] | None = None
) -> Solution:
    """Replace the classical standard errors by those that the model asks for.

    `n_and_k` are the observations and parameters of the small-sample scale, if not the fit's own.
    """
    if not model.covariance.is_robust:
        return solution
    factors, sigma = solution.factors, solution.sigma
    n_obs, rank = n_and_k or (factors[:, OBSERVATIONS], solution.rank)
    meat, n_clusters = robust_meat(design, factors, sigma, n_obs, rank, model.covariance)
    return with_meat(model.covariance, design, solution, meat, n_clusters)


def with_meat(
    covariance: Covariance,
    design: Design,
    solution: Solution,
    meat: Array,
    n_clusters: Array | None,
) -> Solution:
    """With the errors of a sandwich. `design` gives only the backend and the constant terms."""
    backend, xp = design.backend, design.backend.xp
    factors, sigma = solution.factors, solution.sigma
    inverse = inverse_factors(factors, meat.shape[1], design.constant, backend)
    ratios = robust_ratios(inverse, meat, backend)
    if covariance.is_multiway:
        suspects = xp.any(xp.isnan(ratios) & ~xp.isnan(solution.estimate), axis=1)
        if len(fits := repair(meat, factors, design.constant, suspects, backend)):
            ratios[fits] = robust_ratios(inverse[fits], meat[fits], backend)
    # One cluster or period, or a leverage of 1, leaves no degrees of freedom where they are needed.
    undefined = xp.isnan(meat[:, 0, 0]) & ~solution.failed
    exact = ((sigma == 0) & ~undefined)[:, None]
    return replace(
        solution,
        std_error=solution.std_error * xp.where(exact, 1.0, ratios),
        flags=solution.flags | undefined * SATURATED,
        meat=meat,
        n_clusters=n_clusters if covariance.counts_clusters else None,
    )
