"""From a candidate's sums to its estimate for each response, or to a doubt about their digits."""

from typing import Annotated, NamedTuple

import numpy as np

from gpu_regress.kernels.candidate_sums import (
    MISSING,
    PRODUCTS,
    SHIFT,
    SIZES,
    SQUARES,
    clear_lost,
)
from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    LANES,
    NAN,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    any_lane,
    checked_on,
    fma,
    kernel,
    sqrt,
    where,
)
from gpu_regress.kernels.packed import gather, scatter
from gpu_regress.kernels.solve import EXACT_FIT, RANK_DEFICIENT, TOO_FEW_ROWS

DOUBTFUL = -1  # in place of flags: the pair must be fitted from its rows
# The least share of a sum of squares that may be left after the subtractions.
CANDIDATE_LEFT, RESIDUAL_LEFT = 1e-3, 1e-4
# The columns of `facts`: the usable rows, their mean, the sum of squares about it, the part of that
# which the covariates leave, and a bound on how far the missing rows inflate any variance.
# NEW is 0 where there is nothing to estimate, and NaN where that is in doubt.
COUNT, MEAN, SPREAD, NEW, GROWTH = range(5)
FACTS = 5
# The columns of `responses`: the residuals' length, and the share of its square that is rounding.
LENGTH, NOISE = range(2)
CANDIDATE, SLOT = range(2)  # the rows of `index`


class Estimates(NamedTuple):
    """A row for each candidate. All but `facts` have a column for each response."""

    facts: FloatMatrix
    estimate: FloatMatrix
    std_error: FloatMatrix
    flags: FloatMatrix


def fold_tiles(
    sums: FloatMatrix,
    gaps: FloatMatrix,
    n_candidates: int,
    terms: int,
    columns: int,
    index: IntMatrix,
    total: LaneMatrix,
    lost: LaneMatrix,
) -> tuple[Lanes, Lanes, Lanes]:
    """Fill in `total` and `lost`; return the missing rows, the squares and the sum of sizes."""
    missing = squares = sizes = 0.0
    for j in range(columns):
        total[0, j] = 0.0
    clear_lost(lost, terms, columns)
    for tile in range(sums.shape[0] // n_candidates):
        for lane in range(LANES):
            index[SLOT, lane] = tile * n_candidates + index[CANDIDATE, lane]
        more = gather(sums, index, SLOT, MISSING)
        missing += more
        squares += gather(sums, index, SLOT, SQUARES)
        sizes += gather(sums, index, SLOT, SIZES)
        for j in range(columns):
            total[0, j] += gather(sums, index, SLOT, PRODUCTS + j)
        if any_lane(more > 0.0):
            for j in range(terms + 1):
                for k in range(j, columns):
                    lost[j, k] += where(more > 0.0, gather(gaps, index, SLOT, j * columns + k), 0.0)
    return missing, squares, sizes


def remove_lost_rows(terms: int, columns: int, total: LaneMatrix, lost: LaneMatrix) -> None:
    """Change to a basis that is orthonormal on the rows that remain.

    Their products are I - B for the lost products B. Its Cholesky factor U replaces B, but with the
    diagonal inverted and the rest negated; U⁻ᵀ is applied to the other products with the basis.
    """
    for j in range(terms):
        per_diagonal = lost[j, j] = 1.0 / sqrt(1.0 - lost[j, j])
        total[0, j] *= per_diagonal
        for k in range(j + 1, columns):
            lost[j, k] *= per_diagonal
        for later in range(j + 1, terms):
            entry = lost[j, later]
            total[0, later] = fma(entry, total[0, j], total[0, later])
            for k in range(later, columns):
                lost[later, k] = fma(entry, lost[j, k], lost[later, k])


def lost_norm(terms: int, lost: LaneMatrix) -> Lanes:
    """Frobenius', which no eigenvalue of B exceeds."""
    squares = 0.0
    for j in range(terms):
        for k in range(j, terms):
            squares = fma(lost[j, k] * (1.0 if j == k else 2.0), lost[j, k], squares)
    return sqrt(squares)


def inverse_trace(terms: int, lost: LaneMatrix, column: LaneMatrix) -> Lanes:
    """That of I - B, from what `remove_lost_rows` left."""
    trace = 0.0
    for k in range(terms):
        for back in range(k + 1):
            j = k - back
            rest = 1.0 if j == k else 0.0
            for later in range(j + 1, k + 1):
                rest = fma(lost[j, later], column[0, later], rest)
            column[0, j] = rest * lost[j, j]
            trace = fma(column[0, j], column[0, j], trace)
    return trace


def _example(problem: Problem) -> Example:
    terms, width = problem.terms, problem.sizes["width"]
    sums = problem.positive(2 * N_GROUPS, PRODUCTS + terms + width) / 8
    sums[:, MISSING], sums[:, SQUARES] = np.arange(2 * N_GROUPS) % 5 // 4, 1 + terms
    sums[3::N_GROUPS, SIZES] = 0.0
    return {
        "sums": sums,
        "gaps": problem.positive(2 * N_GROUPS, (terms + 1) * (terms + width)) / (4 * terms) ** 2,
        "responses": problem.positive(width + 1, 2) * [1.0, 1e-9],
        "first_response": 1,
        "n_rows": 500,
        "ones_entry": 500**-0.5,
        "rounding": 1e-9,
        "facts": np.zeros((N_GROUPS, FACTS)),
        **{name: np.zeros((N_GROUPS, width)) for name in ("estimate", "std_error", "flags")},
    }


@checked_on(_example)
@kernel
def solve_candidates(
    item: int,
    sums: FloatMatrix,
    gaps: FloatMatrix,
    responses: FloatMatrix,
    terms: Size,
    width: Size,
    first_response: int,
    n_rows: int,
    ones_entry: float,
    rounding: float,
    found: Estimates,
    index: Annotated[IntMatrix, Scratch(2, "LANES")],
    total: Annotated[LaneMatrix, Scratch(1, "terms + width + 1")],
    column: Annotated[LaneMatrix, Scratch(1, "terms + 1")],
    lost: Annotated[LaneMatrix, Scratch("terms + 1", "terms + width + 1")],
) -> None:
    """Solve what `sum_candidates` left.

    `ones_entry` is each entry of the first vector of the basis, or 0 if there is no intercept.
    A candidate is in doubt if what is new in it is under `rounding` of its unshifted norm.
    """
    n_candidates, columns = found.facts.shape[0], terms + width
    for lane in range(LANES):
        index[CANDIDATE, lane] = min(item * LANES + lane, n_candidates - 1)
    missing, squares, sizes = fold_tiles(
        sums, gaps, n_candidates, terms, columns, index, total, lost
    )
    shift, count = gather(sums, index, CANDIDATE, SHIFT), n_rows - missing
    offset, growth, has_gaps = 0.0, 1.0, any_lane(missing > 0.0)
    if ones_entry != 0.0:
        offset = total[0, 0] / (ones_entry * count)
    if has_gaps:
        norm = lost_norm(terms, lost)
        remove_lost_rows(terms, columns, total, lost)
        growth = inverse_trace(terms, lost, column) - terms + 1.0
        growth = where(norm < 0.99, min(growth, 1.0 / (1.0 - norm)), growth)
    new, df = squares, count - (terms + 1)
    for j in range(terms):
        new = fma(-total[0, j], total[0, j], new)
    precise = new / (growth * squares)  # the share of the digits that the subtractions leave
    sound = (precise > CANDIDATE_LEFT) & (df > 0.0) & (sizes > 1e-100) & (sizes < 1e100)
    sound &= new > rounding * rounding * fma(count * shift, shift, squares)
    empty, constant = count == 0.0, (sizes == 0.0) & (df >= 0.0) & (abs(shift) < 1e300)
    scatter(found.facts, index, CANDIDATE, COUNT, count)
    scatter(found.facts, index, CANDIDATE, MEAN, where(sound, shift + offset, 0.0))
    scatter(found.facts, index, CANDIDATE, SPREAD, squares - count * offset * offset)
    scatter(
        found.facts, index, CANDIDATE, NEW, where(empty | constant, 0.0, where(sound, new, NAN))
    )
    scatter(found.facts, index, CANDIDATE, GROWTH, growth)
    unsolved = where(empty, TOO_FEW_ROWS, where(constant, RANK_DEFICIENT, DOUBTFUL))
    per_new = 1.0 / new
    for k in range(width):
        length, noise = responses[first_response + k, LENGTH], responses[first_response + k, NOISE]
        product, left = total[0, terms + k], 1.0 - lost[terms, terms + k]
        if has_gaps:
            for j in range(terms):
                product = fma(total[0, j], lost[j, terms + k], product)
                left = fma(-lost[j, terms + k], lost[j, terms + k], left)
        slope = product * per_new
        left = fma(-slope, product, left)
        solved = sound & (left * precise > RESIDUAL_LEFT) & (left > noise)
        std_error = sqrt(left * per_new / df) * length
        scatter(found.estimate, index, CANDIDATE, k, where(solved, slope * length + 0.0, NAN))
        scatter(found.std_error, index, CANDIDATE, k, where(solved, std_error, NAN))
        flags = where(solved, 0.0 if length > 0.0 else 1.0 * EXACT_FIT, unsolved)
        scatter(found.flags, index, CANDIDATE, k, flags)
