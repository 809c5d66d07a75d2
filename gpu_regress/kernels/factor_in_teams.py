"""`factor_tiles` for designs too wide for one GPU thread: a team has a member for each column.

A member keeps its column's rows in registers. It publishes them as a reflector as soon as it has
applied the one before, so the team waits only once for each column.
"""

from typing import Annotated

from gpu_regress.kernels.factor import (
    ATTEMPTS,
    LARGEST,
    SCALE,
    SHIFT,
    count_rows,
    example_tiles,
    note_ones,
    plan_retry,
    shift_and_weigh,
    store_column,
    take_first_row,
    unscale_column,
)
from gpu_regress.kernels.householder import dot, make_reflector, reflect_column
from gpu_regress.kernels.language import (
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Scratch,
    Size,
    any_lane,
    checked_on,
    kernel,
    team,
    where,
)
from gpu_regress.kernels.packed import (
    ALL_ONES,
    COUNTS,
    LOG_WEIGHTS,
    OBSERVATIONS,
    USED_ROWS,
    scatter,
)
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIT,
    WEIGHT_FIELDS,
    Rows,
    open_tiles,
    point_at_tile,
    read_together,
)

USED_BEFORE, RETRY = COUNTS, COUNTS + 1  # the columns of `tally`, after a factor's counts
COSINE, PER_NORM, PER_HEAD = range(3)  # the rows of `reflector`


def publish(
    r: LaneMatrix, own: LaneMatrix, j: int, block: LaneMatrix, reflector: LaneMatrix
) -> None:
    for i in range(own.shape[1]):
        block[j, i] = own[j, i]
    r[j, j], reflector[COSINE, j], reflector[PER_NORM, j], reflector[PER_HEAD, j] = make_reflector(
        r[j, j], dot(own, j, j, own.shape[1])
    )


@checked_on(example_tiles)
@kernel
def factor_tiles_in_teams(
    item: int,
    rows: Rows,
    terms: Size,
    constant: Size,
    width: Size,
    height: Size,
    factors: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    own: Annotated[LaneMatrix, Scratch("terms + width", "height", scope="member")],
    tally: Annotated[LaneMatrix, Scratch(1, COUNTS + 2, scope="team")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height", scope="team")],
    reflector: Annotated[LaneMatrix, Scratch(3, "terms", scope="team")],
    state: Annotated[LaneMatrix, Scratch(3, "terms + width + 1", scope="team")],
    block: Annotated[LaneMatrix, Scratch("terms + width", "height", scope="team")],
    r: Annotated[LaneMatrix, Scratch("terms + 1", "terms + width", scope="team", upper=True)],
) -> None:
    columns = terms + width
    longest = open_tiles(item, rows, cursor)
    for j in team(columns + 1):
        state[SHIFT, j] = ALL_ONES if constant == 0 and j < terms else 0.0
        state[SCALE, j], state[LARGEST, j] = 1.0, 0.0
    attempt = 0
    while True:
        for j in team(columns):
            for i in range(min(j, terms) + 1):
                r[i, j] = 0.0
            if j == 0:
                tally[0, USED_ROWS] = tally[0, OBSERVATIONS] = tally[0, LOG_WEIGHTS] = 0.0
        done = 0
        while done < longest:
            read_together(rows, cursor, done, height, terms, columns, block, weight)
            for _ in team(1):
                used, observations, logs = count_rows(rows.weighted, weight, height, columns, state)
                tally[0, USED_BEFORE] = tally[0, USED_ROWS]
                tally[0, USED_ROWS] += used
                tally[0, OBSERVATIONS] += observations
                tally[0, LOG_WEIGHTS] += logs
            for j in team(columns):
                unshifted = (tally[0, USED_BEFORE] == 0.0) & (attempt == 0) & (constant > 0)
                take_first_row(block, weight, height, constant, j, j + 1, unshifted, state)
                shift_and_weigh(rows.weighted, block, weight, height, constant, j, j + 1, state)
                if constant == 0:
                    note_ones(block, weight, height, j, j + 1, state)
                for i in range(height):
                    own[j, i] = block[j, i]
                if j == 0:
                    publish(r, own, j, block, reflector)
            for j in range(terms):
                for k in team(columns):
                    if k > j:
                        cosine, per_norm = reflector[COSINE, j], reflector[PER_NORM, j]
                        per_head = reflector[PER_HEAD, j]
                        reflect_column(r, block, j, own, k, height, cosine, per_norm, per_head)
                        if j + 1 == terms:
                            r[terms, k] += dot(own, k, k, height)
                        elif j + 1 == k:
                            publish(r, own, k, block, reflector)
            done += height
        if attempt + 1 == ATTEMPTS:
            break
        for _ in team(1):
            tally[0, RETRY] = where(plan_retry(r, terms, constant, columns, attempt, state), 1, 0)
        if not any_lane(tally[0, RETRY] > 0.0):
            break
        attempt += 1

    for j in team(columns):
        unscale_column(r, state, terms, columns, j)
        # A term's column goes into the factor of every response; a response's, into its own.
        for k in range(max(j - terms, 0), width if j < terms else j - terms + 1):
            point_at_tile(rows, cursor, k)
            store_column(factors, cursor, r, state, terms, j)
            if j >= terms:
                for at in range(COUNTS):
                    scatter(factors, cursor, FIT, at, tally[0, at])
