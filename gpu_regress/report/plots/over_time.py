"""One group's rolling coefficient."""

import numpy as np
import pyarrow as pa

from gpu_regress.data.values import to_numbers
from gpu_regress.report.content import quantiles
from gpu_regress.report.key_lookup import windows_beside
from gpu_regress.report.plots.across import interval_name, interval_reach, padded
from gpu_regress.report.plots.canvas import BLUE, SKY, Canvas
from gpu_regress.report.results import Results
from gpu_regress.report.wording import label, printable

_MOST_WINDOWS = 1_500
_BUCKETS = 500
_MOST_MARKED = 40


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


def rolling(
    canvas: Canvas, results: Results, fit: int, term: int, title: str, level: float
) -> None:
    """Draw a term over the windows of the group and response that `fit` belongs to."""
    ax, windows = canvas.ax, windows_beside(results, fit)
    values = results.estimate[windows, term]
    if np.isfinite(values).any():
        times = _times(canvas, results, windows)
        reach = interval_reach(results, windows, term, level)
        x, least, most = _thinned(times, values, values)
        if len(x) < len(times):
            x, least = x.repeat(2), np.column_stack([least, most]).ravel()
        marker = "o" if len(x) <= _MOST_MARKED else ""
        ax.plot(x, least, color=BLUE, linewidth=1.3, marker=marker, ms=3, label="estimate")
        if np.isfinite(reach).any():
            band = _thinned(times, values - reach, values + reach)
            ax.fill_between(*band, color=SKY, alpha=0.4, lw=0, label=interval_name(level))
            # The first, short windows have bands that would dwarf all the rest.
            room = 3 * quantiles(reach, [0.5])[0]
            low = np.nanmax([np.nanmin(band[1]), np.nanmin(values) - room])
            high = np.nanmin([np.nanmax(band[2]), np.nanmax(values) + room])
            if room > 0:
                ax.set_ylim(padded(min(low, np.nanmin(values)), max(high, np.nanmax(values))))
        canvas.zero_line(vertical=False)
    else:
        canvas.nothing("No window has an estimate")
    counted = "window" if "input_row" in results.fitted.solution.extras else "row"
    x_label = printable(results.model.spec.order or f"{counted} of the group")
    canvas.finish(title, x_label, printable(results.model.terms[term]))
