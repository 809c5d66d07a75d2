"""A generalised linear model's step: move the linear predictor, and weigh the rows."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.families import (
    boundary_side,
    likelihood_at,
    starting_predictor,
)
from gpu_regress.kernels.iteration import (
    SHARE,
    add_terms,
    load_coefficients,
    load_step,
    store_trial,
)
from gpu_regress.kernels.language import (
    INFINITY,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    checked_on,
    fma,
    in_step,
    kernel,
    where,
)
from gpu_regress.kernels.model_codes import BINOMIAL, CLOGLOG, GAMMA, INVERSE, PROBIT
from gpu_regress.kernels.packed import gather, scatter, shift_at
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    EXTRA,
    FIT,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    point_at_tile,
    read_block,
    read_side,
)

# The columns of `totals`. The first are negated maxima over the rows, of the step's size relative
# to the predictor; of its progress towards a boundary that a row's response lies on; of its
# movement in any other way; and of that progress as a share of the working residual.
MOVED, TOWARDS, OTHERWISE, COVERED = range(4)
N_MAXIMA = 4  # the rest are sums
DEVIANCE_SUM, PEARSON_SUM, WEIGHT_SUM, RESPONSE_SUM, INFORMATION_SUM = range(4, 9)
INSIDE_SUM = 9  # of the weights of the responses between 0 and 1
N_TOTALS = 10

# Where the trial predictor is: near each response, part of the way to the factor's fit, or at it.
START, STEP, JUMP = range(3)

LARGEST_RESIDUAL = 1e13  # of the working data that errors come from
# A row's step away from its boundary is ignored if, after STEPS_AHEAD more, the predictor would
# still be so deep that the mean is within 1e-20 of that boundary.
DEEP, DEEP_PROBIT, HIGH_CLOGLOG, STEPS_AHEAD = 46.0, 9.3, 3.83, 20.0


def working_terms(
    variance: int, link: int, observed: int, largest: float, y: Lanes, eta: Lanes, ancillary: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """A row's deviance, working residual and weight, and Pearson residual².

    Where the working residual would be beyond `largest`, the weight is raised instead.
    """
    deviance, score, weight, pearson = likelihood_at(variance, link, observed, y, eta, ancillary)
    if link != INVERSE:
        weight = max(weight, abs(score) * (1.0 / largest))
    return deviance, score / weight, weight, pearson


def add_to_totals(
    counted: Lanes, y: Lanes, information: Lanes, deviance: Lanes, pearson: Lanes, total: LaneMatrix
) -> None:
    """`counted` is a row's prior weight times its frequency, or 0 if it is unusable."""
    total[0, WEIGHT_SUM] += counted
    total[0, RESPONSE_SUM] += counted * y
    total[0, INSIDE_SUM] += where((y > 0.0) & (y < 1.0), counted, 0.0)
    total[0, INFORMATION_SUM] += counted * information
    total[0, DEVIANCE_SUM] += counted * deviance
    total[0, PEARSON_SUM] += counted * pearson


def note_step(
    variance: int, link: int, y: Lanes, eta: Lanes, step: Lanes, residual: Lanes, total: LaneMatrix
) -> None:
    size = abs(eta) if link == INVERSE else 1.0 + abs(eta)
    total[0, MOVED] = min(total[0, MOVED], -abs(step) / size)
    if variance != GAMMA:
        side = boundary_side(variance, y)
        total[0, TOWARDS] = min(total[0, TOWARDS], -side * step)
        depth = side * fma(STEPS_AHEAD, step, eta)
        deep = where((side > 0.0) & (link == CLOGLOG), HIGH_CLOGLOG, DEEP)
        back = where(depth > (DEEP_PROBIT if link == PROBIT else deep), 0.0, side * step)
        total[0, OTHERWISE] = min(total[0, OTHERWISE], where(side == 0.0, -abs(step), back))
        total[0, COVERED] = min(total[0, COVERED], where(side == 0.0, 0.0, -step / residual))


def _example(problem: Problem) -> Example:
    group, options = np.arange(N_GROUPS), {"move": STEP, "observed": 1, "has_extra": 1}
    course = np.stack([group % 2, 1 / (1 + group % 3)], axis=1)
    state = {"course": course, "work": problem.positive(5, problem.n_rows)}
    return (
        problem.totals(N_TOTALS)
        | options
        | state
        | {"largest_residual": 9.0, "ancillary": problem.positive(N_GROUPS, 1)}
    )


@checked_on(_example, variance=BINOMIAL, link=PROBIT)
@in_step
@kernel
def reweigh_rows(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    variance: Size,
    link: Size,
    move: int,
    observed: int,
    largest_residual: float,
    has_extra: int,
    factors: FloatMatrix,
    ancillary: FloatMatrix,
    course: FloatMatrix,
    work: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(3, "height")],
    term: Annotated[LaneMatrix, Scratch(2, "terms")],
    total: Annotated[LaneMatrix, Scratch(1, N_TOTALS)],
) -> None:
    """Write the trial predictor that `move` names, and the working data there.

    EXTRA is the offset. An unusable row gets a working weight of 0.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    load_coefficients(factors, cursor, terms, term)
    base, share = gather(factors, cursor, FIT, shift_at(terms)), gather(course, cursor, FIT, SHARE)
    own = gather(ancillary, cursor, FIT, 0)
    for at in range(N_TOTALS):
        total[0, at] = 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        if has_extra:
            read_side(rows, cursor, EXTRA, done, n, weight)
        for i in range(min(n, height)):
            per_row[1, i] = base + (weight[EXTRA, i] if has_extra else 0.0)
        if move == STEP:
            load_step(course, work, cursor, done, n, terms, term, block, per_row)
        elif move == JUMP:
            add_terms(n, terms, term, block, per_row)

        for i in range(min(n, height)):
            usable, y = weight[ROOT_WEIGHT, i] > 0.0, block[terms, i]
            offset = weight[EXTRA, i] if has_extra else 0.0
            prior = weight[PRECISION, i] if rows.weighted else 1.0
            repeats = weight[FREQUENCY, i] if rows.weighted else 1.0
            y, eta, step = where(usable, y, 1.0), per_row[1, i], 0.0
            if move == START:
                eta = starting_predictor(variance, link, y, prior, own)
            elif move == STEP:
                step = where(usable, eta - per_row[0, i], 0.0)
                eta = where(share < 1.0, fma(share, step, per_row[0, i]), eta)
            eta = where(usable, eta, 1.0)
            deviance, residual, information, pearson = working_terms(
                variance, link, observed, largest_residual, y, eta, own
            )
            if move == STEP:
                note_step(variance, link, y, eta, step, residual, total)
            counted = where(usable, prior * repeats, 0.0)
            add_to_totals(counted, y, information, deviance, pearson, total)
            # A row that cannot be weighed must fail its fit, not pass for a missing one.
            working = eta - offset + residual
            sound = (abs(working) < INFINITY) & (information > 0.0)
            per_row[0, i] = eta
            per_row[1, i] = where(usable, where(sound, prior * information, 1.0), 0.0)
            per_row[2, i] = where(sound, working, INFINITY)
        store_trial(course, work, cursor, done, per_row)
        done += height
    point_at_tile(rows, cursor, 0)
    for at in range(N_TOTALS):
        scatter(totals, cursor, FIT, at, total[0, at])
