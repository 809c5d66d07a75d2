"""Solving each group's linear programme: short groups in one kernel, and long ones pass by pass."""

import numpy as np

from gpu_regress.backends import Array, items_for, passes_per_wait
from gpu_regress.data.design import Design
from gpu_regress.kernels import simplex, vertices
from gpu_regress.models.orthonormal import Orthonormal, by_length


def best_vertices(
    problem: Orthonormal,
    design: Design,
    columns: Array,
    kept: Array,
    probability: float,
    fits: Array,
) -> Array:
    """Some fits' coefficients, for a design of the `columns`: the problem's, or a part of it."""
    xp, frequency = problem.xp, design.columns.frequency
    programme = simplex.Programme(
        columns,
        xp.empty(0) if frequency is None else xp.ascontiguousarray(frequency, np.float64),
        xp.ascontiguousarray(design.batch.offsets),
        xp.ascontiguousarray(kept, np.float64),
        problem.typical.reshape(-1, 1),
        xp.ascontiguousarray(problem.n_obs).reshape(-1, 1),
        probability,
        xp.zeros(kept.shape),
    )
    short, height, long = by_length(design, fits)
    design.only(short).launch(vertices.solve_short_programmes, design.n_terms, height, programme)
    if bool(long.any()):
        _solve_long(design, programme, long)
    return programme.coefficients


def _solve_long(design: Design, programme: simplex.Programme, fits: Array) -> None:
    xp, terms, residuals = design.backend.xp, design.n_terms, programme.columns[-1:].copy()
    design = design.with_columns(design.columns._replace(responses=residuals[0]))
    bases = xp.empty((design.n_fits, (terms + simplex.KEPT_ROWS) * terms))
    facts = xp.zeros((design.n_fits, simplex.N_FACTS))
    totals, backend = design.per_tile(simplex.SCORES + terms), design.backend

    def steer(at: Array, is_first: bool, merged: Array) -> None:
        arguments = (at, terms, is_first, programme, merged, bases, facts)
        backend.launch(vertices.steer_long_programmes, items_for(len(at), backend), *arguments)

    steer(xp.flatnonzero(fits), True, totals)
    while len(at := xp.flatnonzero(fits)):
        some, arrays = design.only(fits), (programme, bases, facts, residuals, totals)
        while bool((facts[at, simplex.PHASE] <= simplex.SEARCHING).all()):
            for _ in range(passes_per_wait(backend)):  # a fit that has ended stays as it is
                some.launch(vertices.pass_long_programmes, terms, design.block_rows, *arrays)
                steer(at, False, design.merge_totals(totals, n_minima=simplex.GAIN))
        fits = fits & (facts[:, simplex.PHASE] <= simplex.SEARCHING)
