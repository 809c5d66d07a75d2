"""The arithmetic of `roll_clear_windows`, for a stage of consecutive windows at a time.

One window's arithmetic is a chain of roots and quotients in very short loops. So each array here
has a row for each entry of a stored factor and a column for each window of the stage, and the
innermost loop is over the windows, which do not wait for each other. All have one shift, nothing
is scaled, and a factor's last entry is kept as its square.
"""

from gpu_regress.kernels.givens import rotate
from gpu_regress.kernels.householder import NEGLIGIBLE_SQUARES, make_reflector, reflect
from gpu_regress.kernels.language import (
    INFINITY,
    NAN,
    FloatMatrix,
    LaneMatrix,
    Mask,
    fma,
    inlined,
    log,
    sqrt,
    where,
)
from gpu_regress.kernels.packed import LOG_WEIGHTS, OBSERVATIONS, USED_ROWS, entry_at, shift_at
from gpu_regress.kernels.rows import FREQUENCY, PRECISION, ROOT_WEIGHT
from gpu_regress.kernels.solve import OFFSET_ROUNDING, SPREAD_ROUNDING

STAGE = 8
# The rows of `work`. From PER_COLUMN on, there is one for each column.
COSINE, SINE, PER_HEAD, TOTAL, DOUBT, RESPONSE_DOUBT, SIZE, PER_COLUMN = range(8)
# Its first rows, once the solver has done with them. GATE is 0, or NaN for too few rows.
GATE, SIGMA, EXPLAINED, FITTED, RESIDUAL, FORECAST = range(6)
SMALLEST, LARGEST = 1e-100, 1e100  # norms whose squares need no scaling
FARTHEST_SHIFT = 32.0  # from a window's mean, in units of its spread


@inlined
def clear(work: LaneMatrix, at: int) -> None:
    for s in range(STAGE):
        work[at, s] = 0.0


@inlined
def add_product(
    target: LaneMatrix, at: int, left: LaneMatrix, a: int, right: LaneMatrix, b: int
) -> None:
    for s in range(STAGE):
        target[at, s] = fma(left[a, s], right[b, s], target[at, s])


def count_stage(
    weighted: int,
    weight: LaneMatrix,
    first: int,
    direction: int,
    packed: LaneMatrix,
    history: LaneMatrix,
    slot: int,
) -> None:
    used, observations = packed[0, USED_ROWS], packed[0, OBSERVATIONS]
    logs = packed[0, LOG_WEIGHTS]
    for s in range(STAGE):
        i = first + direction * s
        is_used = weight[ROOT_WEIGHT, i] > 0.0
        repeats = where(is_used, 1.0, 0.0)
        used += repeats
        if weighted:
            repeats = where(is_used, weight[FREQUENCY, i], 0.0)
            logs += repeats * log(where(is_used, weight[PRECISION, i], 1.0))
        observations += repeats
        history[USED_ROWS, slot + s], history[OBSERVATIONS, slot + s] = used, observations
        history[LOG_WEIGHTS, slot + s] = logs
    packed[0, USED_ROWS], packed[0, OBSERVATIONS], packed[0, LOG_WEIGHTS] = used, observations, logs


def absorb_stage(
    weighted: int,
    block: LaneMatrix,
    weight: LaneMatrix,
    first: int,
    direction: int,
    terms: int,
    work: LaneMatrix,
    packed: LaneMatrix,
    history: LaneMatrix,
    slot: int,
) -> None:
    """Rotate a block's rows from `first` into `packed`, keeping each factor from `slot` on.

    A diagonal is the root of a running sum of squares, so no rotation waits for the last one.
    """
    count_stage(weighted, weight, first, direction, packed, history, slot)
    for j in range(terms + 1):
        shift = packed[0, shift_at(j)]
        for s in range(STAGE):
            root, value = (
                weight[ROOT_WEIGHT, first + direction * s],
                block[j, first + direction * s],
            )
            work[PER_COLUMN + j, s] = where(root > 0.0, (value - shift) * root, 0.0)
    for j in range(terms):
        norm = packed[0, entry_at(j, j)]
        squares = norm * norm
        for s in range(STAGE):
            value, before = work[PER_COLUMN + j, s], norm
            squares = fma(value, value, squares)
            norm = history[entry_at(j, j), slot + s] = sqrt(squares)
            skip, per_norm = (value == 0.0) | (squares <= NEGLIGIBLE_SQUARES), 1.0 / norm
            work[COSINE, s] = where(skip, 1.0, before * per_norm)
            work[SINE, s] = where(skip, 0.0, value * per_norm)
        packed[0, entry_at(j, j)] = norm
        for k in range(j + 1, terms + 1):
            top, own = packed[0, entry_at(j, k)], PER_COLUMN + k
            for s in range(STAGE):
                top, work[own, s] = rotate(top, work[own, s], work[COSINE, s], work[SINE, s])
                history[entry_at(j, k), slot + s] = top
            packed[0, entry_at(j, k)] = top
    last = entry_at(terms, terms)
    squares = packed[0, last]
    for s in range(STAGE):
        value = work[PER_COLUMN + terms, s]
        squares = history[last, slot + s] = fma(value, value, squares)
    packed[0, last] = squares


@inlined
def column_product(other: LaneMatrix, j: int, k: int, n: int, work: LaneMatrix) -> None:
    """Set TOTAL to the product of the first `n` entries of two columns."""
    for s in range(STAGE):
        work[TOTAL, s] = other[entry_at(0, j), s] * other[entry_at(0, k), s]
    for i in range(1, n):
        add_product(work, TOTAL, other, entry_at(i, j), other, entry_at(i, k))


def note_range(r: LaneMatrix, other: LaneMatrix, terms: int, work: LaneMatrix) -> None:
    """Set SIZE to a sum that is finite only if all the window's rows are."""
    clear(work, SIZE)
    for j in range(terms + 1):
        for s in range(STAGE):
            work[SIZE, s] += r[entry_at(j, j), s] + other[entry_at(j, j), s]


def merge_stage(r: LaneMatrix, other: LaneMatrix, terms: int, work: LaneMatrix) -> None:
    """Absorb `other` into `r`, and leave on its diagonal the reciprocals of the terms'."""
    for j in range(terms):
        column_product(other, j, j, j + 1, work)
        for s in range(STAGE):
            norm, cosine, per_norm, per_head = make_reflector(r[entry_at(j, j), s], work[TOTAL, s])
            r[entry_at(j, j), s] = norm
            work[COSINE, s], work[SINE, s], work[PER_HEAD, s] = cosine, per_norm, per_head
        for k in range(j + 1, terms + 1):
            column_product(other, j, k, j + 1, work)
            at = entry_at(j, k)
            for s in range(STAGE):
                r[at, s], work[TOTAL, s] = reflect(
                    r[at, s], work[TOTAL, s], work[COSINE, s], work[SINE, s], work[PER_HEAD, s]
                )
            for i in range(j + 1):
                add_product(other, entry_at(i, k), work, TOTAL, other, entry_at(i, j))
        for s in range(STAGE):
            other[entry_at(j, j), s] = 1.0 / r[entry_at(j, j), s]
    last = entry_at(terms, terms)
    column_product(other, terms, terms, terms, work)
    for s in range(STAGE):
        r[last, s] = sqrt(r[last, s] + other[last, s] + work[TOTAL, s])


def find_margins(
    r: LaneMatrix,
    terms: int,
    constant: int,
    packed: LaneMatrix,
    storage_rounding: FloatMatrix,
    work: LaneMatrix,
) -> None:
    """Give each column at least the margin of `reduce_factor`, or infinity if it is too large."""
    for j in range(terms + 1):
        clear(work, TOTAL)
        for i in range(1, j + 1):
            for s in range(STAGE):
                work[TOTAL, s] += abs(r[entry_at(i, j), s])
        offset = abs(packed[0, shift_at(j)]) * (OFFSET_ROUNDING + storage_rounding[0, j])
        share = SPREAD_ROUNDING + storage_rounding[0, j]
        is_shifted = 1.0 if constant > 0 and j > 0 else 0.0
        for s in range(STAGE):
            first, rest = abs(r[entry_at(0, j), s]), work[TOTAL, s]
            margin = fma(first + rest, share, fma(offset, r[entry_at(0, 0), s], SMALLEST))
            is_far = (is_shifted * first > FARTHEST_SHIFT * rest) | (first + rest > LARGEST)
            work[PER_COLUMN + j, s] = where(is_far, INFINITY, margin)


def invert_stage(r: LaneMatrix, terms: int, inverse: LaneMatrix, work: LaneMatrix) -> None:
    """Complete R's inverse from its diagonal, with the coefficients and -1 as a last column.

    The doubts are how far the margins could move the diagonal: as a share of it for the terms.
    """
    for s in range(STAGE):
        inverse[entry_at(terms, terms), s] = -1.0
        work[DOUBT, s] = work[RESPONSE_DOUBT, s] = 0.0
    for k in range(terms + 1):
        doubt = DOUBT if k < terms else RESPONSE_DOUBT
        for s in range(STAGE):
            size = abs(inverse[entry_at(k, k), s])
            work[doubt, s] = fma(size, work[PER_COLUMN + k, s], work[doubt, s])
        for back in range(k):
            j = k - 1 - back
            for s in range(STAGE):
                work[TOTAL, s] = r[entry_at(j, k), s] * inverse[entry_at(k, k), s]
            for later in range(j + 1, k):
                add_product(work, TOTAL, r, entry_at(j, later), inverse, entry_at(later, k))
            for s in range(STAGE):
                entry = inverse[entry_at(j, k), s] = -work[TOTAL, s] * inverse[entry_at(j, j), s]
                work[doubt, s] = fma(abs(entry), work[PER_COLUMN + j, s], work[doubt, s])


def is_clear(r: LaneMatrix, terms: int, work: LaneMatrix, s: int) -> Mask:
    """Whether the window is far from dropping a term, being exact or being saturated."""
    has_residual = 2.0 * work[RESPONSE_DOUBT, s] < r[entry_at(terms, terms), s]
    has_rows = min(r[USED_ROWS, s], r[OBSERVATIONS, s]) > terms
    return (work[DOUBT, s] < 0.5) & has_residual & has_rows


def unshift_inverse(terms: int, packed: LaneMatrix, inverse: LaneMatrix) -> None:
    """Move the shifts into the intercept's row."""
    for k in range(1, terms + 1):
        for j in range(1, k + 1):
            shift, at = packed[0, shift_at(j)], entry_at(0, k)
            for s in range(STAGE):
                inverse[at, s] = fma(-shift, inverse[entry_at(j, k), s], inverse[at, s])


def project_stage(
    block: LaneMatrix,
    weight: LaneMatrix,
    first: int,
    terms: int,
    packed: LaneMatrix,
    inverse: LaneMatrix,
    work: LaneMatrix,
) -> None:
    """Fit each window's own row, and forecast the next."""
    for s in range(STAGE):
        work[FITTED, s] = work[FORECAST, s] = work[GATE, s]
    for j in range(terms):
        shift = packed[0, shift_at(j)]
        value = block[j, first] - shift
        for s in range(STAGE):
            coefficient = inverse[entry_at(j, terms), s]
            work[FITTED, s] = fma(coefficient, value, work[FITTED, s])
            value = block[j, first + s + 1] - shift
            work[FORECAST, s] = fma(coefficient, value, work[FORECAST, s])
    shift = packed[0, shift_at(terms)]
    for s in range(STAGE):
        fit = where(weight[ROOT_WEIGHT, first + s] > 0.0, work[FITTED, s], NAN)
        work[FITTED, s], work[RESIDUAL, s] = fit + shift, block[terms, first + s] - shift - fit
        work[FORECAST, s] = where(abs(work[FORECAST, s]) < INFINITY, work[FORECAST, s] + shift, NAN)


def finish_stage(
    r: LaneMatrix,
    terms: int,
    centred: int,
    packed: LaneMatrix,
    inverse: LaneMatrix,
    work: LaneMatrix,
) -> None:
    """Leave the standard errors in `work`, and the couplings and estimates in `inverse`."""
    for s in range(STAGE):
        per_df = 1.0 / sqrt(r[OBSERVATIONS, s] - terms)
        work[SIGMA, s] = fma(r[entry_at(terms, terms), s], per_df, work[GATE, s])
        effect = fma(packed[0, shift_at(terms)], r[entry_at(0, 0), s], r[entry_at(0, terms), s])
        work[EXPLAINED, s] = 0.0 if centred else effect * effect
    for j in range(1, terms):
        add_product(work, EXPLAINED, r, entry_at(j, terms), r, entry_at(j, terms))
    for s in range(STAGE):
        work[EXPLAINED, s] = sqrt(work[EXPLAINED, s])
    for j in range(terms):
        own = PER_COLUMN + j
        clear(work, own)
        for k in range(j, terms):
            for s in range(STAGE):
                entry = inverse[entry_at(j, k), s]
                work[own, s] = fma(entry, entry, work[own, s])
                inverse[entry_at(j, k), s] = entry * r[entry_at(j, j), s]
        for s in range(STAGE):
            work[own, s] = work[SIGMA, s] * sqrt(work[own, s])
            inverse[entry_at(j, terms), s] += work[GATE, s]  # which also makes 0 of -0
