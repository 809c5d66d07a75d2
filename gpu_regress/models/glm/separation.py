"""Which rows a generalised linear model fits at their boundary, and which terms the rest identify.

The criterion is that of Correia, Guimarães and Zylkin, "Verifying the existence of maximum
likelihood estimates for generalized linear models", as their primer gives it for Poisson models
(github.com/sergiocorreia/ppmlhdfe, guides/separation_primer.md): if some Xb is zero in every row
inside its range, and moves no other row away from its boundary, the rows that it moves are
separated. They search for b by a separate iteration. Here Newton's steps supply it, since they
tend to such a direction.

A step can also look like that because of an outlier, beside which every other row seems still.
The rank tells them apart: a separated row is no linear combination of the rows that stay.
"""

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Design
from gpu_regress.data.sorting import edges_of
from gpu_regress.data.spans import spans_and_places
from gpu_regress.inference.covariance import inverse_factors, multiply, row_norms
from gpu_regress.kernels.packed import entry_at, shift_at
from gpu_regress.kernels.reweigh import COVERED, OTHERWISE, TOWARDS
from gpu_regress.kernels.whiten import PROJECTED_VARIANCE, project_rows
from gpu_regress.models.factoring import factor, solve
from gpu_regress.models.model import Model

ONE_WAY = 1e-8  # of a step's progress towards the boundaries: any other movement is rounding
# Several effects are found by iterating, which loses sight of rows before they weigh that little.
ONE_WAY_IF_ITERATED = 1e-4
_STILL = 1e-12  # of that progress: a row that moves less is not moving
_BEYOND_DOUBT = 1e3  # times the largest movement in any other way


def suggests(totals: Array, one_way: float) -> Array:
    """Which fits' step moved rows only towards their boundaries."""
    return totals[:, OTHERWISE] <= one_way * totals[:, TOWARDS]


def rules_out(totals: Array) -> Array:
    """Which fits' step proves that no rows are separated.

    A step's weighted residuals are orthogonal to every Xb. If each boundary row's still points to
    its boundary, as when the step covered under half of its working residual, no Xb can separate.
    """
    return totals[:, COVERED] < 0.5


def moved_rows(design: Design, fits: Array, work: Array, totals: Array) -> tuple[Array, Array]:
    """The rows that some fits' last step moved, and each one's fit, at no cost for other fits."""
    xp, offsets = design.backend.xp, design.batch.offsets
    at = xp.flatnonzero(fits)
    span, place = spans_and_places(edges_of(xp.diff(offsets)[at], design.backend), design.backend)
    owner = at[span]
    rows = offsets[owner] + place
    least = xp.maximum(_STILL * totals[:, TOWARDS], _BEYOND_DOUBT * totals[:, OTHERWISE])
    moved = xp.abs(work[0, rows] - work[1, rows]) > least[owner]
    return rows[moved], owner[moved]


def unpredictable(
    model: Model, design: Design, fits: Array, candidates: Design, noise: Array
) -> Array:
    """Which rows of `candidates` are no linear combination of the design's, in some fits."""
    backend, terms, at = design.backend, design.n_terms, design.backend.xp.flatnonzero(fits)
    factors = factor(design.only(fits))
    own, rounding = factors[at], model.storage_rounding
    solve(own, terms, design.constant, backend, storage_rounding=rounding, noise=noise[at])
    factors[at] = own
    return outside_span(candidates.only(fits), factors)


def outside_span(design: Design, factors: Array) -> Array:
    """Which rows the solved factors cannot predict."""
    xp = design.backend.xp
    projection = xp.empty((3, design.batch.n_rows))
    arguments = (design.n_terms, design.block_rows, factors, xp.empty((0, 1)), False, projection)
    design.launch(project_rows, *arguments)
    return xp.isinf(projection[PROJECTED_VARIANCE])


def unidentified_terms(design: Design, factors: Array, lost: Array) -> Array:
    """The terms that share in explaining a `lost` one, which solved factors have dropped.

    Their estimates would take up its infinite effect, as the intercept does that of a baseline.
    """
    xp, terms, constant = design.backend.xp, design.n_terms, design.constant
    i, j = np.indices((terms, terms))
    starts = np.array([entry_at(0, at) for at in range(terms)])
    stored = factors[:, design.backend.to_device(starts + np.minimum(i, j))]
    diagonal = xp.diagonal(stored, axis1=1, axis2=2)
    columns = xp.where(design.backend.to_device(i < j), stored, 0.0)
    shifts = factors[:, [shift_at(at) for at in range(terms)]]
    columns[:, :constant] += xp.maximum(diagonal[:, :constant, None], 0.0) * shifts[:, None]
    inverse = inverse_factors(factors, terms, constant, design.backend)
    # A dropped term's diagonal holds minus its noise, which could move a coefficient this far.
    doubt = row_norms(inverse, xp)[:, :, None] * -diagonal[:, None]
    coefficients = multiply(inverse, columns, design.backend)
    return ((xp.abs(coefficients) > doubt) & lost[:, None]).any(axis=2)
