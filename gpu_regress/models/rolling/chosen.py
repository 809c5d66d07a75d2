"""Windows that keep their factors: those at chosen ends, with decay or with robust errors."""

from dataclasses import replace

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.table import Column
from gpu_regress.data.variables import Variables
from gpu_regress.kernels.accumulate import NEWEST
from gpu_regress.kernels.packed import OBSERVATIONS, USED_ROWS
from gpu_regress.kernels.solve import BASELINE_ABSENT
from gpu_regress.kernels.whiten import PROJECTED_FITTED, PROJECTED_RESIDUAL, project_rows
from gpu_regress.models.factoring import solve
from gpu_regress.models.model import Model
from gpu_regress.models.rolling.decay import count_observations
from gpu_regress.models.rolling.errors import allow_for_decay, apply_meat, robust_meat
from gpu_regress.models.rolling.merging import Decay, Merger
from gpu_regress.models.rolling.windows import Windows
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import FAILED


def solve_windows(
    model: Model,
    design: Design,
    windows: Windows,
    weighing: Windows,
    decay: Decay | None,
    noise: Array | None,
) -> Solution:
    """A fit for each window. `weighing` are the windows without the rows that have faded away."""
    backend, factors = design.backend, Merger(design, decay).windows(weighing)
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
        solution = allow_for_decay(design, weighing, decay, total_decay, solution)
    if model.covariance.is_robust:
        meat = robust_meat(design, weighing, decay, solution, model.covariance)
        solution = replace(solution, meat=meat)
    return solution if solution.meat is None else apply_meat(design, solution)


def _rows_with_results(design: Design, windows: Windows) -> Design:
    """A group for each window, of the rows whose results it gives."""
    backend, columns, ends = design.backend, design.columns, windows.ends
    if ends is None:
        batch = Batch.of(design.batch.whole.variables, windows.edges, backend)
        return design.with_columns(columns, batch=batch, given_tiles=None)

    def at_ends(array: Array | None) -> Array | None:
        return None if array is None else array[ends]

    terms = [
        Column(at_ends(term.values), at_ends(term.codes), term.level) for term in columns.terms
    ]
    own = Columns(
        terms, columns.response[ends], at_ends(columns.weights), at_ends(columns.frequency)
    )
    batch = Batch.of(Variables.of({"": ends}), backend.xp.arange(len(ends) + 1), backend)
    batch = replace(batch, group_size=1)
    return design.with_columns(own, batch=batch, given_tiles=None)


def _project(design: Design, factors: Array) -> Array:
    xp = design.backend.xp
    projection = xp.empty((3, design.batch.n_rows))
    arguments = (design.n_terms, design.block_rows, factors, xp.empty((0, 1)), False, projection)
    design.launch(project_rows, *arguments)
    return projection


def diagnose_windows(design: Design, windows: Windows, solution: Solution) -> dict[str, Array]:
    """Each result's row as its own window fits it, and as the one before forecasts it."""
    xp, design = design.backend.xp, _rows_with_results(design, windows)
    failed = solution.flags & FAILED != 0
    own = xp.where(failed[windows.of_results], np.nan, _project(design, solution.factors))

    no_response = Columns(design.columns.terms, xp.broadcast_to(xp.zeros(1), design.batch.n_rows))
    tiles = replace(design.tiles, owner=xp.maximum(design.tiles.owner - 1, 0))
    ahead = _project(design.with_columns(no_response, given_tiles=tiles), solution.factors)
    unforeseen = xp.concatenate([failed[:1], failed[:-1]])
    unforeseen[windows.series[:-1]] = True
    forecast = xp.where(unforeseen[windows.of_results], np.nan, ahead[PROJECTED_FITTED])
    fitted, residual = own[PROJECTED_FITTED], own[PROJECTED_RESIDUAL]
    return {"fitted": fitted, "residual": residual, "forecast": forecast}
