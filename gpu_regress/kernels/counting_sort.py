"""A stable counting sort of rows by integer code. An item is a run of `chunk` rows."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, InPlace, Problem
from gpu_regress.kernels.language import (
    STORAGE_TYPES,
    FloatMatrix,
    IntMatrix,
    IntTable,
    Scratch,
    checked_on,
    kernel,
    load,
    prefetch,
)
from gpu_regress.kernels.rows import ADDRESS, FLOAT64, STORAGE, STRIDE

RUN = 192  # rows whose cache misses overlap
Run = Annotated[IntMatrix, Scratch(1, RUN, looked_up=True)]
INT64, INT32 = STORAGE_TYPES.index("int64"), STORAGE_TYPES.index("int32")


def read_codes(codes: IntTable, first: int, n: int, low: int, run: IntMatrix) -> None:
    """Put the codes of some rows, less `low`, in `run`. `codes` is a table of one column."""
    stride, storage = codes[0, STRIDE], codes[0, STORAGE]
    address = codes[0, ADDRESS] + first * stride
    if storage == INT64:  # the usual types get loops with no branch
        for i in range(n):
            prefetch(address + (i + RUN) * stride)
            run[0, i] = int(load(address + i * stride, INT64)) - low
    elif storage == INT32:
        for i in range(n):
            run[0, i] = int(load(address + i * stride, INT32)) - low
    else:
        for i in range(n):
            run[0, i] = int(load(address + i * stride, storage)) - low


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
    item: int, codes: IntTable, low: int, n_rows: int, chunk: int, counts: IntMatrix, run: Run
) -> None:
    """Add to `counts[item, code - low]`."""
    stop = min((item + 1) * chunk, n_rows)
    for turn in range((chunk + RUN - 1) // RUN):
        first = item * chunk + turn * RUN
        n = min(RUN, stop - first)
        read_codes(codes, first, n, low, run)
        for i in range(n):
            counts[item, run[0, i]] += 1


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
    run: Run,
) -> None:
    """Copy each row of `table` to `grouped[next_row[item, code - low]]`, which then advances."""
    stop = min((item + 1) * chunk, n_rows)
    row_bytes = 8 * table.shape[0]
    for turn in range((chunk + RUN - 1) // RUN):
        first = item * chunk + turn * RUN
        n = min(RUN, stop - first)
        read_codes(codes, first, n, low, run)
        for i in range(n):
            code = run[0, i]
            destination = next_row[item, code]
            next_row[item, code], run[0, i] = destination + 1, destination
            prefetch(grouped_address + destination * row_bytes)
            if row_bytes > 16:
                prefetch(grouped_address + destination * row_bytes + row_bytes - 1)
        for j in range(table.shape[0]):
            stride, storage = table[j, STRIDE], table[j, STORAGE]
            address = table[j, ADDRESS] + first * stride
            if storage == FLOAT64:
                for i in range(n):
                    prefetch(address + (i + RUN) * stride)
                    grouped[run[0, i], j] = load(address + i * stride, FLOAT64)
            else:
                for i in range(n):
                    grouped[run[0, i], j] = load(address + i * stride, storage)
