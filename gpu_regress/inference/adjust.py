"""Adjusting p-values for the number of groups tested."""

from typing import Literal, get_args

import numpy as np

from gpu_regress.spec import one_of

Adjustment = Literal["bh", "holm", "bonferroni"]


def adjust_p_values(p_value: np.ndarray, method: object) -> np.ndarray:
    """Down each column of a matrix, not counting missing values."""
    method = one_of("adjust", method, get_args(Adjustment))
    columns = np.ascontiguousarray(p_value.T)
    count = (~np.isnan(columns)).sum(axis=1, keepdims=True)
    if method == "bonferroni":
        return np.minimum(columns * count, 1.0).T
    order = np.argsort(np.where(np.isnan(columns), np.inf, columns), axis=1)
    rising, position = np.take_along_axis(columns, order, axis=1), np.arange(columns.shape[1])
    if method == "holm":
        adjusted = np.maximum.accumulate(rising * (count - position), axis=1)
    else:
        adjusted = np.fmin.accumulate((rising * count / (position + 1))[:, ::-1], axis=1)[:, ::-1]
    result = np.empty_like(columns)
    np.put_along_axis(result, order, np.minimum(adjusted, 1.0), axis=1)
    return result.T
