"""xarray's cubes, read a block of points at a time. A point has a row for each step `along`."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.frames import Flavor, Frame, as_column
from gpu_regress.data.labels import plain
from gpu_regress.data.values import Values, is_arrow, to_arrow
from gpu_regress.errors import RegressError, unknown

_MISSING_CODES = ("_FillValue", "missing_value")
_DAYS = "days since 1970-01-01"


@dataclass(frozen=True)
class CubeFlavor(Flavor):
    """Tables are pandas. This is what it takes to lay results out as the input was."""

    dims: Sequence[str] = ()  # in the input's order
    # For a dimension whose labels do not rise: the place of each among them, once sorted.
    ranks: Mapping[str, Sequence[int]] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)  # with their attributes; never saved
    calendars: Mapping[str, str] = field(default_factory=dict)  # of cftime's dates, by variable


def is_cube(data: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(data, xarray.Dataset | xarray.DataArray)


def as_dataset(data: Any) -> Any:
    """With every name as text."""
    if not hasattr(data, "data_vars"):
        if data.name is None:
            raise RegressError(
                "The DataArray has no name for the formula to use. Give it one, as in "
                "data.rename('sst')."
            )
        data = data.coords.to_dataset() if data.name in data.coords else data.to_dataset()
    odd = {name: str(name) for name in (*data.variables, *data.dims) if not isinstance(name, str)}
    return data.rename(odd) if odd else data


def names_in(dataset: Any) -> list[str]:
    """A dimension with no coordinate counts its steps from 0."""
    return list(dict.fromkeys([*dataset.data_vars, *dataset.coords, *dataset.dims]))


def _flat(name: str, variable: Any) -> Values:
    """A variable's own values. pandas' categories, periods and time zones stay what they are."""
    if variable.ndim == 1 and not isinstance(variable.dtype, np.dtype):
        return as_column(name, variable.to_index().array)
    values = variable.to_numpy()
    return as_column(name, values.ravel())


def calendar_of(variable: Any) -> str | None:
    """That of cftime's dates, which climate models write."""
    if variable.dtype != object or variable.size == 0:
        return None
    return getattr(variable[(0,) * variable.ndim].to_numpy().item(), "calendar", None)


def _in_days(name: str, variable: Any) -> Any:
    """cftime's dates as days since 1970 in their own calendar; anything else as it is."""
    if (calendar := calendar_of(variable)) is None:
        return variable
    dates = variable.to_numpy()
    if not calendar or {getattr(each, "calendar", None) for each in dates.flat} != {calendar}:
        raise RegressError(f"{name!r} must hold dates of one calendar, with none missing.")
    days = import_module("cftime").date2num(dates, _DAYS, calendar)
    return type(variable)(variable.dims, np.asarray(days, np.float64))


def as_dates(days: Any, calendar: str | None) -> Any:
    """Undo `_in_days`. A saved fit may be opened where cftime is not installed."""
    if calendar is None or not find_spec("cftime"):
        return days
    return np.asarray(import_module("cftime").num2date(np.asarray(days), _DAYS, calendar))


def _masked(variable: Any) -> Any:
    """With NaN for the codes that its attributes call missing, as where a file was not decoded."""
    given = [variable.attrs[key] for key in _MISSING_CODES if key in variable.attrs]
    if not (given and isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "iuf"):
        return variable
    codes = np.concatenate([np.ravel(each) for each in given])
    if codes.dtype.kind not in "iuf" or np.isnan(codes).all():
        return variable
    values, is_float = variable.to_numpy(), variable.dtype.kind == "f"
    with np.errstate(over="ignore"):
        is_missing = np.isin(values, codes.astype(values.dtype) if is_float else codes)
    if not is_missing.any():
        return variable
    return type(variable)(variable.dims, np.where(is_missing, np.nan, values))


def has_labels(dataset: Any, dim: str) -> bool:
    """Whether a dimension has labels that a table can hold."""
    own = dataset.variables.get(dim)
    if own is None or own.dims != (dim,):
        return False
    is_text = own.dtype == object and all(isinstance(each, str) for each in own.to_numpy())
    return own.dtype != object or is_text or calendar_of(own) is not None


@dataclass(frozen=True)
class Cube:
    """Some variables, which broadcast by name. Rows run through `along` within each point."""

    variables: Mapping[str, Any]  # xarray's, which may be lazy
    dims: Mapping[str, range]  # the steps of the whole input that these cover, in its order
    points: tuple[str, ...]  # the dimensions that are keys

    @classmethod
    def of(cls, dataset: Any, names: Iterable[str]) -> "Cube":
        """With no `points` yet."""
        known, variables = names_in(dataset), {}
        for name in names:
            if name not in dataset.variables and name not in dataset.dims:
                raise unknown("variable", name, known)
            variables[name] = _in_days(name, dataset[name].variable.to_base_variable())
        fullest = sorted(variables.values(), key=lambda variable: -variable.ndim)
        dims = {dim: range(dataset.sizes[dim]) for variable in fullest for dim in variable.dims}
        return cls(variables, dims, ())

    def keyed_by(self, points: Sequence[str], dataset: Any) -> "Cube":
        """Dimensions whose labels no table can hold, such as stacked ones, are numbered."""
        labels = {}
        for dim in points:
            own = dataset[dim].variable.to_base_variable()
            steps = type(own)(dim, np.arange(dataset.sizes[dim]))
            labels[dim] = _in_days(dim, own) if has_labels(dataset, dim) else steps
        return replace(self, variables={**self.variables, **labels}, points=tuple(points))

    @cached_property
    def along(self) -> tuple[str, ...]:
        return tuple(dim for dim in self.dims if dim not in self.points)

    def shape(self, dims: Iterable[str]) -> tuple[int, ...]:
        return tuple(len(self.dims[dim]) for dim in dims)

    @property
    def n_points(self) -> int:
        return math.prod(self.shape(self.points))

    @property
    def n_steps(self) -> int:
        return math.prod(self.shape(self.along))

    @property
    def place(self) -> tuple[slice, ...]:
        """Its index in an array over the whole input's `dims`."""
        return tuple(slice(steps.start, steps.stop) for steps in self.dims.values())

    def sorted_labels(self, dim: str) -> tuple[pa.Array, np.ndarray]:
        """A dimension's labels, rising, and the place among them of each of its own."""
        labels = plain(to_arrow(_flat(dim, self.variables[dim])).combine_chunks())
        order = pc.sort_indices(labels).to_numpy()
        return labels.take(order), np.argsort(order)

    def blocks(self, most_rows: int, most_bytes: int) -> Iterator["Cube"]:
        """Whole points, in memory. What is lazy is read `most_bytes` at a time, in whole chunks."""
        most_points = max(most_rows // max(self.n_steps, 1), 1)
        large = [each for each in self.variables.values() if each.ndim > 1]
        per_point = max(self.n_steps * sum(each.dtype.itemsize for each in large), 1)
        chunks = {dim: max(sizes) for each in large for dim, sizes in each.chunksizes.items()}
        for slab in self._cut(max(most_bytes // per_point, 1), chunks):
            yield from map(Cube._with_masks, slab._loaded()._cut(most_points, {}))

    def _loaded(self) -> "Cube":
        import xarray

        # Together, so that Dask does only once the work that they share.
        loaded = xarray.Dataset({f"\0{n}": each for n, each in self.variables.items()}).compute()
        return replace(self, variables={n: loaded.variables[f"\0{n}"] for n in self.variables})

    def _with_masks(self) -> "Cube":
        masked = {
            n: each if n in self.dims else _masked(each) for n, each in self.variables.items()
        }
        return replace(self, variables=masked)

    def _cut(self, most_points: int, chunks: Mapping[str, int]) -> Iterator["Cube"]:
        """Start from one chunk; thin it along the first dimensions, or repeat it along the last."""
        sizes = dict(zip(self.points, self.shape(self.points), strict=True))
        steps = {dim: max(min(chunks.get(dim, 1), size), 1) for dim, size in sizes.items()}
        for dim in self.points:
            steps[dim] = max(
                min(steps[dim] * most_points // math.prod(steps.values()), steps[dim]), 1
            )
        for dim in reversed(self.points):
            times = most_points // math.prod(steps.values())
            steps[dim] = max(min(steps[dim] * times, sizes[dim]), 1)
        for starts in product(*(range(0, sizes[dim], steps[dim]) for dim in self.points)):
            cut = {dim: slice(at, at + steps[dim]) for dim, at in zip(sizes, starts, strict=True)}
            variables = {n: v.isel(cut, missing_dims="ignore") for n, v in self.variables.items()}
            dims = {dim: own[cut.get(dim, slice(None))] for dim, own in self.dims.items()}
            yield replace(self, variables=variables, dims=dims)

    def _spread(self, values: np.ndarray, own: Sequence[str], dims: Sequence[str]) -> np.ndarray:
        """A view over `dims`, of values over some of them."""
        values = values.transpose([own.index(dim) for dim in dims if dim in own])
        index = tuple(slice(None) if dim in own else None for dim in dims)
        return np.broadcast_to(values[index], self.shape(dims))

    def column(self, name: str, dims: Sequence[str]) -> Values:
        variable = self.variables[name]
        if isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "biuf":
            return as_column(name, self._spread(variable.to_numpy(), variable.dims, dims).ravel())
        distinct, places = _flat(name, variable), np.arange(variable.size).reshape(variable.shape)
        places = self._spread(places, variable.dims, dims).ravel()
        return distinct.take(places) if is_arrow(distinct) else distinct[places]

    def matrix(self, name: str) -> np.ndarray:
        """A numeric variable with a column for each point: a view, in the usual layouts."""
        variable = self.variables[name]
        values = self._spread(variable.to_numpy(), variable.dims, (*self.along, *self.points))
        native = np.float64 if values.itemsize > 8 else values.dtype.newbyteorder("=")
        return np.asarray(values.reshape(self.n_steps, self.n_points), native)

    def frame(self, dims: Sequence[str], more: Mapping[str, Values]) -> Frame:
        """A row for each cell of `dims`. `more` has columns that are ready."""

        def describe_row(row: int) -> str:
            cell = zip(dims, np.unravel_index(row, self.shape(dims)), strict=True)
            return f"the cell isel({', '.join(f'{d}={self.dims[d][at]}' for d, at in cell)})"

        return Frame(
            list({**self.variables, **more}),
            math.prod(self.shape(dims)),
            lambda name: more[name] if name in more else self.column(name, dims),
            describe_row=describe_row,
        )

    def long_frame(self, **more: Values) -> Frame:
        return self.frame((*self.points, *self.along), more)
