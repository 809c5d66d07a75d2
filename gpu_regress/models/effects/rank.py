"""How many parameters absorbed effects stand for, and which of them clustered errors count."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend, host
from gpu_regress.data.sorting import edges_of, group_of_rows
from gpu_regress.data.spans import spans_and_places
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.kernels import cells
from gpu_regress.kernels.cells import NO_ROW, CellLayout
from gpu_regress.kernels.dependence import find_broken_rows, impose_constraints, write_constraints

# Elimination is affordable for this many levels outside a group's largest effect, and for up to
# `_MOST_LEVELS` if their square is at most `_WORK_PER_ROW` times the rows.
_FEW_LEVELS, _MOST_LEVELS, _WORK_PER_ROW = 500, 2000, 100
_MOST_LEVELS_FOR_A_THREAD = 32  # of a GPU; the host is quicker beyond
_SAMPLED_ROWS, _SAMPLED_PER_LEVEL = 256, 4
_PARALLEL_ROUNDS = 2  # of dropping lone rows


class Counted(NamedTuple):
    """What counts towards clustered errors."""

    frequency: Array  # of each row
    n_left_out: Array  # of each group's observations
    rank: Array  # of an intercept with the effects that are not nested in the clusters


def rank_of_effects(
    layout: CellLayout, offsets: Array, used: Array, backend: Backend, marks: Array | None = None
) -> Array:
    """The rank of each group's dummies; an upper bound where three effects have very many levels.

    Each effect adds at most its `used` cells, less the sets that it forms with an earlier effect.
    `marks` gains a number for each cell. Over a row's cells they cancel only within such sets.
    """
    xp, n_effects = backend.xp, len(layout.cells)
    levels = _totals(used, layout.first_cell, backend)
    redundant = xp.zeros_like(levels)
    for pair, (earlier, effect) in enumerate(combinations(range(n_effects), 2)):
        parent = _join_cells(layout, effect, earlier, len(used), backend)
        roots = _totals(used & (parent == xp.arange(len(used))), layout.first_cell, backend)
        sets = roots[earlier] + roots[effect]
        redundant[effect] = xp.maximum(redundant[effect], sets)
        if marks is not None and bool((sets > 1).any()):
            while not bool(((higher := parent[parent]) == parent).all()):
                parent = higher
            for at, sign in ((earlier, 1.0), (effect, -1.0)):
                own = slice(int(layout.first_cell[at, 0]), int(layout.first_cell[at, -1]))
                marks[own] += sign * xp.sin((parent[own] + 2.0) * math.sqrt(pair + 2))
    bound = (levels - redundant).sum(axis=0)
    if n_effects < 3 or not bool(_is_affordable(levels, offsets, backend).any()):
        return bound
    witness = _witnesses(layout, len(used), backend)
    return _Elimination(layout, offsets, witness, levels, backend).lower(bound)


def _is_affordable(levels: Array, offsets: Array, backend: Backend) -> Array:
    sizes, n_rows = levels.sum(axis=0) - levels.max(axis=0), backend.xp.diff(offsets)
    worthwhile = (sizes <= _MOST_LEVELS) & (sizes * sizes <= _WORK_PER_ROW * n_rows)
    return worthwhile | (sizes <= _FEW_LEVELS)


def count_for_clusters(
    layout: CellLayout,
    offsets: Array,
    n_cells: int,
    frequency: Array | None,
    clusters: Sequence[Array],
    backend: Backend,
) -> Counted:
    """As fixest and reghdfe count: without the rows that are alone in a level, again and again."""
    xp, n_tiles, n_groups = backend.xp, len(layout.owner), len(offsets) - 1
    counts = xp.where(layout.weight > 0, 1.0 if frequency is None else frequency, 0.0)
    layout = layout._replace(weight=counts.astype(np.float64, copy=False))
    witness, n_left_out = _drop_lone_rows(layout, offsets, n_cells, backend)

    crossing = xp.ones((len(layout.cells), n_groups), np.int64)
    for codes in clusters:
        found, table = xp.zeros_like(crossing), ColumnTable([Column(codes)], len(codes), backend)
        backend.launch(cells.find_crossing_effects, n_tiles, layout, witness, table.entries, found)
        crossing &= found
    rank, used = xp.ones(n_groups, np.int64), witness != NO_ROW
    needed = xp.flatnonzero(crossing.any(axis=1))
    if len(needed):
        layout = layout._replace(cells=layout.cells[needed], first_cell=layout.first_cell[needed])
        if not bool(crossing[needed].all()):
            backend.launch(cells.flatten_effects, n_tiles, layout, crossing[needed])
            used = _witnesses(layout, n_cells, backend) != NO_ROW
        rank = rank_of_effects(layout, offsets, used, backend)
    return Counted(layout.weight, n_left_out, rank)


def _drop_lone_rows(
    layout: CellLayout, offsets: Array, n_cells: int, backend: Backend
) -> tuple[Array, Array]:
    """Take their weights. Returns the cells' witnesses, and how many rows each group loses."""
    xp, n_tiles = backend.xp, len(layout.owner)
    first_tile = xp.searchsorted(layout.owner, xp.arange(len(offsets)))
    dropped = xp.zeros(n_tiles, np.int64)
    for _ in range(_PARALLEL_ROUNDS):
        witness, shared = _witnesses(layout, n_cells, backend), xp.zeros(n_cells, np.int64)
        backend.launch(cells.find_shared_cells, n_tiles, layout, witness, shared)
        if not bool(((shared == 0) & (witness != NO_ROW)).any()):
            return witness, _totals(dropped, first_tile, backend)
        backend.launch(cells.drop_lone_rows, n_tiles, layout, shared, dropped)
    # A chain unravels from its ends, a row in each round. The host follows it instead.
    worker, n_groups = host(backend.threads), len(offsets) - 1
    whole = layout._replace(edges=offsets, owner=xp.arange(n_groups))
    whole = CellLayout(*map(backend.to_host, whole))
    tallies, more = np.zeros((3, n_cells), np.int64), np.zeros(n_groups, np.int64)
    worker.launch(cells.unravel_lone_rows, n_groups, whole, *tallies, more)
    layout.weight[:] = backend.to_device(whole.weight)
    n_left_out = _totals(dropped, first_tile, backend) + backend.to_device(more)
    return _witnesses(layout, n_cells, backend), n_left_out


def _witnesses(layout: CellLayout, n_cells: int, backend: Backend) -> Array:
    witness = backend.xp.full(n_cells, NO_ROW, np.int64)
    backend.launch(cells.find_witnesses, len(layout.owner), layout, witness)
    return witness


def _totals(counts: Array, edges: Array, backend: Backend) -> Array:
    """The totals of whole numbers between edges, which run along the last axis."""
    return backend.xp.diff(edges_of(counts, backend)[edges], axis=-1)


def _join_cells(
    layout: CellLayout, effect: int, earlier: int, n_cells: int, backend: Backend
) -> Array:
    """Each cell's parent, in a tree for each set of two effects' cells that the rows join."""
    xp, n_tiles = backend.xp, len(layout.owner)
    parent, changed = xp.arange(n_cells), xp.empty(n_tiles, np.int64)
    is_split = n_tiles >= layout.first_cell.shape[1]
    while True:
        backend.launch(cells.join_cells, n_tiles, layout, effect, earlier, parent, changed)
        if not (is_split and bool(changed.any())):
            return parent


class _Elimination:
    """Finds the rank of a sample of the rows, and adds rows that its solutions do not satisfy.

    Only that search reads all the rows, and it is spared where the sample reaches the bound.
    """

    def __init__(
        self, layout: CellLayout, offsets: Array, witness: Array, levels: Array, backend: Backend
    ) -> None:
        self.layout, self.offsets, self.witness, self.backend = layout, offsets, witness, backend
        xp = backend.xp
        self.largest, self.eliminated = levels.argmax(axis=0), levels.max(axis=0)
        kept = xp.where(xp.arange(len(levels))[:, None] == self.largest, 0, levels)
        self.sizes, self.is_affordable = kept.sum(axis=0), _is_affordable(levels, offsets, backend)
        # A cell's place among those left in its group is the sum of these two.
        self.used_before = edges_of(witness != NO_ROW, backend)
        first = self.used_before[layout.first_cell[:, :-1]]
        self.place_base = xp.ascontiguousarray(xp.cumsum(kept, axis=0) - kept - first)

    def lower(self, bound: Array) -> Array:
        """The exact rank where that is affordable, and elsewhere the bound."""
        xp, sizes, n_rows = self.backend.xp, self.sizes, self.backend.xp.diff(self.offsets)
        pending = self.is_affordable & (bound > self.eliminated)
        rank, rows = bound, self._sample(self.offsets, pending)
        while bool(pending.any()):
            first_place = edges_of(sizes * pending, self.backend)
            found, solution = self._impose(rows, first_place, bound - self.eliminated)
            rank = xp.where(pending, self.eliminated + found, rank)
            pending = pending & (rank < bound) & (n_rows > _SAMPLED_ROWS)
            if not bool(pending.any()):
                break
            broken = self._broken_rows(pending, first_place, solution)
            edges = xp.searchsorted(broken, self.offsets)
            pending = xp.diff(edges) > 0
            rows = rows[pending[xp.searchsorted(self.offsets, rows, side="right") - 1]]
            rows = xp.sort(xp.concatenate([rows, broken[self._sample(edges, pending)]]))
        return rank

    def _sample(self, edges: Array, pending: Array) -> Array:
        """Positions spread evenly between each pending group's edges: all, if they are few."""
        xp, lengths = self.backend.xp, self.backend.xp.diff(edges)
        counts = xp.minimum(lengths, _SAMPLED_ROWS + _SAMPLED_PER_LEVEL * self.sizes) * pending
        first = edges_of(counts, self.backend)
        if int(first[-1]) == int(edges[-1]):
            return xp.arange(int(edges[-1]))
        group, place = spans_and_places(first, self.backend)
        return edges[group] + place * lengths[group] // counts[group]

    def _impose(self, rows: Array, first_place: Array, bound: Array) -> tuple[Array, Array]:
        backend, layout, xp = self.backend, self.layout, self.backend.xp
        edges = xp.searchsorted(rows, self.offsets)
        constraints = xp.empty((len(rows), 2 * len(layout.cells) - 2), np.int64)
        numbering = (self.witness, self.largest, self.used_before, self.place_base)
        sample = (rows, group_of_rows(edges, backend))
        backend.launch(write_constraints, len(rows), layout, *sample, *numbering, constraints)

        most = int(xp.diff(first_place).max())
        worker = backend if most <= _MOST_LEVELS_FOR_A_THREAD else host(backend.threads)
        arrays: tuple[Array, ...] = (edges, constraints, first_place, bound)
        if worker is not backend:
            arrays = tuple(map(backend.to_host, arrays))
        results = (
            worker.xp.empty(len(bound), np.int64),
            worker.xp.empty(int(first_place[-1]), np.int64),
        )
        worker.launch(impose_constraints, len(bound), *arrays, most, *results, work=most**3)
        return backend.to_device(results[0]), backend.to_device(results[1])

    def _broken_rows(self, pending: Array, first_place: Array, solution: Array) -> Array:
        backend, layout, xp = self.backend, self.layout, self.backend.xp
        per_cell = xp.zeros(len(self.witness), np.int64)
        for effect, first_cell in enumerate(layout.first_cell):
            group = group_of_rows(first_cell, backend)
            cell = first_cell[0] + xp.arange(len(group))
            wanted = (pending & (self.largest != effect))[group] & (self.witness[cell] != NO_ROW)
            group, cell = group[wanted], cell[wanted]
            place = self.used_before[cell] + self.place_base[effect][group]
            per_cell[cell] = solution[first_place[group] + place]
        broken = xp.empty(len(layout.weight), np.int64)
        largest = xp.where(pending, self.largest, -1)
        arguments = (layout, self.witness, largest, per_cell, broken)
        backend.launch(find_broken_rows, len(layout.owner), *arguments)
        return xp.flatnonzero(broken)
