"""The count, mean and spread of some values in each group, in a form that can be merged."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.table import Column
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, shift_at
from gpu_regress.models.factoring import factor

# NORM is the root of the weighted sum of squares about the mean, which is NaN if COUNT is 0.
COUNT, ROOT_WEIGHT, MEAN, NORM = range(4)


def find_moments(
    batch: Batch, values: Array, weights: Array | None, frequency: Array | None
) -> Array:
    """A row for each group and each column of `values`, over the rows that have it."""
    columns = Columns([Column()], values, weights, frequency)
    r = factor(Design(batch, lambda _: columns, 1, values.shape[1], constant=1))
    root_weight = r[:, entry_at(0, 0)]
    mean = r[:, shift_at(1)] + r[:, entry_at(0, 1)] / root_weight
    return batch.backend.xp.stack([r[:, OBSERVATIONS], root_weight, mean, r[:, entry_at(1, 1)]], 1)


def merge_moments(moments: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Merge each run of rows, on the host. The moments lie along the last axis."""
    if len(starts) == len(moments):
        return moments
    count, root_weight, mean, norm = np.moveaxis(moments, -1, 0)
    owner = np.arange(len(starts)).repeat(np.diff(starts, append=len(moments)))
    whole = np.hypot.reduceat(root_weight, starts)
    # Measured from one of the means, equal means differ by exactly nothing.
    origin = np.fmax.reduceat(mean, starts)
    away = np.where(count > 0, mean - origin[owner], 0.0)
    middle = np.add.reduceat((root_weight / whole[owner]) ** 2 * away, starts)
    spread = np.hypot.reduceat(np.hypot(norm, root_weight * (away - middle[owner])), starts)
    spread[whole == 0] = 0.0
    return np.stack([np.add.reduceat(count, starts), whole, origin + middle, spread], axis=-1)
