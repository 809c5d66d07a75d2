"""Least squares, with or without absorbed effects."""

from dataclasses import replace

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Design
from gpu_regress.kernels.packed import COUNTS, OBSERVATIONS, USED_ROWS
from gpu_regress.kernels.solve import NON_FINITE, NOT_CONVERGED, TOO_FEW_ROWS
from gpu_regress.models.absorbing import absorb_effects
from gpu_regress.models.factoring import factor, finish, solve
from gpu_regress.models.model import Model
from gpu_regress.models.solution import Solution
from gpu_regress.models.steps import add_covariance, fail, fit_batch, fit_plainly


def fit_ols(model: Model, batch: Batch) -> Solution:
    if model.spec.absorb:
        return fit_batch(model, batch, _fit_with_effects, jointly=False)
    return fit_batch(model, batch, fit_plainly)


def _fit_with_effects(model: Model, design: Design, drops: Array | None) -> Solution:
    xp = design.backend.xp
    absorbed = absorb_effects(model, design)
    factors = factor(absorbed.design)
    enough = factors[:, OBSERVATIONS] >= model.min_obs
    # The solver sees only the rows that the effects leave over.
    counts = factors[:, [USED_ROWS, OBSERVATIONS]]
    left = xp.maximum(counts - absorbed.rank[:, None], 0.0)
    factors[:, USED_ROWS], factors[:, OBSERVATIONS] = left[:, 0], left[:, 1]
    noise = absorbed.noise if drops is None else absorbed.noise + drops
    room = xp.empty(factors.shape)
    solved = solve(
        factors, design.n_terms, 0, design.backend, min_obs=0, noise=noise, originals=room
    )
    originals = finish(absorbed.design, factors, solved, room)
    factors[:, USED_ROWS], factors[:, OBSERVATIONS] = counts[:, 0], counts[:, 1]
    if originals is not None:
        originals.factors[:, :COUNTS] = factors[originals.fit, :COUNTS]
    solution = Solution(factors, *solved, design.batch.sizes, originals=originals)
    solution.rank[:] += absorbed.rank
    fail(solution, (solution.flags & NON_FINITE) != 0, NON_FINITE)
    fail(solution, ~enough, TOO_FEW_ROWS)
    fail(solution, absorbed.unconverged, NOT_CONVERGED)
    solution = replace(solution, effects=absorbed.effects).adding(total_norm=absorbed.total_norm)
    if absorbed.counted is None:
        return add_covariance(model, absorbed.design, solution)
    frequency, n_left_out, rank = absorbed.counted
    counted = absorbed.design.with_columns(absorbed.design.columns._replace(frequency=frequency))
    n_and_k = (factors[:, OBSERVATIONS] - n_left_out, solution.rank - absorbed.rank + rank)
    return add_covariance(model, counted, solution, n_and_k)
