"""Borrowing strength across a million groups, in multiples of the fit and its table."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench
from benchmarks.samples import shape_name

N_GROUPS, MOST = 1_000_000, 2
QUESTIONS: dict[str, Callable[[gr.Fit], Any]] = {
    "moderated and its table": lambda fit: fit.moderated().coefficients(),
    "shrink": lambda fit: fit.shrink(),
    "shrink within 50 categories": lambda fit: fit.shrink(within="category"),
    "shrink within families of 5": lambda fit: fit.shrink(within="family"),
}


def unequal_groups(n_groups: int, n_rows: int, n_regressors: int) -> tuple[str, dict[str, Any]]:
    """Groups whose slopes and noise both vary, so that there is a prior to find."""
    random = np.random.default_rng(0)
    x = random.standard_normal((n_regressors, n_groups, n_rows))
    slopes = random.normal(1, 0.4, (n_regressors, n_groups, 1))
    sigma = np.sqrt(5 / random.chisquare(5, (n_groups, 1)))
    y = (slopes * x).sum(axis=0) + sigma * random.standard_normal((n_groups, n_rows))
    g, names = np.arange(n_groups).repeat(n_rows), [f"x{at}" for at in range(n_regressors)]
    columns = {"g": g, "category": g % 50, "family": g // 5, "y": y.ravel()}
    return f"y ~ {' + '.join(names)}", columns | dict(zip(names, map(np.ravel, x), strict=True))


def run(bench: Bench) -> None:
    for n_rows, n_regressors in ((6, 1), (20, 3)):
        shape = shape_name(N_GROUPS, n_rows, n_regressors)
        wanted = [name for name in QUESTIONS if bench.wants(f"{name}, {shape}")]
        if wanted:
            formula, columns = unequal_groups(bench.scaled(N_GROUPS, 200), n_rows, n_regressors)
        for name in wanted:
            by = ["g", *(key for key in ("category", "family") if key[:5] in name)]
            ratio = _ratio(bench, QUESTIONS[name], formula, columns, by)
            bench.figure(f"{name}, {shape}", ratio, "×", at_most=MOST)


def _ratio(
    bench: Bench, ask: Callable[[gr.Fit], Any], formula: str, columns: dict[str, Any], by: list[str]
) -> float:
    def fit() -> gr.Fit:
        return gr.ols(formula, columns, by=by, backend="cpu")

    fitted = fit()
    return bench.seconds(lambda: ask(fitted)) / bench.seconds(lambda: fit().coefficients())
