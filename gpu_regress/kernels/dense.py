"""Copying a tile of a wide design into a matrix, for a library to factor."""

from gpu_regress.kernels.examples import Example, Problem
from gpu_regress.kernels.language import (
    NAN,
    FloatMatrix,
    IntTable,
    checked_on,
    isnan,
    kernel,
    load,
)
from gpu_regress.kernels.rows import (
    ADDRESS,
    CODE_ADDRESS,
    LEVEL,
    NO_LEVEL,
    ONES,
    STORAGE,
    STRIDE,
)

COLUMNS_TOGETHER = 8  # those of a matrix share their cache lines


def value_in_row(table: IntTable, j: int, field: int, row: int) -> float:
    if table[j, field + STORAGE] == ONES:
        return 1.0
    return load(table[j, field] + row * table[j, field + STRIDE], table[j, field + STORAGE])


def _example(problem: Problem) -> Example:
    columns = problem.normal(problem.terms + 1, 9)
    return problem.rows() | {"first_row": 3, "margin": 1, "columns": columns, "problems": 1}


@checked_on(_example)
@kernel
def copy_tile(
    item: int, table: IntTable, first_row: int, margin: int, columns: FloatMatrix
) -> None:
    """Fill some of `columns`, which has a row for each of the table's, after `margin` zeros."""
    first = item * COLUMNS_TOGETHER
    last = min(first + COLUMNS_TOGETHER, columns.shape[0])
    for start in range(0, columns.shape[1], 64):
        for j in range(first, last):
            for i in range(start, min(start + 64, columns.shape[1])):
                value = 0.0
                if i >= margin:
                    value = value_in_row(table, j, ADDRESS, first_row + i - margin)
                    if table[j, LEVEL] != NO_LEVEL and not isnan(value):
                        code = value_in_row(table, j, CODE_ADDRESS, first_row + i - margin)
                        value = value if code == table[j, LEVEL] else NAN if isnan(code) else 0.0
                columns[j, i] = value
