"""The middle of the sandwich that decay gives a window, in whitened coordinates as in scores.py."""

from typing import Annotated

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    IntMatrix,
    LaneMatrix,
    Scratch,
    Size,
    checked_on,
    fma,
    kernel,
)
from gpu_regress.kernels.packed import entry_at, gather, load_factor, scatter, shift_at
from gpu_regress.kernels.rows import ROOT_WEIGHT, WEIGHT_FIELDS
from gpu_regress.kernels.whiten import add_products, whiten_block


def _two_factors(problem: Problem) -> Example:
    products = problem.normal(N_GROUPS, problem.terms**2)
    return {"factors": problem.factors(), "squared": problem.factors(), "products": products}


@checked_on(_two_factors, height=lambda terms: terms + terms % 2)
@kernel
def whiten_squared(
    item: int,
    factors: FloatMatrix,
    squared: FloatMatrix,
    terms: Size,
    constant: Size,
    height: Size,
    products: FloatMatrix,
    index: Annotated[IntMatrix, Scratch(1, "LANES")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(3, "height")],
    meat: Annotated[LaneMatrix, Scratch("terms", "terms")],
) -> None:
    """T'BT, where `squared` is the factor of B. `height` is `terms`, rounded up to be even."""
    for lane in range(LANES):
        index[0, lane] = min(item * LANES + lane, factors.shape[0] - 1)
    load_factor(factors, index, 0, terms, r)
    for i in range(height):
        weight[ROOT_WEIGHT, i], block[terms, i] = 1.0, 0.0
    for j in range(terms):
        change, r[terms + 1, j] = gather(squared, index, 0, shift_at(j)) - r[terms + 1, j], 0.0
        for i in range(height):
            block[j, i] = 0.0
        for i in range(j + 1):
            block[j, i] = gather(squared, index, 0, entry_at(i, j))
            meat[i, j] = 0.0
        for i in range(min(constant, j)):
            block[j, i] = fma(change, block[i, i], block[j, i])
    whiten_block(r, block, weight, height, terms, per_row)
    add_products(block, height, terms, meat)
    for j in range(terms):
        for k in range(terms):
            scatter(products, index, 0, j * terms + k, meat[min(j, k), max(j, k)])
