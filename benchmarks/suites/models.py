"""Rolling, logistic and lasso fits, against estimates only: groups × rows × regressors."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.peers import intercept_first, on_frame
from benchmarks.samples import Sample, shape_name, to_polars

WINDOW, PENALTY = 252, 0.1
ITERATED = 1e-3  # how close polars-ds's iterations get with their default settings


def run(bench: Bench) -> None:
    if bench.wants(case := f"rolling, window {WINDOW}, {shape_name(1000, 2500, 3)}"):
        _rolling(bench, case, Sample.equal(bench.scaled(1000), 2500, 3))
    sample = Sample.equal(bench.scaled(20_000), 100, 4)
    if bench.wants(case := f"logistic, {shape_name(20_000, 100, 4)}"):
        _logistic(bench, case, sample)
    if bench.wants(case := f"lasso, {shape_name(20_000, 100, 4)}"):
        _lasso(bench, case, sample)


def _with_errors(fit: gr.Fit) -> tuple[Any, Any]:
    return fit.estimate, fit.std_error


def _rolling(bench: Bench, case: str, sample: Sample) -> None:
    frame, names = to_polars(sample.columns | {"t": sample.position}), sample.names
    full = sample.position >= WINDOW - 1

    def polars_ds(frame: Any) -> Any:
        import polars_ds as pds

        fits = pds.rolling_lin_reg(*names, target="y", add_bias=True, window_size=WINDOW)
        return frame.select(fits.over("g")).to_series().struct.field("coeffs")

    def polars_ols(frame: Any) -> Any:
        import polars as pl
        import polars_ols  # noqa: F401 (adds the `least_squares` namespace)

        fits = pl.col("y").least_squares.rolling_ols(
            *names, add_intercept=True, window_size=WINDOW, min_periods=WINDOW, mode="coefficients"
        )
        return frame.select(fits.over("g")).to_series()

    def ours() -> tuple[Any, Any]:
        options = {"by": "g", "order": "t", "window": WINDOW, "backend": "cpu"}
        return _with_errors(gr.rolling(sample.formula, frame, **options))

    def from_lists(fits: Any) -> np.ndarray:
        return intercept_first(fits.filter(full).explode(), names)

    def from_structs(fits: Any) -> np.ndarray:
        return intercept_first(fits.filter(full).struct.unnest(), names)

    bench.compare(
        case,
        Entry("rolling", ours, lambda result: result[0][full]),
        on_frame("polars-ds", polars_ds, frame, from_lists),
        on_frame("polars-ols", polars_ols, frame, from_structs),
        target=10,
    )


def _polars_ds(frame: Any, names: list[str], function: str, **options: Any) -> Entry:
    def query(frame: Any) -> Any:
        import polars_ds as pds

        fits = getattr(pds, function)(*names, target="y", add_bias=True, **options)
        return frame.group_by("g").agg(fits.alias("fit"))

    def answer(result: Any) -> np.ndarray:
        return intercept_first(result.sort("g")["fit"].to_list(), names)

    return on_frame("polars-ds", query, frame, answer, tolerance=ITERATED)


def _ours(model: Callable[..., gr.Fit], sample: Sample, frame: Any, **options: Any) -> Entry:
    def run() -> tuple[Any, Any]:
        return _with_errors(model(sample.formula, frame, by="g", backend="cpu", **options))

    return Entry(model.__name__, run, lambda result: result[0])


def _logistic(bench: Bench, case: str, sample: Sample) -> None:
    y = sample.columns["y"]
    success = y + np.random.default_rng(1).logistic(size=len(y)) > 0
    frame = to_polars(sample.columns | {"y": success.astype(float)})
    ours = _ours(gr.glm, sample, frame, family="binomial")
    bench.compare(case, ours, _polars_ds(frame, sample.names, "logistic_reg"), target=5)


def _lasso(bench: Bench, case: str, sample: Sample) -> None:
    frame = to_polars(sample.columns)
    ours = _ours(gr.penalized, sample, frame, penalty=PENALTY)
    bench.compare(case, ours, _polars_ds(frame, sample.names, "lin_reg", l1_reg=PENALTY), target=10)
