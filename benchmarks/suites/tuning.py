"""Cross-validated penalties, in multiples of the plain table, and beside scikit-learn."""

from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.samples import Sample, shape_name, to_polars

PENALTIES = np.geomspace(2, 0.002, 30)
PEER_GROUPS = 100


def run(bench: Bench) -> None:
    for groups, rows, regressors, most in ((20_000, 100, 4, 80), (500, 400, 40, None)):
        shape = shape_name(groups, rows, regressors)
        if bench.wants(case := f"lasso, 30 penalties × 5 folds, {shape}"):
            _lasso(bench, case, Sample.equal(bench.scaled(groups), rows, regressors), rows, most)


def _lasso(bench: Bench, case: str, sample: Sample, n_rows: int, most: int | None) -> None:
    frame, options = to_polars(sample.columns), {"by": "g", "backend": "cpu"}
    x = np.column_stack([sample.columns[name] for name in sample.names])
    x, y = x.reshape(-1, n_rows, x.shape[1]), sample.columns["y"].reshape(-1, n_rows)
    some = min(PEER_GROUPS, len(y))

    def ours() -> gr.Fit:
        fit = gr.penalized(sample.formula, frame, penalty=PENALTIES, **options)
        fit.coefficients()
        return fit

    def scikit_learn() -> Any:
        from sklearn.linear_model import LassoCV

        model = LassoCV(alphas=PENALTIES, cv=5, tol=1e-8)
        return [model.fit(x[at], y[at]).coef_.copy() for at in range(some)]

    peer = Entry("scikit-learn", scikit_learn, np.array, tolerance=1e-3, share=some / len(y))
    seconds = bench.compare(case, Entry("penalized", ours, lambda fit: fit.estimate[:, 1:]), peer)
    plain = bench.seconds(lambda: gr.ols(sample.formula, frame, **options).coefficients())
    bench.figure(f"{case}: against our ols table", seconds / plain, "×", at_most=most)
