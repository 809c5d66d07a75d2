"""Fitting the windows of a batch."""

from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Batch, Design
from gpu_regress.data.sorting import group_of_rows
from gpu_regress.data.tiles import Tiles
from gpu_regress.kernels.packed import COUNTS
from gpu_regress.kernels.roll import Rolled, Runs, roll_windows
from gpu_regress.kernels.solve import Solved
from gpu_regress.models.factoring import empty_solved, factor_width
from gpu_regress.models.long_form import long_forms
from gpu_regress.models.model import Model
from gpu_regress.models.ranges import Ranges
from gpu_regress.models.rolling import Rolling
from gpu_regress.models.rolling.windows import Windows, longest_run
from gpu_regress.models.solution import Solution


def room_for_windows(model: Model, n_rows: int, backend: Backend) -> Solution:
    """What `fit_windows` fills in. It keeps only the counts of its factors."""
    xp, n_fits = backend.xp, n_rows * model.n_responses
    results = Solution(
        xp.empty((n_fits, COUNTS)),
        *empty_solved(n_fits, len(model.columns), backend),
        n_rows=xp.empty(n_fits, np.int64),
        extras={name: xp.empty(n_fits) for name in Rolling.extras},
    )
    results.extras["forecast"][:] = np.nan
    return results


def fit_windows(
    options: Rolling, model: Model, batch: Batch, place: Array, results: Solution
) -> None:
    for long in long_forms(model, model.design(batch, None)):
        _roll(options, long.model, long.design, long.places(place), results)


def _roll(options: Rolling, model: Model, design: Design, fits: Array, results: Solution) -> None:
    backend, batch, terms = design.backend, design.batch, design.n_terms
    xp, windows = backend.xp, Windows.of(options, batch, longest_run(terms))
    pivots = windows.edges[windows.runs]
    series_end = windows.series[xp.searchsorted(windows.series, windows.runs[:-1], side="right")]
    # Runs whose results lie side by side share an item, as in a panel that is sorted by date.
    tiles = Tiles.between(pivots, xp.argsort(fits[pivots[:-1]]), backend)
    first_level = _first_levels(model, design, windows)
    drops = Ranges(first_level).forced_drops(model, backend)
    replace(design, given_tiles=tiles).launch(
        roll_windows,
        terms,
        design.constant,
        factor_width(terms),
        longest_run(terms),
        model.has_intercept,
        model.min_obs,
        backend.to_device(model.storage_rounding),
        xp.empty((0, terms + 1)) if drops is None else drops,
        Runs(windows.edges, windows.start, windows.runs, series_end, windows.middles(design), fits),
        Solved(*(getattr(results, name) for name in Solved._fields)),
        Rolled(results.factors, results.n_rows, *(results.extras[n] for n in Rolling.extras)),
    )
    if drops is not None and first_level is not None:
        unforeseen = fits[_below_baseline(model, batch, windows, first_level)]
        results.extras["forecast"][unforeseen] = np.nan


def _first_levels(model: Model, design: Design, windows: Windows) -> Array | None:
    """The lowest code of each contrasted category among each window's usable rows."""
    if not model.contrasted:
        return None
    xp, usable = design.backend.xp, design.columns.usable()
    lowest = xp.full((len(windows), len(model.contrasted)), np.inf)
    before = xp.zeros(len(usable) + 1, np.int64)
    for at, category in enumerate(model.contrasted):
        codes = design.batch.whole.variables[category.variable]
        for code in reversed(range(len(category.levels))):
            before[1:] = xp.cumsum(usable & (codes == code))
            xp.copyto(lowest[:, at], code, where=before[windows.edges[1:]] > before[windows.start])
    return lowest


def _below_baseline(model: Model, batch: Batch, windows: Windows, first_level: Array) -> Array:
    """The rows with a level below the previous window's baseline, which it cannot forecast."""
    xp = batch.backend.xp
    before = first_level[xp.maximum(group_of_rows(windows.edges, batch.backend) - 1, 0)]
    codes = xp.stack([batch.whole.variables[each.variable] for each in model.contrasted], axis=1)
    return (codes < before).any(axis=1)
