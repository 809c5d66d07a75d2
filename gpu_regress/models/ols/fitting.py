"""Least squares, with or without absorbed effects."""

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Design
from gpu_regress.models.absorbing import absorb_effects
from gpu_regress.models.factoring import factor, finish
from gpu_regress.models.model import Model
from gpu_regress.models.solution import Solution
from gpu_regress.models.steps import fit_batch, fit_plainly


def fit_ols(model: Model, batch: Batch) -> Solution:
    if model.spec.absorb:
        return fit_batch(model, batch, _fit_with_effects, jointly=False)
    return fit_batch(model, batch, fit_plainly)


def _fit_with_effects(model: Model, design: Design, drops: Array | None) -> Solution:
    absorbed = absorb_effects(model, design)
    factors = factor(absorbed.design)
    noise = absorbed.noise if drops is None else absorbed.noise + drops
    solved, room = absorbed.solve(factors, design.n_terms, noise)
    originals = finish(absorbed.design, factors, solved, room)
    solution = Solution(factors, *solved, design.batch.sizes, originals=originals)
    solution = absorbed.complete(solution, model.min_obs).adding(total_norm=absorbed.total_norm)
    return absorbed.add_covariance(model, absorbed.design, solution)
