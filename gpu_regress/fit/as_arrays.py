"""The members of `Fit` that give results in the shape of the input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, to_host
from gpu_regress.data.cubes import CubeFlavor
from gpu_regress.data.frames import Flavor, Frame
from gpu_regress.errors import RegressError
from gpu_regress.execution.memory import naming_lack_of_memory
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.row_results import compute_values
from gpu_regress.execution.sources import MemorySource
from gpu_regress.fit.cube_source import CubeSource
from gpu_regress.fit.datasets import estimates_dataset, windows_dataset
from gpu_regress.fit.tables import Tables
from gpu_regress.models.estimator import Method
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.residuals import RowValue


def read_only(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


@dataclass(frozen=True)
class _Values:
    """A `RowMapper` with one column, and no keys."""

    fitted: Fitted
    name: RowValue

    def __call__(self, frame: Frame, resources: Resources) -> pa.Table:
        values, _ = compute_values(resources, self.fitted, frame, self.name)
        return pa.table({f"\0{self.name}": to_host(values).ravel()})


class AsArrays:
    _fitted: Fitted
    _tables: Tables
    _flavor: Flavor
    _source: FittedRows | None
    _require: Callable[[Method], None]

    @cached_property
    def fitted(self) -> Any:
        """That column of `diagnostics()`, in the shape of the response and where it lived."""
        return self._row_values("fitted")

    @cached_property
    def residuals(self) -> Any:
        """`residual` of `diagnostics()`, in the shape of the response and where it lived."""
        return self._row_values("residual")

    def to_xarray(self) -> Any:
        """An xarray Dataset with a dimension for each key, and one for the terms.

        A cube's coordinates keep their order. Keys that have no fit get missing values.
        """
        return estimates_dataset(self._fitted, self._tables, self._flavor)

    def _row_values(self, name: RowValue) -> Any:
        self._require("diagnostics")
        fitted, rows, model = self._fitted, self._source, self._fitted.model
        spare = (model.n_responses,) * (model.keyed_by_response or model.n_responses > 1)
        if model.spec.estimator.per_window and isinstance(self._flavor, CubeFlavor):
            return windows_dataset(fitted, self._tables, self._flavor)[name]
        if model.spec.estimator.per_window:
            return read_only(self._tables.stats[name].reshape(-1, *spare))
        if rows is None:
            raise RegressError(
                "A loaded fit does not have its input, so pass the rows to diagnostics(), whose "
                "columns include `fitted` and `residual`."
            )
        source, mapper = rows.source, _Values(fitted, name)
        if isinstance(source, MemorySource):
            frame = source.open()
            with naming_lack_of_memory():
                values, is_same = compute_values(source.resources, fitted, frame, name)
            shape = (frame.n_rows,) if frame.group_size is None else (-1, frame.group_size)
            values = read_only(values.reshape(*shape, *spare))
        elif not isinstance(source, CubeSource):
            tables = rows.row_tables(fitted, mapper, True)
            return read_only(pa.concat_tables(tables)[0].to_numpy().reshape(-1, *spare))
        elif found := source.values_at_once(fitted, name):
            values, is_same = found
        else:
            (values,) = rows.row_frame(fitted, mapper, True).values()
            return values.rename(name)
        if not is_same:
            rows.check(fitted)
        return values
