"""Data larger than memory, and on a cluster."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

import gpu_regress as gr
from benchmarks.harness import Bench, Entry, distance
from benchmarks.processes import (
    FORMULA,
    REGRESSORS,
    ROW_BYTES,
    estimates,
    fit,
    made_up_rows,
    write_parquet,
)


def run(bench: Bench) -> None:
    for case, measure in {"Dask, 50,000 groups": _dask, "Spilled, 3 GB": _spilled}.items():
        if bench.wants(case):
            with TemporaryDirectory() as folder:
                measure(bench, case, Path(folder))


def _spilled(bench: Bench, case: str, folder: Path) -> None:
    """The growth with ten times the rows is measured under a limit that spills both sizes."""
    n_rows, n_groups = bench.scaled(3 * 10**9 // ROW_BYTES), bench.scaled(100_000)
    large = write_parquet(folder / "large.parquet", n_rows, n_groups)
    small = write_parquet(folder / "small.parquet", n_rows // 10, n_groups)

    def measure(data: Path, memory: int) -> tuple[float, float, np.ndarray]:
        peaks, flags = [], ("--memory", str(bench.scaled(memory, 10**5)), "--temp-dir", str(folder))
        seconds = bench.seconds(lambda: peaks.append(fit(data, folder / "out", *flags)))
        return seconds, max(peaks) / 1e9, estimates(folder / "out")

    in_memory, _, expected = measure(large, 10**12)
    spilled, peak, found = measure(large, 10**9)
    assert distance(found, expected) < 1e-10
    bench.figure(f"{case}: in memory", in_memory, "s")
    bench.figure(f"{case}: under --memory 1GB", spilled, "s")
    bench.figure(f"{case}: over the time in memory", spilled / in_memory, "×", at_most=3)
    bench.figure(f"{case}: peak resident memory", peak, "GB", at_most=1.25)
    tenth, whole = measure(small, 5 * 10**8), measure(large, 5 * 10**8)
    case += ", against a tenth of the rows, under --memory 500MB"
    bench.figure(f"{case}: time", whole[0] / tenth[0], "×", at_most=12)
    bench.figure(f"{case}: peak resident memory", whole[1] / tenth[1], "×", at_most=1.25)


def _lstsq(group: Any) -> Any:
    import pandas as pd

    design = np.column_stack([np.ones(len(group)), group[REGRESSORS].to_numpy()])
    return pd.Series(np.linalg.lstsq(design, group["y"].to_numpy())[0])


def _dask(bench: Bench, case: str, folder: Path) -> None:
    import dask.dataframe as dd
    from distributed import LocalCluster

    rows = pa.concat_tables(made_up_rows(bench.scaled(2_500_000), bench.scaled(50_000))).to_pandas()
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    dd.from_pandas(rows, npartitions=4).to_parquet(folder)
    with LocalCluster(n_workers=2, **options) as cluster, cluster.get_client():
        data = dd.read_parquet(folder).persist()
        meta = dict.fromkeys(range(len(REGRESSORS) + 1), float)
        by_group = data.groupby("g")[[*REGRESSORS, "y"]]
        bench.compare(
            case,
            Entry("ours", lambda: gr.ols(FORMULA, data, by="g").estimate),
            Entry(
                "groupby.apply", lambda: by_group.apply(_lstsq, meta=meta).compute().sort_index()
            ),
            target=10,
        )
