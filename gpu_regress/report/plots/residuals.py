"""One group's residuals: against the fitted values, and against a normal distribution."""

import numpy as np
from scipy import special

from gpu_regress.report.group import Group
from gpu_regress.report.plots.canvas import GREY, VERMILION, Canvas

_LOW_WEIGHT = 0.5


def begin(canvas: Canvas, group: Group) -> bool:
    """Note on the plot if the rows are a sample or there are none. False if there are none."""
    if len(group.rows) == 0:
        canvas.nothing("No usable rows")
    elif group.sampled:
        canvas.note(f"a random {len(group.rows):,} of {group.fitted.solution.n_rows[0]:,} rows")
    return len(group.rows) > 0


def marker_sizes(group: Group) -> np.ndarray:
    """Area in proportion to weight, within limits."""
    return np.clip(group.weights / group.weights.mean(), 0.2, 8)


def mark_outliers(canvas: Canvas, group: Group, x: np.ndarray, y: np.ndarray) -> None:
    """Ring the rows to which a robust fit gave little weight."""
    if "weight" in group.diagnostics and (low := group.diagnostics["weight"] < _LOW_WEIGHT).any():
        ring = {"color": None, "facecolors": "none", "edgecolors": VERMILION, "linewidths": 1}
        canvas.points(x[low], y[low], 3.0, label=f"weight below {_LOW_WEIGHT}", **ring)


def against_fitted(canvas: Canvas, group: Group, title: str) -> None:
    """Unless the model is linear, raw residuals spread with the mean, so they are standardised."""
    scaled = not group.estimator.is_linear
    if begin(canvas, group):
        residual = group.diagnostics["rstandard" if scaled else "residual"]
        if np.isfinite(residual).any():
            canvas.points(group.diagnostics["fitted"], residual, marker_sizes(group))
            mark_outliers(canvas, group, group.diagnostics["fitted"], residual)
            canvas.ax.axhline(0, color=GREY, linewidth=0.8)
        else:
            canvas.nothing("No residuals")
    canvas.finish(title, f"fitted {group.response}", "standardised " * scaled + "residual")


def _standardised(group: Group) -> np.ndarray:
    """Standardised residuals or, without leverages, residuals over their root mean square."""
    found = group.diagnostics
    if np.isfinite(found["rstandard"]).any() or not group.has_residuals:
        return found["rstandard"]
    weighted = found["residual"] * np.sqrt(group.weights / group.repeats)
    return weighted / np.sqrt(np.average(weighted**2, weights=group.repeats))


def normal_quantiles(canvas: Canvas, group: Group, title: str) -> None:
    if begin(canvas, group):
        residual = _standardised(group)
        order = np.argsort(residual)[: np.isfinite(residual).sum()]
        if len(order):
            repeats = group.repeats[order]
            shift = 3 / 8 if repeats.sum() <= 10 else 1 / 2  # the positions of R's qqnorm
            rank = repeats.cumsum() - (repeats - 1) / 2
            expected = special.ndtri((rank - shift) / (repeats.sum() + 1 - 2 * shift))
            canvas.points(expected, residual[order], alpha=0.8)
            canvas.ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
        else:
            canvas.nothing("No residual variation")
    canvas.finish(title, "normal quantile", "standardised residual")
