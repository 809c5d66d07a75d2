"""The facts and small tables that the terminal, the notebook and the report all show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import to_host
from gpu_regress.models.remarks import sentences
from gpu_regress.report.levels import Levels
from gpu_regress.report.noise import without_noise, without_noise_in_deviances
from gpu_regress.report.results import Coefficient, Results
from gpu_regress.report.wording import (
    counted,
    digits_to_tell_apart,
    number,
    printable,
    probability,
    share,
)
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
    "cv_rmse": "cross-validated RMSE",
    "effective_obs": "effective observations",
    "prior_df": "prior df",
    "prior_sigma": "prior sigma",
}
IF_ROBUST = {"f_statistic": "classical F", "f_p_value": "p of classical F"}


class Grid(NamedTuple):
    """A table of printable text."""

    header: list[str]
    rows: list[list[str]]
    text_columns: Sequence[int] = (0,)  # the others hold numbers
    note: str = ""
    # Only the page has the rest.
    columns: Sequence[str] = ()  # their names in the result tables
    sublabels: Sequence[str] = ()  # a second name for each row, such as its term
    asides: Sequence[str] = ()  # for each row, any warning that must stay in sight


class Regression(NamedTuple):
    """One fit's summary: its status, its table of coefficients and its metrics."""

    name: str
    status: str
    explanation: str  # unless the status is `ok`: what it means here, and what to do
    coefficients: Grid
    metrics: list[tuple[str, str]]
    remarks: list[str]

    @property
    def verdict(self) -> str:
        return f"status: {self.status}" + f". {self.explanation}" * bool(self.explanation)


def method(results: Results) -> str:
    return results.estimator.title + ", moderated" * (results.fitted.solution.own_sigma is not None)


def title(results: Results) -> str:
    return f"{method(results)}: {results.formula}"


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

    usable, failed = to_host(solution.n_rows) - dropped, to_host(results.statistic("failed"))
    counts = {"used": total(usable * ~failed), "dropped": total(dropped)}
    if usable[failed].any():
        counts[f"in failed {results.unit}s"] = total(usable * failed)
    return counts


def scope(results: Results) -> str:
    if results.per_window:
        return extent(results)
    rows = ", ".join(f"{count} {fate}" for fate, count in row_counts(results).items())
    if not results.keys.num_columns:
        return f"Rows: {rows}"
    return f"{extent(results)}; rows: {rows}"


def warm_up(results: Results) -> str:
    if not results.n_warm_up:
        return ""
    return (
        f"Set apart: {counted(results.n_warm_up, 'warm-up window')}, before the first"
        f"{' of each group' * bool(results.model.spec.by)} that has enough rows. "
        "They have no estimates, and the tables give them the status too_few_rows."
    )


def statuses(results: Results) -> Grid:
    rows = [
        [name, f"{count:,}", share(count, len(results) - results.n_warm_up)]
        for name, count in results.status_counts.items()
    ]
    return Grid(["status", f"{results.unit}s", "share"], rows, note=warm_up(results))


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
        rows[-1].append(share(*count_notable(results, coefficient, fits)))
    for response in results.responses_apart:
        name = results.qualified(f"({results.estimator.goodness.label})", response)
        rows.append([*_spread(name, results.goodness[results.of_response(response)]), ""])
    last = f"p<{SIGNIFICANCE}" if results.estimator.has_inference else "not 0"
    note = left_out(len(coefficients) - most, "term")
    return Grid(["term", f"{results.unit}s", *_QUANTILES, last], rows, note=note)


def count_notable(results: Results, coefficient: Coefficient, fits: np.ndarray) -> tuple[int, int]:
    """How many estimates are significant or, without inference, not 0; and out of how many."""
    if not results.estimator.has_inference:
        return int(np.count_nonzero(results.estimate[fits, coefficient.term])), len(fits)
    p_value = results.p_adjusted[fits, coefficient.term]
    return int((p_value < SIGNIFICANCE).sum()), int(np.isfinite(p_value).sum())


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
    if column.endswith(("p_value", "p_adjusted")):
        text = probability(value)
        # Rounding must not carry it across the line that it is counted by.
        is_borderline = text == str(SIGNIFICANCE) and value is not None and value < SIGNIFICANCE
        return "0.0499" if is_borderline else text
    return number(value, 6 if column in ("estimate", "raw_estimate", "std_error") else 4)


def metric_label(column: str) -> str:
    return _METRIC_LABELS.get(column, printable(column))


def inference(results: Results, fits: np.ndarray, terms: Sequence[int]) -> dict[str, np.ndarray]:
    """The columns of `Fit.coefficients`, each with a row for each fit."""
    cells = np.ix_(fits, np.array(terms, int))
    estimate, std_error = results.estimate[cells], results.std_error[cells]
    if not results.estimator.has_inference:
        return {"estimate": estimate}
    with np.errstate(all="ignore"):
        reach = std_error * results.multipliers(fits)[:, None]
        return {
            "estimate": estimate,
            "std_error": std_error,
            "statistic": np.where(std_error == 0, np.nan, estimate / std_error),
            "p_value": results.p_value[cells],
            "conf_low": estimate - reach,
            "conf_high": estimate + reach,
        } | ({"p_adjusted": results.p_adjusted[cells]} if results.adjust else {})


def _coefficients(results: Results, fit: int, most_terms: int | None) -> Grid:
    terms = results.model.terms[:most_terms]
    columns, rows = inference(results, np.array([fit]), range(len(terms))), []
    for at, term in enumerate(terms):
        values = {name: column[0, at].item() for name, column in columns.items()}
        cells = {name: shown(name, value) for name, value in values.items()}
        if ends := {name: values[name] for name in ("conf_low", "conf_high") if name in values}:
            digits = digits_to_tell_apart(*ends.values())
            cells |= {name: number(value, digits) for name, value in ends.items()}
            cells["estimate"] = number(values["estimate"], max(digits, 6))
        rows.append([printable(term), *cells.values()])
    names = {"statistic": results.statistic_name, "conf_low": "2.5%", "conf_high": "97.5%"}
    header = ["term", *(names.get(name, name) for name in columns)]
    return Grid(header, rows, note=left_out(len(results.model.terms) - len(terms), "term"))


def _metrics(results: Results, fit: int) -> list[tuple[str, str]]:
    (metrics,) = results.records(fit, "metrics")
    unlisted = (*_UNLISTED_METRICS, *results.model.inner_keys)
    listed = {n: np.array(v) for n, v in metrics.items() if v is not None and n not in unlisted}
    listed = without_noise_in_deviances(listed, results.goodness[fit])
    labels = IF_ROBUST if results.model.covariance.is_robust else {}
    return [
        (labels.get(name) or metric_label(name), shown(name, value.item()))
        for name, value in without_noise(listed, results.estimator.fixed_dispersion).items()
    ]


def _explanation(results: Results, levels: Levels, fit: int) -> str:
    if results.warm_up[fit]:
        return "This is a warm-up window: there are not yet enough rows."
    if results.status(fit) == "ok":
        return ""
    meaning, advice = levels.explain(results.status(fit), np.array([fit]))
    return " ".join(filter(None, [levels.of_fit(fit).sentence, meaning, advice]))


def regression(
    results: Results, fit: int, most_terms: int | None = None, levels: Levels | None = None
) -> Regression:
    pairs = zip(results.keys.column_names, results.key_labels(fit), strict=True)
    return Regression(
        ", ".join(f"{printable(name)} = {value}" for name, value in pairs),
        results.status(fit),
        _explanation(results, levels or Levels(results), fit),
        _coefficients(results, fit, most_terms),
        _metrics(results, fit),
        remarks(results, fit),
    )
