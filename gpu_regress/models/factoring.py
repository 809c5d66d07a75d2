"""From a design to each fit's factor, and from factors to least-squares solutions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend, items_for
from gpu_regress.data.dense import is_wide
from gpu_regress.data.design import Design
from gpu_regress.kernels.factor import factor_tiles
from gpu_regress.kernels.factor_and_solve import factor_and_solve
from gpu_regress.kernels.factor_in_teams import factor_tiles_in_teams
from gpu_regress.kernels.merge import merge_factors
from gpu_regress.kernels.packed import shift_at
from gpu_regress.kernels.refine import correct_estimates, sum_residual_products
from gpu_regress.kernels.solve import NEEDS_REFINEMENT, REDUCED, Solved, solve_factors
from gpu_regress.models import wide
from gpu_regress.models.missing_patterns import missing_patterns
from gpu_regress.models.solution import Originals


def factor_width(n_terms: int) -> int:
    """The length of a stored factor."""
    return shift_at(n_terms + 1)


def _factor_tiles(design: Design, factors: Array) -> None:
    backend, terms, constant = design.backend, design.n_terms, design.constant
    if is_wide(terms, backend) and design.n_responses == 1:
        wide.factor_tiles(design, factors)
        return
    widest = backend.panel_width(terms, design.n_responses)
    team_rows = backend.team_rows(terms + widest)
    for panels in _response_panels(design, widest):
        width = panels.shape[1]
        kernel = factor_tiles_in_teams if team_rows else factor_tiles
        rows_for = backend.factor_rows if design.n_responses == 1 else backend.block_rows
        height = team_rows or rows_for(terms + width)
        design.launch(kernel, terms, constant, width, height, factors, panels=panels)


def factor(design: Design) -> Array:
    design = design.for_factoring()
    factors = design.per_tile(factor_width(design.n_terms))
    _factor_tiles(design, factors)

    def merge(targets: Array, distance: int) -> None:
        merge_into(design, factors, targets, factors, targets + distance)

    return design.tiles.merge(factors, design.n_responses, merge)


def merge_into(
    design: Design, factors: Array, targets: Array, others: Array, sources: Array
) -> None:
    """Absorb each of some other factors of a design into its target, which must be distinct."""
    if is_wide(design.n_terms, design.backend):
        wide.merge_factors(design, factors, targets, others, sources)
    elif len(targets):
        arguments = (factors, targets, others, sources, design.n_terms + 1, design.constant)
        design.backend.launch(merge_factors, items_for(len(targets), design.backend), *arguments)


def _response_panels(design: Design, widest: int) -> Iterator[np.ndarray]:
    """Matrices whose rows list responses that can share a factorisation; one for each width."""
    if design.n_responses == 1 or widest == 1:
        yield np.arange(design.n_responses).reshape(-1, 1)
        return
    patterns = np.arange(design.n_responses)
    if design.batch.piece_rows is None:
        patterns = missing_patterns(design.columns.responses, design.backend)
    responses = np.argsort(patterns, kind="stable")
    _, starts, counts = np.unique(patterns[responses], return_index=True, return_counts=True)
    widths = np.minimum(2 ** np.ceil(np.log2(counts)).astype(np.int64), widest)
    position = np.arange(len(responses)) - np.repeat(starts, counts)
    last, width_of = np.repeat(starts + counts - 1, counts), np.repeat(widths, counts)
    for width in np.unique(widths):
        first = np.flatnonzero((width_of == width) & (position % width == 0))
        # A short panel repeats its last response.
        yield responses[np.minimum(first[:, None] + np.arange(width), last[first, None])]


def empty_solved(n_fits: int, n_terms: int, backend: Backend) -> Solved:
    xp = backend.xp
    return Solved(
        estimate=xp.empty((n_fits, n_terms)),
        std_error=xp.empty((n_fits, n_terms)),
        rank=xp.empty(n_fits, np.int64),
        sigma=xp.empty(n_fits),
        flags=xp.empty(n_fits, np.int64),
    )


def noise_for_kernel(noise: Array | None, n_terms: int, backend: Backend) -> Array:
    """A kernel takes a matrix with no rows for none."""
    xp = backend.xp
    return xp.empty((0, n_terms + 1)) if noise is None else xp.ascontiguousarray(noise)


def solve(
    factors: Array,
    n_terms: int,
    constant: int,
    backend: Backend,
    *,
    min_obs: int = 1,
    storage_rounding: np.ndarray | None = None,
    noise: Array | None = None,
    originals: Array | None = None,
) -> Solved:
    """Run the kernel `solve_factors`, which changes `factors`. `reduce_factor` has the options."""
    xp, n_fits = backend.xp, len(factors)
    solved = empty_solved(n_fits, n_terms, backend)
    rounding = np.zeros((1, n_terms + 1)) if storage_rounding is None else storage_rounding
    noise = noise_for_kernel(noise, n_terms, backend)
    originals = xp.empty((0, 0)) if originals is None else originals

    def by_kernel(
        factors: Array, rounding: Array, noise: Array, originals: Array, out: Solved
    ) -> None:
        arguments = (factors, n_terms, constant, min_obs, rounding, noise, originals, out)
        backend.launch(solve_factors, items_for(len(factors), backend), *arguments)

    if not is_wide(n_terms, backend):
        by_kernel(factors, rounding, noise, originals, solved)
    elif len(
        left := wide.solve_regular(factors, constant, min_obs, rounding, noise, solved, backend)
    ):
        wholes = [factors, noise, originals, *solved]
        parts = [whole[left] if len(whole) else whole for whole in wholes]
        by_kernel(parts[0], rounding[left % len(rounding)], parts[1], parts[2], Solved(*parts[3:]))
        for whole, part in zip(wholes, parts, strict=True):
            if len(whole):
                whole[left] = part
    return solved


def fit_design(
    design: Design, min_obs: int, storage_rounding: np.ndarray, noise: Array | None
) -> tuple[Array, Solved, Originals | None]:
    """Factor, solve and refine: the solved factors, the solutions and the true factors."""
    backend, terms, constant = design.backend, design.n_terms, design.constant
    xp = backend.xp
    room = xp.empty((design.n_fits, factor_width(terms)))  # written only for `REDUCED` fits
    # A card saves a launch and a pass over the factors. The CPU is faster with two kernels.
    has_own_thread = backend.lanes == design.n_responses == 1 and not backend.team_rows(terms + 1)
    if has_own_thread and design.tiles.first is None:
        factors = design.per_tile(factor_width(terms))
        solved, any_flagged = empty_solved(design.n_fits, terms, backend), xp.zeros(1, np.int64)
        noise = noise_for_kernel(noise, terms, backend)
        sizes = (terms, constant, backend.factor_rows(terms + 1))
        arrays = (storage_rounding, noise, factors, room, solved, any_flagged)
        design.launch(factor_and_solve, *sizes, min_obs, *arrays)
        is_plain = not backend.to_host(any_flagged)[0]
    else:
        factors = factor(design)
        options: dict[str, Any] = {"storage_rounding": storage_rounding, "noise": noise}
        solved = solve(
            factors, terms, constant, backend, min_obs=min_obs, originals=room, **options
        )
        is_plain = not bool(solved.flags.any())
    return factors, solved, None if is_plain else finish(design, factors, solved, room)


def finish(design: Design, factors: Array, solved: Solved, room: Array) -> Originals | None:
    """Refine the fits that need it, and list the true factors that `solve` put in `room`."""
    if bool((solved.flags & NEEDS_REFINEMENT).any()):
        _refine(design, factors, solved)
    xp, reduced = design.backend.xp, solved.flags & REDUCED != 0
    fits = xp.flatnonzero(reduced)
    if 2 * len(fits) <= len(room):
        return Originals(fits, room[fits]) if len(fits) else None
    room[~reduced] = factors[~reduced]  # it is less work to list them all
    return Originals(xp.arange(len(room)), room)


def _refine(design: Design, factors: Array, solved: Solved) -> None:
    backend, terms = design.backend, design.n_terms
    sums = design.per_tile(2 * terms + 1, zeroed=True)
    design.launch(sum_residual_products, terms, design.block_rows, factors, solved, sums)
    sums = design.merge_totals(sums, n_pairs=terms)
    arguments = (factors, sums, terms, design.constant, solved)
    backend.launch(correct_estimates, items_for(len(factors), backend), *arguments)
