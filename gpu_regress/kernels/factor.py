"""From a tile of rows to its triangular factor.

When the first `constant` terms add up to 1 (an intercept, or a full set of dummies), the tile's
first usable row is subtracted from every later column, so that an offset costs no digits.
"""

from typing import Annotated

from gpu_regress.kernels.examples import Example, Problem
from gpu_regress.kernels.householder import absorb, dot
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
    log,
    sqrt,
    when_staged,
    where,
)
from gpu_regress.kernels.narrow import NARROW_COLUMNS, absorb_narrow, find_later_block, note_sizes
from gpu_regress.kernels.packed import (
    ALL_ONES,
    LOG_WEIGHTS,
    OBSERVATIONS,
    USED_ROWS,
    entry_at,
    finish_scatter,
    normalizer,
    per_power_of_two,
    scatter_later,
    shift_at,
)
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIT,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    WEIGHT_FIELDS,
    Rows,
    any_in_step,
    block_length,
    open_tiles,
    point_at_tile,
    read_block,
)
from gpu_regress.kernels.staging import larger_exponent

# The rows of `state`, which has a column for each of the block's and a last one for the weights.
SHIFT, SCALE, LARGEST = range(3)
ATTEMPTS = 5  # one to find the range, and up to three shifts after the first
SAFE_RANGE = 1e30  # squares of a value times a root weight stay far from overflow and underflow
OUTLYING_SHARE = 64.0 / 65.0
MOSTLY_ROUNDING = 1e-12  # of the shift before: a new one that is smaller starts again from 0


def out_of_range(largest: Lanes) -> Mask:
    unsafe = (largest > SAFE_RANGE) | (largest < 1.0 / SAFE_RANGE)
    return unsafe & (largest > 0.0) & (largest < INFINITY)


def shift_correction(r: LaneMatrix, j: int, terms: int, constant: int) -> Lanes:
    """The mean of shifted column j where it dwarfs the spread, as after an outlying first row."""
    along = ones = 0.0
    squares = r[terms, j] if j >= terms else 0.0
    for i in range(min(j + 1, terms)):
        squares = fma(r[i, j], r[i, j], squares)
        if i < constant:
            along = fma(r[i, i], r[i, j], along)
            ones = fma(r[i, i], r[i, i], ones)
    outlying = along * along > OUTLYING_SHARE * squares * ones
    return where(outlying, along / ones, 0.0) if any_lane(outlying) else 0.0


def take_first_row(
    block: LaneMatrix,
    weight: LaneMatrix,
    n: int,
    constant: int,
    first: int,
    last: int,
    pending: Mask,
    state: LaneMatrix,
) -> None:
    """Set the shifts of some columns, in each pending lane, to the first usable row."""
    for i in range(min(n, block.shape[1])):
        if not any_lane(pending):
            break
        found = pending & (weight[ROOT_WEIGHT, i] > 0.0)
        for j in range(first, last):
            if j >= constant:
                state[SHIFT, j] = where(found, block[j, i], state[SHIFT, j])
        pending &= ~found


@when_staged(larger_exponent)
def larger_size(largest: Lanes, value: Lanes) -> Lanes:
    return max(largest, abs(value))


def shift_and_weigh(
    weighted: int,
    block: LaneMatrix,
    weight: LaneMatrix,
    n: int,
    constant: int,
    first: int,
    last: int,
    state: LaneMatrix,
) -> None:
    """Turn some columns' raw values into what is factored, noting how large each column gets."""
    for j in range(first, last):
        scale, largest = state[SCALE, j], state[LARGEST, j]
        offset = -state[SHIFT, j] * scale
        for i in range(min(n, block.shape[1])):
            root = weight[ROOT_WEIGHT, i]
            value = block[j, i]
            if j >= constant:  # the others are 0 or 1
                largest = larger_size(largest, where(root > 0.0, value, 0.0))
                value = fma(value, scale, offset)
            block[j, i] = where(root > 0.0, value * root if weighted else value, 0.0)
        state[LARGEST, j] = largest


def note_ones(
    block: LaneMatrix, weight: LaneMatrix, n: int, first: int, last: int, state: LaneMatrix
) -> None:
    """Take the mark ALL_ONES from any of some weighed, unshifted columns that has another value."""
    for j in range(first, last):
        ones = others = state[LARGEST, j] <= 1.0
        if any_lane(ones):
            for i in range(min(n, block.shape[1])):  # two in turn, as each waits for itself
                ones, others = others, ones & (block[j, i] == weight[ROOT_WEIGHT, i])
        state[SHIFT, j] = where(ones & others, state[SHIFT, j], 0.0)


def count_rows(
    weighted: int, weight: LaneMatrix, n: int, columns: int, state: LaneMatrix
) -> tuple[Lanes, Lanes, Lanes]:
    """A block's usable rows, observations and sum of log weights. Also scales the weights."""
    used = observations = log_weights = 0.0
    if not weighted:
        for i in range(0, min(n, weight.shape[1]), 2):
            used += weight[ROOT_WEIGHT, i] + weight[ROOT_WEIGHT, i + 1]
        return used, used, log_weights
    for i in range(min(n, weight.shape[1])):
        root = weight[ROOT_WEIGHT, i]
        frequency = where(root > 0.0, weight[FREQUENCY, i], 0.0)
        used += where(root > 0.0, 1.0, 0.0)
        observations += frequency
        log_weights = fma(frequency, log(where(root > 0.0, weight[PRECISION, i], 1.0)), log_weights)
        state[LARGEST, columns] = max(state[LARGEST, columns], root)
        weight[ROOT_WEIGHT, i] = root * state[SCALE, columns]
    return used, observations, log_weights


def plan_retry(
    r: LaneMatrix, terms: int, constant: int, columns: int, attempt: int, state: LaneMatrix
) -> bool:
    """Rescale the lanes that left the safe range and reshift those that began at an outlier."""
    rescaled = False
    if attempt == 0:
        for j in range(columns + 1):
            unsafe = out_of_range(state[LARGEST, j])
            if any_lane(unsafe):
                state[SCALE, j] = where(unsafe, normalizer(state[LARGEST, j]), 1.0)
                rescaled |= unsafe
    retry = rescaled
    for j in range(columns):
        if 0 < constant <= j:
            correction = where(rescaled, 0.0, shift_correction(r, j, terms, constant))
            if any_lane(correction != 0.0):
                before = state[SHIFT, j]
                shift = before + correction * per_power_of_two(state[SCALE, j])
                state[SHIFT, j] = where(abs(shift) < MOSTLY_ROUNDING * abs(before), 0.0, shift)
                retry |= correction != 0.0
    return any_lane(retry)


def unscale_column(r: LaneMatrix, state: LaneMatrix, terms: int, columns: int, source: int) -> None:
    """Give a term's or a response's column of `r` the entries that are stored."""
    per_scale = per_power_of_two(state[SCALE, source])
    per_weight = per_power_of_two(state[SCALE, columns])
    for i in range(min(source, terms) + 1):
        entry = r[i, source] if i < terms else sqrt(r[terms, source])
        r[i, source] = entry * per_scale * per_weight


def store_column(
    factors: FloatMatrix,
    cursor: IntMatrix,
    r: LaneMatrix,
    state: LaneMatrix,
    terms: int,
    source: int,
) -> None:
    """Write a term's or a response's column of `r` to the factors at FIT."""
    j = min(source, terms)
    scatter_later(factors, cursor, FIT, shift_at(j), state[SHIFT, source])
    for i in range(j + 1):
        scatter_later(factors, cursor, FIT, entry_at(i, j), r[i, source])


def factor_tile(
    item: int,
    rows: Rows,
    terms: int,
    constant: int,
    width: int,
    height: int,
    factors: FloatMatrix,
    cursor: IntMatrix,
    r: LaneMatrix,
    block: LaneMatrix,
    weight: LaneMatrix,
    state: LaneMatrix,
) -> tuple[Lanes, Lanes]:
    """Store the factors, and leave them in `r`. Returns the usable rows and the observations."""
    columns = terms + width
    longest = open_tiles(item, rows, cursor)
    for j in range(columns + 1):
        state[SHIFT, j] = ALL_ONES if constant == 0 and j < terms else 0.0
        state[SCALE, j], state[LARGEST, j] = 1.0, 0.0
    used = observations = log_weights = 0.0
    attempt = 0
    while True:
        used = observations = log_weights = 0.0
        for i in range(terms + 1):
            for j in range(i, columns):
                r[i, j] = 0.0
        done = 0
        while done < longest:
            n = block_length(longest, done, height)
            read_block(rows, cursor, done, n, terms, columns, block, weight)
            more_used, more_observations, more_logs = count_rows(
                rows.weighted, weight, n, columns, state
            )
            unshifted = (used == 0.0) & (attempt == 0) & (constant > 0)
            used += more_used
            observations += more_observations
            log_weights += more_logs
            take_first_row(block, weight, n, constant, 0, columns, unshifted, state)
            as_read = LANES > 1 and constant == 0 and attempt == 0 and not rows.weighted
            if as_read and not any_lane(more_used != n):  # no value would change
                note_sizes(block, n, columns, state, LARGEST)
            else:
                shift_and_weigh(rows.weighted, block, weight, n, constant, 0, columns, state)
            if constant == 0:
                note_ones(block, weight, n, 0, terms, state)
            if LANES > 1 and rows.n_responses == 1 and columns <= min(NARROW_COLUMNS, height):
                find_later_block(item, rows, cursor, done, longest, height)
                absorb_narrow(r, block, weight, rows.table, cursor, terms, n)
            else:
                absorb(r, block, terms, columns, n)
                for j in range(terms, columns):
                    r[terms, j] += dot(block, j, j, n)
            done += height
        if attempt + 1 == ATTEMPTS:
            break
        if not any_in_step(plan_retry(r, terms, constant, columns, attempt, state)):
            break
        attempt += 1

    for j in range(columns):
        unscale_column(r, state, terms, columns, j)
    for k in range(width):
        point_at_tile(rows, cursor, k)
        scatter_later(factors, cursor, FIT, USED_ROWS, used)
        scatter_later(factors, cursor, FIT, OBSERVATIONS, observations)
        scatter_later(factors, cursor, FIT, LOG_WEIGHTS, log_weights)
        for j in range(terms):
            store_column(factors, cursor, r, state, terms, j)
        store_column(factors, cursor, r, state, terms, terms + k)
        finish_scatter(factors, cursor, FIT)
    return used, observations


def example_tiles(problem: Problem) -> Example:
    return problem.rows() | {"factors": problem.factors()}


@checked_on(example_tiles)
@in_step
@kernel
def factor_tiles(
    item: int,
    rows: Rows,
    terms: Size,
    constant: Size,
    width: Size,
    height: Size,
    factors: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    state: Annotated[LaneMatrix, Scratch(3, "terms + width + 1", seldom_used=True)],
    r: Annotated[LaneMatrix, Scratch("terms + 1", "terms + width", upper=True, seldom_used=True)],
    block: Annotated[LaneMatrix, Scratch("terms + width + 2", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
) -> None:
    """Write `factors[tile * n_responses + response]` for a panel of `width` responses.

    The responses share the design's reflectors, so they must be missing in the same rows.
    `r[terms]` collects their residual sums of squares.
    """
    factor_tile(
        item, rows, terms, constant, width, height, factors, cursor, r, block, weight, state
    )
