"""The facts and small tables that the terminal, the notebook and the report all show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu_regress.models.remarks import sentences
from gpu_regress.models.status import STATUSES
from gpu_regress.report.results import Coefficient, Results, on_host
from gpu_regress.report.wording import counted, number, printable, probability, share
from gpu_regress.spec import Spec

SIGNIFICANCE = 0.05
FIRST_FITS = 5
_QUANTILES = {"5%": 0.05, "25%": 0.25, "median": 0.5, "75%": 0.75, "95%": 0.95}
_MOST_TERMS_BESIDE_KEYS = 6
_FIRST_OPTIONS = ("absorb", "weights", "frequency", "offset")
_LAST_OPTIONS = ("min_obs", "cov", "cluster", "lags")
_UNLISTED_METRICS = ("rank", "log_likelihood", "bic", "status")
_METRIC_LABELS = {  # any other goes by its column's name
    "n_obs": "observations",
    "pseudo_r_squared": "pseudo R-squared",
    "n_dropped": "rows dropped",
    "df_resid": "residual df",
    "r_squared": "R-squared",
    "adj_r_squared": "adjusted R-squared",
    "within_r_squared": "within R-squared",
    "f_statistic": "F",
    "f_p_value": "p of F",
    "first_stage_f": "first-stage F",
    "sargan": "Sargan",
    "sargan_p_value": "p of Sargan",
    "null_deviance": "null deviance",
    "aic": "AIC",
    "prior_df": "prior df",
    "prior_sigma": "prior sigma",
}


class Grid(NamedTuple):
    """A table of printable text."""

    header: list[str]
    rows: list[list[str]]
    text_columns: Sequence[int] = (0,)  # the others hold numbers
    note: str = ""


class Regression(NamedTuple):
    """One fit's summary: its status, its table of coefficients and its metrics."""

    name: str
    status: str
    verdict: str  # the status and, unless it is `ok`, what it means and what to do
    coefficients: Grid
    metrics: list[tuple[str, str]]
    remarks: list[str]


def title(results: Results) -> str:
    moderated = ", moderated" * (results.fitted.solution.own_sigma is not None)
    return f"{results.estimator.title}{moderated}: {results.formula}"


def options(spec: Spec) -> list[tuple[str, str]]:
    """The options that were set, but for those that `title` and `extent` show."""
    given, told = spec.options(), ("by", "responses", *spec.estimator.in_title)
    given["cov"] = given["cov"] if spec.estimator.covariance.is_robust else None
    own = [name for name in given if name not in (*_FIRST_OPTIONS, *_LAST_OPTIONS, *told)]
    values = {name: given.get(name) for name in (*_FIRST_OPTIONS, *own, *_LAST_OPTIONS)}
    return [(n, _option(v)) for n, v in values.items() if v not in (None, ()) and v is not False]


def _option(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_option, value))
    return f"{value:g}" if isinstance(value, float) else printable(str(value))


def extent(results: Results) -> str:
    """Such as "142 groups by country"."""
    model, by = results.model, printable(", ".join(results.model.spec.by))
    noun = "window" if results.per_window else "group"
    groups = counted(len(results) // model.n_responses, noun) + f" by {by}" * bool(by)
    inner = [counted(model.n_responses // model.n_variants, "response")] * model.keyed_by_response
    if variants := results.estimator.variants:
        inner.append(counted(model.n_variants, variants.key))
    return ", ".join([groups] * bool(by or results.per_window or not inner) + inner)


def row_counts(results: Results) -> dict[str, str]:
    """How many rows the groups used and dropped, as ranges if the responses differ."""
    solution, dropped = results.fitted.solution, results.n_dropped

    def total(per_fit: np.ndarray) -> str:
        sums = per_fit.reshape(-1, results.model.n_responses).sum(axis=0)
        return " to ".join(f"{each:,}" for each in sorted({int(sums.min()), int(sums.max())}))

    usable, failed = on_host(solution.n_rows) - dropped, on_host(results.statistic("failed"))
    counts = {"used": total(usable * ~failed), "dropped": total(dropped)}
    if usable[failed].any():
        counts[f"in failed {results.unit}s"] = total(usable * failed)
    return counts


def scope(results: Results) -> str:
    if results.per_window:
        return extent(results)
    rows = ", ".join(f"{count} {fate}" for fate, count in row_counts(results).items())
    return f"{extent(results)}; rows: {rows}"


def statuses(results: Results) -> Grid:
    rows = [
        [name, f"{count:,}", share(count, len(results))]
        for name, count in results.status_counts.items()
    ]
    return Grid(["status", f"{results.unit}s", "share"], rows)


def remarks(results: Results, fit: int | None = None) -> list[str]:
    """The model's warnings about one fit, or about them all."""
    fits, found = slice(None) if fit is None else fit, results.remarks
    counts = {remark: int(applies[fits].sum()) for remark, applies in found.items()}
    return sentences(counts, len(results) if fit is None else 1, results.unit)


def quantiles(values: np.ndarray, levels: Sequence[float]) -> list[float]:
    """Quantiles of the finite values. One sort is quicker than several selections."""
    ordered = np.sort(values[np.isfinite(values)])
    if len(ordered) == 0:
        return [np.nan] * len(levels)
    place = np.multiply(levels, len(ordered) - 1)
    below, above = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
    return (below + (above - below) * (place % 1)).tolist()


def _spread(name: str, values: np.ndarray) -> list[str]:
    found = quantiles(values, list(_QUANTILES.values()))
    return [name, f"{np.isfinite(values).sum():,}", *map(number, found)]


def across_fits(results: Results, most: int) -> Grid:
    """Each term's quantiles, and then those of the measure of fit."""
    coefficients, rows = results.coefficients, []
    for coefficient in coefficients[:most]:
        fits = results.comparable(coefficient)
        rows.append(_spread(coefficient.name, results.estimate[fits, coefficient.term]))
        rows[-1].append(_share_notable(results, coefficient, fits))
    for response in results.responses_apart:
        name = results.qualified(f"({results.estimator.goodness.label})", response)
        rows.append([*_spread(name, results.goodness[results.of_response(response)]), ""])
    last = f"p<{SIGNIFICANCE}" if results.estimator.has_inference else "not 0"
    note = left_out(len(coefficients) - most, "term")
    return Grid(["term", f"{results.unit}s", *_QUANTILES, last], rows, note=note)


def _share_notable(results: Results, coefficient: Coefficient, fits: np.ndarray) -> str:
    if not results.estimator.has_inference:
        return share(int(np.count_nonzero(results.estimate[fits, coefficient.term])), len(fits))
    p_value = results.p_value[fits, coefficient.term]
    return share(int((p_value < SIGNIFICANCE).sum()), int(np.isfinite(p_value).sum()))


def left_out(count: int, noun: str) -> str:
    return f"and {counted(count, f'more {noun}')}" if count > 0 else ""


def key_heading(results: Results) -> str:
    return printable(", ".join(results.keys.column_names)) or results.unit


def first_fits(results: Results, most_terms: int = _MOST_TERMS_BESIDE_KEYS) -> Grid:
    """The first few fits, or the last windows, since the first windows have too few rows."""
    everything = range(len(results))
    fits = everything[-FIRST_FITS:] if results.per_window else everything[:FIRST_FITS]
    terms = [printable(term) for term in results.model.terms[:most_terms]]
    rows = [
        [
            results.name(fit),
            *map(number, results.estimate[fit, :most_terms].tolist()),
            number(int(results.n_obs[fit])),
            results.status(fit),
        ]
        for fit in fits
    ]
    more = [
        left_out(len(results) - len(fits), results.unit),
        left_out(len(results.model.terms) - len(terms), "term"),
    ]
    header = [key_heading(results), *terms, "n_obs", "status"]
    return Grid(header, rows, (0, len(header) - 1), " ".join(filter(None, more)))


def shown(column: str, value: float | None) -> str:
    """Format a value as suits its column of a result table."""
    if column.endswith("p_value"):
        return probability(value)
    return number(value, 6 if column in ("estimate", "std_error") else 4)


def regression(results: Results, fit: int, most_terms: int | None = None) -> Regression:
    columns = {"estimate": "estimate"}
    if results.estimator.has_inference:
        statistic = "z" if results.estimator.fixed_dispersion else "t"
        columns |= {"std_error": "std_error", "statistic": statistic, "p_value": "p_value"}
        columns |= {"conf_low": "2.5%", "conf_high": "97.5%"}
    records = results.records(fit, "coefficients", 0.95, None)
    rows = [
        [printable(row["term"]), *(shown(name, row[name]) for name in columns)]
        for row in records[:most_terms]
    ]
    header = ["term", *columns.values()]
    (metrics,) = results.records(fit, "metrics")
    status = results.status(fit)
    _, meaning, advice = STATUSES[status]
    pairs = zip(results.keys.column_names, results.key_labels(fit), strict=True)
    return Regression(
        ", ".join(f"{printable(name)} = {value}" for name, value in pairs),
        status,
        f"status: {status}" + f". {meaning} {advice}" * bool(advice),
        Grid(header, rows, note=left_out(len(records) - len(rows), "term")),
        [
            (_METRIC_LABELS.get(name, name), shown(name, value))
            for name, value in metrics.items()
            if value is not None and name not in (*_UNLISTED_METRICS, *results.model.inner_keys)
        ],
        remarks(results, fit),
    )
