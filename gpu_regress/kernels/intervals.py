"""Each prediction's standard error and intervals."""

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.influence import example_projection
from gpu_regress.kernels.language import NAN, FloatMatrix, Floats, Ints, checked_on, kernel, sqrt
from gpu_regress.kernels.whiten import PROJECTED_FITTED, PROJECTED_VARIANCE

SE_FIT, CONF_LOW, CONF_HIGH, PRED_LOW, PRED_HIGH = range(5)  # the rows of `intervals`


def _example(problem: Problem) -> Example:
    own = {"multiplier": problem.positive(N_GROUPS), "intervals": np.zeros((5, problem.n_rows))}
    return example_projection(problem) | own


@checked_on(_example)
@kernel
def find_intervals(
    item: int,
    edges: Ints,
    owner: Ints,
    n_responses: int,
    weights: Floats,
    sigma: Floats,
    multiplier: Floats,
    projection: FloatMatrix,
    intervals: FloatMatrix,
) -> None:
    """For one tile and response. A row with no fitted value gets none of them."""
    tile, response = item // n_responses, item % n_responses
    fit = owner[tile] * n_responses + response
    spread, reach = sigma[fit], sigma[fit] * multiplier[fit]
    for row in range(edges[tile], edges[tile + 1]):
        at = row * n_responses + response
        fitted = projection[PROJECTED_FITTED, at]
        variance = 0.0 if spread == 0.0 else projection[PROJECTED_VARIANCE, at]
        root = sqrt(variance) if fitted == fitted else NAN
        noise = 1.0 / weights[row] if weights.shape[0] > 0 else 1.0
        near, far = reach * root, reach * sqrt(root * root + noise)
        intervals[SE_FIT, at] = spread * root
        intervals[CONF_LOW, at], intervals[CONF_HIGH, at] = fitted - near, fitted + near
        intervals[PRED_LOW, at], intervals[PRED_HIGH, at] = fitted - far, fitted + far
