"""The exact rank of three or more effects' dummies, by elimination modulo a prime.

Subtracting from each row its witness in the group's largest effect eliminates that effect. What is
left are constraints on the other cells, whose places count from 0 in each group.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.cells import CellLayout, example_cells
from gpu_regress.kernels.examples import Example, Problem
from gpu_regress.kernels.language import IntMatrix, Ints, Scratch, Size, checked_on, kernel

PRIME = 2**31 - 1  # products fit in 64 bits
_MIXER = 1_103_515_245


def _example(problem: Problem) -> Example:
    example, n_groups = example_cells(problem), len(problem.edges) - 1
    n_rows, size = problem.edges[-1], problem.sizes.get("most_cells", 8)
    return example | {
        "offsets": problem.edges,
        "rank": np.full(n_groups, problem.terms),
        "constraints": problem.random.integers(0, size, (n_rows, 4)),
        "first_place": np.arange(n_groups + 1) * size,
        "bound": np.full(n_groups, size),
        "solution": problem.random.integers(0, 2, max(n_groups * size, len(example["witness"]))),
        "largest": np.arange(n_groups) % 4 - 1,
        "broken": np.zeros(n_rows),
    }


def _example_of_rows(problem: Problem) -> Example:
    example, n_groups = _example(problem), len(problem.edges) - 1
    return example | {
        "sample": problem.edges[:-1] + 2,
        "groups": np.arange(n_groups),
        "largest": np.arange(n_groups) % 3,
        "used_before": np.arange(len(example["witness"])),
        "place_base": -example["first_cell"],
    }


@checked_on(_example_of_rows)
@kernel
def write_constraints(
    item: int,
    layout: CellLayout,
    sample: Ints,
    groups: Ints,
    witness: Ints,
    largest: Ints,
    used_before: Ints,
    place_base: IntMatrix,
    constraints: IntMatrix,
) -> None:
    """The places of a row's cells, each beside its witness's. An unusable row says 0 = 0."""
    row, group = sample[item], groups[item]
    other = witness[layout.cells[largest[group], row]]
    for at in range(layout.cells.shape[0] - 1):
        effect = at if at < largest[group] else at + 1
        constraints[item, 2 * at] = constraints[item, 2 * at + 1] = 0
        if layout.weight[row] > 0.0:
            base = place_base[effect, group]
            constraints[item, 2 * at] = base + used_before[layout.cells[effect, row]]
            constraints[item, 2 * at + 1] = base + used_before[layout.cells[effect, other]]


def inverse_of(number: int) -> int:
    if number == 1 or number == PRIME - 1:
        return number
    inverse, power, exponent = 1, number, PRIME - 2
    while exponent > 0:
        inverse = inverse * power % PRIME if exponent & 1 else inverse
        power, exponent = power * power % PRIME, exponent // 2
    return inverse


def add_multiple(basis: IntMatrix, vector: int, multiple: int, pivot: int, place: int) -> None:
    total = basis[vector, place] + multiple * basis[pivot, place]
    total = (total & PRIME) + total // (PRIME + 1)  # the remainder, give or take one PRIME
    basis[vector, place] = total - PRIME if total >= PRIME else total


def misfit_of(constraints: IntMatrix, row: int, basis: IntMatrix, vector: int) -> int:
    total = 0
    for at in range(0, constraints.shape[1], 2):
        total += basis[vector, constraints[row, at]] - basis[vector, constraints[row, at + 1]]
    return total % PRIME if total else 0


@checked_on(_example, most_cells=8)
@kernel
def impose_constraints(
    group: int,
    offsets: Ints,
    constraints: IntMatrix,
    first_place: Ints,
    bound: Ints,
    most_cells: Size,
    rank: Ints,
    solution: Ints,
    basis: Annotated[IntMatrix, Scratch("most_cells", "most_cells", looked_up=True)],
    support: Annotated[IntMatrix, Scratch("most_cells", 1, looked_up=True)],
) -> None:
    """Find the rank of a group's constraints, up to `bound`, and an arbitrary solution to them.

    A constraint lists pairs of places, whose differences must add up to zero.
    """
    size = first_place[group + 1] - first_place[group]
    for vector in range(size):
        for place in range(size):
            basis[vector, place] = 1 if vector == place else 0
    free = size
    for row in range(offsets[group], offsets[group + 1]):
        if size - free >= bound[group]:
            break
        pivot, per_misfit, n_support = -1, 0, 0
        for vector in range(free):
            misfit = misfit_of(constraints, row, basis, vector)
            if misfit and pivot < 0:
                pivot, per_misfit = vector, inverse_of(misfit)
                for place in range(size):
                    support[n_support, 0] = place
                    n_support += 1 if basis[pivot, place] else 0
            elif misfit:
                multiple = PRIME - misfit * per_misfit % PRIME
                is_dense = 4 * n_support > size  # and so quicker taken whole
                for place in range(size if is_dense else 0):
                    add_multiple(basis, vector, multiple, pivot, place)
                for at in range(0 if is_dense else n_support):
                    add_multiple(basis, vector, multiple, pivot, support[at, 0])
        if pivot >= 0:
            free -= 1
            for place in range(size):
                basis[pivot, place] = basis[free, place]
    rank[group] = size - free
    first, multiple = first_place[group], 1
    for place in range(size):
        solution[first + place] = 0
    for vector in range(free):
        multiple = (multiple * multiple + _MIXER) % PRIME
        for place in range(size):
            moved = solution[first + place] + multiple * basis[vector, place]
            solution[first + place] = moved % PRIME


@checked_on(_example)
@kernel
def find_broken_rows(
    tile: int, layout: CellLayout, witness: Ints, largest: Ints, solution: Ints, broken: Ints
) -> None:
    """Mark the rows that the cells' values do not satisfy. A `largest` of -1 skips a group."""
    eliminated = largest[layout.owner[tile]]
    for row in range(layout.edges[tile], layout.edges[tile + 1]):
        total = 0
        if eliminated >= 0 and layout.weight[row] > 0.0:
            other = witness[layout.cells[eliminated, row]]
            for effect in range(layout.cells.shape[0]):
                total += solution[layout.cells[effect, row]] - solution[layout.cells[effect, other]]
        broken[row] = 1 if total % PRIME else 0
