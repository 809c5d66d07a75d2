"""The HTML report. Its size and its time depend on the terms, hardly on the groups."""

import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from gpu_regress import __version__
from gpu_regress.data.files.replacing import replacing_file
from gpu_regress.errors import RegressError
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.models.status import STATUSES
from gpu_regress.report import content, extremes, markup
from gpu_regress.report.content import Grid, Regression
from gpu_regress.report.extremes import Pick
from gpu_regress.report.group import Group
from gpu_regress.report.plots import across, contour, over_time, residuals, scatter
from gpu_regress.report.plots.pictures import Picture, page_style, picture
from gpu_regress.report.results import Coefficient, Results
from gpu_regress.report.rows import read_groups
from gpu_regress.report.wording import number, share, shorten

_LEVEL = 0.95
_MOST_IN_FULL = 9  # with more terms than this, each gets only a histogram
_MOST_DRAWN = 60
_MOST_LISTED = 2_000
_MOST_TERMS_OF_A_GROUP = 60
_MOST_ROWS = 3_000
_PICTURES_OF_A_GROUP = 3


class Term(NamedTuple):
    name: str
    pictures: list[Picture]
    ends: Grid | None


class Look(NamedTuple):
    name: str
    reason: str
    regression: Regression
    pictures: list[Picture]


def _term(results: Results, coefficient: Coefficient, in_full: bool) -> Term:
    draws = {"Histogram": across.distribution}
    if in_full:
        draws |= {"Ranked estimates": partial(across.caterpillar, level=_LEVEL)}
    if in_full and results.estimator.has_inference:
        draws |= {"Estimates against p-values": across.volcano}
    pictures = [
        picture(
            f"{what} of {coefficient.name}", partial(draw, results=results, coefficient=coefficient)
        )
        for what, draw in draws.items()
    ]
    ends = extremes.ends_table(results, coefficient) if in_full else None
    return Term(coefficient.name, pictures, ends)


def _terms(results: Results) -> list[Term]:
    """Intercepts come last: they are seldom the question."""
    if len(results) == 1:
        return []
    coefficients = results.coefficients
    drawn = [each for each in coefficients[:_MOST_DRAWN] if len(results.comparable(each))]
    drawn.sort(key=lambda each: each.term not in results.slopes)
    return [_term(results, each, len(coefficients) <= _MOST_IN_FULL) for each in drawn]


def _pictures_of_window(results: Results, pick: Pick) -> list[Picture]:
    terms = dict.fromkeys([*([] if pick.term is None else [pick.term]), *results.slopes, 0])
    name = results.series_name(pick.fit)
    draw = partial(over_time.rolling, results=results, fit=pick.fit, title=name, level=_LEVEL)
    return [
        picture(f"{results.model.terms[term]} over time", partial(draw, term=term))
        for term in list(terms)[:_PICTURES_OF_A_GROUP]
    ]


def _pictures_of_group(results: Results, pick: Pick, group: Group | None) -> list[Picture]:
    draws: dict[str, Any] = {}
    if contour.surface_of(results):
        draws["Surface"] = partial(contour.contour, results=results, fit=pick.fit, group=group)
    elif group and len(group.rows):
        factors = () if pick.term is None else results.factors_of(pick.term)
        x = factors[0].node.columns[0] if factors else None
        draws["Data and fit"] = partial(scatter.scatter, group=group, x=x)
    if group and group.has_residuals:
        draws["Residuals against fitted"] = partial(residuals.against_fitted, group=group)
        draws["Normal Q-Q"] = partial(residuals.normal_quantiles, group=group)
    return [picture(title, partial(draw, title=title)) for title, draw in draws.items()]


def _looks(results: Results, source: FittedRows | None) -> dict[str, list[Look]]:
    sections = extremes.closer_looks(results)
    fits = [pick.fit for picks in sections.values() for pick in picks]
    groups = {}
    if source and fits and results.can_draw_rows:
        groups = dict(zip(fits, read_groups(results, source, fits, _MOST_ROWS), strict=True))
    most_terms = _MOST_LISTED if len(results) == 1 else _MOST_TERMS_OF_A_GROUP

    def look(pick: Pick) -> Look:
        if results.per_window:
            pictures = _pictures_of_window(results, pick)
        else:
            pictures = _pictures_of_group(results, pick, groups.get(pick.fit))
        regression = content.regression(results, pick.fit, most_terms)
        return Look(results.name(pick.fit), pick.reason, regression, pictures)

    return {heading: [look(pick) for pick in picks] for heading, picks in sections.items()}


def _headline_figures(results: Results) -> dict[str, str]:
    figures = {results.unit + "s" * (len(results) != 1): f"{len(results):,}"}
    figures["status ok"] = share(results.status_counts.get("ok", 0), len(results))
    if results.per_window:
        figures["windows that dropped rows"] = f"{(results.n_dropped > 0).sum():,}"
    else:
        figures |= {f"rows {fate}": count for fate, count in content.row_counts(results).items()}
    (median,) = content.quantiles(results.goodness, [0.5])
    name = "median " * (len(results) > 1) + results.estimator.goodness.label
    return figures | {name: number(median, 3)}


def _render(results: Results, source: FittedRows | None) -> str:
    with page_style():
        looks, terms = _looks(results, source), _terms(results)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"table": markup.table, "shorten": shorten, "number": number}
    statuses = [
        (name, count, share(count, len(results)), STATUSES[name], extremes.examples(results, name))
        for name, count in results.status_counts.items()
    ]
    return environment.get_template("report.html").render(
        results=results,
        version=__version__,
        extent=content.extent(results),
        options=content.options(results.model.spec),
        figures=_headline_figures(results),
        statuses=statuses,
        remarks=content.remarks(results),
        across=content.across_fits(results, _MOST_LISTED) if len(results) > 1 else None,
        terms=terms,
        terms_not_drawn=max(len(results.coefficients) - _MOST_DRAWN, 0),
        looks=looks,
        lacks_rows=source is None and results.can_draw_rows,
    )


def write_report(results: Results, source: FittedRows | None, path: Any) -> Path:
    """The file appears whole or not at all."""
    if not isinstance(path, str | os.PathLike):
        raise RegressError(f"report() takes the path of a file, not a {type(path).__name__}.")
    path = Path(path).expanduser()
    target = path.resolve()
    if target.is_dir():
        raise RegressError(f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    if target.suffix.lower() not in (".html", ".htm") and target.exists():
        raise RegressError(f"{path} exists and is not a .html file, so it will not be replaced.")
    page = _render(results, source)
    try:
        with replacing_file(target) as draft:
            draft.write_text(page, encoding="utf-8")
    except OSError as error:
        raise RegressError(f"Cannot write {path}: {error.strerror}.") from None
    return path
