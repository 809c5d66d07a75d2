"""The simplex method for a regression quantile on orthonormal terms: the work for each fit.

A vertex is a fit through as many rows as it has terms: its basis. An edge frees one of them. Along
it the loss's slope rises at each breakpoint, where another row's residual changes sign, and a step
passes all those that it can while the loss still falls, as Barrodale and Roberts's method does.
The row at the last one enters the basis. The first steps free the coefficients, which start at 0.

A slight, fixed tilt of the loss leaves only one best vertex, however the rows are ordered.
"""

from typing import NamedTuple

from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    Mask,
    fma,
    in_lane,
    sqrt,
    team,
    where,
    with_lane,
)
from gpu_regress.kernels.packed import gather, scatter
from gpu_regress.kernels.rows import FIT

# `basis` has a row for each edge, which together invert the basis rows, and then these.
DIRECTION, MEMBER, MEMBER_COUNT, GRADIENT, ROW, PULL, SQUARES = range(7)
KEPT_ROWS, BASIS_ROWS = 3, 7  # only the first are needed from one step to the next
FREE, DROPPED = -1.0, -2.0  # what a MEMBER is if it is not the number of a row within its group

# The columns of `facts`. Those before NEEDED are all that a pass over the rows reads.
PHASE, PIVOT, STEP, LENGTH, LEAVING, ENTERED = range(6)
# The slope that the breakpoints must make up, and the edge that is being searched.
NEEDED, EDGE, DENSITY, STEPS = range(6, 10)
# The search: LOW has GAINED too little, FIRST is the next breakpoint, and HIGH gains THROUGH.
LOW, GAINED, FIRST, HIGH, THROUGH, PASSES = range(10, 16)
N_FACTS = 16
STARTING, ADVANCING, SEARCHING, SOLVED, STUCK = 0.0, 1.0, 2.0, 3.0, 4.0  # the phases

# What a pass finds: least values, then the gain up to the pivot, then a score for each term.
NEGATED_UNDER, OVER, NEAREST, NEGATED_FARTHEST, ENTERING, GAIN, SCORES = range(7)

# As shares of the steepest slope that a loss can have. The rounding grows with the steps taken.
TILT, SLOPE_ROUNDING = 1e-9, 1e-15
ENOUGH, AIM = 0.85, 0.95  # shares of NEEDED: a step that gains this much need not be the best
MOST_STEPS_PER_TERM = 500
WHOLE = 6755399441055744.0  # adding it rounds to a whole number


class Programme(NamedTuple):
    """The linear programmes of a batch, and room for their solutions."""

    columns: FloatMatrix  # the terms and then the response, each in a row
    frequency: Floats  # or empty
    offsets: Ints
    kept: FloatMatrix  # 1 for each term that is not dropped
    typical: FloatMatrix  # the size of a response
    n_obs: FloatMatrix
    probability: float
    coefficients: FloatMatrix  # NaN where there is no solution


def jitter(row: Lanes) -> Lanes:
    """A number within ±0.5 that is never 0, and that follows no pattern which a term could have."""
    turn = row * 0.6180339887498949
    turn -= (turn + WHOLE) - WHOLE
    turn = fma(turn * turn, 98765.4321, turn + 0.123)
    turn -= (turn + WHOLE) - WHOLE
    return where(turn == 0.0, 0.25, turn)


def entry(programme: Programme, cursor: IntMatrix, row: Lanes, j: int) -> Lanes:
    """Column j in each lane's row of its group; 0 for FREE or DROPPED."""
    value = 0.0
    for lane in range(LANES):
        at = programme.offsets[cursor[FIT, lane]] + max(int(in_lane(row, lane)), 0)
        value = with_lane(value, lane, programme.columns[j, at])
    return where(row >= 0.0, value, 0.0)


def count_of(programme: Programme, cursor: IntMatrix, row: Lanes) -> Lanes:
    count = 1.0
    for lane in range(LANES if programme.frequency.shape[0] > 0 else 0):
        at = programme.offsets[cursor[FIT, lane]] + max(int(in_lane(row, lane)), 0)
        count = with_lane(count, lane, programme.frequency[at])
    return where(row >= 0.0, count, 0.0)


def product(basis: LaneMatrix, left: int, right: int, terms: int) -> Lanes:
    total = 0.0
    for j in range(terms):
        total = fma(basis[left, j], basis[right, j], total)
    return total


def start(
    programme: Programme, cursor: IntMatrix, terms: int, basis: LaneMatrix, facts: LaneMatrix
) -> None:
    for j in team(terms):
        for k in range(terms + BASIS_ROWS):
            basis[k, j] = 1.0 if k == j else 0.0
        is_kept = gather(programme.kept, cursor, FIT, j) > 0.0
        basis[terms + MEMBER, j] = where(is_kept, FREE, DROPPED)
    for at in range(N_FACTS):
        facts[0, at] = 0.0
    facts[0, PHASE], facts[0, LEAVING], facts[0, ENTERED] = STARTING, FREE, FREE
    facts[0, DENSITY] = 0.3 / gather(programme.typical, cursor, FIT, 0)  # of the residuals, at 0


def narrow_search(facts: LaneMatrix, total: LaneMatrix) -> None:
    """From a pass at the PIVOT, choose the next one or else the STEP."""
    is_searching, needed, gain = facts[0, PHASE] == SEARCHING, facts[0, NEEDED], total[0, GAIN]
    under, over = -total[0, NEGATED_UNDER], total[0, OVER]
    reaches = gain >= needed
    lowers, raises = is_searching & reaches, is_searching & ~reaches
    facts[0, HIGH] = where(lowers, under, facts[0, HIGH])
    through = facts[0, THROUGH] = where(lowers, gain, facts[0, THROUGH])
    low = facts[0, LOW] = where(raises, max(under, 0.0), facts[0, LOW])
    gained = facts[0, GAINED] = where(raises, gain, facts[0, GAINED])
    first = where(lowers, max(facts[0, FIRST], total[0, NEAREST]), facts[0, FIRST])
    first = facts[0, FIRST] = where(raises, over, first)
    high = min(facts[0, HIGH], -total[0, NEGATED_FARTHEST])

    # The gain is nearly linear in the step. Where it is not, every other pivot halves the range.
    passes = facts[0, PASSES] = facts[0, PASSES] + where(is_searching, 1.0, 0.0)
    between = fma(high - low, (AIM * needed - gained) / (through - gained), low)
    beyond = where(gained > 0.0, low * (needed / gained), 2.0 * first)
    pivot = where(through < INFINITY, between, beyond)
    halves = (passes > 3.0) & ((0.5 * passes + WHOLE) - WHOLE == 0.5 * passes)
    pivot = where(halves | ~(pivot < high), sqrt(first) * sqrt(high), pivot)
    pivot = where((pivot >= first) & (pivot < high), pivot, first)
    facts[0, PIVOT] = where(is_searching, pivot, facts[0, PIVOT])

    is_best = ~(first < high)
    is_over = is_searching & (is_best | (gained > ENOUGH * needed))
    step = facts[0, STEP] = where(is_over, where(is_best, high, low), facts[0, STEP])
    gained = where(is_best, where(through < INFINITY, through, needed), gained)
    density = gained / step / (facts[0, LENGTH] * facts[0, LENGTH])
    facts[0, DENSITY] = where(is_over, density, facts[0, DENSITY])
    is_sound = (step > 0.0) & (step < INFINITY)
    facts[0, PHASE] = where(is_over, where(is_sound, ADVANCING, STUCK), facts[0, PHASE])


def exchange(
    programme: Programme,
    cursor: IntMatrix,
    terms: int,
    entering: Lanes,
    basis: LaneMatrix,
    facts: LaneMatrix,
) -> None:
    """Put a row in the basis, in the lanes that have one, and take it out of the GRADIENT."""
    for j in team(terms):
        basis[terms + ROW, j] = entry(programme, cursor, entering, j)
    count = count_of(programme, cursor, entering)
    score = count * (programme.probability - where(jitter(entering) < 0.0, 1.0, 0.0))
    per_move, enters = 1.0 / product(basis, terms + ROW, terms + DIRECTION, terms), entering >= 0.0
    for k in team(terms):
        basis[terms + GRADIENT, k] -= score * basis[terms + ROW, k]
        is_edge = enters & (facts[0, EDGE] == k)
        share = where(enters, product(basis, terms + ROW, k, terms) * per_move, 0.0)
        for j in range(terms):
            along = basis[terms + DIRECTION, j]
            basis[k, j] = where(is_edge, along * per_move, fma(-share, along, basis[k, j]))
        basis[terms + MEMBER, k] = where(is_edge, entering, basis[terms + MEMBER, k])
        basis[terms + MEMBER_COUNT, k] = where(is_edge, count, basis[terms + MEMBER_COUNT, k])
    facts[0, ENTERED] = where(enters, entering, facts[0, ENTERED])


def choose_edge(
    probability: float, least: Lanes, turns: Mask, terms: int, basis: LaneMatrix, facts: LaneMatrix
) -> None:
    """Search the steepest edge next, unless none falls by more than the `least` slope."""
    for k in team(terms):
        basis[terms + PULL, k] = product(basis, terms + GRADIENT, k, terms)
        basis[terms + SQUARES, k] = product(basis, k, k, terms)
    best, sign = least, 0.0
    for k in range(terms):
        member, count = basis[terms + MEMBER, k], basis[terms + MEMBER_COUNT, k]
        pull, length = basis[terms + PULL, k], sqrt(basis[terms + SQUARES, k])
        upwards, downwards = pull - count * (1.0 - probability), -pull - count * probability
        needed = max(upwards, downwards)
        slope = where(member == FREE, (least + needed) * 1e100, needed / length)
        is_best = turns & (member != DROPPED) & (slope > best)
        best, sign = where(is_best, slope, best), where(is_best, where(pull > 0, 1.0, -1.0), sign)
        facts[0, EDGE] = where(is_best, k, facts[0, EDGE])
        facts[0, LEAVING] = where(is_best, member, facts[0, LEAVING])
        facts[0, LENGTH] = where(is_best, length, facts[0, LENGTH])
        facts[0, NEEDED] = where(is_best, max(needed, least), facts[0, NEEDED])
    for j in team(terms):
        along = basis[terms + DIRECTION, j]
        for k in range(terms):
            along = where(turns & (facts[0, EDGE] == k), sign * basis[k, j], along)
        basis[terms + DIRECTION, j] = along
    guess = AIM * facts[0, NEEDED] / facts[0, DENSITY] / (facts[0, LENGTH] * facts[0, LENGTH])
    facts[0, PIVOT] = where(turns, where(guess < INFINITY, guess, 0.0), facts[0, PIVOT])
    for at in range(LOW, N_FACTS):
        opening = INFINITY if at == HIGH or at == THROUGH else 0.0
        facts[0, at] = where(turns, opening, facts[0, at])
    facts[0, PHASE] = where(turns, where(sign == 0.0, SOLVED, SEARCHING), facts[0, PHASE])


def turn(
    programme: Programme,
    cursor: IntMatrix,
    terms: int,
    turns: Mask,
    basis: LaneMatrix,
    facts: LaneMatrix,
    total: LaneMatrix,
) -> None:
    """Where the rows have advanced or started, take in the new row and choose the next edge."""
    probability = programme.probability
    steepest = min(probability, 1.0 - probability) * sqrt(gather(programme.n_obs, cursor, FIT, 0))
    for j in team(terms):
        tilt = TILT * steepest / sqrt(j + 1.1415926535897931)  # in no ratio that data could have
        basis[terms + GRADIENT, j] = where(turns, total[0, SCORES + j] - tilt, 0.0)
    has_advanced, has_row = turns & (facts[0, PHASE] == ADVANCING), total[0, ENTERING] < INFINITY
    entering = where(has_advanced & has_row, total[0, ENTERING], FREE)
    exchange(programme, cursor, terms, entering, basis, facts)
    steps = facts[0, STEPS] = facts[0, STEPS] + where(turns, 1.0 / terms, 0.0)
    choose_edge(probability, SLOPE_ROUNDING * steepest * steps, turns, terms, basis, facts)
    is_lost = (has_advanced & ~has_row) | (steps > MOST_STEPS_PER_TERM)
    facts[0, PHASE] = where(is_lost, STUCK, facts[0, PHASE])


def store_vertex(
    programme: Programme, cursor: IntMatrix, terms: int, basis: LaneMatrix, facts: LaneMatrix
) -> None:
    """Where the search has ended. Solving the basis rows again removes the edges' rounding."""
    for j in team(terms):
        basis[terms + GRADIENT, j] = 0.0  # it holds the coefficients now, and ROW their residuals
    for _ in range(3):
        for k in team(terms):
            member = basis[terms + MEMBER, k]
            residual = entry(programme, cursor, member, terms)
            basis[terms + PULL, k] = abs(residual)
            for j in range(terms):
                residual -= entry(programme, cursor, member, j) * basis[terms + GRADIENT, j]
            basis[terms + ROW, k] = residual
        for j in team(terms):
            for k in range(terms):
                basis[terms + GRADIENT, j] += basis[terms + ROW, k] * basis[k, j]
    misfit, size, is_whole = 0.0, 0.0, facts[0, PHASE] == SOLVED
    for k in range(terms):
        misfit, size = misfit + abs(basis[terms + ROW, k]), size + basis[terms + PULL, k]
        is_whole &= basis[terms + MEMBER, k] != FREE
    for j in team(terms):
        found = where(is_whole & (misfit <= 1e-9 * size), basis[terms + GRADIENT, j], NAN)
        before = gather(programme.coefficients, cursor, FIT, j)
        found = where(facts[0, PHASE] > SEARCHING, found, before)
        scatter(programme.coefficients, cursor, FIT, j, found)
