"""One group's checks: its residuals, one by one or in bins, and its calibration."""

from collections.abc import Callable

import numpy as np
from scipy import special

from gpu_regress.report.group import Group
from gpu_regress.report.noise import is_nothing_beside
from gpu_regress.report.plots.canvas import BLUE, GREY, SKY, VERMILION, Canvas

_LOW_WEIGHT = 0.5
_CALIBRATION_BINS, _MOST_BINS, _LEAST_PER_BIN = 10, 40, 5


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


def _in_bins(canvas: Canvas, group: Group, n_bins: int) -> tuple[np.ndarray, ...] | None:
    """For bins of rows with like fitted values: the mean of those, the mean residual, its error."""
    fitted, residual = group.diagnostics["fitted"], group.diagnostics["residual"]
    known = np.isfinite(residual)
    if not known.any():
        canvas.nothing("No residuals")
        return None
    fitted, residual, repeats = fitted[known], residual[known], group.repeats[known]
    edges = np.unique(fitted)
    if len(edges) > n_bins:
        shares = np.arange(1, n_bins + 1) / n_bins
        edges = np.unique(np.quantile(fitted, shares, method="inverted_cdf", weights=repeats))
    which, weights = np.searchsorted(edges, fitted), group.weights[known]
    total = np.bincount(which, weights)
    centre, mean = (np.bincount(which, weights * each) / total for each in (fitted, residual))
    # Squares about 0 and not about the bin's mean, so that a bin of equal outcomes has an error.
    error = np.sqrt(np.bincount(which, (weights * residual) ** 2 / repeats)) / total
    canvas.note(f"means of {len(total)} bins of rows")
    return centre, mean, error


def calibration(canvas: Canvas, group: Group, title: str) -> None:
    """If the model is right, the mean response in each bin is near the diagonal."""
    n_bins = int(np.clip(group.repeats.sum() // _LEAST_PER_BIN, 2, _CALIBRATION_BINS))
    if begin(canvas, group) and (bins := _in_bins(canvas, group, n_bins)):
        centre, mean, _ = bins
        ends = [min(centre.min(), (centre + mean).min()), max(centre.max(), (centre + mean).max())]
        canvas.ax.plot(ends, ends, color=GREY, linewidth=0.8, label="perfect agreement")
        canvas.ax.plot(centre, centre + mean, "o-", color=BLUE, lw=0.8, ms=5, label="observed")
    canvas.finish(title, f"mean fitted {group.response}", f"mean observed {group.response}")


def binned(canvas: Canvas, group: Group, title: str) -> None:
    """Single residuals of 0/1 data lie on two curves whatever the fit, so they are averaged."""
    n_bins = int(np.clip(np.sqrt(group.repeats.sum()), 2, _MOST_BINS))
    if begin(canvas, group) and (bins := _in_bins(canvas, group, n_bins)):
        centre, mean, error = bins
        mean = np.where(is_nothing_beside(mean, error), 0.0, mean)
        canvas.ax.vlines(centre, -2 * error, 2 * error, SKY, lw=3, label="±2 standard errors")
        canvas.points(centre, mean, alpha=1)
        canvas.ax.axhline(0, color=GREY, linewidth=0.8)
    canvas.finish(title, f"mean fitted {group.response}", "mean residual")


# By the names that `Fit.plot` and a model's `Display` give them.
CHECKS: dict[str, tuple[str, Callable[..., None]]] = {
    "residuals": ("Residuals against fitted", against_fitted),
    "qq": ("Normal Q-Q", normal_quantiles),
    "calibration": ("Calibration", calibration),
    "binned": ("Binned residuals", binned),
}
