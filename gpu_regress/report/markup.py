"""Tables as HTML, and the notebook's view of a fit. Neither needs the `plot` extra."""

from collections.abc import Iterable, Sequence
from html import escape

from gpu_regress.report import content
from gpu_regress.report.content import Grid
from gpu_regress.report.results import Results
from gpu_regress.report.wording import shorten

_LONGEST_TEXT = 200
_LONGEST_LINE = 1_000
_MOST_TERMS = 25
_BLANKS = ("", "-")
_AS_TEXT = ' class="text" style="text-align:left"'


def _escaped(text: str, width: int = _LONGEST_TEXT) -> str:
    return escape(shorten(text, width))


def _text(text: str, width: int) -> str:
    return f"<bdi>{_escaped(text, width)}</bdi>"


def table(grid: Grid, labelled: bool = False) -> str:
    """In a `labelled` table a cell knows its heading, so that a narrow page can fold the row."""
    # The inline style is for notebooks, which have no sheet of ours.
    aligned = [_AS_TEXT * (at in grid.text_columns) for at in range(len(grid.header))]
    headings = list(map(_escaped, grid.header))
    labels = [f' data-label="{heading}"' * labelled for heading in headings]
    marks = [f' data-column="{escape(name)}"' for name in grid.columns] or [""] * len(headings)

    def beneath(tag: str, texts: Sequence[str], at: int) -> str:
        return f" <{tag}>{_escaped(texts[at])}</{tag}>" if texts and texts[at] else ""

    def row(at: int, cells: list[str]) -> str:
        name = _text(cells[0], _LONGEST_TEXT)
        name += beneath("small", grid.sublabels, at) + beneath("em", grid.asides, at)
        others = (
            f"<td{aligned[j]}{labels[j] * (cells[j] not in _BLANKS)}>{_escaped(cells[j])}</td>"
            for j in places[1:]
        )
        return f"<tr><th{aligned[0] * (not grid.columns)}>{name}</th>{''.join(others)}</tr>"

    places = range(len(headings))
    head = "".join(f"<th{aligned[j]}{marks[j]}>{headings[j]}</th>" for j in places)
    body = "\n".join(row(at, cells) for at, cells in enumerate(grid.rows))
    note = f'<p class="note">{escape(grid.note)}</p>' if grid.note else ""
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{note}"


def _paragraph(text: str) -> str:
    return f"<p>{_text(text, _LONGEST_LINE)}</p>" if text else ""


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return _paragraph("; ".join(f"{name}: {value}" for name, value in pairs))


def notebook(results: Results) -> str:
    parts = [
        f"<p><strong>{_text(content.title(results), _LONGEST_LINE)}</strong></p>",
        _pairs(content.options(results.model.spec)),
        _paragraph(content.scope(results)),
        _paragraph(results.estimator.display.scale_note),
        *map(_paragraph, content.remarks(results)),
    ]
    if len(results) == 1:
        found = content.regression(results, 0, _MOST_TERMS)
        parts += [_paragraph(found.name), _paragraph(found.verdict)]
        parts += [table(found.coefficients), _pairs(found.metrics)]
    else:
        across = content.across_fits(results, _MOST_TERMS)
        parts += map(table, (content.statuses(results), across, content.first_fits(results)))
    # The classes keep Jupyter from reading what lies between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
