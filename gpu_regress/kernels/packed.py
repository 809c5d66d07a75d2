"""The stored form of a factor: one row of a matrix for each fit.

A row holds three counts and then, for each column j of `[X | y]`, the shift that was subtracted
from it and entries 0 to j of its column of R. Without constant terms every shift is zero, and its
sign is free to tell what R cannot: it is ALL_ONES for a column that is 1 in every usable row.
"""

from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Lanes,
    fma,
    in_lane,
    power_of_two_below,
    sqrt,
    team,
    when_staged,
    with_lane,
)
from gpu_regress.kernels.staging import negate_exponent, stage_result, write_staged

USED_ROWS, OBSERVATIONS, LOG_WEIGHTS = range(3)
COUNTS = 3
ALL_ONES = -0.0  # a sum of zeros is negative only if all are, so factors merge by adding these


def shift_at(j: int) -> int:
    return COUNTS + j * (j + 3) // 2


def entry_at(i: int, j: int) -> int:
    return COUNTS + j * (j + 3) // 2 + 1 + i


def gather(matrix: FloatMatrix, index: IntMatrix, which: int, at: int) -> Lanes:
    """`matrix[row, at]` for each lane's row, `index[which, lane]`."""
    values = 0.0
    for lane in range(LANES):
        values = with_lane(values, lane, matrix[index[which, lane], at])
    return values


def scatter(matrix: FloatMatrix, index: IntMatrix, which: int, at: int, values: Lanes) -> None:
    for lane in range(LANES):
        matrix[index[which, lane], at] = in_lane(values, lane)


@when_staged(stage_result)
def scatter_later(
    matrix: FloatMatrix, index: IntMatrix, which: int, at: int, values: Lanes
) -> None:
    """`scatter`, for a kernel that has read its last row and will write a whole row of results."""
    scatter(matrix, index, which, at, values)


@when_staged(write_staged)
def finish_scatter(matrix: FloatMatrix, index: IntMatrix, which: int) -> None:
    """Complete the calls of `scatter_later`."""
    return


def load_factor(
    factors: FloatMatrix, index: IntMatrix, which: int, terms: int, r: LaneMatrix
) -> None:
    """Load each lane's factor, with the shifts as a last row."""
    for j in team(terms + 1):
        r[terms + 1, j] = gather(factors, index, which, shift_at(j))
        for i in range(j + 1):
            r[i, j] = gather(factors, index, which, entry_at(i, j))


def store_entries(
    factors: FloatMatrix, index: IntMatrix, which: int, terms: int, r: LaneMatrix
) -> None:
    for j in team(terms + 1):
        for i in range(j + 1):
            scatter(factors, index, which, entry_at(i, j), r[i, j])


@when_staged(negate_exponent)
def per_power_of_two(power: Lanes) -> Lanes:
    """The reciprocal of a power of two, such as `normalizer` gives."""
    return 1.0 / power


def normalizer(largest: Lanes) -> Lanes:
    """The power of two that brings `largest` near 1. Scaling by it changes no digit."""
    return per_power_of_two(power_of_two_below(min(max(largest, 1e-300), 1e300)))


def constant_norm(r: LaneMatrix, constant: int) -> Lanes:
    """The weighted norm of a column of ones, which the first `constant` columns add up to."""
    largest = 0.0
    for i in range(min(constant, r.shape[0])):
        largest = max(largest, r[i, i])
    if constant <= 1:
        return largest
    scale = normalizer(largest)
    squares = 0.0
    for i in range(min(constant, r.shape[0])):
        squares = fma(r[i, i] * scale, r[i, i] * scale, squares)
    return sqrt(squares) / scale
