"""Shrinking the estimates, which needs only each fit's factor."""

from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.dense import is_wide
from gpu_regress.data.design import Design
from gpu_regress.data.table import Column
from gpu_regress.inference import goodness
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, shift_at
from gpu_regress.kernels.shrink import shrink_estimates
from gpu_regress.kernels.solve import NON_FINITE, RANK_DEFICIENT, TOO_FEW_ROWS, Solved
from gpu_regress.models.factoring import empty_solved, factor, noise_for_kernel, solve
from gpu_regress.models.model import Model, per_fit
from gpu_regress.models.penalized import Penalized
from gpu_regress.models.solution import Originals, Solution
from gpu_regress.models.status import FAILED

WORK_PER_TERM_SQUARED = 10


def shrink(options: Penalized, model: Model, design: Design, drops: Array | None) -> Solution:
    factors = factor(design)
    penalty = design.backend.xp.full(len(factors), options.penalty, np.float64)
    weight = total_weight(model, design, factors)
    return shrink_factors(options, model, design, drops, factors, penalty, weight)


def shrink_factors(
    options: Penalized,
    model: Model,
    design: Design,
    drops: Array | None,
    factors: Array,
    penalty: Array,
    weight: Array,
) -> Solution:
    backend, xp = design.backend, design.backend.xp
    terms, constant = design.n_terms, design.constant
    originals = Originals(xp.arange(len(factors)), factors.copy())
    absent = _absent_levels(model, factors, design)
    if absent is not None:
        drops = xp.where(absent, np.inf, 0.0 if drops is None else drops)
    if is_wide(terms, backend) and not options.may_be_free:
        solved = _only_flags(factors, terms, model.min_obs, backend)
    else:
        checks: dict[str, Any] = {"storage_rounding": model.storage_rounding, "noise": drops}
        solved = solve(factors, terms, constant, backend, min_obs=model.min_obs, **checks)
    total_norm = goodness.total_norm(factors, terms, constant, model.has_intercept, backend)
    # Collinear terms are reported only when there is no penalty to choose among them.
    in_doubt = (solved.flags & RANK_DEFICIENT != 0) & (penalty == 0)
    if options.may_be_free and not options.positive:
        drops = xp.zeros((len(factors), terms + 1)) if drops is None else drops.copy()
        xp.copyto(drops[:, :terms], np.inf, where=xp.isnan(solved.estimate) & in_doubt[:, None])
    backend.launch(
        shrink_estimates,
        len(factors),
        *(factors, terms, constant, options.positive, options.l1_ratio, penalty * weight),
        noise_for_kernel(drops, terms, backend),
        solved,
        work=WORK_PER_TERM_SQUARED * terms * terms * len(factors),
    )
    if drops is not None:
        dropped = xp.isinf(drops[:, :terms])
        xp.copyto(solved.estimate, np.nan, where=dropped)
        in_doubt |= dropped.any(axis=1)
    if absent is not None:  # a zero diagonal stops rows of such a level from being predicted
        factors[:, [entry_at(j, j) for j in range(terms)]] = ~absent[:, :terms]
    solved.flags[:] |= (in_doubt & (solved.flags & FAILED == 0)) * RANK_DEFICIENT
    solved.std_error[:], solved.sigma[:] = np.nan, np.nan
    n_rows = per_fit(design.batch.sizes, design)
    return Solution(factors, *solved, n_rows, originals=originals).adding(total_norm=total_norm)


def _only_flags(factors: Array, terms: int, min_obs: int, backend: Backend) -> Solved:
    """What a penalized fit needs of `solve`, whose time grows as the cube of the terms."""
    xp, solved = backend.xp, empty_solved(len(factors), terms, backend)
    solved.estimate[:], solved.rank[:] = np.nan, 0
    too_few = (factors[:, OBSERVATIONS] < min_obs) * TOO_FEW_ROWS
    solved.flags[:] = xp.where(xp.isfinite(factors).all(axis=1), too_few, NON_FINITE)
    return solved


def _absent_levels(model: Model, factors: Array, design: Design) -> Array | None:
    """For each fit and column, whether it belongs to a level that none of the rows has."""
    levels = [j for j, column in enumerate(model.columns) if column.indicators]
    if not levels:
        return None
    absent = design.backend.xp.zeros((len(factors), design.n_terms + 1), bool)
    for j in levels:
        absent[:, j] = (factors[:, shift_at(j) : shift_at(j + 1)] == 0).all(axis=1)
    return absent


def total_weight(model: Model, design: Design, factors: Array) -> Array:
    """The n of the objective, so that scaling the weights changes nothing."""
    if model.spec.weights is None:
        return factors[:, OBSERVATIONS].copy()
    if design.constant:
        return factors[:, entry_at(0, 0)] ** 2
    with_ones = design.derive(
        lambda _, columns: columns._replace(terms=[Column(), *columns.terms]),
        n_terms=design.n_terms + 1,
    )
    return with_ones.summarize().sum[:, 0].copy()
