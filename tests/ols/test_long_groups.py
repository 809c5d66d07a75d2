"""Effects, clusters and periods in groups that many threads share."""

import _thread
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpu_regress as gr
from gpu_regress.models.effects import removal
from tests.helpers import close, with_holes


@pytest.fixture
def n_rows(backend):
    """Enough for several tiles and parts."""
    return 140_000 if backend == "cpu" else 1_500


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.normal(size=n) for name in ("x", "z", "y2")})
    data["t"], data["w"], data["g"] = np.arange(n), rng.uniform(0.5, 2, n), 0
    data["y"] = data.x + np.sin(data.t / 50) + rng.normal(size=n)
    return data


def sandwich(data, response, runs, lags):
    """Standard errors before any small-sample scale, and the counts of rows and runs."""
    data = data.dropna(subset=["x", response])
    x, y, w = (
        np.c_[np.ones(len(data)), data.x, data.z],
        data[response].to_numpy(),
        data.w.to_numpy(),
    )
    bread = np.linalg.inv(x.T @ (x * w[:, None]))
    scores = x * (w * (y - x @ (bread @ x.T @ (w * y))))[:, None]
    totals = pd.DataFrame(scores).groupby(data[runs].to_numpy()).sum().to_numpy()
    meat = totals.T @ totals
    for lag in range(1, min(lags + 1, len(totals))):
        product = totals[lag:].T @ totals[:-lag] * (1 - lag / (lags + 1))
        meat += product + product.T
    return np.sqrt(np.diag(bread @ meat @ bread)), len(data), len(totals)


RUNS = {
    "single rows": lambda t: t,
    "short": lambda t: t // 3,
    "about a tile": lambda t: t * 9 // len(t) * 10 + t % 4,
    "a few huge": lambda t: t % 4,
    "one huge among tiny": lambda t: t.where((t < len(t) // 5) | (t > len(t) // 2), len(t) // 3),
}


@pytest.mark.parametrize("lags", [None, 0, 3, 300])
@pytest.mark.parametrize("runs", RUNS.values(), ids=RUNS)
def test_runs_that_cross_tiles(backend, runs, lags):
    n = 30_000 if backend == "cpu" else 1_500
    parts = [rows(size, seed=size).assign(g=size) for size in (40, n, n // 2)]
    data = with_holes(pd.concat(part.assign(run=runs(part.t)) for part in parts), ["x", "y2"])
    data["y"] = data.y.mask(data.t.between(n * 0.55, n * 0.9))  # whole tiles with no usable row
    options = {"cov": "cluster", "cluster": "run"}
    if lags is not None:
        options = {"cov": "HAC", "order": "run", "lags": lags}
    fit = gr.ols("y + y2 ~ x + z", data, by="g", weights="w", backend=backend, **options)
    for (g, response), found in zip(
        fit.keys, fit.coefficients().std_error.to_numpy().reshape(-1, 3), strict=True
    ):
        errors, n_obs, n_runs = sandwich(data[data.g == g], response, "run", lags or 0)
        scale = n_runs / (n_runs - 1) * (n_obs - 1) if lags is None else n_obs
        close(found, errors * np.sqrt(scale / (n_obs - 3)))


def test_a_huge_cluster_whose_scores_cancel_gives_no_errors(backend, n_rows):
    data = rows(n_rows).assign(firm=lambda data: data.t % 3)
    fit = gr.ols("y ~ C(firm)", data, cov="cluster", cluster="firm", backend=backend)
    close(fit.std_error, np.nan)


EFFECTS = {
    "huge levels": lambda t, rng: [t % 3],
    "small levels": lambda t, rng: [rng.integers(0, len(t) // 4, len(t))],
    "both": lambda t, rng: [t // 5, rng.integers(0, 7, len(t))],
    "two markets": lambda t, rng: [t // 2 % 50 * 2 + t % 2, rng.integers(0, 9, len(t)) * 2 + t % 2],
    "age, period and cohort": lambda t, rng: [t % 11, t // 11 % 6, t // 11 % 6 - t % 11],
}


@pytest.mark.parametrize("make", EFFECTS.values(), ids=EFFECTS)
def test_effects_in_a_group_of_several_parts(backend, n_rows, make):
    data = with_holes(rows(n_rows), ["x"])
    effects = {f"e{at}": e for at, e in enumerate(make(data.t, np.random.default_rng(2)))}
    data = data.assign(**effects)
    fit = gr.ols("y ~ x + z", data, absorb=list(effects), weights="w", backend=backend)

    # Remove the first effect by its means, and the others as dummies.
    used = data.dropna()
    dummies = [pd.get_dummies(used[name], dtype=float) for name in list(effects)[1:]]
    columns = np.column_stack([used.y, used.x, used.z, *dummies])
    codes, w = pd.factorize(used.e0)[0], used.w.to_numpy()
    sums = sparse.csr_array((w, (codes, np.arange(len(used)))))
    columns -= (sums @ columns / sums.sum(axis=1)[:, None])[codes]
    columns *= np.sqrt(w)[:, None]
    estimate, _, rank, _ = np.linalg.lstsq(columns[:, 1:], columns[:, 0], rcond=1e-9)
    residual = columns[:, 0] - columns[:, 1:] @ estimate
    assert fit.rank[0] == rank + codes.max() + 1
    close(fit.estimate[0], estimate[:2])
    close(fit.sigma[0], np.sqrt(residual @ residual / fit.df_resid[0]))
    close(fit.diagnostics().residual[used.index], residual / np.sqrt(w), atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"absorb": ["a", "b"], "cov": "cluster", "cluster": "a"},
        {"cov": "cluster", "cluster": "b"},
        {"cov": "HAC", "lags": 2, "order": "a"},
    ],
    ids=["absorb", "cluster", "HAC"],
)
def test_the_bits_depend_on_neither_the_batch_nor_the_threads(backend, n_rows, options):
    parts = [rows(size, seed=g).assign(g=g) for g, size in enumerate([60, n_rows, 90, n_rows + 7])]
    data = pd.concat(parts).assign(a=lambda d: d.t // 6 + d.g, b=lambda d: d.t % 5 - d.g)
    data = with_holes(data, ["b"])
    together = gr.ols("y ~ x + z", data, by="g", backend=backend, threads=2, **options)
    for g in range(4):
        alone = gr.ols("y ~ x + z", data[data.g == g], backend=backend, threads=1, **options)
        assert alone.estimate[0].tolist() == together.estimate[g].tolist()
        assert alone.std_error[0].tolist() == together.std_error[g].tolist()


@pytest.mark.parametrize("n_rows", [60_000, 400_000])
def test_ctrl_c_stops_a_long_search(n_rows, monkeypatch):
    monkeypatch.setattr(removal, "_PATIENCE", 10**6)  # so that the chain never gets its graph
    data = rows(n_rows).assign(worker=lambda d: d.t // 4, firm=lambda d: (d.t + 2) // 4)
    options = {"absorb": ["worker", "firm"], "backend": "cpu"}
    gr.ols("y ~ x", data.assign(firm=data.t % 2), **options)  # compiles
    interrupt = threading.Timer(0.4, _thread.interrupt_main)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs have none
    started = time.monotonic()
    interrupt.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            gr.ols("y ~ x", data, **options)
    finally:
        interrupt.cancel()
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - started < 2.4
