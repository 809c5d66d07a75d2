"""Windows that keep their factors: those at chosen ends, with decay or with robust errors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.sorting import group_of_rows
from gpu_regress.data.table import Column
from gpu_regress.data.tiles import Tiles
from gpu_regress.data.variables import Variables
from gpu_regress.kernels.accumulate import NEWEST
from gpu_regress.kernels.packed import OBSERVATIONS, USED_ROWS
from gpu_regress.kernels.solve import BASELINE_ABSENT
from gpu_regress.kernels.window_rows import project_window_rows
from gpu_regress.models.factoring import solve
from gpu_regress.models.model import Model
from gpu_regress.models.rolling.decay import count_observations
from gpu_regress.models.rolling.errors import allow_for_decay, meat_of_windows
from gpu_regress.models.rolling.merging import Decay, Merger
from gpu_regress.models.rolling.windows import Windows
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED
from gpu_regress.models.steps import with_meat


def solve_windows(
    model: Model,
    design: Design,
    windows: Windows,
    weighing: Windows,
    decay: Decay | None,
    noise: Array | None,
) -> Solution:
    """A fit for each window. `weighing` are the windows without the rows that have faded away."""
    merger = Merger(design, decay)
    backend, factors = design.backend, merger.windows(weighing)
    if decay is not None:
        total_decay = factors[:, OBSERVATIONS].copy()
        used_rows, factors[:, OBSERVATIONS] = count_observations(design, windows)
    solved = solve(
        factors,
        design.n_terms,
        design.constant,
        backend,
        min_obs=model.min_obs,
        storage_rounding=model.storage_rounding,
        noise=noise,
    )
    if noise is not None:
        stands_in = backend.xp.isinf(noise).any(axis=1)
        solved.flags[:] |= (stands_in & (solved.flags & FAILED == 0)) * BASELINE_ABSENT
    solution = Solution(factors, *solved, n_rows=windows.stop - windows.start)
    if decay is not None:
        factors[:, USED_ROWS], factors[:, NEWEST] = used_rows, 0.0
        solution = allow_for_decay(
            design, merger.squared().windows(weighing), total_decay, solution
        )
    if model.covariance.is_robust:
        meat = meat_of_windows(design, weighing, decay, solution, model.covariance)
        solution = replace(solution, meat=meat)
    if solution.meat is None:
        return solution
    return with_meat(model.covariance, design, solution, solution.meat, None)


def _rows_with_results(design: Design, windows: Windows) -> Design:
    """A tile for each window, of the rows whose results it gives."""
    backend, columns, ends = design.backend, design.columns, windows.ends
    each = backend.xp.arange(len(windows))
    if ends is None:
        return design.with_columns(columns, given_tiles=Tiles(backend, windows.edges, each, each))

    def at_ends(array: Array | None) -> Array | None:
        return None if array is None else array[ends]

    terms = [
        Column(at_ends(term.values), at_ends(term.codes), term.level) for term in columns.terms
    ]
    own = Columns(
        terms, columns.response[ends], at_ends(columns.weights), at_ends(columns.frequency)
    )
    batch = Batch.of(Variables.of({"": ends}), backend.xp.arange(len(ends) + 1), backend)
    return design.with_columns(
        own, batch=batch, given_tiles=Tiles(backend, batch.offsets, each, each)
    )


def diagnose_windows(
    design: Design, windows: Windows, solution: Solution, fits: Array, found: Sequence[Array]
) -> None:
    """Store each result's fitted value and residual, and its forecast from the window before."""
    backend, xp = design.backend, design.backend.xp
    series = xp.concatenate([group_of_rows(windows.series, backend), xp.full(1, -1, np.int64)])
    arguments = (design.n_terms, solution.factors, solution.flags & FAILED, series, fits, *found)
    _rows_with_results(design, windows).launch(project_window_rows, *arguments)
