"""Both stages, from the blocks of one factor R of [exogenous, instruments, endogenous, y].

R's rows for the exogenous terms and the instruments hold each later column's projection on them.
The second stage is least squares on those rows alone. The remaining rows hold the residuals of the
first stage, which count in the size of the fit's residuals but not in its estimates.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.table import Column
from gpu_regress.data.variables import Variables
from gpu_regress.inference.covariance import factor_block, multiply, row_norms
from gpu_regress.kernels.packed import entry_at, shift_at
from gpu_regress.kernels.solve import EXACT_FIT, NEEDS_REFINEMENT, SPREAD_ROUNDING, Solved
from gpu_regress.models.factoring import factor, factor_width, solve


class Layout(NamedTuple):
    """The columns of the wide factor."""

    exogenous: range
    instruments: range
    endogenous: range

    @classmethod
    def of(cls, n_exogenous: int, n_instruments: int, n_endogenous: int) -> "Layout":
        known = n_exogenous + n_instruments
        return cls(
            range(n_exogenous), range(n_exogenous, known), range(known, known + n_endogenous)
        )

    @property
    def response(self) -> int:
        """Also the number of the terms."""
        return self.endogenous.stop

    @property
    def outcomes(self) -> range:
        """The endogenous terms and the response."""
        return range(self.endogenous.start, self.response + 1)

    @property
    def regressors(self) -> list[int]:
        return [*self.exogenous, *self.endogenous]


class SecondStage(NamedTuple):
    factors: Array  # of the projected regressors, solved; the last entry is the residuals' norm
    solved: Solved
    slopes: Array  # of the endogenous terms; 0 for a dropped one
    projected_norm: Array  # of the residuals' projection on the instruments
    is_identified: Array


@dataclass(frozen=True)
class Stages:
    """A batch's wide factors, solved. Their counts leave out what absorbed effects have spent."""

    layout: Layout
    factors: Array
    flags: Array
    constant: int
    rounding: np.ndarray  # for `solve`, as is `noise`
    noise: Array
    backend: Backend

    def block(self, rows: range, columns: range) -> Array:
        return factor_block(self.factors, rows, columns, self.backend)

    def are_kept(self, columns: range) -> Array:
        diagonal = np.array([entry_at(j, j) for j in columns], np.int64)
        return self.factors[:, self.backend.to_device(diagonal)] > 0

    @cached_property
    def n_instruments(self) -> Array:
        """How many add something to the exogenous terms and to each other."""
        return self.are_kept(self.layout.instruments).sum(axis=1)

    @cached_property
    def explained(self) -> Array:
        """What the instruments explain of the outcomes."""
        return self.block(self.layout.instruments, self.layout.outcomes)

    @cached_property
    def unexplained(self) -> Array:
        return self.block(self.layout.outcomes, self.layout.outcomes)

    def second_stage(self) -> SecondStage:
        layout, backend, xp = self.layout, self.backend, self.backend.xp
        first, last = len(layout.exogenous), len(layout.regressors)
        noise = self.noise[:, backend.to_device(np.array([*layout.regressors, layout.response]))]
        # A projection is as uncertain as its whole column, however small it is itself.
        sizes = row_norms(self.unexplained.transpose(0, 2, 1), xp)
        projected_noise = noise.copy()
        projected_noise[:, first:last] += SPREAD_ROUNDING * sizes[:, :-1]

        factors = self._narrow(self.factors, self.explained)
        trial = self._solve(factors, projected_noise)
        dropped = xp.isnan(trial.estimate[:, first:])
        slopes = xp.where(dropped, 0.0, trial.estimate[:, first:])
        signed = xp.concatenate([-slopes, xp.ones((len(slopes), 1))], axis=1)
        rest = multiply(self.unexplained, signed[:, :, None], backend)[:, :, 0]
        projected_norm = factors[:, entry_at(last, last)].copy()
        residual_norm = xp.hypot(projected_norm, row_norms(rest, xp))

        # Least squares tells a collinear term from one that the instruments miss, and finds an
        # exact fit without the rounding that weak instruments magnify.
        is_identified = self.n_instruments > 0
        if bool((in_doubt := dropped.any(axis=1) | (self.flags & EXACT_FIT != 0)).any()):
            k = len(self.rounding)  # the rounding is by response, so take all of a group's
            groups = xp.flatnonzero(in_doubt.reshape(-1, k).any(axis=1))
            fits = (groups[:, None] * k + xp.arange(k)).ravel()
            rows = xp.concatenate([self.explained[fits], self.unexplained[fits]], axis=1)
            plain = self._solve(self._narrow(self.factors[fits], rows), noise[fits])
            is_identified[fits] &= trial.rank[fits] >= plain.rank
            residual_norm[fits] = xp.where(plain.flags & EXACT_FIT != 0, 0.0, residual_norm[fits])

        self._clear_dropped(factors)
        factors[:, entry_at(last, last)] = residual_norm
        solved = self._solve(factors, projected_noise)
        solved.flags[:] &= ~NEEDS_REFINEMENT
        return SecondStage(factors, solved, slopes, projected_norm, is_identified)

    def _narrow(self, wide: Array, rows: Array) -> Array:
        """The factors of the regressors and y, where the outcomes have these rows of their own."""
        xp, first = self.backend.xp, len(self.layout.exogenous)
        corner = _triangles(rows, self.backend)
        factors = xp.empty((len(wide), factor_width(len(self.layout.regressors))))
        factors[:, : shift_at(first)] = wide[:, : shift_at(first)]
        places: list[int] = []
        for at, j in enumerate(self.layout.outcomes):
            places += range(shift_at(j), entry_at(first, j))
            places += range(wide.shape[1] + entry_at(0, at), wide.shape[1] + shift_at(at + 1))
        both = xp.concatenate([wide, corner], axis=1)
        factors[:, shift_at(first) :] = both[:, self.backend.to_device(np.array(places))]
        self._clear_dropped(factors)
        return factors

    def _clear_dropped(self, factors: Array) -> None:
        """Turn solved factors back into factors that can be solved."""
        places = np.array([entry_at(j, j) for j in range(len(self.layout.regressors))])
        diagonal = self.backend.to_device(places)
        factors[:, diagonal] = self.backend.xp.maximum(factors[:, diagonal], 0.0)

    def _solve(self, factors: Array, noise: Array) -> Solved:
        columns = [*self.layout.regressors, self.layout.response]
        rounding = np.ascontiguousarray(self.rounding[:, columns])
        sizes = (len(columns) - 1, self.constant, self.backend)
        return solve(factors, *sizes, min_obs=0, storage_rounding=rounding, noise=noise)


def _triangles(matrices: Array, backend: Backend) -> Array:
    """The factor of each of a stack of matrices, which are read as groups of rows."""
    xp, (count, height, width) = backend.xp, matrices.shape
    values = xp.ascontiguousarray(matrices).reshape(count * height, width)
    variables = Variables.of({"rows": values})
    offsets = xp.arange(count + 1) * height
    batch = Batch(backend, offsets, len(values), lambda _: iter([variables]), group_size=height)
    columns = Columns([Column(values[:, at]) for at in range(width - 1)], values[:, -1])
    return factor(Design(batch, lambda _: columns, width - 1))
