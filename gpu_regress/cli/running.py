"""`gpu-regress run`."""

import json
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpu_regress.cli.fitting import RECORD, describe_counts, fingerprint, run_job
from gpu_regress.cli.job import Job
from gpu_regress.cli.job_file import read_jobs
from gpu_regress.cli.messages import FAILURE, MISTAKE, Messages, explain
from gpu_regress.cli.placement import resources_of
from gpu_regress.cli.terminal import print_table
from gpu_regress.data.files.options import Files
from gpu_regress.errors import RegressError
from gpu_regress.execution.files import FileSource

# These change how a job runs but not its results.
_INCIDENTAL = ("backend", "threads", "memory", "temp_dir", "scheduler", "quiet", "data", "output")


def _essentials(record: dict[str, Any]) -> tuple[Any, ...]:
    options = {name: value for name, value in record["options"].items() if name not in _INCIDENTAL}
    return record["version"], options, record["inputs"]


def _finished(job: Job, source: FileSource) -> Counter[str] | None:
    """The statuses of an earlier run of this very job, if all its files are still there."""
    folder = Path(job.output or "")
    try:
        record = json.loads((folder / RECORD).read_bytes())
        whole = all((folder / name).stat().st_size == n for name, n in record["files"].items())
        if whole and _essentials(record) == _essentials(fingerprint(job, source)):
            return Counter(record["status_counts"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        pass
    return None


def run_command(file: str, resume: bool, say: Messages) -> int:
    """Run the file's jobs in turn, and return the exit status."""
    waiting, quiet = read_jobs(file), say.quiet
    sources: dict[Files, FileSource] = {}
    rows: list[dict[str, Any]] = []
    statuses = {0}
    for name, job in list(waiting.items()):
        files, started = job.files(job.data), time.perf_counter()
        sharing = [other.spec() for other in waiting.values() if other.files(other.data) == files]
        say.quiet, say.warnings = quiet or job.quiet, []
        say(f"Job {len(rows) + 1} of {len(rows) + len(waiting)}: {name}")
        try:
            job.mend_output()
            if files not in sources:
                sources[files] = FileSource(files, resources_of(job))
            counts = _finished(job, sources[files]) if resume else None
            outcome = "skipped" if counts else "ok"
            counts = counts or run_job(job, sources[files], sharing, say).statuses
            details = describe_counts(counts)
        except Exception as error:
            outcome, details = "failed", explain(error) or repr(error)
            say(f"Error in {name}: {explain(error) or traceback.format_exc()}", always=True)
            statuses.add(MISTAKE if isinstance(error, RegressError) else FAILURE)
        del waiting[name]
        if len(sharing) == 1:
            sources.pop(files, None)
        seconds = round(time.perf_counter() - started, 1)
        rows.append({"job": name, "result": outcome, "seconds": seconds, "details": details})
    say.clear()
    print_table(pa.Table.from_pylist(rows), len(rows))
    return FAILURE if FAILURE in statuses else max(statuses)
