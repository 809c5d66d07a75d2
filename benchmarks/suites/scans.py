"""Scans, cubes and residuals, beside the plain NumPy or xarray that would do the job."""

import numpy as np
import pandas as pd
import pyarrow as pa

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.memory import measure_memory

N_ROWS, MAX_P, MISSING = 1000, 1e-5, -1


def run(bench: Bench) -> None:
    cases = {
        "scan, 1,000 × 100,000 int8, 8 covariates": whole_scan,
        "scan, 500 responses × 100,000, with max_p": scan_for_hits,
        "trend and two harmonics on a 240 × 180 × 360 cube": cube_with_gaps,
        "residuals of 70,000 responses": residuals,
        "ols on a frame of 20,000 columns": wide_frame,
    }
    for case, measure in cases.items():
        if bench.wants(case):
            measure(bench, case, np.random.default_rng(0))


def genotypes(bench: Bench, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.integers(0, 3, (N_ROWS, bench.scaled(100_000, 50)), np.int8)
    return x, rng.normal(size=(N_ROWS, 8))


def with_missing(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.integers(0, 100, x.shape, np.int8) == 0, np.int8(MISSING), x)


def span_of(covariates: np.ndarray) -> np.ndarray:
    return np.linalg.qr(np.column_stack([np.ones(N_ROWS), covariates]))[0]


def whole_scan(bench: Bench, case: str, rng: np.random.Generator) -> None:
    (x, covariates), y = genotypes(bench, rng), rng.normal(size=N_ROWS)

    def ours(x: np.ndarray = x) -> pd.DataFrame:
        return gr.scan(y, x, covariates, missing=MISSING, backend="cpu")

    def residualising(step: int) -> np.ndarray:
        q, estimates = span_of(covariates), []
        left = y - q @ (q.T @ y)
        for start in range(0, x.shape[1], step):
            chunk = x[:, start : start + step].astype(float)
            chunk -= q @ (q.T @ chunk)
            estimates.append(left @ chunk / np.einsum("ij,ij->j", chunk, chunk))
        return np.concatenate(estimates)

    peers = [Entry(f"NumPy, {n} at a time", lambda n=n: residualising(n)) for n in (64, 512)]
    bench.compare(case, Entry("scan", ours, lambda table: table.estimate), *peers, target=2)
    for name, other in {
        "by column": np.asfortranarray(x),
        "1% missing": with_missing(x, rng),
    }.items():
        bench.compare(f"{case}, {name}", Entry("scan", lambda other=other: ours(other), None))
    bench.figure(f"{case}: extra memory", measure_memory(ours).peak / x.nbytes, "× X", at_most=1)


def scan_for_hits(bench: Bench, case: str, rng: np.random.Generator) -> None:
    from scipy import stats

    x, covariates = genotypes(bench, rng)
    y = rng.normal(size=(N_ROWS, 500)) + 0.3 * x[:, rng.integers(0, x.shape[1], 500)]

    def ours(x: np.ndarray = x) -> pd.DataFrame:
        return gr.scan(y, x, covariates, missing=MISSING, max_p=MAX_P, backend="cpu")

    def products() -> None:
        for start in range(0, x.shape[1], 2048):
            y.T @ x[:, start : start + 2048].astype(float)

    def hits() -> np.ndarray:
        q, df, found = span_of(covariates), N_ROWS - 10, []
        left, t = y - q @ (q.T @ y), stats.t.isf(MAX_P / 2, df)
        lengths = np.linalg.norm(left, axis=0)[:, None]
        for start in range(0, x.shape[1], 2048):
            chunk = x[:, start : start + 2048].astype(float)
            squares = np.einsum("ij,ij->j", chunk, chunk) - ((q.T @ chunk) ** 2).sum(axis=0)
            product = left.T @ chunk
            i, j = np.nonzero(np.abs(product) >= lengths * np.sqrt(squares * t**2 / (df + t**2)))
            found += zip(i, j + start, product[i, j] / squares[j], strict=True)
        return np.array(sorted(found))[:, 2]

    peers = Entry("NumPy's product alone", products, None), Entry("NumPy, to the hits", hits)
    bench.compare(case, Entry("scan", ours, lambda table: table.estimate), *peers, target=1)
    gaps = with_missing(x, rng)
    bench.compare(f"{case}, 1% missing", Entry("scan", lambda: ours(gaps), None))
    y[rng.random(y.shape) < 0.02] = np.nan
    bench.compare(f"{case}, and 2% of y", Entry("scan", lambda: ours(gaps), None))


def cube_with_gaps(bench: Bench, case: str, rng: np.random.Generator) -> None:
    import xarray as xr

    shape = (240, bench.scaled(180), 360)
    values = rng.normal(size=shape) + np.sin(np.arange(240) * np.pi / 6)[:, None, None]
    values[rng.random(shape) < 0.05] = np.nan  # clouds
    values[:, :, 100:208] = np.nan  # land
    coords = {"time": np.arange(240.0), "lat": np.linspace(90, -90, shape[1]), "lon": range(360)}
    cube = xr.DataArray(values, coords, name="sst")

    def ours(formula: str = "sst ~ time + harmonic(time, 12, 2)") -> xr.Dataset:
        return gr.ols(formula, cube, along="time", backend="cpu").to_xarray()

    peer = Entry("xarray.polyfit, trend alone", lambda: cube.polyfit("time", 1), None)
    bench.compare(case, Entry("ols", ours, None), peer, target=3)
    trend = Entry("ols", lambda: ours("sst ~ time"), lambda found: found.estimate.sel(term="time"))
    slopes = Entry("xarray.polyfit", peer.run, lambda found: found.polyfit_coefficients[0])
    bench.compare("the trend alone on that cube", trend, slopes)
    sea = np.nan_to_num(values)
    cube = cube.copy(data=sea)
    bench.compare("the harmonics on that cube, with no gaps", Entry("ols", ours, None), peer)
    sea[:, :, 100:208] = np.nan
    bench.compare("the harmonics on that cube, with land alone", Entry("ols", ours, None), peer)


def residuals(bench: Bench, case: str, rng: np.random.Generator) -> None:
    x = np.column_stack([np.ones(240), rng.normal(size=(240, 5))])
    y = rng.normal(size=(240, bench.scaled(70_000)))
    ours = Entry("lstsq", lambda: gr.lstsq(x, y, backend="cpu").residuals)
    peer = Entry("numpy.linalg.lstsq", lambda: y - x @ np.linalg.lstsq(x, y)[0])
    bench.compare(case, ours, peer, target=2)


def wide_frame(bench: Bench, case: str, rng: np.random.Generator) -> None:
    x, y = rng.normal(size=(500, 7)), rng.normal(size=(500, bench.scaled(20_000)))
    terms, genes = [f"x{at}" for at in range(7)], [f"gene{at}" for at in range(y.shape[1])]
    frame, formula = pd.DataFrame(np.hstack([x, y]), columns=terms + genes), " + ".join(terms)
    peer = Entry("lstsq", lambda: gr.lstsq(x, y, intercept=True, backend="cpu").estimate)

    def compare(case: str, data: object, target: float | None) -> None:
        ours = Entry(
            "ols", lambda: gr.ols(f"~ {formula}", data, responses=genes, backend="cpu").estimate
        )
        bench.compare(case, ours, peer, target=target)

    compare(case, frame, 1 / 5)
    import polars

    compare(f"{case}, in Polars", polars.from_pandas(frame), None)
    compare(f"{case}, in PyArrow", pa.table(frame), None)
