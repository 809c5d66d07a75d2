"""Reading and checking a job file."""

import glob
import os
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any, get_origin

from gpu_regress.cli.fitting import check_job
from gpu_regress.cli.job import Job
from gpu_regress.errors import RegressError, unknown

_DESCRIPTIONS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def read_jobs(file: str) -> dict[str, Job]:
    """The jobs by name. One message lists every mistake in the file."""
    try:
        content = tomllib.loads(Path(file).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise RegressError(f"Cannot read the job file {file!r}: {reason}") from None
    tables, defaults = content.pop("job", None), content.pop("defaults", {})
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise RegressError(f"{file} has no job. Start each one with a line [[job]].")
    if not isinstance(defaults, dict):
        raise RegressError(f"In {file}, `defaults` is a table: start it with a line [defaults].")
    try:
        defaults = _checked(content) | _checked(defaults)
    except RegressError as error:
        raise RegressError(f"{file}, defaults: {error}") from None
    jobs: dict[str, Job] = {}
    problems = []
    for number, table in enumerate(tables, 1):
        name = str(table.get("name", f"job-{number}"))
        try:
            job = _job(name, defaults, _checked(table), Path(file).resolve().parent)
            _check_apart(name, job, jobs)
            jobs[name] = job
        except RegressError as error:
            problems.append(f"{file}, job {number} ({name}): {error}")
    if problems:
        raise RegressError("\n".join(problems))
    return jobs


def _checked(table: dict[str, Any]) -> dict[str, Any]:
    checked, types = {}, {name: each.types for name, each in Job.flags().items()} | {"name": [str]}
    for written, value in table.items():
        key = {"o": "output", "out": "output"}.get(written, written.replace("-", "_"))
        if key not in types:
            raise unknown("key", written, types)
        if key in checked:
            raise RegressError(f"`{key}` is given twice.")
        kind = types[key][0]
        if get_origin(kind) is list:  # its items are checked later
            is_number = type(value) in (int, float) and float in types[key]
            value = value if isinstance(value, list) or is_number else [value]
        elif type(value) in types[key] or (type(value) is int and float in types[key]):
            value = kind(value)
        else:
            raise RegressError(f"`{written}` must be {_DESCRIPTIONS[kind]}, not {value!r}.")
        checked[key] = value
    return checked


def _job(name: str, defaults: dict[str, Any], own: dict[str, Any], folder: Path) -> Job:
    options = defaults | own
    options.pop("name", None)
    for key in ("data", "formula"):
        if key not in options:
            raise RegressError(f"It needs `{key}`.")
    if "output" not in own:
        if Path(name).name != name or name in ("", ".."):
            raise RegressError("Its name is also its folder, so it cannot be a path. Use `output`.")
        options["output"] = os.path.join(defaults.get("output", ""), name)
    for key in ("output", "temp_dir"):
        if key in options:
            options[key] = os.path.realpath(folder / Path(options[key]).expanduser())
    job = Job.of(options)
    check_job(job)
    data = [_beside(folder, given) for given in job.data]
    return replace(job, data=data, score=job.score and _beside(folder, job.score))


def _beside(folder: Path, given: str) -> str:
    path = Path(given).expanduser()
    if glob.escape(given) != given and not os.path.exists(folder / path):
        folder = Path(glob.escape(str(folder)))
    return given if given == "-" else str(folder / path)


def _check_apart(name: str, job: Job, earlier: dict[str, Job]) -> None:
    if name in earlier:
        raise RegressError("An earlier job has the same name.")
    for other_name, other in earlier.items():
        if os.path.normcase(job.output or "") == os.path.normcase(other.output or ""):
            raise RegressError(f"Its output folder {job.output!r} is also that of {other_name}.")
