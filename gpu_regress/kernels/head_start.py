"""All of Newton's steps for a group of one tile, while its rows are in cache.

The steps solve the normal equations, with no search. A fit that is badly conditioned or slow to
settle is given up, and what is reported comes from a last step by Householder's method.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, InPlace, Problem
from gpu_regress.kernels.families import likelihood_at, mean_of, starting_predictor
from gpu_regress.kernels.householder import absorb, dot
from gpu_regress.kernels.iteration import COEFFICIENT, SHIFT
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    any_lane,
    checked_on,
    fma,
    in_step,
    kernel,
    sqrt,
    where,
)
from gpu_regress.kernels.model_codes import GAUSSIAN, INVERSE, LOG, LOGIT, POISSON
from gpu_regress.kernels.normal_equations import (
    CHANGE,
    LARGEST,
    SCORE,
    WEIGHT,
    add_products,
    shift_block,
    solve_products,
)
from gpu_regress.kernels.packed import (
    OBSERVATIONS,
    USED_ROWS,
    entry_at,
    gather,
    scatter,
    shift_at,
    store_entries,
)
from gpu_regress.kernels.reweigh import LARGEST_RESIDUAL, N_TOTALS, add_to_totals, working_terms
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    EXTRA,
    FIT,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    WEIGHT_FIELDS,
    Rows,
    any_in_step,
    block_length,
    open_tiles,
    point_at_fit,
    read_block,
    read_side,
)

MOST_STEPS = 12


def settle_rows(
    weighted: int, n: int, terms: int, block: LaneMatrix, weight: LaneMatrix
) -> tuple[Lanes, Lanes]:
    """Make the unusable rows harmless, and count the others and their observations.

    PRECISION becomes a row's whole weight, and FREQUENCY its trials.
    """
    used = observations = 0.0
    for i in range(min(n, block.shape[1])):
        usable = weight[ROOT_WEIGHT, i] > 0.0
        prior = where(usable, weight[PRECISION, i] if weighted else 1.0, 0.0)
        repeats = where(usable, weight[FREQUENCY, i] if weighted else 1.0, 0.0)
        weight[PRECISION, i], weight[FREQUENCY, i] = prior * repeats, prior
        block[terms, i] = where(usable, block[terms, i], 1.0)
        used, observations = used + where(usable, 1.0, 0.0), observations + repeats
    return used, observations


def weigh_block(
    n: int,
    terms: int,
    variance: int,
    link: int,
    is_first: bool,
    ancillary: Lanes,
    block: LaneMatrix,
    weight: LaneMatrix,
    per_row: LaneMatrix,
) -> None:
    """Replace the predictors in SCORE by the weighted scores, and set WEIGHT."""
    if link == LOGIT and not is_first:  # a loop of its own takes half the time
        for i in range(min(n, block.shape[1])):
            prior, y = weight[PRECISION, i], block[terms, i]
            mean, rest, slope = mean_of(variance, LOGIT, where(prior > 0.0, per_row[SCORE, i], 0.0))
            per_row[WEIGHT, i], per_row[SCORE, i] = (
                prior * slope,
                prior * (y * rest - (1.0 - y) * mean),
            )
        return
    for i in range(min(n, block.shape[1])):
        prior, y = weight[PRECISION, i], block[terms, i]
        eta = known = where(prior > 0.0, per_row[SCORE, i], 1.0)
        if is_first:
            eta = starting_predictor(variance, link, y, weight[FREQUENCY, i], ancillary)
        _, score, information, _ = likelihood_at(
            variance, link, 0 if is_first else 1, y, eta, ancillary
        )
        if is_first:  # the start is no multiple of the terms, so the step is from 0
            score = fma(information, eta - known, score)
        per_row[WEIGHT, i], per_row[SCORE, i] = prior * information, prior * score


def factor_block(
    n: int,
    terms: int,
    variance: int,
    link: int,
    observed: int,
    has_extra: int,
    ancillary: Lanes,
    block: LaneMatrix,
    weight: LaneMatrix,
    per_row: LaneMatrix,
    r: LaneMatrix,
    total: LaneMatrix,
) -> None:
    """Absorb the working rows at the predictors in SCORE, and add to the totals."""
    for i in range(min(n, block.shape[1])):
        prior, y = weight[PRECISION, i], block[terms, i]
        eta = where(prior > 0.0, per_row[SCORE, i], 1.0)
        deviance, residual, information, pearson = working_terms(
            variance, link, observed, LARGEST_RESIDUAL, y, eta, ancillary
        )
        add_to_totals(prior, y, information, deviance, pearson, total)
        root = per_row[WEIGHT, i] = sqrt(prior * information)
        working = eta - (weight[EXTRA, i] if has_extra else 0.0) + residual
        block[terms, i] = where(prior > 0.0, root * working, 0.0)
    for j in range(terms):
        for i in range(min(n, block.shape[1])):
            block[j, i] *= per_row[WEIGHT, i]
    absorb(r, block, terms, terms + 1, n)
    r[terms, terms] += dot(block, terms, terms, n)


def _example(problem: Problem) -> Example:
    """Far from separation and from weights of 0, which would magnify the last digit of `exp`."""
    observed = int(problem.sizes["variance"] != GAUSSIAN)
    options = {"tolerance": 1e-5, "is_warm": 0, "observed": observed, "has_extra": 1}
    zeros = {name: np.zeros_like(problem.factors()) for name in ("factors", "last_factors")}
    rows = problem.totals(N_TOTALS)
    rows["table"][-1] = InPlace(0.25 + rows["table"][-1].values / 2)
    return rows | options | zeros | {"ancillary": np.zeros((N_GROUPS, 1))}


@checked_on(_example, variance=POISSON, link=LOG)
@in_step
@kernel
def approach_maxima(
    item: int,
    rows: Rows,
    terms: Size,
    constant: Size,
    height: Size,
    variance: Size,
    link: Size,
    tolerance: float,
    is_warm: int,
    observed: int,
    has_extra: int,
    ancillary: FloatMatrix,
    factors: FloatMatrix,
    last_factors: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 3", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(2, "height")],
    term: Annotated[LaneMatrix, Scratch(5, "terms")],
    total: Annotated[LaneMatrix, Scratch(1, N_TOTALS)],
    r: Annotated[LaneMatrix, Scratch("terms + 1", "terms + 1", upper=True, seldom_used=True)],
) -> None:
    """Leave the coefficients in a factor of zeros, as its last column, beside a unit diagonal.

    The diagonal is 0 for a column of zeros. A fit has settled when a step can have moved no row by
    `tolerance`; any other gets a count of 0 observations. If `is_warm`, the steps go on from such a
    factor. Unless `last_factors` is empty, it gets the factor of the working rows at the maximum,
    and `totals` the sums that `reweigh_rows` would give. EXTRA is the offset.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    own = gather(ancillary, cursor, FIT, 0)
    for j in range(terms):
        term[COEFFICIENT, j] = gather(factors, cursor, FIT, entry_at(j, terms))
        term[SHIFT, j] = term[LARGEST, j] = 0.0
    for at in range(N_TOTALS):
        total[0, at] = 0.0
    used = observations = 0.0
    settled = given_up = False
    is_last = False
    for step in range(MOST_STEPS + 1):
        for j in range(terms + 1):
            for k in range(j, terms + 1):
                r[j, k] = 0.0
        is_first, least = step == 0 and not is_warm, INFINITY
        done = 0
        while done < longest:
            n = block_length(longest, done, height)
            if step == 0 or longest > height:
                read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
                if has_extra:
                    read_side(rows, cursor, EXTRA, done, n, weight)
                shift_block(n, terms, constant, (used == 0.0) & (constant > 0), term, block, weight)
                more_used, more_observations = settle_rows(rows.weighted, n, terms, block, weight)
                if step == 0:
                    used, observations = used + more_used, observations + more_observations
            for i in range(min(n, height)):
                per_row[SCORE, i] = weight[EXTRA, i] if has_extra else 0.0
            for j in range(0 if is_first else terms):
                coefficient = term[COEFFICIENT, j]
                for i in range(min(n, height)):
                    per_row[SCORE, i] = fma(block[j, i], coefficient, per_row[SCORE, i])
            for i in range(min(n, height) if link == INVERSE else 0):
                least = min(least, where(weight[PRECISION, i] > 0.0, per_row[SCORE, i], INFINITY))
            if is_last:
                factor_block(
                    n,
                    terms,
                    variance,
                    link,
                    observed,
                    has_extra,
                    own,
                    block,
                    weight,
                    per_row,
                    r,
                    total,
                )
            else:
                weigh_block(n, terms, variance, link, is_first, own, block, weight, per_row)
                add_products(n, terms, block, per_row, r)
            done += height
        if is_last:
            break
        reach, going = solve_products(terms, r, term), ~(settled | given_up)
        for j in range(terms):
            term[COEFFICIENT, j] += where(going, term[CHANGE, j], 0.0)
        if not is_first:
            settled |= going & (reach < tolerance * (least if link == INVERSE else 1.0))
        given_up |= going & ~(reach < INFINITY)
        is_last = step + 1 == MOST_STEPS or not any_in_step(any_lane(~(settled | given_up)))
        if is_last and last_factors.shape[0] == 0:
            break
    if item * LANES >= rows.order.shape[0]:  # a spare thread must not change a factor in use
        return
    scatter(factors, cursor, FIT, OBSERVATIONS, where(settled, observations, 0.0))
    for j in range(terms):
        scatter(factors, cursor, FIT, shift_at(j), term[SHIFT, j])
        scatter(factors, cursor, FIT, entry_at(j, j), where(term[LARGEST, j] > 0.0, 1.0, 0.0))
        scatter(factors, cursor, FIT, entry_at(j, terms), where(settled, term[COEFFICIENT, j], 0.0))
    if last_factors.shape[0] > 0:
        r[terms, terms] = sqrt(r[terms, terms])
        store_entries(last_factors, cursor, FIT, terms, r)
        scatter(last_factors, cursor, FIT, USED_ROWS, used)
        scatter(last_factors, cursor, FIT, OBSERVATIONS, observations)
        for j in range(terms):
            scatter(last_factors, cursor, FIT, shift_at(j), term[SHIFT, j])
        for at in range(N_TOTALS):
            scatter(totals, cursor, FIT, at, total[0, at])
