"""The factors of a tile's first rows, for many numbers of rows at once."""

from typing import Annotated

from gpu_regress.kernels.givens import make_rotation, rotate
from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    any_lane,
    fma,
    kernel,
    log,
    where,
)
from gpu_regress.kernels.packed import (
    LOG_WEIGHTS,
    OBSERVATIONS,
    USED_ROWS,
    entry_at,
    gather,
    shift_at,
)
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    FIRST_ROW,
    FIT,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    TILE,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    read_block,
)

NEXT, LAST = range(2)  # the rows of `pending`


def absorb_row(
    block: LaneMatrix, i: int, root: Lanes, columns: int, constant: int, packed: LaneMatrix
) -> None:
    """A row that outweighs the whole factor, as the first one does, becomes its shift."""
    heaviest = 0.0
    for j in range(constant):
        heaviest = max(heaviest, packed[0, entry_at(j, j)])
    heavier = (root > heaviest) & (constant > 0)
    if any_lane(heavier):
        for j in range(constant, columns):
            shift = where(heavier, block[j, i], packed[0, shift_at(j)])
            change, packed[0, shift_at(j)] = packed[0, shift_at(j)] - shift, shift
            for k in range(constant):
                at = entry_at(k, j)
                packed[0, at] = fma(change, packed[0, entry_at(k, k)], packed[0, at])
    for j in range(columns):
        block[j, i] = where(root > 0.0, (block[j, i] - packed[0, shift_at(j)]) * root, 0.0)
    for j in range(columns):
        cosine, sine = make_rotation(packed[0, entry_at(j, j)], block[j, i])
        for k in range(j, columns):
            at = entry_at(j, k)
            packed[0, at], block[k, i] = rotate(packed[0, at], block[k, i], cosine, sine)


def write_due(
    cursor: IntMatrix,
    done: int,
    stops: Ints,
    first_slot: int,
    slot_step: int,
    pending: IntMatrix,
    packed: LaneMatrix,
    factors: FloatMatrix,
) -> None:
    for lane in range(LANES):
        due, position = pending[NEXT, lane], cursor[FIRST_ROW, lane] + done
        while due < pending[LAST, lane] and stops[due] == position:
            for at in range(packed.shape[1]):
                factors[first_slot + slot_step * due, at] = packed[0, at, lane]
            due += 1
        pending[NEXT, lane] = due


@kernel
def scan_rows(
    item: int,
    rows: Rows,
    terms: Size,
    constant: Size,
    height: Size,
    stored: Size,
    seeds: FloatMatrix,
    first_stop: Ints,
    stops: Ints,
    first_slot: int,
    slot_step: int,
    factors: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    pending: Annotated[IntMatrix, Scratch(2, "LANES")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    packed: Annotated[LaneMatrix, Scratch(1, "stored")],
) -> None:
    """Absorb a tile's rows one at a time into its owner's seed, or into nothing if there are none.

    Tile t has the stops `first_stop[t]` to `first_stop[t + 1]`. On reaching row `stops[s]`, the
    factor so far, `stored` numbers long, is written to `factors[first_slot + slot_step * s]`.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    for at in range(stored):
        packed[0, at] = gather(seeds, cursor, FIT, at) if seeds.shape[0] > 0 else 0.0
    for lane in range(LANES):
        pending[NEXT, lane] = first_stop[cursor[TILE, lane]]
        pending[LAST, lane] = first_stop[cursor[TILE, lane] + 1]
    write_due(cursor, 0, stops, first_slot, slot_step, pending, packed, factors)
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        for i in range(min(n, height)):
            root = weight[ROOT_WEIGHT, i]
            used = repeats = where(root > 0.0, 1.0, 0.0)
            if rows.weighted:
                repeats = where(root > 0.0, weight[FREQUENCY, i], 0.0)
                packed[0, LOG_WEIGHTS] += repeats * log(
                    where(root > 0.0, weight[PRECISION, i], 1.0)
                )
            packed[0, USED_ROWS] += used
            packed[0, OBSERVATIONS] += repeats
            absorb_row(block, i, root, terms + 1, constant, packed)
            write_due(cursor, done + i + 1, stops, first_slot, slot_step, pending, packed, factors)
        done += height
