"""Replacing each fit's variance by one that borrows from all the others'."""

from dataclasses import replace

import numpy as np

from gpu_regress.errors import RegressError
from gpu_regress.inference.covariance import classical_errors
from gpu_regress.inference.variance_prior import find_variance_prior
from gpu_regress.kernels.solve import BASELINE_ABSENT
from gpu_regress.models.solution import Solution
from gpu_regress.models.statistics import Statistics

_LEAST_FITS = 3


def moderate(stats: Statistics) -> Solution:
    model, solution, backend, xp = stats.model, stats.solution, stats.backend, stats.xp
    if solution.own_sigma is not None:
        return solution
    if model.covariance.is_robust:
        raise RegressError(
            f"moderated() pools the groups' residual variances, which cov={model.covariance.name!r}"
            " does not use. Fit with classical errors."
        )
    with backend.active():
        own, df = solution.sigma, stats.df_resid
        informs = (own > 0) & (own < np.inf) & (solution.flags & BASELINE_ABSENT == 0)
        pooled_sigma, pooled_df = stats.host(own[informs]), stats.host(df[informs])
        if len(pooled_df) < _LEAST_FITS:
            raise RegressError(
                f"moderated() needs at least {_LEAST_FITS} groups or responses with a residual "
                f"variance to pool, but this fit has {len(pooled_df)}. Fit more of them together."
            )
        prior = find_variance_prior(pooled_sigma, pooled_df)
        own_share = df / (df + prior.df)
        own_part = xp.where(own_share > 0, own * xp.sqrt(own_share), 0.0)
        sigma = xp.hypot(own_part, prior.sigma * xp.sqrt(1 - own_share))
        xp.copyto(sigma, np.nan, where=stats.failed)
        std_error = solution.std_error * (sigma / own)[:, None]
        # An exact or saturated fit has no errors of its own to scale.
        bare = xp.flatnonzero(~(own > 0) & ~stats.failed)
        if len(bare):
            fits = (solution.factors[bare], solution.estimate[bare], sigma[bare])
            std_error[bare] = classical_errors(*fits, model.constant, backend)
        # The prior cannot know more than all the fits together do.
        total_df = xp.maximum(xp.minimum(df + prior.df, float(pooled_df.sum())), df)
        return replace(
            solution,
            sigma=sigma,
            std_error=std_error,
            own_sigma=own,
            moderated_df=xp.where(stats.failed, 0.0, total_df),
            variance_prior=xp.broadcast_to(backend.to_device(np.array(prior)), (len(own), 2)),
        )
