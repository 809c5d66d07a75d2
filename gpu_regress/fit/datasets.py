"""Results as xarray Datasets, with a dimension for each key."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.backends import host
from gpu_regress.data.arrays import free_name
from gpu_regress.data.cubes import CubeFlavor, as_dates
from gpu_regress.data.frames import Flavor
from gpu_regress.data.labels import plain
from gpu_regress.data.values import from_arrow
from gpu_regress.errors import RegressError, listing, missing_extra
from gpu_regress.execution.memory import exceeds_memory, free_bytes
from gpu_regress.fit.tables import Tables
from gpu_regress.formula.inputs import SeenLevels
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.status import STATUS_NAMES


def require_room(sizes: Mapping[str, int], values_per_cell: int, remedy: str) -> None:
    n_bytes = 8 * values_per_cell * math.prod(sizes.values())
    if exceeds_memory(n_bytes):
        shape = " × ".join(f"{size:,} {name}" for name, size in sizes.items())
        raise RegressError(
            f"A Dataset of {shape} needs {n_bytes / 1e9:,.1f} GB, but "
            f"{free_bytes() / 1e9:,.1f} GB is free. {remedy}"
        )


def axis(name: str, keys: pa.ChunkedArray, flavor: Flavor, as_met: bool) -> tuple[Any, np.ndarray]:
    """A key's distinct labels, as a pandas index, and each row's place among them."""
    import pandas as pd

    if as_met:
        coded = plain(keys.combine_chunks()).dictionary_encode()
        return pd.Index(coded.dictionary.to_pandas()), coded.indices.to_numpy()
    seen = SeenLevels.of(name, from_arrow(keys), host())
    labels, codes = plain(seen.labels), seen.look_up(np.arange(len(seen.labels)), np.float64)
    places = np.nan_to_num(codes, nan=len(labels)).astype(np.int64)
    if places.max() == len(labels):
        labels = pa.concat_arrays([labels, pa.nulls(1, labels.type)])
    ranks = flavor.ranks.get(name, ()) if isinstance(flavor, CubeFlavor) else ()
    if len(ranks) == len(labels):
        labels, places = labels.take(np.asarray(ranks)), np.argsort(ranks)[places]
    pandas = Flavor(key_types=flavor.key_types if flavor.library == "pandas" else {})
    return pd.Index(pandas.frame(pa.table({name: labels}))[name]), places


@dataclass(frozen=True)
class Grid:
    """Where each fit goes."""

    axes: dict[str, Any]
    cells: np.ndarray
    flavor: Flavor

    @classmethod
    def of(cls, fitted: Fitted, keys: pa.Table, flavor: Flavor, values_per_cell: int) -> "Grid":
        """`keys` has a row for each fit."""
        found = {
            name: axis(name, keys[name], flavor, as_met=at >= fitted.keys.num_columns)
            for at, name in enumerate(keys.column_names)
        }
        sizes = {name: len(labels) for name, (labels, _) in found.items()}
        require_room(sizes, values_per_cell, "The tables have only the keys that occur.")
        cells = np.zeros(len(fitted.solution), np.int64)
        for labels, places in found.values():
            cells = cells * len(labels) + places
        if fitted.model.spec.estimator.per_window and np.bincount(cells).max() > 1:
            raise RegressError(
                "A Dataset has one fit for each combination of the keys, but several windows "
                f"share theirs ({listing(sizes) or 'none'}). Give an `order` with no ties."
            )
        return cls({name: labels for name, (labels, _) in found.items()}, cells, flavor)

    @cached_property
    def _fits(self) -> np.ndarray:
        """The one in each cell, or -1."""
        fits = np.full(math.prod(map(len, self.axes.values())), -1)
        fits[self.cells] = np.arange(len(self.cells))
        return fits

    def spread(self, values: np.ndarray, absent: Any = np.nan) -> np.ndarray:
        shape = [*map(len, self.axes.values())]
        laid_out = values.take(self._fits, axis=0)
        laid_out[self._fits < 0] = absent
        return laid_out.reshape((*shape, *values.shape[1:]))

    def dataset(self, variables: Mapping[str, Any], **more_coords: Any) -> Any:
        import xarray

        sizes = {name: len(labels) for name, labels in self.axes.items()}
        coords = self.flavor.coords if isinstance(self.flavor, CubeFlavor) else {}
        calendars = self.flavor.calendars if isinstance(self.flavor, CubeFlavor) else {}
        kept = {n: c for n, c in coords.items() if c.sizes.items() <= sizes.items()}
        kept = {n: c for n, c in kept.items() if n not in more_coords}
        # A stacked dimension comes back as its levels, which `set_index` can stack again.
        labels = {n: as_dates(e, calendars.get(n)) for n, e in self.axes.items() if n not in kept}
        taken = [*labels, *kept, *more_coords]
        named = {free_name(name, taken): each for name, each in variables.items()}
        return xarray.Dataset(named, {**labels, **kept, **more_coords})


def estimates_dataset(fitted: Fitted, tables: Tables, flavor: Flavor) -> Any:
    if not find_spec("xarray"):
        raise missing_extra("to_xarray()", "xarray")
    from xarray import Variable

    stats, terms = tables.stats, fitted.model.terms
    grid = Grid.of(fitted, tables.keys, flavor, 3 * len(terms) + 3)
    dims, term = tuple(grid.axes), free_name("term", list(grid.axes))
    variables: dict[str, Any] = {
        name: ((*dims, term), grid.spread(stats.host(stats[name])))
        for name in ("estimate", "std_error", "p_value")
    }
    measure = fitted.model.spec.estimator.goodness.column
    variables["n_obs"] = dims, grid.spread(stats.host(stats.n_obs), 0)
    variables[measure] = dims, grid.spread(stats.host(stats[measure]))
    codes = grid.spread(stats.status_codes, STATUS_NAMES.index("too_few_rows"))
    statuses = np.array(STATUS_NAMES, object).take(codes.ravel()).reshape(codes.shape)
    variables["status"] = Variable(dims, statuses, fastpath=True)  # or pandas inspects each text
    return grid.dataset(variables, **{term: np.array(terms, object)})


def windows_dataset(fitted: Fitted, tables: Tables, flavor: CubeFlavor) -> Any:
    """A rolling fit's diagnostics, in the order of the cube's dimensions."""
    table = tables.make("window_diagnostics")
    names = table.column_names[tables.keys.num_columns :]
    grid = Grid.of(fitted, tables.keys, flavor, len(names))
    variables = {name: (tuple(grid.axes), grid.spread(table[name].to_numpy())) for name in names}
    return grid.dataset(variables).transpose(*flavor.dims, ..., missing_dims="ignore")
