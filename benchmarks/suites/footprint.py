"""Working memory, the first compilation, and the cost of ten times the work."""

import compileall
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

import gpu_regress as gr
from benchmarks.harness import Bench
from benchmarks.memory import measure_memory
from benchmarks.samples import Columns, Sample, shuffled, to_pandas, to_polars, with_text_keys

FIRST_FIT = (
    "import gpu_regress as gr; "
    "gr.ols('y ~ x', {'g': [1, 2] * 3, 'x': [1, 2, 3, 5, 8, 9], 'y': range(6)}, by='g')"
    ".coefficients()"
)
# A larger job no longer fits the caches, so "ten times" gets some room.
MOST_GROWTH = 15

Job = Callable[[], Any]


def run(bench: Bench) -> None:
    _working_memory(bench)
    if bench.wants("first fit") and (bench.scale >= 1 or bench.only):  # it cannot be scaled down
        _first_fit(bench)
    for name, make in GROWING.items():
        if bench.wants(case := f"ten times the {name}"):
            jobs = [make(bench.scaled(500, least=1) * times) for times in (1, 10)]
            small, large = map(bench.seconds, jobs)
            bench.figure(f"{case}: time", large / small, "×", at_most=MOST_GROWTH)
            small, large = (measure_memory(job).peak for job in jobs)
            bench.figure(f"{case}: memory", large / small, "×", at_most=MOST_GROWTH)


def _working_memory(bench: Bench) -> None:
    sample = Sample.equal(bench.scaled(50_000), 100, 5)
    layouts = {"sorted keys": (dict, 0.25), "shuffled keys": (shuffled, 1.2)}
    layouts["shuffled text keys"] = (lambda columns: with_text_keys(shuffled(columns)), 1.2)
    for layout, (arrange, bound) in layouts.items():
        for library, convert in (("pandas", to_pandas), ("Polars", to_polars)):
            if bench.wants(case := f"working memory, {layout}, {library}"):
                columns = arrange(sample.columns)
                usage = measure_memory(_table(sample, columns, convert))
                share = (usage.peak - usage.kept) / pa.table(columns).nbytes
                bench.figure(case, share, "× the input", at_most=bound)


def _first_fit(bench: Bench) -> None:
    checkout = Path(gr.__file__).parent.parent

    def time_process(case: str, package: Path | str, cache: str, most: float) -> None:
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", FIRST_FIT],
            env=os.environ | {"NUMBA_CACHE_DIR": cache},
            cwd=package,
            capture_output=True,
            check=True,
        )
        bench.figure(case, time.perf_counter() - started, "s", at_most=most)

    with TemporaryDirectory() as cache:
        time_process("first fit, compiling", checkout, cache, 7.5)
        time_process("first fit of a later process", checkout, cache, 1)
    for wheel in checkout.glob("dist/*.whl"):  # which `make wheel` builds
        with TemporaryDirectory() as cache, TemporaryDirectory() as installed:
            shutil.unpack_archive(wheel, installed, "zip")
            compileall.compile_dir(installed, quiet=1)  # as pip does
            time_process(f"first fit, from {wheel.name}", installed, cache, 1.9)


def _table(sample: Sample, columns: Columns, convert: Callable = dict, **options: Any) -> Job:
    data = convert(columns)

    def job() -> Any:
        fit = gr.ols(sample.formula, data, by="g", backend="cpu", **options)
        return fit, fit.coefficients()

    return job


def _groups(thousands: int, arrange: Callable = dict) -> Job:
    sample = Sample.equal(20 * thousands, 50, 5)
    return _table(sample, arrange(sample.columns))


def _rows(thousands: int, **options: Any) -> Job:
    sample = Sample.equal(4, 250 * thousands, 5)
    levels = np.random.default_rng(0).integers(0, 10 * thousands, (2, 1000 * thousands))
    return _table(sample, sample.columns | {"a": levels[0], "b": levels[1]}, **options)


def _responses(thousands: int, missing: float = 0.0) -> Job:
    random = np.random.default_rng(0)
    x, y = random.standard_normal((250, 8)), random.standard_normal((250, 8 * thousands))
    y[random.random(y.shape) < missing] = np.nan
    return lambda: gr.lstsq(x, y, backend="cpu").coefficients()


# Each makes a job from its size in thousands of rows.
GROWING: dict[str, Callable[[int], Job]] = {
    "groups": _groups,
    "groups, shuffled text keys": partial(_groups, arrange=lambda c: with_text_keys(shuffled(c))),
    "rows": _rows,
    "rows, HC3": partial(_rows, cov="HC3"),
    "rows and clusters": partial(_rows, cov="cluster", cluster="a"),
    "rows and absorbed levels": partial(_rows, absorb=["a", "b"]),
    "responses": _responses,
    "responses, with missing values": partial(_responses, missing=0.01),
}
