"""Summaries, plots and the report, for a million groups"""

import io
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench

ROWS_PER_GROUP = 10


def _fit(n_groups: int) -> gr.Fit:
    random = np.random.default_rng(0)
    x = random.normal(size=(n_groups, ROWS_PER_GROUP, 2))
    y = x[..., 0] * random.normal(0.5, 0.4, (n_groups, 1)) + random.normal(size=x.shape[:2])
    return gr.lstsq(x, y, intercept=True)


def _png(fit: gr.Fit, kind: str, **options: int) -> None:
    from matplotlib.figure import Figure

    fit.plot(kind, ax=Figure(layout="constrained").add_subplot(), **options).savefig(io.BytesIO())


def run(bench: Bench) -> None:
    cases = {
        "summary": lambda fit: fit.summary(),
        "summary of one group": lambda fit: fit.summary(1),
        **{f"{k} plot": partial(_png, kind=k) for k in ("distribution", "caterpillar", "volcano")},
        "scatter plot of one group": partial(_png, kind="scatter", key=1),
    }
    wanted = [case for case in (*cases, "report") if bench.wants(case)]
    if not wanted:
        return
    fit = _fit(bench.scaled(1_000_000))
    for case in wanted:
        if case in cases:
            bench.figure(case, bench.seconds(partial(cases[case], fit)) * 1e3, "ms")
    if "report" in wanted:
        with TemporaryDirectory() as folder:
            path = Path(folder, "report.html")
            bench.figure("report", bench.seconds(partial(fit.report, path)), "s", at_most=10)
            bench.figure("report: size", path.stat().st_size / 1e6, "MB", at_most=3)
