"""Least squares on the window that ends at each row."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.sorting import group_of_rows
from gpu_regress.data.tiles import Tiles
from gpu_regress.inference import goodness
from gpu_regress.kernels.packed import COUNTS, shift_at
from gpu_regress.kernels.scan import scan_rows
from gpu_regress.kernels.whiten import PROJECTED_FITTED, project_rows
from gpu_regress.models.factoring import factor_width, merge_into, solve
from gpu_regress.models.model import Model
from gpu_regress.models.ranges import Ranges
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED
from gpu_regress.models.windows import Windows


def fit_windows(model: Model, batch: Batch) -> Iterator[tuple[int, slice, Solution]]:
    """Yield a response's number, some of the batch's rows, and the fits that end at them.

    Factors exist only for the windows in hand. A solution keeps just their counts.
    """
    windows, design = Windows.of(model.spec, batch), model.design(batch, None)
    backend = batch.backend
    at_once = max(backend.batch_bytes(0) // (24 * factor_width(design.n_terms)), 1)
    runs = backend.to_host(windows.runs)
    cuts = np.unique(
        np.append(np.searchsorted(runs, np.arange(0, runs[-1], at_once)), len(runs) - 1)
    )
    for at in range(design.n_responses):
        single = replace(model, storage_rounding=model.storage_rounding[at : at + 1])
        roller = _Roller(single, design.single_response(at), windows)
        for first, last in pairwise(cuts.tolist()):
            yield at, *roller.fit(slice(first, last), slice(int(runs[first]), int(runs[last])))


class _Roller:
    """Fits the windows of one response, a few runs at a time and in order."""

    def __init__(self, model: Model, design: Design, windows: Windows) -> None:
        self._model, self._design, self._windows = model, design, windows
        self._backend, self._xp = design.backend, design.backend.xp
        xp, columns, n_rows = self._xp, design.columns, design.batch.n_rows
        self._middles = windows.middles(design)
        self._backwards = design.with_columns(columns.reversed())
        self._bare = design.with_columns(
            Columns(columns.terms, xp.broadcast_to(xp.zeros(1), (n_rows,)))
        )
        self._usable = columns.usable()
        self._first_level = self._first_levels()
        # A window predicts its own rows and the next window's, so even and odd ones take turns.
        self._projections = xp.empty((2, 3, n_rows))

    def _first_levels(self) -> Array:
        """The lowest code of each contrasted category among each window's usable rows."""
        if not self._model.contrasted:
            return None
        xp, windows = self._xp, self._windows
        lowest = xp.full((len(windows), len(self._model.contrasted)), np.inf)
        before = xp.zeros(len(self._usable) + 1, np.int64)
        for at, category in enumerate(self._model.contrasted):
            codes = self._design.batch.whole.variables[category.variable]
            for code in reversed(range(len(category.levels))):
                before[1:] = xp.cumsum(self._usable & (codes == code))
                xp.copyto(
                    lowest[:, at], code, where=before[windows.edges[1:]] > before[windows.start]
                )
        return lowest

    def _factors(self, runs: slice, span: slice) -> Array:
        xp, windows, design = self._xp, self._windows, self._design
        n_rows, width = design.batch.n_rows, factor_width(design.n_terms)
        firsts = windows.runs[runs.start : runs.stop + 1] - span.start
        edges, start = windows.edges[span.start : span.stop + 1], windows.start[span]
        prefixes, suffixes = xp.empty((len(start), width)), xp.empty((len(start), width))
        run = xp.arange(len(firsts) - 1)
        sizes = (design.n_terms, design.constant, design.block_rows, width)

        forwards = replace(
            design, given_tiles=Tiles.between(edges[firsts], run, run, self._backend)
        )
        forwards.launch(scan_rows, *sizes, xp.empty((0, width)), firsts, edges[1:], 0, 1, prefixes)

        # Counting rows and windows from the end. Every other tile is the gap between two runs.
        stops, firsts = n_rows - start[::-1], len(start) - firsts[::-1]
        bounds = xp.stack([stops[firsts[:-1]], stops[firsts[1:] - 1]], axis=1).ravel()
        tiles = Tiles.between(bounds, xp.repeat(run[::-1], 2), 2 * run, self._backend)
        arguments = (
            self._middles[runs],
            xp.repeat(firsts, 2)[1:],
            stops,
            len(start) - 1,
            -1,
            suffixes,
        )
        replace(self._backwards, given_tiles=tiles).launch(scan_rows, *sizes, *arguments)

        every = xp.arange(len(start))
        merge_into(design, suffixes, every, prefixes, every)
        return suffixes

    def fit(self, runs: slice, span: slice) -> tuple[slice, Solution]:
        xp, model, design, windows = self._xp, self._model, self._design, self._windows
        terms, constant, factors = design.n_terms, design.constant, self._factors(runs, span)
        ranges = Ranges(None if self._first_level is None else self._first_level[span])
        solved = solve(
            factors,
            terms,
            constant,
            self._backend,
            min_obs=model.min_obs,
            storage_rounding=model.storage_rounding,
            noise=ranges.forced_drops(model, self._backend),
        )
        ranges.add_flags(solved.flags)
        edges = windows.edges[span.start : span.stop + 1]
        solution = Solution(
            factors[:, :COUNTS],
            *solved,
            n_rows=edges[1:] - windows.start[span],
            residual_norm=goodness.residual_norm(factors, terms),
            explained_norm=goodness.explained_norm(
                factors, terms, constant, model.has_intercept, xp
            ),
        )
        xp.copyto(factors[:, shift_at(terms)], np.nan, where=solved.flags & FAILED != 0)
        self._project(factors, span)

        rows, window = slice(int(edges[0]), int(edges[-1])), xp.arange(len(factors))
        if rows.stop - rows.start > len(factors):
            window = group_of_rows(edges, self._backend)
            solution = solution.take(window)
        is_odd = (window + span.start) & 1 == 1
        even, odd = self._projections[:, PROJECTED_FITTED, rows]
        fitted = xp.where(self._usable[rows], xp.where(is_odd, odd, even), np.nan)
        opens = xp.zeros(len(factors), bool)
        series = windows.series[(windows.series >= span.start) & (windows.series < span.stop)]
        opens[series - span.start] = True
        forecast = xp.where(opens[window], np.nan, xp.where(is_odd, even, odd))
        residual = design.columns.responses[rows] - fitted
        return rows, replace(solution, fitted=fitted, residual=residual, forecast=forecast)

    def _project(self, factors: Array, span: slice) -> None:
        xp, n_windows = self._xp, len(self._windows)
        for first in range(span.start, min(span.start + 2, span.stop)):
            owners = xp.arange(first, span.stop + 2, 2)
            edges = self._windows.edges[xp.minimum(owners, n_windows)]
            tiles = Tiles(
                self._backend, edges, owners[:-1] - span.start, xp.arange(len(owners) - 1)
            )
            arguments = (factors, xp.empty((0, 1)), False, self._projections[first % 2])
            design = replace(self._bare, given_tiles=tiles)
            design.launch(project_rows, design.n_terms, design.block_rows, *arguments)
