"""Every feature, fit included: beside plain `ols`, on awkward inputs, and at ten times the size."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

import gpu_regress as gr
from benchmarks.features import (
    ARRAY_FEATURES,
    BASIC_FEATURES,
    FURTHER_FEATURES,
    LAYOUTS,
    LINEAR,
    MANY_RESPONSES,
    N_REGRESSORS,
    N_ROWS,
    ONE_GROUP,
    SHUFFLED,
    Feature,
    tidy,
)
from benchmarks.harness import Bench, Entry
from benchmarks.memory import measure_memory
from benchmarks.processes import python
from benchmarks.samples import FRAMES, Columns, to_pandas, to_polars

BASIC_ROWS, FURTHER_ROWS = 1_000_000, 400_000
LSTSQ_OPTIONS = {"weights", "cov", "cluster", "lags"}
NEED_MANY_GROUPS = {"moderated", "shrink"}
SLOW_ON_A_MILLION_GROUPS = {
    "Poisson with an effect",
    "negative binomial",
    "robust",
    "cross-validated lasso",
    "decay",
}
MOST_GROWTH = 15  # for ten times the work, which may no longer fit in the cache


def run(bench: Bench) -> None:
    n_rows = N_ROWS * bench.scaled(FURTHER_ROWS // N_ROWS, 40)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _beside_plain_ols(bench, BASIC_FEATURES, N_ROWS * bench.scaled(BASIC_ROWS // N_ROWS))
        _beside_plain_ols(bench, FURTHER_FEATURES, n_rows)
        _on_awkward_inputs(bench, n_rows)
        _on_a_million_groups(bench)
        _growth(bench, n_rows // 4)
        _on_arrays_and_cubes(bench)
        with TemporaryDirectory() as folder:
            _on_files(bench, n_rows, Path(folder))


def _seconds(work: Callable[[], Any], runs: int = 2) -> float:
    """There are too many cases for the usual repeats."""
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def _cases(bench: Bench, kind: str) -> Iterator[tuple[str, str, Feature]]:
    for name, feature in FURTHER_FEATURES.items():
        is_refused = name in NEED_MANY_GROUPS and ONE_GROUP in kind
        if bench.wants(case := f"{name}, {kind}") and not is_refused:
            yield case, name, feature


def _beside_plain_ols(bench: Bench, features: dict[str, Feature], n_large: int) -> None:
    large = ("arrays", *FRAMES) if features is BASIC_FEATURES else ("pandas", "Polars")
    for size, n_rows, interfaces in (("large", n_large, large), ("small", 3 * N_ROWS, ["pandas"])):
        columns = tidy(n_rows)
        frame = cache(lambda interface, columns=columns: FRAMES[interface](columns))
        plain = Entry("plain ols", partial(gr.ols, LINEAR, columns, by="g", backend="cpu"), None)
        for name, feature in features.items():
            for interface in interfaces:
                if not bench.wants(case := f"{name}, {size}, {interface}"):
                    continue
                if interface in FRAMES:
                    work = partial(feature.use, frame(interface))
                elif feature.formula == LINEAR and set(feature.options) <= LSTSQ_OPTIONS:
                    work = _on_stacks(columns, feature)
                else:
                    continue
                bench.compare(case, Entry(name, work, None), plain)


def _on_stacks(columns: Columns, feature: Feature) -> Callable[[], Any]:
    stacks = {name: values.reshape(-1, N_ROWS) for name, values in columns.items()}
    x = np.stack([stacks[f"x{at}"] for at in range(N_REGRESSORS)], axis=2)
    arrays = {option: stacks.get(value, value) for option, value in feature.options.items()}
    return lambda: feature.then(gr.lstsq(x, stacks["y"], intercept=True, backend="cpu", **arrays))


def _on_awkward_inputs(bench: Bench, n_rows: int) -> None:
    """Each against as many rows in sorted, equal groups. pandas and Polars take turns."""
    usual = to_pandas(tidy(n_rows))
    yardstick = cache(lambda name: _seconds(partial(FURTHER_FEATURES[name].use, usual), 3))
    for turn, (layout, make) in enumerate(LAYOUTS.items()):
        frames = cache(lambda convert, make=make: convert(make(n_rows)))
        for at, (case, name, feature) in enumerate(_cases(bench, layout)):
            frame = frames(to_polars if (turn + at) % 2 else to_pandas)
            feature = feature.with_many_responses() if layout == MANY_RESPONSES else feature
            ratio = _seconds(partial(feature.use, frame)) / yardstick(name)
            bench.figure(f"{case}: time over that of tidy rows", ratio, "×")


def _on_a_million_groups(bench: Bench) -> None:
    frame = cache(lambda: to_polars(tidy(8 * bench.scaled(1_000_000, 40), 8)))
    for case, name, feature in _cases(bench, "a million groups of 8"):
        if name not in SLOW_ON_A_MILLION_GROUPS:
            bench.figure(case, _seconds(partial(feature.use, frame()), 1), "s")


def _report_growth(bench: Bench, case: str, works: list[Callable[[], Any]]) -> None:
    (small, large), (least, most) = map(measure_memory, works), (_seconds(w, 1) for w in works)
    bench.figure(f"{case}: time", most / least, "×", at_most=MOST_GROWTH)
    bench.figure(f"{case}: memory", large.peak / small.peak, "×", at_most=MOST_GROWTH)


def _growth(bench: Bench, n_rows: int) -> None:
    for layout in (SHUFFLED, ONE_GROUP):
        frame = cache(lambda n, layout=layout: to_polars(LAYOUTS[layout](n)))
        for case, _, feature in _cases(bench, f"{layout}, ten times the rows"):
            works = [partial(feature.use, frame(n)) for n in (n_rows, 10 * n_rows)]
            _report_growth(bench, case, works)


def _on_arrays_and_cubes(bench: Bench) -> None:
    count = bench.scaled(2000, 9)
    for name, make in ARRAY_FEATURES.items():
        if bench.wants(case := f"{name}, ten times as many"):
            works = [make(count), make(10 * count)]
            _report_growth(bench, case, works)
            bench.figure(f"{case}: {10 * count:,} of them", _seconds(works[1], 1), "s")


def _on_files(bench: Bench, n_rows: int, folder: Path) -> None:
    """Shuffled text keys. What a file adds should be the same for every feature."""
    table = pa.table(LAYOUTS[SHUFFLED](n_rows))
    parquet, text = folder / "data.parquet", folder / "data.csv"
    pq.write_table(table, parquet)
    arrow_csv.write_csv(table, text)
    for kind, path in (("Parquet", parquet), ("CSV", text)):
        for case, _, feature in _cases(bench, kind):
            held, read = (_seconds(partial(feature.use, each), 1) for each in (table, path))
            bench.figure(f"{case}: time beyond that of a frame", read - held, "s")
    # A process takes a second to start, however little it does.
    for case, _, feature in _cases(bench, "command line") if bench.scale >= 0.1 else ():
        flags = [*feature.command_line(), *["--score", parquet] * feature.needs_data]
        command = ("-m", "gpu_regress", "fit", parquet, *flags, "-o", folder / "out", "--quiet")
        bench.figure(case, _seconds(partial(python, *command), 1), "s")
