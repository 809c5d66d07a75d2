"""The covariances of windows: robust, with decay, or rebuilt from the little that is kept."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from gpu_regress.backends import Array, Backend, items_for
from gpu_regress.data.design import Design
from gpu_regress.data.sorting import edges_of
from gpu_regress.data.tiles import Tiles
from gpu_regress.errors import RegressError
from gpu_regress.inference.cov_types import Covariance
from gpu_regress.inference.covariance import row_norms
from gpu_regress.inference.meat import robust_meat
from gpu_regress.kernels.decay_meat import whiten_squared
from gpu_regress.kernels.overlap import Overlap
from gpu_regress.kernels.packed import OBSERVATIONS
from gpu_regress.kernels.solve import SATURATED
from gpu_regress.models.rolling import MOST_TESTED_TERMS
from gpu_regress.models.rolling.merging import Decay
from gpu_regress.models.rolling.windows import Windows
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED

_VALUES_PER_RUN = 16  # besides its scores, to keep track of a run at a tile's edge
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


def meat_of_windows(
    design: Design, windows: Windows, decay: Decay | None, solution: Solution, kind: Covariance
) -> Array:
    """From a pass over the rows of each window. NaN where the estimator does not exist."""
    backend, xp, sigma = design.backend, design.backend.xp, solution.sigma
    n_obs = xp.where(sigma == sigma, solution.factors[:, OBSERVATIONS], 0.0)
    end_to_end = edges_of((windows.stop - windows.start) * (sigma == sigma), backend)
    clock, newest, rate = xp.empty(0), xp.empty(0), 0.0
    if decay is not None:
        clock, newest, rate = decay.clock, windows.at_end(decay.latest), decay.rate
    parts = []
    for first, last in pairwise(_cuts_for_memory(design, end_to_end, kind.reach)):
        some, edges = slice(first, last), end_to_end[first : last + 1]
        tiles = Tiles.cut(edges, design.longest_tile, backend)
        overlap = Overlap(windows.start[some] - edges[:-1], clock, newest[some], rate)
        fits = (solution.factors[some], sigma[some], n_obs[some], solution.rank[some])
        part = design.with_columns(design.columns, given_tiles=tiles)
        parts.append(robust_meat(part, *fits, kind, overlap=overlap)[0])
    return parts[0] if len(parts) == 1 else xp.concatenate(parts)


def _cuts_for_memory(design: Design, end_to_end: Array, lags: int) -> list[int]:
    """Long windows can have far more tiles between them than a batch has rows."""
    backend, terms, longest = design.backend, design.n_terms, design.longest_tile
    tile_bytes = 8 * (terms * terms + min(2 * lags + 2, longest) * (terms + _VALUES_PER_RUN))
    most_rows = max(backend.batch_bytes(8) // 2 // tile_bytes, 1) * longest
    n_windows, total = len(end_to_end) - 1, int(end_to_end[-1])
    if total <= most_rows:
        return [0, n_windows]
    marks = backend.xp.arange(0, total, max(most_rows, total // n_windows))
    return sorted({*backend.xp.searchsorted(end_to_end, marks).tolist(), n_windows})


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
