"""A rolling coefficient over time: one group's, and its quantiles across the groups."""

import numpy as np
import pyarrow as pa

from gpu_regress.data.values import to_numbers
from gpu_regress.report.content import quantiles
from gpu_regress.report.plots.across import padded
from gpu_regress.report.plots.canvas import BLUE, GREY, SKY, Canvas
from gpu_regress.report.results import Coefficient, Results
from gpu_regress.report.wording import interval_name, label, printable

_MOST_WINDOWS = 1_500
_BUCKETS = 500
_MOST_MARKED = 40
_PERIODS = 120


def _times(canvas: Canvas, results: Results, windows: np.ndarray) -> np.ndarray:
    order = results.model.spec.order
    if order is None:
        return np.arange(len(windows))
    times = results.keys.column(order).take(windows)
    if getattr(times.type, "ordered", False):  # categories, such as periods
        marked = np.unique(np.linspace(0, len(times) - 1, 5).astype(int))
        canvas.name_ticks(canvas.ax.xaxis, [label(times[at].as_py()) for at in marked], marked)
        return np.arange(len(windows))
    if pa.types.is_date(times.type) or pa.types.is_timestamp(times.type):
        canvas.date_ticks()
    values = results.key_column(len(results.model.spec.by)).take(windows)
    return to_numbers(values).astype(np.float64)


def _thinned(times: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """The least and the greatest of each run of windows, so that no spike is lost."""
    if len(times) <= _MOST_WINDOWS:
        return [times, low, high]
    starts = np.linspace(0, len(times), _BUCKETS, endpoint=False).astype(int)
    return [times[starts], np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)]


def rolling(canvas: Canvas, results: Results, fit: int, term: int, title: str) -> None:
    """Draw a term over the windows of the group and response that `fit` belongs to."""
    ax, windows = canvas.ax, results.series.beside(fit)
    values = results.estimate[windows, term]
    if np.isfinite(values).any():
        times = _times(canvas, results, windows)
        reach = results.reach(windows, term)
        x, least, most = _thinned(times, values, values)
        if len(x) < len(times):
            x, least = x.repeat(2), np.column_stack([least, most]).ravel()
        marker = "o" if len(x) <= _MOST_MARKED else ""
        ax.plot(x, least, color=BLUE, linewidth=1.3, marker=marker, ms=3, label="estimate")
        if np.isfinite(reach).any():
            band = _thinned(times, values - reach, values + reach)
            ax.fill_between(*band, color=SKY, alpha=0.4, lw=0, label=interval_name(results.level))
            # The first, short windows have bands that would dwarf all the rest.
            room = 3 * quantiles(reach, [0.5])[0]
            low = np.nanmax([np.nanmin(band[1]), np.nanmin(values) - room])
            high = np.nanmin([np.nanmax(band[2]), np.nanmax(values) + room])
            if room > 0:
                ax.set_ylim(padded(min(low, np.nanmin(values)), max(high, np.nanmax(values))))
        moved = [fits[windows] for fits, terms in results.changed_baselines if terms[term]]
        if n_moved := int(np.any(moved, axis=0).sum()):
            canvas.note(f"another baseline in {n_moved:,} of the windows")
        if n_warm_up := int(results.warm_up[windows].sum()):
            shade = {"color": GREY, "alpha": 0.15, "lw": 0}
            ax.axvspan(times[0], times[n_warm_up], label="warm-up", **shade)
        canvas.zero_line(vertical=False)
    else:
        canvas.nothing("No window has an estimate")
    canvas.finish(title, _time_label(results), results.coefficient_label(results.model.terms[term]))


def _time_label(results: Results) -> str:
    counted = "window" if "input_row" in results.fitted.solution.extras else "row"
    return printable(results.model.spec.order or f"{counted} of the group")


def timeline(canvas: Canvas, results: Results, coefficient: Coefficient) -> None:
    """The median and the spread of the groups' windows that end at about each time."""
    fits, time = results.comparable(coefficient), results.series.time
    fits = fits[np.isfinite(time[fits])]
    if len(fits) == 0:
        canvas.nothing("No window has an estimate")
    else:
        earliest, span = time[fits].min(), np.ptp(time[fits]) or 1.0
        period = ((time[fits] - earliest) / span * _PERIODS).astype(np.uint8)
        counts = np.bincount(period)
        runs = np.split(fits[np.argsort(period, kind="stable")], counts[counts > 0].cumsum()[:-1])
        levels = [0.05, 0.25, 0.5, 0.75, 0.95]
        found = np.array(
            [quantiles(results.estimate[run, coefficient.term], levels) for run in runs]
        )
        x = _times(canvas, results, np.array([run[time[run].argmax()] for run in runs]))
        marker = "o" if len(x) <= _MOST_MARKED else ""
        canvas.ax.plot(x, found[:, 2], color=BLUE, lw=1.5, marker=marker, ms=3, label="median")
        for at, alpha, name in ((1, 0.5, "middle 50%"), (0, 0.25, "middle 90%")):
            band = {"color": SKY, "alpha": alpha, "lw": 0, "label": name}
            canvas.ax.fill_between(x, found[:, at], found[:, -1 - at], **band)
        canvas.note("across groups")
        canvas.zero_line(vertical=False)
    canvas.finish(coefficient.name, _time_label(results), results.coefficient_label())
