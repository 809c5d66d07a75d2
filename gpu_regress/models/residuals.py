"""Fitted values or residuals alone, for which least squares needs no leverages."""

from typing import Literal

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.inference.goodness import residual_norm
from gpu_regress.kernels.packed import USED_ROWS
from gpu_regress.kernels.residuals import SQUARES, USED, subtract_fits
from gpu_regress.models.per_row import BatchRows

RowValue = Literal["fitted", "residual"]
_TOLERANCE = 1e-10


def row_values(rows: BatchRows, name: RowValue) -> tuple[Array, bool]:
    """One of the diagnostics, and whether the rows leave the residual norms that were fitted."""
    estimator, fits = rows.model.spec.estimator, rows.solution
    if not estimator.is_plain_least_squares:
        return estimator.diagnose(rows)[name], False
    design, xp = rows.design(with_response=True), rows.batch.backend.xp
    values, totals = xp.empty((rows.batch.n_rows, design.n_responses)), design.per_tile(2)
    failed = fits.failed
    sizes = (design.n_terms, design.constant, design.block_rows)
    line = (fits.factors, fits.estimate, xp.where(failed, np.nan, 0.0)[:, None])
    design.launch(subtract_fits, *sizes, *line, name == "fitted", values, totals)
    totals, norm = design.merge_totals(totals), residual_norm(fits.factors, design.n_terms)
    is_same = failed | (xp.abs(xp.sqrt(totals[:, SQUARES]) - norm) <= _TOLERANCE * norm)
    return values, bool((is_same & (totals[:, USED] == fits.factors[:, USED_ROWS])).all())
