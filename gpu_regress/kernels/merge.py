"""Merging the factors of two sets of rows into the factor of their union."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.householder import eliminate_column
from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    IntMatrix,
    Ints,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    fma,
    kernel,
    team,
    where,
)
from gpu_regress.kernels.packed import (
    COUNTS,
    entry_at,
    gather,
    load_factor,
    normalizer,
    scatter,
    shift_at,
    store_entries,
)

TARGET, SOURCE = range(2)


def absorb_factor(
    r: LaneMatrix, block: LaneMatrix, columns: int, constant: int, scale: LaneMatrix
) -> None:
    """Merge into `r` the factor whose transpose is in `block`. Both have their shifts last."""
    target_weight = source_weight = 0.0
    for j in range(constant):
        target_weight = max(target_weight, r[j, j])
        source_weight = max(source_weight, block[j, j])
    for later in team(columns - constant):
        j = constant + later
        # The heavier factor keeps its shift; the other's may be far from most of the data.
        shift = where(source_weight > target_weight, block[j, columns], r[columns, j])
        for i in range(constant):
            r[i, j] = fma(r[columns, j] - shift, r[i, i], r[i, j])
            block[j, i] = fma(block[j, columns] - shift, block[i, i], block[j, i])
        r[columns, j] = shift

    for j in team(columns):
        largest = 0.0
        for i in range(j + 1):
            largest = max(largest, max(abs(r[i, j]), abs(block[j, i])))
        scale[0, j] = normalizer(largest)
        for i in range(j + 1):
            r[i, j] *= scale[0, j]
            block[j, i] *= scale[0, j]
        block[j, j + 1] = 0.0
    for j in range(columns):
        eliminate_column(r, block, j, columns, j // 2 * 2 + 2)  # below, the column is zero
    for j in team(columns):
        per_scale = 1.0 / scale[0, j]
        for i in range(j + 1):
            r[i, j] *= per_scale


def _example(problem: Problem) -> Example:
    pairs = {"targets": np.arange(0, N_GROUPS, 2), "sources": np.arange(1, N_GROUPS, 2)}
    factors = {"factors": problem.factors(), "others": problem.factors()}
    return pairs | factors | {"problems": N_GROUPS // 2}


@checked_on(_example)
@kernel
def merge_factors(
    item: int,
    factors: FloatMatrix,
    targets: Ints,
    others: FloatMatrix,
    sources: Ints,
    columns: Size,
    constant: Size,
    index: Annotated[IntMatrix, Scratch(2, "LANES")],
    scale: Annotated[LaneMatrix, Scratch(1, "columns", scope="team")],
    block: Annotated[LaneMatrix, Scratch("columns", "columns + 1", scope="team")],
    r: Annotated[LaneMatrix, Scratch("columns + 1", "columns", scope="team", upper=True)],
) -> None:
    """Absorb each `others[source]` into its `factors[target]`."""
    for lane in range(LANES):
        pair = min(item * LANES + lane, targets.shape[0] - 1)
        index[TARGET, lane], index[SOURCE, lane] = targets[pair], sources[pair]
    for at in team(COUNTS):
        total = gather(factors, index, TARGET, at) + gather(others, index, SOURCE, at)
        scatter(factors, index, TARGET, at, total)
    load_factor(factors, index, TARGET, columns - 1, r)
    for j in team(columns):
        block[j, columns] = gather(others, index, SOURCE, shift_at(j))
        if constant == 0:  # to keep ALL_ONES only where both have it
            r[columns, j] += block[j, columns]
        for i in range(j + 1):
            block[j, i] = gather(others, index, SOURCE, entry_at(i, j))
    absorb_factor(r, block, columns, constant, scale)
    store_entries(factors, index, TARGET, columns - 1, r)
    for j in team(columns):
        scatter(factors, index, TARGET, shift_at(j), r[columns, j])
