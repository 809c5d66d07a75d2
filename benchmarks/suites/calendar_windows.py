"""Betas of 800 stocks on 2,500 days, with their table: at month ends, beside every window."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import gpu_regress as gr
from benchmarks.harness import Bench, Entry

N_STOCKS, N_DAYS = 800, 2500
# The options, and the least speed-up that month ends should bring.
CASES: dict[str, tuple[dict[str, Any], float | None]] = {
    "60 months": ({"span": "60mo"}, 5),
    "3 months": ({"span": "3mo"}, 5),
    "252 rows": ({"window": 252}, None),
    "half-life of 45 days": ({"halflife": "45d"}, None),
    "12 months with HC1": ({"span": "12mo", "cov": "HC1"}, None),
    "3 months with HAC": ({"span": "3mo", "cov": "HAC", "lags": 5}, None),
}


def daily_returns(n_stocks: int) -> pd.DataFrame:
    rng, days = np.random.default_rng(0), pd.bdate_range("2010-01-01", periods=N_DAYS)
    stock, day = np.divmod(np.arange(n_stocks * N_DAYS), N_DAYS)
    market = rng.normal(0, 0.01, N_DAYS)[day]
    ret = rng.uniform(0.5, 1.5, n_stocks)[stock] * market + rng.normal(0, 0.02, len(day))
    return pd.DataFrame({"stock": stock, "date": days[day], "market": market, "ret": ret})


def _by_date(data: pd.DataFrame) -> pd.DataFrame:
    return data.sort_values("date", kind="stable", ignore_index=True)


def _with_tickers(data: pd.DataFrame) -> pd.DataFrame:
    tickers = pd.array([f"S{stock:04d}" for stock in range(data.stock.max() + 1)], dtype="str")
    return data.assign(stock=tickers.take(data.stock))


ARRANGEMENTS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "sorted by date": _by_date,
    "text keys": _with_tickers,
    "text keys, sorted by date": lambda data: _by_date(_with_tickers(data)),
    "dates with no time": lambda data: data.astype({"date": "date32[pyarrow]"}),
}


def run(bench: Bench) -> None:
    data = daily_returns(bench.scaled(N_STOCKS))
    for name, (options, target) in CASES.items():
        _month_ends(bench, f"month-end betas, {name}", data, options, target)
    for name, arrange in ARRANGEMENTS.items():
        if bench.wants(case := f"month-end betas, 60 months, {name}"):
            _month_ends(bench, case, arrange(data), {"span": "60mo"}, 5)
    if bench.wants(case := "month-end betas, 60 months, without their table"):
        _month_ends(bench, case, data, {"span": "60mo"}, None, tabled=False)
    if bench.wants(case := "month-end betas, 60 months: peak memory"):
        few, every = (_peak(partial(_betas, data, span="60mo", every=e)) for e in ("1mo", None))
        bench.figure(case, few / 1e6, "MB")
        bench.figure(f"{case}, as a share of every window's", few / every, at_most=0.2)


def _betas(data: pd.DataFrame, **options: Any) -> gr.Fit:
    return gr.rolling("ret ~ market", data, by="stock", order="date", backend="cpu", **options)


def _month_ends(
    bench: Bench,
    case: str,
    data: pd.DataFrame,
    options: dict[str, Any],
    target: float | None,
    tabled: bool = True,
) -> None:
    if not bench.wants(case):
        return
    month = data.date.dt.year * 12 + data.date.dt.month
    is_end = ~pd.DataFrame({"stock": data.stock, "month": month}).duplicated(keep="last").to_numpy()

    def fit(every: str | None) -> tuple[gr.Fit, object]:
        found = _betas(data, every=every, **options)
        return found, found.coefficients() if tabled else None

    ours = Entry("month ends", partial(fit, "1mo"), lambda found: found[0].std_error)
    whole = Entry("every window", partial(fit, None), lambda found: found[0].std_error[is_end])
    bench.compare(case, ours, whole, target=target)


def _peak(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
