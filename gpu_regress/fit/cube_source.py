"""An xarray cube as a source. Its per-row results come back as Datasets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.data.arrays import free_name
from gpu_regress.data.cubes import (
    Cube,
    CubeFlavor,
    as_dataset,
    calendar_of,
    has_labels,
    is_cube,
    names_in,
)
from gpu_regress.data.frames import Flavor
from gpu_regress.data.values import is_text
from gpu_regress.errors import RegressError, listing, unknown
from gpu_regress.execution.cubes import blocks_of, fit_cube, values_of_shared_design
from gpu_regress.execution.memory import naming_lack_of_memory
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.source_choice import open_source
from gpu_regress.execution.sources import RowMapper, Source
from gpu_regress.fit.datasets import axis, require_room
from gpu_regress.fit.tables import response_column
from gpu_regress.formula.parse import Formula
from gpu_regress.models.binding import formula_of
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.residuals import RowValue
from gpu_regress.models.standard_errors import StandardErrors
from gpu_regress.spec import Spec, column_names

_IN_PARTS = "Pass a part of the cube at a time to predict() or diagnostics()."
_BYTES_PER_ROW = 32  # far fewer than its results take, but each block has to find its keys


def open_data(data: Any, resources: Resources, along: Any = None) -> Source:
    dims = column_names("along", along)
    if is_cube(data):
        return CubeSource(data, resources, dims)
    if dims:
        raise RegressError(
            "`along` names a dimension of an xarray Dataset or DataArray. For a table, name the "
            "columns that make a group with `by`."
        )
    return open_source(data, resources)


def ordered_along(options: Mapping[str, Any], along: Any, per_window: bool) -> dict[str, Any]:
    """Windows and lags run along a cube's one such dimension, unless `order` says otherwise."""
    dims = column_names("along", along)
    has_lags = re.search(r"\b(lag|lead|diff)\s*\(", str(options["formula"]))
    if len(dims) == 1 and options.get("order", "") is None and (per_window or has_lags):
        return {**options, "order": dims[0]}
    return dict(options)


def with_keys(data: Any, fitted: Fitted, flavor: Flavor) -> Any:
    """New data stands for every label of a key that it lacks."""
    dataset = as_dataset(data)
    known = flavor.coords if isinstance(flavor, CubeFlavor) else {}
    dims = flavor.dims if isinstance(flavor, CubeFlavor) else fitted.model.spec.by
    if isinstance(flavor, CubeFlavor):
        _check_numbered(dataset, fitted, flavor)
    _check_calendars(dataset, fitted, flavor)
    lacking = [n for n in fitted.model.spec.by if n in dims and n not in names_in(dataset)]
    labels = {name: axis(name, fitted.keys[name], flavor, as_met=False)[0] for name in lacking}
    own = {n: c for n, c in known.items() if c.dims and {*c.dims} <= {*lacking}}
    return dataset.assign_coords(labels | {n: c for n, c in own.items() if n not in dataset})


def _check_numbered(dataset: Any, fitted: Fitted, flavor: CubeFlavor) -> None:
    """Points with no labels are matched by position, so they must be those that were fitted."""
    for dim in fitted.model.spec.by:
        if dim not in flavor.dims or dim not in dataset.dims or has_labels(dataset, dim):
            continue
        is_whole = fitted.keys[dim].unique().sort().to_pylist() == [*range(dataset.sizes[dim])]
        if not is_whole or any(
            _contradicts(dataset.variables[name], known)
            for name, known in flavor.coords.items()
            if dim in known.dims and name in dataset.coords
        ):
            raise RegressError(
                f"{dim!r} has no plain labels, so its points are matched by position, but they are "
                "not those that were fitted. Pass them all, in their order, or give "
                f"{dim!r} a coordinate before fitting and selecting."
            )


def _contradicts(new: Any, known: Any) -> bool:
    """A coordinate that another dimension has cut short cannot be compared."""
    new = new.to_base_variable()
    return new.sizes == known.sizes and not new.transpose(*known.dims).equals(known)


def _check_calendars(dataset: Any, fitted: Fitted, flavor: Flavor) -> None:
    calendars = flavor.calendars if isinstance(flavor, CubeFlavor) else {}
    for name in fitted.model.columns_needed(with_response=False):
        known = calendars.get(name)
        if name in dataset.variables and calendar_of(dataset.variables[name]) != known:
            how = f"{known!r}, use_cftime=True" if known else "'standard', use_cftime=False"
            raise RegressError(
                f"{name!r} is not in the calendar that it was fitted in. Convert it with "
                f"data.convert_calendar({how})."
            )


def _check_step(dataset: Any, spec: Spec, formula: Formula) -> None:
    """cftime's dates become numbers, whose usual step of 1 would find no lag in monthly data."""
    order = dataset.variables.get(spec.order)
    if formula.lagged and spec.step is None and order is not None and calendar_of(order):
        raise RegressError(
            f"{spec.order!r} holds cftime dates, so give `step`: a number of days, or 'row' for "
            "the neighbouring row."
        )


def _in_time_order(spec: Spec, dataset: Any, along: tuple[str, ...]) -> Spec:
    """Newey-West's lags run along the times, even if those are stored out of order."""
    errors, index = spec.estimator, dataset.indexes.get(along[0]) if len(along) == 1 else None
    if not isinstance(errors, StandardErrors) or errors.cov != "HAC" or errors.order:
        return spec
    if index is None or index.is_monotonic_increasing or index.is_monotonic_decreasing:
        return spec
    is_time = index.dtype.kind in "iufmM" or calendar_of(dataset.variables[along[0]])
    return replace(spec, estimator=replace(errors, order=along[0])) if is_time else spec


@dataclass(frozen=True)
class CubeSource:
    data: Any
    resources: Resources
    along: tuple[str, ...] = ()  # if not given, every dimension that is not a key

    def is_unchanged(self) -> bool:
        return False

    def has(self, column: str) -> bool:
        return column in names_in(as_dataset(self.data))

    def fit(self, spec: Spec, formula: Formula | None = None) -> tuple[Fitted, Flavor]:
        dataset = as_dataset(self.data)
        for dim in self.along:
            if dim not in dataset.dims:
                raise unknown("dimension", dim, dataset.dims, "`along` names the one to fit over.")
        spec = _in_time_order(spec, dataset, self.along)
        is_first, formula = formula is None, formula or formula_of(spec, list(dataset.data_vars))
        _check_step(dataset, spec, formula)
        cube = Cube.of(dataset, [*formula.columns, *spec.option_columns])
        points = self._points(cube, spec) if is_first else [n for n in spec.by if n in cube.dims]
        spec = replace(spec, by=tuple(dict.fromkeys([*points, *spec.by])))
        cube = cube.keyed_by(points, dataset)
        with naming_lack_of_memory():
            fitted = fit_cube(cube, spec, formula, self.resources)
        return fitted, _flavor(cube, dataset, spec)

    def _points(self, cube: Cube, spec: Spec) -> list[str]:
        if not (self.along or spec.by) and len(cube.dims) > 1:
            raise RegressError(
                f"The variables have the dimensions {listing(cube.dims)}. Name the one to fit "
                "over with `along`, or list them all there for a single regression."
            )
        for dim in self.along:
            if dim not in cube.dims:
                raise RegressError(f"None of the model's variables has the dimension {dim!r}.")
            if dim in spec.by:
                raise RegressError(f"{dim!r} cannot be both `along` and one of the `by` keys.")
        return [
            dim for dim in cube.dims if (dim not in self.along if self.along else dim in spec.by)
        ]

    def _rows(self, fitted: Fitted, with_response: bool, also: Sequence[str]) -> tuple[Any, Cube]:
        dataset, spec = as_dataset(self.data), fitted.model.spec
        needed = [*fitted.model.columns_needed(with_response), *also]
        cube = Cube.of(dataset, needed + [n for n in names_in(dataset) if n == spec.weights])
        # The response says how to lay results out, even where the terms need fewer dimensions.
        response = fitted.model.coding.formula.responses[0].node.columns[0]
        order = [*(dataset[response].dims if response in dataset else ()), *self.along]
        dims = {dim: range(dataset.sizes[dim]) for dim in order} | dict(cube.dims)
        order += [dim for dim in cube.dims if dim not in spec.by]
        cube = replace(cube, dims={dim: dims[dim] for dim in [*order, *dims]})
        return dataset, cube.keyed_by([name for name in spec.by if name in dims], dataset)

    def _mapped(self, cube: Cube, fitted: Fitted, mapper: RowMapper) -> Iterator[tuple[Cube, Any]]:
        per_row = _BYTES_PER_ROW if self.resources.memory is None else 8 * _BYTES_PER_ROW
        for block in blocks_of(cube, per_row * fitted.model.n_responses, self.resources):
            with naming_lack_of_memory():
                yield block, mapper(block.long_frame(), self.resources)

    def row_tables(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        _, cube = self._rows(fitted, with_response, also)
        return (table for _, table in self._mapped(cube, fitted, mapper))

    def row_frame(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Any:
        import xarray

        (dataset, cube), model = self._rows(fitted, with_response, also), fitted.model
        if cube.n_points * cube.n_steps == 0:
            raise RegressError("The data has no rows.")
        inner = {
            name: axis(name, pa.chunked_array([keys]), Flavor(), as_met=True)[0]
            for name, keys in response_column(model, 1).items()
        }
        copied = list(dict.fromkeys([*model.spec.by, *also]))
        inner = {free_name(name, copied): labels for name, labels in inner.items()}
        sizes = {name: len(each) for name, each in {**cube.dims, **inner}.items()}
        in_blocks = [*cube.points, *cube.along, *inner]
        results: dict[str, np.ndarray] = {}
        for block, table in self._mapped(cube, fitted, mapper):
            names = [name for name in table.column_names if name not in (*copied, *inner)]
            if not results:
                require_room(sizes, len(names), _IN_PARTS)
            shape = (*block.shape([*cube.points, *cube.along]), *map(len, inner.values()))
            for name in names:
                values = _to_numpy(table[name]).reshape(shape)
                if name not in results:
                    results[name] = np.empty(tuple(sizes.values()), values.dtype)
                results[name][block.place] = values.transpose([*map(in_blocks.index, sizes)])
        coords = _coords(dataset, cube).assign_coords(inner).coords
        variables = {n: dataset.variables[n] for n in also if n in dataset.data_vars}
        taken = [*coords, *variables]
        variables |= {free_name(n, taken): (tuple(sizes), each) for n, each in results.items()}
        return xarray.Dataset(variables, coords)

    def values_at_once(self, fitted: Fitted, name: RowValue) -> tuple[Any, bool] | None:
        """A DataArray, and whether it shows the rows to be those fitted; if that is quick."""
        import xarray

        dataset, cube = self._rows(fitted, True, ())
        require_room(dict(zip(cube.dims, cube.shape(cube.dims), strict=True)), 1, _IN_PARTS)
        with naming_lack_of_memory():
            found = values_of_shared_design(cube, fitted, name, self.resources)
        if found is None:
            return None
        coords = _coords(dataset, cube).coords
        return xarray.DataArray(found[0], coords, tuple(cube.dims), name), found[1]


def _coords(dataset: Any, cube: Cube) -> Any:
    spare = [name for name, each in dataset.coords.items() if not {*each.dims} <= cube.dims.keys()]
    return dataset.drop_vars(spare).coords.to_dataset()


def _to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """Equal texts share one object."""
    if not is_text(column.type):
        return column.to_numpy()
    coded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return np.array(coded.dictionary.to_pylist(), object)[coded.indices.to_numpy()]


def _flavor(cube: Cube, dataset: Any, spec: Spec) -> CubeFlavor:
    keys = [name for name in spec.key_columns if name in cube.dims]
    ranks = {dim: cube.sorted_labels(dim)[1] for dim in keys}
    stacked = [dim for dim in keys if getattr(dataset.indexes.get(dim), "nlevels", 1) > 1]
    coords = {
        name: each.variable.to_base_variable().compute().copy()
        for name, each in dataset.coords.items()
        if {*each.dims} <= {*keys} and name not in stacked
    }
    unsorted = {dim: each.tolist() for dim, each in ranks.items() if (np.diff(each) < 0).any()}
    read = [name for name in cube.variables if name in dataset.variables]
    calendars = {name: kind for name in read if (kind := calendar_of(dataset.variables[name]))}
    return CubeFlavor(dims=tuple(cube.dims), ranks=unsorted, coords=coords, calendars=calendars)
