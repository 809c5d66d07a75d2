"""Instrumental variables and two-way clusters, with errors: groups × rows."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import gpu_regress as gr
from benchmarks.harness import Bench, Entry

AT_MOST = 3  # times as long as the simpler fit
INSTRUMENTED, SAME_COLUMNS = "y ~ x + [p ~ z1 + z2]", "y ~ x + z1 + z2 + p"
TERMS = ["Intercept", "x", "p"]
PEERS_GROUPS = 200


def run(bench: Bench) -> None:
    _instruments(bench)
    _clusters(bench)


def _market(n_groups: int, n_rows: int) -> pd.DataFrame:
    x, z1, z2, shock, noise = np.random.default_rng(0).normal(size=(5, n_groups * n_rows))
    p = x + z1 - z2 + shock
    columns = {"x": x, "z1": z1, "z2": z2, "p": p, "y": 1 + x - p + shock + noise}
    return pd.DataFrame(columns | {"g": np.arange(len(x)) // n_rows})


def _ours(model: Any, formula: str, data: pd.DataFrame, **options: Any) -> np.ndarray:
    fit = model(formula, data, backend="cpu", **options)
    return np.hstack([fit.estimate, fit.std_error])


def _pyfixest(formula: str, parts: list[pd.DataFrame], vcov: Any) -> np.ndarray:
    import pyfixest as pf

    fits = [pf.feols(formula, part, vcov=vcov, copy_data=False) for part in parts]
    return np.array([[*fit.coef()[TERMS], *fit.se()[TERMS]] for fit in fits])


def _peer(formula: str, parts: list[pd.DataFrame], vcov: Any, share: float = 1.0) -> Entry:
    warm_up = partial(_pyfixest, formula, [parts[0].iloc[:1000]], vcov)
    return Entry("pyfixest", partial(_pyfixest, formula, parts, vcov), share=share, prepare=warm_up)


def _instruments(bench: Bench) -> None:
    for n_groups, n_rows in ((20_000, 100), (1, 2_000_000)):
        for cov, vcov in (("classical", "iid"), ("HC1", "hetero")):
            if not bench.wants(case := f"iv, {cov}, {n_groups:,} × {n_rows:,}"):
                continue
            groups = bench.scaled(n_groups) if n_groups > 1 else 1
            rows = n_rows if n_groups > 1 else bench.scaled(n_rows, least=100)
            data, some = _market(groups, rows), min(PEERS_GROUPS, groups)
            options = {"by": "g" if n_groups > 1 else None, "cov": cov}
            ours = Entry("iv", partial(_ours, gr.iv, INSTRUMENTED, data, **options))
            plain = Entry("our ols", partial(_ours, gr.ols, SAME_COLUMNS, data, **options), None)
            bench.compare(f"{case}, beside ols", ours, plain, target=1 / AT_MOST)
            parts = [data.iloc[at * rows : (at + 1) * rows] for at in range(some)]
            bench.compare(case, ours, _peer("y ~ x | p ~ z1 + z2", parts, vcov, some / groups))


def _clusters(bench: Bench) -> None:
    n = bench.scaled(20_000) * 100
    row, random = np.arange(n), np.random.default_rng(1)
    panels = {
        "sorted by firm": (None, row // 20, row % 20),
        "in no order": (None, random.integers(0, n // 40, n), random.integers(0, 500, n)),
        "in groups of 100": ("g", row // 10, row % 10),
    }
    for name, (by, firm, year) in panels.items():
        if not bench.wants(case := f"two-way clusters, 2M rows {name}"):
            continue
        data = _market(n // 100, 100).assign(firm=firm, year=year)
        fit = partial(_ours, gr.ols, "y ~ x + p", data, by=by)
        ours = Entry("two-way", partial(fit, cluster=["firm", "year"]))
        one_way = Entry("our one-way", partial(fit, cluster="firm"), None)
        bench.compare(f"{case}, beside one-way", ours, one_way, target=1 / AT_MOST)
        if name == next(iter(panels)):  # it takes pyfixest some seconds
            bench.compare(case, ours, _peer("y ~ x + p", [data], {"CRV1": "firm+year"}))
