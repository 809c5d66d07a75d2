"""Numbering the cells of absorbed effects, and sharing out the sums over their rows."""

from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.codes import is_dense
from gpu_regress.data.design import Design
from gpu_regress.data.folding import Folding, runs_in
from gpu_regress.data.sorting import edges_of, group_of_rows
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.kernels.cells import CellLayout, key_rows, look_up_keys
from gpu_regress.kernels.effects import Parts
from gpu_regress.models.model import Model, effect_variable

# On the CPU. Parts this long outweigh their launches, and have few slots for their rows.
_PART_ROWS, _PART_ROWS_PER_CELL = 2**16, 4


class Described(NamedTuple):
    """A row for each cell. Rows whose level is missing share a cell, with the level -1."""

    group: Array
    effect: Array
    level: Array


class Route(NamedTuple):
    """Parts that are worked on alike, with the sums that must follow their turns."""

    parts: Parts
    over_slots: Folding
    over_parts: Folding

    @property
    def is_split(self) -> bool:
        return bool(self.over_parts.levels)


class Sharing(NamedTuple):
    layout: CellLayout  # whose tiles are the parts
    first_part: Array
    n_slots: int  # the cells included
    routes: list[Route]


def number_cells(model: Model, design: Design) -> tuple[CellLayout, Described]:
    """The cells of the design's tiles. The weights are left to be filled in."""
    backend, tiles, batch = design.backend, design.tiles, design.batch
    xp = backend.xp
    cells = xp.empty((len(model.effect_levels), batch.n_rows), np.int64)
    firsts, described, count = [], [], 0
    for at, levels in enumerate(model.effect_levels):
        size, codes = len(levels) + 1, batch.whole.variables[effect_variable(at)]
        base, n_keys = tiles.owner * size + 1, batch.n_groups * size
        keys = _number_keys(codes, tiles.edges, base, n_keys, count, cells[at], backend)
        group = keys // size
        firsts.append(count + xp.searchsorted(group, xp.arange(batch.n_groups + 1)))
        described.append((group, xp.full(len(keys), at), keys - group * size - 1))
        count += len(keys)
    layout = CellLayout(tiles.edges, tiles.owner, cells, xp.stack(firsts), xp.empty(batch.n_rows))
    return layout, Described(*map(xp.concatenate, zip(*described, strict=True)))


def _number_keys(
    codes: Array, edges: Array, base: Array, n_keys: int, first: int, out: Array, backend: Backend
) -> Array:
    """Number each row's key, its code plus its tile's base, from `first`; return the keys."""
    xp, n_tiles = backend.xp, len(base)
    table = ColumnTable([Column(codes)], len(codes), backend)
    numbers = xp.zeros(n_keys if is_dense(n_keys, len(codes)) else 0, np.int64)
    backend.launch(key_rows, n_tiles, edges, table.entries, base, numbers, out)
    if len(numbers):
        keys = xp.flatnonzero(numbers)
        numbers[keys] = xp.arange(first, first + len(keys))
        backend.launch(look_up_keys, n_tiles, edges, numbers, out)
    else:
        keys, place = xp.unique(out, return_inverse=True)
        xp.add(place, first, out=out)
    return keys


def share_out(layout: CellLayout, offsets: Array, n_cells: int, backend: Backend) -> Sharing:
    """Cut each group into parts, by its own size alone. Those of a long one get their own slots."""
    xp, sizes = backend.xp, backend.xp.diff(offsets)
    counts = _count_parts(sizes, xp.diff(layout.first_cell, axis=1).sum(axis=0), backend)
    first_part, nothing = edges_of(counts, backend), Folding(backend)
    if int(first_part[-1]) == len(sizes):
        whole = Parts(first_part[:-1], first_part, layout.cells)
        layout = layout._replace(edges=offsets, owner=whole.chosen)
        return Sharing(layout, first_part, n_cells, [Route(whole, nothing, nothing)])
    owner = group_of_rows(first_part, backend)
    within = (xp.arange(len(owner)) - first_part[owner]) * sizes[owner] // counts[owner]
    edges = xp.concatenate([offsets[owner] + within, offsets[-1:]])
    layout, is_split = layout._replace(edges=edges, owner=owner), counts[owner] > 1

    slots, n_slots, over_slots = _number_slots(layout, is_split, n_cells, backend)
    split = Parts(xp.flatnonzero(is_split), first_part, slots)
    runs = runs_in(owner[split.chosen], backend)
    over_parts = Folding.of(split.chosen, runs, split.chosen[runs[:-1]], backend)
    whole = Parts(xp.flatnonzero(~is_split), first_part, layout.cells)
    routes = [Route(whole, nothing, nothing), Route(split, over_slots, over_parts)]
    return Sharing(layout, first_part, n_slots, [r for r in routes if len(r.parts.chosen)])


def _count_parts(sizes: Array, n_cells: Array, backend: Backend) -> Array:
    xp = backend.xp
    if backend.sorts_quickly:  # then numbering a slot for nearly every row costs little
        return xp.maximum(-(-sizes // backend.tile_rows(1)), 1)
    # A power of two, which the threads can most often share evenly.
    wanted = xp.maximum(sizes / xp.maximum(_PART_ROWS, _PART_ROWS_PER_CELL * n_cells), 2)
    return xp.where(sizes > _PART_ROWS, 2 ** xp.ceil(xp.log2(wanted)).astype(np.int64), 1)


def _number_slots(
    layout: CellLayout, is_split: Array, n_cells: int, backend: Backend
) -> tuple[Array, int, Folding]:
    """Give each part a slot for each of its cells: the rows' slots, their end, and their sums."""
    xp, slots = backend.xp, backend.xp.empty_like(layout.cells)
    count, found = n_cells, []
    for cells, first_cell, out in zip(layout.cells, layout.first_cell, slots, strict=True):
        starts = edges_of(xp.diff(first_cell)[layout.owner], backend)
        base = starts[:-1] - first_cell[layout.owner]
        keys = _number_keys(cells, layout.edges, base, int(starts[-1]), count, out, backend)
        part = xp.searchsorted(starts, keys, side="right") - 1
        wanted = xp.flatnonzero(is_split[part])
        found.append((count + wanted, (keys - base[part])[wanted]))
        count += len(keys)
    members, cell = map(xp.concatenate, zip(*found, strict=True))
    order = xp.argsort(cell, kind="stable")
    cell = cell[order]
    runs = runs_in(cell, backend)
    return slots, count, Folding.of(members[order], runs, cell[runs[:-1]], backend)
