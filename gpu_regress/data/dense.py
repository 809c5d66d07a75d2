"""Tiles and factors of hundreds of terms as plain matrices, for the host's LAPACK."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpu_regress.backends import Backend, host
from gpu_regress.backends.lapack import single_threaded_blas
from gpu_regress.data.design import Design, Piece
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.kernels.dense import COLUMNS_TOGETHER, copy_tile
from gpu_regress.kernels.packed import COUNTS

LEAST_TERMS = 300  # below this, a batch of many groups is quicker in the kernels


def is_wide(n_terms: int, backend: Backend) -> bool:
    """A card shares such a factor among a team of threads instead."""
    return n_terms >= LEAST_TERMS and backend.name == "cpu"


def for_each(backend: Backend, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    import scipy.linalg  # noqa: F401 (so that its threads are limited too)

    with single_threaded_blas():
        return backend.map(work, items)


@lru_cache(maxsize=2)
def stored_entries(n_columns: int) -> np.ndarray:
    """A mask for a matrix whose row j is column j's shift and then its entries."""
    return np.tri(n_columns, n_columns + 1, 1, bool)


def unpack(stored: np.ndarray, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The shifts, and R transposed."""
    matrix = np.zeros((n_columns, n_columns + 1))
    matrix[stored_entries(n_columns)] = stored[COUNTS:]
    return matrix[:, 0], matrix[:, 1:]


class DenseTile(NamedTuple):
    """A tile's usable rows."""

    columns: np.ndarray  # a row for each term and the response
    weights: np.ndarray
    frequency: np.ndarray
    rows: np.ndarray  # their places in the piece


def tile_reader(design: Design, piece: Piece, margin: int = 0) -> Callable[[int], DenseTile]:
    """For a design with one response. Each column begins with `margin` zeros."""
    given = design.columns_in(piece)
    responses = given.responses if isinstance(given.responses, list) else [given.responses]
    n_rows, alone = piece.stop - piece.start, host(threads=1)
    table = ColumnTable([*given.terms, *map(Column, responses)], n_rows, design.backend)
    n_items = -(-len(table.entries) // COLUMNS_TOGETHER)

    def read(tile: int) -> DenseTile:
        start, stop = design.tiles.edges[tile : tile + 2] - piece.start
        columns = np.empty((len(table.entries), margin + stop - start))
        alone.launch(copy_tile, n_items, table.entries, start, margin, columns)
        weights, frequency = (
            np.ones(stop - start) if each is None else each[start:stop].astype(np.float64)
            for each in (given.weights, given.frequency)
        )
        usable = weights * frequency > 0
        if np.isnan(columns.sum()):
            usable &= ~np.isnan(columns[:, margin:]).any(axis=0)
        if not usable.all():
            columns = np.compress(np.concatenate([np.ones(margin, bool), usable]), columns, axis=1)
        rows = start + np.flatnonzero(usable)
        return DenseTile(columns, weights[usable], frequency[usable], rows)

    return read
