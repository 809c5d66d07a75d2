"""`ols` on Polars frames, grouping included: groups × rows × regressors."""

from typing import Any

import numpy as np
import pyarrow as pa

import gpu_regress as gr
from benchmarks import peers
from benchmarks.harness import Bench, Entry
from benchmarks.samples import (
    Columns,
    Sample,
    shape_name,
    shuffled,
    to_pandas,
    to_polars,
    with_text_keys,
)

SORTED_TARGETS = {
    (100_000, 50, 1): 40,
    (200_000, 12, 2): 40,
    (50_000, 100, 3): 40,
    (50_000, 100, 5): 40,
    (25_000, 200, 8): None,
    (2_000, 1_000, 20): 5,
    (200, 5_000, 50): None,
}
SHUFFLED_TARGETS = {(100_000, 50, 1): 10, (50_000, 100, 5): 10}


def run(bench: Bench) -> None:
    layouts = [
        ("sorted keys", SORTED_TARGETS, Sample.equal, dict),
        ("shuffled text keys", SHUFFLED_TARGETS, Sample.equal, _shuffled_text),
        ("skewed sizes", {(50_000, 100, 5): 40}, Sample.skewed, dict),
    ]
    for layout, targets, make, arrange in layouts:
        for (n_groups, *rest), target in targets.items():
            if bench.wants(case := f"table, {shape_name(n_groups, *rest)}, {layout}"):
                sample = make(bench.scaled(n_groups), *rest)
                _full_table(bench, case, sample, arrange(sample.columns), target)
    if bench.wants(case := f"table, {shape_name(1, 5_000_000, 5)}"):
        sample = Sample.equal(1, bench.scaled(5_000_000, 99), 5)
        _full_table(bench, case, sample, sample.columns, None)
    for layout, arrange in (("sorted", dict), ("shuffled", shuffled)):
        if bench.wants(case := f"estimates, {shape_name(100_000, 50, 1)}, {layout} keys"):
            _one_regressor(bench, case, arrange(Sample.equal(bench.scaled(100_000), 50, 1).columns))
    if bench.wants(case := "one call on 100 rows of pandas"):
        _small_call(bench, case)


def _shuffled_text(columns: Columns) -> Columns:
    return with_text_keys(shuffled(columns))


def _full_table(
    bench: Bench, case: str, sample: Sample, columns: Columns, target: float | None
) -> None:
    frame = to_polars(columns)
    ours = Entry(
        "ols",
        lambda: gr.ols(sample.formula, frame, by="g", backend="cpu").coefficients(),
        peers.estimates_and_errors,
    )
    others = (peers.polars_ds_report, peers.polars_statistics_summary)
    bench.compare(case, ours, *(peer(frame, sample.names) for peer in others), target=target)


def _one_regressor(bench: Bench, case: str, columns: Columns) -> None:
    frame, connections = to_polars(columns), []

    def load() -> None:
        import duckdb

        connections.append(duckdb.connect())
        connections[0].from_arrow(pa.table(columns)).create("sample")

    def query() -> Any:
        sql = "SELECT g, regr_intercept(y, x0) a, regr_slope(y, x0) b FROM sample GROUP BY g"
        return connections[0].sql(sql).fetchnumpy()

    def in_key_order(found: Any) -> np.ndarray:
        return np.column_stack([found["a"], found["b"]])[np.argsort(found["g"])]

    ours = Entry("ols", lambda: gr.ols("y ~ x0", frame, by="g", backend="cpu").estimate)
    bench.compare(case, ours, Entry("DuckDB", query, in_key_order, prepare=load), target=4)


def _small_call(bench: Bench, case: str) -> None:
    sample = Sample.equal(1, 100, 3)
    frame = to_pandas(sample.columns)

    def theirs() -> Any:
        import statsmodels.formula.api as smf

        fit = smf.ols(sample.formula, frame).fit()
        return {"estimate": fit.params, "std_error": fit.bse, "p_value": fit.pvalues}

    ours = Entry(
        "ols", lambda: gr.ols(sample.formula, frame).coefficients(), peers.estimates_and_errors
    )
    peer = Entry("statsmodels", theirs, peers.estimates_and_errors, prepare=theirs)
    bench.compare(case, ours, peer, target=1)
