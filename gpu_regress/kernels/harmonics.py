"""Sines and cosines of a fraction of a turn, which are exactly 0 or ±1 at each quarter."""

import math

from gpu_regress.kernels.language import (
    LANES,
    FloatMatrix,
    Floats,
    Lanes,
    checked_on,
    fma,
    kernel,
    where,
)
from gpu_regress.kernels.row_runs import example_rows, load_rows, store_rows

TURN = 2 * math.pi
NO_FRACTION = 2.0**52  # floats from here on are whole numbers
SERIES_TERMS = 11  # Taylor's series then has every digit up to a quarter of a turn
PHASE_ROUNDING = 2.0**-51  # in turns, for each turn


def nearest_whole(x: Lanes) -> Lanes:
    size = where(abs(x) < NO_FRACTION, (abs(x) + NO_FRACTION) - NO_FRACTION, abs(x))
    return where(x < 0.0, -size, size)


def sine(turns: Lanes, rounding: Lanes) -> Lanes:
    """Of at most a quarter of a turn. An angle within its `rounding` is 0."""
    angle = where(abs(turns) <= rounding, 0.0, TURN * turns)
    series = 1.0
    for term in range(SERIES_TERMS):
        power = 2.0 * (SERIES_TERMS - term)
        series = fma(angle * angle * (-1.0 / (power * (power + 1.0))), series, 1.0)
    return angle * series


@checked_on(lambda problem: example_rows(problem, 4) | {"period": 0.7})
@kernel
def evaluate_harmonics(
    item: int, length: int, period: float, x: Floats, basis: FloatMatrix
) -> None:
    """The sine and the cosine of each frequency in turn.

    Sampled twice a cycle, a sine is all zeros, and the rounding of the times must not be fitted.
    """
    row, stop = item * length, min((item + 1) * length, x.shape[0])
    while row < stop:
        n = min(LANES, stop - row)
        time = load_rows(x, row, n)
        within = fma(-nearest_whole(time / period), period, time)  # exact, however late it is
        is_exact = (nearest_whole(time) == time) & (nearest_whole(period) == period)
        rounding = where(is_exact, 1.0, 1.0 + abs(time) / period) * PHASE_ROUNDING
        for k in range(1, basis.shape[0] // 2 + 1):
            turns = within * k / period
            turns -= nearest_whole(turns)
            rising = min(abs(turns), 0.5 - abs(turns))
            wave = sine(where(turns < 0.0, -rising, rising), rounding * k)
            store_rows(basis, 2 * k - 2, row, n, time, wave)
            store_rows(basis, 2 * k - 1, row, n, time, sine(0.25 - abs(turns), rounding * k))
        row += n
