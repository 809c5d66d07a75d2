"""Putting the rows of each cell of a group's largest effect next to each other.

That effect is the group's major one, and the others are minor. A row's place is its position in
the new order. An empty list of places says that the rows were in that order already.
"""

from typing import Annotated, NamedTuple

import numpy as np

from gpu_regress.kernels.cells import CellLayout, example_cells
from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    in_step,
    kernel,
    prefetch,
    where,
)
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIRST_ROW,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    ROW_COUNT,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    read_block,
)

_LOOKAHEAD = 32  # rows; enough to hide a cache miss


class Copy(NamedTuple):
    row_weight: Floats  # 0 leaves a row out
    place_weight: Floats
    columns: FloatMatrix  # [place, column]
    address: int  # of the columns


def _example(problem: Problem) -> Example:
    n_rows, example = problem.n_rows, example_cells(problem)
    keys = np.arange(n_rows) % 3
    chunk = -(-n_rows // N_GROUPS)
    return (
        problem.rows()
        | example
        | {
            "places": problem.random.permutation(n_rows),
            "chosen": np.arange(2 * N_GROUPS).reshape(2, -1) % 3,
            "base": np.arange(2 * N_GROUPS).reshape(2, -1),
            "renumbered": np.zeros((n_rows, 2)),
            "address": 0,
            "keys": keys,
            "chunk": chunk,
            "next_place": np.arange(3 * N_GROUPS).reshape(N_GROUPS, 3) * chunk,
            "row_weight": np.zeros(n_rows),
            "place_weight": np.zeros(n_rows),
            "columns": problem.normal(n_rows, problem.terms + 1),
            "by_row": np.zeros((n_rows, problem.terms + 1)),
        }
    )


def place_of(places: Ints, row: int) -> int:
    return places[row] if places.shape[0] > 0 else row


def fetch_ahead(places: Ints, copy: Copy, row: int) -> None:
    size = 8 * copy.columns.shape[1]
    upcoming = copy.address + places[min(row + _LOOKAHEAD, places.shape[0] - 1)] * size
    prefetch(upcoming)
    prefetch(upcoming + size - 1)


@checked_on(_example)
@kernel
def renumber_cells(
    tile: int,
    layout: CellLayout,
    chosen: IntMatrix,
    base: IntMatrix,
    places: Ints,
    renumbered: IntMatrix,
) -> None:
    """Set `renumbered[place, k]` to the cell in the effect `chosen[k, group]`, plus its base."""
    group = layout.owner[tile]
    for k in range(chosen.shape[0]):
        effect, added = chosen[k, group], base[k, group]
        for row in range(layout.edges[tile], layout.edges[tile + 1]):
            renumbered[place_of(places, row), k] = layout.cells[effect, row] + added


@checked_on(_example)
@kernel
def find_places(item: int, keys: Ints, chunk: int, next_place: IntMatrix, places: Ints) -> None:
    """Give each of a chunk's rows the next place for its key: a stable counting sort."""
    for row in range(item * chunk, min((item + 1) * chunk, keys.shape[0])):
        place = places[row] = next_place[item, keys[row]]
        next_place[item, keys[row]] = place + 1


@checked_on(_example)
@in_step
@kernel
def copy_columns(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    places: Ints,
    copy: Copy,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weights: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
) -> None:
    """Fill in each row's weight, terms and response."""
    longest = open_tiles(item, rows, cursor)
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weights)
        for i in range(min(n, height)):
            whole = weights[PRECISION, i] * weights[FREQUENCY, i] if rows.weighted else 1.0
            weights[ROOT_WEIGHT, i] = where(weights[ROOT_WEIGHT, i] > 0.0, whole, 0.0)
        for lane in range(LANES):
            first, count = cursor[FIRST_ROW, lane] + done, cursor[ROW_COUNT, lane] - done
            for i in range(min(count, height)):
                weight = copy.row_weight[first + i] = weights[ROOT_WEIGHT, i, lane]
                copy.place_weight[place_of(places, first + i)] = weight
                if places.shape[0] > 0:
                    fetch_ahead(places, copy, first + i)
            for j in range(terms + 1):
                for i in range(min(count, height)):
                    copy.columns[place_of(places, first + i), j] = block[j, i, lane]
        done += height


@checked_on(_example)
@kernel
def restore_rows(tile: int, edges: Ints, places: Ints, copy: Copy, by_row: FloatMatrix) -> None:
    for row in range(edges[tile], edges[tile + 1]):
        fetch_ahead(places, copy, row)
        place = places[row]
        for j in range(by_row.shape[1]):
            by_row[row, j] = copy.columns[place, j]
