"""Each model on a card's data beside the same machine's CPU, and the choice between the two."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.samples import Sample, shape_name
from benchmarks.suites.gpu import lstsq_of, on_a_card, stack_on_card


def _instrumented(formula: str, data: Any, **options: Any) -> gr.Fit:
    """The first regressor is endogenous, and the last is its instrument."""
    response, terms = formula.split(" ~ ")
    first, *middle, last = terms.split(" + ")
    return gr.iv(f"{response} ~ {' + '.join([*middle, f'[{first} ~ {last}]'])}", data, **options)


def _first_as(term: str, formula: str, data: Any, **options: Any) -> gr.Fit:
    return gr.ols(formula.replace("~ x0", f"~ {term}"), data, **options)


FEATURES: dict[str, tuple[Callable[..., gr.Fit], dict[str, Any]]] = {
    "ols": (gr.ols, {}),
    "HC3": (gr.ols, {"cov": "HC3"}),
    "cluster": (gr.ols, {"cov": "cluster", "cluster": "unit"}),
    "two-way clusters": (gr.ols, {"cluster": ["unit", "period"]}),
    "iv": (_instrumented, {"cov": "HC1"}),
    "HAC": (gr.ols, {"cov": "HAC", "lags": 4}),
    "two absorbed effects": (gr.ols, {"absorb": ["unit", "period"]}),
    "spline": (partial(_first_as, "ns(x0, df=5)"), {}),
    "lag": (partial(_first_as, "lag(x0)"), {"order": "t"}),
    "Poisson": (gr.glm, {"family": "poisson"}),
    "negative binomial": (gr.glm, {"family": "negative_binomial"}),
    "Poisson with two effects": (gr.glm, {"family": "poisson", "absorb": ["unit", "period"]}),
    "Huber": (gr.robust, {}),
    "median": (gr.quantile, {}),
    "lasso": (gr.penalized, {"penalty": 0.1}),
    "cross-validated lasso": (gr.penalized, {"penalty": np.geomspace(2, 0.002, 30)}),
    "rolling": (gr.rolling, {"window": 60}),
    "rolling with decay, at ends": (gr.rolling, {"halflife": 30, "every": 20}),
    "rolling with HC1, at ends": (gr.rolling, {"window": 100, "every": 20, "cov": "HC1"}),
    "rolling with HAC, at ends": (
        gr.rolling,
        {"window": 100, "every": 20, "cov": "HAC", "lags": 2},
    ),
}
SHAPES = ((100_000, 100, 3), (1, 10_000_000, 3), (200, 5000, 49))


def run(bench: Bench) -> None:
    on_a_card(bench, _features, _scans, _auto)


def feature_columns(n_groups: int, n_rows: int, n_regressors: int) -> tuple[str, dict[str, Any]]:
    sample = Sample.equal(n_groups, n_rows, n_regressors)
    panel = {"unit": sample.position // 10, "period": sample.position % 10, "t": sample.position}
    return sample.formula, sample.columns | panel | {"y": np.abs(sample.columns["y"]).round()}


def mixed_columns() -> tuple[str, dict[str, Any]]:
    """Two groups of one tile and two of several, which most models fit in different ways."""
    formula, columns = feature_columns(4, 600, 3)
    kept = columns["t"] < np.repeat([120, 600, 200, 300], 600)
    return formula, {name: values[kept] for name, values in columns.items()}


def scan_arrays(n_rows: int, n_candidates: int, n_responses: int) -> tuple[Any, Any, Any]:
    """Responses, small whole candidates of which the first matters, and covariates."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, (n_rows, n_candidates), np.int8)
    return rng.normal(size=(n_rows, n_responses)) + x[:, :1], x, rng.normal(size=(n_rows, 8))


def _features(bench: Bench, xp: Any) -> None:
    for n_groups, n_rows, n_regressors in SHAPES:
        if n_groups > 1:
            n_groups, n_rows = bench.scaled(n_groups), bench.scaled(n_rows, least=100)
        shape = (n_groups, n_rows if n_groups > 1 else bench.scaled(n_rows), n_regressors)
        formula, columns = feature_columns(*shape)
        on_card = {name: xp.asarray(values) for name, values in columns.items()}
        for name, (model, options) in FEATURES.items():
            if bench.wants(case := f"{name} on the card, {shape_name(*shape)}"):
                fit = partial(model, formula, by="g", **options)
                ours, theirs = _entry(fit, on_card, "gpu", xp), _entry(fit, columns, "cpu", xp)
                bench.compare(case, ours, theirs, target=1)


def _entry(fit: Callable[..., gr.Fit], data: Any, backend: str, xp: Any) -> Entry:
    def estimate() -> Any:
        return fit(data, backend=backend).estimate

    return Entry(backend, estimate, xp.asnumpy, tolerance=1e-9)


def _scans(bench: Bench, xp: Any) -> None:
    for n_responses, max_p in ((1, None), (500, 1e-5)):
        if bench.wants(case := f"scan on the card, {n_responses} × 1,000 × 200,000"):
            y, x, covariates = scan_arrays(1000, bench.scaled(200_000, 50), n_responses)
            scan = partial(gr.scan, y, covariates=covariates, max_p=max_p)
            entries = (
                Entry(name, partial(scan, given, backend=name), lambda table: table.estimate)
                for name, given in {"gpu": xp.asarray(x), "cpu": x}.items()
            )
            bench.compare(case, *entries, target=1)


def _auto(bench: Bench, xp: Any) -> None:
    for n_rows in (10**power for power in range(2, 9)):
        if bench.wants(case := f"auto, {n_rows:,} rows") and n_rows <= 10**8 * bench.scale:
            x, y = map(xp.asnumpy, stack_on_card(xp, 56 * n_rows, 50, 5))
            ours, *named = (Entry(name, lstsq_of(x, y, name)) for name in ("auto", "cpu", "gpu"))
            bench.compare(
                case, ours, *(replace(each, prepare=each.run) for each in named), target=1 / 1.2
            )
