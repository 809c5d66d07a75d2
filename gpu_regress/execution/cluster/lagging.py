"""Lags for per-row results of rows that are spread over workers: two shuffles, there and back."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from gpu_regress.execution.cluster.fitting import survey_pieces
from gpu_regress.execution.cluster.tasks import exchange, for_each, kept
from gpu_regress.execution.lagging import NO_TERMS, Lagging, in_input_order
from gpu_regress.execution.partitions import ROW, Plan, split
from gpu_regress.execution.resources import Resources


def lags_of_pieces(
    lagging: Lagging | None,
    pieces: list[Delayed],
    resources: Resources,
    describe_row: Callable[[int], str],
) -> list[Delayed | None]:
    """For each of some Arrow tables in input order, a table of its lags, or `None` for none."""
    if lagging is None:
        return [None] * len(pieces)
    needed = for_each(partial(_select, lagging.columns), pieces)
    survey = survey_pieces(lagging.spec, NO_TERMS, needed, resources, describe_row)
    if survey is None:
        return [None] * len(pieces)
    count = len(survey.pieces)
    series = exchange(for_each(partial(_route_series, lagging, count), survey.pieces), count)
    routed = for_each(partial(_route_lags, lagging, survey.plan, survey.starts), series)
    lags = kept(for_each(in_input_order, exchange(routed, count)))
    found = dict(zip(survey.filled, lags, strict=True))
    return [found.get(at) for at in range(len(pieces))]


def _select(names: list[str], table: pa.Table) -> pa.Table:
    return table.select(names)


def _route_series(lagging: Lagging, count: int, table: pa.Table) -> list[tuple[int, pa.Table]]:
    return list(split(table, lagging.buckets(table, count)))


def _route_lags(
    lagging: Lagging, plan: Plan, starts: np.ndarray, series: pa.Table | None
) -> list[tuple[int, pa.Table]]:
    if series is None:
        return []
    lagged = lagging.table(plan, series)
    return list(split(lagged, np.searchsorted(starts, lagged[ROW].to_numpy(), "right") - 1))
