"""Absorbing a block of a few columns on the CPU, with one pass over its rows for each column.

With so few columns, reading takes as long as the arithmetic, and the two must overlap. So each pass
asks memory for a column of a later block. It applies one reflector and takes the products that the
next one needs, with the same roundings as `eliminate_column`.
"""

from gpu_regress.kernels.householder import make_reflector, reflect
from gpu_regress.kernels.language import LANES, IntMatrix, LaneMatrix, Lanes, fma, inlined, prefetch
from gpu_regress.kernels.rows import ADDRESS, CODE, COLUMN, SOURCE, STRIDE, TILE, Rows, follows

NARROW_COLUMNS = 7
BLOCKS_AHEAD = 2  # reading a block asks for the next one, which should by then have arrived
# Rows of a cursor and of a block's weights, which are free once the block has been read.
LATER_ROW, PRODUCT = COLUMN, CODE


def find_later_block(
    item: int, rows: Rows, cursor: IntMatrix, done: int, longest: int, height: int
) -> None:
    """Set LATER_ROW to where each lane will probably read in BLOCKS_AHEAD turns."""
    for _ in range(BLOCKS_AHEAD):
        done += height
        if done >= longest:
            item, done = item + 1, 0
    for lane in range(LANES):
        slot = item * LANES + lane
        tile = rows.order[slot] if slot < rows.order.shape[0] else cursor[TILE, lane]
        cursor[LATER_ROW, lane] = rows.edges[tile] + done


def aim_at_column(table: IntMatrix, cursor: IntMatrix, j: int, columns: int, n: int) -> None:
    """Set SOURCE to column j of the later block. The columns of a matrix take a stretch each."""
    place = 0
    while place < j and follows(table, j - place):
        place += 1
    stored = j if table[j, STRIDE] != 0 else columns - 1
    start = table[stored, ADDRESS] + 8 * (n - 1) * place
    for lane in range(LANES):
        cursor[SOURCE, lane] = start + cursor[LATER_ROW, lane] * table[stored, STRIDE]


def note_sizes(block: LaneMatrix, n: int, columns: int, state: LaneMatrix, row: int) -> None:
    """Raise `state[row]` to the largest size in each column."""
    for j in range(columns):
        even = odd = state[row, j]
        for i in range(0, min(n, block.shape[1]), 2):
            even, odd = max(even, abs(block[j, i])), max(odd, abs(block[j, i + 1]))
        state[row, j] = max(even, odd)


@inlined
def stepped(block: LaneMatrix, j: int, k: int, i: int, step: Lanes) -> Lanes:
    """Row i of column k, after adding some of column j to it, if there is such a column."""
    if j >= 0:
        block[k, i] = fma(step, block[j, i], block[k, i])
    return block[k, i]


@inlined
def sweep(
    block: LaneMatrix, weight: LaneMatrix, cursor: IntMatrix, j: int, later: int, n: int
) -> None:
    """Add its multiple of column j to each later column, and take its product with the first.

    `weight[PRODUCT]` brings the multiples and is left with the products. Each sum swaps with a
    second one, so that even and odd rows do not wait for each other.
    """
    last = j + later
    s1, s2 = weight[PRODUCT, j + 1], weight[PRODUCT, min(j + 2, last)]
    s3, s4 = weight[PRODUCT, min(j + 3, last)], weight[PRODUCT, min(j + 4, last)]
    s5, s6 = weight[PRODUCT, min(j + 5, last)], weight[PRODUCT, min(j + 6, last)]
    a1 = a2 = a3 = a4 = a5 = a6 = a7 = b1 = b2 = b3 = b4 = b5 = b6 = b7 = 0.0
    for i in range(min(n, block.shape[1])):
        prefetch(cursor[SOURCE, i & (LANES - 1)] + 8 * i)
        if later == 1 and j >= 0:  # nothing reads the residuals again
            head = fma(s1, block[j, i], block[j + 1, i])
        else:
            head = stepped(block, j, j + 1, i, s1)
        a1, b1 = b1, fma(head, head, a1)
        if later > 1:
            a2, b2 = b2, fma(head, stepped(block, j, j + 2, i, s2), a2)
        if later > 2:
            a3, b3 = b3, fma(head, stepped(block, j, j + 3, i, s3), a3)
        if later > 3:
            a4, b4 = b4, fma(head, stepped(block, j, j + 4, i, s4), a4)
        if later > 4:
            a5, b5 = b5, fma(head, stepped(block, j, j + 5, i, s5), a5)
        if later > 5:
            a6, b6 = b6, fma(head, stepped(block, j, j + 6, i, s6), a6)
        if later > 6:  # only the first pass has so many, and it adds nothing
            a7, b7 = b7, fma(head, block[j + 7, i], a7)
    # From the last, so that those which do not exist are written over.
    weight[PRODUCT, min(j + 7, last)], weight[PRODUCT, min(j + 6, last)] = a7 + b7, a6 + b6
    weight[PRODUCT, min(j + 5, last)], weight[PRODUCT, min(j + 4, last)] = a5 + b5, a4 + b4
    weight[PRODUCT, min(j + 3, last)], weight[PRODUCT, min(j + 2, last)] = a3 + b3, a2 + b2
    weight[PRODUCT, j + 1] = a1 + b1


def sweep_any(
    block: LaneMatrix, weight: LaneMatrix, cursor: IntMatrix, j: int, later: int, n: int
) -> None:
    """Each number of columns gets a loop of its own, with no tests in it."""
    if later == 1:
        sweep(block, weight, cursor, j, 1, n)
    elif later == 2:
        sweep(block, weight, cursor, j, 2, n)
    elif later == 3:
        sweep(block, weight, cursor, j, 3, n)
    elif later == 4:
        sweep(block, weight, cursor, j, 4, n)
    elif later == 5:
        sweep(block, weight, cursor, j, 5, n)
    elif later == 6:
        sweep(block, weight, cursor, j, 6, n)
    else:
        sweep(block, weight, cursor, -1, 7, n)


def absorb_narrow(
    r: LaneMatrix,
    block: LaneMatrix,
    weight: LaneMatrix,
    table: IntMatrix,
    cursor: IntMatrix,
    terms: int,
    n: int,
) -> None:
    """Eliminate the terms of a block with one response, and add its squares to `r[terms]`.

    The block must have room for as many rows as it has columns.
    """
    for k in range(terms + 1):
        aim_at_column(table, cursor, k, terms + 1, n)
        sweep_any(block, weight, cursor, k - 1, terms + 1 - k, n)
        if k < terms:
            r[k, k], cosine, per_norm, per_head = make_reflector(r[k, k], weight[PRODUCT, k])
            for j in range(k + 1, terms + 1):
                product = weight[PRODUCT, j]
                r[k, j], weight[PRODUCT, j] = reflect(r[k, j], product, cosine, per_norm, per_head)
    r[terms, terms] += weight[PRODUCT, terms]
