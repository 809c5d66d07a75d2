"""Per-row results of a file are made in runs of rows, and written behind the caller's back."""

import errno

import pandas as pd
import pyarrow as pa
import pytest

import gpu_regress as gr
from gpu_regress.data.files import writing
from gpu_regress.execution import files

from .conftest import assert_same


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "formula", ["y ~ x + kind", "y + w ~ poly(z, 2)", "y ~ x + lag(z)"], ids=["one", "two", "lag"]
)
def test_runs_of_rows_give_the_whole_table(formula, threads, panel, cli, monkeypatch):
    monkeypatch.setattr(files, "_ROWS_IN_CACHE", 700)
    monkeypatch.setattr(writing, "_CACHED_BYTES", 0)
    data = panel.assign(day=panel.groupby("store", dropna=False).cumcount())
    data.to_parquet("data.parquet")
    order = {"order": "day"} if "lag" in formula else {}
    flags = ["--threads", threads, *["--order", "day"] * bool(order)]
    cli("fit", "data.parquet", formula, "--by", "store", "-o", "model", "--diagnostics", *flags)
    cli("predict", "model", "data.parquet", "-o", "new.parquet", "--threads", threads)
    fit = gr.ols(formula, data, by="store", **order)
    for path, expected in (
        ("new.parquet", fit.predict(data)),
        ("model/diagnostics.parquet", fit.diagnostics()),
    ):
        assert_same(pd.read_parquet(path)[list(expected)], expected.reset_index(drop=True))


@pytest.mark.parametrize("failing", [0, 4])
def test_a_failed_write_is_raised(failing, tmp_path, monkeypatch):
    def write(table):
        if table["part"][0].as_py() == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    def write_parts():
        with writing.long_table_writer(tmp_path / "out.csv", "csv", threads=2) as append:
            for part in range(5):
                append(pa.table({"part": [part]}))

    monkeypatch.setattr(writing, "csv_writer", lambda stream: write)
    with pytest.raises(OSError, match="No space"):
        write_parts()
