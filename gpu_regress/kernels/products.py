"""Products of each fit's small matrices, with an item for each row. Stacks are kept row by row."""

import numpy as np

from gpu_regress.kernels.examples import Example, Problem
from gpu_regress.kernels.language import NAN, FloatMatrix, Floats, checked_on, fma, kernel, sqrt
from gpu_regress.kernels.packed import normalizer

# A robust variance is rounding below these shares of its parts' size, and of the classical one.
CANCELLED, UNMEASURABLE = 1e-14, 1e-26


def _example(problem: Problem) -> Example:
    terms, n_rows = problem.terms, (len(problem.edges) - 1) * problem.terms
    return {
        **{name: problem.random.normal(size=(n_rows, terms)) for name in ("left", "inverse")},
        **{name: problem.random.random((n_rows, terms)) for name in ("right", "meat", "product")},
        **{name: np.zeros(n_rows) for name in ("norms", "ratios")},
        "height": terms,
        "problems": n_rows,
    }


def row_scale(matrix: FloatMatrix, row: int) -> float:
    largest = 0.0
    for j in range(matrix.shape[1]):
        largest = max(largest, abs(matrix[row, j]))
    return normalizer(largest)


@checked_on(_example)
@kernel
def measure_rows(row: int, left: FloatMatrix, norms: Floats) -> None:
    scale, squares = row_scale(left, row), 0.0
    for j in range(left.shape[1]):
        squares = fma(left[row, j] * scale, left[row, j] * scale, squares)
    norms[row] = sqrt(squares) / scale


@checked_on(_example)
@kernel
def multiply_matrices(
    row: int, left: FloatMatrix, right: FloatMatrix, height: int, product: FloatMatrix
) -> None:
    """A stack that is shorter than the product's is one matrix, for every fit."""
    depth = left.shape[1]
    own = row if left.shape[0] > height else row % height
    first = row // height * depth if right.shape[0] > depth else 0
    for k in range(product.shape[1]):
        product[row, k] = 0.0
    for j in range(depth):
        entry = left[own, j]
        for k in range(product.shape[1]):
            product[row, k] = fma(entry, right[first + j, k], product[row, k])


@checked_on(_example)
@kernel
def compare_variances(row: int, inverse: FloatMatrix, meat: FloatMatrix, ratios: Floats) -> None:
    """The root of t'Mt / t't for a row t of T, or NaN where all but rounding has cancelled."""
    terms, scale = inverse.shape[1], row_scale(inverse, row)
    first = row // terms * terms
    squares = variance = size = 0.0
    for j in range(terms):
        entry, product = inverse[row, j] * scale, 0.0
        for k in range(terms):
            product = fma(meat[first + j, k], inverse[row, k] * scale, product)
        squares = fma(entry, entry, squares)
        variance = fma(entry, product, variance)
        size = fma(abs(entry), sqrt(abs(meat[first + j, j])), size)
    is_real = variance > CANCELLED * size * size + UNMEASURABLE * squares
    ratios[row] = sqrt(variance / squares) if is_real else NAN
