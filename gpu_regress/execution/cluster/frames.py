"""A Dask DataFrame as a source."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.dataframe.utils import has_known_categories

from gpu_regress.data.files.cells import TEXT
from gpu_regress.data.frames import Flavor, as_frame
from gpu_regress.data.values import is_text, to_arrow
from gpu_regress.execution.cluster.fitting import ClusterWindows, fit_pieces
from gpu_regress.execution.cluster.lagging import lags_of_pieces
from gpu_regress.execution.cluster.tasks import OneAtATime, for_each, kept, task_resources
from gpu_regress.execution.joining import concatenate
from gpu_regress.execution.lagging import Lagging, given_lags
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import DistributedWindows, RowMapper, check_order
from gpu_regress.formula.parse import Formula
from gpu_regress.models.binding import formula_of
from gpu_regress.models.fitted import Fitted
from gpu_regress.spec import Spec


@dataclass(frozen=True)
class DaskSource:
    data: dd.DataFrame
    resources: Resources

    def _select(self, names: Iterable[str | None]) -> dd.DataFrame:
        wanted = set(names)
        return self.data[[column for column in self.data.columns if str(column) in wanted]]

    def _flavor(self, keys: Sequence[str]) -> Flavor:
        """Leave out the types of categories that Dask does not know until it computes them."""
        flavor = as_frame(self.data._meta).flavor(keys)
        known = {
            name: kind
            for name, kind in flavor.key_types.items()
            if kind != "category" or name not in self.data or has_known_categories(self.data[name])
        }
        return Flavor("pandas", known, flavor.unordered)

    def has(self, column: str) -> bool:
        return column in as_frame(self.data._meta)

    def is_unchanged(self) -> bool:
        return False

    def fit(
        self, spec: Spec, formula: Formula | None = None
    ) -> tuple[Fitted | DistributedWindows, Flavor]:
        empty = as_frame(self.data._meta)
        columns = [name for name in empty.names if name not in empty.index_levels]
        formula = formula or formula_of(spec, columns)
        check_order(spec, empty)
        names = list(dict.fromkeys([*spec.option_columns, *formula.columns]))
        empty.require(names)
        pieces = for_each(
            partial(_to_table, names), _with_all_periods(self._select(names)).to_delayed()
        )
        fitted = fit_pieces(spec, formula, pieces, self.resources, empty.describe_row)
        if isinstance(fitted, ClusterWindows):
            return _FrameWindows(**vars(fitted), data=self.data), self._flavor(spec.key_columns)
        return fitted, self._flavor(spec.key_columns)

    def _rows(self, fitted: Fitted, with_response: bool, also: Sequence[str]) -> dd.DataFrame:
        needed = [*fitted.model.columns_needed(with_response), *also]
        as_frame(self.data._meta).require(needed)
        return self._select([*needed, fitted.model.spec.weights])

    def _lags(self, fitted: Fitted, with_response: bool, also: Sequence[str]) -> list[Any]:
        """For each partition, the lags that it cannot work out alone."""
        lagging = Lagging.of(fitted.model, with_response, also)
        if lagging is None:
            return [None] * self.data.npartitions
        empty = as_frame(self.data._meta)
        check_order(lagging.spec, empty)
        parts = _with_all_periods(self._select(lagging.columns)).to_delayed()
        pieces = for_each(partial(_to_table, lagging.columns), parts)
        return lags_of_pieces(lagging, pieces, self.resources, empty.describe_row)

    def row_tables(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Iterable[pa.Table]:
        make = partial(_row_table, mapper, task_resources(self.resources)[0])
        parts = self._rows(fitted, with_response, also).to_delayed()
        return OneAtATime(kept(for_each(make, parts, self._lags(fitted, with_response, also))))

    def row_frame(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Any:
        rows, model = self._rows(fitted, with_response, also), fitted.model
        make = partial(_row_table, mapper, task_resources(self.resources)[0])
        flavor, k = self._flavor([*model.spec.by, *also]), model.n_responses

        def framed(part: Any, lags: pa.Table | None) -> Any:
            return flavor.frame(make(part, lags), part.index.repeat(k))

        parts = for_each(framed, rows.to_delayed(), self._lags(fitted, with_response, also))
        meta = framed(rows._meta, None)
        divisions = rows.divisions if rows.known_divisions else None
        return dd.from_delayed(parts, meta=meta, divisions=divisions, verify_meta=False)


def _with_all_periods(data: dd.DataFrame) -> dd.DataFrame:
    """Periods and Intervals travel as text, so each partition must be told the order of all."""
    types = {
        name: pd.CategoricalDtype(
            pd.Index(data[name].dropna().unique().compute()).sort_values(), True
        )
        for name, kind in data.dtypes.items()
        if isinstance(kind, pd.PeriodDtype | pd.IntervalDtype)
    }
    return data.astype(types) if types else data


def _to_table(names: Sequence[str], part: Any) -> pa.Table:
    frame = as_frame(part)
    columns = {name: to_arrow(frame[name]) for name in names}
    return pa.table({n: c.cast(TEXT) if is_text(c.type) else c for n, c in columns.items()})


def _row_table(
    mapper: RowMapper, resources: Resources, part: Any, lags: pa.Table | None
) -> pa.Table:
    return mapper(given_lags(as_frame(part), lags), resources)


def _framed(
    make: Callable[[Any], pa.Table], flavor: Flavor, part: Any, index: Any, first_row: int
) -> Any:
    if index is not None:
        index = part.of_input(index, first_row).repeat(part.model.n_responses)
    return flavor.frame(make(part), index)


@dataclass(frozen=True)
class _FrameWindows(ClusterWindows):
    data: dd.DataFrame

    def gather(self) -> Fitted:
        return concatenate(dask.compute(*self.parts))

    def frame(self, make: Callable[[Fitted], pa.Table], flavor: Flavor, indexed: bool) -> Any:
        framed = partial(_framed, make, flavor)
        meta, indexes = framed(self.like, None, 0).iloc[:0], [None] * len(self.parts)
        if indexed:
            meta, every = meta.set_axis(self.data._meta.index), self.data.index.to_delayed()
            indexes = [every[at] for at in self.pieces]
        parts = for_each(framed, self.parts, indexes, self.starts)
        return dd.from_delayed(parts, meta=meta, verify_meta=False)
