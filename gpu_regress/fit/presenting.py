"""The methods of `Fit` that show it: text, plots and HTML."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

import pyarrow as pa

from gpu_regress.errors import RegressError, missing_extra
from gpu_regress.execution.files import FileSource
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.sources import Source
from gpu_regress.fit.tables import Tables
from gpu_regress.inference.adjust import Adjustment
from gpu_regress.inference.distributions import check_level
from gpu_regress.models.fitted import Fitted
from gpu_regress.report import markup, text
from gpu_regress.report.results import Results
from gpu_regress.report.wording import joined, printable
from gpu_regress.spec import one_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from gpu_regress.fit.fit import Fit

_MOST_FILES_NAMED = 4


def _require_extra(feature: str, *packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise missing_extra(feature, "plot")


def tabulate(fitted: Fitted, name: str, *arguments: Any) -> pa.Table:
    return Tables(fitted, threads=1).make(name, *arguments)


def _input_name(rows: FittedRows | None) -> str:
    if rows is None:
        return "not kept with a saved model"
    if isinstance(rows.source, FileSource):
        labels = [entry.label for entry in rows.source.listing.entries]
        return joined(labels, "and", _MOST_FILES_NAMED)
    return "data in a Python session"


def _arguments(method: Callable[..., Any], given: Any, shared: Mapping[str, Any]) -> dict[str, Any]:
    """A method's arguments: from `True`, its first argument, or a dict of them."""
    parameters = signature(method).parameters
    first = next(iter(parameters), "")
    if given is True:
        own = {}
    elif isinstance(given, Mapping) and (given.keys() <= parameters.keys() or first != "new"):
        own = dict(given)  # but new rows may be a dict of columns
    else:
        own = {first: given}
    arguments = {name: value for name, value in shared.items() if name in parameters} | own
    try:
        signature(method).bind(**arguments)
    except TypeError as error:
        raise RegressError(f"report({method.__name__}=...): {error}.") from None
    return arguments


def write_report(
    fit: "Fit",
    path: Any,
    asked: Mapping[str, Any],
    level: float,
    adjust: Any,
    data: Any = None,
    input_name: str | None = None,
    file_format: str | None = None,
) -> Path:
    """`asked` has an entry for each further table. `file_format` is that of a run's own files."""
    _require_extra("The report", "matplotlib", "jinja2")
    from gpu_regress.report.answers import METHODS, Answer
    from gpu_regress.report.page import Run, checked_path, write_page

    path, level, rows = checked_path(path), check_level(level), fit._rows(data)
    if adjust is not None:
        fit._require("adjust")
        adjust = one_of("adjust", adjust, get_args(Adjustment))
    flavor = replace(fit._flavor, library="pyarrow", key_types={})
    source = None if fit._source is None else fit._source.source
    in_arrow = type(fit)(fit._fitted, flavor, source, fit._resources)
    answers = []
    for name in METHODS:
        if (given := asked.get(name)) is not None and given is not False:
            method = getattr(in_arrow, name)
            arguments = _arguments(method, given, {"level": level, "adjust": adjust, "data": data})
            answers.append(Answer(name, arguments, method(**arguments)))
    name = printable(_input_name(rows) if input_name is None else str(input_name))
    results = replace(fit._results(), level=level, adjust=adjust)
    write_page(results, Run(name, rows, answers, file_format), path)
    return path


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
                "scatter", "residuals", "qq", "calibration", "binned", "contour", "rolling" or
                "quantiles". By default, what suits.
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

    def report(
        self,
        path: Any,
        *,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        test: Any = None,
        anova: Any = None,
        means: Any = None,
        shrink: Any = None,
        optimum: bool = False,
        lack_of_fit: bool = False,
        score: Any = None,
        fama_macbeth: Any = None,
        data: Any = None,
        input_name: str | None = None,
    ) -> Path:
        """Write one self-contained HTML page about the fit, and return its path.

        `level` and `adjust` apply to all of it. Each argument that is named after a method adds
        that method's table, and is `True`, the method's first argument, or a dict of its arguments.
        `input_name` is what the page calls the data, if it is not from files.

        It reads the input once more, for the groups that it draws. A loaded fit has no input, so
        those plots are left out unless `data` has the rows that were fitted.
        """
        asked = {
            "test": test,
            "anova": anova,
            "means": means,
            "shrink": shrink,
            "optimum": optimum,
            "lack_of_fit": lack_of_fit,
            "score": score,
            "fama_macbeth": fama_macbeth,
        }
        return write_report(cast("Fit", self), path, asked, level, adjust, data, input_name)
