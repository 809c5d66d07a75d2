"""Splines, polynomials and lags within each group, against estimates only."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.peers import intercept_first, on_frame
from benchmarks.samples import Sample, shape_name, shuffled, to_pandas, to_polars

N_GROUPS, N_ROWS, DF = 20_000, 100, 5
SHAPE = shape_name(N_GROUPS, N_ROWS, 4)
LOOP_SHARE = 0.05  # of the groups, for a peer that takes them one by one
OTHERS = "x1 + x2 + x3"
# Each term in place of x0, and its limit in multiples of the plain table.
TERMS = {
    f"ns(x0, df={DF})": 10,
    f"bs(x0, df={DF})": 10,
    f"poly(x0, {DF})": None,
    "harmonic(x0, 3, 2)": None,
    "winsor(x0, 0.01)": None,
    "lag(x0)": None,
}


def run(bench: Bench) -> None:
    sample = Sample.equal(bench.scaled(N_GROUPS), N_ROWS, 4)
    columns = sample.columns | {"t": sample.position}
    _against_plain(bench, to_pandas(columns))
    if bench.wants(case := f"B-spline of {DF} df, {SHAPE}"):
        _spline(bench, case, sample)
    kept = np.random.default_rng(0).random(len(sample.position)) > 0.02
    with_gaps = {name: values[kept] for name, values in columns.items()}
    if bench.wants(case := f"three lags with gaps, {SHAPE}"):
        _lags(bench, case, to_polars(with_gaps), is_sorted=True)
    if bench.wants(case := f"three lags with gaps, shuffled, {SHAPE}"):
        _lags(bench, case, to_polars(shuffled(with_gaps)), is_sorted=False)


def _table(term: str, frame: Any) -> Callable[[], Any]:
    options: dict[str, Any] = {"order": "t"} if term.startswith("lag") else {}
    return lambda: gr.ols(
        f"y ~ {term} + {OTHERS}", frame, by="g", backend="cpu", **options
    ).coefficients()


def _against_plain(bench: Bench, frame: Any) -> None:
    for term, most in TERMS.items():
        if bench.wants(case := f"{term} over the plain table, {SHAPE}"):
            seconds, plain = (bench.seconds(_table(each, frame)) for each in (term, "x0"))
            bench.figure(case, seconds / plain, "×", at_most=most)


def _spline(bench: Bench, case: str, sample: Sample) -> None:
    frame, (x, y) = to_pandas(sample.columns), sample.stacked()
    n_looped = max(round(len(y) * LOOP_SHARE), 1)
    shares = np.linspace(0, 1, DF - 1)[[0] * 3 + [*range(DF - 1)] + [-1] * 3]

    def ours() -> tuple[Any, Any]:
        fit = gr.ols(f"y ~ {OTHERS} + bs(x0, df={DF})", frame, by="g", backend="cpu")
        return fit.estimate, fit.std_error

    def scipy_and_numpy() -> np.ndarray:
        """Each group's basis in turn, and then all the normal equations at once."""
        from scipy.interpolate import BSpline

        curved, unit = x[:, :, 1], np.eye(DF + 1)[:, 1:]
        pairs = zip(np.quantile(curved, shares, axis=1).T.copy(), curved, strict=True)
        bases = np.stack([BSpline.construct_fast(knots, unit.copy(), 3)(at) for knots, at in pairs])
        design = np.concatenate([x[:, :, [0, 2, 3, 4]], bases], axis=2)
        turned = design.transpose(0, 2, 1)
        return np.linalg.solve(turned @ design, turned @ y[:, :, None])[:, :, 0]

    def patsy_loop() -> np.ndarray:
        from patsy.splines import bs

        groups = zip(x[:n_looped], y[:n_looped], strict=True)
        designs = ((np.c_[own[:, [0, 2, 3, 4]], bs(own[:, 1], df=DF)], at) for own, at in groups)
        return np.array([np.linalg.lstsq(design, at)[0] for design, at in designs])

    bench.compare(
        case,
        Entry("ols", ours, lambda result: result[0]),
        Entry("SciPy and NumPy", scipy_and_numpy),
        Entry("patsy loop", patsy_loop, share=n_looped / len(y)),
    )


def _lags(bench: Bench, case: str, frame: Any, is_sorted: bool) -> None:
    lagged = ["y", "x0", "x1"]
    names = [*(f"{name}_before" for name in lagged), "x2"]

    def ours() -> tuple[Any, Any]:
        formula = f"y ~ {' + '.join(f'lag({name})' for name in lagged)} + x2"
        fit = gr.ols(formula, frame, by="g", order="t", backend="cpu")
        return fit.estimate, fit.std_error

    def polars_ds(frame: Any) -> Any:
        import polars as pl
        import polars_ds as pds

        follows = (pl.col("g").diff() == 0) & (pl.col("t").diff() == 1)
        rows = frame if is_sorted else frame.sort("g", "t")
        rows = rows.with_columns(pl.col(lagged).shift().name.suffix("_before")).filter(follows)
        return rows.group_by("g").agg(pds.lin_reg(*names, target="y", add_bias=True).alias("fit"))

    def answer(result: Any) -> np.ndarray:
        return intercept_first(result.sort("g")["fit"].to_list(), names)

    bench.compare(
        case,
        Entry("ols", ours, lambda result: result[0]),
        on_frame("Polars and polars-ds", polars_ds, frame, answer),
    )
