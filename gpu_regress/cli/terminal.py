"""Tables for people to read."""

import sys
from typing import Any

import pyarrow as pa
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpu_regress.report.wording import printable

_MOST_ROWS = 40
_NO_WRAPPING = 100_000  # a truncated number would read as another number


def _cell(value: Any) -> Text:
    shown = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return Text(printable(shown))


def print_table(table: pa.Table, most_rows: int = _MOST_ROWS) -> None:
    grid = Table(box=None, pad_edge=False)
    for field in table.schema:
        numeric = pa.types.is_floating(field.type) or pa.types.is_integer(field.type)
        grid.add_column(_cell(field.name), justify="right" if numeric else "left")
    for row in zip(*(column[:most_rows].to_pylist() for column in table.columns), strict=True):
        grid.add_row(*map(_cell, row))
    console = Console(width=_NO_WRAPPING, color_system=None)
    with console.capture() as captured:
        console.print(grid)
    lines = [line.rstrip() for line in captured.get().splitlines()]
    if len(table) > most_rows:
        lines.append(f"and {len(table) - most_rows:,} more rows: use -o or a pipe for them all")
    print_text("\n".join(lines))


def print_text(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
