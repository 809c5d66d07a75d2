"""Cutting groups into tiles, the units of parallel work, and merging the tiles' results."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.sorting import edges_of
from gpu_regress.data.spans import spans_and_places
from gpu_regress.kernels.totals import LEVELS, MOST_ROWS, merge_totals


class _Level(NamedTuple):
    targets: Array  # the tiles that take in the one 2**level further on
    heads: Array  # those of them that no other takes in during LEVELS levels from this one
    stops: Array  # the tile after each head's group


@dataclass(frozen=True)
class Tiles:
    """Tile t has rows `edges[t]` to `edges[t + 1]`, all of group `owner[t]`."""

    backend: Backend
    edges: Array
    owner: Array
    order: Array  # the tiles, with equal lengths near each other so that lanes finish together
    first: Array | None = None  # each group's first tile, then the count; `None` if none is split
    wanted: Array | None = None  # a mask of the groups whose tiles are in `order`; `None` for all
    _levels: list[_Level] = field(default_factory=list, repr=False)  # found once, and shared

    @classmethod
    def cut(
        cls, offsets: Array, longest: int, backend: Backend, group_size: int | None = None
    ) -> "Tiles":
        """Cut each group into equal tiles of at most `longest` rows, whatever the other groups."""
        xp = backend.xp
        if group_size is not None and group_size <= longest:
            owner = xp.arange(len(offsets) - 1)
            return cls(backend, offsets, owner, owner)
        sizes = xp.diff(offsets)
        least, most = (int(size) for size in backend.to_host(xp.stack([sizes.min(), sizes.max()])))
        if most <= longest:
            owner = xp.arange(len(sizes))
            return cls(
                backend, offsets, owner, owner if least == most else _by_length(sizes, backend)
            )
        counts = xp.maximum(-(-sizes // longest), 1)
        first = edges_of(counts, backend)
        owner, place = spans_and_places(first, backend)
        length = -(-sizes // counts)
        within = xp.minimum(place * length[owner], sizes[owner])
        edges = xp.concatenate([offsets[owner] + within, offsets[-1:]])
        return cls(backend, edges, owner, _by_length(xp.diff(edges), backend), first)

    @classmethod
    def between(cls, edges: Array, order: Array, backend: Backend) -> "Tiles":
        """Tiles that are their own groups, taken in about the given order."""
        lengths = edges[order + 1] - edges[order]
        return cls(
            backend, edges, backend.xp.arange(len(order)), order[_by_length(lengths, backend)]
        )

    def __len__(self) -> int:
        return len(self.owner)

    def is_split(self) -> Array:
        """Whether each group has several tiles."""
        xp = self.backend.xp
        return xp.zeros(len(self), bool) if self.first is None else xp.diff(self.first) > 1

    def only(self, wanted: Array | None) -> "Tiles":
        if wanted is None:
            return self
        wanted = wanted.copy() if self.wanted is None else wanted & self.wanted
        order = self.order[wanted[self.owner[self.order]]]
        return replace(self, order=order, wanted=wanted)

    def merge(self, results: Array, per_tile: int, merge: Callable[[Array, int], Any]) -> Array:
        """Reduce `per_tile` rows of results for each tile to as many for each group.

        `merge(targets, distance)` folds the row `distance` after each target into the target.
        Neighbours pair off level by level, so the order depends only on the group's own size.
        """
        if self.first is None:
            return results
        xp = self.backend.xp
        for level, (tiles, _, _) in enumerate(self._paired_off(self.first)):
            if per_tile > 1:
                tiles = (tiles[:, None] * per_tile + xp.arange(per_tile)).ravel()
            merge(tiles, per_tile << level)
        by_tile = results.reshape(len(self), per_tile, -1)
        return by_tile[self.first[:-1]].reshape(-1, results.shape[1])

    def merge_totals(self, totals: Array, n_minima: int, n_pairs: int) -> Array:
        """Like `merge`, and in the same order, for what the kernel of this name folds."""
        if self.first is None:
            return totals
        by_tile, width = totals.reshape(len(self), -1), totals.shape[1]
        for stage, (_, heads, stops) in enumerate(self._paired_off(self.first)[::LEVELS]):
            arguments = (by_tile, heads, stops, MOST_ROWS**stage, width, n_minima, n_pairs)
            self.backend.launch(merge_totals, len(heads) * by_tile.shape[1], *arguments)
        return by_tile[self.first[:-1]].reshape(-1, width)

    def _paired_off(self, first: Array) -> list[_Level]:
        if self._levels:
            return self._levels
        backend, xp = self.backend, self.backend.xp
        tile = xp.arange(len(self))
        position = tile - first[self.owner]
        distance = position & -position  # a tile is taken in at the level of its lowest bit
        key = 2 * distance + ((position & (MOST_ROWS - 1) * distance) != distance)  # heads first
        order = xp.argsort(key, kind="stable")
        bounds = (2 << np.arange(len(self).bit_length()))[:, None] + np.arange(3)
        spans = backend.to_host(xp.searchsorted(key[order], backend.to_device(bounds.ravel())))
        targets, stops = (tile - distance)[order], first[1:][self.owner[order]]
        self._levels[:] = [
            _Level(targets[start:stop], targets[start:middle], stops[start:middle])
            for start, middle, stop in spans.reshape(-1, 3).tolist()
            if start < stop
        ]
        return self._levels


def _by_length(lengths: Array, backend: Backend) -> Array:
    """Longest first within each window of tiles."""
    xp = backend.xp
    window = min(backend.sort_window, len(lengths))
    # One byte sorts fastest: exact for short tiles, in steps of 32 rows for the rest.
    rank = 254 - xp.minimum(lengths, xp.minimum(124 + lengths // 32, 254))
    if window == len(lengths):  # CuPy sorts the rows of a matrix far more slowly
        return xp.argsort(rank.astype(np.uint8), kind="stable")
    padded = xp.full(-(-len(lengths) // window) * window, 255, np.uint8)
    padded[: len(lengths)] = rank
    order = xp.argsort(padded.reshape(-1, window), axis=1, kind="stable")
    order += xp.arange(0, len(padded), window)[:, None]
    return order.ravel()[: len(lengths)]
