"""Printing a job's table, or writing its tables, model and report to a folder."""

import operator
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.cli.job import ROW_READERS, Job
from gpu_regress.cli.messages import Messages
from gpu_regress.cli.placement import resources_of
from gpu_regress.cli.terminal import print_table, print_text
from gpu_regress.data.files.writing import (
    check_sheet,
    csv_writer,
    long_table_writer,
    table_writer,
)
from gpu_regress.data.frames import Flavor
from gpu_regress.execution.files import FileSource
from gpu_regress.execution.joining import concatenate, slices
from gpu_regress.execution.progress import Stage
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.resources import Resources
from gpu_regress.fit.fit import Fit
from gpu_regress.fit.presenting import write_report
from gpu_regress.fit.rows import RowTable
from gpu_regress.fit.saving import model_writer
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.moderation import moderate
from gpu_regress.models.remarks import Remark, sentences
from gpu_regress.models.statistics import Statistics
from gpu_regress.models.status import STATUS_NAMES, status_codes
from gpu_regress.spec import column_names

REPORT = "report.html"
_TABLE_ROWS = 2**19  # how many rows of coefficients are made at a time


@dataclass
class Tally:
    backends: set[str] = field(default_factory=set)
    statuses: Counter[str] = field(default_factory=Counter)
    remarks: Counter[Remark] = field(default_factory=Counter)

    def add(self, part: Fitted) -> None:
        self.backends.update(part.backend.split(", "))
        counts = np.bincount(status_codes(part.solution.flags)).tolist()
        self.statuses += Counter(dict(zip(STATUS_NAMES, counts, strict=False)))
        for remark, fits in Statistics(part.model, part.solution, 1).remarks.items():
            self.remarks[remark] += int(fits.sum())

    def warnings(self) -> list[str]:
        return sentences(self.remarks, self.statuses.total())


def _fit_parts(job: Job, source: FileSource) -> Iterable[Fitted]:
    parts = source.fit_parts(job.spec().for_columns(source.has))
    if not job.moderated:
        return parts
    fitted = _whole(job, parts)
    stats = Statistics(fitted.model, fitted.solution, job.threads)
    return [replace(fitted, solution=moderate(stats))]


def _whole(job: Job, parts: Iterable[Fitted]) -> Fitted:
    held: list[Fitted] = []
    for part in parts:
        held.append(part)
        if job.file_format == "xlsx":
            _check_sheets(job, held)
    return held[0] if len(held) == 1 else concatenate(held)


def _check_sheets(job: Job, parts: list[Fitted]) -> None:
    model, n_fits = parts[0].model, sum(len(part.solution) for part in parts)
    check_sheet("coefficients", n_fits * (1 if job.wide else len(model.terms)))
    if job.anova:
        check_sheet("anova", n_fits * (len(model.coding.formula.terms) + 1))
    if job.diagnostics and not model.spec.estimator.per_window:
        check_sheet("diagnostics", int(parts[0].solution.n_rows.sum()))


def _in_slices(job: Job, parts: Iterable[Fitted]) -> Iterable[Fitted]:
    """Adjusting p-values and averaging over groups need every fit at once."""
    if job.adjust is not None or job.fama_macbeth or job.shrink:
        return [_whole(job, parts)]
    return (
        each
        for part in parts
        for each in slices(part, _TABLE_ROWS // max(len(part.model.terms), 1))
    )


def _table(
    part: Fitted,
    name: str,
    arguments: dict[str, Any],
    resources: Resources,
    unordered: Collection[str] = (),
) -> pa.Table:
    fit = Fit(part, Flavor("pyarrow", unordered=unordered), resources=resources)
    return getattr(fit, name)(**arguments)


def _reads_rows(job: Job, table: str) -> bool:
    has_its_own = job.spec().estimator.per_window and not job.keep
    return table in (*ROW_READERS, "score") and not has_its_own


def _from_rows(job: Job, table: str, source: FileSource, fitted: Fitted) -> Iterable[pa.Table]:
    """The parts of a table that needs rows as well as fits."""
    if table != "diagnostics" or fitted.model.spec.estimator.per_window:
        return [getattr(Fit(fitted, Flavor("pyarrow"), source), table)(**job.tables()[table])]
    keep = column_names("keep", job.keep)
    return FittedRows(source, True).row_tables(fitted, RowTable(fitted, keep=keep), True, keep)


def print_results(job: Job, source: FileSource, say: Messages) -> Tally:
    (name,) = job.further_tables() or ["coefficients"]
    tally, parts = Tally(), _fit_parts(job, source)
    to_terminal = sys.stdout.isatty() and job.format is None
    is_plain = not (job.further_tables() or job.wide or job.adjust or job.level != 0.95)
    if to_terminal and is_plain:
        tally.add(fitted := _whole(job, parts))
        say.clear()
        print_text(Fit(fitted, Flavor(), source).summary())
        tally.remarks.clear()  # the summary has them
        return tally
    held: list[pa.Table] = []
    append = held.append if to_terminal else csv_writer(sys.stdout.buffer)
    if _reads_rows(job, name):
        tally.add(fitted := _whole(job, parts))
        for table in _from_rows(job, name, source, fitted):
            append(table)
    else:
        for part in _in_slices(job, parts):
            append(
                _table(part, name, job.tables()[name], source.resources, source.flavor.unordered)
            )
            tally.add(part)
    if to_terminal:
        say.clear()
        print_table(pa.concat_tables(held))
    return tally


def write_results(job: Job, source: FileSource, folder: Path) -> Tally:
    spec, tables = job.spec(), job.tables()
    parts = _fit_parts(job, source)
    if spec.estimator.per_window and not (job.report or job.keep or job.file_format == "xlsx"):
        return source.near_rows(partial(_write_fits, job, parts, Flavor(), tables, folder))
    fitted = _whole(job, parts)
    of_rows = [name for name in tables if _reads_rows(job, name)]
    tables = {name: given for name, given in tables.items() if name not in of_rows}
    Stage("Writing the results", len(fitted.solution))
    tally = _write_fits(job, [fitted], source.flavor, tables, folder)
    for name in of_rows:
        rows, path = _from_rows(job, name, source, fitted), folder / f"{name}.{job.file_format}"
        source.near_rows(partial(_write_rows, rows, path, job.file_format, source.resources))
    if job.report:
        Stage("Drawing the report", 0)
        fit, path = Fit(fitted, source.flavor, source), folder / REPORT
        write_report(fit, path, job.tables(), job.level, job.adjust, file_format=job.file_format)
    return tally


def _write_fits(
    job: Job,
    parts: Iterable[Fitted],
    flavor: Flavor,
    tables: dict[str, dict[str, Any]],
    folder: Path,
) -> Tally:
    tally, kind = Tally(), job.file_format
    # On a cluster, this may run in a worker's task, which has one thread.
    resources = Resources(threads=1) if job.scheduler else resources_of(job)
    with ExitStack() as stack:
        saving = [] if job.no_model else [stack.enter_context(model_writer(folder, flavor))]
        writers: dict[str, Callable[[pa.Table], None]] = {
            name: stack.enter_context(table_writer(folder / f"{name}.{kind}", kind))
            for name in tables
        }

        def write(name: str, part: Fitted) -> None:
            writers[name](_table(part, name, tables[name], resources, flavor.unordered))

        steps: list[Callable[[Fitted], None]] = [
            *(partial(write, name) for name in tables),
            *saving,
        ]
        for part in _in_slices(job, parts):
            resources.host.map(operator.call, [partial(step, part) for step in steps])
            tally.add(part)
    return tally


def _write_rows(
    tables: Iterable[pa.Table], path: Path, file_format: str, resources: Resources
) -> None:
    with long_table_writer(path, file_format, resources.host.threads) as append:
        for table in tables:
            append(table)
