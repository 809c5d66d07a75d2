"""Sums of each fit's predictions, and of their gradients, with one column set to each level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.frames import Frame
from gpu_regress.data.table import Column
from gpu_regress.data.values import Values
from gpu_regress.data.variables import Variables
from gpu_regress.models.binding import read_variables
from gpu_regress.models.model import OFFSET, Model
from gpu_regress.models.per_row import ROW_STATUSES, BatchRows
from gpu_regress.models.status import PARTLY_SEPARATED

COUNT, PREDICTION, GRADIENT = range(3)  # of one setting's sums; the gradient has one for each term
_OK = ROW_STATUSES.index("ok")


@dataclass(frozen=True)
class Predictions:
    """`Totals` over the rows that were fitted, for each setting of some of the variables.

    A row counts as often as its frequency. If one of them cannot be predicted, the sum is infinite.
    """

    settings: Sequence[Mapping[str, float]]
    stale: frozenset[str]  # variables that were worked out from the column, and must be again
    terms: Sequence[int]  # those that the settings change

    def shape(self, model: Model) -> tuple[int, ...]:
        return (len(self.settings), GRADIENT + len(model.terms))

    def columns(self, model: Model) -> Sequence[str]:
        return model.columns_needed(with_response=True)

    def read(self, model: Model, frame: Frame, backend: Backend) -> Mapping[str, Values]:
        return read_variables(model, frame, backend)

    def add_up(self, rows: BatchRows) -> Array:
        xp, given = rows.batch.backend.xp, rows.design(with_response=True).columns
        responses = given.responses
        responses = xp.stack(responses, axis=1) if isinstance(responses, list) else responses
        has_terms = given._replace(responses=xp.zeros(rows.batch.n_rows)).usable()
        responses = responses.reshape(rows.batch.n_rows, -1)
        used = has_terms[:, None] & ~xp.isnan(responses)
        common = (used, self._boundaries(rows, responses), given.frequency)
        each = (self._with(rows, setting) for setting in self.settings)
        return xp.stack([_sum_predictions(it, *common) for it in each], axis=1)

    def _boundaries(self, rows: BatchRows, responses: Array) -> Array | None:
        """The means of separated rows, and NaN for the others.

        They stay at their boundary in every setting, if the terms that it changes are finite.
        """
        xp, solution = rows.batch.backend.xp, rows.solution
        stays = solution.flags & PARTLY_SEPARATED != 0
        if not bool(stays.any()):
            return None
        stays &= xp.isfinite(solution.estimate[:, list(self.terms)]).all(axis=1)
        variance = rows.project(rows.design(with_response=False))[2]
        is_separated = rows.spread(stays) & (rows.row_statuses(variance) != _OK)
        return xp.where(is_separated, xp.maximum(responses, 0.0), np.nan)

    def _with(self, rows: BatchRows, setting: Mapping[str, float]) -> BatchRows:
        batch, variables = rows.batch, rows.batch.whole.variables
        if not setting:
            return rows
        places = {name: at for name, at in variables.places.items() if name not in self.stale}
        variables = Variables(variables.blocks, places)
        for name, value in setting.items():
            variables = variables.including(name, batch.backend.xp.full(batch.n_rows, value))
        return replace(rows, batch=Batch.of(variables, batch.offsets, batch.backend))


def _sum_predictions(
    rows: BatchRows, used: Array, boundaries: Array | None, frequency: Array | None
) -> Array:
    batch, xp, design = rows.batch, rows.batch.backend.xp, rows.design(with_response=False)
    eta, _, variance = rows.project(design)
    if OFFSET in batch.whole.variables:
        eta = eta + batch.whole.variables[OFFSET][:, None]
    mean, slope = rows.model.spec.estimator.mean_and_slope(rows, eta)
    is_known = (rows.row_statuses(variance) == _OK) & ~xp.isnan(mean)
    if boundaries is not None:
        is_free = xp.isnan(boundaries)
        mean, slope = xp.where(is_free, mean, boundaries), xp.where(is_free, slope, 0.0)
        is_known |= ~is_free
    mean = xp.where(used, xp.where(is_known, mean, np.inf), np.nan)

    def total(terms: Sequence[Column], values: Array) -> Array:
        columns = Columns(terms, values, None, frequency)
        return Design(batch, lambda _: columns, len(terms), design.n_responses).summarize().sum

    terms = design.columns.terms
    sums = total([Column()], mean)
    if slope is None:
        return xp.concatenate([sums, total(terms, mean)[:, :-1]], axis=1)
    slope = xp.where(used, slope, np.nan)
    products = (slope * (each.dense(xp) + xp.zeros(1)).reshape(-1, 1) for each in terms)
    return xp.concatenate([sums, *(total([Column()], each)[:, 1:] for each in products)], axis=1)
