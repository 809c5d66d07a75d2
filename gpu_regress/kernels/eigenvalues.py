"""Eigenvalues of small symmetric matrices, by Jacobi's rotations.

LAPACK's are accurate only relative to the largest. These keep their digits when the rows have
very different scales, as those of a covariance have when its terms are in different units.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    FloatMatrix,
    Scratch,
    Size,
    checked_on,
    fma,
    kernel,
    sqrt,
    team,
)

MOST_SWEEPS = 50  # about ten suffice
NEGLIGIBLE = 1e-16  # of a correlation


def rotate(matrix: FloatMatrix, vectors: FloatMatrix, terms: int, p: int, q: int) -> None:
    """Make entry (p, q) zero."""
    first, second, across = matrix[p, p], matrix[q, q], matrix[p, q]
    cotangent = (second - first) / (2.0 * across)  # of twice the angle
    tangent = 1.0 / (abs(cotangent) + sqrt(fma(cotangent, cotangent, 1.0)))
    tangent = tangent if cotangent >= 0.0 else -tangent
    cosine = 1.0 / sqrt(fma(tangent, tangent, 1.0))
    sine = tangent * cosine
    for i in team(terms):
        left, right = vectors[p, i], vectors[q, i]
        vectors[p, i], vectors[q, i] = cosine * left - sine * right, sine * left + cosine * right
        if i == p:
            matrix[p, p], matrix[q, q] = first - tangent * across, second + tangent * across
            matrix[p, q] = matrix[q, p] = 0.0
        elif i != q:
            left, right = matrix[p, i], matrix[q, i]
            matrix[p, i] = matrix[i, p] = cosine * left - sine * right
            matrix[q, i] = matrix[i, q] = sine * left + cosine * right


def _example(problem: Problem) -> Example:
    """Large matrices have few entries off the diagonal, or checking them would take long."""
    terms = problem.terms
    dense = problem.normal(N_GROUPS, terms, terms)
    block = np.arange(terms) // 6
    symmetric = (dense + dense.transpose(0, 2, 1)) * (block[:, None] == block)
    return {"matrices": symmetric.reshape(N_GROUPS, -1)}


@checked_on(_example)
@kernel
def root_positive_parts(
    item: int,
    terms: Size,
    matrices: FloatMatrix,
    matrix: Annotated[FloatMatrix, Scratch("terms", "terms", scope="team")],
    vectors: Annotated[FloatMatrix, Scratch("terms", "terms", scope="team")],
) -> None:
    """Replace a matrix, kept row by row, by an L for which L L' has its eigenvalues above 0."""
    for i in team(terms):
        for j in range(terms):
            matrix[i, j] = matrices[item, min(i, j) * terms + max(i, j)]
            vectors[i, j] = 1.0 if i == j else 0.0
    sweeps, has_moved = 0, True
    while has_moved and sweeps < MOST_SWEEPS:
        sweeps, has_moved = sweeps + 1, False
        for p in range(terms):
            for q in range(p + 1, terms):
                size = sqrt(abs(matrix[p, p])) * sqrt(abs(matrix[q, q]))
                if abs(matrix[p, q]) > NEGLIGIBLE * size:
                    rotate(matrix, vectors, terms, p, q)
                    has_moved = True
    for i in team(terms):
        for j in range(terms):
            matrices[item, i * terms + j] = vectors[j, i] * sqrt(max(matrix[j, j], 0.0))
