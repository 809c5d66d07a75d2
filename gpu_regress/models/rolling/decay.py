"""Weights that halve with age."""

import math

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.models.model import ORDER
from gpu_regress.models.rolling.calendar import HALFLIVES_REMEMBERED, Calendar, look_up
from gpu_regress.models.rolling.merging import Decay
from gpu_regress.models.rolling.windows import Windows, spread


def find_decay(calendar: Calendar, design: Design, windows: Windows) -> tuple[Decay, Windows]:
    """The rows' times, and the windows without the rows that have faded away.

    Ages count from a window's newest usable row. No result depends on the scale of the weights, and
    so they stay in range however long the data has been missing.
    """
    backend, batch = design.backend, design.batch
    xp, offsets = backend.xp, batch.offsets
    times = xp.arange(batch.n_rows)
    if calendar.clock is not None:
        times = look_up(calendar.clock, batch.whole.variables[ORDER])
    clock = latest = (times - spread(times[offsets[:-1]], offsets, backend)).astype(np.float64)
    usable = design.columns.usable()
    if not bool(usable.all()):
        usable[offsets[:-1]] = True  # so that nothing comes from the group before
        latest = clock[usable][xp.cumsum(usable) - 1]
    decay, memory = Decay(clock, latest, calendar.rate), HALFLIVES_REMEMBERED * math.log(2)
    return decay, windows.since(windows.at_end(latest) - memory / calendar.rate, clock)


def count_observations(design: Design, windows: Windows) -> tuple[Array, Array]:
    """Each window's usable rows, and those counted by their frequency."""
    usable, repeats = design.columns.usable(), design.columns.frequency
    used = windows.count(usable)
    if repeats is None:
        return used, used
    return used, windows.count(design.backend.xp.where(usable, repeats, 0).astype(np.int64))
