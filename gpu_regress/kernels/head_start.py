"""All of Newton's steps for a group of one tile, while its rows are in cache.

The steps solve the normal equations of the shifted columns, with no search. That is quick, and safe
as a start: each step corrects the last one's rounding, a fit that is badly conditioned or slow to
settle is given up, and what is reported comes from a last step by Householder's method.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.families import likelihood_at, mean_of, starting_predictor
from gpu_regress.kernels.iteration import COEFFICIENT, SHIFT
from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Lanes,
    Mask,
    Scratch,
    Size,
    any_lane,
    checked_on,
    fma,
    in_step,
    kernel,
    where,
)
from gpu_regress.kernels.model_codes import INVERSE, LOG, LOGIT, POISSON
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, gather, scatter, shift_at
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
LEAST_PIVOT = 1e-9  # as a share of the column's squares
LARGEST, STEP, SQUARES = range(2, 5)  # the rows of `term`, after COEFFICIENT and SHIFT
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


def settle_rows(weighted: int, n: int, terms: int, block: LaneMatrix, weight: LaneMatrix) -> Lanes:
    """Make the unusable rows harmless, and count the observations.

    PRECISION becomes a row's whole weight, and FREQUENCY its trials.
    """
    observations = 0.0
    for i in range(min(n, block.shape[1])):
        usable = weight[ROOT_WEIGHT, i] > 0.0
        prior = where(usable, weight[PRECISION, i] if weighted else 1.0, 0.0)
        repeats = where(usable, weight[FREQUENCY, i] if weighted else 1.0, 0.0)
        weight[PRECISION, i], weight[FREQUENCY, i] = prior * repeats, prior
        block[terms, i] = where(usable, block[terms, i], 1.0)
        observations += repeats
    return observations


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
    """Find STEP by elimination, passing over columns of zeros. Returns how far it can move a row.

    That is infinite if the equations are too near to singular.
    """
    reach = 0.0
    for j in range(terms):
        term[SQUARES, j] = gram[j, j]
    for j in range(terms):
        is_sound, is_empty = (
            gram[j, j] > LEAST_PIVOT * abs(term[SQUARES, j]),
            term[LARGEST, j] == 0.0,
        )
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
            rest = fma(-gram[j, k], term[STEP, k], rest)
        term[STEP, j] = rest * gram[j, j]
        reach = fma(abs(term[STEP, j]), term[LARGEST, j], reach)
    return reach


def _example(problem: Problem) -> Example:
    options = {
        "tolerance": 1e-5,
        "is_warm": 0,
        "has_extra": 1,
        "ancillary": np.zeros((N_GROUPS, 1)),
    }
    return problem.rows() | options | {"factors": np.zeros_like(problem.factors())}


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
    has_extra: int,
    ancillary: FloatMatrix,
    factors: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(2, "height")],
    term: Annotated[LaneMatrix, Scratch(5, "terms")],
    gram: Annotated[LaneMatrix, Scratch("terms", "terms + 1", upper=True, seldom_used=True)],
) -> None:
    """Leave the coefficients in a factor of zeros, as its last column, beside a unit diagonal.

    The diagonal is 0 for a column of zeros, and the count of observations is 0 for a fit that was
    given up. A fit has settled when a step can have moved no row by `tolerance`.
    If `is_warm`, the steps go on from such a factor. EXTRA is the offset.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    own = gather(ancillary, cursor, FIT, 0)
    for j in range(terms):
        term[COEFFICIENT, j] = gather(factors, cursor, FIT, entry_at(j, terms))
        term[SHIFT, j] = term[LARGEST, j] = 0.0
    observations = 0.0
    settled = given_up = False
    for step in range(MOST_STEPS):
        for j in range(terms):
            for k in range(j, terms + 1):
                gram[j, k] = 0.0
        is_first, least = step == 0 and not is_warm, INFINITY
        done = 0
        while done < longest:
            n = block_length(longest, done, height)
            if step == 0 or longest > height:
                read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
                if has_extra:
                    read_side(rows, cursor, EXTRA, done, n, weight)
                pending = (observations == 0.0) & (constant > 0)
                shift_block(n, terms, constant, pending, term, block, weight)
                counted = settle_rows(rows.weighted, n, terms, block, weight)
                observations += counted if step == 0 else 0.0
            for i in range(min(n, height)):
                per_row[SCORE, i] = weight[EXTRA, i] if has_extra else 0.0
            for j in range(0 if is_first else terms):
                coefficient = term[COEFFICIENT, j]
                for i in range(min(n, height)):
                    per_row[SCORE, i] = fma(block[j, i], coefficient, per_row[SCORE, i])
            for i in range(min(n, height) if link == INVERSE else 0):
                least = min(least, where(weight[PRECISION, i] > 0.0, per_row[SCORE, i], INFINITY))
            weigh_block(n, terms, variance, link, is_first, own, block, weight, per_row)
            add_products(n, terms, block, per_row, gram)
            done += height
        reach = solve_products(terms, gram, term)
        going = ~(settled | given_up)
        for j in range(terms):
            term[COEFFICIENT, j] += where(going, term[STEP, j], 0.0)
        if not is_first:
            settled |= going & (reach < tolerance * (least if link == INVERSE else 1.0))
        given_up |= going & ~(reach < INFINITY)
        if not any_in_step(any_lane(~(settled | given_up))):
            break
    if item * LANES >= rows.order.shape[0]:  # a spare thread must not change a factor in use
        return
    scatter(factors, cursor, FIT, OBSERVATIONS, where(settled, observations, 0.0))
    for j in range(terms):
        scatter(factors, cursor, FIT, shift_at(j), term[SHIFT, j])
        scatter(factors, cursor, FIT, entry_at(j, j), where(term[LARGEST, j] > 0.0, 1.0, 0.0))
        scatter(factors, cursor, FIT, entry_at(j, terms), where(settled, term[COEFFICIENT, j], 0.0))
