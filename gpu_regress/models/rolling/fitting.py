"""Fitting the windows of a batch. Results are many, so they are written in place."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Batch, Design
from gpu_regress.data.tiles import Tiles
from gpu_regress.kernels.language import Kernel
from gpu_regress.kernels.packed import COUNTS
from gpu_regress.kernels.roll import PAIR, roll_windows
from gpu_regress.kernels.roll_clear import BLOCK, REACH, SOME_FITTED, SOME_LEFT, roll_clear_windows
from gpu_regress.kernels.roll_results import Rolled
from gpu_regress.kernels.roll_rows import Runs
from gpu_regress.kernels.solve import Solved
from gpu_regress.models.factoring import empty_solved, factor_width
from gpu_regress.models.long_form import LongForm, long_forms
from gpu_regress.models.model import Model
from gpu_regress.models.ranges import Ranges
from gpu_regress.models.rolling import MOST_TESTED_TERMS, Rolling
from gpu_regress.models.rolling.baselines import below_baseline, first_levels, flag_named_baselines
from gpu_regress.models.rolling.calendar import Calendar
from gpu_regress.models.rolling.chosen import (
    DIAGNOSTICS,
    diagnose_windows,
    solve_windows,
    store_rows,
)
from gpu_regress.models.rolling.crowded import crowded_runs, fit_crowded
from gpu_regress.models.rolling.decay import find_decay
from gpu_regress.models.rolling.merging import Merger
from gpu_regress.models.rolling.rounding import rounding_of_rows, rounding_of_windows
from gpu_regress.models.rolling.windows import Windows, longest_run, spread
from gpu_regress.models.solution import Solution

_SUMS_OF_SQUARES = ("residual_norm", "explained_norm")
_BLOCK_ROWS = 32  # that a CPU's lanes read at once


class Wanted(NamedTuple):
    """The rows of a batch that have results, or `None` for all, and the places of those."""

    ends: Array | None
    place: Array


def options_of(model: Model) -> Rolling:
    assert isinstance(model.spec.estimator, Rolling)
    return model.spec.estimator


def room_for_windows(model: Model, n_rows: int, backend: Backend) -> Solution:
    """What `fit_windows` fills in."""
    xp, options, terms = backend.xp, options_of(model), len(model.columns)
    n_fits, names = n_rows * model.n_responses, list[str](DIAGNOSTICS)
    names += [] if options.keeps_factors else _SUMS_OF_SQUARES
    names += [] if options.halflife is None else ["effective_obs"]
    extras = {name: xp.empty(n_fits) for name in names}
    extras["forecast"][:] = np.nan
    if not options.keeps_factors and 1 < terms <= MOST_TESTED_TERMS:
        extras["couplings"] = xp.empty((n_fits, terms * (terms - 1) // 2))
    return Solution(
        xp.empty((n_fits, factor_width(terms) if options.keeps_factors else COUNTS)),
        *empty_solved(n_fits, terms, backend),
        n_rows=xp.empty(n_fits, np.int64),
        meat=xp.empty((n_fits, terms, terms)) if options.has_sandwich else None,
        extras=extras,
    )


def fit_windows(
    model: Model, calendar: Calendar, batch: Batch, wanted: Wanted, results: Solution
) -> None:
    xp, errors, ends = batch.backend.xp, rounding_of_rows(model, batch), wanted.ends
    for long in long_forms(model, model.design(batch, None)):
        if wanted.ends is not None:
            ends = (wanted.ends + batch.n_rows * xp.arange(len(long.responses))[:, None]).ravel()
        windows = Windows.of(options_of(model), calendar, long.design.batch, ends)
        own = None
        if errors is not None:
            own = (
                errors[:, xp.asarray(long.responses)]
                .transpose(1, 0, 2)
                .reshape(-1, errors.shape[2])
            )
        _fit_response(long, calendar, windows, own, long.places(wanted.place), results)


def _fit_response(
    long: LongForm,
    calendar: Calendar,
    windows: Windows,
    errors: Array | None,
    fits: Array,
    results: Solution,
) -> None:
    model, design = long.model, long.design
    decay, weighing = find_decay(calendar, design, windows) if calendar.rate else (None, windows)
    first_level = first_levels(model, design, weighing)
    drops = noise = Ranges(first_level).forced_drops(model, design.backend)
    if errors is not None:
        noise = rounding_of_windows(errors, design, weighing, decay)
        noise = noise if drops is None else noise + drops
    if options_of(model).keeps_factors:
        solution = solve_windows(model, design, windows, weighing, decay, noise)
        store_rows(results, fits, solution.arrays(), windows.of_results, design.backend)
        diagnose_windows(design, windows, solution, fits, results)
    else:
        _slide(model, design, windows, noise, fits, results)
    flag_named_baselines(model, design, weighing, fits, results)
    if drops is not None and first_level is not None:
        results.extras["forecast"][fits[below_baseline(model, design, windows, first_level)]] = (
            np.nan
        )


def _slide(
    model: Model,
    design: Design,
    windows: Windows,
    noise: Array | None,
    fits: Array,
    results: Solution,
) -> None:
    """Fit every row's window without ever storing a factor."""
    backend, terms, window = design.backend, design.n_terms, options_of(model).window
    xp, longest = backend.xp, longest_run(terms)
    runs = windows.runs(min(window or longest, longest), options_of(model).span is None)
    pivots = windows.edges[runs]
    series_end = windows.series[xp.searchsorted(windows.series, runs[:-1], side="right")]
    # Runs whose results lie side by side share an item, as in a panel that is sorted by date.
    tiles = Tiles.between(pivots, xp.argsort(fits[pivots[:-1]]), backend)
    if bool((is_crowded := crowded_runs(windows, runs, series_end, terms)).any()):
        chosen = xp.flatnonzero(spread(is_crowded, runs, backend))
        fit_crowded(model, design, windows, chosen, noise, fits, results)
        tiles = tiles.only(~is_crowded)
    middles = Merger(design).middles(windows, runs)
    kept = (results.extras[name] for name in (*_SUMS_OF_SQUARES, *DIAGNOSTICS))
    couplings = results.extras.get("couplings", xp.empty((0, 0)))
    sizes = (terms, design.constant, factor_width(terms))
    rules = (model.has_intercept, model.min_obs, backend.to_device(model.storage_rounding))
    arrays = (
        Runs(windows.edges, windows.start, runs, series_end, middles, fits),
        Solved(*(getattr(results, name) for name in Solved._fields)),
        Rolled._make([results.factors, results.n_rows, *kept, couplings]),
        np.array([(backend.address(each), each.strides[0]) for each in results.arrays().values()]),
    )

    def launch(kernel: Kernel, some: Tiles, *arguments: Any) -> None:
        if len(some.order):
            replace(design, given_tiles=some).launch(kernel, *sizes, *arguments)

    shape = (longest, PAIR if backend.lanes == 1 else _BLOCK_ROWS)
    in_full = (*shape, *rules, xp.empty((0, terms + 1)) if noise is None else noise, *arrays)
    if backend.lanes == 1 or terms > MOST_TESTED_TERMS or design.constant > 1:
        launch(roll_windows, tiles, *in_full)
        return
    outcome = np.full(len(tiles), SOME_LEFT)
    quickly = (BLOCK + 2, *rules, *arrays, outcome)
    launch(roll_clear_windows, tiles.only(_are_simple(windows, runs, series_end, noise)), *quickly)
    launch(roll_windows, tiles.only(outcome >= SOME_LEFT), *in_full)
    # Again, so that not even a window's rounding depends on trouble in rows that it lacks.
    launch(roll_clear_windows, tiles.only(outcome == SOME_FITTED + SOME_LEFT), *quickly)


def _are_simple(windows: Windows, runs: Array, series_end: Array, noise: Array | None) -> Array:
    """The runs that `roll_clear_windows` may try."""
    first, last, after = runs[:-1], runs[1:] - 1, np.minimum(runs[1:] + 1, series_end)
    is_simple = windows.edges[after] - windows.edges[first] == after - first
    is_simple &= windows.start[last] - windows.start[first] <= REACH
    if noise is not None:
        is_simple &= ~np.logical_or.reduceat(noise.any(axis=1), first)
    return is_simple
