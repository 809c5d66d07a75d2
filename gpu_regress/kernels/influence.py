"""Each row's leverage, studentised residuals and Cook's distance."""

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
    NAN,
    FloatMatrix,
    Floats,
    Ints,
    checked_on,
    kernel,
    sqrt,
)
from gpu_regress.kernels.scores import FULL_LEVERAGE
from gpu_regress.kernels.whiten import PROJECTED_FITTED, PROJECTED_RESIDUAL, PROJECTED_VARIANCE

# The rows of `projection` afterwards, and then those of `influence`.
DIAGNOSTICS = ("fitted", "residual", "hat", "rstandard", "rstudent", "cooks_distance")
RSTANDARD, RSTUDENT, COOKS_DISTANCE = range(3)


def example_projection(problem: Problem) -> Example:
    return problem.tiles() | {
        "weights": problem.positive(problem.n_rows),
        "sigma": problem.positive(N_GROUPS),
        "projection": problem.positive(3, problem.n_rows),
    }


def _example(problem: Problem) -> Example:
    counts = {"rank": np.full(N_GROUPS, problem.terms), "n_obs": np.diff(problem.edges)}
    return example_projection(problem) | counts | {"influence": np.zeros((3, problem.n_rows))}


@checked_on(_example)
@kernel
def measure_influence(
    item: int,
    edges: Ints,
    owner: Ints,
    n_responses: int,
    weights: Floats,
    sigma: Floats,
    rank: Ints,
    n_obs: Ints,
    projection: FloatMatrix,
    influence: FloatMatrix,
) -> None:
    """For one tile and response, turn the variance into the leverage and fill in `influence`."""
    tile, response = item // n_responses, item % n_responses
    fit = owner[tile] * n_responses + response
    df = n_obs[fit] - rank[fit]
    per_sigma = 1.0 / sigma[fit] if sigma[fit] > 0.0 else NAN
    for row in range(edges[tile], edges[tile + 1]):
        at = row * n_responses + response
        weight = weights[row] if weights.shape[0] > 0 else 1.0
        hat = weight * projection[PROJECTED_VARIANCE, at]
        if not hat < INFINITY or (rank[fit] == 0 and not sigma[fit] >= 0.0):
            hat = projection[PROJECTED_FITTED, at] = projection[PROJECTED_RESIDUAL, at] = NAN
        odds = 1.0 / (1.0 - hat) if hat < FULL_LEVERAGE else NAN
        standard = projection[PROJECTED_RESIDUAL, at] * per_sigma * sqrt(weight * odds)
        rest = df - standard * standard
        projection[PROJECTED_VARIANCE, at] = 1.0 if hat >= FULL_LEVERAGE else hat
        influence[RSTANDARD, at] = standard
        # Where the other rows fit exactly, only rounding is left to divide by.
        influence[RSTUDENT, at] = (
            standard * sqrt((df - 1) / rest) if rest > 1e-13 * df and df > 1 else NAN
        )
        influence[COOKS_DISTANCE, at] = standard * standard * hat * odds / rank[fit]
