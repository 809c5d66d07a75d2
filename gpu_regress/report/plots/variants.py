"""One group's coefficient against the values of an option, such as the quantile."""

import numpy as np

from gpu_regress.report.plots.across import interval_name, interval_reach
from gpu_regress.report.plots.canvas import BLUE, SKY, Canvas
from gpu_regress.report.results import Results
from gpu_regress.report.wording import printable

_MOST_MARKED = 40


def against_variants(
    canvas: Canvas, results: Results, fit: int, term: int, title: str, level: float
) -> None:
    """Draw a term over the fits of the group and response that `fit` belongs to."""
    variants, fits = results.estimator.variants, results.variants_of(fit)
    assert variants is not None
    x, y = variants.values, results.estimate[fits, term]
    if np.isfinite(y).any():
        marker = "o" if len(x) <= _MOST_MARKED else ""
        canvas.ax.plot(x, y, color=BLUE, linewidth=1.3, marker=marker, ms=4, label="estimate")
        reach = interval_reach(results, fits, term, level)
        if np.isfinite(reach).any():
            band = {"color": SKY, "alpha": 0.4, "lw": 3 * (len(x) == 1)}
            canvas.ax.fill_between(x, y - reach, y + reach, label=interval_name(level), **band)
        canvas.zero_line(vertical=False)
    else:
        canvas.nothing("Nothing was estimated")
    canvas.finish(title, variants.key, printable(results.model.terms[term]))
