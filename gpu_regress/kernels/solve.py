"""From a factor to its rank, estimates and classical standard errors."""

from typing import Annotated, NamedTuple

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.householder import make_reflector, reflect
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    FloatTable,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    Mask,
    Scratch,
    Size,
    any_lane,
    checked_on,
    fma,
    in_lane,
    isnan,
    kernel,
    sqrt,
    team,
    where,
)
from gpu_regress.kernels.packed import (
    OBSERVATIONS,
    USED_ROWS,
    constant_norm,
    gather,
    load_factor,
    normalizer,
    per_power_of_two,
    scatter,
    store_entries,
)

# What can be true of a fit. The lowest bit that is set names its status.
NON_FINITE = 1
TOO_FEW_ROWS = 2
SEPARATED = 4
NOT_CONVERGED = 8
SATURATED = 16
BASELINE_ABSENT = 32
RANK_DEFICIENT = 64
EXACT_FIT = 128
NEEDS_REFINEMENT = 256
REDUCED = NON_FINITE | TOO_FEW_ROWS | RANK_DEFICIENT | EXACT_FIT  # the solved form may differ

# A column is uncertain by these shares of its shifted norm and of what the shift took away.
SPREAD_ROUNDING = 1e-13
OFFSET_ROUNDING = 1e-14
# A term that is kept in doubt ruins the other estimates, but a residual that is kept harms nothing.
# So the response gets only this share of that benefit of the doubt: about two units of rounding.
RESPONSE_SHARE = 0.04
CANCELLATION_TO_REFINE = 100.0

FIT, RESPONSE = range(2)  # the rows of `index`
# The rows of `column`. All but SCALE are in scaled units. A dropped column has no VARIANCE, and
# keeps there the limit that it fell below; the response keeps its residual norm.
SCALE, SHIFT, NORM, MARGIN, PER_DIAGONAL, COEFFICIENT, VARIANCE = range(7)
COLUMN_FACTS = 7


class Solved(NamedTuple):
    estimate: FloatMatrix
    std_error: FloatMatrix
    rank: Ints
    sigma: Floats
    flags: Ints


def scale_factor(r: LaneMatrix, columns: int, constant: int, column: LaneMatrix) -> Lanes:
    """Scale each column to about 1; return the norm of a column of ones."""
    ones = constant_norm(r, constant)
    for j in team(columns):
        shift = r[columns, j]
        largest = abs(shift) * ones
        for i in range(j + 1):
            largest = max(largest, abs(r[i, j]))
        scale = where(largest > 0.0, normalizer(largest), 1.0)
        squares = 0.0
        for i in range(j + 1):
            r[i, j] *= scale
            squares = fma(r[i, j], r[i, j], squares)
        column[SCALE, j] = scale
        column[SHIFT, j] = shift * scale
        column[NORM, j] = sqrt(squares)
    return ones


def regress_on_earlier(r: LaneMatrix, j: int, column: LaneMatrix) -> None:
    """Set the coefficients of column j on the kept columns before it."""
    for i in team(j):
        column[COEFFICIENT, i] = r[i, j]
    for back in range(j):
        k = j - 1 - back
        coefficient = column[COEFFICIENT, k] * column[PER_DIAGONAL, k]
        for i in team(k):
            column[COEFFICIENT, i] = fma(-r[i, k], coefficient, column[COEFFICIENT, i])
    for i in team(j):
        column[COEFFICIENT, i] *= column[PER_DIAGONAL, i]


def unshift_coefficients(j: int, constant: int, column: LaneMatrix) -> None:
    """Move what the shifts explain of column j into the constant terms' coefficients."""
    offset = column[SHIFT, j]
    for i in range(constant, j):
        offset = fma(-column[SHIFT, i], column[COEFFICIENT, i], offset)
    for i in range(min(constant, j)):
        column[COEFFICIENT, i] += where(
            column[PER_DIAGONAL, i] > 0.0, offset * per_power_of_two(column[SCALE, i]), 0.0
        )


def unshifted_norm(r: LaneMatrix, j: int, constant: int, column: LaneMatrix) -> Lanes:
    squares = 0.0
    for i in range(j + 1):
        entry = r[i, j]
        if i < constant:
            entry += column[SHIFT, j] * r[i, i] * per_power_of_two(column[SCALE, i])
        squares = fma(entry, entry, squares)
    return sqrt(squares)


def drop_column(r: LaneMatrix, j: int, columns: int, drop: Mask, row: LaneMatrix) -> None:
    """Empty row j in the lanes that drop it, absorbing what it says about the later columns."""
    for later in team(columns - j):
        k = j + later
        row[0, k] = where(drop, r[j, k], 0.0)
        r[j, k] = where(drop, 0.0, r[j, k])
    informative = False
    for k in range(j + 1, columns):
        informative |= row[0, k] != 0.0
    if not any_lane(informative):
        return
    for h in range(j + 1, columns):
        head = row[0, h]
        diagonal, cosine, per_norm, per_head = make_reflector(r[h, h], head * head)
        for later in team(columns - h - 1):
            k = h + 1 + later
            r[h, k], step = reflect(r[h, k], head * row[0, k], cosine, per_norm, per_head)
            row[0, k] = fma(step, head, row[0, k])
        for _ in team(1):
            r[h, h] = diagonal


def reduce_factor(
    index: IntMatrix,
    terms: int,
    constant: int,
    used_rows: Lanes,
    storage_rounding: FloatMatrix,
    noise: FloatMatrix,
    r: LaneMatrix,
    column: LaneMatrix,
    row: LaneMatrix,
) -> tuple[Lanes, Lanes]:
    """Scale a factor, drop its dependent columns and fill in `column`; return its rank and flags.

    A column is dropped when what is new in it could be rounding error: its own, or that of the
    earlier columns that explain the rest. A stricter test of the response finds an exact fit.
    `storage_rounding[response, j]` is the relative precision of a column held in fewer bits.
    `noise[fit, j]`, unless empty, is further absolute uncertainty; infinity forces the drop.
    """
    columns = terms + 1
    ones = scale_factor(r, columns, constant, column)
    rank = total = 0.0
    drop = refine = False
    for j in range(columns):
        total += column[NORM, j] + abs(column[SHIFT, j])
        regress_on_earlier(r, j, column)
        margin = SPREAD_ROUNDING * column[NORM, j] + OFFSET_ROUNDING * abs(column[SHIFT, j]) * ones
        if noise.shape[0] > 0:
            margin += gather(noise, index, FIT, j) * column[SCALE, j]
        limit, cancelled = margin, column[NORM, j]
        for i in range(j):
            limit = fma(abs(column[COEFFICIENT, i]), column[MARGIN, i], limit)
            cancelled = fma(abs(column[COEFFICIENT, i]), column[NORM, i], cancelled)
        if j == terms:
            limit *= RESPONSE_SHARE
        rounding = gather(storage_rounding, index, RESPONSE, j)
        if any_lane(rounding > 0.0):
            limit = max(limit, rounding * unshifted_norm(r, j, constant, column))
        drop = (r[j, j] <= limit) | (rank >= used_rows)
        refine |= (cancelled > CANCELLATION_TO_REFINE * r[j, j]) & (~drop | (j == terms))
        if any_lane(drop):
            drop_column(r, j, columns, drop, row)
        for _ in team(1):
            unshift_coefficients(j, constant, column)
        if j < terms:
            per_diagonal = where(drop, 0.0, 1.0 / r[j, j])
            for _ in team(1):
                column[PER_DIAGONAL, j] = per_diagonal
                column[MARGIN, j] = where(drop, 0.0, margin)
                column[VARIANCE, j] = where(drop, limit, per_diagonal * per_diagonal)
            for i in team(j):  # column j of R's inverse is (-coefficients, 1) / r[j, j]
                entry = column[COEFFICIENT, i] * per_diagonal
                column[VARIANCE, i] = fma(entry, entry, column[VARIANCE, i])
            rank += where(drop, 0.0, 1.0)
    for _ in team(1):
        column[VARIANCE, terms] = r[terms, terms]
    flags = (
        where(rank < terms, RANK_DEFICIENT, 0.0)
        + where(drop, EXACT_FIT, 0.0)
        + where(refine, NEEDS_REFINEMENT, 0.0)
    )
    return rank, where(isnan(total) | (total == INFINITY), NON_FINITE, flags)


def unscale_factor(r: LaneMatrix, terms: int, column: LaneMatrix) -> None:
    """Turn what `reduce_factor` left into the solved form, which `solve_factors` describes."""
    for j in team(terms + 1):
        if j < terms:
            r[j, j] = where(column[PER_DIAGONAL, j] > 0.0, r[j, j], -column[VARIANCE, j])
        per_scale = per_power_of_two(column[SCALE, j])
        for i in range(j + 1):
            r[i, j] *= per_scale


def final_flags(flags: Lanes, rank: Lanes, observations: Lanes, min_obs: int) -> Lanes:
    enough = flags + where(observations <= rank, SATURATED, 0.0)
    return where(flags == NON_FINITE, flags, where(observations < min_obs, TOO_FEW_ROWS, enough))


def has_failed(flags: Lanes) -> Mask:
    return (flags == NON_FINITE) | (flags == TOO_FEW_ROWS)


def store_solved(
    solved: Solved,
    index: IntMatrix,
    terms: int,
    observations: Lanes,
    rank: Lanes,
    flags: Lanes,
    column: LaneMatrix,
) -> None:
    failed, per_response = has_failed(flags), per_power_of_two(column[SCALE, terms])
    sigma = column[VARIANCE, terms] / sqrt(observations - rank)
    sigma = where(failed | (observations <= rank), NAN, sigma)
    for j in range(terms):
        unit = where(failed | (column[PER_DIAGONAL, j] == 0.0), NAN, column[SCALE, j])
        estimate = column[COEFFICIENT, j] * unit * per_response + 0.0  # never -0
        std_error = sigma * sqrt(column[VARIANCE, j]) * unit * per_response
        scatter(solved.estimate, index, FIT, j, estimate)
        scatter(solved.std_error, index, FIT, j, std_error)
    rank, sigma = where(failed, 0.0, rank), sigma * per_response
    for lane in range(LANES):
        fit = index[FIT, lane]
        solved.rank[fit] = int(in_lane(rank, lane))
        solved.sigma[fit] = in_lane(sigma, lane)
        solved.flags[fit] = int(in_lane(flags, lane))


def solve_factor(
    factors: FloatMatrix,
    index: IntMatrix,
    terms: int,
    constant: int,
    min_obs: int,
    used_rows: Lanes,
    observations: Lanes,
    storage_rounding: FloatMatrix,
    noise: FloatMatrix,
    originals: FloatMatrix,
    solved: Solved,
    r: LaneMatrix,
    column: LaneMatrix,
    row: LaneMatrix,
) -> None:
    """Solve the factor that is both in `r` and stored."""
    rank, flags = reduce_factor(
        index, terms, constant, used_rows, storage_rounding, noise, r, column, row
    )
    flags = final_flags(flags, rank, observations, min_obs)
    if any_lane((rank < terms) | (r[terms, terms] == 0.0) | has_failed(flags)):
        for lane in range(LANES):
            fit = index[FIT, lane]
            for at in team(originals.shape[1] if int(in_lane(flags, lane)) & REDUCED else 0):
                originals[fit, at] = factors[fit, at]
        unscale_factor(r, terms, column)
        store_entries(factors, index, FIT, terms, r)
    for _ in team(1):
        store_solved(solved, index, terms, observations, rank, flags, column)


def example_solved(problem: Problem, n_fits: int = N_GROUPS) -> Example:
    """Factors, the options of `reduce_factor`, and `Solved`."""
    terms = problem.terms
    return {
        "factors": problem.factors(),
        "originals": problem.factors(),
        "min_obs": 1,
        "storage_rounding": np.full((1, terms + 1), 1e-7),
        "noise": np.where(problem.random.random((N_GROUPS, terms + 1)) < 0.05, np.inf, 0),
        "estimate": problem.normal(n_fits, terms),
        "std_error": problem.normal(n_fits, terms),
        "rank": np.full(n_fits, terms),
        "sigma": problem.positive(n_fits),
        "flags": np.full(n_fits, NEEDS_REFINEMENT),
    }


@checked_on(example_solved)
@kernel
def solve_factors(
    item: int,
    factors: FloatMatrix,
    terms: Size,
    constant: Size,
    min_obs: int,
    storage_rounding: FloatTable,
    noise: FloatMatrix,
    originals: FloatMatrix,
    solved: Solved,
    index: Annotated[IntMatrix, Scratch(2, "LANES")],
    column: Annotated[LaneMatrix, Scratch(COLUMN_FACTS, "terms + 1", scope="team")],
    row: Annotated[LaneMatrix, Scratch(1, "terms + 1", scope="team")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1", scope="team", upper=True)],
) -> None:
    """Solve each fit, and reduce its factor to the terms that are kept.

    A dropped term's row becomes zero, except that its diagonal holds minus the noise level at
    which it was dropped. An exact fit's last entry becomes zero. The true factor of a fit with
    any of the flags REDUCED is first copied to its row of `originals`, unless that has no columns.
    """
    n_responses = storage_rounding.shape[0]
    for lane in range(LANES):
        index[FIT, lane] = min(item * LANES + lane, factors.shape[0] - 1)
        index[RESPONSE, lane] = index[FIT, lane] % n_responses if n_responses > 1 else 0
    load_factor(factors, index, FIT, terms, r)
    used_rows = gather(factors, index, FIT, USED_ROWS)
    observations = gather(factors, index, FIT, OBSERVATIONS)
    solve_factor(
        factors,
        index,
        terms,
        constant,
        min_obs,
        used_rows,
        observations,
        storage_rounding,
        noise,
        originals,
        solved,
        r,
        column,
        row,
    )
