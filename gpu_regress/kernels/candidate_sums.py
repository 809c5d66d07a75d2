"""The sums that a scan needs of each candidate, read in the type that it is stored in.

The basis has orthonormal vectors that span the covariates, and then what the covariates leave of
each response, at unit length. A candidate's regression follows from its products with those. Where
it has missing values, the basis' own products over those rows say what is lost with them.
"""

from typing import Annotated, NamedTuple

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, InPlace, Problem
from gpu_regress.kernels.language import (
    LANES,
    NAN,
    STORAGE_TYPES,
    FloatMatrix,
    IntMatrix,
    Ints,
    IntTable,
    LaneMatrix,
    Lanes,
    Mask,
    Scratch,
    Size,
    any_lane,
    checked_on,
    fma,
    isnan,
    kernel,
    load,
    prefetch,
    where,
    with_lane,
)
from gpu_regress.kernels.packed import scatter
from gpu_regress.kernels.rows import ADDRESS, FLOAT64, STORAGE, STRIDE

FLOAT32, WORD, BYTE = map(STORAGE_TYPES.index, ("float32", "int32", "uint8"))
BYTE_SCALES = (1.0, 2.0**-8, 2.0**-16, 2.0**-24)  # by their place in a word, the lowest first
ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number
TILE_ROWS = 2048  # on both backends, so that they add in one order
SOUGHT_ROWS = 32  # among which a candidate's shift is looked for
# A row of `sums` has these, of the shifted values, and then their products with the basis.
MISSING, SHIFT, SQUARES, SIZES, PRODUCTS = range(5)
READ, SHIFTED = range(2)  # the rows of `block`
SOURCE, SLOT = range(2)  # the rows of `cursor`


class Stored(NamedTuple):
    """A matrix with a column for each candidate, and the rows and columns that are wanted."""

    table: IntTable  # of its first column
    column_stride: int
    # An integer that is read with the wrong signedness, and so is outside these, is moved by their
    # distance. They are infinite for the types that need no such help.
    least: float
    beyond: float
    missing_code: float
    row_numbers: Ints
    candidates: Ints


def decoded(stored: Stored, values: Lanes) -> Lanes:
    period = stored.beyond - stored.least
    if period < 1e10:
        values = where(values >= stored.beyond, values - period, values)
        values = where(values < stored.least, values + period, values)
    return where(values == stored.missing_code, NAN, values)


def copy_rows(
    stored: Stored, cursor: IntMatrix, first: int, n: int, storage: int, block: LaneMatrix
) -> None:
    stride = stored.table[0, STRIDE]
    for i in range(min(n, block.shape[1])):
        offset = stored.row_numbers[first + i] * stride
        prefetch(cursor[SOURCE, i & (LANES - 1)] + offset + 128)
        for lane in range(LANES):
            block[READ, i, lane] = load(cursor[SOURCE, lane] + offset, storage)


def floor_of(word: Lanes, scale: Lanes) -> Lanes:
    """Of a 32-bit integer times a power of two. The bias leaves no tie to round."""
    return (fma(word, scale, 0.5 * scale - 0.5) + ROUNDER) - ROUNDER


def byte_of(word: Lanes, scale: Lanes) -> Lanes:
    """The one that is last once the word is scaled. That beats converting each byte by itself."""
    return fma(floor_of(word, scale / 256.0), -256.0, floor_of(word, scale))


def copy_bytes_across(
    stored: Stored, cursor: IntMatrix, first: int, n: int, block: LaneMatrix
) -> None:
    """For candidates that are neighbours in each row."""
    lanes = scale = 0.0
    for lane in range(LANES):
        lanes, scale = with_lane(lanes, lane, lane), with_lane(scale, lane, BYTE_SCALES[lane & 3])
    for i in range(min(n, block.shape[1])):
        address = cursor[SOURCE, 0] + stored.row_numbers[first + i] * stored.table[0, STRIDE]
        prefetch(address + 128)
        word = where(lanes < 4.0, load(address, WORD), load(address + LANES - 4, WORD))
        block[READ, i] = byte_of(word, scale)


def copy_bytes_down(cursor: IntMatrix, row: int, n: int, block: LaneMatrix) -> None:
    """For four or more rows that are neighbours in each candidate."""
    for start in range(0, n, 4):
        i, word = min(start, n - 4), 0.0
        for lane in range(LANES):
            word = with_lane(word, lane, load(cursor[SOURCE, lane] + row + i, WORD))
        for k in range(4):
            block[READ, i + k] = byte_of(word, BYTE_SCALES[k])


def read_rows(stored: Stored, cursor: IntMatrix, first: int, n: int, block: LaneMatrix) -> None:
    """The usual types have loops of their own, with no branch between the loads."""
    storage = stored.table[0, STORAGE]
    row, has_words = stored.row_numbers[first], LANES >= 4 and storage == BYTE
    across = has_words
    for lane in range(LANES):
        across = across and cursor[SOURCE, lane] == cursor[SOURCE, 0] + lane
    down = stored.table[0, STRIDE] == 1 and stored.row_numbers[first + n - 1] == row + n - 1
    if across:
        copy_bytes_across(stored, cursor, first, n, block)
    elif has_words and down and n >= 4:
        copy_bytes_down(cursor, row, n, block)
    elif storage == BYTE:
        copy_rows(stored, cursor, first, n, BYTE, block)
    elif storage == FLOAT32:
        copy_rows(stored, cursor, first, n, FLOAT32, block)
    elif storage == FLOAT64:
        copy_rows(stored, cursor, first, n, FLOAT64, block)
    else:
        copy_rows(stored, cursor, first, n, storage, block)


def first_value(stored: Stored, cursor: IntMatrix, block: LaneMatrix) -> Lanes:
    """Each candidate's first value that is not missing, or 0 if none comes soon."""
    found, row = NAN, 0
    while row < min(stored.row_numbers.shape[0], SOUGHT_ROWS) and any_lane(isnan(found)):
        copy_rows(stored, cursor, row, 1, stored.table[0, STORAGE], block)
        found = where(isnan(found), decoded(stored, block[READ, 0]), found)
        row += 1
    return where(isnan(found), 0.0, found)


def shift_block(
    stored: Stored, n: int, shift: Lanes, squares: Lanes, sizes: Lanes, block: LaneMatrix
) -> tuple[Lanes, Lanes, Lanes]:
    """Fill SHIFTED, with 0 where a value is missing; count those, and update the two totals."""
    missing = 0.0
    for i in range(min(n, block.shape[1])):
        value = block[READ, i] = decoded(stored, block[READ, i])
        missing += where(isnan(value), 1.0, 0.0)
        value = block[SHIFTED, i] = where(isnan(value), 0.0, value - shift)
        squares, sizes = fma(value, value, squares), sizes + abs(value)
    return missing, squares, sizes


def basis_row(j: int, terms: int, first_response: int) -> int:
    return j if j < terms else j + first_response


def add_basis_products(
    basis: FloatMatrix,
    first: int,
    n: int,
    terms: int,
    first_response: int,
    block: LaneMatrix,
    total: LaneMatrix,
) -> None:
    """Eight sums at a time keep the multipliers busy. Spare ones repeat the last."""
    last = total.shape[1] - 2
    for j in range(0, last + 1, 8):
        j1, j2, j3, j4 = min(j + 1, last), min(j + 2, last), min(j + 3, last), min(j + 4, last)
        j5, j6, j7 = min(j + 5, last), min(j + 6, last), min(j + 7, last)
        r0, r1 = basis_row(j, terms, first_response), basis_row(j1, terms, first_response)
        r2, r3 = basis_row(j2, terms, first_response), basis_row(j3, terms, first_response)
        r4, r5 = basis_row(j4, terms, first_response), basis_row(j5, terms, first_response)
        r6, r7 = basis_row(j6, terms, first_response), basis_row(j7, terms, first_response)
        s0, s1, s2, s3 = total[0, j], total[0, j1], total[0, j2], total[0, j3]
        s4, s5, s6, s7 = total[0, j4], total[0, j5], total[0, j6], total[0, j7]
        for i in range(min(n, block.shape[1])):
            x, row = block[SHIFTED, i], first + i
            s0, s1 = fma(x, basis[r0, row], s0), fma(x, basis[r1, row], s1)
            s2, s3 = fma(x, basis[r2, row], s2), fma(x, basis[r3, row], s3)
            s4, s5 = fma(x, basis[r4, row], s4), fma(x, basis[r5, row], s5)
            s6, s7 = fma(x, basis[r6, row], s6), fma(x, basis[r7, row], s7)
        total[0, j], total[0, j1], total[0, j2], total[0, j3] = s0, s1, s2, s3
        total[0, j4], total[0, j5], total[0, j6], total[0, j7] = s4, s5, s6, s7


def clear_lost(lost: LaneMatrix, terms: int, columns: int) -> None:
    for j in range(terms + 1):
        for k in range(j, columns):
            lost[j, k] = 0.0


def add_lost_row(
    basis: FloatMatrix,
    row: int,
    gap: Mask,
    terms: int,
    first_response: int,
    values: LaneMatrix,
    lost: LaneMatrix,
) -> None:
    """Add a row's products in the lanes that miss it. `lost[terms]` has the responses' squares."""
    columns = values.shape[1] - 1
    for k in range(columns):
        values[0, k] = where(gap, basis[basis_row(k, terms, first_response), row], 0.0)
    for j in range(terms):
        value = values[0, j]
        for k in range(j, columns):
            lost[j, k] = fma(value, values[0, k], lost[j, k])
    for k in range(terms, columns):
        lost[terms, k] = fma(values[0, k], values[0, k], lost[terms, k])


def example_sums(problem: Problem) -> Example:
    """Two tiles of candidates, of which some have missing values."""
    terms, width, n_rows = problem.terms, problem.sizes["width"], TILE_ROWS + 37
    values = problem.random.integers(0, 256, (N_GROUPS, n_rows), np.uint8)
    values[::2] |= 1
    vectors = np.column_stack([np.ones(n_rows), problem.normal(n_rows, terms + width)])
    return {
        "table": [InPlace(values.ravel())],
        "column_stride": n_rows,
        "least": -128.0,
        "beyond": 128.0,
        "missing_code": -2.0,
        "row_numbers": np.arange(n_rows),
        "candidates": np.arange(N_GROUPS)[::-1],
        "basis": np.linalg.qr(vectors)[0].T,
        "first_response": 1,
        "shifted": 1,
        "sums": np.zeros((2 * N_GROUPS, PRODUCTS + terms + width)),
        "gaps": np.zeros((2 * N_GROUPS, (terms + 1) * (terms + width))),
        "problems": 2 * N_GROUPS,
    }


@checked_on(example_sums)
@kernel
def sum_candidates(
    item: int,
    stored: Stored,
    basis: FloatMatrix,
    terms: Size,
    width: Size,
    height: Size,
    first_response: int,
    shifted: int,
    sums: FloatMatrix,
    gaps: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(2, "LANES")],
    block: Annotated[LaneMatrix, Scratch(2, "height")],
    total: Annotated[LaneMatrix, Scratch(1, "terms + width + 1")],
    values: Annotated[LaneMatrix, Scratch(1, "terms + width + 1")],
    lost: Annotated[LaneMatrix, Scratch("terms + 1", "terms + width + 1")],
) -> None:
    """Write `sums[tile * n_candidates + candidate]` for a panel of `width` responses.

    The same row of `gaps` is written only if the tile has missing values. An item has a tile of
    as many candidates as there are lanes.
    """
    n_candidates, columns = stored.candidates.shape[0], terms + width
    per_tile = (n_candidates + LANES - 1) // LANES
    tile = item // per_tile
    for lane in range(LANES):
        candidate = min((item - tile * per_tile) * LANES + lane, n_candidates - 1)
        offset = stored.candidates[candidate] * stored.column_stride
        cursor[SOURCE, lane] = stored.table[0, ADDRESS] + offset
        cursor[SLOT, lane] = tile * n_candidates + candidate
    shift = missing = squares = sizes = 0.0
    if shifted:
        shift = first_value(stored, cursor, block)
    for j in range(columns):
        total[0, j] = 0.0
    first, stop = tile * TILE_ROWS, min((tile + 1) * TILE_ROWS, stored.row_numbers.shape[0])
    while first < stop:
        n = min(stop - first, height)
        read_rows(stored, cursor, first, n, block)
        more, squares, sizes = shift_block(stored, n, shift, squares, sizes, block)
        if any_lane(more > 0.0):
            if not any_lane(missing > 0.0):
                clear_lost(lost, terms, columns)
            missing += more
            for i in range(min(n, height)):
                gap = isnan(block[READ, i])
                if any_lane(gap):
                    add_lost_row(basis, first + i, gap, terms, first_response, values, lost)
        add_basis_products(basis, first, n, terms, first_response, block, total)
        first += height
    scatter(sums, cursor, SLOT, MISSING, missing)
    scatter(sums, cursor, SLOT, SHIFT, shift)
    scatter(sums, cursor, SLOT, SQUARES, squares)
    scatter(sums, cursor, SLOT, SIZES, sizes)
    for j in range(columns):
        scatter(sums, cursor, SLOT, PRODUCTS + j, total[0, j])
    if any_lane(missing > 0.0):
        for j in range(terms + 1):
            for k in range(j, columns):
                scatter(gaps, cursor, SLOT, j * columns + k, lost[j, k])
