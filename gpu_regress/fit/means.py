"""Adjusted means: each fit's mean prediction at each level of a column, and their differences."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Backend
from gpu_regress.data.frames import Frame, from_table
from gpu_regress.data.labels import plain
from gpu_regress.data.values import is_text, to_numbers
from gpu_regress.errors import RegressError, unknown
from gpu_regress.execution.joining import merge_labels
from gpu_regress.execution.memory import check_results_fit
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.summing import Summing
from gpu_regress.fit.assembly import table
from gpu_regress.fit.tables import Tables
from gpu_regress.formula.evaluate import short_test_variable
from gpu_regress.formula.inputs import MOST_LEVELS, SeenLevels, numeric_variables, see_levels
from gpu_regress.inference.distributions import t_multipliers, t_p_values
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.means import COUNT, GRADIENT, PREDICTION, Predictions
from gpu_regress.models.model import Model


@dataclass(frozen=True)
class _Distinct:
    """A `RowMapper`: a column's values, or enough of them to show that they are too many."""

    column: str

    def __call__(self, frame: Frame, resources: Resources) -> pa.Table:
        if frame.n_rows == 0:
            return pa.table({})
        labels = SeenLevels.of(self.column, frame[self.column], resources.host).labels
        return pa.table({self.column: plain(labels[: MOST_LEVELS + 1])})


def _check_column(model: Model, column: Any) -> None:
    factors = model.coding.formula.predictors
    if column in (*model.spec.by, *model.spec.absorbed_columns):
        option = "by" if column in model.spec.by else "absorb"
        raise RegressError(
            f"means() compares the levels of a column in the formula, but {column!r} is in "
            f"`{option}`. Move it to the formula, as C({column})."
        )
    known = dict.fromkeys(name for factor in factors for name in factor.node.sources)
    if not (isinstance(column, str) and column in known):
        raise unknown("column among the formula's terms called", column, known)
    for factor in model.coding.categories:
        if column in factor.node.sources and {*factor.node.sources} != {column}:
            raise RegressError(
                f"means() cannot set {column!r} within the category {factor.name}, which has "
                "other columns too. Make that category a column."
            )


def _levels(fitted: Fitted, column: str, rows: FittedRows) -> tuple[pa.Array, int]:
    """The column's levels, and which is the baseline."""
    for factor, category in fitted.model.coding.categories.items():
        if factor.column is not None and factor.node.sources == [column]:
            return category.levels, category.codes.index(0)
    parts = [part for part in rows.source.row_tables(fitted, _Distinct(column), True) if len(part)]
    found = [part[0].combine_chunks() for part in parts] or [pa.array([0.0])]
    levels = plain(merge_labels(column, found, rows.source.resources.host))
    if len(levels) > (MOST_LEVELS if is_text(levels.type) else 2):
        raise RegressError(
            f"means() needs a category or a column with two values, but {column!r} has more. "
            f"Fit it as C({column}), or use predict() for chosen values."
        )
    return levels, 0


def _predictions(model: Model, column: str, levels: pa.Array, host: Backend) -> Predictions:
    """At each level, and last as the rows are if there are absorbed effects to average over."""
    formula, categories = model.coding.formula, model.coding.categories
    lags = [name for name, lag in formula.lagged.items() if lag.source == column]
    frame = from_table(pa.table(dict.fromkeys([column, *lags], levels)), "pyarrow")
    numeric = [factor for factor in formula.factors if factor not in categories]
    nodes = [node for each in numeric for node in each.node.walk() if column in node.sources]
    variables = numeric_variables([node for node in nodes if not node.arguments], frame, host)
    for factor, category in categories.items():
        if column in factor.node.sources:
            variables[category.variable] = see_levels(factor, frame, host).recode(category)
    values = {name: to_numbers(each) for name, each in variables.items()}
    settings = [{n: float(each[at]) for n, each in values.items()} for at in range(len(levels))]
    stale = frozenset(map(short_test_variable, nodes))
    changed = [
        at
        for at, each in enumerate(model.columns)
        if each.term >= 0 and any(column in f.node.sources for f in formula.terms[each.term])
    ]
    return Predictions([*settings, *[{}] * bool(model.spec.absorb)], stale, changed)


def _estimates(
    sums: np.ndarray, baseline: int | None, tables: Tables
) -> tuple[np.ndarray, np.ndarray]:
    """The means and their standard errors or, given a baseline, those of the differences."""
    stats = tables.stats
    spec, count = stats.model.spec, sums[..., COUNT]
    mean = np.where(np.isfinite(sums[..., PREDICTION]), sums[..., PREDICTION] / count, np.nan)
    gradient = sums[..., GRADIENT:] / count[..., None]
    if spec.absorb:  # which leave the mean of the rows as they are independent of the slopes
        mean, gradient = mean[:, :-1], gradient[:, :-1] - gradient[:, -1:]
    if baseline is not None:
        mean, gradient = (np.delete(a - a[:, [baseline]], baseline, 1) for a in (mean, gradient))
    # The uncertainty of absorbed effects cancels in a difference, if the model is linear.
    has_errors = "vcov" in spec.estimator.methods and mean.size > 0
    has_errors &= not spec.absorb or spec.estimator.subtracts_offset
    if spec.absorb and baseline is None:
        has_errors &= spec.weights is None and stats.solution.meat is None
    if not has_errors:
        return mean, np.full(mean.shape, np.nan)
    with stats.backend.active():
        std_error = stats.host(tables.errors_of(stats.backend.to_device(gradient)))
    if spec.absorb and baseline is None:
        sigma = stats.host(stats.solution.sigma)[:, None]
        std_error = np.hypot(std_error, sigma / np.sqrt(count[:, :1]))
    return mean, np.where(np.isnan(mean), np.nan, std_error)


def means_table(
    fitted: Fitted, tables: Tables, rows: FittedRows, column: str, difference: bool, level: float
) -> pa.Table:
    model, stats, n_fits = fitted.model, tables.stats, len(fitted.solution)
    _check_column(model, column)
    levels, baseline = _levels(fitted, column, rows)
    check_results_fit(40 * n_fits * len(levels) * (len(model.terms) + 2), n_fits, len(model.terms))
    with np.errstate(all="ignore"):
        summing = Summing(fitted, _predictions(model, column, levels, stats.cpu))
        sums = summing.merge(rows.row_tables(fitted, summing, True), np.add.reduceat)
        estimate, std_error = _estimates(sums, baseline if difference else None, tables)
        df, shown = stats.host(stats.inference_df), np.arange(len(levels))
        shown = np.delete(shown, baseline) if difference else shown
        results = {"estimate": estimate, "std_error": std_error}
        if difference:
            statistic = np.where(std_error > 0, estimate / std_error, np.nan)
            results |= {"statistic": statistic, "p_value": t_p_values(statistic, df, stats.cpu)}
        reach = std_error * t_multipliers(level, df)[:, None]
        results |= {"conf_low": estimate - reach, "conf_high": estimate + reach}
    keys = table(tables.keys, {column: levels.take(np.tile(shown, n_fits))}, len(shown))
    return table(keys, results)
