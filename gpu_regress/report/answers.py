"""The further tables of a run, such as a test or an ANOVA, as sections of the page."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpu_regress.report import content
from gpu_regress.report.content import SIGNIFICANCE, Grid, left_out
from gpu_regress.report.grids import arrays_of, grid_of, row_heading, row_names
from gpu_regress.report.listing import MOST_ROWS, Listed
from gpu_regress.report.noise import without_noise_of_exact_fits
from gpu_regress.report.results import Results
from gpu_regress.report.wording import counted, label, printable

_MOST_COUNTED_PARTS = 12
Arguments = Mapping[str, Any]


class Answer(NamedTuple):
    """What a method of `Fit` gave."""

    method: str
    arguments: Arguments
    table: pa.Table


class Section(NamedTuple):
    method: str
    heading: str
    about: str
    grid: Grid
    is_whole: bool


def _test(results: Results, given: Arguments) -> tuple[str, str]:
    hypothesis, side = given["hypothesis"], given.get("alternative", "two-sided")
    about = "A Wald test, with the same standard errors as the coefficients."
    if side != "two-sided":
        about += f" It is one-sided: the alternative is that the left side is {side}."
    if not isinstance(hypothesis, str):
        return "Test of the given constraints", about
    if "," not in hypothesis:
        about += " The estimate is the left side less the right."
    return f"Test of {printable(hypothesis)}", about


def _anova(results: Results, given: Arguments) -> tuple[str, str]:
    if given.get("type", 1) == 2:
        return "ANOVA, type II", (
            "Each term is tested after all those that do not contain it, with the same standard "
            "errors as the coefficients."
        )
    classical = " These F tests are classical: for the coefficients' robust errors, use type 2."
    return "ANOVA, sequential", (
        "Each term is tested after those before it in the formula."
        + classical * results.model.covariance.is_robust
    )


def _means(results: Results, given: Arguments) -> tuple[str, str]:
    column = printable(given["column"])
    about = f"The mean prediction over the fitted rows, with {column} set to each of its levels."
    if given.get("difference"):
        return (
            f"Differences in adjusted means, by {column}",
            f"{about} Each is less the baseline's.",
        )
    return f"Adjusted means, by {column}", about


def _shrink(results: Results, given: Arguments) -> tuple[str, str]:
    within = given.get("within") or ()
    shared = printable(within if isinstance(within, str) else ", ".join(within))
    return "Shrunk estimates", (
        f"Each estimate is pulled towards the mean of {f'its {shared}' if shared else 'all'}, and "
        "the noisier it is, the further."
    )


def _fama_macbeth(results: Results, given: Arguments) -> tuple[str, str]:
    lags = given.get("lags")
    errors = f", with Newey-West errors over {counted(lags, 'lag')}" if lags else ""
    return "Fama-MacBeth", f"Each term's mean across the periods{errors}."


class _Kind(NamedTuple):
    describe: Callable[[Results, Arguments], tuple[str, str]]
    has_parts: bool = False  # a fit has several rows, which the column after its keys names
    is_per_fit: bool = True
    follows_cov: Callable[[Arguments], bool] = lambda given: False  # else any F is classical


def _always(heading: str, about: str) -> _Kind:
    return _Kind(lambda results, given: (heading, about))


_KINDS = {
    "fama_macbeth": _Kind(_fama_macbeth, has_parts=True, is_per_fit=False),
    "test": _Kind(_test, follows_cov=lambda given: True),
    "anova": _Kind(_anova, has_parts=True, follows_cov=lambda given: given.get("type") == 2),
    "means": _Kind(_means, has_parts=True),
    "shrink": _Kind(_shrink, has_parts=True),
    "optimum": _always(
        "Optimum", "Where the fitted surface is level, and whether that is inside the data."
    ),
    "lack_of_fit": _always(
        "Lack of fit",
        "A classical F test of the model against the scatter of rows that agree in all its "
        "variables. A small p says that its shape is wrong.",
    ),
    "score": _always("Errors on new rows", "How well the fit predicts the rows that were given."),
}
METHODS = tuple(_KINDS)


def _own_columns(table: pa.Table, n_labels: int) -> pa.Table:
    """Those after the labels, without the underscore that one gains if a label has its name."""
    taken, names = table.column_names[:n_labels], table.column_names[n_labels:]
    names = [name.rstrip("_") if name.rstrip("_") in taken else name for name in names]
    own = table.select(range(n_labels, table.num_columns))
    return own.rename_columns(names) if len(set(names)) == len(names) else own


def _findings(results: Results, table: pa.Table, parts: list[str]) -> str:
    """How often p is small, among all the fits and not only those that are listed."""
    name = "p_adjusted" if "p_adjusted" in table.column_names else "p_value"
    if name not in table.column_names or len(results) == 1 or len(parts) > _MOST_COUNTED_PARTS:
        return ""
    p_values = table[name].to_numpy().reshape(len(results), -1).T
    counts = [
        f"{(p < SIGNIFICANCE).sum():,} of {counted(tested, results.unit)}"
        + f" for {part}" * bool(part)
        for part, p in zip(parts or [""], p_values, strict=True)
        if (tested := int(np.isfinite(p).sum()))
    ]
    subject = "The adjusted p" if name == "p_adjusted" else "The p-value"
    return f" {subject} is below {SIGNIFICANCE} in {'; '.join(counts)}." * bool(counts)


def _per_fit(results: Results, listed: Listed, answer: Answer) -> tuple[Grid, str, bool]:
    n_keys, each = results.keys.num_columns, len(answer.table) // len(results)
    has_parts = _KINDS[answer.method].has_parts
    parts = list(map(label, answer.table[n_keys][:each].to_pylist())) if has_parts else []
    table, fits = _own_columns(answer.table, n_keys + has_parts), listed.fits[: MOST_ROWS // each]
    found = arrays_of(table.take((fits[:, None] * each + np.arange(each)).ravel()))
    columns = {name: values.reshape(len(fits), each) for name, values in found.items()}
    columns = without_noise_of_exact_fits(columns, results.estimate[fits])
    if "anova" not in results.estimator.methods:  # then it has no sums of squares
        columns = {n: v for n, v in columns.items() if n not in ("sum_sq", "mean_sq")}
    heading, (names, sublabels) = row_heading(results), row_names(results, fits, parts)
    if len(results) == 1 and parts:
        heading, names, sublabels = printable(answer.table.column_names[n_keys]), parts, []
    is_classical = not _KINDS[answer.method].follows_cov(answer.arguments)
    labels = content.IF_ROBUST if is_classical and results.model.covariance.is_robust else {}
    grid = grid_of(results, heading, names, columns, labels, answer.arguments.get("level"))
    n_left_out = listed.n_left_out + len(listed.fits) - len(fits)
    grid = grid._replace(sublabels=sublabels, note=left_out(n_left_out, results.listed_unit))
    return grid, _findings(results, table, parts), n_left_out == 0


def _across_fits(results: Results, answer: Answer) -> tuple[Grid, str, bool]:
    """A table that has averaged over one of the keys."""
    n_keys, table = results.keys.num_columns - 1, answer.table.slice(0, MOST_ROWS)
    *keys, terms = (list(map(label, each.to_pylist())) for each in table.columns[: n_keys + 1])
    names = [", ".join(key) for key in zip(*keys, strict=True)]
    heading = printable(", ".join(table.column_names[:n_keys])) or "term"
    grid = grid_of(results, heading, names or terms, arrays_of(_own_columns(table, n_keys + 1)))
    more = left_out(len(answer.table) - len(table), "row")
    return grid._replace(sublabels=terms if names else (), note=more), "", not more


def section(results: Results, listed: Listed, answer: Answer) -> Section:
    kind = _KINDS[answer.method]
    heading, about = kind.describe(results, answer.arguments)
    if len(answer.table) == 0:
        return Section(
            answer.method, heading, "This model has nothing to list here.", Grid([], []), True
        )
    grid, findings, is_whole = (
        _per_fit(results, listed, answer) if kind.is_per_fit else _across_fits(results, answer)
    )
    windows = " The table has each group's last window." * results.per_window
    return Section(answer.method, heading, about + findings + windows, grid, is_whole)
