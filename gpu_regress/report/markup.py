"""Tables as HTML, and the notebook's view of a fit. Neither needs the `plot` extra."""

from collections.abc import Iterable
from html import escape

from gpu_regress.report import content
from gpu_regress.report.content import Grid
from gpu_regress.report.results import Results
from gpu_regress.report.wording import shorten

LONGEST_TEXT = 120
_LONGEST_LINE = 1_000
_MOST_TERMS = 25


def _text(text: str, width: int) -> str:
    return f"<bdi>{escape(shorten(text, width))}</bdi>"


def table(grid: Grid) -> str:
    def row(cells: list[str], tag: str) -> str:
        aligned = (
            f'<{tag} class="text" style="text-align:left">{_text(cell, LONGEST_TEXT)}</{tag}>'
            if at in grid.text_columns
            else f"<{tag}>{escape(shorten(cell, LONGEST_TEXT))}</{tag}>"
            for at, cell in enumerate(cells)
        )
        return f"<tr>{''.join(aligned)}</tr>"

    body = "\n".join(row(cells, "td") for cells in grid.rows)
    note = f'<p class="note">{escape(grid.note)}</p>' if grid.note else ""
    return f"<table><thead>{row(grid.header, 'th')}</thead><tbody>{body}</tbody></table>{note}"


def _paragraph(text: str) -> str:
    return f"<p>{_text(text, _LONGEST_LINE)}</p>" if text else ""


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return _paragraph("; ".join(f"{name}: {value}" for name, value in pairs))


def notebook(results: Results) -> str:
    parts = [
        f"<p><strong>{_text(content.title(results), _LONGEST_LINE)}</strong></p>",
        _pairs(content.options(results.model.spec)),
        _paragraph(content.scope(results)),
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
