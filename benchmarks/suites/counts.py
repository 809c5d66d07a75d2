"""Counts and outcomes, with standard errors: negative binomial, Poisson with effects, logistic."""

import warnings
from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.peers import intercept_first, on_frame
from benchmarks.samples import Sample, shape_name, to_pandas, to_polars

THETA, YEARS = 3.0, 20
ITERATED = 1e-3  # how close the peers' iterations get with their default settings
SLOW_SHARE = 0.1


def run(bench: Bench) -> None:
    if bench.wants(case := f"negative binomial, {shape_name(20_000, 100, 4)}"):
        _negative_binomial(bench, case, Sample.equal(bench.scaled(20_000, least=10), 100, 4))
    for n_firms in (10_000, 200_000):  # among the many, some have only counts of 0
        if bench.wants(case := f"Poisson, 2M rows, {n_firms:,} firms and {YEARS} years"):
            _poisson(bench, case, bench.scaled(2_000_000, least=500), bench.scaled(n_firms))
    if bench.wants(case := "logistic, 18,000 groups of 60 to 180 rows × 4"):
        sizes = np.random.default_rng(0).integers(60, 181, bench.scaled(18_000))
        _logistic(bench, case, Sample(sizes, 4))


def _predictor(sample: Sample) -> np.ndarray:
    slopes = np.linspace(0.5, 0.1, sample.n_regressors)
    return 0.5 + slopes @ np.stack([sample.columns[name] for name in sample.names])


def _negative_binomial(bench: Bench, case: str, sample: Sample) -> None:
    mean = np.exp(1 + _predictor(sample))
    counts = np.random.default_rng(1).negative_binomial(THETA, THETA / (THETA + mean))
    frame = to_polars(sample.columns | {"y": counts.astype(float)})

    def table(model: Any, **options: Any) -> Any:
        return model(sample.formula, frame, by="g", backend="cpu", **options).coefficients()

    def query(frame: Any) -> Any:
        import polars_statistics as ps

        return frame.group_by("g").agg(ps.negative_binomial("y", *sample.names).alias("fit"))

    def answer(result: Any) -> np.ndarray:
        fits = result.sort("g").unnest("fit")
        return np.column_stack([fits["intercept"], fits["coefficients"].to_list()]).ravel()

    ours = Entry("glm", lambda: table(gr.glm, family="negative_binomial"), lambda t: t["estimate"])
    some = frame.filter(frame["g"] < SLOW_SHARE * len(sample.sizes))
    peer = on_frame("polars-statistics", query, some, answer, tolerance=ITERATED, share=SLOW_SHARE)
    seconds = bench.compare(case, ours, peer)
    plain = bench.seconds(lambda: table(gr.ols))
    bench.figure("negative binomial over a plain ols table", seconds / plain, "×", at_most=50)


def _poisson(bench: Bench, case: str, n_rows: int, n_firms: int) -> None:
    random = np.random.default_rng(0)
    firm, year = random.integers(0, n_firms, n_rows), random.integers(0, YEARS, n_rows)
    effect = random.normal(0, 0.5, n_firms)[firm]
    x, z = random.standard_normal((2, n_rows)) + effect
    y = random.poisson(np.exp(0.3 * x - 0.2 * z + effect + (year / YEARS - 1) / 2))
    frame = to_pandas({"firm": firm, "year": year, "x": x, "z": z, "y": y})

    def ours() -> Any:
        options: dict[str, Any] = {"family": "poisson", "absorb": ["firm", "year"]}
        return gr.glm("y ~ x + z", frame, backend="cpu", **options).coefficients()

    def pyfixest(rows: Any = frame) -> Any:
        import pyfixest as pf

        with warnings.catch_warnings(action="ignore"):  # of the rows that it drops
            return pf.fepois("y ~ x + z | firm + year", rows, vcov="iid").tidy()

    # Its errors have a small-sample scale that R's `glm` lacks, so only estimates are compared.
    peer = Entry(
        "pyfixest",
        pyfixest,
        lambda table: table["Estimate"],
        tolerance=1e-5,
        prepare=lambda: pyfixest(frame[frame.firm < 100]),
    )
    bench.compare(case, Entry("glm", ours, lambda table: table["estimate"]), peer, target=2)


def _logistic(bench: Bench, case: str, sample: Sample) -> None:
    noise = np.random.default_rng(1).logistic(size=sample.sizes.sum())
    frame = to_polars(sample.columns | {"y": (_predictor(sample) + noise > 0).astype(float)})

    def ours() -> tuple[Any, Any]:
        fit = gr.glm(sample.formula, frame, by="g", family="binomial", backend="cpu")
        return fit.estimate, fit.std_error

    def query(frame: Any) -> Any:
        import polars_ds as pds

        fits = pds.logistic_reg(*sample.names, target="y", add_bias=True)
        return frame.group_by("g").agg(fits.alias("fit"))

    def answer(result: Any) -> np.ndarray:
        return intercept_first(result.sort("g")["fit"].to_list(), sample.names)

    peer = on_frame("polars-ds", query, frame, answer, tolerance=ITERATED)
    bench.compare(case, Entry("glm", ours, lambda result: result[0]), peer, target=8)
