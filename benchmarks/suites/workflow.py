"""Robust errors, diagnostics, many responses and fixed effects: groups × rows × regressors."""

from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks import peers
from benchmarks.harness import Bench, Entry
from benchmarks.samples import Sample, shape_name, to_pandas, to_polars

SHAPE = (25_000, 100, 5)
COVARIANCES: dict[str, dict[str, Any]] = {
    **{cov: {} for cov in ("classical", "HC0", "HC1", "HC2", "HC3")},
    "cluster": {"cluster": "firm"},
    "HAC": {"lags": 4, "order": "t"},
}
PYFIXEST_GROUPS = 100


def run(bench: Bench) -> None:
    sample = Sample.equal(bench.scaled(SHAPE[0]), *SHAPE[1:])
    for cov, options in COVARIANCES.items():
        if bench.wants(case := f"{cov} table, {shape_name(*SHAPE)}"):
            _robust_table(bench, case, sample, cov=cov, **options)
    if bench.wants(case := f"diagnostics, {shape_name(*SHAPE)}"):
        _diagnostics(bench, case, sample)
    if bench.wants(case := "20,000 responses × 500 rows × 8 terms"):
        _responses(bench, case)
    if bench.wants(case := f"two absorbed effects, {shape_name(1000, 1000, 5)}"):
        _two_effects(bench, case, Sample.equal(bench.scaled(1000), 1000, 5))


def _robust_table(bench: Bench, case: str, sample: Sample, **options: Any) -> None:
    """The peer's errors are classical, so only the estimates are compared."""
    t = sample.position
    frame = to_polars(sample.columns | {"t": t, "firm": t % 20})
    ours = Entry(
        "ols",
        lambda: gr.ols(sample.formula, frame, by="g", backend="cpu", **options).coefficients(),
        lambda table: table["estimate"],
    )
    bench.compare(case, ours, peers.polars_ds_report(frame, sample.names, errors=False), target=20)


def _diagnostics(bench: Bench, case: str, sample: Sample) -> None:
    frame = to_polars(sample.columns)

    def query(frame: Any) -> Any:
        import polars_ds as pds

        rows = pds.lin_reg(*sample.names, target="y", add_bias=True, return_pred=True)
        return frame.select(rows.over("g").alias("rows"))

    ours = Entry(
        "ols",
        lambda: gr.ols(sample.formula, frame, by="g", backend="cpu").diagnostics(),
        lambda table: table["fitted", "residual"],
    )
    peer = peers.on_frame("polars-ds", query, frame, lambda result: result.unnest("rows"))
    bench.compare(case, ours, peer, target=5)


def _responses(bench: Bench, case: str) -> None:
    random = np.random.default_rng(0)
    x, y = random.standard_normal((500, 8)), random.standard_normal((500, bench.scaled(20_000)))

    def ours() -> tuple[Any, Any]:
        fit = gr.lstsq(x, y, backend="cpu")
        return fit.estimate, fit.std_error

    peer = Entry("numpy.linalg.lstsq", lambda: np.linalg.lstsq(x, y)[0].T)
    bench.compare(case, Entry("lstsq", ours, lambda result: result[0]), peer, target=2)


def _two_effects(bench: Bench, case: str, sample: Sample) -> None:
    random, n_rows = np.random.default_rng(0), sample.sizes.sum()
    effects = {"firm": random.integers(0, 50, n_rows), "year": random.integers(0, 20, n_rows)}
    frame = to_pandas(sample.columns | effects)
    n_groups = min(len(sample.sizes), PYFIXEST_GROUPS)
    first, part = frame[frame.g < 2], frame[frame.g < n_groups]

    def theirs(rows: Any) -> Any:
        import pyfixest

        return pyfixest.feols(f"{sample.formula} | firm + year", rows, split="g", vcov="iid")

    def answer(fits: Any) -> np.ndarray:
        return np.concatenate([np.column_stack([fit.coef(), fit.se()]) for fit in fits.to_list()])

    def ours() -> Any:
        fit = gr.ols(sample.formula, frame, by="g", absorb=list(effects), backend="cpu")
        return fit.coefficients()

    peer = Entry(
        "pyfixest",
        lambda: theirs(part),
        answer,
        tolerance=1e-5,  # it stops iterating sooner
        share=n_groups / len(sample.sizes),
        prepare=lambda: theirs(first),
    )
    bench.compare(case, Entry("ols", ours, peers.estimates_and_errors), peer, target=50)
