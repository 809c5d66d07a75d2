"""The public functions on a card: the stand-in everywhere, and a real one where there is one."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.backends.cuda import transfer
from gpu_regress.backends.cuda.backend import CudaBackend
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.kernels.factor import factor_tiles
from gpu_regress.kernels.packed import USED_ROWS, shift_at
from gpu_regress.kernels.rows import Rows
from tests.cuda.notes import keep_notes_in

FORMULA = "y ~ a + log(b)"


def columns(n_rows=3000, n_groups=40, seed=0):
    """Shuffled groups: one of several tiles, one of a single row, and a few missing values."""
    random = np.random.default_rng(seed)
    key = np.where(random.random(n_rows) < 0.3, 7, random.integers(0, n_groups, n_rows))
    key[0] = n_groups
    a, b = random.normal(size=n_rows), random.uniform(1, 3, n_rows)
    y = 1 + a - b + random.normal(size=n_rows)
    a[random.integers(1, n_rows, 20)] = np.nan
    return {
        "key": key,
        "a": a,
        "b": b,
        "y": y,
        "z": random.normal(size=n_rows),
        "w": random.uniform(0.5, 2, n_rows),
        "time": random.permutation(n_rows),
        "kind": random.integers(0, 3, n_rows),
        "unit": random.integers(0, 5, n_rows),
        "won": y > 0,
        "count": random.poisson(b),
        "sparse": key * 1e12 + 0.5,
    }


def on_card(data):
    import cupy

    return {name: cupy.asarray(values) for name, values in data.items()}


def assert_same(ours, theirs, rtol=1e-10):
    pd.testing.assert_frame_equal(ours, theirs, rtol=rtol, atol=1e-12)


def workflow(fit, data):
    tables = [fit.coefficients(adjust="bh"), fit.coefficients(wide=True), fit.metrics()]
    tables += [fit.anova(), fit.test("a = 1"), fit.test("a = 1, log(b) = 0")]
    tables += [fit.fama_macbeth(2, time=fit.keys.names[0])]
    return [*tables, fit.predict(), fit.predict(data), fit.diagnostics()]


@pytest.mark.parametrize("start", ["host", "card"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"weights": "w", "frequency": "count"}),
        (FORMULA, {"by": ["sparse", "kind"], "cov": "HC3"}),
        (FORMULA, {"cov": "cluster", "cluster": "unit"}),
        (FORMULA, {"cov": "HAC", "lags": 2, "order": "time"}),
        (FORMULA, {"absorb": "unit", "cov": "HC2"}),
        (FORMULA, {"absorb": ["unit", "kind"]}),
        ("y + z ~ a + log(b) + scale(w)", {}),
        ("y ~ a + log(b) + C(kind) * C(unit)", {"cov": "HC1"}),
    ],
)
def test_the_whole_workflow_matches_the_cpu(card, start, formula, options):
    data, options = columns(), {"by": "key"} | options
    given = on_card(data) if start == "card" else data
    fit = gr.ols(formula, given, backend="gpu", **options)
    expected = gr.ols(formula, data, backend="cpu", **options)
    assert fit.backend == "gpu:0"
    for ours, theirs in zip(workflow(fit, given), workflow(expected, data), strict=True):
        assert_same(ours, theirs, rtol=1e-7)  # some groups are barely identified
    healthy = (expected.status == "ok") & (expected.df_resid > 10)
    vcov = CudaBackend().to_host(fit.vcov)
    np.testing.assert_allclose(vcov[healthy], expected.vcov[healthy], rtol=1e-10, atol=1e-13)


def test_a_surface_on_the_card_has_the_same_optimum(card):
    formula = "y ~ a + b + I(a**2) + I(b**2) + a:b"
    fits = [gr.ols(formula, data, by="kind") for data in (on_card(columns()), columns())]
    assert_same(fits[0].optimum(), fits[1].optimum(), rtol=1e-8)


@pytest.mark.parametrize(("n_terms", "n_responses"), [(3, 1), (20, 1), (3, 150), (70, 2)])
def test_arrays_on_the_card_give_arrays_on_the_card(card, n_terms, n_responses):
    import cupy

    random = np.random.default_rng(1)
    x, y = random.normal(size=(90, n_terms)), random.normal(size=(90, n_responses))
    y[3, ::7] = np.nan
    fit = gr.lstsq(cupy.asarray(x), cupy.asarray(y), intercept=True)
    expected = gr.lstsq(x, y, intercept=True, backend="cpu")
    for name in ("estimate", "std_error", "p_value", "r_squared", "n_obs"):
        assert isinstance(getattr(fit, name), cupy.ndarray)
        np.testing.assert_allclose(getattr(fit, name).get(), getattr(expected, name), rtol=1e-9)
    assert fit.status.tolist() == ["ok"] * n_responses


def test_device_data_can_be_sent_to_the_cpu(card):
    fit = gr.ols(FORMULA, on_card(columns()), by="key", backend="cpu")
    assert fit.backend == "cpu"
    assert_same(fit.coefficients(), gr.ols(FORMULA, columns(), by="key").coefficients())


def test_device_rows_never_visit_the_host_and_waits_are_few(stand_in):
    import cupy

    data, x = on_card(columns()), cupy.asarray(np.random.default_rng(0).random((500, 9, 3)))
    for run, most_waits in [
        (lambda: gr.ols(FORMULA, data, by="key").p_value, 22),
        (lambda: gr.lstsq(x[..., :2], x[..., 2]).p_value, 2),
    ]:
        run()  # the first use also checks the kernels
        stand_in.downloads = stand_in.downloaded_bytes = 0
        run()
        assert stand_in.downloaded_bytes < 1500
        assert stand_in.downloads <= most_waits


def test_another_librarys_array_arrives_through_dlpack(stand_in):
    import cupy

    class Tensor:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x, y = cupy.asarray([[1.0], [2], [3], [4]]), cupy.asarray([1.0, 3, 2, 4])
    fit = gr.lstsq(Tensor(x), Tensor(y), intercept=True)
    np.testing.assert_allclose(fit.estimate.get(), [[0.5, 0.8]])


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_torch_and_jax_arrays_stay_on_the_card(real_card, library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    make = (lambda v: module.tensor(v, device="cuda")) if library == "torch" else module.numpy.array
    fit = gr.lstsq(make([[1.0], [2], [3], [4]]), make([1.0, 3, 2, 4]), intercept=True)
    np.testing.assert_allclose(fit.estimate.get(), [[0.5, 0.8]])


def test_work_goes_to_the_callers_stream_and_the_datas_card(stand_in):
    import cupy

    with cupy.cuda.Device(1):
        data = on_card(columns())
    with cupy.cuda.Stream() as stream:
        fit = gr.ols(FORMULA, data, by="key", cov="HC0")
        assert fit.p_value.device.id == 1
    assert fit.backend == "gpu:1"
    assert {launch.stream for launch in stand_in.launches} == {stream}
    assert_same(fit.metrics(), gr.ols(FORMULA, columns(), by="key", backend="gpu:1").metrics())
    with pytest.raises(gr.RegressError, match="no gpu:2"):
        gr.ols(FORMULA, columns(), backend="gpu:2")


@pytest.mark.parametrize("formula", [FORMULA, "y + z + w ~ a + C(kind) * C(unit)"])
def test_chunks_change_no_bit(card, monkeypatch, formula):
    monkeypatch.setattr(transfer, "DIRECT_BYTES", 0)
    monkeypatch.setattr(transfer, "STAGED_BYTES", 2000)
    data = columns(9000)
    data["z"][:5] = np.nan
    whole, chunked = (
        gr.ols(formula, data, by="key", cov="HC1", backend="gpu", memory=memory)
        for memory in (None, "200kB")
    )
    np.testing.assert_array_equal(chunked.estimate, whole.estimate)
    np.testing.assert_array_equal(chunked.std_error, whole.std_error)
    expected = gr.ols(formula, data, by="key", cov="HC1", backend="cpu")
    np.testing.assert_allclose(chunked.std_error, expected.std_error, rtol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_uploads_take_turns_in_two_pinned_buffers(stand_in, monkeypatch, order):
    monkeypatch.setattr(transfer, "DIRECT_BYTES", 0)
    monkeypatch.setattr(transfer, "STAGED_BYTES", 800)
    batches = [
        [np.full((50, 2), 1.0 * at, order=order).cumsum(0), np.arange(300)[::3]] for at in range(4)
    ]
    for sent, given in zip(CudaBackend().upload(batches), batches, strict=True):
        for ours, theirs in zip(sent, given, strict=True):
            np.testing.assert_array_equal(ours.get(), theirs)
    assert len(stand_in.pinned_copies) == 8
    assert len({address for address, _ in stand_in.pinned_copies}) == 2


def test_a_job_larger_than_the_card_shrinks_its_chunks_and_finishes(stand_in):
    data = columns(60_000, 300)
    gr.ols(FORMULA, columns(), by="key", backend="gpu", absorb="unit")  # checks its kernels
    expected = gr.ols(FORMULA, data, by="key", backend="gpu")
    stand_in.capacity, stand_in.claimed_capacity = 150_000, 2**33
    fit = gr.ols(FORMULA, data, by="key", backend="gpu")
    np.testing.assert_array_equal(fit.estimate, expected.estimate)
    with pytest.raises(gr.RegressError, match=r"Out of memory on gpu:0: a group of 1\d,\d+ rows"):
        gr.ols(FORMULA, data, by="key", backend="gpu", absorb="unit")


def test_a_kernel_that_disagrees_with_the_cpu_is_an_error(stand_in, monkeypatch, tmp_path):
    def flip_a_digit(name, arrays):
        if name == "factor_tiles":
            arrays[-1][3, -1] *= 1 + 1e-8

    keep_notes_in(tmp_path, monkeypatch)
    stand_in.tamper = flip_a_digit
    for _ in range(2):
        with pytest.raises(
            gr.RegressError, match=r"factor_tiles gave other factors.*backend='cpu'"
        ):
            gr.ols(FORMULA, columns(), backend="gpu")


def test_a_nan_key_is_last_whatever_its_sign(card):
    key = np.array([2.0, -np.nan, 1.0, np.nan, 2.0, 1.0, -np.nan, 1.0] * 2)
    assert np.signbit(key[1]) and not np.signbit(key[3])
    y = np.where(np.isnan(key), 9.0, key)
    table = gr.ols("y ~ 1", on_card({"key": key, "y": y}), by="key").coefficients()
    np.testing.assert_array_equal(table[["key", "estimate"]], [[1, 1], [2, 2], [np.nan, 9]])


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int32, np.int16, np.uint8])
@pytest.mark.parametrize("layout", ["matrix", "transposed", "every other", "reversed"])
def test_any_storage_and_strides_reach_the_kernel(card, dtype, layout):
    import cupy

    random = np.random.default_rng(2)
    x, y = random.integers(0, 99, (700, 6)).astype(dtype), random.normal(size=700)
    x *= dtype(1e-42 if dtype == np.float32 and layout == "matrix" else 1)  # below normal floats
    groups = np.sort(random.integers(0, 37, 700))
    take = {
        "matrix": lambda a: a,
        "transposed": lambda a: a.T.copy().T,
        "every other": lambda a: a[:, ::2],
        "reversed": lambda a: a[::-1, ::-1],
    }[layout]
    options = {"groups": groups, "intercept": True, "weights": 1 + groups % 3 + y * y}
    fit = gr.lstsq(take(cupy.asarray(x)), cupy.asarray(y), **options)
    expected = gr.lstsq(take(x), y, backend="cpu", **options)
    np.testing.assert_allclose(fit.estimate.get(), expected.estimate, rtol=1e-9)


@pytest.mark.parametrize("n_terms", [2, 7, 11])
def test_a_short_group_has_the_same_bits_beside_a_long_one(backend, n_terms):
    """Alone, short groups are factored and solved in one kernel."""
    random = np.random.default_rng(3)
    groups = np.repeat(np.arange(41), [*random.integers(1, 60, 40), 5000])
    x, y = random.normal(size=(len(groups), n_terms)), random.normal(size=len(groups))
    x[groups == 3, 0] *= 1e200
    x[groups == 5, 1] = 2.0
    y[np.searchsorted(groups, 7)] = 1e9
    short, whole = (
        gr.lstsq(x[rows], y[rows], groups=groups[rows], intercept=True, backend=backend)
        for rows in (groups < 40, groups < 41)
    )
    for name in ("estimate", "std_error", "status"):
        np.testing.assert_array_equal(getattr(short, name), getattr(whole, name)[:40])


def test_rows_are_numbered_with_64_bits(card):
    backend, first = CudaBackend(), 2**33
    xp = backend.xp
    table = ColumnTable([Column(), Column(xp.arange(4.0))], 4, backend, first_row=first)
    side, tile = ColumnTable([Column()] * 3, 4, backend), xp.zeros(1, np.int64)
    rows = Rows(
        table.entries, side.entries, xp.asarray([first, first + 4]), tile, tile, tile[None], 1, 0
    )
    factors = xp.empty((1, shift_at(2)))
    backend.launch(factor_tiles, 1, rows, 1, 1, 1, 8, factors)
    np.testing.assert_allclose(factors.get()[0, [USED_ROWS, -1]], [4, 5**0.5])


@pytest.mark.gpu
def test_more_than_two_billion_values(real_card):
    import cupy

    if CudaBackend().free_bytes() < 2**34:
        pytest.skip("needs 16 GiB")
    pattern = cupy.arange(1000).astype(np.int16)
    x = cupy.tile(pattern, (2_200_000, 1))
    y = x * np.int16(3)
    y[-1] = 5 * pattern
    slopes = gr.lstsq(x[..., None], y).estimate[:, 0].get()
    np.testing.assert_allclose(slopes, [3] * (len(slopes) - 1) + [5], rtol=1e-12)


@pytest.mark.parametrize("start", ["host", "card"])
@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("glm", "won ~ a + b", {"family": "binomial", "link": "probit", "cov": "HC1"}),
        ("glm", "count ~ a + b", {"family": "poisson", "offset": "z"}),
        ("glm", "w ~ a + b", {"family": "gamma"}),
        ("penalized", "y ~ a + C(kind)", {"penalty": 0.1, "l1_ratio": 0.5, "weights": "w"}),
        ("rolling", "y ~ a + b", {"order": "time", "window": 200, "min_obs": 9}),
        ("rolling", "y ~ a + C(kind)", {"order": "time", "span": 900, "min_obs": 9}),
    ],
)
def test_the_other_models_match_the_cpu(card, start, model, formula, options):
    data, fitter = columns(), getattr(gr, model)
    fit = fitter(
        formula, on_card(data) if start == "card" else data, by="key", backend="gpu", **options
    )
    expected = fitter(formula, data, by="key", backend="cpu", **options)
    for method in ("coefficients", "metrics", "diagnostics", *["predict"] * (model != "rolling")):
        assert_same(getattr(fit, method)(), getattr(expected, method)(), rtol=1e-9)
