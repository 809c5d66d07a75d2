"""Files to fit, and whole processes to time, for the suites of the command line."""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

REGRESSORS = ["x0", "x1", "x2", "x3", "x4"]
FORMULA = f"y ~ {' + '.join(REGRESSORS)}"
ROW_BYTES = 8 * (len(REGRESSORS) + 2)
_ROWS_AT_A_TIME = 2**20


def made_up_rows(n_rows: int, n_groups: int, shuffled: bool = True) -> Iterator[pa.Table]:
    rng = np.random.default_rng(0)
    for start in range(0, n_rows, _ROWS_AT_A_TIME):
        rows = np.arange(start, min(start + _ROWS_AT_A_TIME, n_rows))
        x = rng.normal(size=(len(REGRESSORS), len(rows)))
        yield pa.table(
            {
                "g": rng.integers(0, n_groups, len(rows))
                if shuffled
                else rows * n_groups // n_rows,
                **dict(zip(REGRESSORS, x, strict=True)),
                "y": 1 + x.sum(axis=0) + rng.normal(size=len(rows)),
            }
        )


def write_parquet(path: Path, n_rows: int, n_groups: int, shuffled: bool = True) -> Path:
    schema = next(made_up_rows(1, 1)).schema
    with pq.ParquetWriter(path, schema, use_dictionary=["g"]) as writer:
        for table in made_up_rows(n_rows, n_groups, shuffled):
            writer.write_table(table)
    return path


def python(*arguments: object) -> int:
    """Run a process to its end. Returns its peak resident memory in bytes, sampled."""
    command, peak = [sys.executable, *map(str, arguments)], 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        watched = psutil.Process(child.pid)
        with ThreadPoolExecutor(1) as thread, suppress(psutil.NoSuchProcess):
            ended = thread.submit(child.wait)
            while not wait([ended], timeout=0.02).done:
                peak = max(peak, watched.memory_info().rss)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return peak


def fit(data: Path, output: Path, *flags: str) -> int:
    job = ("fit", data, FORMULA, "--by", "g", "-o", output, "--quiet", *flags)
    return python("-m", "gpu_regress", *job)


def estimates(output: Path) -> np.ndarray:
    return pq.read_table(output / "coefficients.parquet")["estimate"].to_numpy()
