"""Plain windows in which many rows tie, as when a whole panel is pooled by date.

Sliding would take those rows one by one on a single thread. So these windows are factored in tiles
like chosen ones, and then keep only what a sliding window keeps.
"""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.data.sorting import edges_of, group_of_rows
from gpu_regress.data.spans import runs_in, spans_and_places
from gpu_regress.inference.covariance import inverse_factors
from gpu_regress.inference.goodness import explained_norm, residual_norm
from gpu_regress.kernels.packed import COUNTS, entry_at
from gpu_regress.models.model import Model
from gpu_regress.models.rolling.chosen import diagnose_windows, solve_windows, store_rows
from gpu_regress.models.rolling.windows import Windows
from gpu_regress.models.solution import Solution

# Rows that a run reads as they enter and leave. Below these, factors cost more time and memory.
_LEAST_READS, _READS_PER_TERM = 512, 4
_READS_PER_WINDOW, _READS_PER_WINDOW_ON_A_CARD = 48, 16


def crowded_runs(windows: Windows, runs: Array, series_end: Array, n_terms: int) -> Array:
    """Whether each run has many rows for its windows, counting those that it forecasts."""
    first, last = runs[:-1], runs[1:] - 1
    after = windows.backend.xp.minimum(runs[1:] + 1, series_end)
    reads = windows.edges[after] - windows.edges[first] + windows.start[last] - windows.start[first]
    usual = _READS_PER_WINDOW_ON_A_CARD if windows.backend.lanes == 1 else _READS_PER_WINDOW
    per_window = max(usual, _READS_PER_TERM * n_terms)
    return (reads > _LEAST_READS) & (reads > per_window * (runs[1:] - first))


def fit_crowded(
    model: Model,
    design: Design,
    windows: Windows,
    chosen: Array,
    noise: Array | None,
    fits: Array,
    results: Solution,
) -> None:
    """Fill in the results of the `chosen` windows."""
    backend, xp = design.backend, design.backend.xp
    own_series = group_of_rows(windows.series, backend)[chosen]
    series, stops = runs_in(backend, own_series), windows.stop[chosen]
    edges = xp.concatenate([xp.zeros(1, np.int64), stops])
    first_row = windows.first_row[own_series[series[:-1]]]
    some = Windows(backend, edges, windows.start[chosen], series, first_row, stops - 1)
    solution = solve_windows(
        model, design, some, some, None, None if noise is None else noise[chosen]
    )
    starts = windows.edges[chosen]
    window, place = spans_and_places(edges_of(stops - starts, backend), backend)
    kept = _as_if_sliding(model, design, solution, "couplings" in results.extras)
    store_rows(results, fits[starts[window] + place], kept, window, backend)
    diagnose_windows(design, windows, solution, fits, results, chosen)


def _as_if_sliding(
    model: Model, design: Design, solution: Solution, has_couplings: bool
) -> dict[str, Array]:
    backend, factors, shape = design.backend, solution.factors, (design.n_terms, design.constant)
    kept = solution.arrays() | {
        "factors": factors[:, :COUNTS],
        "residual_norm": residual_norm(factors, design.n_terms),
        "explained_norm": explained_norm(factors, *shape, model.has_intercept, backend),
    }
    if has_couplings:  # as `find_couplings` gives them
        later, earlier = np.tril_indices(design.n_terms, -1)
        diagonal = np.array([entry_at(j, j) for j in earlier.tolist()], np.int64)
        k, j, diagonal = map(backend.to_device, (later, earlier, diagonal))
        inverse = inverse_factors(factors, *shape, backend)
        kept["couplings"] = inverse[:, j, k] * backend.xp.maximum(factors[:, diagonal], 0.0)
    return kept
