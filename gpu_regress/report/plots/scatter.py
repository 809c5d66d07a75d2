"""One group's rows, with the fitted line and its bands."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.values import to_numbers
from gpu_regress.errors import RegressError, unknown
from gpu_regress.formula.expression import Factor
from gpu_regress.report.group import Group
from gpu_regress.report.plots.canvas import BLUE, GREY, SKY, VERMILION, Canvas
from gpu_regress.report.plots.residuals import begin, mark_outliers, marker_sizes
from gpu_regress.report.results import Results
from gpu_regress.report.wording import interval_name, label, printable

_GRID_POINTS = 60
_MOST_MEANS = 50
_MOST_LINES = 11
_MOST_NAMED_LEVELS = 25
_STRAIGHTENED = ("log", "log1p", "log2", "log10", "sqrt")
_JITTER = 0.3  # of the step between values, each way


class Axis(NamedTuple):
    name: str
    of_rows: np.ndarray  # positions along the axis
    of_grid: np.ndarray
    grid: pa.Array  # the column's values at `of_grid`


def choose_column(group: Group, x: str | None) -> str | None:
    """`x`, or else the first numeric column with 3 values or more, or the first that varies."""
    if x is not None and x not in group.variables:
        raise unknown("column of the formula's terms called", x, group.variables)
    counts = {name: group.count_values(name) for name in ([x] if x else group.variables)}
    varied = [name for name, count in counts.items() if count > 1]
    continuous = [name for name in varied if name not in group.labelled and counts[name] > 2]
    return next(iter([*continuous, *varied, *counts]), None)


def _levels_axis(canvas: Canvas, group: Group, name: str) -> Axis:
    column = group.rows[name].combine_chunks()
    levels = column.unique().sort()
    for factor, category in group.model.coding.categories.items():
        if factor.column == name:
            levels = category.levels.filter(pc.is_in(category.levels, column))
    if len(levels) <= _MOST_NAMED_LEVELS:
        canvas.name_ticks(canvas.ax.xaxis, [label(level) for level in levels.to_pylist()])
    canvas.ax.set_xlim(-0.6, len(levels) - 0.4)
    return Axis(name, pc.index_in(column, levels).to_numpy(), np.arange(len(levels)), levels)


def _numbers_axis(canvas: Canvas, group: Group, name: str) -> Axis:
    """A column used only as log(x) or the like is drawn on that scale, to straighten its line."""
    values = to_numbers(group.rows[name]).astype(np.float64)
    steps = np.linspace(0, 1, _GRID_POINTS)
    evenly = np.interp(steps, [0, 1], [values.min(), values.max()])
    grid = np.union1d(np.quantile(values, steps), evenly)
    shown, *others = [f for f in group.model.coding.formula.predictors if name in f.node.columns]
    bare = Factor.of_column(name)
    if others or shown.node.operation not in _STRAIGHTENED or shown.node.arguments != (bare.node,):
        shown = bare
        if pa.types.is_date(kind := group.rows[name].type) or pa.types.is_timestamp(kind):
            canvas.date_ticks()
    of_rows, of_grid = (group.evaluate(shown.node, pa.table({name: v})) for v in (values, grid))
    return Axis(shown.name, of_rows, of_grid, pa.array(grid))


def _jittered(values: np.ndarray, seed: int, most: float = np.inf) -> np.ndarray:
    steps = np.diff(np.unique(values))
    reach = min(_JITTER * np.median(steps), most) if len(steps) else 0.0
    return values + np.random.default_rng(seed).uniform(-reach, reach, len(values))


def _means(canvas: Canvas, group: Group, axis: Axis, y: np.ndarray) -> None:
    places, which = np.unique(axis.of_rows, return_inverse=True)
    if len(places) > _MOST_MEANS:
        raise RegressError(
            f"`means` needs an x with at most {_MOST_MEANS} values, "
            f"but {axis.name!r} has {len(places):,}."
        )
    means = np.bincount(which, group.weights * y) / np.bincount(which, group.weights)
    style = {"color": VERMILION, "markeredgecolor": "white", "markersize": 7, "zorder": 4}
    canvas.ax.plot(places, means, "D", label="mean", **style)


def _line(
    canvas: Canvas, axis: Axis, line: dict[str, np.ndarray], level: float, joined: bool
) -> None:
    ax, x = canvas.ax, axis.of_grid
    style = {} if joined else {"linestyle": "", "marker": "_", "markersize": 18, "mew": 2}
    ax.plot(x, line["fitted"], color=BLUE, linewidth=1.8, label="fit", zorder=3, **style)
    for prefix, name, alpha in (("conf", "confidence", 0.5), ("pred", "prediction", 0.2)):
        low, high = line[f"{prefix}_low"], line[f"{prefix}_high"]
        if np.isfinite(low).any():
            band = {"color": SKY, "alpha": alpha, "label": interval_name(level, name), "lw": 0}
            if joined:
                ax.fill_between(x, low, high, **band)
            else:
                ax.bar(x, high - low, 0.7, low, **band)
    ax.use_sticky_edges = False


def other_variants(results: Results, fit: int, group: Group) -> dict[str, Group]:
    """Some other fits of the same rows, such as at other quantiles, by their labels."""
    beside = results.variants_of(fit).tolist()
    return {
        results.key_labels(each)[-1]: Group(results.alone(each), group.rows, "", False)
        for each in beside[:: -(-len(beside) // _MOST_LINES)]
        if each != fit
    }


def _other_lines(
    canvas: Canvas, axis: Axis, name: str, others: Mapping[str, Group], joined: bool
) -> None:
    """The same rows' other fits, each named at its end."""
    style = {} if joined else {"linestyle": "", "marker": "_", "markersize": 18}
    for text, other in others.items():
        line = other.predict({name: axis.grid}, 0.95)["fitted"]
        canvas.ax.plot(axis.of_grid, line, color=BLUE, linewidth=0.8, zorder=3, **style)
        place = {"xytext": (3 if joined else 11, 0), "textcoords": "offset points", "va": "center"}
        canvas.ax.annotate(text, (axis.of_grid[-1], line[-1]), color=BLUE, size="small", **place)


def _against_fitted(canvas: Canvas, group: Group, title: str) -> None:
    """Draw observed against fitted values, where no single column can serve as x."""
    fitted = group.diagnostics["fitted"]
    if np.isfinite(fitted).any():
        canvas.points(fitted, group.observed, marker_sizes(group), color=GREY)
        ends = [np.nanmin(fitted), np.nanmax(fitted)]
        canvas.ax.plot(ends, ends, color=BLUE, linewidth=1.8, marker="_", ms=18, label="fit")
    else:
        canvas.nothing("Nothing was estimated")
    canvas.finish(title, "fitted", group.response)


def scatter(
    canvas: Canvas,
    group: Group,
    title: str,
    x: str | None = None,
    level: float = 0.95,
    jitter: bool = False,
    means: bool = False,
    others: Mapping[str, Group] | None = None,
) -> None:
    """Draw the rows and the line. With other variables, the points are partial residuals."""
    name = choose_column(group, x)
    if not begin(canvas, group):
        return canvas.finish(title, printable(name or ""), group.response)
    if name is None:
        return _against_fitted(canvas, group, title)
    along = group.predict({name: group.rows[name]}, level)["fitted"]
    fitted = group.diagnostics["fitted"]
    if (np.isnan(along) & ~np.isnan(fitted)).any():
        canvas.note(f"{printable(name)} cannot vary by itself here")
        return _against_fitted(canvas, group, title)
    joined = name not in group.labelled
    axis = (_numbers_axis if joined else _levels_axis)(canvas, group, name)
    y, spec = group.observed, group.model.spec
    if np.isfinite(fitted).any():
        _line(canvas, axis, group.predict({name: axis.grid}, level), level, joined)
        _other_lines(canvas, axis, name, others or {}, joined)
        rest = {*group.variables, *spec.absorbed_columns, *filter(None, [spec.offset])} - {name}
        if any(group.count_values(other) > 1 for other in rest):
            if group.estimator.is_linear:
                y = y - fitted + along
                canvas.note("adjusted for the other variables")
            else:
                canvas.note("line at typical values of the rest")
    else:
        canvas.note("nothing was estimated")
    places, heights = axis.of_rows, y
    if jitter:
        places, heights = _jittered(places, 0), _jittered(y, 1, np.ptp(y) / 25)
        canvas.note("jittered")
    canvas.points(places, heights, marker_sizes(group), color="#4B5563")
    mark_outliers(canvas, group, places, heights)
    if means:
        _means(canvas, group, axis, y)
    canvas.finish(title, printable(axis.name), group.response)
