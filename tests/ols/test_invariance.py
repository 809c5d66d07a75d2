"""What must change nothing: other groups, row order, tiles, memory, threads and processes."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_regress as gr
from cpu_fallback import CpuBackend
from tests.helpers import COVARIANCES, NAN, close, panel, same_fit, same_table, with_holes

FORMULA = "y ~ x + z"
MODELS = [
    *COVARIANCES.values(),
    {"weights": "w", "cov": "HC3"},
    {"frequency": "f", "min_obs": 6},
    {"absorb": "d"},
    {"absorb": ["d", "c"], "weights": "w"},
]
FAULTS = [
    lambda rows: rows,
    lambda rows: rows.assign(x=0.1),
    lambda rows: rows.assign(z=3 * rows.x - 1),
    lambda rows: rows.assign(y=rows.x - rows.z),
    lambda rows: rows.assign(y=NAN),
    lambda rows: rows.assign(x=rows.x.mask(rows.t == 1, np.inf)),
    lambda rows: rows.assign(x=rows.x + 1e6),
    lambda rows: rows.assign(z=rows.z * 1e100),
    lambda rows: rows.assign(w=rows.w * (rows.t % 3 > 0)),
    lambda rows: with_holes(rows, ["x", "y"], share=0.2),
]


@st.composite
def jobs(draw):
    """Groups of any size, many of them faulty, and the options of a model."""
    size = st.integers(1, 8) | st.integers(9, 150)
    groups = draw(st.lists(st.tuples(size, st.sampled_from(FAULTS)), min_size=1, max_size=10))
    data = panel([size for size, _ in groups], seed=draw(st.integers(0, 2**16)))
    parts = [fault(data[data.g == at]) for at, (_, fault) in enumerate(groups)]
    return pd.concat(parts).sort_index(), draw(st.sampled_from(MODELS))


def check_alike(actual, expected, groups=slice(None)):
    assert list(actual.status) == list(expected.status[groups])
    for name in ("estimate", "std_error", "p_value", "n_obs", "rank", "r_squared"):
        close(getattr(actual, name), getattr(expected, name)[groups], rtol=1e-7, name=name)


@given(jobs())
@settings(max_examples=25)
def test_a_group_in_a_batch_equals_that_group_alone(backend, job):
    data, options = job
    batch = gr.ols(FORMULA, data, by="g", backend=backend, **options)
    for at, rows in data.groupby("g"):
        check_alike(gr.ols(FORMULA, rows, backend=backend, **options), batch, [at])


@given(jobs(), st.sampled_from([["g", "t"], ["t"], ["v"], ["d", "g"]]), st.booleans())
def test_row_order_changes_nothing(backend, job, columns, ascending):
    data, options = job
    moved = data.sort_values(columns, ascending=ascending)
    fits = [gr.ols(FORMULA, each, by="g", backend=backend, **options) for each in (moved, data)]
    check_alike(*fits)
    close(fits[0].diagnostics().residual, fits[1].diagnostics().residual[moved.index], atol=1e-7)


@given(jobs(), st.integers(1, 40), st.sampled_from([2, 6, 24]))
def test_tile_and_block_sizes_change_nothing(job, tile, block):
    data, options = job
    expected = gr.ols(FORMULA, data, by="g", backend="cpu", **options)
    sizes = {"tile_rows": lambda *_: tile, "block_rows": lambda *_: block}
    with mock.patch.multiple(CpuBackend, **sizes):
        fit = gr.ols(FORMULA, data, by="g", backend="cpu", **options)
        hat = fit.diagnostics().hat
    check_alike(fit, expected)
    close(hat, expected.diagnostics().hat, atol=1e-7)


@given(jobs())
@settings(max_examples=20)
def test_inputs_are_never_modified(backend, job):
    data, options = job
    data = data.sort_values("g")  # so that the kernels read the caller's own arrays
    columns = {name: values.to_numpy().copy() for name, values in data.items()}
    fit = gr.ols(FORMULA, columns, by="g", backend=backend, **options)
    fit.coefficients(), fit.metrics(), fit.predict(), fit.diagnostics()
    for name, values in columns.items():
        np.testing.assert_array_equal(values, data[name])
        assert values.flags.writeable


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ scale(x) + I(scale(x)**2) + c", {"weights": "w"}),
        ("y + y2 ~ log(v) + z", {"cov": "HC3"}),
        ("y ~ log(v) + z", COVARIANCES["cluster"]),
        ("y ~ log(v) + z", COVARIANCES["HAC"]),
        ("y + y2 ~ x + z", {"absorb": ["firm", "d"]}),
    ],
)
def test_a_memory_cap_changes_nothing(backend, formula, options):
    data = with_holes(panel([*[40] * 20, 9000, 3, *[25] * 10]), ["y", "x"])
    data = data.sort_values("g", key=lambda g: g * 7 % 32)
    capped, free = (
        gr.ols(formula, data, by="g", memory=memory, backend=backend, **options)
        for memory in ("100kB", None)
    )
    same_fit(capped, free)
    same_table(capped.diagnostics(), free.diagnostics())
    same_table(capped.predict(), free.predict())


@pytest.fixture(scope="module")
def large():
    """Enough work for the kernels to share it among threads."""
    return panel([30_000, *np.random.default_rng(0).integers(1, 60, 2000)])


@pytest.mark.parametrize("options", [{}, COVARIANCES["cluster"], {"absorb": ["firm", "d"]}])
def test_the_thread_count_changes_no_bit(large, options):
    one, many = (gr.ols(FORMULA, large, by="g", threads=n, **options) for n in (1, 5))
    np.testing.assert_array_equal(one.estimate, many.estimate)
    np.testing.assert_array_equal(one.p_value, many.p_value)


def robust_errors(data):
    return gr.ols(FORMULA, data, by="g", cov="HC1", threads=2, backend="cpu").std_error


def test_calls_from_several_threads(large):
    variants = [large.assign(y=large.y * scale) for scale in (1, 2, 4, 8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(robust_errors, variants))
    for scale, result in zip((1, 2, 4, 8), results, strict=True):
        close(result, scale * robust_errors(large))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_call_after_a_fork(large):
    expected = robust_errors(large)  # starts the threads that the child will not inherit
    with multiprocessing.get_context("fork").Pool(1) as pool:
        close(pool.apply_async(robust_errors, (large,)).get(timeout=60), expected)
