"""One term across the groups. Beyond a few hundred, marks stand for many groups each."""

from typing import NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from gpu_regress.report.content import SIGNIFICANCE, quantiles
from gpu_regress.report.plots.canvas import BLUE, GREY, SKY, VERMILION, Canvas
from gpu_regress.report.results import OK, Coefficient, Results
from gpu_regress.report.wording import counted, interval_name, number

_MOST_INTERVALS = 300
_MOST_POINTS = 3_000
_RANK_BINS = 50
_CURVE_POINTS = 200
_LEAST_PER_BIN = 40
_LEAST_TO_TRIM = 200
_SMALLEST_P = 1e-300
_DENSITY = LinearSegmentedColormap.from_list("density", ["#A9D6F2", BLUE, "#00263D"])


class Subset(NamedTuple):
    chosen: np.ndarray
    color: str
    marker: str
    label: str | None


def view_range(values: np.ndarray) -> tuple[float, float]:
    """The range of the finite values, less any outliers that would squeeze the others."""
    least, low, first, third, high, most = quantiles(values, [0, 0.005, 0.25, 0.75, 0.995, 1])
    if len(values) >= _LEAST_TO_TRIM and third > first:
        low, high = max(low, first - 10 * (third - first)), min(high, third + 10 * (third - first))
        reach = (high - low) / 4
        least, most = max(least, low - reach), min(most, high + reach)
    if most - least <= 1e-9 * abs(most):
        return least - (abs(least) or 1) / 10, most + (abs(most) or 1) / 10
    return least, most


def padded(low: float, high: float) -> tuple[float, float]:
    return low - (high - low) / 25, high + (high - low) / 25


def _note_counts(canvas: Canvas, results: Results, coefficient: Coefficient, drawn: int) -> None:
    total = int((~results.warm_up[results.of_response(coefficient.response)]).sum())
    canvas.note(f"{drawn:,} of " * (drawn < total) + counted(total, results.unit))
    if drawn == 0:
        canvas.nothing(f"No {results.unit} has a value")


def _note_hidden(canvas: Canvas, values: np.ndarray, low: float, high: float) -> None:
    if hidden := int(((values < low) | (values > high)).sum()):
        canvas.note(f"{hidden:,} off the axis")


def _by_status(results: Results, fits: np.ndarray) -> list[Subset]:
    ok = results.status_codes[fits] == OK
    both = [Subset(ok, BLUE, "o", None), Subset(~ok, VERMILION, "D", "status not ok")]
    return [subset for subset in both if subset.chosen.any()]


def distribution(canvas: Canvas, results: Results, coefficient: Coefficient) -> None:
    ax, fits = canvas.ax, results.comparable(coefficient)
    _note_counts(canvas, results, coefficient, len(fits))
    if len(fits):
        values = results.estimate[fits, coefficient.term]
        low, high = view_range(values)
        n_bins = int(np.clip(2 * len(fits) ** 0.45, 7, 80))
        below = np.zeros(n_bins)
        for chosen, color, _, label in _by_status(results, fits):
            counts, edges = np.histogram(values[chosen], n_bins, (low, high))
            style = {"color": color if label else SKY, "label": label, "linewidth": 0}
            ax.stairs(below + counts, edges, baseline=below, fill=True, **style)
            below = below + counts
        (median,) = quantiles(values, [0.5])
        ax.axvline(median, color=BLUE, linewidth=1.6, label=f"median {number(median)}")
        ax.set_ylim(0, 1.05 * below.max())
        ax.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        canvas.zero_line(vertical=True)
        _note_hidden(canvas, values, low, high)
    canvas.finish(coefficient.name, results.coefficient_label(), f"{results.unit}s")


def caterpillar(canvas: Canvas, results: Results, coefficient: Coefficient) -> None:
    fits, most_named, level = results.comparable(coefficient), canvas.lines(), results.level
    _note_counts(canvas, results, coefficient, len(fits))
    y_label = f"{results.unit}s, ranked" if len(fits) > most_named else ""
    if len(fits):
        values = results.estimate[fits, coefficient.term]
        reach = results.reach(fits, coefficient.term)
        order = np.argsort(values)
        fits, values, reach = fits[order], values[order], reach[order]
        if len(fits) > _MOST_INTERVALS:
            _ranked_bands(canvas, values, reach, level)
        else:
            _ranked_intervals(canvas, _by_status(results, fits), values, reach, level)
        if len(fits) <= most_named:
            canvas.name_ticks(canvas.ax.yaxis, [results.name(fit) for fit in fits.tolist()])
            canvas.ax.set_ylim(-0.6, len(fits) - 0.4)
        else:
            canvas.ax.set_yticks(np.linspace(0, len(fits) - 1, 5))
            canvas.ax.yaxis.set_major_formatter(PercentFormatter(len(fits) - 1, decimals=0))
        canvas.zero_line(vertical=True)
    canvas.finish(coefficient.name, results.coefficient_label(), y_label)


def _ranked_intervals(
    canvas: Canvas, subsets: list[Subset], values: np.ndarray, reach: np.ndarray, level: float
) -> None:
    rank, known = np.arange(len(values)), np.isfinite(reach)
    thickness = float(np.clip(150 / len(values), 0.5, 2))
    if known.any():
        ends = (values - reach)[known], (values + reach)[known]
        style = {"color": SKY, "linewidth": thickness, "label": interval_name(level)}
        canvas.ax.hlines(rank[known], *ends, **style)
    for chosen, color, marker, label in subsets:
        size = 6 * thickness**2 + (12 if label else 2)
        style = {"color": color, "marker": marker, "label": label, "s": size, "alpha": 1}
        canvas.points(values[chosen], rank[chosen], **style)
    # One very wide interval runs off the axes, rather than shrinking all the others.
    low, high = view_range(values)
    if known.any():
        room = max(3 * np.median(reach[known]), (high - low) / 2)
        lowest, highest = view_range(np.concatenate(ends))
        low, high = np.clip(lowest, low - room, low), np.clip(highest, high, high + room)
    canvas.ax.set_xlim(padded(low, high))
    _note_hidden(canvas, values, *padded(low, high))


def _ranked_bands(canvas: Canvas, values: np.ndarray, reach: np.ndarray, level: float) -> None:
    """Every estimate is on the curve. The bands show the intervals of groups of about that rank."""
    ax, n_bins = canvas.ax, min(len(values) // _LEAST_PER_BIN, _RANK_BINS)
    steps = np.sin(np.linspace(0, np.pi / 2, _CURVE_POINTS)) ** 2  # finest in the tails
    rank = (steps * (len(values) - 1)).round().astype(int)
    curve = values[rank]
    ax.plot(curve, rank, color=BLUE, linewidth=1.8, zorder=3)
    low, high = view_range(values)
    widths = np.array([quantiles(part, [0.5, 0.9]) for part in np.array_split(reach, n_bins)])
    if np.isfinite(widths).any():
        middles = (np.arange(n_bins) + 0.5) * len(values) / n_bins
        typical, wide = (np.interp(rank, middles, width) for width in widths.T)
        for half, alpha, name in (
            (typical, 0.6, f"median {interval_name(level)}"),
            (wide, 0.25, "90th percentile"),
        ):
            style = {"alpha": alpha, "label": name, "linewidth": 0}
            ax.fill_betweenx(rank, curve - half, curve + half, color=SKY, **style)
        room = float(np.nanmedian(widths[:, 0]))
        low, high = low - room, high + room
    ax.set_xlim(padded(low, high))
    _note_hidden(canvas, values, *padded(low, high))


def volcano(canvas: Canvas, results: Results, coefficient: Coefficient) -> None:
    ax, fits = canvas.ax, results.comparable(coefficient)
    fits = fits[np.isfinite(results.p_adjusted[fits, coefficient.term])]
    _note_counts(canvas, results, coefficient, len(fits))
    if len(fits):
        values = results.estimate[fits, coefficient.term]
        evidence = -np.log10(np.maximum(results.p_adjusted[fits, coefficient.term], _SMALLEST_P))
        (low, high), threshold = padded(*view_range(values)), -np.log10(SIGNIFICANCE)
        top = 1.05 * max(evidence.max(), 1.5 * threshold)
        if len(fits) <= _MOST_POINTS:
            for chosen, color, marker, label in _by_status(results, fits):
                style = {"color": color, "marker": marker, "label": label}
                canvas.points(values[chosen], evidence[chosen], **style)
        else:
            _density(canvas, values, evidence, (low, high, 0, top))
            canvas.note("dark is dense")
        ax.axhline(
            threshold,
            color=GREY,
            ls="--",
            lw=1,
            label=f"{results.p_name} = {SIGNIFICANCE}",
            zorder=3,
        )
        ax.set(xlim=(low, high), ylim=(-top / 40, top))
        canvas.zero_line(vertical=True)
        _note_hidden(canvas, values, low, high)
    canvas.finish(coefficient.name, results.coefficient_label(), f"−log10 {results.p_name}")


def _density(
    canvas: Canvas, x: np.ndarray, y: np.ndarray, extent: tuple[float, float, float, float]
) -> None:
    (low, high, _, top), across, up = extent, 120, 80
    shown = (x >= low) & (x < high)
    column = np.minimum(((x[shown] - low) / (high - low) * across).astype(int), across - 1)
    cell = (y[shown] / top * up).astype(int) * across + column
    counts = np.bincount(cell, minlength=across * up).reshape(up, across)
    canvas.ax.imshow(
        np.ma.masked_equal(counts, 0),
        cmap=_DENSITY,
        norm=LogNorm(1, max(counts.max(), 2)),
        extent=extent,
        origin="lower",
        aspect="auto",
        interpolation="none",
    )
