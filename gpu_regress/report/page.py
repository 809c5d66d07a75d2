"""The HTML report. Past a few thousand groups, its size and its time hardly grow with them."""

import os
from base64 import b64encode
from collections.abc import Sequence
from datetime import date
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from gpu_regress import __version__
from gpu_regress.data.files.replacing import replacing_file
from gpu_regress.errors import RegressError
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.models.status import STATUS_NAMES
from gpu_regress.report import answers, content, extremes, grids, listing, looks, markup
from gpu_regress.report.answers import Answer
from gpu_regress.report.content import Grid, Regression
from gpu_regress.report.extremes import Pick
from gpu_regress.report.levels import Levels
from gpu_regress.report.plots.pictures import Picture, page_style
from gpu_regress.report.results import Results
from gpu_regress.report.rows import read_groups
from gpu_regress.report.wording import counted, interval_name, number, share, shorten

_TEMPLATES = Path(__file__).parent / "templates"
_MOST_IN_FULL = 9  # with more terms than this, each gets only its first plot
_MOST_DRAWN = 60
_MOST_TERMS = 2_000
_MOST_TERMS_OF_A_GROUP = 60
_MOST_ROWS = 3_000
_MOST_EXPLAINED = 200  # fits of one status
_ADJUSTMENTS = {"bh": "Benjamini and Hochberg's", "holm": "Holm's", "bonferroni": "Bonferroni's"}


class Run(NamedTuple):
    """What a page tells of, besides the fit."""

    input_name: str
    rows: FittedRows | None
    answers: Sequence[Answer]
    file_format: str | None  # of the tables that lie beside the page, if any do


class Look(NamedTuple):
    name: str
    reason: str
    regression: Regression
    coefficients: Grid
    pictures: list[Picture]


class StatusLine(NamedTuple):
    name: str
    n_fits: int
    meaning: str
    advice: str
    sentences: list[str]  # on what each of the first fits lacks
    keys: list[str]  # of the others among the first


def _terms(results: Results, is_few: bool) -> list[list[Picture]]:
    """Each term's plots across the fits. Intercepts come last: they are seldom the question."""
    coefficients, kinds = results.coefficients, results.estimator.display.across
    drawn = [each for each in coefficients[:_MOST_DRAWN] if len(results.comparable(each))]
    drawn.sort(key=lambda each: each.term not in results.slopes)
    if is_few:
        if results.per_window or len(results) == results.model.n_variants:
            return []
        slopes = [each for each in drawn if each.term in results.slopes][:_MOST_IN_FULL]
        return [looks.of_term(results, each, ("caterpillar",)) for each in slopes]
    kinds = kinds if len(coefficients) <= _MOST_IN_FULL else kinds[:1]
    return [looks.of_term(results, each, kinds) for each in drawn]


def _looks(results: Results, levels: Levels, rows: FittedRows | None) -> dict[str, list[Look]]:
    sections = extremes.closer_looks(results)
    fits = [pick.fit for picks in sections.values() for pick in picks]
    groups = {}
    if rows and fits and results.can_draw_rows:
        groups = dict(zip(fits, read_groups(results, rows, fits, _MOST_ROWS), strict=True))
    most_terms = _MOST_TERMS if len(fits) == 1 else _MOST_TERMS_OF_A_GROUP

    def look(pick: Pick) -> Look:
        return Look(
            results.name(pick.fit),
            pick.reason,
            content.regression(results, pick.fit, 0, levels),
            grids.one_fit(results, levels, pick.fit, most_terms),
            looks.of_fit(results, pick, groups.get(pick.fit)),
        )

    return {heading: [look(pick) for pick in picks] for heading, picks in sections.items()}


def _status_line(results: Results, levels: Levels, name: str) -> StatusLine:
    fits = np.flatnonzero((results.status_codes == STATUS_NAMES.index(name)) & ~results.warm_up)
    named = fits[: 0 if name == "ok" else len(fits)]
    if results.per_window:  # a series' next windows would say the same
        named = named[np.unique(results.series.code[named], return_index=True)[1]]
    told = {fit: levels.of_fit(fit).sentence for fit in named[:_MOST_EXPLAINED].tolist()}
    keys = [results.name(fit) for fit, sentence in told.items() if not sentence]
    sentences = list(filter(None, told.values()))
    return StatusLine(name, len(fits), *levels.explain(name, fits), sentences, keys)


def _headline_figures(results: Results) -> dict[str, str]:
    n_fits = sum(results.status_counts.values())
    figures = {f"{results.unit}s" + " after warm-up" * bool(results.n_warm_up): f"{n_fits:,}"}
    figures["status ok"] = share(results.status_counts.get("ok", 0), n_fits)
    if results.per_window:
        figures["windows that dropped rows"] = f"{(results.n_dropped > 0).sum():,}"
    else:
        figures |= {f"rows {fate}": count for fate, count in content.row_counts(results).items()}
    (median,) = content.quantiles(results.goodness, [0.5])
    return figures | {f"median {results.estimator.goodness.label}": number(median, 3)}


def _how_to_read(results: Results) -> list[str]:
    if not results.model.terms:
        return ["The model has only absorbed effects, so there are no coefficients."]
    found = [results.estimator.display.reading]
    if results.estimator.has_inference:
        found.append(f"Intervals are {interval_name(results.level, 'confidence intervals')}.")
    if results.adjust:
        method = _ADJUSTMENTS[results.adjust]
        found.append(f"P-values are adjusted by {method} method, within each term.")
    elif results.estimator.has_inference and len(results) > results.model.n_variants:
        found.append(f"P-values are not adjusted for the number of {results.unit}s.")
    if results.model.spec.by and any(map(results.is_learnt_basis, range(len(results.model.terms)))):
        found.append(
            "A spline's or a polynomial's terms are made from each group's own rows, so compare "
            "their curves and not their coefficients."
        )
    return list(filter(None, found))


def _render(results: Results, run: Run) -> str:
    levels, listed, is_few = Levels(results), listing.choose(results), extremes.are_few(results)
    with page_style():
        closer, terms = _looks(results, levels, run.rows), _terms(results, is_few)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"table": markup.table, "shorten": shorten, "number": number}
    environment.filters |= {"share": share, "counted": counted}
    script = (_TEMPLATES / "tables.js").read_text("utf-8")
    is_listed = len(listed.fits) > 1
    return environment.get_template("report.html").render(
        results=results,
        run=run,
        version=__version__,
        today=date.today(),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        is_few=is_few,
        method=content.method(results),
        extent=content.scope(results) if is_few else content.extent(results),
        options=content.options(results.model.spec),
        how_to_read=_how_to_read(results),
        figures={} if is_few else _headline_figures(results),
        remarks=content.remarks(results),
        warm_up=content.warm_up(results),
        statuses=[_status_line(results, levels, name) for name in results.status_counts],
        across=None if is_few else grids.across_fits(results, _MOST_TERMS),
        listed=listed,
        all_fits=grids.all_fits(results, levels, listed.fits, listed.terms) if is_listed else None,
        answers=[answers.section(results, listed, answer) for answer in run.answers],
        terms=terms,
        terms_not_drawn=0 if is_few else max(len(results.coefficients) - _MOST_DRAWN, 0),
        looks=closer,
    )


def checked_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise RegressError(f"report() takes the path of a file, not a {type(path).__name__}.")
    path = Path(path).expanduser()
    target = path.resolve()
    if target.is_dir():
        raise RegressError(f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    if target.suffix.lower() not in (".html", ".htm") and target.exists():
        raise RegressError(f"{path} exists and is not a .html file, so it will not be replaced.")
    return path


def write_page(results: Results, run: Run, path: Path) -> None:
    """The file appears whole or not at all."""
    page = _render(results, run)
    try:
        with replacing_file(path.resolve()) as draft:
            draft.write_text(page, encoding="utf-8")
    except OSError as error:
        raise RegressError(f"Cannot write {path}: {error.strerror}.") from None
