"""Writing a table, in parts, as Parquet, CSV or xlsx."""

import csv
import io
import math
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from gpu_regress.data.files.header import FORMULA_START
from gpu_regress.data.files.numbers import count, matches
from gpu_regress.data.values import is_text, to_numbers
from gpu_regress.errors import RegressError, missing_extra

Append = Callable[[pa.Table], None]
SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 2**20 - 1, 2**14, 2**15 - 1
_VALUES_BETWEEN_SIGNALS = 2**22
_WAITING_PARTS = 2
_CACHED_BYTES = 2**25  # a larger file goes to the disk while it is written


def table_writer(path: Path, file_format: str) -> AbstractContextManager[Append]:
    """A context that gives a function to call with each part of the table."""
    return {"parquet": parquet_writer, "csv": _csv_file, "xlsx": _xlsx_writer}[file_format](path)


@contextmanager
def long_table_writer(path: Path, file_format: str, threads: int) -> Iterator[Append]:
    """As `table_writer`. Given threads, each part is written while the caller makes the next."""
    with table_writer(path, file_format) as write, ThreadPoolExecutor(1) as thread:
        pending: list[Future[None]] = []

        def write_through(part: pa.Table) -> None:
            write(part)
            _start_saving(path)

        def append(table: pa.Table) -> None:
            for part in _slices(table):
                if threads == 1 or file_format == "xlsx":
                    write_through(part)
                    continue
                if len(pending) == _WAITING_PARTS:
                    pending.pop(0).result()
                pending.append(thread.submit(write_through, part))

        yield append
        for each in pending:
            each.result()


def _start_saving(path: Path) -> None:
    """Have the system write a large file out now, and use its memory again."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError), path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _CACHED_BYTES:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _slices(table: pa.Table) -> Iterator[pa.Table]:
    step = max(_VALUES_BETWEEN_SIGNALS // table.num_columns, 2**14)
    return (table.slice(start, step) for start in range(0, max(len(table), 1), step))


def _decoded(table: pa.Table) -> pa.Table:
    """In the types that a cell can hold."""
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_nested(column.type) or "binary" in str(column.type):
            raise RegressError(f"Only Parquet can hold column {name!r}, of {column.type}.")
        if pa.types.is_duration(column.type):  # Arrow would write a count of unnamed units
            column = pa.array(to_numbers(column), from_pandas=True)
        columns.append(column)
    return pa.table(columns, names=table.column_names)


@contextmanager
def parquet_writer(path: Path) -> Iterator[Append]:
    writer = None

    def append(table: pa.Table) -> None:
        nonlocal writer
        if writer is None:
            # Estimates neither repeat nor compress, and trying takes most of the time.
            floats = (pa.types.is_floating, pa.types.is_nested)
            labels = [f.name for f in table.schema if not any(test(f.type) for test in floats)]
            writer = pq.ParquetWriter(
                path,
                table.schema,
                use_dictionary=labels,
                write_statistics=labels,
                compression=dict.fromkeys(labels, "snappy") or "none",
            )
        for part in _slices(table):
            writer.write_table(part)

    try:
        yield append
    finally:
        if writer is not None:
            writer.close()


def csv_writer(stream: BinaryIO) -> Append:
    """Full precision, with an apostrophe before text that a spreadsheet would run."""
    started = False

    def append(table: pa.Table) -> None:
        nonlocal started
        if not started:
            header = io.StringIO()
            names = (re.sub(f"^(?={FORMULA_START})", "'", name) for name in table.column_names)
            csv.writer(header).writerow(names)
            stream.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
            started = True
        for part in _slices(_decoded(table)):
            columns, quoting = part.columns, "none"
            for at, column in enumerate(columns):
                if is_text(column.type):
                    column = columns[at] = column.cast(pa.large_string())
                    distinct = pc.unique(column)
                    if count(matches(distinct, f"^{FORMULA_START}")):
                        columns[at] = pc.replace_substring_regex(
                            column, f"^({FORMULA_START})", r"'\1"
                        )
                    # Some spreadsheets also split lines at semicolons and tabs.
                    quoting = "needed" if count(matches(distinct, r'[,;"\t\r\n]')) else quoting
            text = pa.BufferOutputStream()
            options = arrow_csv.WriteOptions(include_header=False, quoting_style=quoting)
            arrow_csv.write_csv(pa.table(columns, names=part.column_names), text, options)
            stream.write(memoryview(text.getvalue()))

    return append


@contextmanager
def _csv_file(path: Path) -> Iterator[Append]:
    with path.open("wb") as stream:
        yield csv_writer(stream)


def require_xlsx() -> Any:
    try:
        import xlsxwriter
    except ImportError:
        raise missing_extra("Writing xlsx", "excel") from None
    return xlsxwriter


def check_sheet(name: str, n_rows: int, n_columns: int = 1) -> None:
    if n_rows > SHEET_ROWS or n_columns > _SHEET_COLUMNS:
        size = f"{n_rows:,} rows" if n_rows > SHEET_ROWS else f"{n_columns:,} columns"
        raise RegressError(
            f"The {name} table has {size}, but an xlsx sheet holds at most {SHEET_ROWS + 1:,} rows "
            f"with its header, and {_SHEET_COLUMNS:,} columns. Write Parquet or CSV instead."
        )


@contextmanager
def _xlsx_writer(path: Path) -> Iterator[Append]:
    """The slow work starts only once the whole table is known to fit."""
    parts: list[pa.Table] = []

    def append(table: pa.Table) -> None:
        parts.append(_decoded(table))
        check_sheet(path.stem, sum(map(len, parts)), table.num_columns)

    yield append
    _write_xlsx(pa.concat_tables(parts), path)


def _is_exact_in_a_cell(number: float | Decimal) -> bool:
    return math.isfinite(number) if isinstance(number, float) else abs(int(number)) < 10**15


def _write_xlsx(table: pa.Table, path: Path) -> None:
    xlsxwriter = require_xlsx()
    book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent})
    book.use_zip64()
    sheet = book.add_worksheet()
    day, moment = (book.add_format({"num_format": f"yyyy-mm-dd{t}"}) for t in ("", " hh:mm:ss"))

    def write(row: int, column: int, value: Any) -> None:
        if isinstance(value, bool):
            sheet.write_boolean(row, column, value)
        elif isinstance(value, int | float | Decimal) and _is_exact_in_a_cell(value):
            sheet.write_number(row, column, value)
        elif isinstance(value, date) and value.year > 1900 and not getattr(value, "tzinfo", None):
            sheet.write_datetime(row, column, value, moment if isinstance(value, datetime) else day)
        elif value is not None:
            text = str(value)
            if len(text) > _CELL_CHARACTERS:
                raise RegressError(f"An xlsx cell holds at most {_CELL_CHARACTERS:,} characters.")
            if text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter takes it for XML
                sheet.write_rich_string(row, column, text[0], text[1], text[2:])
            else:
                sheet.write_string(row, column, text)

    for at, name in enumerate(table.column_names):
        write(0, at, name)
        sheet.set_column(at, at, min(max(len(name) + 2, 12), 40))
    sheet.freeze_panes(1, 0)
    row = 0
    for batch in table.to_batches(4096):
        for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            row += 1
            for at, value in enumerate(values):
                write(row, at, value)
    try:
        book.close()
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
