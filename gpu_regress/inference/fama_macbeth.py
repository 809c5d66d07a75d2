"""Averaging estimates across groups, as Fama and MacBeth (1973) did across periods."""

from typing import Any, NamedTuple

import numpy as np

from gpu_regress.backends import Array


class Average(NamedTuple):
    mean: Array
    std_error: Array
    count: Array


def average_over_groups(values: Array, lags: int, xp: Any) -> Average:
    """Down each column, skipping NaN, with Bartlett weights between the values that remain."""
    present = ~xp.isnan(values)
    count = present.sum(axis=0)
    mean = xp.where(present, values, 0.0).sum(axis=0) / count
    deviation = xp.where(present, values - mean, 0.0)
    unit = xp.maximum(xp.abs(deviation).max(axis=0), 1e-300)
    deviation /= unit
    if lags:
        order = xp.argsort((~present).astype(np.uint8), axis=0, kind="stable")
        deviation = xp.take_along_axis(deviation, order, axis=0)
    squares = (deviation * deviation).sum(axis=0)
    for lag in range(1, min(lags, len(values) - 1) + 1):
        squares += 2 * (1 - lag / (lags + 1)) * (deviation[lag:] * deviation[:-lag]).sum(axis=0)
    variance = xp.where(count > 1, squares / count / (count - 1), np.nan)
    return Average(mean, xp.sqrt(xp.maximum(variance, 0.0)) * unit, count)
