"""How much of the response a solved factor's terms explain."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS
from gpu_regress.kernels.language import (
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    IntMatrix,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    checked_on,
    fma,
    in_lane,
    kernel,
    sqrt,
    where,
)
from gpu_regress.kernels.packed import load_factor, normalizer
from gpu_regress.kernels.solve import OFFSET_ROUNDING


def term_effect(r: LaneMatrix, i: int, terms: int, constant: int) -> Lanes:
    """An entry of Q'y, for the unshifted response."""
    return r[i, terms] + (r[terms + 1, terms] * max(r[i, i], 0.0) if i < constant else 0.0)


def explained_norm(r: LaneMatrix, terms: int, constant: int, centred: int) -> Lanes:
    """The root of the explained sum of squares; NaN if there is nothing to explain."""
    largest = squares = 0.0
    for i in range(terms):
        if i >= centred:
            largest = max(largest, abs(term_effect(r, i, terms, constant)))
    scale = normalizer(largest)
    for i in range(terms):
        if i >= centred:
            effect = term_effect(r, i, terms, constant) * scale
            squares = fma(effect, effect, squares)
    norm, noise = sqrt(squares) / scale, abs(r[terms + 1, terms] * r[0, 0]) * OFFSET_ROUNDING
    return where((norm <= noise) & (r[terms, terms] == 0.0), NAN, norm)


@checked_on(lambda p: {"factors": p.factors(), "centred": 1, "explained": np.zeros(N_GROUPS)})
@kernel
def measure_explained(
    item: int,
    factors: FloatMatrix,
    terms: Size,
    constant: Size,
    centred: int,
    explained: Floats,
    index: Annotated[IntMatrix, Scratch(1, "LANES")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1")],
) -> None:
    """`centred` is 1 to leave out the intercept's part, and else 0."""
    for lane in range(LANES):
        index[0, lane] = min(item * LANES + lane, factors.shape[0] - 1)
    load_factor(factors, index, 0, terms, r)
    norm = explained_norm(r, terms, constant, centred)
    for lane in range(LANES):
        explained[index[0, lane]] = in_lane(norm, lane)
