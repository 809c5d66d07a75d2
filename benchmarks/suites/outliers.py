"""Robust and quantile fits, against estimates only: groups × rows × regressors."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.peers import on_frame
from benchmarks.samples import Sample, shape_name, to_polars

PEER_SHARE = 0.1
# polars-statistics has another corner for Huber's loss, and stops short of a quantile's vertex.
ROUGHLY = 0.5


def run(bench: Bench) -> None:
    sample, shape = Sample.equal(bench.scaled(20_000, 10), 100, 4), shape_name(20_000, 100, 4)
    _compare(bench, "Huber", shape, sample, gr.robust, "huber", at_most=50)
    _compare(bench, "bisquare", shape, sample, gr.robust, loss="bisquare")
    _compare(bench, "one quantile", shape, sample, gr.quantile, "quantile", at_most=60)
    _compare(bench, "nine quantiles", shape, sample, gr.quantile, q=np.arange(1, 10) / 10)
    for sample, shape in (
        (Sample.skewed(bench.scaled(20_000, 10), 100, 4), "20,000 skewed groups"),
        (Sample.equal(1, bench.scaled(1_000_000), 4), shape_name(1, 1_000_000, 4)),
        (Sample.equal(bench.scaled(100), 2000, 30), shape_name(100, 2000, 30)),
    ):
        _compare(bench, "Huber", shape, sample, gr.robust)
        _compare(bench, "one quantile", shape, sample, gr.quantile)


def _compare(
    bench: Bench,
    name: str,
    shape: str,
    sample: Sample,
    model: Callable[..., gr.Fit],
    peer: str | None = None,
    at_most: float | None = None,
    **options: Any,
) -> None:
    if not bench.wants(case := f"{name}, {shape}"):
        return
    random, y = np.random.default_rng(1), sample.columns["y"]
    wild = (random.random(len(y)) < 0.05) * random.normal(0, 10, len(y))
    frame = to_polars(sample.columns | {"y": y + wild})

    def table(model: Callable[..., gr.Fit], **options: Any) -> Any:
        return model(sample.formula, frame, by="g", backend="cpu", **options).coefficients()

    def query(frame: Any) -> Any:
        import polars_statistics as ps

        return frame.group_by("g").agg(getattr(ps, str(peer))("y", *sample.names).alias("fit"))

    def answer(result: Any) -> np.ndarray:
        fits = result.sort("g").unnest("fit")
        return np.column_stack([fits["intercept"], fits["coefficients"].to_list()]).ravel()

    ours = Entry(name, lambda: table(model, **options), lambda found: found["estimate"])
    some = frame.filter(frame["g"] < PEER_SHARE * len(sample.sizes))
    theirs = on_frame("polars-statistics", query, some, answer, tolerance=ROUGHLY, share=PEER_SHARE)
    seconds = bench.compare(case, ours, *[theirs] * bool(peer))
    if at_most is not None:
        plain = bench.seconds(lambda: table(gr.ols))
        bench.figure(f"{name} over a plain ols table", seconds / plain, "×", at_most=at_most)
