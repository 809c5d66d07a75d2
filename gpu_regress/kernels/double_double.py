"""Sums carried in two floats, for about 32 digits."""

from gpu_regress.kernels.language import Lanes, fma


def add(high: Lanes, low: Lanes, value: Lanes) -> tuple[Lanes, Lanes]:
    """Add to `high`, keeping its rounding error (Knuth's two-sum) in `low`."""
    total = high + value
    arrived = total - high
    return total, low + ((high - (total - arrived)) + (value - arrived))


def add_product(high: Lanes, low: Lanes, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Add the exact product of `a` and `b`."""
    product = a * b
    return add(high, low + fma(a, b, -product), product)
