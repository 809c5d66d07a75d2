"""Numbering the cells of absorbed effects: each level of each effect in each group."""

from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.codes import is_dense
from gpu_regress.data.design import Design
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.kernels.cells import CellLayout, key_rows, look_up_keys
from gpu_regress.models.model import Model, effect_variable


class Described(NamedTuple):
    """A row for each cell. Rows whose level is missing share a cell, with the level -1."""

    group: Array
    effect: Array
    level: Array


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
    layout = CellLayout(tiles.edges, tiles.owner, cells, xp.stack(firsts), xp.empty(0))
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
