"""Numbering the levels of absorbed effects, and finding how the rows connect them.

A cell is one level of one effect in one group. Each item takes a tile of rows. Tiles of one group
may write to the same cell at once, but only where it does not matter which of them wins.
"""

from typing import NamedTuple

import numpy as np

from gpu_regress.kernels.examples import Example, InPlace, Problem
from gpu_regress.kernels.language import (
    Floats,
    IntMatrix,
    Ints,
    IntTable,
    checked_on,
    isnan,
    kernel,
    load,
)
from gpu_regress.kernels.rows import ADDRESS, STORAGE, STRIDE

NO_ROW = -1
_SCRAMBLER, _LOW_BITS = 1_640_531_527, 2**32 - 1


class CellLayout(NamedTuple):
    edges: Ints  # tile t has rows edges[t] to edges[t + 1]
    owner: Ints  # each tile's group
    cells: IntMatrix  # [effect, row]
    first_cell: IntMatrix  # a group has cells [effect, group] to [effect, group + 1]
    weight: Floats  # of each row; 0 leaves it out


def example_cells(problem: Problem) -> Example:
    """Three effects of four levels. Each group is one tile, so that no outcome is a race's."""
    sizes, n_rows = np.diff(problem.edges), problem.edges[-1]
    first_cell = 4 * (np.arange(len(sizes) + 1) + len(sizes) * np.arange(3)[:, None])
    cells = np.repeat(first_cell[:, :-1], sizes, axis=1) + problem.random.integers(
        0, 4, (3, n_rows)
    )
    weight = problem.random.integers(0, 4, n_rows) / 2
    n_cells, witness = first_cell[-1, -1], np.full(first_cell[-1, -1], NO_ROW)
    witness[cells[:, weight > 0]] = np.flatnonzero(weight > 0)
    return problem.tiles() | {
        "codes": [InPlace(problem.codes())],
        "cells": cells,
        "first_cell": first_cell,
        "weight": weight,
        "witness": witness,
        **{name: np.zeros(n_cells) for name in ("count", "row_total", "below")},
        "base": 4 * np.arange(len(sizes)),
        "numbers": np.arange(n_cells) % 2,
        "keys": cells[0],
        "shared": np.arange(n_cells) % 5 > 0,
        "parent": np.arange(n_cells),
        "changed": np.zeros(len(sizes)),
        "crossing": np.zeros((3, len(sizes))),
        "effect": 2,
        "earlier": 0,
    }


def _example_without_witnesses(problem: Problem) -> Example:
    example = example_cells(problem)
    return example | {"witness": np.full_like(example["witness"], NO_ROW)}


def code_in(codes: IntTable, row: int) -> int:
    """A row's whole number in the table's one column; -1 if it is missing."""
    code = load(codes[0, ADDRESS] + row * codes[0, STRIDE], codes[0, STORAGE])
    return -1 if isnan(code) else int(code)


@checked_on(example_cells)
@kernel
def key_rows(
    tile: int, edges: Ints, codes: IntTable, base: Ints, numbers: Ints, keys: Ints
) -> None:
    """Add the tile's base to each row's code. Unless `numbers` is empty, mark those keys in it."""
    for row in range(edges[tile], edges[tile + 1]):
        key = keys[row] = base[tile] + code_in(codes, row)
        if numbers.shape[0] > 0 and numbers[key] == 0:
            numbers[key] = 1


@checked_on(example_cells)
@kernel
def look_up_keys(tile: int, edges: Ints, numbers: Ints, keys: Ints) -> None:
    for row in range(edges[tile], edges[tile + 1]):
        keys[row] = numbers[keys[row]]


@checked_on(_example_without_witnesses)
@kernel
def find_witnesses(tile: int, layout: CellLayout, witness: Ints) -> None:
    """Replace NO_ROW by any row that is in the cell."""
    for effect in range(layout.cells.shape[0]):
        for row in range(layout.edges[tile], layout.edges[tile + 1]):
            cell = layout.cells[effect, row]
            if layout.weight[row] > 0.0 and witness[cell] == NO_ROW:
                witness[cell] = row


@checked_on(example_cells)
@kernel
def find_shared_cells(tile: int, layout: CellLayout, witness: Ints, shared: Ints) -> None:
    """Mark the cells that have more than one observation. The weights are frequencies."""
    for effect in range(layout.cells.shape[0]):
        for row in range(layout.edges[tile], layout.edges[tile + 1]):
            cell, count = layout.cells[effect, row], layout.weight[row]
            if count > 0.0 and shared[cell] == 0 and (count > 1.0 or witness[cell] != row):
                shared[cell] = 1


@checked_on(example_cells)
@kernel
def drop_lone_rows(tile: int, layout: CellLayout, shared: Ints, changed: Ints) -> None:
    """Take the weight of each row with a cell that is not shared, and count them in `changed`."""
    for effect in range(layout.cells.shape[0]):
        for row in range(layout.edges[tile], layout.edges[tile + 1]):
            if layout.weight[row] > 0.0 and shared[layout.cells[effect, row]] == 0:
                layout.weight[row] = 0.0
                changed[tile] += 1


@checked_on(example_cells)
@kernel
def unravel_lone_rows(
    group: int, layout: CellLayout, count: Ints, row_total: Ints, below: Ints, changed: Ints
) -> None:
    """`drop_lone_rows` until none is left, at a cost in proportion to the rows. Tiles are groups.

    A cell with one row has that row's number as its total. Such cells wait on a stack.
    """
    for row in range(layout.edges[group], layout.edges[group + 1]):
        for effect in range(layout.cells.shape[0] if layout.weight[row] > 0.0 else 0):
            count[layout.cells[effect, row]] += 2 if layout.weight[row] > 1.0 else 1
            row_total[layout.cells[effect, row]] += row
    top = -1
    for effect in range(layout.cells.shape[0]):
        for cell in range(layout.first_cell[effect, group], layout.first_cell[effect, group + 1]):
            if count[cell] == 1:
                below[cell] = top
                top = cell
    while top >= 0:
        lone, is_left = row_total[top], count[top] == 1
        top = below[top]
        if is_left:
            layout.weight[lone] = 0.0
            changed[group] += 1
            for effect in range(layout.cells.shape[0]):
                other = layout.cells[effect, lone]
                count[other] -= 1
                row_total[other] -= lone
                if count[other] == 1:
                    below[other] = top
                    top = other


@checked_on(example_cells)
@kernel
def find_crossing_effects(
    tile: int, layout: CellLayout, witness: Ints, codes: IntTable, crossing: IntMatrix
) -> None:
    """Mark `crossing[effect, group]` if some cell has rows with different codes."""
    group = layout.owner[tile]
    for effect in range(layout.cells.shape[0]):
        for row in range(layout.edges[tile], layout.edges[tile + 1]):
            if crossing[effect, group]:
                break
            other = witness[layout.cells[effect, row]]
            if layout.weight[row] > 0.0 and code_in(codes, row) != code_in(codes, other):
                crossing[effect, group] = 1


@checked_on(example_cells)
@kernel
def flatten_effects(tile: int, layout: CellLayout, crossing: IntMatrix) -> None:
    """Where an effect is not marked, put all the group's rows in its first cell."""
    group = layout.owner[tile]
    for effect in range(layout.cells.shape[0]):
        if crossing[effect, group] == 0:
            for row in range(layout.edges[tile], layout.edges[tile + 1]):
                layout.cells[effect, row] = layout.first_cell[effect, group]


def standing(cell: int) -> int:
    """Distinct and as good as random, so that trees stay low and few tiles contend for a root."""
    return cell * _SCRAMBLER & _LOW_BITS


def find_root(parent: Ints, start: int) -> int:
    cell, above = start, parent[start]
    while above != cell:
        higher = parent[above]
        if higher != above:
            parent[cell] = higher
        cell, above = above, higher
    return cell


@checked_on(example_cells)
@kernel
def join_cells(
    tile: int, layout: CellLayout, effect: int, earlier: int, parent: Ints, changed: Ints
) -> None:
    """Join the sets of each row's cells in two effects.

    One tile may undo another's join, so a group of several is done when none has `changed`.
    A parent is always of the same set and of higher standing, whichever tile wrote it.
    """
    joins = 0
    for row in range(layout.edges[tile], layout.edges[tile + 1]):
        if layout.weight[row] > 0.0:
            a = find_root(parent, layout.cells[effect, row])
            b = find_root(parent, layout.cells[earlier, row])
            if a != b:
                lower = a if standing(a) < standing(b) else b
                parent[lower] = a + b - lower
                joins += 1
    changed[tile] = joins
