"""Choosing each group's penalty. The rows are read once, into a factor for each fold."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.inference import goodness
from gpu_regress.kernels.packed import USED_ROWS
from gpu_regress.kernels.penalty_path import lay_out_penalties, measure_fold_errors
from gpu_regress.kernels.solve import NOT_CONVERGED, TOO_FEW_ROWS
from gpu_regress.models.factoring import factor, noise_for_kernel
from gpu_regress.models.model import Model
from gpu_regress.models.penalized import Penalized
from gpu_regress.models.penalized.fitting import WORK_PER_TERM_SQUARED, shrink_factors, total_weight
from gpu_regress.models.penalized.folds import cut_folds, folds_as_groups, leave_each_out
from gpu_regress.models.solution import Solution
from gpu_regress.models.steps import fail

GRID_SIZE = 50
_ROUNDING = 1e-14


def cross_validate(
    options: Penalized, model: Model, design: Design, drops: Array | None
) -> Solution:
    """For a design with one response, whose rows are sorted as `cut_folds` wants."""
    assert options.folds is not None
    backend, xp = design.backend, design.backend.xp
    terms, constant = design.n_terms, design.constant
    folds = cut_folds(design, options.folds)
    by_fold = folds_as_groups(design, folds)
    held_out = factor(by_fold)
    (training, training_weight), (factors, weight) = leave_each_out(
        design, folds, held_out, total_weight(model, by_fold, held_out)
    )
    noise = noise_for_kernel(drops, terms, backend)
    if options.penalty == "cv":
        penalties = xp.empty((len(factors), GRID_SIZE))
        arguments = (factors, terms, constant, options.l1_ratio, weight, noise, penalties)
        backend.launch(lay_out_penalties, len(factors), *arguments)
    else:
        listed = backend.to_device(np.array(options.penalty, float, ndmin=2))
        penalties = xp.tile(listed, (len(factors), 1))
    # Errors are measured against the response's spread, so that their squares stay in range.
    spread = goodness.total_norm(factors, terms, constant, model.has_intercept, backend)
    spread = xp.where(spread > 0, spread, 1.0)
    errors = xp.empty((len(folds), penalties.shape[1]))
    backend.launch(
        measure_fold_errors,
        len(folds),
        *(training, held_out, folds.owner, terms, constant, options.positive, options.l1_ratio),
        *(penalties, training_weight, 1 / spread, noise, errors),
        work=WORK_PER_TERM_SQUARED * terms * terms * errors.size,
    )
    errors = folds.merge_totals(errors, n_minima=0, n_pairs=0)
    least = errors.min(axis=1)
    # Penalties fall, so the first of those that tie is the largest.
    best = xp.argmax(errors <= least[:, None] * (1 + _ROUNDING), axis=1)
    penalty = penalties[xp.arange(len(best)), best]

    too_few = ~folds.is_split()
    if isinstance(options.folds, int):
        too_few |= factors[:, USED_ROWS] < options.folds
    solution = shrink_factors(options, model, design, drops, factors, penalty, weight)
    fail(solution, too_few, TOO_FEW_ROWS)
    fail(solution, xp.isnan(least) & ~solution.failed, NOT_CONVERGED)
    return solution.adding_measures(penalty=penalty, cv_rmse=xp.sqrt(least / weight) * spread)
