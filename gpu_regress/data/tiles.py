"""Cutting groups into tiles, the units of parallel work, and merging the tiles' results."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.sorting import group_of_rows


@dataclass(frozen=True)
class Tiles:
    """Tile t has rows `edges[t]` to `edges[t + 1]`, all of group `owner[t]`."""

    backend: Backend
    edges: Array
    owner: Array
    order: Array  # the tiles, with equal lengths near each other so that lanes finish together
    first: Array = None  # each group's first tile, then the count; `None` if no group is split

    @classmethod
    def cut(
        cls, offsets: Array, longest: int | None, backend: Backend, group_size: int | None = None
    ) -> "Tiles":
        """Cut each group into equal tiles of at most `longest` rows, whatever the other groups."""
        xp = backend.xp
        if group_size is not None and group_size <= (longest or group_size):
            owner = xp.arange(len(offsets) - 1)
            return cls(backend, offsets, owner, owner)
        sizes = xp.diff(offsets)
        least, most = (int(size) for size in backend.to_host(xp.stack([sizes.min(), sizes.max()])))
        if longest is None or most <= longest:
            owner = xp.arange(len(sizes))
            return cls(
                backend, offsets, owner, owner if least == most else _by_length(sizes, backend)
            )
        counts = xp.maximum(-(-sizes // longest), 1)
        first = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(counts)])
        owner = group_of_rows(first, backend)
        length = -(-sizes // counts)
        within = xp.minimum((xp.arange(len(owner)) - first[owner]) * length[owner], sizes[owner])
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

    def merge(self, results: Array, per_tile: int, merge: Callable[[Array, int], Any]) -> Array:
        """Reduce `per_tile` rows of results for each tile to as many for each group.

        `merge(targets, distance)` folds the row `distance` after each target into the target.
        Neighbours pair off level by level, so the order depends only on the group's own size.
        """
        if self.first is None:
            return results
        xp = self.backend.xp
        tile = xp.arange(len(self))
        position, count = tile - self.first[self.owner], xp.diff(self.first)[self.owner]
        distance = 1
        while True:
            has_partner = (position % (2 * distance) == 0) & (position + distance < count)
            tile, position, count = tile[has_partner], position[has_partner], count[has_partner]
            if len(tile) == 0:
                break
            merge((tile[:, None] * per_tile + xp.arange(per_tile)).ravel(), distance * per_tile)
            distance *= 2
        by_tile = results.reshape(len(self), per_tile, -1)
        return by_tile[self.first[:-1]].reshape(-1, results.shape[1])


def _by_length(lengths: Array, backend: Backend) -> Array:
    """Longest first within each window of tiles."""
    xp = backend.xp
    window = min(backend.sort_window, len(lengths))
    # One byte sorts fastest: exact for short tiles, in steps of 32 rows for the rest.
    rank = 254 - xp.minimum(lengths, xp.minimum(124 + lengths // 32, 254))
    padded = xp.full(-(-len(lengths) // window) * window, 255, np.uint8)
    padded[: len(lengths)] = rank
    order = xp.argsort(padded.reshape(-1, window), axis=1, kind="stable")
    order += xp.arange(0, len(padded), window)[:, None]
    return order.ravel()[: len(lengths)]
