"""The per-row tables."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.data.frames import Frame
from gpu_regress.data.values import to_arrow
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.row_results import compute_rows
from gpu_regress.fit.assembly import labels, response_column, table
from gpu_regress.models import per_row
from gpu_regress.models.fitted import Fitted
from gpu_regress.spec import Spec


@dataclass(frozen=True)
class RowTable:
    """A `RowMapper`: the keys of each row and response, then its predictions or diagnostics."""

    fitted: Fitted
    level: float | None = None  # of the predictions' intervals; `None` for diagnostics
    keep: tuple[str, ...] = ()  # columns of the input, to follow the keys

    def results(self, frame: Frame, resources: Resources) -> dict[str, Any]:
        """The columns after the keys. Numbers have the shape (rows, responses)."""
        fitted = self.fitted
        columns: dict[str, Any] = compute_rows(resources, fitted, frame, self.level)
        if "pred_low" in columns:
            _warn_of_missing_weights(fitted.model.spec, frame)
        if self.level is None:
            for name in (*fitted.model.spec.estimator.more_diagnostics, "loo_residual"):
                if name not in columns:
                    columns[name] = np.full(columns["residual"].shape, np.nan)
        if "status" in columns:
            columns["status"] = labels(per_row.ROW_STATUSES, columns["status"].ravel())
        return response_column(fitted.model, frame.n_rows) | columns

    def __call__(self, frame: Frame, resources: Resources) -> pa.Table:
        frame.require(self.keep)
        model, columns = self.fitted.model, self.results(frame, resources)
        keys = pa.table({name: to_arrow(frame[name]) for name in (*model.spec.by, *self.keep)})
        return table(keys, columns, model.n_responses)


def _warn_of_missing_weights(spec: Spec, frame: Frame) -> None:
    has_intervals = spec.estimator.has_prediction_intervals
    if has_intervals and spec.weights is not None and spec.weights not in frame:
        warnings.warn(
            f"The fit is weighted, but the new rows have no {spec.weights!r}, so their prediction "
            "intervals are missing: a row's variance is sigma² over its weight. Give the weights.",
            stacklevel=1,
        )
