"""Pearson's dispersion, and the remark on fits that vary more than their family allows."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.models.glm.families import Family
from gpu_regress.models.remarks import Remark
from gpu_regress.models.statistics import Statistics

_LARGE = 1.5  # errors are then a fifth too small
_BEYOND_CHANCE = 3.719  # normal deviates: once in 10,000


def dispersion_of(family: Family, stats: Statistics) -> Array:
    xp, solution = stats.xp, stats.solution
    if not family.fixed_dispersion:
        return solution.sigma**2
    if "pearson" in solution.extras:
        pearson = solution.extras["pearson"]
    else:  # saved by 0.1.0. Under the expected information, it is what the working rows leave
        is_expected = family.is_canonical or not stats.model.covariance.is_robust
        pearson = stats.residual_norm**2 * (1.0 if is_expected else np.nan)
    return xp.where(stats.df_resid > 0, pearson / stats.df_resid, np.nan)


def overdispersion(family: Family, stats: Statistics) -> dict[Remark, Array]:
    """Robust errors allow for it, and single trials cannot show it."""
    has_one_trial = family.has_outcomes and stats.model.spec.weights is None
    if not family.wider or stats.model.covariance.is_robust or has_one_trial:
        return {}
    # Wilson and Hilferty: the cube root of a chi-squared variable over its df is nearly normal.
    dispersion, variance = dispersion_of(family, stats), 2 / (9 * stats.df_resid)
    by_chance = (1 - variance + _BEYOND_CHANCE * stats.xp.sqrt(variance)) ** 3
    advice = (
        f"The response varies more than the {family.name} family allows (see dispersion in the "
        "metrics), so standard errors and p-values are too small. "
        f"Use the family {' or '.join(family.wider)}, or robust errors."
    )
    return {
        Remark("plainly overdispersed", advice): (dispersion > _LARGE) & (dispersion > by_chance)
    }
