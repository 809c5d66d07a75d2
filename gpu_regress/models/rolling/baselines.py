"""The windows in which another level stands in for a category's baseline."""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.kernels.solve import BASELINE_ABSENT
from gpu_regress.models.model import Model
from gpu_regress.models.ranges import named_baselines
from gpu_regress.models.rolling.windows import Windows
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED


def first_levels(model: Model, design: Design, windows: Windows) -> Array | None:
    """The lowest code of each contrasted category among each window's usable rows."""
    if not model.contrasted:
        return None
    xp, usable = design.backend.xp, design.columns.usable()
    lowest = xp.full((len(windows), len(model.contrasted)), np.inf)
    for at, category in enumerate(model.contrasted):
        codes = design.batch.whole.variables[category.variable]
        for code in reversed(range(len(category.levels))):
            xp.copyto(lowest[:, at], code, where=windows.count(usable & (codes == code)) > 0)
    return lowest


def below_baseline(model: Model, design: Design, windows: Windows, first_level: Array) -> Array:
    """Which results' rows have a level below the baseline of the window before."""
    xp, variables = design.backend.xp, design.batch.whole.variables
    before = first_level[xp.maximum(xp.arange(len(windows))[windows.of_results] - 1, 0)]
    rows = slice(None) if windows.ends is None else windows.ends
    codes = xp.stack([variables[each.variable][rows] for each in model.contrasted], axis=1)
    return (codes < before).any(axis=1)


def flag_named_baselines(
    model: Model, design: Design, windows: Windows, fits: Array, results: Solution
) -> None:
    """A collinear term that has every level drops its named baseline, or another in its absence."""
    xp, columns = design.backend.xp, design.columns
    for at, others in named_baselines(model):
        usable = columns.usable()
        has_rows = {
            j: windows.count(usable & (columns.terms[j].dense(xp) != 0))[windows.of_results] > 0
            for j in (at, *others)
        }
        dropped = xp.stack([has_rows[j] & xp.isnan(results.estimate[:, j][fits]) for j in others])
        changed = dropped.any(axis=0) & ~has_rows[at] & (results.flags[fits] & FAILED == 0)
        results.flags[fits] |= changed * BASELINE_ABSENT
