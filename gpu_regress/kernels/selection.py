"""Finding a response's order statistic by counting, which moves no rows and suits lanes and tiles.

A bracket of two of the values holds the wanted one. Each pass counts the values up to a pivot, and
the nearest value on one side of it becomes an end of the bracket, so ties go in one step. Pivots
are interpolated, leaning towards an end that stays put, by Anderson and Björck's rule. After two
that gain little, one halves the bracket's exponents or digits, so no input takes more than a few
hundred passes. Most take about 10, or 5 from a good guess.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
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
    in_step,
    kernel,
    sqrt,
    where,
)
from gpu_regress.kernels.packed import gather, scatter
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIT,
    FREQUENCY,
    ROOT_WEIGHT,
    WEIGHT_FIELDS,
    Rows,
    any_in_step,
    block_length,
    open_tiles,
    point_at_fit,
    point_at_tile,
    read_block,
)

# A bracket: its ends, the least value above it, how many are below it and how many up to its top.
LOW, HIGH, NEXT, BEFORE, THROUGH = range(5)
# The wanted rank is the whole part of POSITION, counting from 1. SLOW counts recent poor pivots.
# LEAN scales the distance to the end that stayed: positive for LOW, negative for HIGH, or else 0.
POSITION, IS_OPEN, SLOW, LEAN = range(5, 9)
# What a pass found on each side of its pivot. Tiles merge by adding COUNT, and by the least of
# each other field: those of the bracket are the same in all of them.
NEGATED_UNDER, OVER, COUNT = range(9, 12)
BRACKET_FIELDS = 12

LARGEST, SMALLEST = 1e308, 5e-324
# A pivot has gained little if it leaves these shares of the bracket and of its end's distance.
SLOW_SHARE, SLOW_APPROACH = 0.7, 0.3
STEEPEST_LEAN = 0.1  # in one pass


def tally(
    weighted: int,
    values: LaneMatrix,
    j: int,
    weights: LaneMatrix,
    k: int,
    n: int,
    pivot: Lanes,
    floor: Lanes,
) -> tuple[Lanes, Lanes, Lanes]:
    """The largest of `values[j]` up to the pivot, the least over the floor, and a count.

    That is the sum of `weights[k]` up to the pivot. NaN is skipped; all else is over a NaN floor.
    """
    under, over, count = -INFINITY, INFINITY, 0.0
    for i in range(min(n, values.shape[1])):
        value = values[j, i]
        under = max(under, where(value <= pivot, value, -INFINITY))
        over = min(over, where(value <= floor, INFINITY, value))
        count += where(value <= pivot, weights[k, i] if weighted else 1.0, 0.0)
    return under, over, count


def open_bracket(
    low: Lanes, high: Lanes, count: Lanes, probability: float, bracket: LaneMatrix
) -> None:
    bracket[0, LOW], bracket[0, HIGH], bracket[0, NEXT] = low, high, INFINITY
    bracket[0, BEFORE], bracket[0, THROUGH] = 0.0, count
    bracket[0, SLOW] = bracket[0, LEAN] = 0.0
    bracket[0, POSITION] = 1.0 + (count - 1.0) * probability


def any_open(bracket: LaneMatrix) -> bool:
    """Set IS_OPEN. A bracket is closed once HIGH is the wanted value."""
    is_open = (bracket[0, THROUGH] > bracket[0, POSITION]) & (bracket[0, LOW] < bracket[0, HIGH])
    bracket[0, IS_OPEN] = where(is_open, 1.0, 0.0)
    return any_lane(is_open)


def narrow_bracket(bracket: LaneMatrix) -> None:
    is_open, count = bracket[0, IS_OPEN] > 0.0, bracket[0, COUNT]
    held = bracket[0, THROUGH] - bracket[0, BEFORE]
    reaches = count + 1.0 > bracket[0, POSITION]
    lowers, raises = is_open & reaches, is_open & ~reaches
    middle = bracket[0, POSITION] - 0.5
    approach = (count - middle) / (where(reaches, bracket[0, THROUGH], bracket[0, BEFORE]) - middle)
    bracket[0, HIGH] = where(lowers, -bracket[0, NEGATED_UNDER], bracket[0, HIGH])
    bracket[0, NEXT] = where(lowers, bracket[0, OVER], bracket[0, NEXT])
    bracket[0, THROUGH] = where(lowers, count, bracket[0, THROUGH])
    bracket[0, LOW] = where(raises, bracket[0, OVER], bracket[0, LOW])
    bracket[0, BEFORE] = where(raises, count, bracket[0, BEFORE])
    is_slow = bracket[0, THROUGH] - bracket[0, BEFORE] > SLOW_SHARE * held
    is_slow &= approach > SLOW_APPROACH
    bracket[0, SLOW] = where(is_slow, where(bracket[0, SLOW] == 1.0, 2.0, 1.0), 0.0)
    side, lean = where(reaches, 1.0, -1.0), bracket[0, LEAN]
    bracket[0, LEAN] = where(lean * side > 0.0, lean * max(1.0 - approach, STEEPEST_LEAN), side)


def next_pivot(bracket: LaneMatrix) -> Lanes:
    """At least LOW, and less than HIGH."""
    low, high = max(bracket[0, LOW], -LARGEST), min(bracket[0, HIGH], LARGEST)
    ahead, lean = bracket[0, POSITION] - bracket[0, BEFORE], bracket[0, LEAN]
    to_low = (ahead - 0.75) * where(lean > 0.0, lean, 1.0)
    to_high = (bracket[0, THROUGH] - bracket[0, POSITION] - 0.25) * where(lean < 0.0, -lean, 1.0)
    share = to_low / (to_low + to_high)
    middle = sqrt(abs(low)) * sqrt(abs(high))
    middle = where(high > 0.0, where(low < 0.0, 0.0, middle), min(-middle, -SMALLEST))
    pivot = where(bracket[0, SLOW] == 2.0, middle, low * (1.0 - share) + high * share)
    is_inside = (pivot >= bracket[0, LOW]) & (pivot < bracket[0, HIGH])
    return where(is_inside & (ahead >= 2.0), pivot, bracket[0, LOW])


def guess_or_pivot(guess: Lanes, bracket: LaneMatrix) -> Lanes:
    is_inside = (guess >= bracket[0, LOW]) & (guess < bracket[0, HIGH])
    return where(is_inside, guess, next_pivot(bracket))


def median_size(
    weighted: int,
    sizes: LaneMatrix,
    j: int,
    weight: LaneMatrix,
    n: int,
    count: Lanes,
    largest: Lanes,
    guess: Lanes,
    bracket: LaneMatrix,
) -> Lanes:
    """The median of `sizes[j]`, which holds a whole group. A good guess finds it in one pass."""
    open_bracket(0.0, largest, count, 0.5, bracket)
    while any_open(bracket):
        pivot, guess = guess_or_pivot(guess, bracket), NAN
        under, over, found = tally(weighted, sizes, j, weight, FREQUENCY, n, pivot, pivot)
        bracket[0, NEGATED_UNDER], bracket[0, OVER], bracket[0, COUNT] = -under, over, found
        narrow_bracket(bracket)
    is_between = bracket[0, THROUGH] < bracket[0, POSITION]
    return where(is_between, 0.5 * bracket[0, HIGH] + 0.5 * bracket[0, NEXT], bracket[0, HIGH])


def _example(problem: Problem) -> Example:
    options = {"probability": 0.3, "first_pass": 0, "is_whole": 1}
    brackets, guesses = np.zeros((N_GROUPS, BRACKET_FIELDS)), problem.positive(N_GROUPS, 1)
    return problem.totals(BRACKET_FIELDS) | options | {"brackets": brackets, "guesses": guesses}


@checked_on(_example)
@in_step
@kernel
def narrow_brackets(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    probability: float,
    first_pass: int,
    is_whole: int,
    guesses: FloatMatrix,
    brackets: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    bracket: Annotated[LaneMatrix, Scratch(1, BRACKET_FIELDS)],
) -> None:
    """Go on from each fit's bracket: to the end if tiles are whole groups, and else by one pass.

    `guesses`, unless it is empty, has each fit's first pivot.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    for at in range(BRACKET_FIELDS):
        bracket[0, at] = gather(brackets, cursor, FIT, at) if first_pass > 0 else 1.0
    passes = first_pass
    while is_whole > 0 or passes == first_pass:
        pivot, floor = INFINITY, NAN
        if passes > 0:
            if passes == 1:  # the first pass finds the range and the count
                low, high = bracket[0, OVER], -bracket[0, NEGATED_UNDER]
                open_bracket(low, high, bracket[0, COUNT], probability, bracket)
            else:
                narrow_bracket(bracket)
            if not any_in_step(any_open(bracket)):
                break
            guess = gather(guesses, cursor, FIT, 0) if passes == 1 and guesses.shape[0] > 0 else NAN
            pivot = floor = guess_or_pivot(guess, bracket)
        under, over, count, done = -INFINITY, INFINITY, 0.0, 0
        while done < longest:
            n = block_length(longest, done, height)
            if LANES == 1 or longest > height or passes == first_pass:
                read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
                for i in range(min(n, height)):
                    block[terms, i] = where(weight[ROOT_WEIGHT, i] > 0.0, block[terms, i], NAN)
            most, least, more = tally(
                rows.weighted, block, terms, weight, FREQUENCY, n, pivot, floor
            )
            under, over, count = max(under, most), min(over, least), count + more
            done += height
        bracket[0, NEGATED_UNDER], bracket[0, OVER], bracket[0, COUNT] = -under, over, count
        passes += 1
    for at in range(SLOW, BRACKET_FIELDS):  # a closed one may have kept its neighbours company
        bracket[0, at] = where(bracket[0, IS_OPEN] > 0.0, bracket[0, at], 0.0)
    point_at_tile(rows, cursor, 0)
    for at in range(BRACKET_FIELDS):
        scatter(totals, cursor, FIT, at, bracket[0, at])
