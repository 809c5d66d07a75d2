"""Each row's leverage, studentised residuals and Cook's distance."""

from gpu_regress.kernels.language import INFINITY, NAN, FloatMatrix, Floats, Ints, kernel, sqrt
from gpu_regress.kernels.scores import FULL_LEVERAGE
from gpu_regress.kernels.whiten import PROJECTED_FITTED, PROJECTED_RESIDUAL, PROJECTED_VARIANCE

# The rows of `projection` afterwards, and then those of `influence`.
DIAGNOSTICS = ("fitted", "residual", "hat", "rstandard", "rstudent", "cooks_distance")
RSTANDARD, RSTUDENT, COOKS_DISTANCE = range(3)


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
