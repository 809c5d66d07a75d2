"""`scan`, against a plain regression for each pair, and against exact arithmetic."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import gpu_regress as gr
from tests.helpers import NAN, close, close_columns, refused
from tests.ols.test_memory import peak_bytes


def sample(n=60, m=21, k=3, p=2, seed=0):
    rng = np.random.default_rng(seed)
    covariates, x = rng.normal(size=(n, p)), rng.integers(0, 3, (n, m)).astype(np.int8)
    y = (
        rng.normal(size=(n, k))
        + covariates.sum(axis=1)[:, None]
        + x[:, np.arange(k) % m] * 8 / n**0.5
    )
    return y, x, covariates


def with_gaps(array, share, code=NAN, seed=1):
    holes = np.random.default_rng(seed).random(array.shape) < share
    return np.where(holes, code, array).astype(float if code != code else array.dtype)


def one_by_one(y, x, covariates, intercept=True):
    found = []
    for response in y.T:
        for candidate in x.T:
            rows = np.column_stack([np.ones((len(y), int(intercept))), covariates, candidate])
            usable = ~np.isnan(rows).any(axis=1) & ~np.isnan(response)
            rows, values = rows[usable], response[usable]
            inverse, df = np.linalg.pinv(rows), len(rows) - np.linalg.matrix_rank(rows)
            variance = ((values - rows @ inverse @ values) ** 2).sum() / df
            found.append(
                (inverse[-1] @ values, variance * inverse[-1] @ inverse[-1], df, len(rows))
            )
    estimate, variance, df, n_obs = np.transpose(found)
    p_value = 2 * stats.t.sf(np.abs(estimate / variance**0.5), df)
    return {
        "estimate": estimate,
        "std_error": variance**0.5,
        "statistic": estimate / variance**0.5,
        "p_value": p_value,
        "neg_log10_p": -np.log10(p_value),
        "n_obs": n_obs,
    }


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(60, 21, 3, 2), (25, 9, 35, 0), (4200, 3, 1, 13)])
def test_each_pair_is_its_own_regression(backend, shape, intercept):
    y, x, covariates = sample(*shape)
    table = gr.scan(y, x, covariates, intercept, backend=backend)
    expected = one_by_one(y, x, covariates, intercept)
    assert list(table) == ["response", "candidate", *expected, "status"]
    close_columns(table, expected)
    assert list(zip(table.response, table.candidate, strict=True)) == [
        *np.ndindex(shape[2], shape[1])
    ]
    assert set(table.status) == {"ok"}


@pytest.mark.parametrize(("n", "share"), [(60, 0.02), (60, 0.6), (4200, 0.0003), (4200, 0.99)])
def test_a_missing_value_drops_its_row_from_that_pair_alone(backend, n, share):
    y, x, covariates = sample(n, 11)
    y[3, 1] = y[7, 1] = covariates[5, 0] = NAN
    expected = one_by_one(y, with_gaps(x, share), covariates)
    close_columns(gr.scan(y, with_gaps(x, share), covariates, backend=backend), expected)
    coded = gr.scan(y, with_gaps(x, share, -9), covariates, missing=-9, backend=backend)
    close_columns(coded, expected)


def test_missing_values_may_take_a_covariate_with_them(backend):
    y, x, covariates = sample()
    covariates[:, 1] = np.arange(60) < 2
    x[:2, ::2] = -1
    table = gr.scan(y, x, covariates, missing=-1, backend=backend)
    close_columns(table, one_by_one(y, np.where(x < 0, NAN, x), covariates))
    assert set(table.status) == {"ok"}


@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefdg", ">i2", ">f8"])
def test_any_type_in_any_order(backend, dtype):
    y, x, covariates = sample(m=11)
    stored = x.astype(dtype)
    if stored.dtype.kind in "iu":  # the extremes show a wrong sign
        stored[x == 0], stored[x == 2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    scale = np.abs(stored.astype(float)).max()
    expected = one_by_one(y, stored.astype(float) / scale, covariates)
    for layout in (stored, np.asfortranarray(stored), np.flip(np.flip(stored).copy())):
        table = gr.scan(y, layout, covariates, backend=backend)
        close(table.estimate * scale, expected["estimate"])
        close(table.statistic, expected["statistic"])


@pytest.mark.parametrize("n", [131, 135])
def test_every_byte_is_read_as_itself(n):
    y, _, covariates = sample(n)
    x = np.random.default_rng(0).integers(-128, 128, (n, 19), np.int8)
    y[50, 1] = NAN
    expected = gr.scan(y, x.astype(float), covariates, backend="cpu")
    for layout in (x, np.asfortranarray(x)):
        found = gr.scan(y, layout, covariates, backend="cpu")
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_masks_frames_and_lazy_arrays():
    dask, polars = pytest.importorskip("dask.array"), pytest.importorskip("polars")
    y, x, covariates = sample()
    gaps, names = with_gaps(x, 0.1), [f"rs{at}" for at in range(21)]
    expected = one_by_one(y, gaps, covariates)
    frame = pd.DataFrame(gaps, columns=names)
    for source in (
        np.ma.array(x, mask=np.isnan(gaps)),
        dask.from_array(gaps),
        frame.astype("Int8"),
    ):
        close_columns(gr.scan(y, source, covariates, memory="100kB"), expected)
    close_columns(gr.scan(y, sparse.csr_array(gaps), covariates), expected)
    named = gr.scan(pd.DataFrame(y, columns=[*"abc"]), frame, pd.DataFrame(covariates))
    assert (named.response[21], named.candidate[22]) == ("b", "rs1")
    assert set(gr.scan(pd.Series(y[:, 0], name="height"), x).response) == {"height"}
    assert gr.scan(y[:, 0], x, names=np.array(names)).candidate.tolist() == names
    assert gr.scan(y[:, 0], polars.DataFrame(gaps, names))["candidate"].to_list() == names


def exactly(y, columns):
    mpmath = pytest.importorskip("mpmath")
    with mpmath.workdps(80):
        rows, values = mpmath.matrix(np.column_stack(columns).tolist()), mpmath.matrix(y.tolist())
        inverse = (rows.T * rows) ** -1
        estimate, last = inverse * rows.T * values, rows.cols - 1
        variance = mpmath.norm(values - rows * estimate) ** 2 / (rows.rows - rows.cols)
        return float(estimate[last]), float(mpmath.sqrt(variance * inverse[last, last]))


def test_digits_survive_cancellation(backend):
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(2, 40)), rng.normal(size=(8, 40))
    x = [z[0] - 2 * z[1] + size * noise[0] for size in (1e-1, 3e-2, 1e-4, 1e-7)] + [1e9 + noise[1]]
    y = [noise[2], 1e8 + noise[3], z[0] + 1e-7 * noise[4], noise[1] + 1e-6 * noise[5]]
    table = gr.scan(
        np.transpose(y), np.transpose(x), np.transpose([z[0], z[1] + 1e6]), backend=backend
    )
    expected = [exactly(a, [np.ones(40), z[0], z[1] + 1e6, b]) for a in y for b in x]
    close(table[["estimate", "std_error"]], expected, rtol=2e-8, atol=0)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_units_change_nothing(backend, scale):
    y, x, covariates = sample()
    table = gr.scan(y * scale, x * scale, covariates * scale, backend=backend)
    close_columns(table, one_by_one(y, x, covariates))


def test_statuses(backend):
    y, x, covariates = sample(12, 8, 4)
    x = x.astype(float)
    x[:, 1], x[:, 2], x[:, 3], x[4:, 4] = 2, covariates @ [1, 2], NAN, NAN
    x[:4, 4], x[0, 5], x[1, 6], x[:, 7] = [0, 1, 2, 5], np.inf, NAN, y[:, 0] / 2
    y[:, 1], y[1, 2], y[:, 3] = 7, np.inf, NAN
    table = gr.scan(y, x, covariates, backend=backend)
    assert table.status[:8].tolist() == [
        *["ok", "rank_deficient", "rank_deficient", "too_few_rows"],
        *["saturated", "non_finite", "ok", "exact_fit"],
    ]
    for row in table.itertuples():
        rows = np.column_stack([covariates, x[:, row.candidate]])
        alone = gr.lstsq(rows, y[:, row.response], intercept=True, backend="cpu")
        assert (row.status, row.n_obs) == (alone.status[0], alone.n_obs[0]), row
        is_perfect = (row.response, row.candidate) == (0, 7)
        for name in ("estimate", "std_error", "statistic", "p_value")[: 2 if is_perfect else 4]:
            close(getattr(row, name), getattr(alone, name)[0, -1], name=name)


@pytest.mark.parametrize("k", [1, 18])
def test_a_candidate_that_explains_everything_is_a_hit(backend, k):
    _, x, covariates = sample()
    x = with_gaps(x, 0.05)
    y = 0.3 - 0.7 * np.nan_to_num(x[:, :k]) + covariates[:, :1]
    hits = gr.scan(y, x, covariates, max_p=1e-12, backend=backend)
    assert hits.candidate.tolist() == hits.response.tolist() == list(range(k))
    expected = {"estimate": -0.7, "statistic": -np.inf, "p_value": 0, "neg_log10_p": np.inf}
    close_columns(hits, expected)
    assert set(hits.status) == {"exact_fit"}


def test_a_candidate_that_an_exact_fit_can_spare_is_not(backend):
    _, x, covariates = sample()
    x, y = x.astype(float), 0.3 + covariates @ [0.7, 1.1]
    for lost in (0, 1):  # the second time, only the candidates' gaps make the fit exact
        x[:lost], y[:lost] = NAN, 5
        table = gr.scan(y, x, covariates, backend=backend)
        assert set(table.status) == {"exact_fit"} and (table.estimate == 0).all()
        assert table.p_value.isna().all() and gr.scan(y, x, covariates, max_p=1).empty


@pytest.mark.parametrize("intercept", [True, False])
def test_text_and_categories_among_the_covariates_get_an_effect_for_each_level(intercept):
    y, x, numbers = sample()
    site, sex = np.tile([1, 2, 7], 20), np.repeat(["f", "m"], 30).astype(object)
    dummies = np.column_stack([numbers[:, 0], site == 2, site == 7, sex == "m"])
    sex[5], dummies[5] = None, NAN
    frame = pd.DataFrame({"age": numbers[:, 0], "site": pd.Categorical(site), "sex": sex})
    for covariates in (frame, pa.table(frame), frame.assign(site=site.astype(str), lab="a")):
        close_columns(gr.scan(y, x, covariates, intercept), one_by_one(y, x, dummies))
    for alone in (frame.site, frame.site.array, pa.array(site.astype(str))):
        close_columns(gr.scan(y, x, alone), one_by_one(y, x, site[:, None] == [2, 7]))
    with refused("'id' is a category with 60 levels"):
        gr.scan(y, x, frame.assign(id=list(map(str, range(60)))))


def test_xarray_gives_names_and_dask_does_not():
    xr, da = pytest.importorskip("xarray"), pytest.importorskip("dask.array")
    y, x, _ = sample(m=2, k=1)
    height = xr.DataArray(y[:, 0], {"person": range(60)}, name="height")
    calls = xr.DataArray(x, {"person": range(60), "variant": ["rs1", "rs2"]})
    table = gr.scan(height, calls)
    assert [*table.response, *table.candidate] == ["height", "height", "rs1", "rs2"]
    assert gr.scan(da.from_array(y[:, 0]), x).response.tolist() == [0, 0]
    with refused("different indexes"):
        gr.scan(height[::-1], calls)
    with refused("`y` is a Dataset"):
        gr.scan(height.to_dataset(), calls)


def test_a_redundant_covariate_costs_nothing(backend):
    y, x, covariates = sample()
    more = np.column_stack([covariates, np.ones(60), covariates.sum(axis=1)])
    for intercept in (True, False):
        table = gr.scan(y, x, more, intercept, backend=backend)
        close_columns(table, one_by_one(y, x, covariates))
        assert set(table.status) == {"ok"}


@pytest.mark.parametrize(("n", "noise"), [(50, 1e-9), (2000, 0.5), (40_000, 3.0), (400, 0.1)])
def test_the_logarithm_goes_on_where_p_underflows(n, noise):
    mpmath = pytest.importorskip("mpmath")
    x, errors = np.random.default_rng(0).normal(size=(2, n))
    row = gr.scan(x + noise * errors, x[:, None], max_p=1e-300).iloc[0]
    with mpmath.workdps(30):
        a, size = mpmath.mpf(n - 2) / 2, mpmath.mpf(row.statistic) ** 2 / (n - 2)
        # The tail's integral, in units of its first value and of the length over which it decays.
        step = (1 + size) / (a * size)

        def density(u):
            return ((1 + size * (1 + step * u)) / (1 + size)) ** -(a + 0.5) / (1 + step * u) ** 0.5

        tail = mpmath.quad(density, [0, 1, 10, 100, mpmath.inf]) * step * size**0.5
        expected = -mpmath.log10(tail * (1 + size) ** -(a + 0.5) / mpmath.beta(a, 0.5))
    assert row.p_value == 0
    close(row.neg_log10_p, float(expected), rtol=1e-11)


@pytest.mark.parametrize("max_p", [0.0, 1e-6, 0.01, 0.5, 1.0])
@pytest.mark.parametrize("kind", ["bytes", "gaps", "floats", "long", "patterns", "both"])
def test_max_p_keeps_exactly_the_whole_tables_hits(backend, kind, max_p):
    y, x, covariates = sample(2100 if kind == "long" else 50, 30 if kind == "long" else 150, 40)
    x[:, 7], y[:, 5], y[9] = 1, 0, NAN
    if kind in ("patterns", "both"):  # and a candidate's outlier, which some responses miss
        y[:, 4:], x[4, 20:40], y[4, 20:40:2] = with_gaps(y[:, 4:], 0.04), 100, NAN
    if kind in ("gaps", "both"):  # a response's outlier, which some candidates miss
        x, y[3, 2::5] = with_gaps(x, 0.08, -1), 1e3
    elif kind == "floats":
        x = with_gaps(x * 1e-60 + 1e-54, 0.02)
        x[:, 8], x[:, 9] = covariates[:, 0] + 1e-5 * y[:, 8], covariates[:, 0] + 0.1 * y[:, 9]
    options = {"missing": -1, "backend": backend}
    whole = gr.scan(y, x, covariates, **options)
    hits = gr.scan(y, x, covariates, max_p=max_p, **options)
    assert len(hits) or max_p == 0
    expected = whole[whole.p_value <= max_p].reset_index(drop=True)
    pd.testing.assert_frame_equal(hits, expected, check_exact=True)


@given(st.integers(0, 2**32), st.sampled_from([0, 0.01, 0.1]), st.sampled_from([0, 0.01, 0.05]))
def test_the_screen_loses_no_hit_among_heavy_tails_and_gaps(seed, x_share, y_share):
    rng = np.random.default_rng(seed)
    covariates = rng.standard_t(4, size=(150, seed % 4))
    x = rng.standard_t(2, size=(150, 60)) + covariates @ rng.normal(size=(seed % 4, 60))
    y = rng.standard_t(2, size=(150, 20)) + 0.3 * np.tanh(x[:, :20]) * rng.normal(0, 6, 20)
    arrays = with_gaps(y, y_share, seed=seed), with_gaps(x, x_share, seed=seed + 1), covariates
    whole = gr.scan(*arrays, intercept=seed % 5 > 0, backend="cpu")
    hits = gr.scan(*arrays, intercept=seed % 5 > 0, max_p=1e-3, backend="cpu")
    pd.testing.assert_frame_equal(hits, whole[whole.p_value <= 1e-3].reset_index(drop=True))


def test_threads_and_neighbours_change_no_bit():
    y, x, covariates = sample(300, 900, 2)
    x[:, ::3] = with_gaps(x[:, ::3], 0.05, -1)
    whole = gr.scan(y, x, covariates, missing=-1, threads=1, backend="cpu")
    some = gr.scan(y, x[:, 1::3], covariates, names=range(1, 900, 3), threads=3, memory="100kB")
    expected = whole[whole.candidate % 3 == 1].reset_index(drop=True)
    pd.testing.assert_frame_equal(some, expected, check_exact=True)


def test_candidates_may_be_on_a_card(card):
    import cupy

    y, x, covariates = sample(k=17)
    x = with_gaps(x, 0.03, -1)
    x[:, 3] = np.round(covariates[:, 0] * 40)
    for options in ({}, {"max_p": 0.01}, {"backend": "cpu"}):
        found = gr.scan(cupy.asarray(y), cupy.asarray(x), covariates, missing=-1, **options)
        expected = gr.scan(y, x, covariates, missing=-1, **options | {"backend": "cpu"})
        pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


def test_a_memory_map_is_read_in_place_and_memory_follows_the_hits(tmp_path):
    y, x, covariates = sample(400, 30_000, 64)
    np.save(tmp_path / "x.npy", x)
    mapped, options = np.load(tmp_path / "x.npy", "r"), {"backend": "cpu", "memory": "8MB"}
    assert peak_bytes(lambda: gr.scan(y[:, 0], mapped, covariates, **options)) < x.nbytes / 2
    assert (
        peak_bytes(lambda: gr.scan(y, mapped, covariates, max_p=1e-6, **options)) < x.nbytes * 0.7
    )


X, Y = np.ones((6, 2), np.uint8), np.ones(6)
HUGE = {"X": np.broadcast_to(np.int8(1), (6, 10**9)), "y": np.ones((6, 5000))}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y[:5]}, r"`y` has shape \(5,\), but `X` has 6 rows"),
        ({"covariates": X.T}, r"`covariates` has shape \(2, 6\)"),
        ({"y": None}, "`y`"),
        ({"y": X[:, :0]}, "`y`"),
        ({"X": Y}, r"X\[:, None\]"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X.astype(str)}, "real numbers"),
        ({"names": ["a"]}, "`names` has 1"),
        ({"names": "ab"}, "`names` must be a list"),
        ({"missing": -1}, "uint8.*as it is stored"),
        ({"missing": "NA"}, "one number"),
        ({"max_p": 5}, "from 0 to 1"),
        ({"X": pd.DataFrame(X), "y": pd.Series(Y)[::-1]}, "different indexes"),
        ({"weights": Y}, "option 'weights'"),
        (HUGE, "5,000,000,000,000 pairs.*max_p"),
        (HUGE | {"max_p": 0.05}, "By chance alone.*Lower `max_p`"),
    ],
)
def test_mistakes(arguments, message):
    with refused(message):
        gr.scan(**{"y": Y, "X": X} | arguments)
