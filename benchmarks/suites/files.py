"""The command line on files, each time as a whole process."""

import json
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

import gpu_regress as gr
from benchmarks.harness import Bench, Entry, distance
from benchmarks.processes import (
    FORMULA,
    REGRESSORS,
    estimates,
    fit,
    made_up_rows,
    python,
    write_parquet,
)

_CSV_ROW_BYTES = 123
_POLARS_DS = f"""
import sys, polars as pl, polars_ds as pds
report = pds.lin_reg_report(*{REGRESSORS}, target="y", add_bias=True).alias("fit")
fits = pl.scan_parquet(sys.argv[1]).group_by("g").agg(report).sort("g")
fits.explode("fit", empty_as_null=True).unnest("fit").collect().write_parquet(sys.argv[2])
"""


def run(bench: Bench) -> None:
    cases = {
        "Parquet, 5M rows in 70,000 groups, sorted": partial(_parquet, shuffled=False),
        "Parquet, 5M rows in 70,000 groups, shuffled": partial(_parquet, shuffled=True),
        "Job file, 4 models on a 125 MB CSV": _job_file,
        "CSV, 500 MB": _csv,
        "Predict, 5M rows in 70,000 groups": _predict,
    }
    for case, measure in cases.items():
        if bench.wants(case):
            with TemporaryDirectory() as folder:
                measure(bench, case, Path(folder))


def _parquet(bench: Bench, case: str, folder: Path, shuffled: bool) -> None:
    size = bench.scaled(5_000_000), bench.scaled(70_000)
    data = write_parquet(folder / "data.parquet", *size, shuffled)

    def script() -> None:
        import_module("polars_ds")
        python("-c", _POLARS_DS, data, folder / "peer.parquet")

    def answer(_: None) -> np.ndarray:
        beta = pq.read_table(folder / "peer.parquet")["beta"].to_numpy()
        return np.roll(beta.reshape(-1, len(REGRESSORS) + 1), 1, axis=1).ravel()

    ours = Entry("ours", lambda: fit(data, folder / "out"), lambda _: estimates(folder / "out"))
    bench.compare(case, ours, Entry("a polars-ds script", script, answer), target=3)


def _write_csv(path: Path, n_bytes: int) -> Path:
    n_rows = max(n_bytes // _CSV_ROW_BYTES, 100)
    with arrow_csv.CSVWriter(path, next(made_up_rows(1, 1)).schema) as writer:
        for table in made_up_rows(n_rows, n_rows // 80):
            writer.write_table(table)
    return path


def _csv(bench: Bench, case: str, folder: Path) -> None:
    data = _write_csv(folder / "data.csv", bench.scaled(500_000_000))
    table = arrow_csv.read_csv(data)
    tiny = _write_csv(folder / "tiny.csv", 0)
    reading = bench.seconds(lambda: arrow_csv.read_csv(data))
    start_up = bench.seconds(lambda: fit(tiny, folder / "out"))
    fitting = bench.seconds(lambda: gr.ols(FORMULA, table, by="g").coefficients())
    whole = bench.seconds(lambda: fit(data, folder / "out"))
    np.testing.assert_allclose(
        estimates(folder / "out"), gr.ols(FORMULA, table, by="g").estimate.ravel(), rtol=1e-9
    )
    bench.figure(f"{case}: PyArrow's reader", reading, "s")
    bench.figure(f"{case}: start-up", start_up, "s")
    bench.figure(f"{case}: the fit", fitting, "s")
    bench.figure(f"{case}: the whole command", whole, "s")
    ratio = (whole - start_up - fitting) / reading
    bench.figure(f"{case}: the rest, over PyArrow's time", ratio, "×", at_most=1.3)


def _job_file(bench: Bench, case: str, folder: Path) -> None:
    data = _write_csv(folder / "data.csv", bench.scaled(125_000_000))
    kinds, jobs = ["classical", "HC0", "HC1", "HC3"], folder / "jobs.toml"
    jobs.write_text(
        f"data = {json.dumps(str(data))}\nformula = '{FORMULA}'\nby = 'g'\n"
        + "".join(f"[[job]]\nname = '{cov}'\ncov = '{cov}'\n" for cov in kinds)
    )
    ours = Entry(
        "ours",
        lambda: python("-m", "gpu_regress", "run", jobs, "--quiet"),
        lambda _: estimates(folder / "HC3"),
    )
    apart = Entry(
        "a command for each",
        lambda: [fit(data, folder / "out", "--cov", cov) for cov in kinds],
        lambda _: estimates(folder / "out"),
    )
    bench.compare(case, ours, apart)


def _predict(bench: Bench, case: str, folder: Path) -> None:
    parquet = write_parquet(folder / "data.parquet", bench.scaled(5_000_000), bench.scaled(70_000))
    table, model, output = pq.read_table(parquet), folder / "model", folder / "new.parquet"
    arrow_csv.write_csv(table, folder / "data.csv")
    fit(parquet, model)
    expected = gr.ols(FORMULA, table, by="g").predict()["fitted"].to_numpy()
    for name, data in {"Parquet": parquet, "CSV": folder / "data.csv"}.items():
        command = ("-m", "gpu_regress", "predict", model, data, "-o", output, "--quiet")
        fitting = bench.seconds(partial(fit, data, folder / "again"))
        seconds = bench.seconds(partial(python, *command))
        assert distance(pq.read_table(output)["fitted"].to_numpy(), expected) < 1e-10
        bench.figure(f"{case}: {name} to Parquet", seconds, "s")
        limit = 1.5 if name == "Parquet" else None
        bench.figure(f"{case}: over `fit` on that {name}", seconds / fitting, "×", at_most=limit)
