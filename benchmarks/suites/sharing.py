"""Work that must not be left to one thread, or to a loop in Python."""

from functools import partial

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.samples import Sample


def run(bench: Bench) -> None:
    _one_long_group(bench)
    _many_responses(bench)


def _one_long_group(bench: Bench) -> None:
    sample, random = Sample.equal(1, bench.scaled(4_000_000), 3), np.random.default_rng(0)
    row = sample.position
    data = sample.columns | {"unit": row // 100, "period": row % 100}
    data["scattered"] = random.integers(0, 1000, len(row))
    for name, model in {
        "one absorbed effect": partial(gr.ols, absorb="unit"),
        "two absorbed effects": partial(gr.ols, absorb=["unit", "period"]),
        "Newey-West errors": partial(gr.ols, cov="HAC", lags=4),
        "sorted clusters": partial(gr.ols, cluster="unit"),
        "scattered clusters": partial(gr.ols, cluster="scattered"),
        "one Newey-West window": partial(gr.rolling, every=len(row), cov="HAC", lags=4),
        "windows of tied rows": partial(gr.rolling, order="unit", span=250),
    }.items():
        if bench.wants(case := f"two threads, {name}, one group of {len(row):,} rows"):
            fit = partial(model, sample.formula, data, backend="cpu")
            two, one = (
                Entry(label, partial(fit, threads=threads), lambda fit: fit.std_error, 0.0)
                for label, threads in (("two threads", 2), ("one thread", 1))
            )
            bench.compare(case, two, one, target=1.5)


def _many_responses(bench: Bench) -> None:
    random, n_responses = np.random.default_rng(0), bench.scaled(8000)
    x, counts = random.normal(size=100), random.poisson(5, (n_responses, 100))
    names = [f"gene{at}" for at in range(n_responses)]
    wide = {"x": x, **dict(zip(names, counts, strict=True))}
    long = {"x": np.tile(x, n_responses), "y": counts.ravel(), "g": np.arange(counts.size) // 100}
    if bench.wants(case := f"Poisson, {n_responses:,} responses of 100 rows"):
        fit = partial(gr.glm, family="poisson", backend="cpu")
        ours = Entry("responses", lambda: fit("~ x", wide, responses=names).estimate)
        bench.compare(case, ours, Entry("long form", lambda: fit("y ~ x", long, by="g").estimate))
