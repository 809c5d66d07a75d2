"""The two models that a fit is measured against: the one with no terms, and the perfect one."""

from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.table import Column
from gpu_regress.kernels.likelihood_sums import DEVIANCE, SATURATED_LIKELIHOOD
from gpu_regress.kernels.packed import shift_at
from gpu_regress.kernels.reweigh import INSIDE_SUM, WEIGHT_SUM
from gpu_regress.models.glm.newton import Newton, likelihood_sums


def null_and_saturated(state: Newton) -> tuple[Array, Array]:
    """The deviance with only the offset and any intercept, and the `saturated_likelihood`."""
    xp, model, mean = state.xp, state.model, state.mean_response
    if not (state.family.has_outcomes and model.has_intercept and model.spec.offset is None):
        return _from_rows(state, xp.ones(len(mean), bool))
    # Outcomes of 0 and 1 need no pass over the rows.
    entropy = -mean * xp.log(mean) - (1 - mean) * xp.log1p(-mean)
    null, saturated = 2 * state.totals[:, WEIGHT_SUM] * entropy, xp.zeros(len(mean))
    if bool((has_shares := state.totals[:, INSIDE_SUM] > 0).any()):
        for array, found in zip((null, saturated), _from_rows(state, has_shares), strict=True):
            xp.copyto(array, found, where=has_shares)
    return null, saturated


def _from_rows(state: Newton, fits: Array) -> tuple[Array, Array]:
    xp, model, family, (design, factors) = state.xp, state.model, state.family, state.predictors()
    if model.has_intercept and model.spec.offset is not None:
        ones = Column(xp.where(design.columns.usable(), 1.0, np.nan))
        design = design.with_columns(design.columns._replace(terms=[ones]), n_terms=1, constant=1)
        null = Newton(replace(model, storage_rounding=np.zeros((1, 2))), family, design, None)
        null.ancillary, null.min_obs = state.ancillary, 1
        null.maximize(fits & (state.flags == 0))
        factors = null.factors
        factors[:, shift_at(1)] += xp.where(null.flags == 0, 0.0, np.nan)
    else:
        factors = xp.zeros(factors.shape)
        if model.has_intercept:  # then the deviance is the same under any link
            family = family.usual
            factors[:, shift_at(design.n_terms)] = family.link.near(state.mean_response, xp)
    totals = likelihood_sums(design.only(fits), family, factors, state.ancillary)
    return totals[:, DEVIANCE], totals[:, SATURATED_LIKELIHOOD]
