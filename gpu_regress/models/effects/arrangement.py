"""The order in which a batch's rows are worked on, and how long groups are shared out.

All of it follows from the rows' cells, whatever the weights, and each group's from its own.
"""

import operator
from dataclasses import dataclass

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.folding import Folding
from gpu_regress.data.sorting import edges_of, group_of_rows
from gpu_regress.data.spans import runs_in, spans_and_places
from gpu_regress.data.stretches import elementwise
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.kernels.arranging import find_places, renumber_cells
from gpu_regress.kernels.cells import CellLayout
from gpu_regress.kernels.counting_sort import count_codes
from gpu_regress.kernels.parts import NO_CELL, Parts

# On the CPU. Parts this long outweigh their launches, and have few slots for their rows.
_PART_ROWS, _PART_ROWS_PER_CELL = 2**16, 32


@dataclass(frozen=True)
class Arrangement:
    """A group's effects have roles by their number of levels: 0 for the major one, and so on."""

    backend: Backend
    places: Array
    parts: Parts
    levels: Array  # [role, group]
    first_cell: Array  # [role, group]: in the numbering of the `CellLayout`
    first_renumbered: Array  # [role, group]: among the major cells, or among the minor ones
    n_major: int
    n_minor: int
    n_slots: int  # the minor cells included
    is_split: Array | None  # of each part; `None` if no group has several
    over_slots: Folding
    over_parts: Folding
    over_ends: Folding

    def original_cells(self) -> Array:
        """The `CellLayout`'s number for each major cell, and then for each minor one."""
        xp = self.backend.xp
        counts, first = (
            xp.concatenate([each[0], each[1:].T.ravel()]) for each in (self.levels, self.first_cell)
        )
        span, place = spans_and_places(edges_of(counts, self.backend), self.backend)
        return first[span] + place


def arrange(layout: CellLayout, offsets: Array, n_cells: int, backend: Backend) -> Arrangement:
    xp, (n_effects, n_rows), n_groups = backend.xp, layout.cells.shape, len(offsets) - 1
    levels, groups = xp.diff(layout.first_cell, axis=1), xp.arange(n_groups)
    effects = xp.argsort(-levels.T, axis=1, kind="stable").T.copy()
    levels, first_cell = levels[effects, groups], layout.first_cell[effects, groups]
    first_major, first_minor = edges_of(levels[0], backend), edges_of(levels[1:].sum(0), backend)
    n_major = int(first_major[-1])
    first = first_minor[:-1] + xp.cumsum(levels, axis=0) - levels - levels[0]
    first[0] = first_major[:-1]

    def renumber(roles: slice, places: Array, out: Array) -> None:
        arguments = (effects[roles], (first - first_cell)[roles], places, out)
        backend.launch(renumber_cells, len(layout.owner), layout, *arguments)

    majors, minors = layout.cells[0], xp.empty((n_rows, n_effects - 1), np.int64)
    if n_effects > 1:
        majors = minors.reshape(-1)[:n_rows]  # borrowed until the rows are sorted
        renumber(slice(1), xp.empty(0, np.int64), majors.reshape(n_rows, 1))
    places, starts = _sort(majors, n_major, backend)
    if n_effects > 1:
        renumber(slice(1, None), places, minors)

    edges, owner, first_part = _cut(offsets, xp.diff(first_minor), backend)
    opening = xp.searchsorted(starts, edges[:-1], side="right") - 1
    no_ends, no_base = xp.full(2 * len(owner), NO_CELL), xp.zeros(len(owner), np.int64)
    cells = (first_minor, minors, minors, no_base)
    parts = Parts(edges, owner, first_part, starts, opening, no_ends, no_ends, *cells)
    n_slots = n_minor = n_cells - n_major
    is_split, over_slots = None, Folding(backend)
    over_parts = over_ends = over_slots
    if len(owner) > n_groups:
        is_split = xp.diff(first_part)[owner] > 1
        split = xp.flatnonzero(is_split)
        over_parts = _into_first(split, owner[split], backend)[0]
        parts, over_ends = _share_ends(parts, is_split, backend)
        if n_effects > 1:
            give_slots = _slots_in_use if backend.sorts_quickly else _slots_for_all
            parts, n_slots, over_slots = give_slots(parts, is_split, n_minor, backend)
    sizes, foldings = (n_major, n_minor, n_slots), (over_slots, over_parts, over_ends)
    return Arrangement(
        backend, places, parts, levels, first_cell, first, *sizes, is_split, *foldings
    )


def _sort(keys: Array, n_keys: int, backend: Backend) -> tuple[Array, Array]:
    """Each row's place in a stable sort, and where each key starts. Every key has rows."""
    xp, n_rows = backend.xp, len(keys)
    if not bool(elementwise(backend, operator.lt, keys[1:], keys[:-1]).any()):
        return xp.empty(0, np.int64), runs_in(backend, keys)
    places = xp.empty(n_rows, np.int64)
    if backend.sorts_quickly:
        order = xp.argsort(keys, kind="stable")
        places[order] = xp.arange(n_rows)
        return places, runs_in(backend, keys[order])
    n_chunks = max(min(backend.threads, n_rows // (4 * n_keys)), 1)
    chunk, counts = -(-n_rows // n_chunks), xp.zeros((n_chunks, n_keys), np.int64)
    table = ColumnTable([Column(keys)], n_rows, backend)
    backend.launch(count_codes, n_chunks, table.entries, 0, n_rows, chunk, counts, work=n_rows)
    starts = edges_of(counts.sum(axis=0), backend)
    next_place, filled = xp.empty_like(counts), starts[:-1]
    for at, count in enumerate(counts):
        next_place[at], filled = filled, filled + count
    backend.launch(find_places, n_chunks, keys, chunk, next_place, places)
    return places, starts


def _cut(offsets: Array, n_minor: Array, backend: Backend) -> tuple[Array, Array, Array]:
    """Cut each group into equal parts: their edges and owners, and each group's first."""
    xp, sizes = backend.xp, backend.xp.diff(offsets)
    if backend.sorts_quickly:  # then numbering a slot for nearly every row costs little
        counts = xp.maximum(-(-sizes // backend.tile_rows(1)), 1)
    else:  # a power of two, which the threads can most often share evenly
        wanted = xp.maximum(sizes / xp.maximum(_PART_ROWS, _PART_ROWS_PER_CELL * n_minor), 2)
        counts = xp.where(sizes > _PART_ROWS, 2 ** xp.ceil(xp.log2(wanted)).astype(np.int64), 1)
    first_part = edges_of(counts, backend)
    if int(first_part[-1]) == len(sizes):
        return offsets, first_part[:-1], first_part
    owner, place = spans_and_places(first_part, backend)
    within = place * sizes[owner] // counts[owner]
    return xp.concatenate([offsets[owner] + within, offsets[-1:]]), owner, first_part


def _into_first(members: Array, keys: Array, backend: Backend) -> tuple[Folding, Array]:
    """Sums over the runs of members with equal keys, into each run's first; and each one's."""
    if len(members) == 0:
        return Folding(backend), members
    runs = runs_in(backend, keys)
    firsts = members[runs[:-1]]
    return Folding.of(members, runs, firsts, backend), firsts[group_of_rows(runs, backend)]


def _share_ends(parts: Parts, is_split: Array, backend: Backend) -> tuple[Parts, Folding]:
    """Find the major cells that several parts share."""
    xp, starts = backend.xp, parts.starts
    split = xp.flatnonzero(is_split)
    start, stop, first = parts.edges[split], parts.edges[split + 1], parts.opening[split]
    last = xp.searchsorted(starts, stop - 1, side="right") - 1
    end_cell, end_total = parts.end_cell.copy(), parts.end_total.copy()
    is_shared = (starts[first] < start) | (starts[first + 1] > stop)
    end_cell[2 * split] = xp.where(is_shared, first, NO_CELL)
    end_cell[2 * split + 1] = xp.where((starts[last + 1] > stop) & (last > first), last, NO_CELL)
    ends = xp.flatnonzero(end_cell != NO_CELL)
    over_ends, end_total[ends] = _into_first(ends, end_cell[ends], backend)
    return parts._replace(end_cell=end_cell, end_total=end_total), over_ends


def _slots_for_all(
    parts: Parts, is_split: Array, n_minor: int, backend: Backend
) -> tuple[Parts, int, Folding]:
    """Give each part after a group's first a slot for each of the group's minor cells."""
    xp, owner, first_minor = backend.xp, parts.owner, parts.first_minor
    is_later = xp.arange(len(owner)) > parts.first_part[owner]
    first_slot = n_minor + edges_of(xp.diff(first_minor)[owner] * is_later, backend)
    base = xp.where(is_later, first_slot[:-1] - first_minor[owner], 0)
    group = group_of_rows(first_minor, backend)
    cells = xp.flatnonzero(is_split[parts.first_part[group]])
    edges = edges_of(xp.diff(parts.first_part)[group[cells]], backend)
    listed, place = spans_and_places(edges, backend)
    part = parts.first_part[group[cells]][listed] + place
    over_slots = Folding.of(cells[listed] + base[part], edges, cells, backend)
    return parts._replace(slot_base=base), int(first_slot[-1]), over_slots


def _slots_in_use(
    parts: Parts, is_split: Array, n_minor: int, backend: Backend
) -> tuple[Parts, int, Folding]:
    """Give each part of a long group a slot for each of the minor cells that its rows have."""
    xp, n_parts = backend.xp, len(parts.owner)
    part = group_of_rows(parts.edges, backend)
    shared = xp.flatnonzero(is_split[part])
    keys = parts.minors[shared] * n_parts + part[shared][:, None]
    distinct, slot = xp.unique(keys.ravel(), return_inverse=True)
    slots, cell = parts.minors.copy(), distinct // n_parts
    slots[shared] = n_minor + slot.reshape(keys.shape)
    runs = runs_in(backend, cell)
    over_slots = Folding.of(n_minor + xp.arange(len(cell)), runs, cell[runs[:-1]], backend)
    return parts._replace(slots=slots), n_minor + len(cell), over_slots
