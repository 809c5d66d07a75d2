"""The page's tables of numbers. A row's name, estimate and interval come first, for a phone."""

from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa

from gpu_regress.report import content
from gpu_regress.report.content import SIGNIFICANCE, Grid
from gpu_regress.report.levels import Levels
from gpu_regress.report.noise import without_noise
from gpu_regress.report.results import Results
from gpu_regress.report.wording import (
    digits_to_tell_apart,
    interval,
    interval_name,
    label,
    number,
    printable,
    share,
)

_FIRST = ("estimate", "conf_low", "ratio", "ratio_low", "f_statistic", "p_value", "p_adjusted")
_LABELS = {
    "std_error": "std. error",
    "p_value": "p",
    "p_adjusted": "adjusted p",
    "f_statistic": "F",
    "n_obs": "n",
    "sum_sq": "sum of squares",
    "mean_sq": "mean square",
    "df_pure": "pure-error df",
    "raw_estimate": "before shrinking",
    "prior_mean": "prior mean",
    "prior_sd": "prior sd",
    "n_groups": "periods",
    "mean_r_squared": "mean R-squared",
    "rmse": "RMSE",
    "mae": "MAE",
}


def arrays_of(table: pa.Table) -> dict[str, np.ndarray]:
    """Numbers stay numbers, with NaN for a missing one. Anything else becomes its text."""

    def array(column: pa.ChunkedArray) -> np.ndarray:
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return column.to_numpy()
        words = {None: "-", True: "yes", False: "no"}
        return np.array([words.get(each) or label(each) for each in column.to_pylist()], object)

    return dict(zip(table.column_names, map(array, table.columns), strict=True))


def grid_of(
    results: Results,
    heading: str,
    names: Sequence[str],
    columns: Mapping[str, np.ndarray],
    labels: Mapping[str, str] = {},
    level: float | None = None,
) -> Grid:
    """A row for each of `names`. A column `x_low` and its `x_high` become one interval."""
    flat = {name: each.ravel() for name, each in columns.items()}
    cleared = without_noise(flat, results.estimator.fixed_dispersion)
    values = {name: each.tolist() for name, each in cleared.items()}
    order = [name for name in _FIRST if name in values]
    order += [name for name in values if name not in (*order, "conf_high", "ratio_high")]
    header, cells, labels = [heading], [names], {"statistic": results.statistic_name, **labels}
    for name in order:
        if name in ("conf_low", "ratio_low"):
            header.append(interval_name(level or results.level))
            cells.append(list(map(interval, values[name], values[name.replace("low", "high")])))
            continue
        header.append(labels.get(name) or _LABELS.get(name) or content.metric_label(name))
        if name == "estimate" and "conf_low" in values:
            digits = map(digits_to_tell_apart, values["conf_low"], values["conf_high"], repeat(6))
            cells.append(list(map(number, values[name], digits)))
        elif columns[name].dtype == object:
            cells.append(values[name])
        else:
            cells.append([content.shown(name, value) for value in values[name]])
    texts = [at for at, name in enumerate(order, 1) if columns[name].dtype == object]
    rows = [list(row) for row in zip(*cells, strict=True)]
    return Grid(header, rows, (0, *texts), columns=["name", *order])


def _coefficients(
    results: Results, fits: np.ndarray, terms: Sequence[int]
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The columns, and the headings that the model gives them."""
    display, columns = results.estimator.display, content.inference(results, fits, terms)
    if display.ratio:
        is_slope = np.greater_equal(terms, results.model.constant)  # else it is no ratio
        with np.errstate(over="ignore"):
            for name, ratio in (("estimate", ""), ("conf_low", "_low"), ("conf_high", "_high")):
                columns[f"ratio{ratio}"] = np.where(is_slope, np.exp(columns[name]), np.nan)
    labels = {
        "estimate": display.unit,
        "ratio": display.ratio,
    }
    return columns, labels


def one_fit(results: Results, levels: Levels, fit: int, most_terms: int) -> Grid:
    terms, gaps = results.model.terms, levels.of_fit(fit).by_term
    shown = range(len(terms))[:most_terms]
    names = [printable(terms[term]) for term in shown]
    grid = grid_of(results, "term", names, *_coefficients(results, np.array([fit]), shown))
    return grid._replace(
        asides=[gaps.get(term, "") for term in shown],
        note=content.left_out(len(terms) - len(shown), "term"),
    )


def _measures(results: Results, fits: np.ndarray) -> dict[str, np.ndarray]:
    columns = {"n_obs": results.n_obs[fits], "goodness": results.goodness[fits]}
    if wanted := results.estimator.display.metrics:
        table = results.tabulate(results.fitted, "metrics").take(fits)
        own = arrays_of(table.select(range(results.keys.num_columns, table.num_columns)))
        columns |= {name: own[name] for name in wanted if name in own}
    return columns | {"status": np.array([results.status(fit) for fit in fits.tolist()], object)}


def all_fits(results: Results, levels: Levels, fits: np.ndarray, terms: Sequence[int]) -> Grid:
    """A row for each of these fits and terms."""
    columns, labels = _coefficients(results, fits, terms) if terms else ({}, {})
    columns.pop("statistic", None)
    each = max(len(terms), 1)
    columns |= {name: np.repeat(v, each) for name, v in _measures(results, fits).items()}
    labels["goodness"] = results.estimator.goodness.label
    names, sublabels = row_names(results, fits, [printable(results.model.terms[t]) for t in terms])
    asides = []
    for fit in fits.tolist():
        gaps, status = levels.of_fit(fit).by_term, results.status(fit)
        asides += [
            gaps.get(term) or status.replace("_", " ") * (status != "ok") for term in terms or [0]
        ]
    grid = grid_of(results, row_heading(results), names, columns, labels)
    return grid._replace(sublabels=sublabels, asides=asides)


def row_heading(results: Results) -> str:
    apart = results.responses_apart != [None]
    names = results.keys.column_names
    names = names[: len(names) - apart * len(results.model.inner_keys)]
    return printable(", ".join(names)) or results.unit


def row_names(
    results: Results, fits: np.ndarray, parts: Sequence[str]
) -> tuple[list[str], list[str]]:
    """For each fit and each of its parts, such as terms: the group's name, and the part's.

    Responses that are summarised apart go with the part, so that a reader can choose one.
    """
    k, apart = results.model.n_responses, results.responses_apart != [None]
    n_keys = results.keys.num_columns - len(results.model.inner_keys) if apart else None
    of_response = {
        each: [results.qualified(part, each).removesuffix(": ") for part in parts or [""]]
        for each in results.responses_apart
    }
    names, sublabels = [], []
    for fit in fits.tolist():
        own = of_response[fit % k if apart else None]
        names += [results.name(fit, n_keys)] * len(own)
        sublabels += own
    return names, sublabels


def across_fits(results: Results, most: int) -> Grid:
    """Each term's quantiles, and how many estimates lie on each side of 0."""
    has_inference, rows = results.estimator.has_inference, []

    def spread(name: str, values: np.ndarray, counts: list[str]) -> list[str]:
        least, low, middle, high, top = content.quantiles(values, [0.05, 0.25, 0.5, 0.75, 0.95])
        total = f"{np.isfinite(values).sum():,}"
        return [name, number(middle), interval(least, top), *counts, interval(low, high), total]

    for each in results.coefficients[:most]:
        fits = results.comparable(each)
        values = results.estimate[fits, each.term]
        notable, whole = content.count_notable(results, each, fits)
        notable = notable if has_inference else whole - notable
        counts = [f"{(values < 0).sum():,}", f"{(values > 0).sum():,}"]
        rows.append(spread(each.name, values, [*counts, f"{notable:,} ({share(notable, whole)})"]))
    for response in results.responses_apart:
        name = results.qualified(f"({results.estimator.goodness.label})", response)
        rows.append(spread(name, results.goodness[results.of_response(response)], [""] * 3))
    last = f"{results.p_name} < {SIGNIFICANCE}" if has_inference else "set to 0"
    header = ["term", "median", "middle 90%", "below 0", "above 0", last, "middle 50%"]
    note = content.left_out(len(results.coefficients) - most, "term")
    return Grid([*header, f"{results.unit}s"], rows, note=note)
