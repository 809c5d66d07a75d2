"""One fit with hundreds of terms: rows × terms."""

import numpy as np
import pandas as pd

import gpu_regress as gr
from benchmarks.harness import Bench, Entry

PENALTY = 0.1


def run(bench: Bench) -> None:
    for n_rows, n_terms in ((15_000, 450), (2800, 1100)):
        if bench.wants(case := f"least squares with errors, {n_rows:,} × {n_terms:,}"):
            _least_squares(bench, case, bench.scaled(n_rows, 40), bench.scaled(n_terms, 9))
    seconds = [
        _lasso(bench, case, bench.scaled(n_terms, 9), target)
        for n_terms, target in ((375, None), (1500, 0.1))
        if bench.wants(case := f"lasso, formula included, 60 × {n_terms:,}")
    ]
    if len(seconds) == 2:
        bench.figure("lasso, four times the terms: time", seconds[1] / seconds[0], "×", at_most=6)


def _sample(n_rows: int, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.standard_normal((n_rows, n_terms))
    return x, x[:, :5].sum(axis=1) + random.standard_normal(n_rows)


def _least_squares(bench: Bench, case: str, n_rows: int, n_terms: int) -> None:
    x, y = _sample(n_rows, n_terms)
    ours = Entry("lstsq", lambda: gr.lstsq(x, y, backend="cpu"), lambda fit: fit.estimate[0])
    bench.compare(case, ours, Entry("NumPy", lambda: np.linalg.lstsq(x, y)[0]), target=1.2)


def _lasso(bench: Bench, case: str, n_terms: int, target: float | None) -> float:
    x, y = _sample(60, n_terms)
    frame = pd.DataFrame(x).add_prefix("x")
    data, formulas = frame.assign(y=y), [f"y ~ {' + '.join(frame.columns)}"]

    def ours() -> np.ndarray:
        formulas.append(formulas[-1] + " ")  # so that no cache has it
        return gr.penalized(formulas[-1], data, penalty=PENALTY, backend="cpu").estimate[0, 1:]

    def scikit_learn() -> np.ndarray:
        from sklearn.linear_model import Lasso

        return Lasso(PENALTY).fit(x, y).coef_

    peer = Entry("scikit-learn", scikit_learn, tolerance=0.1)  # it stops early by default
    return bench.compare(case, Entry("penalized", ours), peer, target=target)
