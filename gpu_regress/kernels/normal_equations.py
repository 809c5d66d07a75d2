"""Steps of an iterated fit by the normal equations of the shifted terms.

They take a third of Householder's arithmetic, and lose twice the digits. That does no harm on the
way to a solution, since each step corrects the rounding of the last.
"""

from gpu_regress.kernels.iteration import SHIFT
from gpu_regress.kernels.language import INFINITY, LaneMatrix, Lanes, Mask, any_lane, fma, where
from gpu_regress.kernels.rows import ROOT_WEIGHT

LEAST_PIVOT = 1e-9  # as a share of the column's squares
LEAST_SQUARES = 1e-200  # nothing is rescaled, so this keeps them far from underflow
LARGEST, CHANGE, SQUARES = range(2, 5)  # the rows of `term`, after COEFFICIENT and SHIFT
WEIGHT, SCORE = range(2)  # the rows of `per_row`


def shift_block(
    n: int,
    terms: int,
    constant: int,
    pending: Mask,
    term: LaneMatrix,
    block: LaneMatrix,
    weight: LaneMatrix,
) -> None:
    """Subtract the shifts, which pending lanes take from their first usable row."""
    for i in range(min(n, block.shape[1])):
        if not any_lane(pending):
            break
        found = pending & (weight[ROOT_WEIGHT, i] > 0.0)
        for j in range(terms):
            if j >= constant:
                term[SHIFT, j] = where(found, block[j, i], term[SHIFT, j])
        pending &= ~found
    for j in range(terms):
        shift, largest = term[SHIFT, j], term[LARGEST, j]
        for i in range(min(n, block.shape[1])):
            value = block[j, i] = where(weight[ROOT_WEIGHT, i] > 0.0, block[j, i] - shift, 0.0)
            largest = max(largest, abs(value))
        term[LARGEST, j] = largest


def add_products(
    n: int, terms: int, block: LaneMatrix, per_row: LaneMatrix, gram: LaneMatrix
) -> None:
    """Add a block to the upper triangle of X'WX, and to the scores in the column after it.

    On the CPU a pass makes five sums, since each must wait for its last term.
    """
    last = terms - 1
    for j in range(terms):
        for k in range(j, terms, 4):
            k1, k2, k3 = min(k + 1, last), min(k + 2, last), min(k + 3, last)
            score = sum0 = sum1 = sum2 = sum3 = 0.0
            for i in range(min(n, block.shape[1])):
                product = per_row[WEIGHT, i] * block[j, i]
                score = fma(per_row[SCORE, i], block[j, i], score)
                sum0, sum1 = fma(product, block[k, i], sum0), fma(product, block[k1, i], sum1)
                sum2, sum3 = fma(product, block[k2, i], sum2), fma(product, block[k3, i], sum3)
            gram[j, k] += sum0
            if k == j:
                gram[j, terms] += score
            if k + 1 < terms:
                gram[j, k + 1] += sum1
            if k + 2 < terms:
                gram[j, k + 2] += sum2
            if k + 3 < terms:
                gram[j, k + 3] += sum3


def solve_products(terms: int, gram: LaneMatrix, term: LaneMatrix) -> Lanes:
    """Find CHANGE by elimination, passing over columns of zeros. Returns how far it can move a row.

    That is infinite if the equations are too near to singular.
    """
    reach = 0.0
    for j in range(terms):
        term[SQUARES, j] = gram[j, j]
    for j in range(terms):
        is_sound = gram[j, j] > max(LEAST_PIVOT * abs(term[SQUARES, j]), LEAST_SQUARES)
        is_empty = term[LARGEST, j] == 0.0
        reach = where(is_sound | is_empty, reach, INFINITY)
        per_pivot = gram[j, j] = where(is_sound, 1.0 / gram[j, j], 0.0)
        for h in range(j + 1, terms):
            multiple = gram[j, h] * per_pivot
            for k in range(h, terms + 1):
                gram[h, k] = fma(-multiple, gram[j, k], gram[h, k])
    for back in range(terms):
        j = terms - 1 - back
        rest = gram[j, terms]
        for k in range(j + 1, terms):
            rest = fma(-gram[j, k], term[CHANGE, k], rest)
        term[CHANGE, j] = rest * gram[j, j]
        reach = fma(abs(term[CHANGE, j]), term[LARGEST, j], reach)
    return reach
