"""The meat M of a robust covariance, from a pass over the rows."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.dense import is_wide
from gpu_regress.data.design import Design, Side
from gpu_regress.data.folding import Folding, padded
from gpu_regress.data.sorting import edges_of
from gpu_regress.data.spans import runs_in
from gpu_regress.inference import wide
from gpu_regress.inference.cov_types import Covariance
from gpu_regress.inference.multiway import combine_clusterings
from gpu_regress.kernels.edge_windows import sum_edge_windows
from gpu_regress.kernels.overlap import Overlap
from gpu_regress.kernels.score_runs import MARK, RUN_CODE
from gpu_regress.kernels.scores import sum_score_products

_WINDOWS_PER_PIECE = 64


def robust_meat(
    design: Design,
    factors: Array,
    sigma: Array,
    n_obs: Array,
    rank: Array,
    covariance: Covariance,
    basis: Array | None = None,
    overlap: Overlap | None = None,
) -> tuple[Array, Array]:
    """M for each fit, and its number of clusters. M is NaN where the estimator does not exist.

    The rows are sorted as the covariance asks, by one of the design's side columns if it has it.
    `basis` is as for `sum_score_products`, and with `overlap` the fits are windows. With several
    columns of clusters, M may need `repair`.
    """
    xp, terms = design.backend.xp, design.n_terms
    if covariance.is_multiway:

        def sum_products(part: Design, fits: Array | slice, kept: Array | None) -> Array:
            return _sum_products(part, factors[fits], sigma[fits], covariance, kept=kept)

        totals = combine_clusterings(design, sum_products)
    else:
        totals = _sum_products(design, factors, sigma, covariance, basis, overlap=overlap)
    n_runs = totals[:, terms * terms].copy()
    df_resid = xp.where(n_obs > rank, n_obs - rank, np.nan)
    correction = covariance.correction(n_obs, df_resid, n_runs, xp)
    return (totals[:, : terms * terms] * correction[:, None]).reshape(-1, terms, terms), n_runs


def _sum_products(
    design: Design,
    factors: Array,
    sigma: Array,
    covariance: Covariance,
    basis: Array | None = None,
    kept: Array | None = None,
    overlap: Overlap | None = None,
) -> Array:
    """For each fit, what `sum_score_products` gives for a tile."""
    backend, terms, k = design.backend, design.n_terms, design.n_responses
    xp, tiles, lags = backend.xp, design.tiles, covariance.reach
    extra: Side = covariance.sorted_by or "leverage"
    has_extra = design.batch.piece_rows is None and extra in design.columns.side
    if is_wide(terms, backend) and k == 1 and basis is None and kept is None and overlap is None:
        side = extra if has_extra else None
        return wide.sum_score_products(design, factors, sigma, covariance, side)
    first_end, n_ends = xp.empty(0, np.int64), 0
    if tiles.first is not None and covariance.sorted_by:
        is_split = tiles.is_split()[tiles.owner]
        first_end = edges_of(xp.minimum(xp.diff(tiles.edges), 2 * lags + 2) * is_split, backend)
        n_ends = int(first_end[-1])
    ends = xp.zeros((k * n_ends, padded(terms + 2, backend)))
    totals = design.per_tile(padded(terms * terms + 1, backend), zeroed=tiles.first is not None)
    sizes = (terms, design.block_rows, covariance.method, lags, overlap is not None)
    overlap = overlap or Overlap(xp.empty(0, np.int64), xp.empty(0), xp.empty(0), 0.0)
    basis = xp.empty((0, 0)) if basis is None else basis.reshape(len(basis), -1)
    kept = xp.empty((0, terms)) if kept is None else kept
    arrays = (factors, sigma, basis, first_end, ends, kept, totals)
    design.launch(sum_score_products, *sizes, has_extra, overlap, *arrays, extra=extra)
    if tiles.first is None:
        return totals
    by_tile, first = totals.reshape(len(tiles), -1), tiles.first[:-1]
    Folding.of(xp.arange(len(tiles)), tiles.first, first, backend).apply(by_tile)
    totals = by_tile[first].reshape(-1, totals.shape[1])
    if n_ends:
        _add_edge_windows(design, first_end, ends, lags, totals)
    return totals


def _add_edge_windows(
    design: Design, first_end: Array, ends: Array, lags: int, totals: Array
) -> None:
    """Add to `totals` the windows and the runs that the tiles set aside in `ends`."""
    backend, terms, n_groups = design.backend, design.n_terms, len(totals) // design.n_responses
    xp, n_ends = backend.xp, len(ends) // design.n_responses
    used = xp.flatnonzero(ends[:, terms + MARK])
    if len(used) == 0:
        return
    tile = xp.searchsorted(first_end, used % n_ends, side="right") - 1
    series = used // n_ends * n_groups + design.tiles.owner[tile]

    # Join the parts of each run.
    edges = runs_in(backend, series, ends[:, terms + RUN_CODE][used])
    runs, series = used[edges[:-1]], series[edges[:-1]]
    Folding.of(used, edges, runs, backend).apply(ends)

    start, stop = (xp.searchsorted(series, series, side=side) for side in ("left", "right"))
    begins = xp.flatnonzero((xp.arange(len(runs)) - start) % max(_WINDOWS_PER_PIECE, lags) == 0)
    pieces, series = xp.concatenate([begins, stop[-1:]]), series[begins]
    sums = xp.zeros((len(begins), totals.shape[1]))
    sums[:, terms * terms] = xp.diff(pieces)
    arguments = (terms, lags, ends, runs, pieces, start[begins], stop[begins], sums)
    backend.launch(sum_edge_windows, len(begins) * terms * terms, *arguments)

    edges = runs_in(backend, series)
    Folding.of(xp.arange(len(sums)), edges, edges[:-1], backend).apply(sums)
    series = series[edges[:-1]]
    totals[series % n_groups * design.n_responses + series // n_groups] += sums[edges[:-1]]
