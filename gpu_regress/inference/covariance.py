"""Covariances of the estimates: sigma² T M T', where the meat M is the identity unless robust."""

from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Design
from gpu_regress.data.tiles import Tiles
from gpu_regress.kernels import scores
from gpu_regress.kernels.whiten import invert_factors

_METHODS = {"HC2": scores.HC2, "HC3": scores.HC3, "cluster": scores.CLUSTER, "HAC": scores.BARTLETT}


def inverse_factors(factors: Array, n_terms: int, constant: int, backend: Backend) -> Array:
    """T for each fit: T T' is the inverse of X'WX, with zeros for dropped terms."""
    inverse = backend.xp.empty((len(factors), n_terms * n_terms))
    backend.launch(invert_factors, len(factors), factors, n_terms, constant, inverse)
    return inverse.reshape(-1, n_terms, n_terms)


def robust_meat(
    design: Design, factors: Array, sigma: Array, n_obs: Array, rank: Array, cov: str, lags: int
) -> tuple[Array, Array]:
    """M for each fit, and its number of clusters. M is NaN where the estimator does not exist.

    For `cluster` the design's extra column holds the codes; for it and `HAC` the rows are sorted.
    """
    backend, terms = design.backend, design.n_terms
    xp = backend.xp
    if cov in ("cluster", "HAC"):
        design = design.with_columns(design.columns, given_tiles=_unbroken_tiles(design, cov))
    totals = design.per_tile(terms * terms + 1)
    has_extra = design.batch.piece_rows is None and design.columns.extra is not None
    method, height = _METHODS.get(cov, scores.PLAIN), design.block_rows
    design.launch(
        scores.sum_score_products, terms, height, method, lags, has_extra, factors, sigma, totals
    )
    totals = design.merge_totals(totals)
    n_clusters, df_resid = totals[:, -1].copy(), n_obs - rank
    correction = xp.ones(len(totals))
    if cov in ("HC1", "HAC"):
        correction = n_obs / df_resid / (lags + 1)
    elif cov == "cluster":
        correction = n_clusters / (n_clusters - 1) * (n_obs - 1) / df_resid
    correction = xp.where(xp.isfinite(correction), correction, np.nan)
    return (totals[:, :-1] * correction[:, None]).reshape(-1, terms, terms), n_clusters


def _unbroken_tiles(design: Design, cov: str) -> Tiles:
    """Tiles that split no cluster; for HAC, where each row leans on the last, no group."""
    backend, tiles = design.backend, design.tiles
    xp = backend.xp
    if tiles.first is None:
        return tiles
    if cov == "HAC":
        return Tiles.cut(design.batch.offsets, None, backend)
    codes = design.columns.extra
    begins = xp.zeros(len(codes) + 1, bool)
    begins[1:-1] = codes[1:] != codes[:-1]
    begins[design.batch.offsets] = True
    starts = xp.flatnonzero(begins)
    edges = starts[xp.searchsorted(starts, tiles.edges)]
    return Tiles(backend, edges, tiles.owner, tiles.order, tiles.first)


def row_norms(matrix: Array, xp: Any) -> Array:
    """Euclidean norms along the last axis, even where the squares would overflow or vanish."""
    norms = xp.sqrt((matrix[..., None, :] @ matrix[..., None])[..., 0, 0])
    unsafe = (norms > 1e150) | (norms < 1e-150)
    if matrix.shape[-1] and bool(unsafe.any()):
        rows = matrix[unsafe]
        largest = xp.maximum(xp.abs(rows).max(axis=-1, keepdims=True), 1e-300)
        norms[unsafe] = xp.sqrt(((rows / largest) ** 2).sum(axis=-1)) * largest[:, 0]
    return norms


def robust_ratios(inverse: Array, meat: Array, xp: Any) -> Array:
    """Each robust standard error over the classical one; NaN if it is only rounding noise."""
    unit = inverse / row_norms(inverse, xp)[..., None]
    variance = xp.einsum("gij,gij->gi", unit @ meat, unit)
    size = xp.einsum("gij,gj->gi", xp.abs(unit), xp.sqrt(xp.diagonal(meat, axis1=1, axis2=2)))
    return xp.sqrt(xp.where(variance > 1e-14 * size * size + 1e-26, variance, np.nan))


def covariances(inverse: Array, sigma: Array, meat: Array, std_error: Array, xp: Any) -> Array:
    """The full matrices, missing in the rows and columns of missing standard errors."""
    root = inverse * sigma[:, None, None]
    product = (root if meat is None else root @ meat) @ root.transpose(0, 2, 1)
    missing = xp.isnan(std_error)
    symmetric = (product + product.transpose(0, 2, 1)) / 2
    return xp.where(missing[:, :, None] | missing[:, None, :], np.nan, symmetric)
