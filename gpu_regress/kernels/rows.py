"""Reading blocks of rows from columns that stay where their owner put them."""

from typing import NamedTuple

from gpu_regress.kernels.language import (
    LANES,
    NAN,
    IntMatrix,
    Ints,
    IntTable,
    LaneMatrix,
    Lanes,
    any_lane,
    isnan,
    load,
    load_lane_pairs,
    load_lanes,
    prefetch,
    sqrt,
    team,
    when_in_teams,
    when_staged,
    where,
    with_lane,
)
from gpu_regress.kernels.staging import any_in_warp, open_stage, take_staged, zero_where_missing

# The fields of a column in a table. Its value in a row is the number at ADDRESS + row * STRIDE;
# with a LEVEL, it is that number where the row's category code equals the level, and 0 elsewhere.
ADDRESS, STRIDE, STORAGE, CODE_ADDRESS, CODE_STRIDE, CODE_STORAGE, LEVEL = range(7)
COLUMN_FIELDS = 7
FLOAT64 = 0
ONES = -1  # a STORAGE: the column is all ones and has no address
NO_LEVEL = -1

# The rows of a cursor, which says what each lane is working on.
FIRST_ROW, ROW_COUNT, TILE, PANEL, COLUMN, SOURCE, FIT = range(7)
CURSOR_FIELDS = 7

# The rows of a block's weights. The first three are also the columns of `Rows.side`.
PRECISION, FREQUENCY, EXTRA, ROOT_WEIGHT, CODE = range(5)
WEIGHT_FIELDS = 5


class Rows(NamedTuple):
    """The data and the list of work: each tile in `order`, with each panel of responses."""

    table: IntTable  # the terms, then the responses, which share one stride and storage
    side: IntTable  # a table of PRECISION, FREQUENCY and one EXTRA column for the kernel's use
    edges: Ints  # tile t has rows edges[t] to edges[t + 1]
    owner: Ints  # each tile's group
    order: Ints
    panels: IntTable  # responses that are read together
    n_responses: int
    weighted: int  # whether PRECISION or FREQUENCY is anything but ones


@when_staged(open_stage)
def start_reading(table: IntMatrix, side: IntMatrix, first_row: int, longest: int) -> int:
    return longest


@when_staged(any_in_warp)
def any_in_step(condition: bool) -> bool:
    """Whether to do work that reads rows, and that changes nothing where it is not needed."""
    return condition


def choose_tiles(item: int, rows: Rows, cursor: IntMatrix) -> int:
    """Give each lane its tile, and return the longest's length. Spare lanes repeat the last."""
    n_panels = rows.panels.shape[0]
    longest = 0
    for lane in range(LANES):
        slot = min(item * LANES + lane, rows.order.shape[0] * n_panels - 1)
        position = slot if n_panels == 1 else slot // n_panels
        tile = rows.order[position]
        cursor[TILE, lane] = tile
        cursor[PANEL, lane] = slot - position * n_panels
        cursor[FIRST_ROW, lane] = rows.edges[tile]
        cursor[ROW_COUNT, lane] = rows.edges[tile + 1] - rows.edges[tile]
        longest = max(longest, cursor[ROW_COUNT, lane])
    return longest


def open_tiles(item: int, rows: Rows, cursor: IntMatrix) -> int:
    """`choose_tiles`, and get ready to read them."""
    longest = choose_tiles(item, rows, cursor)
    return start_reading(rows.table, rows.side, cursor[FIRST_ROW, 0], longest)


def read_lane(
    table: IntMatrix,
    column: int,
    field: int,
    first: int,
    skipped: int,
    count: int,
    block: LaneMatrix,
    j: int,
    lane: int,
) -> None:
    """Copy rows `skipped` to `count` into one lane of `block[j]`.

    `field` is ADDRESS for a column's numbers, or CODE_ADDRESS for its codes.
    """
    stride, storage = table[column, field + STRIDE], table[column, field + STORAGE]
    address = table[column, field] + first * stride
    if storage == FLOAT64:  # with no branch between them, the loads overlap
        for i in range(min(count, block.shape[1])):
            if i >= skipped:
                block[j, i, lane] = load(address + i * stride, FLOAT64)
    else:
        for i in range(min(count, block.shape[1])):
            block[j, i, lane] = 1.0 if storage == ONES else load(address + i * stride, storage)


def keep_level(block: LaneMatrix, j: int, i: int, code: Lanes, level: int) -> None:
    """Zero `block[j, i]` where the code is another level. What is missing in either stays so."""
    value = where((code == level) | isnan(block[j, i]), block[j, i], 0.0)
    block[j, i] = where(isnan(code), NAN, value)


def read_float64(
    cursor: IntMatrix, stride: int, n: int, ahead: int, width: int, block: LaneMatrix, j: int
) -> bool:
    """Copy `n` rows from each lane's SOURCE, all lanes at once; say whether any may be NaN.

    A width of 2 also copies the column that lies beside it. Each turn prefetches, for one lane,
    what is `ahead` bytes on, so that the columns of a matrix between them fetch all its lines.
    """
    total = 0.0
    if width == 2:
        for i in range(n):
            upcoming = cursor[SOURCE, i & (LANES - 1)] + i * stride + ahead
            prefetch(upcoming)
            prefetch(upcoming + 8 * LANES)
            left, right = block[j, i], block[j + 1, i] = load_lane_pairs(cursor, SOURCE, i * stride)
            total += left + right
    elif stride == 8 and n > 1:
        for pair in range(0, n, 2):
            i = min(pair, n - 2)
            prefetch(cursor[SOURCE, pair & (LANES - 1)] + i * 8 + ahead)
            prefetch(cursor[SOURCE, (pair + 1) & (LANES - 1)] + i * 8 + ahead)
            left, right = block[j, i], block[j, i + 1] = load_lane_pairs(cursor, SOURCE, i * 8)
            total += left + right
    else:
        for i in range(n):
            prefetch(cursor[SOURCE, i & (LANES - 1)] + i * stride + ahead)
            block[j, i] = values = load_lanes(cursor, SOURCE, i * stride)
            total += values
    return any_lane(isnan(total))


def follows(table: IntMatrix, j: int) -> bool:
    """Whether columns j - 1 and j are plain float64 and lie side by side in each row."""
    return (
        table[j, ADDRESS] == table[j - 1, ADDRESS] + 8
        and table[j, STRIDE] == table[j - 1, STRIDE]
        and table[j, STORAGE] == FLOAT64 == table[j - 1, STORAGE]
        and table[j, LEVEL] == NO_LEVEL == table[j - 1, LEVEL]
    )


def same_codes(table: IntMatrix, j: int, k: int) -> bool:
    return (
        table[j, CODE_ADDRESS] == table[k, CODE_ADDRESS]
        and table[j, CODE_STRIDE] == table[k, CODE_STRIDE]
        and table[j, CODE_STORAGE] == table[k, CODE_STORAGE]
    )


def read_column(
    table: IntMatrix,
    cursor: IntMatrix,
    field: int,
    done: int,
    n: int,
    width: int,
    place: int,
    block: LaneMatrix,
    j: int,
) -> bool:
    """Copy each lane's COLUMN, and for a width of 2 the next; say whether any may be NaN.

    `place` counts along the columns of a matrix. `field` is as for `read_lane`.
    """
    stride, storage = (
        table[cursor[COLUMN, 0], field + STRIDE],
        table[cursor[COLUMN, 0], field + STORAGE],
    )
    if storage == ONES:
        for i in range(min(n, block.shape[1])):
            block[j, i] = 1.0
        return False
    together = 0
    if LANES > 1 and storage == FLOAT64:
        shortest, longest = cursor[ROW_COUNT, 0], cursor[ROW_COUNT, 0]
        for lane in range(LANES):
            shortest = min(shortest, cursor[ROW_COUNT, lane])
            longest = max(longest, cursor[ROW_COUNT, lane])
            first = cursor[FIRST_ROW, lane] + done
            cursor[SOURCE, lane] = table[cursor[COLUMN, lane], field] + first * stride
        together = max(min(shortest - done, n), 0)
        # Prefetch this tile's next block, or else the tile that this lane will likely have next.
        is_last = done + n >= longest
        ahead = (LANES * longest - done if is_last else n) * stride + 8 * (LANES - 1) * place
        suspect = read_float64(cursor, stride, together, ahead, width, block, j)
        for i in range(together, min(longest, block.shape[1]) if is_last and together else 0):
            address = cursor[SOURCE, i & (LANES - 1)] + i * stride + ahead
            prefetch(address)  # a last block may be shorter than the next tile's first
            prefetch(address + 8 * LANES * (width - 1))
        if together >= min(n, longest - done):
            return suspect
    for i in range(block.shape[1] if LANES == 1 else 0):
        block[j, i] = 0.0  # or registers would have to keep the last block's, past a tile's end
    for k in range(width if LANES > 1 else 1):
        for lane in range(LANES):
            first, count = cursor[FIRST_ROW, lane] + done, min(cursor[ROW_COUNT, lane] - done, n)
            column = cursor[COLUMN, lane] + k
            read_lane(table, column, field, first, together, count, block, j + k, lane)
    return True


def read_side(
    rows: Rows, cursor: IntMatrix, column: int, done: int, n: int, weight: LaneMatrix
) -> None:
    """Read PRECISION, FREQUENCY or EXTRA into its row of `weight`."""
    for lane in range(LANES):
        cursor[COLUMN, lane] = column
    read_column(rows.side, cursor, ADDRESS, done, n, 1, 0, weight, column)


def read_weights(rows: Rows, cursor: IntMatrix, done: int, n: int, weight: LaneMatrix) -> None:
    """Set ROOT_WEIGHT and, in a weighted fit, PRECISION and FREQUENCY."""
    for column in range(2):
        if rows.weighted:
            read_side(rows, cursor, column, done, n, weight)
    set_root_weights(rows, cursor, done, n, weight)


def set_root_weights(rows: Rows, cursor: IntMatrix, done: int, n: int, weight: LaneMatrix) -> None:
    """They are 0 past a tile's end."""
    left = 0.0
    for lane in range(LANES):
        left = with_lane(left, lane, cursor[ROW_COUNT, lane] - done)
    if not rows.weighted:
        for i in range(min(n, weight.shape[1])):
            weight[ROOT_WEIGHT, i] = where(left > i, 1.0, 0.0)
        return
    for i in range(min(n, weight.shape[1])):
        product = weight[PRECISION, i] * weight[FREQUENCY, i]
        weight[ROOT_WEIGHT, i] = sqrt(where((left > i) & (product > 0.0), product, 0.0))


def table_column(rows: Rows, cursor: IntMatrix, terms: int, j: int, lane: int) -> int:
    """The row of the table for a block's column j: a term, or a response of the lane's panel."""
    return j if j < terms else terms + rows.panels[cursor[PANEL, lane], j - terms]


def read_staged_block(
    rows: Rows,
    cursor: IntMatrix,
    done: int,
    n: int,
    terms: int,
    columns: int,
    block: LaneMatrix,
    weight: LaneMatrix,
) -> None:
    take_staged(done, block, weight)
    set_root_weights(rows, cursor, done, n, weight)
    zero_where_missing(block, weight, ROOT_WEIGHT)


def read_code(table: IntMatrix, j: int, cursor: IntMatrix, row: int) -> Lanes:
    """Column j's code in one row of each lane's tile; 0 past its end."""
    code = 0.0
    for lane in range(LANES):
        if row < cursor[ROW_COUNT, lane]:
            at = table[j, CODE_ADDRESS] + (cursor[FIRST_ROW, lane] + row) * table[j, CODE_STRIDE]
            code = with_lane(code, lane, load(at, table[j, CODE_STORAGE]))
    return code


def read_together(
    rows: Rows,
    cursor: IntMatrix,
    done: int,
    n: int,
    terms: int,
    columns: int,
    block: LaneMatrix,
    weight: LaneMatrix,
) -> None:
    """`read_block` by a team, with a member for each column and then for each row."""
    for j in team(columns):
        if j == 0:
            read_weights(rows, cursor, done, n, weight)
        for lane in range(LANES):
            first, count = cursor[FIRST_ROW, lane] + done, min(cursor[ROW_COUNT, lane] - done, n)
            column = table_column(rows, cursor, terms, j, lane)
            read_lane(rows.table, column, ADDRESS, first, 0, count, block, j, lane)
        if j < terms and rows.table[j, LEVEL] != NO_LEVEL:
            for i in range(min(n, block.shape[1])):
                code = read_code(rows.table, j, cursor, done + i)
                keep_level(block, j, i, code, rows.table[j, LEVEL])
    for i in team(n):
        missing = False
        for j in range(columns):
            missing |= isnan(block[j, i])
        weight[ROOT_WEIGHT, i] = where(missing, 0.0, weight[ROOT_WEIGHT, i])


@when_in_teams(read_together)
@when_staged(read_staged_block)
def read_block(
    rows: Rows,
    cursor: IntMatrix,
    done: int,
    n: int,
    terms: int,
    columns: int,
    block: LaneMatrix,
    weight: LaneMatrix,
) -> None:
    """Read the `n` rows that follow the first `done` of each lane's tile, and weigh them.

    Rows that are past the tile's end, incomplete or weightless get a ROOT_WEIGHT of 0; their
    values and other weights are arbitrary.
    """
    read_weights(rows, cursor, done, n, weight)
    width, place, suspect = 1, 0, False
    codes_at_hand = -1  # the column whose codes are in `weight`
    for j in range(columns):
        for lane in range(LANES):
            cursor[COLUMN, lane] = table_column(rows, cursor, terms, j, lane)
        # Past the terms, j is no row of the table: a panel may repeat a response.
        beside = LANES > 1 and j > 0 and follows(rows.table, cursor[COLUMN, 0])
        place = place + 1 if beside else 0
        if width == 2:  # it came with the column before
            width = 1
        else:
            width = 2 if LANES > 1 and j + 1 < terms and follows(rows.table, j + 1) else 1
            suspect = read_column(rows.table, cursor, ADDRESS, done, n, width, place, block, j)
        if j < terms and rows.table[j, LEVEL] != NO_LEVEL:
            # A thread has no registers to spare for keeping them.
            if LANES == 1 or codes_at_hand < 0 or not same_codes(rows.table, j, codes_at_hand):
                if read_column(rows.table, cursor, CODE_ADDRESS, done, n, 1, 0, weight, CODE):
                    suspect = True
                codes_at_hand = j
            level = rows.table[j, LEVEL]
            for i in range(min(n, block.shape[1])):
                keep_level(block, j, i, weight[CODE, i], level)
        if suspect:
            for i in range(min(n, block.shape[1])):
                weight[ROOT_WEIGHT, i] = where(isnan(block[j, i]), 0.0, weight[ROOT_WEIGHT, i])


def point_at_fit(rows: Rows, cursor: IntMatrix) -> None:
    """Set FIT to the row of each lane's group and response in the per-fit arrays."""
    for lane in range(LANES):
        response = rows.panels[cursor[PANEL, lane], 0]
        cursor[FIT, lane] = rows.owner[cursor[TILE, lane]] * rows.n_responses + response


def point_at_tile(rows: Rows, cursor: IntMatrix, k: int) -> None:
    """Set FIT to the row of each lane's tile and its panel's response k in the per-tile arrays."""
    for lane in range(LANES):
        response = rows.panels[cursor[PANEL, lane], k]
        cursor[FIT, lane] = cursor[TILE, lane] * rows.n_responses + response


def block_length(longest: int, done: int, height: int) -> int:
    """How many rows the next block has: an even number, since `dot` takes two at a time.

    A GPU's blocks are short, so padding one costs less than testing each of its rows.
    """
    return height if LANES == 1 else min((longest - done + 1) // 2 * 2, height)
