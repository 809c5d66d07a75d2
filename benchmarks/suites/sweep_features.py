"""Every feature, fit included, beside plain `ols` on the same rows as arrays."""

from collections.abc import Callable
from functools import cache, partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.samples import FRAMES, Columns, Sample

N_GROUPS, N_ROWS, N_REGRESSORS = 10_000, 100, 5
LINEAR = "y ~ x0 + x1 + x2 + x3 + x4"
SURFACE = "y ~ x0 + x1 + I(x0**2) + I(x1**2) + x0:x1"
LSTSQ_OPTIONS = {"weights", "cov", "cluster", "lags"}


class Feature(NamedTuple):
    then: Callable[[gr.Fit], Any] = methodcaller("coefficients")
    options: dict[str, Any] = {}  # noqa: RUF012 (a tuple's default, never changed)
    formula: str = LINEAR
    model: str = "ols"


FEATURES = {
    **{
        method: Feature(methodcaller(method))
        for method in ("coefficients", "metrics", "predict", "diagnostics", "anova", "fama_macbeth")
    },
    "wide table": Feature(methodcaller("coefficients", wide=True)),
    "adjusted p-values": Feature(methodcaller("coefficients", adjust="bh")),
    "vcov": Feature(lambda fit: fit.vcov),
    "test": Feature(methodcaller("test", "x0 = 1, x1 = x2")),
    "optimum": Feature(methodcaller("optimum"), formula=SURFACE),
    "weights": Feature(options={"weights": "w"}),
    "frequency": Feature(options={"frequency": "f"}),
    "HC3": Feature(options={"cov": "HC3"}),
    "cluster": Feature(options={"cov": "cluster", "cluster": "firm"}),
    "HAC": Feature(options={"cov": "HAC", "lags": 4}),
    "functions": Feature(formula="log(w) ~ exp(x0) + x1 * x2 + I(x3 > 0)"),
    "scale": Feature(formula="y ~ scale(x0) + scale(x1) + center(x2) + x3 + x4"),
    "three responses": Feature(formula=f"w + yes + {LINEAR}"),
    "one absorbed effect": Feature(options={"absorb": "firm"}),
    "two absorbed effects": Feature(options={"absorb": ["firm", "f"]}),
    "logistic": Feature(options={"family": "binomial"}, formula=f"yes{LINEAR[1:]}", model="glm"),
    "Poisson": Feature(options={"family": "poisson"}, formula=f"f{LINEAR[1:]}", model="glm"),
    "lasso": Feature(options={"penalty": 0.1}, model="penalized"),
    "rolling": Feature(lambda fit: fit.std_error, {"window": 30}, model="rolling"),
}


def run(bench: Bench) -> None:
    for size, n_groups in (("large", bench.scaled(N_GROUPS)), ("small", 2)):
        columns = _columns(Sample.equal(n_groups, N_ROWS, N_REGRESSORS))
        frame = cache(lambda interface, columns=columns: FRAMES[interface](columns))
        plain = Entry("plain ols", partial(gr.ols, LINEAR, columns, by="g", backend="cpu"), None)
        for name, feature in FEATURES.items():
            for interface in ("arrays", *FRAMES) if size == "large" else ("pandas",):
                if not bench.wants(case := f"{name}, {size}, {interface}"):
                    continue
                if interface in FRAMES:
                    model = partial(getattr(gr, feature.model), feature.formula, by="g")
                    fit = partial(model, frame(interface), **feature.options)
                elif feature.formula == LINEAR and set(feature.options) <= LSTSQ_OPTIONS:
                    fit = _on_arrays(columns, feature.options)
                else:
                    continue
                bench.compare(case, Entry(name, partial(_use, feature, fit), None), plain)


def _use(feature: Feature, fit: Callable[..., gr.Fit]) -> Any:
    return feature.then(fit(backend="cpu"))


def _columns(sample: Sample) -> Columns:
    random, y = np.random.default_rng(1), sample.columns["y"]
    return sample.columns | {
        "w": random.uniform(0.5, 2, len(y)),
        "f": random.integers(1, 5, len(y)),
        "firm": random.integers(0, 10, len(y)),
        "yes": (y + random.logistic(size=len(y)) > 0).astype(float),
    }


def _on_arrays(columns: Columns, options: dict[str, Any]) -> Callable[..., gr.Fit]:
    stacks = {name: values.reshape(-1, N_ROWS) for name, values in columns.items()}
    x = np.stack([stacks[f"x{at}"] for at in range(N_REGRESSORS)], axis=2)
    arrays = {option: stacks.get(value, value) for option, value in options.items()}
    return partial(gr.lstsq, x, stacks["y"], intercept=True, **arrays)
