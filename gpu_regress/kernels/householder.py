"""Absorbing a block of rows into a triangular factor with Householder reflectors.

`r[i, j]` is the factor, whose diagonal is never negative. `block[j, i]` holds the rows by column.
Reflector j is `(r[j, j] + norm, block[j])`, left unnormalised so that the block's column is used
as it stands.
"""

from gpu_regress.kernels.language import LANES, LaneMatrix, Lanes, fma, sqrt, team, where

# Below this, squares of rounding residue would reach the denormals and reflectors turn to NaN.
NEGLIGIBLE_SQUARES = 1e-290


def dot_across(left: LaneMatrix, j: int, right: LaneMatrix, k: int, n: int) -> Lanes:
    """The product of two blocks' columns over an even number of rows."""
    even = 0.0
    odd = 0.0
    for i in range(0, min(n, left.shape[1]), 2):
        even = fma(left[j, i], right[k, i], even)
        odd = fma(left[j, i + 1], right[k, i + 1], odd)
    return even + odd


def dot(block: LaneMatrix, j: int, k: int, n: int) -> Lanes:
    return dot_across(block, j, block, k, n)


def make_reflector(diagonal: Lanes, squares: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """From `r[j, j]` and the column's sum of squares: the new diagonal, then the reflector."""
    skip = squares <= NEGLIGIBLE_SQUARES
    norm = sqrt(fma(diagonal, diagonal, squares))
    per_norm = where(skip, 0.0, 1.0 / norm)
    per_head = where(skip, 0.0, -1.0 / (diagonal + norm))
    return where(skip, diagonal, norm), where(skip, 1.0, diagonal * per_norm), per_norm, per_head


def reflect(
    entry: Lanes, product: Lanes, cosine: Lanes, per_norm: Lanes, per_head: Lanes
) -> tuple[Lanes, Lanes]:
    """From `r[j, k]` and `dot(j, k)`: the new entry, and how much of column j to add to k."""
    reflected = fma(product, per_norm, cosine * entry)
    return reflected, (entry + reflected) * per_head


def reflect_column(
    r: LaneMatrix,
    source: LaneMatrix,
    j: int,
    target: LaneMatrix,
    k: int,
    n: int,
    cosine: Lanes,
    per_norm: Lanes,
    per_head: Lanes,
) -> None:
    """Apply the reflector in column j of one block to column k of the same block or another."""
    product = dot_across(source, j, target, k, n)
    r[j, k], step = reflect(r[j, k], product, cosine, per_norm, per_head)
    for i in range(min(n, source.shape[1])):
        target[k, i] = fma(step, source[j, i], target[k, i])


def eliminate_column(r: LaneMatrix, block: LaneMatrix, j: int, columns: int, n: int) -> None:
    """Make column j's reflector, and apply it to all the later columns."""
    diagonal, cosine, per_norm, per_head = make_reflector(r[j, j], dot(block, j, j, n))
    for later in team(columns - j - 1):
        reflect_column(r, block, j, block, j + 1 + later, n, cosine, per_norm, per_head)
    for _ in team(1):
        r[j, j] = diagonal


def absorb(r: LaneMatrix, block: LaneMatrix, terms: int, columns: int, n: int) -> None:
    """Eliminate the block's first `terms` columns, updating all up to `columns`.

    On the CPU, two reflectors are applied to four columns in each pass, which keeps the arithmetic
    units rather than the cache busy. The last pass may run over, so the block needs two spare
    columns. A GPU has the block in registers, and would only do more arithmetic.
    """
    for j in range(0, terms, 2):
        h = j + 1
        if LANES == 1 or h == terms:
            for k in range(j, min(j + 2, terms)):
                eliminate_column(r, block, k, columns, n)
            continue
        r[j, j], cos_a, norm_a, head_a = make_reflector(r[j, j], dot(block, j, j, n))
        reflect_column(r, block, j, block, h, n, cos_a, norm_a, head_a)
        r[h, h], cos_b, norm_b, head_b = make_reflector(r[h, h], dot(block, h, h, n))
        if (columns - j) % 4 == 3:
            reflect_column(r, block, j, block, columns - 1, n, cos_a, norm_a, head_a)
            reflect_column(r, block, h, block, columns - 1, n, cos_b, norm_b, head_b)
        overlap = dot(block, j, h, n) if j + 3 < columns else 0.0
        for k in range(j + 2, columns - 1, 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
            for i in range(min(n, block.shape[1])):
                a, b = block[j, i], block[h, i]
                a0, b0 = fma(a, block[k, i], a0), fma(b, block[k, i], b0)
                a1, b1 = fma(a, block[k + 1, i], a1), fma(b, block[k + 1, i], b1)
                a2, b2 = fma(a, block[k + 2, i], a2), fma(b, block[k + 2, i], b2)
                a3, b3 = fma(a, block[k + 3, i], a3), fma(b, block[k + 3, i], b3)
            r[j, k], a0 = reflect(r[j, k], a0, cos_a, norm_a, head_a)
            r[j, k + 1], a1 = reflect(r[j, k + 1], a1, cos_a, norm_a, head_a)
            r[h, k], b0 = reflect(r[h, k], fma(a0, overlap, b0), cos_b, norm_b, head_b)
            r[h, k + 1], b1 = reflect(r[h, k + 1], fma(a1, overlap, b1), cos_b, norm_b, head_b)
            if k + 2 < columns:
                r[j, k + 2], a2 = reflect(r[j, k + 2], a2, cos_a, norm_a, head_a)
                r[h, k + 2], b2 = reflect(r[h, k + 2], fma(a2, overlap, b2), cos_b, norm_b, head_b)
            if k + 3 < columns:
                r[j, k + 3], a3 = reflect(r[j, k + 3], a3, cos_a, norm_a, head_a)
                r[h, k + 3], b3 = reflect(r[h, k + 3], fma(a3, overlap, b3), cos_b, norm_b, head_b)
            for i in range(min(n, block.shape[1])):
                a, b = block[j, i], block[h, i]
                block[k, i] = fma(b0, b, fma(a0, a, block[k, i]))
                block[k + 1, i] = fma(b1, b, fma(a1, a, block[k + 1, i]))
                block[k + 2, i] = fma(b2, b, fma(a2, a, block[k + 2, i]))
                block[k + 3, i] = fma(b3, b, fma(a3, a, block[k + 3, i]))
