"""The covariances of windows: robust, with decay, or rebuilt from the little that is kept."""

from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array, Backend, items_for
from gpu_regress.data.design import Design
from gpu_regress.data.sorting import edges_of
from gpu_regress.data.tiles import Tiles
from gpu_regress.errors import RegressError
from gpu_regress.inference.cov_types import Covariance
from gpu_regress.inference.covariance import row_norms
from gpu_regress.kernels.packed import OBSERVATIONS
from gpu_regress.kernels.solve import SATURATED
from gpu_regress.kernels.window_meat import sum_window_scores, whiten_squared
from gpu_regress.models.rolling import MOST_TESTED_TERMS
from gpu_regress.models.rolling.merging import Decay
from gpu_regress.models.rolling.windows import Windows
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED
from gpu_regress.spec import Use

_LONGEST_TILE = 2**16  # windows are many, so only a very long one is worth sharing out
_LEAST_DF = 1e-9  # as a share of the effective observations; less may be rounding


def allow_for_decay(
    design: Design, squared: Array, total_decay: Array, solution: Solution
) -> Solution:
    """Add the meat T'BT, and replace sigma. `squared` is of B, which has the decay twice.

    Precision weights say what a row's variance is, so unlike the decay they are not squared.
    """
    backend, terms, xp = design.backend, design.n_terms, design.backend.xp
    meat = xp.empty((len(squared), terms * terms))
    arguments = (solution.factors, squared, terms, design.constant, terms + terms % 2, meat)
    backend.launch(whiten_squared, items_for(len(squared), backend), *arguments)
    spent = sum(meat[:, j * (terms + 1)] for j in range(terms))
    effective = xp.where(total_decay > 0, total_decay**2 / squared[:, OBSERVATIONS], 0.0)
    has_df = xp.minimum(effective - solution.rank, total_decay - spent) > _LEAST_DF * effective
    df_resid = solution.factors[:, OBSERVATIONS] - solution.rank
    change = xp.where(has_df, xp.sqrt(df_resid / (total_decay - spent)), np.nan)
    return replace(
        solution.adding(effective_obs=effective),
        sigma=solution.sigma * change,
        std_error=solution.std_error * change[:, None],
        flags=solution.flags | (~has_df & (solution.flags & FAILED == 0)) * SATURATED,
        meat=meat.reshape(-1, terms, terms),
    )


def robust_meat(
    design: Design, windows: Windows, decay: Decay | None, solution: Solution, kind: Covariance
) -> Array:
    """From a pass over the rows of each window. NaN where the estimator does not exist."""
    backend, terms, xp = design.backend, design.n_terms, design.backend.xp
    has_errors = solution.sigma == solution.sigma
    end_to_end = edges_of((windows.stop - windows.start) * has_errors, backend)
    tiles = Tiles.cut(end_to_end, design.batch.n_rows if kind.sorted_by else _LONGEST_TILE, backend)
    design = design.with_columns(design.columns, given_tiles=tiles)
    totals, unused = design.per_tile(terms * terms + 1), xp.empty(0)
    fading = (unused, unused, 0.0)
    if decay is not None:
        fading = (decay.clock, windows.at_end(decay.latest), decay.rate)
    has_periods = kind.sorted_by is not None and Use.ORDER in design.columns.side
    options = (terms, design.block_rows, kind.method, kind.reach, has_periods)
    fits = (windows.start - end_to_end[:-1], solution.factors, solution.sigma)
    design.launch(sum_window_scores, *options, *fits, *fading, totals, extra=Use.ORDER)
    totals, n_obs = design.merge_totals(totals), solution.factors[:, OBSERVATIONS]
    df_resid = xp.where(has_errors, n_obs - solution.rank, np.nan)
    correction = kind.correction(n_obs, df_resid, totals[:, terms * terms], xp)
    return (totals[:, : terms * terms] * correction[:, None]).reshape(-1, terms, terms)


def inverse_from_couplings(solution: Solution, backend: Backend) -> Array:
    """What `inverse_factors` would give for windows that keep no factor."""
    xp, (n_fits, terms) = backend.xp, solution.estimate.shape
    if terms > MOST_TESTED_TERMS:
        raise RegressError(
            f"With more than {MOST_TESTED_TERMS} terms, a fit of every window keeps no covariances "
            "to test with. Give `every`, which does: even the shortest step of `order`."
        )
    if terms > 1 and "couplings" not in solution.extras:
        raise RegressError("This model was saved without its covariances. Fit it again to test it.")
    inverse = xp.zeros((n_fits, terms, terms))
    for k in range(terms):
        inverse[:, k, k], first = 1.0, k * (k - 1) // 2
        if k:
            inverse[:, :k, k] = solution.extras["couplings"][:, first : first + k]
    length = solution.std_error / solution.sigma[:, None]
    inverse *= (length / row_norms(inverse, xp))[:, :, None]
    return xp.where((length == length)[:, :, None], inverse, 0.0)
