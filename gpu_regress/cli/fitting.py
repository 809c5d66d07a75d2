"""`gpu-regress fit`."""

import glob
import json
import operator
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from gpu_regress import __version__
from gpu_regress.cli.flags import model_flags
from gpu_regress.cli.job import FORMATS, ROW_READERS, Job
from gpu_regress.cli.messages import Messages
from gpu_regress.cli.placement import placed, resources_of
from gpu_regress.cli.terminal import print_table, print_text
from gpu_regress.data.files.listing import Entry, Listing
from gpu_regress.data.files.replacing import check_folder, replacing_folder
from gpu_regress.data.files.writing import (
    check_sheet,
    csv_writer,
    long_table_writer,
    require_xlsx,
    table_writer,
)
from gpu_regress.data.frames import Flavor
from gpu_regress.errors import RegressError, listing, missing_extra
from gpu_regress.execution.column_uses import named_columns
from gpu_regress.execution.files import FileSource
from gpu_regress.execution.joining import concatenate, slices
from gpu_regress.execution.progress import Stage
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.resources import Resources
from gpu_regress.fit.fit import Fit
from gpu_regress.fit.presenting import write_report
from gpu_regress.fit.rows import RowTable
from gpu_regress.fit.saving import model_files, model_writer
from gpu_regress.inference.adjust import adjust_p_values
from gpu_regress.inference.distributions import check_level
from gpu_regress.inference.fama_macbeth import period_key
from gpu_regress.inference.wald import Alternative
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.moderation import moderate
from gpu_regress.models.remarks import Remark, sentences
from gpu_regress.models.statistics import Statistics
from gpu_regress.models.status import STATUS_NAMES, status_codes
from gpu_regress.spec import Spec, column_names, one_of

RECORD, _REPORT = "run.json", "report.html"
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


def check_job(job: Job) -> Spec:
    """Refuse all that can be refused without looking at any file."""
    spec = job.spec()
    named_columns(spec)
    job.files(job.data)
    resources_of(job)
    check_level(job.level)
    if job.fama_macbeth:
        try:
            period_key(spec.by, job.time)
        except RegressError as error:
            raise RegressError(str(error).replace("`time`", "--time")) from None
    if job.adjust is not None:
        adjust_p_values(np.ones((1, 1)), job.adjust)
    one_of("alternative", job.alternative or "two-sided", get_args(Alternative))
    if job.score == "-":
        raise RegressError("--score takes a file, not standard input.")
    if job.file_format == "xlsx":
        require_xlsx()
    if job.report and not (find_spec("matplotlib") and find_spec("jinja2")):
        raise missing_extra("--report", "plot")
    return spec


def fit_command(job: Job, say: Messages) -> None:
    spec = check_job(job)
    source = FileSource(job.files(job.data), resources_of(job))
    wants_rows = job.report or any(name in job.tables() for name in ROW_READERS)
    reads_again = wants_rows and not (spec.estimator.per_window or job.keep)
    run_job(job, source, [spec] * reads_again, say)


def _inputs(job: Job, source: FileSource) -> list[Entry]:
    scored = Listing([job.score], job.temp_dir).entries if job.score else []
    return [*source.listing.entries, *scored]


def fingerprint(job: Job, source: FileSource) -> dict[str, Any]:
    """What a job's results depend on, as JSON holds it."""
    stats = [(entry.path, entry.path.stat()) for entry in _inputs(job, source)]
    unset = {name: each.default for name, each in model_flags().items()}
    options = unset | asdict(job) | job.options
    del options["options"]
    return {
        "version": __version__,
        "options": options,
        "inputs": [
            {"path": str(path), "bytes": stat.st_size, "modified_ns": stat.st_mtime_ns}
            for path, stat in stats
        ],
    }


def run_job(job: Job, source: FileSource, sharing: list[Spec], say: Messages) -> Tally:
    """Fit, and print or write. The rows are kept in memory for the models in `sharing`."""
    started, record = time.perf_counter(), fingerprint(job, source)
    job = _with_matching_responses(job, source)
    spec = job.spec()
    if job.output:
        _check_output(job, source)
    if sharing and job.scheduler is None:
        source.share(sharing)
    with placed(source, job) as source:
        if not job.output:
            tally = _print(job, source, say)
        else:
            with replacing_folder(Path(job.output).expanduser(), RECORD) as folder:
                tally = _write(job, source, folder)
                record |= {
                    "model": spec.estimator.name,
                    "backend": ", ".join(sorted(tally.backends)),
                    "n_fits": tally.statuses.total(),
                    "status_counts": dict(tally.statuses.most_common()),
                    "warnings": [*say.warnings, *tally.warnings()],
                    "files": {path.name: path.stat().st_size for path in sorted(folder.iterdir())},
                    "seconds": round(time.perf_counter() - started, 3),
                }
                (folder / RECORD).write_text(json.dumps(record, indent=1) + "\n")
    n_fits, unit = tally.statuses.total(), "window" if spec.estimator.per_window else "group"
    for warning in tally.warnings():
        say(f"Warning: {warning}", always=True)
    say(
        f"Fitted {n_fits:,} {unit}{'s' * (n_fits != 1)} on {', '.join(sorted(tally.backends))} "
        f"in {time.perf_counter() - started:.1f} s: {describe_counts(tally.statuses)}."
        + (f"\nThe results are in {job.output}" if job.output else "")
    )
    return tally


def _with_matching_responses(job: Job, source: FileSource) -> Job:
    """A pattern stands for the columns that match it, and that the model has no other use for."""
    given = job.spec().responses
    patterns = [name for name in given if glob.escape(name) != name]
    if not patterns:
        return job
    used = [name for name in named_columns(job.spec()) if name not in patterns]
    columns = source.open(used).variables(used)
    responses = []
    for name in given:
        if name in columns or name not in patterns:
            responses.append(name)
        elif matching := [each for each in columns if fnmatchcase(each, name) and each not in used]:
            responses += matching
        else:
            raise RegressError(
                f"No column matches --responses {name!r}. There are: {listing(columns)}."
            )
    return replace(job, options=job.options | {"responses": list(dict.fromkeys(responses))})


def describe_counts(statuses: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())


def _check_output(job: Job, source: FileSource) -> None:
    folder = Path(job.output or "").expanduser()
    if not folder.exists() and folder.suffix.lower()[1:] in FORMATS:
        raise RegressError(
            f"-o takes a folder for several tables, not a file such as {job.output!r}. "
            f"Write -o {folder.with_suffix('')} --format {folder.suffix.lower()[1:]}."
        )
    if folder.is_dir() and folder.resolve() in (
        Path(given).expanduser().resolve() for given in job.data
    ):
        raise RegressError(f"{job.output!r} is the input folder. Write the results elsewhere.")
    names = [f"{name}.{job.file_format}" for name in job.tables()]
    names += [] if job.no_model else model_files(bool(job.spec().absorb))
    names += [RECORD, _REPORT] if job.report else [RECORD]
    check_folder(folder, names, [entry.path for entry in _inputs(job, source)])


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


def _print(job: Job, source: FileSource, say: Messages) -> Tally:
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


def _write(job: Job, source: FileSource, folder: Path) -> Tally:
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
        fit, path = Fit(fitted, source.flavor, source), folder / _REPORT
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
