"""The metrics of two-stage least squares."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.inference.distributions import f_p_values
from gpu_regress.models.statistics import Statistics

_OF_A_LIKELIHOOD = ("log_likelihood", "aic", "bic")  # which these estimates do not maximise


def metrics(stats: Statistics) -> dict[str, Array]:
    shared = stats.least_squares_metrics()
    sargan, df = stats.host(stats["sargan"]), stats.host(stats["sargan_df"])
    return {name: each for name, each in shared.items() if name not in _OF_A_LIKELIHOOD} | {
        "first_stage_f": stats["first_stage_f"],
        "sargan": sargan,
        "sargan_p_value": f_p_values(sargan / df, df, np.full(len(df), np.inf), stats.cpu),
    }
