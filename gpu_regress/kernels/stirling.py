"""What Stirling's formula leaves of log-factorials, for likelihoods that must not cancel.

δ(z) = log z! - (z log z - z) - log(2πz) / 2 has a series in 1 / z that is exact to rounding from
LARGE on. A smaller z is moved up by LARGE, since z! = (z + 1)! / (z + 1).
"""

from gpu_regress.kernels.language import Lanes, any_lane, fma, log, sqrt, where

ROOT_TWO_PI = 2.5066282746310002
LARGE = 10


def times_log(x: Lanes) -> Lanes:
    """`x log x`, which is 0 at 0."""
    inside = (x > 0.0) & (x != 1.0)
    return where(inside, x * log(x), 0.0) if any_lane(inside) else 0.0


def log_factorial_excess(n: Lanes) -> Lanes:
    """`log(n!) - (n log n - n)`."""
    is_plain, is_small = (n == 0.0) | (n == 1.0), n < LARGE
    if not any_lane(~is_plain):
        return n
    z = where(is_small, n + LARGE, n)
    per_z, skipped = 1.0 / z, 1.0
    square = per_z * per_z
    series = fma(fma(-691.0 / 360360.0, square, 1.0 / 1188.0), square, -1.0 / 1680.0)
    series = fma(fma(fma(series, square, 1.0 / 1260.0), square, -1.0 / 360.0), square, 1.0 / 12.0)
    for k in range(LARGE):
        skipped *= (n + (k + 1)) * per_z
    excess = log(ROOT_TWO_PI * sqrt(z) / where(is_small, skipped, 1.0)) + series * per_z
    if any_lane(is_small):
        excess += where(is_small, n * log(z / max(n, 1e-300)) - LARGE, 0.0)
    return where(is_plain, n, excess)


def remainder_slopes(per_z: Lanes) -> tuple[Lanes, Lanes]:
    """The first two derivatives of δ(z) by 1 / z, which may be 0."""
    is_small = per_z > 1.0 / LARGE
    a = per_z
    if any_lane(is_small):
        a = where(is_small, per_z / fma(1.0 * LARGE, per_z, 1.0), per_z)
    square = a * a
    first = fma(fma(-691.0 / 32760.0, square, 1.0 / 132.0), square, -1.0 / 240.0)
    first = fma(fma(fma(first, square, 1.0 / 252.0), square, -1.0 / 120.0), square, 1.0 / 12.0)
    second = fma(fma(2.0 / 33.0, square, -1.0 / 40.0), square, 1.0 / 63.0)
    second = a * fma(second, square, -1.0 / 60.0)
    if not any_lane(is_small):
        return first, second
    # The derivatives by z, from those at z + LARGE.
    z = 1.0 / per_z
    slope = log(per_z / a) + 0.5 * (per_z - a) - square * first
    bend = square * a * fma(a, second, 2.0 * first) + (a - per_z) + 0.5 * (square - per_z * per_z)
    for k in range(LARGE):
        term = 1.0 / (z + k)
        slope, bend = slope - term, fma(term, term, bend)
    first = where(is_small, -z * z * slope, first)
    return first, where(is_small, z * z * z * fma(z, bend, 2.0 * slope), second)
