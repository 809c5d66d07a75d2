"""The per-row tables."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from gpu_regress.data.frames import Frame
from gpu_regress.execution.in_memory import Fitted, RowTask, compute_rows, key_columns
from gpu_regress.execution.resources import Resources
from gpu_regress.fit.assembly import labels, table
from gpu_regress.fit.tables import response_column
from gpu_regress.inference.distributions import check_level
from gpu_regress.kernels.influence import DIAGNOSTICS
from gpu_regress.models import per_row


@dataclass(frozen=True)
class RowTable:
    """A `RowMapper`: the keys of each row and response, then a task's columns."""

    fitted: Fitted
    task: RowTask

    @classmethod
    def predictions(cls, fitted: Fitted, level: float) -> "RowTable":
        run = partial(per_row.predict, level=check_level(level))
        return cls(fitted, RowTask(run, False, per_row.PREDICTIONS))

    @classmethod
    def diagnostics(cls, fitted: Fitted) -> "RowTable":
        return cls(fitted, RowTask(per_row.diagnose, True, DIAGNOSTICS))

    def __call__(self, frame: Frame, resources: Resources) -> pa.Table:
        model = self.fitted.model
        columns = dict(compute_rows(self.fitted, self.task, frame, resources))
        if "status" in columns:
            columns["status"] = labels(per_row.ROW_STATUSES, columns["status"].ravel())
        keys = pa.table(key_columns(model.spec, frame))
        return table(keys, response_column(model, frame.n_rows) | columns, model.n_responses)
