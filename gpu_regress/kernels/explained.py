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
from gpu_regress.kernels.packed import entry_at, gather, normalizer, shift_at
from gpu_regress.kernels.solve import OFFSET_ROUNDING


def term_effect(r: LaneMatrix, i: int, last: int, shift: Lanes, constant: int) -> Lanes:
    """An entry of Q'y, for the unshifted response, which is in the column `last`."""
    return r[i, last] + (shift * max(r[i, i], 0.0) if i < constant else 0.0)


def norm_of_effects(
    r: LaneMatrix, terms: int, last: int, shift: Lanes, constant: int, centred: int
) -> Lanes:
    largest = squares = 0.0
    for i in range(terms):
        if i >= centred:
            largest = max(largest, abs(term_effect(r, i, last, shift, constant)))
    scale = normalizer(largest)
    for i in range(terms):
        if i >= centred:
            effect = term_effect(r, i, last, shift, constant) * scale
            squares = fma(effect, effect, squares)
    return sqrt(squares) / scale


def unless_constant(norm: Lanes, shifted_away: Lanes, residual: Lanes) -> Lanes:
    return where((norm <= abs(shifted_away) * OFFSET_ROUNDING) & (residual == 0.0), NAN, norm)


def explained_norm(r: LaneMatrix, terms: int, constant: int, centred: int) -> Lanes:
    """The root of the explained sum of squares; NaN if there is nothing to explain."""
    shift = r[terms + 1, terms]
    norm = norm_of_effects(r, terms, terms, shift, constant, centred)
    return unless_constant(norm, shift * r[0, 0], r[terms, terms])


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
    effects: Annotated[LaneMatrix, Scratch("terms + 1", 1)],
) -> None:
    """`centred` is 1 to leave out the intercept's part, and else 0."""
    for lane in range(LANES):
        index[0, lane] = min(item * LANES + lane, factors.shape[0] - 1)
    shift = gather(factors, index, 0, shift_at(terms))
    for i in range(terms + 1):  # the rest of the factor is not needed
        effects[i, 0] = gather(factors, index, 0, entry_at(i, terms))
        if i < constant:
            effects[i, 0] += shift * max(gather(factors, index, 0, entry_at(i, i)), 0.0)
    norm = norm_of_effects(effects, terms, 0, shift, 0, centred)
    first = gather(factors, index, 0, entry_at(0, 0))
    norm = unless_constant(norm, shift * first, effects[terms, 0])
    for lane in range(LANES):
        explained[index[0, lane]] = in_lane(norm, lane)
