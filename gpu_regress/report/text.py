"""Summaries for a terminal of 80 columns."""

from collections.abc import Iterable
from typing import Any

from rich.cells import cell_len

from gpu_regress.report import content
from gpu_regress.report.content import Grid
from gpu_regress.report.key_lookup import find_fits, latest_windows
from gpu_regress.report.results import Results
from gpu_regress.report.wording import flow, printable, shorten

WIDTH = 80
_MOST_TERMS = 60
_MOST_TABLES = 10
_LEAST_LABEL = 16  # other columns are dropped before keys and terms get less room than this
_WIDEST_HEADING = 16
_LONGEST_PARAGRAPH, _LONGEST_VERDICT = 4 * WIDTH, 10 * WIDTH


def _wrap(text: str, longest: int = _LONGEST_PARAGRAPH) -> list[str]:
    return flow(shorten(text, longest).split(" "), WIDTH)


def _pairs(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return flow((shorten(f"{name}: {value}", WIDTH) for name, value in pairs), WIDTH, "   ")


def _columns(grid: Grid) -> list[list[str]]:
    header = [grid.header[0], *(shorten(name, _WIDEST_HEADING) for name in grid.header[1:])]
    return [list(column) for column in zip(header, *grid.rows, strict=True)]


def _width(column: list[str]) -> int:
    return max(map(cell_len, column))


def _room_for_labels(columns: list[list[str]], gap: int) -> int:
    return WIDTH - sum(_width(column) + gap for column in columns[1:])


def _fits(columns: list[list[str]], gap: int, least: int = _LEAST_LABEL) -> bool:
    return _room_for_labels(columns, gap) >= min(_width(columns[0]), least)


def _table(grid: Grid, spare: Iterable[tuple[str, ...]] = ()) -> list[str]:
    """A table that is too wide gets narrower gaps, then loses `spare` columns, then cuts labels."""
    columns = _columns(grid)
    for headings in spare:
        if not _fits(columns, 1):
            columns = [columns[0], *(each for each in columns[1:] if each[0] not in headings)]
    gap = 2 if _fits(columns, 2, 2 * _LEAST_LABEL) else 1
    room = _room_for_labels(columns, gap)
    columns[0] = [shorten(cell, room) for cell in columns[0]]
    for at, column in enumerate(columns):
        width = _width(column)
        padded = [(cell, " " * (width - cell_len(cell))) for cell in column]
        columns[at] = ["".join(p if at in grid.text_columns else p[::-1]) for p in padded]
    lines = [(" " * gap).join(cells).rstrip() for cells in zip(*columns, strict=True)]
    return [*lines, *_wrap(grid.note)]


def _paragraphs(*blocks: list[str]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _heading(results: Results) -> list[str]:
    options, scale = content.options(results.model.spec), results.estimator.display.scale_note
    return [*_wrap(content.title(results)), *_pairs(options), *_wrap(scale)]


def _first_fits(results: Results) -> list[str]:
    """The table of the first fits, with as many terms as there is room for."""
    grids = [content.first_fits(results, n_terms) for n_terms in range(6, 0, -1)]
    return _table(next((grid for grid in grids if _fits(_columns(grid), 2)), grids[-1]))


def _regression(results: Results, fit: int) -> str:
    found = content.regression(results, fit)
    table = _table(found.coefficients, [("2.5%", "97.5%")]) if results.model.terms else []
    opening = [*_wrap(found.name), *_wrap(found.verdict, _LONGEST_VERDICT)]
    return _paragraphs(opening, table, _pairs(found.metrics), *map(_wrap, found.remarks))


def overview(results: Results) -> str:
    if len(results) == 1:
        return _paragraphs(_heading(results), [_regression(results, 0)])
    across = _table(content.across_fits(results, _MOST_TERMS), [("25%", "75%")])
    return _paragraphs(
        [*_heading(results), *_wrap(content.scope(results))],
        _table(content.statuses(results)),
        *map(_wrap, content.remarks(results)),
        [f"Estimates across {results.unit}s", *across],
        [f"{'Last' if results.per_window else 'First'} {results.unit}s", *_first_fits(results)],
    )


def group_summary(results: Results, key: Any) -> str:
    """A table for each fit that has the key."""
    fits = find_fits(results, key)
    fits = latest_windows(results, fits) if results.per_window else fits
    tables = [[_regression(results, fit)] for fit in fits[:_MOST_TABLES].tolist()]
    more = content.left_out(
        len(fits) - _MOST_TABLES, "fit" if results.estimator.variants else "response"
    )
    return _paragraphs(_heading(results), *tables, _wrap(more))


def brief(results: Results) -> str:
    """The text of `repr`, which computes no statistic."""
    counts = ", ".join(f"{count:,} {name}" for name, count in results.status_counts.items())
    counts += f", {results.n_warm_up:,} warm-up" * bool(results.n_warm_up)
    terms = printable(", ".join(results.model.terms))
    return _paragraphs(
        [
            shorten(f"<Fit> {content.title(results)}", WIDTH),
            *_wrap(f"{content.extent(results)}: {counts}"),
            shorten(f"terms: {terms}", WIDTH),
            "See .summary(), .coefficients(), .metrics() and .plot().",
        ]
    )
