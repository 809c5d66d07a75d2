"""Windows that keep their factors: those at chosen ends, with decay or with robust errors."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Batch, Design
from gpu_regress.data.sorting import edges_of
from gpu_regress.data.tiles import Tiles
from gpu_regress.data.variables import Variables
from gpu_regress.kernels.accumulate import NEWEST
from gpu_regress.kernels.copying import copy_rows
from gpu_regress.kernels.packed import OBSERVATIONS, USED_ROWS
from gpu_regress.kernels.solve import BASELINE_ABSENT
from gpu_regress.kernels.window_rows import project_window_rows
from gpu_regress.models.factoring import solve
from gpu_regress.models.model import Model
from gpu_regress.models.rolling.decay import count_observations
from gpu_regress.models.rolling.errors import allow_for_decay, meat_of_windows
from gpu_regress.models.rolling.merging import Decay, Merger
from gpu_regress.models.rolling.windows import Windows
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED
from gpu_regress.models.steps import with_meat

DIAGNOSTICS = ("fitted", "residual", "forecast")
_COPIED_ROWS = 1024  # by a CPU thread at a time


def solve_windows(
    model: Model,
    design: Design,
    windows: Windows,
    weighing: Windows,
    decay: Decay | None,
    noise: Array | None,
) -> Solution:
    """A fit for each window. `weighing` are the windows without the rows that have faded away."""
    merger = Merger(design, decay)
    backend, factors = design.backend, merger.windows(weighing)
    if decay is not None:
        total_decay = factors[:, OBSERVATIONS].copy()
        used_rows, factors[:, OBSERVATIONS] = count_observations(design, windows)
    solved = solve(
        factors,
        design.n_terms,
        design.constant,
        backend,
        min_obs=model.min_obs,
        storage_rounding=model.storage_rounding,
        noise=noise,
    )
    if noise is not None:
        stands_in = backend.xp.isinf(noise).any(axis=1)
        solved.flags[:] |= (stands_in & (solved.flags & FAILED == 0)) * BASELINE_ABSENT
    solution = Solution(factors, *solved, n_rows=windows.stop - windows.start)
    if decay is not None:
        factors[:, USED_ROWS], factors[:, NEWEST] = used_rows, 0.0
        solution = allow_for_decay(
            design, merger.squared().windows(weighing), total_decay, solution
        )
    if model.covariance.is_robust:
        meat = meat_of_windows(design, weighing, decay, solution, model.covariance)
        solution = replace(solution, meat=meat)
    if solution.meat is None:
        return solution
    return with_meat(model.covariance, design, solution, solution.meat, None)


def store_rows(
    results: Solution,
    places: Array,
    arrays: Mapping[str, Array],
    windows: Array | slice,
    backend: Backend,
) -> None:
    """Give each of the results at `places` what the arrays have for its window."""
    xp, kept = backend.xp, results.arrays()
    picks = xp.empty(0, np.int64) if isinstance(windows, slice) else windows
    for name, array in arrays.items():
        if array.size:
            source = xp.ascontiguousarray(array, kept[name].dtype)
            source, target = (a.reshape(len(a), -1).view(np.int64) for a in (source, kept[name]))
            # A card's neighbouring threads should take neighbouring values.
            chunk, ways = (1, target.shape[1]) if backend.lanes == 1 else (_COPIED_ROWS, 1)
            n_items = -(-len(places) // chunk) * ways
            backend.launch(copy_rows, n_items, chunk, ways, source, picks, target, places)


def _rows_with_results(design: Design, windows: Windows) -> tuple[Design, Array]:
    """Those rows, and the edges of each window's own among them."""
    backend, columns, ends = design.backend, design.columns, windows.ends
    if ends is None:
        return design, windows.edges
    batch = Batch.of(Variables.of({"": ends}), backend.xp.arange(len(ends) + 1), backend)
    own = columns._replace(side={}).mapped(lambda array: array[ends])
    return design.with_columns(own, batch=batch, given_tiles=None), batch.offsets


def diagnose_windows(
    design: Design,
    windows: Windows,
    solution: Solution,
    fits: Array,
    results: Solution,
    chosen: Array | slice = slice(None),
) -> None:
    """Store the fitted values and residuals of some windows' rows, and forecast the next ones'."""
    backend, xp = design.backend, design.backend.xp
    design, edges = _rows_with_results(design, windows)
    reach, lasts = xp.concatenate([edges[2:], edges[-1:]]), windows.series[1:] - 1
    reach[lasts] = edges[lasts + 1]
    start, own_end = edges[:-1][chosen], edges[1:][chosen]
    end_to_end = edges_of(reach[chosen] - start, backend)
    if design.batch.n_rows == len(windows):  # no rows tie, so there is nothing to cut or sort
        tiles = Tiles(backend, end_to_end, *[xp.arange(len(start))] * 2)
    else:
        tiles = Tiles.cut(end_to_end, design.longest_tile, backend)
    solved = (design.n_terms, solution.factors, solution.flags & FAILED)
    found = (results.extras[name] for name in DIAGNOSTICS)
    design.with_columns(design.columns, given_tiles=tiles).launch(
        project_window_rows, *solved, start - end_to_end[:-1], own_end, fits, *found
    )
