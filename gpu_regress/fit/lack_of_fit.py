"""The F test of a model against the means of its cells: rows that agree in every variable.

A cell's rows have one fitted value. So the residuals' spread within the cells is the pure error,
and their means are the lack of fit: neither is found as a difference of two sums of squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Backend
from gpu_regress.backends.choice import move
from gpu_regress.data.codes import encode_together
from gpu_regress.data.design import Batch
from gpu_regress.data.frames import Frame
from gpu_regress.data.groups import Groups, group_rows
from gpu_regress.data.labels import plain, row_positions
from gpu_regress.data.values import to_arrow, to_numbers
from gpu_regress.data.variables import Variables
from gpu_regress.execution.memory import naming_lack_of_memory
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.row_results import compute_rows, keys_to_match
from gpu_regress.execution.summing import as_lists, from_lists
from gpu_regress.fit.assembly import table
from gpu_regress.fit.tables import Tables
from gpu_regress.inference.distributions import f_p_values
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.lagging import with_lags
from gpu_regress.models.model import FREQUENCY, WEIGHTS, Model
from gpu_regress.models.moments import find_moments, merge_moments

_GROUP, _MOMENTS, _RESIDUAL = "\0group", "\0moments", "\0residual"


def _variables(model: Model) -> list[str]:
    used = [name for factor in model.coding.formula.factors for name in factor.node.columns]
    return [
        name
        for name in dict.fromkeys([*model.spec.absorbed_columns, *used])
        if name not in model.spec.by
    ]


def _moments_of_residuals(cells: Groups, host: Backend) -> np.ndarray:
    """For each cell and response."""
    rows, offsets = cells.variables, cells.offsets
    residual, weights = rows[_RESIDUAL], rows.get(WEIGHTS)
    n_rows, k = residual.shape
    if weights is None or weights.ndim == 1:
        found = find_moments(Batch.of(rows, offsets, host), residual, weights, rows.get(FREQUENCY))
        return found.reshape(len(cells), k, -1)
    # Responses that have their own weights go one after another.
    offsets = np.append(offsets[:-1] + n_rows * np.arange(k)[:, None], n_rows * k)
    residual = residual.T.reshape(-1, 1)
    batch = Batch.of(Variables.of({_RESIDUAL: residual}), offsets, host)
    return (
        find_moments(batch, residual, weights.T.ravel(), None)
        .reshape(k, len(cells), -1)
        .swapaxes(0, 1)
    )


@dataclass(frozen=True)
class _Cells:
    """A `RowMapper`: each cell's group and variables, and the moments of its residuals."""

    fitted: Fitted

    def __call__(self, frame: Frame, resources: Resources) -> pa.Table:
        fitted, model, host = self.fitted, self.fitted.model, resources.host
        if frame.n_rows == 0:
            return pa.table({})
        with host.active():
            frame = with_lags(model.spec, model.coding.formula.lagged, frame, host)
        options = {WEIGHTS: model.spec.weights, FREQUENCY: model.spec.frequency}
        given = {name: to_numbers(frame[each]) for name, each in options.items() if each}
        columns = {name: move(values, host) for name, values in given.items()}
        columns[_RESIDUAL] = compute_rows(resources, fitted, frame, None)["residual"]
        keys = {name: to_arrow(frame[name]) for name in (*model.spec.by, *_variables(model))}
        cells = group_rows(Variables.of(columns), keys, host)
        with host.active():
            moments = _moments_of_residuals(cells, host)
        moments = moments if cells.order is None else moments[cells.order]
        assert cells.keys is not None
        group = np.zeros(len(cells), np.int64)
        if model.spec.by:
            group = row_positions(cells.keys, keys_to_match(fitted, frame), host)
        labels = {name: plain(cells.keys[name]) for name in _variables(model)}
        return pa.table({_GROUP: group, **labels, _MOMENTS: as_lists(moments)}).filter(group >= 0)


def _merge_cells(
    parts: Sequence[pa.Table], n_responses: int, host: Backend
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's group, rising, and its moments. A cell may have rows in several parts."""
    cells = pa.concat_tables(parts, promote_options="permissive")
    group, moments = cells[_GROUP].to_numpy(), from_lists(cells[_MOMENTS], (n_responses, 4))
    codes = group
    if len(parts) > 1:
        codes = encode_together(cells.column_names[:-1], cells.columns[:-1], host).from_zero()
    order = np.argsort(codes, kind="stable")
    if len(parts) == 1:
        return group[order], moments[order]
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    return group[order[starts]], merge_moments(moments[order], starts)


def lack_of_fit_table(fitted: Fitted, tables: Tables, rows: FittedRows) -> pa.Table:
    stats, k = tables.stats, fitted.model.n_responses
    n_obs, n_cells, lack, pure = totals = np.zeros((4, len(fitted.solution) // k, k))
    with naming_lack_of_memory(), np.errstate(all="ignore"):
        parts = [part for part in rows.row_tables(fitted, _Cells(fitted), True) if len(part)]
        if parts:
            group, moments = _merge_cells(parts, k, stats.cpu)
            count, root_weight, mean, norm = np.moveaxis(moments, -1, 0)
            starts = np.flatnonzero(np.diff(group, prepend=-1))
            present, used = group[starts], count > 0
            n_obs[present] = np.add.reduceat(count, starts)
            n_cells[present] = np.add.reduceat(used, starts, dtype=np.int64)
            lack[present] = np.hypot.reduceat(np.where(used, np.abs(mean) * root_weight, 0), starts)
            pure[present] = np.hypot.reduceat(np.where(used, norm, 0.0), starts)
        n_obs, n_cells, lack, pure = totals.reshape(4, -1)
        df = np.maximum(n_cells - stats.host(fitted.solution.rank), 0).astype(np.int64)
        df_pure = (n_obs - n_cells).astype(np.int64)
        is_testable = (df > 0) & (pure > 0) & (stats.host(stats.residual_norm) > 0)
        f_statistic = np.where(is_testable, (lack / pure) ** 2 * df_pure / df, np.nan)
        p_value = f_p_values(f_statistic, df, df_pure, stats.cpu)
    columns = {"df": df, "df_pure": df_pure, "f_statistic": f_statistic, "p_value": p_value}
    return table(tables.keys, columns)
