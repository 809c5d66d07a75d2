"""Factoring and solving hundreds of terms on the CPU, by LAPACK.

The kernels give each problem one lane of a register, and a factor this wide outgrows the cache.
The factors made here are stored like any other, and a fit that is not plainly regular is still
left to the kernel that solves them.
"""

import numpy as np

from gpu_regress.backends import Backend
from gpu_regress.backends.lapack import triangulate
from gpu_regress.data.dense import DenseTile, for_each, stored_entries, tile_reader, unpack
from gpu_regress.data.design import Design, Piece
from gpu_regress.kernels.packed import ALL_ONES, COUNTS, OBSERVATIONS, USED_ROWS, shift_at
from gpu_regress.kernels.solve import (
    CANCELLATION_TO_REFINE,
    NEEDS_REFINEMENT,
    OFFSET_ROUNDING,
    SPREAD_ROUNDING,
    Solved,
)


def _store_factor(columns: np.ndarray, shifts: np.ndarray, stored: np.ndarray) -> None:
    """Factor the matrix whose transpose is `columns`, which is overwritten."""
    n_columns, height = len(columns), min(columns.shape)
    matrix = np.zeros((n_columns, height + 1))
    matrix[:, 0] = shifts
    if height:
        triangulate(columns)
        signs = np.where(columns.diagonal() < 0, -1.0, 1.0)
        np.multiply(columns[:, :height], signs, out=matrix[:, 1:])
    # With fewer rows than columns, the later columns end in zeros.
    end = shift_at(height)
    stored[COUNTS:end], stored[end:] = matrix[:height][stored_entries(height)], 0.0
    starts = np.array([shift_at(j) for j in range(height, n_columns)], np.int64)
    stored[starts[:, None] + np.arange(height + 1)] = matrix[height:]


def _factor_tile(tile: DenseTile, constant: int, out: np.ndarray) -> None:
    """Its columns begin with `constant` zeros, so that those terms stay diagonal in R."""
    columns, weights, frequency, _ = tile
    out[:COUNTS] = len(weights), frequency.sum(), frequency @ np.log(weights)
    values, roots = columns[:, constant:], np.sqrt(weights * frequency)
    least, most = values.min(axis=1, initial=np.inf), values.max(axis=1, initial=-np.inf)
    shifts = np.zeros(len(columns))
    if not constant:
        shifts[:-1] = np.where((least >= 1) & (most <= 1), ALL_ONES, 0.0)[:-1]
    elif len(roots):
        shares = (roots / roots.max()) ** 2
        # Within the range, so that a constant column becomes exactly 0.
        shifts[constant:] = np.clip(values @ (shares / shares.sum()), least, most)[constant:]
        values -= shifts[:, None]
    if (roots != 1).any():
        values *= roots
    _store_factor(columns, shifts, out)


def factor_tiles(design: Design, factors: np.ndarray) -> None:
    """As the kernel of this name, for a design with one response."""
    for piece, tiles in design.batch.pieces(design.tiles):
        _factor_piece(design, piece, tiles, factors)


def _factor_piece(design: Design, piece: Piece, tiles: np.ndarray, factors: np.ndarray) -> None:
    read, constant = tile_reader(design, piece, design.constant), design.constant
    for_each(
        design.backend, lambda at: _factor_tile(read(at), constant, factors[at]), tiles.tolist()
    )


def merge_factors(
    design: Design,
    factors: np.ndarray,
    targets: np.ndarray,
    others: np.ndarray,
    sources: np.ndarray,
) -> None:
    """As the kernel of this name."""
    n_columns, constant = design.n_terms + 1, design.constant

    def merge(pair: tuple[int, int]) -> None:
        target, source = factors[pair[0]], others[pair[1]]
        both = [unpack(each, n_columns) for each in (target, source)]
        ones = [r.diagonal()[:constant] for _, r in both]
        # The heavier factor keeps its shifts. Adding zeros keeps ALL_ONES only where both have it.
        heavier = int(constant > 0 and ones[1].max() > ones[0].max())
        shifts = both[heavier][0] if constant else both[0][0] + both[1][0]
        for (own, r), diagonal in zip(both, ones, strict=True):
            r[:, :constant] += np.outer(own - shifts, diagonal)
        target[:COUNTS] += source[:COUNTS]
        _store_factor(np.concatenate([r for _, r in both], axis=1), shifts, target)

    for_each(design.backend, merge, list(zip(targets.tolist(), sources.tolist(), strict=True)))


def solve_regular(
    factors: np.ndarray,
    constant: int,
    min_obs: int,
    storage_rounding: np.ndarray,
    noise: np.ndarray,
    solved: Solved,
    backend: Backend,
) -> np.ndarray:
    """Solve the fits in which no column is near to being dropped. Returns the other fits."""
    from scipy.linalg import lapack

    terms = solved.estimate.shape[1]

    def solve(fit: int) -> bool:
        if factors[fit, USED_ROWS] <= terms or factors[fit, OBSERVATIONS] < min_obs:
            return False
        shifts, r = unpack(factors[fit], terms + 1)
        norms = np.sqrt(np.einsum("ij,ij->i", r, r))
        if not 1e-100 < r.diagonal().min() <= norms.max() < 1e100:  # squares are then in range
            return False
        offsets = np.abs(shifts) * np.linalg.norm(r.diagonal()[:constant])
        margins = SPREAD_ROUNDING * norms + OFFSET_ROUNDING * offsets
        margins += storage_rounding[fit % len(storage_rounding)] * (norms + offsets)
        margins += noise[fit] if len(noise) else 0.0
        # Column j of R's inverse is (-coefficients on the earlier columns, 1) / r[j, j].
        inverse, residual = lapack.dtrtri(r.T)[0], r[terms, terms]
        doubt, cancelled = np.stack([margins, norms]) @ np.abs(inverse)
        if not doubt.max() < 0.5:
            return False
        estimate = -inverse[:terms, terms] * residual
        estimate[:constant] += shifts[terms] - shifts[:terms] @ estimate
        inverse = inverse[:terms, :terms]
        inverse[:constant] -= shifts[:terms] @ inverse
        sigma = residual / np.sqrt(factors[fit, OBSERVATIONS] - terms)
        solved.estimate[fit], solved.rank[fit], solved.sigma[fit] = estimate + 0.0, terms, sigma
        solved.std_error[fit] = sigma * np.sqrt(np.einsum("ij,ij->i", inverse, inverse))
        solved.flags[fit] = NEEDS_REFINEMENT * (cancelled.max() > CANCELLATION_TO_REFINE)
        return True

    return np.flatnonzero(~np.array(for_each(backend, solve, range(len(factors))), bool))
