"""Robust errors of the second stage, and the strength of the first.

Both come from passes over the wide design, whose whitened rows z hold the instruments' own
coordinates. A pass takes as the residual the response less z times the factor's last column, so
changing that column chooses the residual, and no fitted first stage is ever stored.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Columns, Design, Piece
from gpu_regress.inference.cov_types import Covariance
from gpu_regress.inference.covariance import inverse_factors, multiply, row_norms, without_rounding
from gpu_regress.inference.meat import robust_meat
from gpu_regress.inference.multiway import repair
from gpu_regress.inference.wald import decorrelate, least_variance
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, shift_at
from gpu_regress.models.iv.stages import SecondStage, Stages


@dataclass(frozen=True)
class Errors:
    stages: Stages
    second: SecondStage
    covariance: Covariance
    design: Design  # the wide one
    n_obs: Array  # and the absorbed effects' parameters, as small-sample scales count them
    n_effects: Array | int

    @cached_property
    def _inverse(self) -> Array:
        """The endogenous terms' block of the second stage's inverse factor."""
        layout = self.stages.layout
        first, n_terms = len(layout.exogenous), len(layout.regressors)
        return inverse_factors(self.second.factors, n_terms, 0, self.stages.backend)[
            :, first:, first:
        ]

    def meat(self) -> tuple[Array, Array]:
        """The second stage's, and the number of its clusters."""
        stages, second, backend = self.stages, self.second, self.stages.backend
        xp, layout = backend.xp, stages.layout
        first, explained = len(layout.exogenous), stages.explained[:, :, :-1]
        endogenous = xp.concatenate([explained, stages.unexplained[:, :-1, :-1]], axis=1)
        factors = stages.factors.copy()
        fitted = multiply(endogenous, second.slopes[:, :, None], backend)[:, :, 0]
        factors[:, entry_at(first, layout.response) : -1] = fitted

        # The second stage's whitened coordinates, in the wide design's.
        basis = xp.zeros((len(factors), len(layout.regressors), layout.response))
        basis[:, :first, :first] = xp.eye(first)
        directions = multiply(explained, self._inverse, backend)
        basis[:, first:, first : layout.instruments.stop] = directions.transpose(0, 2, 1)
        counts = (self.n_obs, second.solved.rank + self.n_effects)
        wide, n_clusters = robust_meat(
            self.design, factors, second.solved.sigma, *counts, self.covariance, basis
        )
        meat = multiply(multiply(basis, wide, backend), basis.transpose(0, 2, 1), backend)
        roots = xp.sqrt(xp.abs(xp.diagonal(wide, axis1=1, axis2=2)))
        sizes = multiply(xp.abs(basis), roots[:, :, None], backend)[:, :, 0]
        return without_rounding(meat, sizes, xp), n_clusters

    def first_stage_f(self) -> Array:
        """The least of the endogenous terms' conditional F (Sanderson and Windmeijer, 2016).

        A term's F tests the instruments on what is left of it after two-stage least squares on the
        other terms. With only one, that is the usual F.
        """
        stages, backend, xp = self.stages, self.stages.backend, self.stages.backend.xp
        layout, inverse = stages.layout, self._inverse
        kept = ~xp.isnan(self.second.solved.estimate[:, len(layout.exogenous) :])
        # Row j combines the terms into what is left of term j, scaled so that 1 is explained.
        unit = inverse / row_norms(inverse, xp)[:, :, None]
        combinations = multiply(unit, inverse.transpose(0, 2, 1), backend)

        def combined(block: Array) -> Array:
            return multiply(combinations, block.transpose(0, 2, 1), backend)

        unexplained = combined(stages.unexplained[:, :-1, :-1])
        rank = stages.are_kept(range(layout.instruments.stop)).sum(axis=1)
        df_resid = stages.factors[:, OBSERVATIONS] - rank
        root = xp.sqrt(xp.where(df_resid > 0, df_resid, np.nan))
        sigma = row_norms(unexplained, xp) / root[:, None]
        wald = 1 / sigma**2
        if self.covariance.is_robust:
            explained = combined(stages.explained[:, :, :-1])
            for j in range(len(layout.endogenous)):
                meat = self._first_meat(unexplained[:, j], sigma[:, j].copy(), rank)
                ratio = _inverse_form(explained[:, j], meat, backend)
                wald[:, j] *= xp.where(sigma[:, j] == 0, 1.0, ratio)
        n_kept = kept.sum(axis=1)
        least = xp.where(kept, wald, np.inf).min(axis=1) / (stages.n_instruments - n_kept + 1)
        return xp.where(n_kept > 0, least, np.nan)

    def _first_meat(self, unexplained: Array, sigma: Array, rank: Array) -> Array:
        """The instruments' block of a first stage's meat, with 1 for a dropped instrument."""
        stages, backend, xp = self.stages, self.stages.backend, self.stages.backend.xp
        layout, factors = stages.layout, stages.factors.copy()
        known, y = layout.instruments.stop, layout.response
        factors[:, shift_at(y) : entry_at(known, y)] = 0.0
        factors[:, entry_at(known, y) : entry_at(y, y)] = unexplained
        basis = None
        if self.covariance.needs_leverage:
            basis = xp.tile(xp.eye(known, y), (len(factors), 1, 1))
        counts = (self.n_obs, rank + self.n_effects)
        meat = robust_meat(self._blank, factors, sigma, *counts, self.covariance, basis)[0]
        meat = meat[:, :known, :known].copy()
        if self.covariance.is_multiway:
            repair(meat, factors, stages.constant, sigma > 0, backend)
        own = meat[:, layout.instruments.start :, layout.instruments.start :]
        is_dropped = ~stages.are_kept(layout.instruments)
        return own + is_dropped[:, None] * xp.eye(len(layout.instruments))

    @cached_property
    def _blank(self) -> Design:
        """With responses that are zero, but still missing in the same rows."""

        def blank(_: Piece, columns: Columns) -> Columns:
            given = columns.responses
            zeros = [each * 0 for each in given] if isinstance(given, list) else given * 0
            return columns._replace(responses=zeros)

        return self.design.derive(blank)


def _inverse_form(vectors: Array, matrices: Array, backend: Backend) -> Array:
    """v' M⁻¹ v for each fit; NaN unless M is positive definite."""
    vectors = vectors.copy()
    decorrelate(vectors, matrices, least_variance(matrices, backend), backend)
    return row_norms(vectors, backend.xp) ** 2
