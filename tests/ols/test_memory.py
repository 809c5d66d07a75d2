"""Bounds on working memory, by NumPy's own accounting."""

import tracemalloc

import numpy as np
import pytest

import gpu_regress as gr

N_ROWS, NAMES = 400_000, ["a", "b", "c", "d", "e"]
FORMULA = f"y ~ {' + '.join(NAMES)}"


def peak_bytes(run):
    run()  # compiles, and imports what is loaded on first use
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peak_share(data, formula=FORMULA, **options):
    """The peak of a fit, as a share of its input."""
    peak = peak_bytes(lambda: gr.ols(formula, data, by="g", threads=2, backend="cpu", **options))
    return peak / sum(column.nbytes for column in data.values())


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return {"g": np.arange(N_ROWS) // 200} | {n: rng.normal(size=N_ROWS) for n in (*NAMES, "y")}


def test_sorted_keys_and_plain_columns_are_not_copied(data):
    assert peak_share(data) < 0.25
    assert peak_share({name: values.astype(np.float32) for name, values in data.items()}) < 0.25


def test_shuffled_keys_cost_one_copy(data):
    assert peak_share(data | {"g": np.random.default_rng(0).permutation(data["g"])}) < 1.2


def test_a_stack_is_not_copied(data):
    x = np.stack([data[name] for name in NAMES], axis=1).reshape(-1, 200, 5)
    y = data["y"].reshape(-1, 200)
    assert peak_bytes(lambda: gr.lstsq(x, y, intercept=True, backend="cpu")) < 0.25 * x.nbytes


def test_dummies_are_never_formed(data):
    levels = data | {"g": data["g"] // 500, "level": np.arange(N_ROWS) % 50}
    assert peak_share(levels, "y ~ C(level)") < 0.5


def test_a_cap_bounds_computed_columns(data):
    formula = "y ~ " + " + ".join(f"I({name}**2) + exp({name})" for name in NAMES)
    assert peak_share(data | {"g": data["g"] // 1000}, formula, memory="2MB") < 0.1


@pytest.mark.parametrize(
    "options",
    [{"cov": "HC3"}, {"cov": "HAC", "lags": 5}, {"cov": "cluster", "cluster": "id"}],
    ids=lambda options: options["cov"],
)
def test_one_long_group_among_tiny_ones_takes_linear_memory(options):
    """With 20 terms, an array of rows × terms × terms would be 20 times the input."""
    rng = np.random.default_rng(0)
    columns = {f"x{at}": rng.normal(size=100_400) for at in range(20)}
    formula = "x0 ~ " + " + ".join(list(columns)[1:])
    row = np.arange(100_400)
    columns |= {"g": np.maximum(row - 100_000, 0) // 4, "id": row // 2}
    assert peak_share(columns, formula, **options) < 1
