"""One group's coefficient against the values of an option, such as the quantile."""

import numpy as np

from gpu_regress.report.plots.canvas import BLUE, SKY, Canvas
from gpu_regress.report.results import Results
from gpu_regress.report.wording import interval_name

_MOST_MARKED = 40


def against_variants(canvas: Canvas, results: Results, fit: int, term: int, title: str) -> None:
    """Draw a term over the fits of the group and response that `fit` belongs to."""
    variants, fits = results.estimator.variants, results.variants_of(fit)
    assert variants is not None
    x, y = variants.values, results.estimate[fits, term]
    if np.isfinite(y).any():
        marker = "o" if len(x) <= _MOST_MARKED else ""
        canvas.ax.plot(x, y, color=BLUE, linewidth=1.3, marker=marker, ms=4, label="estimate")
        reach = results.reach(fits, term)
        if np.isfinite(reach).any():
            band = {"color": SKY, "alpha": 0.4, "lw": 3 * (len(x) == 1)}
            canvas.ax.fill_between(
                x, y - reach, y + reach, label=interval_name(results.level), **band
            )
        canvas.zero_line(vertical=False)
    else:
        canvas.nothing("Nothing was estimated")
    canvas.finish(title, variants.key, results.coefficient_label(results.model.terms[term]))
