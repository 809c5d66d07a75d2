"""How well each fit predicts new rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend
from gpu_regress.data.frames import Frame
from gpu_regress.data.values import Values
from gpu_regress.execution.sources import Source
from gpu_regress.execution.summing import Summing
from gpu_regress.fit.assembly import table
from gpu_regress.formula.inputs import numeric_variables
from gpu_regress.models.binding import read_variables
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.lagging import with_lags
from gpu_regress.models.model import FREQUENCY, WEIGHTS, Model
from gpu_regress.models.moments import COUNT, MEAN, NORM, ROOT_WEIGHT, find_moments, merge_moments
from gpu_regress.models.option_columns import weights_in
from gpu_regress.models.per_row import BatchRows


def _response_columns(model: Model) -> list[str]:
    """What the responses are worked out from."""
    formula = model.coding.formula
    sources = [name for each in formula.responses for name in each.node.sources]
    return [*sources, *(model.spec.lag_columns if formula.lagged else ())]


def _observed_responses(rows: BatchRows) -> Array:
    """(rows, responses), with no offset taken from them."""
    model, moments, xp = rows.model, rows.solution.moments, rows.batch.backend.xp
    moments = None if moments is None else moments[:: model.n_responses]
    evaluator = model.evaluator(rows.batch.whole, moments)
    values = [evaluator.values(each.node) for each in model.coding.formula.responses]
    return values[0] if values[0].ndim == 2 else xp.stack(values, axis=1)


class _Errors:
    """`Totals`: the moments of the absolute errors, and of the responses in the same rows."""

    def shape(self, model: Model) -> tuple[int, ...]:
        return (2, 4)

    def columns(self, model: Model) -> Sequence[str]:
        return [*model.columns_needed(with_response=False), *_response_columns(model)]

    def read(self, model: Model, frame: Frame, backend: Backend) -> Mapping[str, Values]:
        spec, formula = model.spec, model.coding.formula
        spec.estimator.check_frame(formula, frame)
        frame = with_lags(spec, formula.lagged, frame, backend)
        variables = read_variables(model, frame, backend, with_response=False)
        variables |= numeric_variables([each.node for each in formula.responses], frame, backend)
        if spec.frequency is not None and spec.frequency in frame:
            variables[FREQUENCY] = weights_in("frequency", spec.frequency, frame)
        return variables

    def add_up(self, rows: BatchRows) -> Array:
        batch, xp = rows.batch, rows.batch.backend.xp
        observed = _observed_responses(rows)
        errors = xp.abs(observed - rows.model.spec.estimator.predict(rows, 0.95)["fitted"])
        weights = [batch.whole.variables.get(name) for name in (WEIGHTS, FREQUENCY)]
        both = (errors, xp.where(xp.isnan(errors), np.nan, observed))
        return xp.stack([find_moments(batch, each, *weights) for each in both], axis=1)


def score_table(fitted: Fitted, keys: pa.Table, new: Source) -> pa.Table:
    """`keys` has a row for each fit."""
    summing, frequency = Summing(fitted, _Errors()), fitted.model.spec.frequency
    also = [*_response_columns(fitted.model), *filter(new.has, filter(None, [frequency]))]
    with np.errstate(all="ignore"):
        moments = summing.merge(new.row_tables(fitted, summing, False, also), merge_moments)
        errors, responses = moments[:, 0].T, moments[:, 1].T
        rmse = np.hypot(errors[MEAN], errors[NORM] / errors[ROOT_WEIGHT])
        deviation = responses[NORM] / responses[ROOT_WEIGHT]
        columns = {
            "n_obs": errors[COUNT].astype(np.int64),
            "rmse": rmse,
            "mae": np.where(errors[COUNT] > 0, errors[MEAN], np.nan),
            "r_squared": np.where(deviation > 0, 1 - (rmse / deviation) ** 2, np.nan),
        }
    return table(keys, columns)
