"""How the kernels that remove effects share out a group's rows, and where they keep their sums.

The rows are in the order of arranging.py. An item is a part of a group's places, with a panel of
columns, one in each lane. A part has whole major cells, and at either end perhaps a piece of one.
What it finds for such an end, or for its whole group, the host adds up between launches.
"""

from typing import NamedTuple

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    prefetch,
)

NO_CELL = -1
_LOOKAHEAD = 32  # places; enough to hide a cache miss
SPARE_VALUES = 16  # after the last row, since a panel is read whole
TALLY_WEIGHT, TALLY_COUNT = range(2)
# The fields of `Work.ranges` and, but for the last, of `Work.end_ranges`. All are minima.
LEAST, MINUS_MOST, MINUS_HEAVIEST = range(3)
N_RANGES = 3
# Of `Work.end_sums`. Lone rows count only in ALL_WEIGHT.
CELL_WEIGHT, ALL_WEIGHT, TOTAL = range(3)
N_END_SUMS = 3
# Of `Work.sums`. There are sums of squares of the values about SHIFT (SPREAD), of the major cells'
# means of what the minor effects leave (MEANS), and of the residuals (SQUARES).
WEIGHT, SPREAD, MEANS, SQUARES, EXPLAINABLE, CURVATURE = range(6)
N_SUMS = 6
# Of `Work.facts`, which are the same in each part of a group. conjugate.py has the rest.
SHIFT, SCALE = range(2)
N_FACTS = 9


class Parts(NamedTuple):
    edges: Ints  # part p has places edges[p] to edges[p + 1]
    owner: Ints  # each part's group
    first_part: Ints  # of each group, then the count. A group's totals are in its first part
    starts: Ints  # each major cell's first place, then the count
    opening: Ints  # each part's first major cell
    end_cell: Ints  # [2 * part + side]: a major cell that other parts share, or NO_CELL
    end_total: Ints  # the end that has that cell's totals
    first_minor: Ints  # each group's first minor cell, then the count
    minors: IntMatrix  # [place, effect]
    slots: IntMatrix  # with `slot_base[part]`: where a part keeps its share of a minor cell's sum
    slot_base: Ints


class Work(NamedTuple):
    """The matrices with fields have the columns `field * panels + panel`."""

    # Of each place: 0 if the row is left out, and negative if it is lone. A lone row has a minor
    # cell to itself, which fits it exactly, so it may hold anything and counts in no sum.
    weight: Floats
    tally: FloatMatrix  # [minor cell or other slot, field]
    effects: LaneMatrix  # [minor cell, panel]
    product: LaneMatrix  # [minor cell or other slot, panel]: sums of weighted residuals
    ranges: LaneMatrix  # of each part
    sums: LaneMatrix
    facts: LaneMatrix
    end_ranges: LaneMatrix  # of each end
    end_sums: LaneMatrix
    effects_address: int
    product_address: int


def example_parts(problem: Problem) -> Example:
    """One column. Each group is one part, whose first and last major cells count as ends."""
    edges, n_rows, each = problem.edges, problem.n_rows, np.arange(N_GROUPS)
    starts = np.union1d(np.arange(0, n_rows, 4), edges)
    first, last = np.searchsorted(starts, edges[:-1]), np.searchsorted(starts, edges[1:]) - 1
    base = 6 * np.repeat(each, np.diff(edges)) + [[0], [3]]
    minors = base + problem.random.integers(0, 3, (2, n_rows))
    weight = problem.random.integers(0, 4, n_rows) / 2
    weight[7] = -1.0
    tally = [np.bincount(minors.ravel(), np.tile(abs(weight), 2), 6 * N_GROUPS), each.repeat(6)]
    return problem.tiles() | {
        "chosen": each[::-1],
        "first_part": np.arange(N_GROUPS + 1),
        "starts": starts,
        "opening": first,
        "end_cell": np.column_stack([first, np.where(last > first, last, NO_CELL)]).ravel(),
        "end_total": np.arange(2 * N_GROUPS),
        "first_minor": 6 * np.arange(N_GROUPS + 1),
        "minors": minors.T,
        "slots": minors.T,
        "slot_base": 0 * each,
        "weight": weight,
        "tally": np.column_stack([tally[0], tally[1] > 0]),
        "effects": problem.normal(6 * N_GROUPS, 1),
        "product": problem.normal(6 * N_GROUPS, 1),
        "ranges": -problem.positive(N_GROUPS, N_RANGES),
        "sums": problem.positive(N_GROUPS, N_SUMS),
        "facts": problem.positive(N_GROUPS, N_FACTS),
        "end_ranges": -problem.positive(2 * N_GROUPS, 2),
        "end_sums": problem.positive(2 * N_GROUPS, N_END_SUMS),
        "values": problem.normal(n_rows + SPARE_VALUES),
        "width": 1,
        **dict.fromkeys(("effects_address", "product_address", "direction_address"), 0),
        "fitted": np.zeros((len(starts), 1)),
        "major_weight": np.zeros(len(starts)),
    }


def at(work: Work, field: int, panel: int) -> int:
    return field * work.effects.shape[1] + panel


def sum_over_minors(parts: Parts, place: int, per_cell: LaneMatrix, panel: int) -> Lanes:
    if parts.minors.shape[1] == 0:
        return 0.0
    total = per_cell[parts.minors[place, 0], panel]
    if parts.minors.shape[1] > 1:  # the usual cases cost no loop
        total += per_cell[parts.minors[place, 1], panel]
        for effect in range(2, parts.minors.shape[1]):
            total += per_cell[parts.minors[place, effect], panel]
    return total


def add_to_slots(
    parts: Parts, place: int, base: int, sums: LaneMatrix, panel: int, value: Lanes
) -> None:
    sums[parts.slots[place, 0] + base, panel] += value
    if parts.slots.shape[1] > 1:
        sums[parts.slots[place, 1] + base, panel] += value
        for effect in range(2, parts.slots.shape[1]):
            sums[parts.slots[place, effect] + base, panel] += value


def fetch_ahead(parts: Parts, work: Work, place: int, base: int, panel: int, address: int) -> None:
    """Ask for a later place's first minor cell in the matrix at `address`, and for its slot."""
    later, n_panels = min(place + _LOOKAHEAD, parts.minors.shape[0] - 1), work.effects.shape[1]
    prefetch(address + 8 * LANES * (parts.minors[later, 0] * n_panels + panel))
    slot = parts.slots[later, 0] + base
    prefetch(work.product_address + 8 * LANES * (slot * n_panels + panel))


def end_of(parts: Parts, part: int, cell: int) -> int:
    """The part's end that has a piece of this major cell, or NO_CELL if it has all of it."""
    if cell == parts.end_cell[2 * part]:
        return 2 * part
    return 2 * part + 1 if cell == parts.end_cell[2 * part + 1] else NO_CELL
