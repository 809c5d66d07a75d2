"""`gpu-regress fit`."""

import glob
import json
import time
from collections import Counter
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

import numpy as np

from gpu_regress import __version__
from gpu_regress.cli.flags import model_flags
from gpu_regress.cli.job import FORMATS, ROW_READERS, Job
from gpu_regress.cli.messages import Messages
from gpu_regress.cli.placement import placed, resources_of
from gpu_regress.cli.results import REPORT, Tally, print_results, write_results
from gpu_regress.data.files.listing import Entry, Listing
from gpu_regress.data.files.replacing import check_folder, replacing_folder
from gpu_regress.data.files.writing import (
    require_xlsx,
)
from gpu_regress.errors import RegressError, listing, missing_extra
from gpu_regress.execution.column_uses import named_columns
from gpu_regress.execution.files import FileSource
from gpu_regress.fit.saving import model_files
from gpu_regress.inference.adjust import adjust_p_values
from gpu_regress.inference.distributions import check_level
from gpu_regress.inference.fama_macbeth import period_key
from gpu_regress.inference.wald import Alternative
from gpu_regress.report.wording import counted
from gpu_regress.spec import Spec, one_of

RECORD = "run.json"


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
            tally = print_results(job, source, say)
        else:
            with replacing_folder(Path(job.output).expanduser(), RECORD) as folder:
                tally = write_results(job, source, folder)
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
        f"Fitted {counted(n_fits, unit)} on {', '.join(sorted(tally.backends))} "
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
    names += [RECORD, REPORT] if job.report else [RECORD]
    check_folder(folder, names, [entry.path for entry in _inputs(job, source)])
