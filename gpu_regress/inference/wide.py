"""Covariances of hundreds of terms on the CPU, by LAPACK. Each function does a kernel's work."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpu_regress.backends import Backend
from gpu_regress.backends.lapack import solve_lower
from gpu_regress.data.dense import DenseTile, for_each, tile_reader, unpack
from gpu_regress.data.design import Design, Side
from gpu_regress.data.folding import padded
from gpu_regress.inference.cov_types import Covariance
from gpu_regress.kernels.model_codes import BARTLETT, CLUSTER, HC2, HC3
from gpu_regress.kernels.products import CANCELLED, UNMEASURABLE
from gpu_regress.kernels.scores import FULL_LEVERAGE


def _whitened(columns: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Solve by R transposed, in place. A dropped term, which explains nothing, becomes zero."""
    dropped = np.flatnonzero(~(lower.diagonal() > 0))
    lower[dropped, dropped] = 1.0
    solve_lower(np.ascontiguousarray(lower), columns)
    columns[dropped] = 0.0
    return columns


def invert_factors(factors: np.ndarray, terms: int, constant: int, backend: Backend) -> np.ndarray:
    inverse = np.empty((len(factors), terms, terms))

    def invert(fit: int) -> None:
        shifts, lower = unpack(factors[fit], terms + 1)
        is_kept = lower.diagonal()[:constant] > 0
        inverse[fit] = _whitened(np.eye(terms), lower[:terms, :terms]).T
        inverse[fit, :constant][is_kept] -= shifts[:terms] @ inverse[fit]

    for_each(backend, invert, range(len(factors)))
    return inverse


def multiply_matrices(left: np.ndarray, right: np.ndarray, backend: Backend) -> np.ndarray:
    count = len(right) if len(left) == 1 else len(left)
    product = np.empty((count, left.shape[1], right.shape[2]))

    def multiply(fit: int) -> None:
        pair = (np.ascontiguousarray(stack[fit % len(stack)]) for stack in (left, right))
        product[fit] = np.matmul(*pair)

    for_each(backend, multiply, range(count))
    return product


def compare_variances(inverse: np.ndarray, meat: np.ndarray, backend: Backend) -> np.ndarray:
    ratios = np.empty(inverse.shape[:2])

    def compare(fit: int) -> None:
        rows = inverse[fit] / np.abs(inverse[fit]).max(axis=1, keepdims=True)
        squares, variance = (np.einsum("ij,ij->i", rows, x) for x in (rows, rows @ meat[fit]))
        size = np.abs(rows) @ np.sqrt(np.abs(meat[fit].diagonal()))
        is_real = variance > CANCELLED * size * size + UNMEASURABLE * squares
        ratios[fit] = np.where(is_real, np.sqrt(variance / squares), np.nan)

    for_each(backend, compare, range(len(inverse)))
    return ratios


def _scores(
    tile: DenseTile, factor: np.ndarray, sigma: float, method: int | None, extra: np.ndarray | None
) -> np.ndarray:
    """A column for each row. `extra` is what absorbed effects add to the leverage."""
    columns, weights, frequency, _ = tile
    shifts, lower = unpack(factor, len(columns))
    columns -= shifts[:, None]
    lower[-1, -1] = 1.0  # so that the response becomes the residual
    z = _whitened(columns, lower)[:-1]
    repeats = frequency if method in (CLUSTER, BARTLETT) else np.sqrt(frequency)
    multiplier = columns[-1] * (1 / sigma if sigma > 0 else 0.0) * weights * repeats
    if method in (HC2, HC3):
        leverage = weights * (np.einsum("ij,ij->j", z, z) + (0.0 if extra is None else extra))
        rest = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.nan)
        multiplier /= rest if method == HC3 else np.sqrt(rest)
    z *= multiplier
    return z


class _Windows:
    """Turns a fit's scores, as they come, into the totals of each `lags + 1` runs in a row."""

    def __init__(self, terms: int, lags: int) -> None:
        self._recent, self._open, self._code = np.zeros((terms, lags)), np.zeros(terms), np.nan
        self.n_runs = 0

    def add(self, scores: np.ndarray, codes: np.ndarray, is_last: bool) -> np.ndarray:
        begins = np.flatnonzero(codes != np.append(self._code, codes[:-1]))
        runs = np.add.reduceat(np.column_stack([self._open, scores]), np.append(0, begins + 1), 1)
        self._open, self._code = runs[:, -1].copy(), codes[-1] if len(codes) else self._code
        self.n_runs += len(begins)
        lags, closed = self._recent.shape[1], runs if is_last else runs[:, :-1]
        if lags == 0:
            return closed
        beyond = np.zeros((len(runs), lags * is_last))
        series = np.column_stack([self._recent, closed, beyond])
        self._recent, totals = series[:, -lags:].copy(), series.cumsum(axis=1)
        return totals[:, lags:] - totals[:, :-lags] + series[:, :-lags]


def _scored_tiles(
    design: Design, factors: np.ndarray, sigma: np.ndarray, method: int | None, side: Side | None
) -> Iterator[list[tuple[int, np.ndarray, np.ndarray]]]:
    """The tiles in order, one for each thread at a time, with their scores and runs' codes."""
    backend, column = design.backend, None if side is None else design.columns.side[side]

    def score(read: Callable[[int], DenseTile], tile: int) -> tuple[int, np.ndarray, np.ndarray]:
        fit, dense = design.tiles.owner[tile], read(tile)
        extra = None if column is None else column[dense.rows]
        codes = np.full(len(dense.rows), np.nan) if extra is None else extra
        return tile, _scores(dense, factors[fit], sigma[fit], method, extra), codes

    for piece, order in design.batch.pieces(design.tiles):
        work, tiles = partial(score, tile_reader(design, piece)), np.sort(order).tolist()
        for start in range(0, len(tiles), backend.threads):
            yield for_each(backend, work, tiles[start : start + backend.threads])


def sum_score_products(
    design: Design,
    factors: np.ndarray,
    sigma: np.ndarray,
    covariance: Covariance,
    side: Side | None,
) -> np.ndarray:
    """For each fit of a design with one response. `side` is the kernel's EXTRA, if it has one."""
    terms, owner = design.n_terms, design.tiles.owner
    totals = np.zeros((design.n_fits, padded(terms * terms + 1, design.backend)))
    windows = _Windows(terms, covariance.reach)
    for scored in _scored_tiles(design, factors, sigma, covariance.method, side):
        summed = []
        for tile, scores, codes in scored:
            is_last = tile + 1 == len(owner) or owner[tile + 1] != owner[tile]
            summed.append(windows.add(scores, codes, is_last) if covariance.sorted_by else scores)
            if is_last:
                totals[owner[tile], terms * terms] = windows.n_runs
                windows = _Windows(terms, covariance.reach)
        products = for_each(design.backend, lambda each: each @ each.T, summed)
        for (tile, *_), product in zip(scored, products, strict=True):
            totals[owner[tile], : terms * terms] += product.ravel()
    return totals
