"""Absorbed effects beside pyfixest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import gpu_regress as gr
from benchmarks import peers
from benchmarks.harness import Bench, Entry

ROWS, YEARS, WORKERS_PER_FIRM, SHARE_MOVING = 2_000_000, 10, 20, 0.1
FORMULA = "y ~ x1 + x2"


def workers(n_rows: int, shuffled: bool = False) -> pd.DataFrame:
    """Each worker in each year. A few move to another firm, once."""
    random, n_workers = np.random.default_rng(0), n_rows // YEARS
    n_firms, n_rows = max(n_workers // WORKERS_PER_FIRM, 2), n_workers * YEARS
    worker, year = np.divmod(np.arange(n_rows), YEARS)
    first, second = random.integers(0, n_firms, (2, n_workers))
    moves = random.random(n_workers) < SHARE_MOVING
    moved_in = np.where(moves, random.integers(1, YEARS, n_workers), YEARS)
    firm = np.where(year < moved_in[worker], first[worker], second[worker])
    ability, premium = random.normal(size=n_workers)[worker], random.normal(size=n_firms)[firm]
    x1, x2, noise = random.normal(size=(3, n_rows))
    x1 += 0.5 * (ability + premium)
    frame = pd.DataFrame({"worker": worker, "year": year, "firm": firm, "x1": x1, "x2": x2})
    frame["y"] = x1 - 0.5 * x2 + ability + premium + 0.1 * year + noise
    frame["count"] = random.poisson(np.exp(0.3 * x1 - 0.2 * x2 + 0.3 * premium + 0.05 * year))
    return frame.sample(frac=1, random_state=0, ignore_index=True) if shuffled else frame


def chain(n_rows: int) -> pd.DataFrame:
    """Each worker joins two firms in a line, with weights over six orders of magnitude."""
    random, row = np.random.default_rng(0), np.arange(n_rows)
    frame = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=["x1", "x2", "y"])
    return frame.assign(worker=row // 4, firm=(row + 2) // 4, w=10 ** random.uniform(-3, 3, n_rows))


def run(bench: Bench) -> None:
    n_rows = bench.scaled(ROWS, least=2000)
    for shuffled in (False, True):
        order = ", shuffled" * shuffled
        if bench.wants(case := f"one effect{order}"):
            _least_squares(bench, case, workers(n_rows, shuffled), ["worker"], 6)
        if bench.wants(case := f"workers and years, clustered{order}"):
            frame = workers(n_rows, shuffled)
            _least_squares(bench, case, frame, ["worker", "year"], None, cluster="worker")
        if bench.wants(case := f"workers, years and firms with few movers{order}"):
            frame = workers(n_rows, shuffled)
            _least_squares(bench, case, frame, ["worker", "year", "firm"], 2, lsmr=True)
    if bench.wants(case := "Poisson, firms and years"):
        _poisson(bench, case, workers(n_rows))
    for effects in (["worker"], ["worker", "year", "firm"]):
        if bench.wants(case := f"ten times the rows and levels: {', '.join(effects)}"):
            jobs = (_ours(workers(size), effects) for size in (n_rows // 10, n_rows))
            small, large = map(bench.seconds, jobs)
            bench.figure(case, large / small, "× the time", at_most=13)
    if bench.wants(case := "a weighted chain of 200,000 rows"):
        job = _ours(chain(n_rows // 10), ["worker", "firm"], weights="w")
        bench.figure(case, 1e3 * bench.seconds(job), "ms")
        bench.figure(f"{case}: converged", float(job().estimate.notna().all()), at_least=1)
    if bench.wants(case := "two effects in 20,000 groups of 100 rows"):
        frame = workers(n_rows).assign(g=lambda frame: frame.worker // 10)
        frame["team"] = np.random.default_rng(1).integers(0, 8, len(frame))
        bench.figure(case, 1e3 * bench.seconds(_ours(frame, ["worker", "team"], by="g")), "ms")


def _ours(frame: pd.DataFrame, effects: list[str], **options: Any) -> Callable[[], Any]:
    return lambda: gr.ols(FORMULA, frame, absorb=effects, backend="cpu", **options).coefficients()


def _answer(fit: Any) -> np.ndarray:
    return np.column_stack([fit.coef(), fit.se()])


def _least_squares(
    bench: Bench,
    case: str,
    frame: pd.DataFrame,
    effects: list[str],
    target: float | None,
    cluster: str | None = None,
    lsmr: bool = False,
) -> None:
    def theirs(rows: pd.DataFrame) -> Any:
        import pyfixest

        options = {"demeaner": pyfixest.LsmrDemeaner()} if lsmr else {}
        vcov = {"CRV1": cluster} if cluster else "iid"
        return pyfixest.feols(f"{FORMULA} | {' + '.join(effects)}", rows, vcov=vcov, **options)

    # It counts the effects' parameters as if the firms were all connected.
    peer = Entry(
        "pyfixest", lambda: theirs(frame), _answer, 1e-3, prepare=lambda: theirs(workers(2000))
    )
    ours = Entry("ols", _ours(frame, effects, cluster=cluster), peers.estimates_and_errors)
    bench.compare(case, ours, peer, target=target)


def _poisson(bench: Bench, case: str, frame: pd.DataFrame) -> None:
    def ours() -> Any:
        options: dict[str, Any] = {"family": "poisson", "absorb": ["firm", "year"]}
        return gr.glm("count ~ x1 + x2", frame, backend="cpu", **options).coefficients()

    def theirs(rows: pd.DataFrame) -> Any:
        import pyfixest

        return pyfixest.fepois("count ~ x1 + x2 | firm + year", rows, vcov="iid")

    peer = Entry(
        "pyfixest", lambda: theirs(frame), _answer, 1e-2, prepare=lambda: theirs(workers(2000))
    )
    bench.compare(case, Entry("glm", ours, peers.estimates_and_errors), peer, target=2)
