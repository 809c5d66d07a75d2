"""The methods of `Fit` that show it: text, plots and HTML."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gpu_regress.errors import missing_extra
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.sources import Source
from gpu_regress.fit.tables import Tables
from gpu_regress.models.fitted import Fitted
from gpu_regress.report import markup, text
from gpu_regress.report.results import Results

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _require_extra(feature: str, *packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise missing_extra(feature, "plot")


def tabulate(fitted: Fitted, name: str, *arguments: Any) -> pa.Table:
    return Tables(fitted, threads=1).make(name, *arguments)


class Presenting:
    _fitted: Fitted
    _tables: Tables
    _source: FittedRows | None
    _open: Callable[..., Source]

    def _results(self) -> Results:
        stats = self._tables.stats
        return Results(
            self._fitted, self._tables.keys, stats.status_codes, stats.__getitem__, tabulate
        )

    def _rows(self, data: Any) -> FittedRows | None:
        """The rows that were fitted: those given, or else the input, which a loaded fit lacks."""
        return self._source if data is None else FittedRows(self._open(data), is_own=False)

    def __repr__(self) -> str:
        return text.brief(self._results())

    def _repr_html_(self) -> str:
        return markup.notebook(self._results())

    def summary(self, key: Any = ...) -> str:
        """One group's regression table or, without a key, an overview of all. It fits 80 columns.

        `key` is a value of `by`, or a tuple for several columns; `None` is the missing key. It may
        go on to name a rolling window's `order` (else the last) and the response (else each).
        """
        results = self._results()
        return text.overview(results) if key is ... else text.group_summary(results, key)

    def plot(
        self,
        kind: str | None = None,
        term: str | None = None,
        *,
        key: Any = ...,
        response: str | int | None = None,
        q: float | None = None,
        x: str | None = None,
        y: str | None = None,
        level: float = 0.95,
        jitter: bool = False,
        means: bool = False,
        data: Any = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw one plot, on `ax` or on a new figure. Plots of rows read the input again.

        Args:
            kind: across groups, "distribution", "caterpillar" or "volcano"; of one group,
                "scatter", "residuals", "qq", "contour", "rolling" or "quantiles". By default,
                what suits.
            term: the coefficient to draw; by default the first after the intercept.
            key: the group to draw, as for `summary`.
            response: which of several responses; by default the first.
            q: which of a quantile fit's quantiles; by default the nearest to the median.
            x: the column along the bottom of a scatter or a contour.
            y: the variable up the side of a contour.
            level: of intervals and bands.
            jitter: spread out a scatter's points, where many have the same values.
            means: mark a scatter's mean response at each value of x.
            data: the rows that were fitted, for a loaded fit.
            ax: Matplotlib axes to draw on.
        """
        _require_extra("Plotting", "matplotlib")
        from gpu_regress.report.plots.dispatch import PlotRequest, plot

        rows = None if data is None else self._rows(data)
        request = PlotRequest(kind, term, key, response, q, x, y, level, jitter, means, rows)
        return plot(self._results(), request, self._source, ax)

    def report(self, path: Any, *, data: Any = None) -> Path:
        """Write one self-contained HTML page about the fit, and return its path.

        It reads the input once more, for the groups that it draws. A loaded fit has no input, so
        those plots are left out unless `data` has the rows that were fitted.
        """
        _require_extra("The report", "matplotlib", "jinja2")
        from gpu_regress.report.page import write_report

        return write_report(self._results(), self._rows(data), path)
