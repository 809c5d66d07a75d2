"""Untuned inputs, beside plain `ols` on as many rows of sorted float64 arrays."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.samples import (
    FRAMES,
    Columns,
    Sample,
    as_text,
    shape_name,
    shuffled,
    with_text_keys,
)
from benchmarks.suites.arrays import compare_stack

SHAPE = (10_000, 100, 5)
N_LEVELS, N_CHUNKS = 30, 200


def _regressors(change: Callable[[np.ndarray], Any]) -> Callable[[Columns], Columns]:
    return lambda columns: {n: change(v) if n.startswith("x") else v for n, v in columns.items()}


def _with_nan(columns: Columns) -> Columns:
    """A tenth of the rows lack one of their values."""
    names = [name for name in columns if name != "g"]
    lacks = np.random.default_rng(2).integers(0, 10 * len(names), len(columns["y"]))
    return columns | {n: np.where(lacks == at, np.nan, columns[n]) for at, n in enumerate(names)}


def _with_nulls(columns: Columns) -> Columns:
    return {name: pa.array(values, from_pandas=True) for name, values in _with_nan(columns).items()}


def _chunked(columns: Columns) -> Columns:
    return {n: pa.chunked_array(np.array_split(v, N_CHUNKS)) for n, v in columns.items()}


def _compound_keys(columns: Columns) -> Columns:
    return columns | {"g": as_text(columns["g"] // 100), "g2": columns["g"] % 100}


def _categorical_keys(columns: Columns) -> Columns:
    codes = columns["g"].astype(np.int32)
    labels = as_text(np.arange(codes.max() + 1))
    return columns | {"g": pa.DictionaryArray.from_arrays(codes, labels)}


def _date_keys(columns: Columns) -> Columns:
    return columns | {"g": columns["g"].astype("datetime64[D]")}


def _category(columns: Columns) -> Columns:
    return columns | {"level": as_text(np.arange(len(columns["y"])) % N_LEVELS)}


def _rank_deficient(columns: Columns) -> Columns:
    return columns | {"x2": np.where(columns["g"] % 10 == 0, columns["x2"], 2 * columns["x0"])}


KEYS: dict[str, Callable[[Columns], Columns]] = {
    "integer keys": dict,
    "sparse integer keys": lambda columns: columns | {"g": columns["g"] * 1_000_003},
    "text keys": with_text_keys,
    "compound keys": _compound_keys,
    "categorical keys": _categorical_keys,
    "date keys": _date_keys,
}
CHANGES: dict[str, Callable[[Columns], Columns]] = {
    **{f"sorted {name}": change for name, change in KEYS.items()},
    **{f"shuffled {n}": lambda c, change=change: change(shuffled(c)) for n, change in KEYS.items()},
    "10% NaN": _with_nan,
    "10% null": _with_nulls,
    "float32 columns": _regressors(lambda x: x.astype(np.float32)),
    "integer columns": _regressors(lambda x: (100 * x).astype(np.int64)),
    "large offsets": _regressors(lambda x: x + 1e4),
    "a nearly exact fit": lambda columns: columns | {"y": columns["x0"] + columns["y"] / 1e4},
    f"{N_CHUNKS} chunks": _chunked,
    f"a category of {N_LEVELS} levels": _category,
    "90% rank-deficient groups": _rank_deficient,
}


def run(bench: Bench) -> None:
    n_groups, *rest = SHAPE
    plain = Sample.equal(bench.scaled(n_groups), *rest)
    for name, change in CHANGES.items():
        _each_interface(bench, name, plain, lambda change=change: change(plain.columns), plain)
    skewed = Sample.skewed(bench.scaled(n_groups), *rest)
    _each_interface(bench, "power-law sizes", skewed, lambda: skewed.columns, plain)
    tiny = Sample.equal(bench.scaled(5_000_000), 5, 1)
    as_many = Sample.equal(bench.scaled(250_000), 100, 1)
    _each_interface(bench, shape_name(5_000_000, 5, 1), tiny, lambda: tiny.columns, as_many)
    for n_groups, n_rows, n_regressors in ((100, 2000, 100), (40, 2000, 300)):
        name = shape_name(n_groups, n_rows, n_regressors)
        wide = Sample.equal(bench.scaled(n_groups, least=1), n_rows, n_regressors)
        _each_interface(bench, name, wide, lambda wide=wide: wide.columns, wide)
        if bench.wants(case := f"{name}, stacked"):
            compare_stack(bench, case, wide, None)


def _each_interface(
    bench: Bench, name: str, sample: Sample, make: Callable[[], Columns], plain: Sample
) -> None:
    make = cache(make)
    for interface in ("arrays", *FRAMES):
        if bench.wants(case := f"{name}, {interface}"):
            fit = _fitter(sample, make(), interface)
            if fit is None:
                continue
            expected = _first_group_by_numpy(sample, make())
            yardstick = partial(gr.ols, plain.formula, plain.columns, by="g", backend="cpu")
            bench.compare(
                case,
                Entry("ours", fit, lambda fit: fit.estimate[0]),
                Entry("plain ols", yardstick, lambda _, expected=expected: expected),
            )


def _fitter(sample: Sample, columns: Columns, interface: str) -> Callable[[], gr.Fit] | None:
    if interface in FRAMES:
        formula = sample.formula + " + level" * ("level" in columns)
        by = [name for name in ("g", "g2") if name in columns]
        return partial(gr.ols, formula, FRAMES[interface](columns), by=by, backend="cpu")
    if not all(isinstance(values, np.ndarray) for values in columns.values()):
        return None
    x = np.stack([columns[name] for name in sample.names], axis=1)
    return partial(gr.lstsq, x, columns["y"], groups=columns["g"], intercept=True, backend="cpu")


def _first_group_by_numpy(sample: Sample, columns: Columns) -> np.ndarray:
    table = pa.table(columns)
    for name in (name for name in ("g", "g2") if name in columns):
        key = table[name]
        key = key.cast(pa.string()) if pa.types.is_dictionary(key.type) else key
        table = table.filter(pc.equal(key, pc.min(key)))
    rows = table.to_pandas().dropna()
    x = pd.get_dummies(rows[sample.names + ["level"] * ("level" in rows)], drop_first=True)
    return np.linalg.lstsq(np.column_stack([np.ones(len(x)), x.to_numpy(float)]), rows.y)[0]
