"""What the kernels of all iterated fits share: moving the linear predictor along a step.

A step leads to the solution that a fit's solved factor holds. The rows keep their own linear
predictors, so that a step can be shortened, and measured in the rows' own terms.
"""

from gpu_regress.kernels.language import LANES, FloatMatrix, IntMatrix, LaneMatrix, fma, where
from gpu_regress.kernels.packed import entry_at, gather, shift_at
from gpu_regress.kernels.rows import FIRST_ROW, FIT, ROW_COUNT

# The rows of `work`, after two for linear predictors: the accepted one, and the one on trial.
WORKING_WEIGHT, WORKING_RESPONSE = 2, 3
# The columns of `course`: which row of `work` is accepted, and how much of the step to take.
ACCEPTED, SHARE = range(2)
COEFFICIENT, SHIFT = range(2)  # the rows of `term`


def load_coefficients(
    factors: FloatMatrix, cursor: IntMatrix, terms: int, term: LaneMatrix
) -> None:
    """Those of the shifted terms, which give predictions that lose no digits to an offset."""
    for j in range(terms):
        term[COEFFICIENT, j] = gather(factors, cursor, FIT, entry_at(j, terms))
        term[SHIFT, j] = gather(factors, cursor, FIT, shift_at(j))
    for back in range(terms):
        j = terms - 1 - back
        diagonal = gather(factors, cursor, FIT, entry_at(j, j))
        coefficient = term[COEFFICIENT, j] = where(
            diagonal > 0.0, term[COEFFICIENT, j] / diagonal, 0.0
        )
        for i in range(j):
            entry = gather(factors, cursor, FIT, entry_at(i, j))
            term[COEFFICIENT, i] = fma(-entry, coefficient, term[COEFFICIENT, i])


def add_terms(n: int, terms: int, term: LaneMatrix, block: LaneMatrix, per_row: LaneMatrix) -> None:
    """Add the terms' part of the predictor to `per_row[1]`."""
    for j in range(terms):
        shift, coefficient = term[SHIFT, j], term[COEFFICIENT, j]
        for i in range(min(n, block.shape[1])):
            per_row[1, i] = fma(block[j, i] - shift, coefficient, per_row[1, i])


def load_step(
    course: FloatMatrix,
    work: FloatMatrix,
    cursor: IntMatrix,
    done: int,
    n: int,
    terms: int,
    term: LaneMatrix,
    block: LaneMatrix,
    per_row: LaneMatrix,
) -> None:
    """Put the accepted predictor in `per_row[0]`, and add the terms' part of the next to `[1]`."""
    for lane in range(LANES):
        first, accepted = cursor[FIRST_ROW, lane] + done, int(course[cursor[FIT, lane], ACCEPTED])
        for i in range(min(cursor[ROW_COUNT, lane] - done, block.shape[1])):
            per_row[0, i, lane] = work[accepted, first + i]
    add_terms(n, terms, term, block, per_row)


def store_trial(
    course: FloatMatrix, work: FloatMatrix, cursor: IntMatrix, done: int, per_row: LaneMatrix
) -> None:
    """The rows of `per_row` are the trial predictor, and the working weight and response there."""
    for lane in range(LANES):
        first, trial = cursor[FIRST_ROW, lane] + done, 1 - int(course[cursor[FIT, lane], ACCEPTED])
        for i in range(min(cursor[ROW_COUNT, lane] - done, per_row.shape[1])):
            work[trial, first + i] = per_row[0, i, lane]
            work[WORKING_WEIGHT, first + i] = per_row[1, i, lane]
            work[WORKING_RESPONSE, first + i] = per_row[2, i, lane]
