"""A stable counting sort of rows by integer code. An item is a run of `chunk` rows."""

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, InPlace, Problem
from gpu_regress.kernels.language import (
    FloatMatrix,
    IntMatrix,
    IntTable,
    checked_on,
    kernel,
    load,
    prefetch,
)
from gpu_regress.kernels.rows import ADDRESS, FLOAT64, STORAGE, STRIDE

LOOKAHEAD = 24  # rows; enough to hide a cache miss behind the copying


def code_of(codes: IntTable, row: int, low: int) -> int:
    return int(load(codes[0, ADDRESS] + row * codes[0, STRIDE], codes[0, STORAGE])) - low


def _example(problem: Problem) -> Example:
    n_rows = problem.n_rows
    return {
        "codes": [InPlace(problem.codes())],
        "low": 0,
        "n_rows": n_rows,
        "chunk": -(-n_rows // N_GROUPS),
        "counts": np.zeros((N_GROUPS, 3)),
        "next_row": np.arange(3 * N_GROUPS).reshape(N_GROUPS, 3) * n_rows // N_GROUPS,
        "table": problem.rows()["table"][1:],
        "grouped": np.zeros((3 * n_rows + N_GROUPS, problem.terms)),
        "grouped_address": 0,
    }


@checked_on(_example)
@kernel
def count_codes(
    item: int, codes: IntTable, low: int, n_rows: int, chunk: int, counts: IntMatrix
) -> None:
    """Add to `counts[item, code - low]`. `codes` is a table of one column."""
    for row in range(item * chunk, min((item + 1) * chunk, n_rows)):
        counts[item, code_of(codes, row, low)] += 1


@checked_on(_example)
@kernel
def scatter_rows(
    item: int,
    codes: IntTable,
    low: int,
    n_rows: int,
    chunk: int,
    next_row: IntMatrix,
    table: IntTable,
    grouped: FloatMatrix,
    grouped_address: int,
) -> None:
    """Copy each row of `table` to `grouped[next_row[item, code - low]]`, which then advances."""
    stop = min((item + 1) * chunk, n_rows)
    row_bytes = 8 * table.shape[0]
    for row in range(item * chunk, stop):
        upcoming = next_row[item, code_of(codes, min(row + LOOKAHEAD, stop - 1), low)]
        prefetch(grouped_address + upcoming * row_bytes)
        prefetch(grouped_address + upcoming * row_bytes + row_bytes - 1)
        code = code_of(codes, row, low)
        destination = next_row[item, code]
        next_row[item, code] = destination + 1
        for j in range(table.shape[0]):
            address = table[j, ADDRESS] + row * table[j, STRIDE]
            if table[j, STORAGE] == FLOAT64:
                grouped[destination, j] = load(address, FLOAT64)
            else:
                grouped[destination, j] = load(address, table[j, STORAGE])
