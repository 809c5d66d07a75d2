"""Windows at chosen ends, with robust errors and with decay, against fits of their own rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import COVARIANCES, D0, NAN, close, panel, refused, same_table, with_holes
from tests.models.test_rolling import check, stacked_windows

ROBUST = {name: {"cov": name} for name in COVARIANCES if name.startswith("HC")}
ROBUST |= {f"HAC {lags}": {"cov": "HAC", "lags": lags} for lags in (0, 3)}
SHAPES = [{}, {"window": 9}, {"window": 150}, {"span": 2}, {"span": 41}, {"span": 700}]


def irregular(sizes=(1, 400, 3, 90), ties=True):
    data, rng = with_holes(panel(sizes), ["x", "y", "y2"]), np.random.default_rng(0)
    t = rng.integers(0, 300, len(data)) if ties else data.t
    return data.assign(t=t + 500 * (rng.random(len(data)) < 0.3))


def last_rows(data, period):
    by_time = data.assign(period=period).sort_values("t", kind="stable")
    return by_time.dropna(subset="t").groupby(["g", "period"]).tail(1).index.sort_values()


@pytest.mark.parametrize("every", [1, 7, 100])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_chosen_ends_are_those_rows_of_the_whole_fit(backend, shape, every):
    data = irregular(ties="window" not in shape)
    data.loc[data.index[data.g == 1][::50], "t"] = NAN
    options = {"by": "g", "order": "t", "weights": "w", "min_obs": 7, "backend": backend, **shape}
    whole, fit = (gr.rolling("y + y2 ~ x + c", data, every=e, **options) for e in (None, every))
    ends = last_rows(data, data.t // every)
    for table in (gr.Fit.metrics, lambda each: each.test("x = 0.5, Intercept = 1")):
        pd.testing.assert_frame_equal(table(fit), table(whole).loc[ends], rtol=1e-7)
    same_table(fit.coefficients(wide=True), whole.coefficients(wide=True).loc[ends], rtol=1e-8)
    close(fit.diagnostics().residual, whole.diagnostics().residual[ends], atol=1e-9)


def test_a_chosen_end_is_forecast_from_the_end_before(backend):
    data = with_holes(panel((60, 25)), ["x", "y"])
    options = {"min_obs": 6, "backend": backend}
    fit = gr.rolling("y ~ x + c", data, by="g", order="t", window=7, every=10, **options)
    truth = gr.ols("y ~ x + c", stacked_windows(data, 7), by="end", **options)
    ends = data.loc[last_rows(data, data.t // 10)].assign(row=lambda d: d.index)
    before = ends.sort_values("t").groupby("g").row.shift().fillna(-1).astype(int)
    close(fit.diagnostics().forecast, truth.predict(ends.assign(end=before)).fitted)


@pytest.mark.parametrize("zone", [None, "America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize(
    ("every", "unit"), [("1d", "D"), (1, "D"), ("1w", "W"), ("1mo", "M"), ("1q", "Q"), ("1y", "Y")]
)
def test_periods_are_the_local_calendars(zone, every, unit):
    times = pd.date_range("1969-10-01", periods=700, freq="17h", tz=zone)
    data = pd.DataFrame({"g": 0, "t": times, "y": 1.0})
    fit = gr.rolling("y ~ 1", data, order="t", every=every)
    assert fit.metrics().index.equals(last_rows(data, times.tz_localize(None).to_period(unit)))


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata"])
def test_every_hour_ends_on_the_local_hour_even_when_clocks_go_back(zone):
    times = pd.date_range("2021-11-07", periods=16, freq="15min", tz=zone)
    fit = gr.rolling("y ~ 1", {"t": times, "y": np.ones(16)}, order="t", every="1h")
    assert fit.n_obs.tolist() == [4, 8, 12, 16]


@pytest.mark.parametrize(
    ("order", "every"),
    [
        (pd.period_range("2019-11", periods=6, freq="M"), 3),
        (pd.period_range("2019-11", periods=6, freq="M"), "1q"),
        ([201911, 201912, 202001, 202002, 202003, 202004], "3mo"),
        ([20191130, 20191231, 20200101, 20200102, 20200131, 20200201], "1y"),
        (np.arange(1, 7) / 10, 0.3),
        (np.arange(-2, 4), 3),
    ],
)
def test_every_takes_each_kind_of_order(order, every):
    fit = gr.rolling("y ~ 1", {"t": order, "y": np.ones(6)}, order="t", every=every)
    assert fit.n_obs.tolist() == ([2, 6] if every == "1y" else [2, 5, 6])


def test_without_order_every_counts_rows(backend):
    data = pd.DataFrame({"g": [0, 1] * 5 + [0], "y": np.arange(11.0)}, index=list("abcdefghijk"))
    fit = gr.rolling("y ~ 1", data, by="g", every=3, backend=backend)
    assert fit.metrics().n_obs.to_dict() == {"e": 3, "f": 3, "j": 5, "k": 6}


@pytest.mark.parametrize("times", [[1, 2, NAN, NAN], [NAN] * 4])
def test_a_group_with_no_times_still_shows(backend, times):
    data = D0 | {"g": [0, 0, 1, 1], "t": times}
    options = {"span": 3, "every": 5, "halflife": 2, "backend": backend}
    found = gr.rolling("y ~ 1", data, by="g", order="t", **options).metrics()
    assert found.g.tolist() == [0, 1] and found.status.iloc[1] == "too_few_rows"


def test_other_rows_take_no_room_for_results():
    n = 200_000
    data = {"t": np.arange(n), "y": np.sin(np.arange(n)), "x": np.cos(np.arange(n))}

    def peak(**options):
        gr.rolling("y ~ x", data, order="t", span=5000, backend="cpu", **options)
        tracemalloc.start()
        gr.rolling("y ~ x", data, order="t", span=5000, backend="cpu", **options)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    data["t"] //= 10
    assert peak(every=100) < peak() / 6


@pytest.mark.parametrize("shape", [{"window": 12}, {"span": 30}, {}], ids=str)
@pytest.mark.parametrize("errors", ROBUST.values(), ids=ROBUST)
def test_robust_errors_are_those_of_each_windows_own_fit(backend, errors, shape):
    data = irregular((2, 150, 40), ties="window" not in shape)
    repeats = None if errors["cov"] == "HAC" else "f"
    options = {"weights": "w", "frequency": repeats, "min_obs": 8, **errors, **shape}
    fit, truth = check("y ~ x + z", data, backend, **options)
    same_table(fit.test("x = z").iloc[:, 2:], truth.test("x = z").iloc[:, 1:], rtol=1e-7)


@pytest.mark.parametrize(
    "errors", [{"cov": "HC3"}, *({"cov": "HAC", "lags": n} for n in (0, 5, 400))]
)
@pytest.mark.parametrize("ties", [1, 3, 700])
def test_windows_of_many_tiles_have_their_robust_errors(backend, errors, ties):
    n_rows = 30_000 if backend == "cpu" else 4200
    data = with_holes(panel((n_rows,)), ["x", "y"]).assign(t=lambda d: d.t // ties)
    step, span = n_rows // ties // 3, n_rows // ties // 2
    options = {"order": "t", "weights": "w", **errors}
    fit = gr.rolling("y ~ x", data, span=span, every=step, backend=backend, **options)
    ends = data.t[fit.metrics().index]
    own = pd.concat(data[data.t.between(t - span + 1, t)].assign(end=n) for n, t in enumerate(ends))
    in_time = {"order": "t"} if "lags" in errors else {}
    truth = gr.ols("y ~ x", own, by="end", weights="w", backend="cpu", **errors, **in_time)
    close(fit.std_error, truth.std_error)


def test_long_windows_taken_a_few_at_a_time_change_no_bit(backend):
    data = panel((9000 if backend == "cpu" else 2000,))
    options = {"order": "t", "every": 100, "halflife": 900, "cov": "HAC", "lags": 200}
    whole, in_parts = (
        gr.rolling("y ~ x", data, backend=backend, memory=memory, **options)
        for memory in (None, "8MB")
    )
    np.testing.assert_array_equal(in_parts.std_error, whole.std_error)


def by_the_book(rows, halflife, cov="classical"):
    """Estimates, covariance, sigma and effective observations, for rows with precisions `w`."""
    rows = rows.dropna(subset=["x", "y"])
    rows = rows.loc[rows.index.repeat(rows.f)]
    x, y = np.column_stack([np.ones(len(rows)), rows.x, rows.z]), rows.y.to_numpy()
    decay = 0.5 ** ((rows.t.max() - rows.t.to_numpy()) / halflife)
    weight = decay * rows.w.to_numpy()
    bread = np.linalg.inv(x.T * weight @ x)
    estimate = bread @ (x.T * weight @ y)
    residual, b = y - x @ estimate, x.T * (weight * decay) @ x
    variance = weight @ residual**2 / (decay.sum() - np.trace(bread @ b))
    meat = variance * b
    if cov == "HC3":
        leverage = weight * (x @ bread * x).sum(axis=1)
        meat = x.T * (weight * residual / (1 - leverage)) ** 2 @ x
    return estimate, bread @ meat @ bread, variance**0.5, decay.sum() ** 2 / (decay @ decay)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize("shape", [{}, {"window": 40}, {"span": 60}, {"every": 9}], ids=str)
def test_decay_follows_the_formulas(backend, shape, cov):
    from scipy import stats

    data = with_holes(panel((300, 30)), ["x", "y"])
    data["t"] = data.t if "window" in shape else data.t // 2 * 3
    options = {"weights": "w", "frequency": "f", "min_obs": 15, "backend": backend, **shape}
    fit = gr.rolling("y ~ x + z", data, by="g", order="t", halflife=12.5, cov=cov, **options)
    windows = stacked_windows(data, shape.get("window"), shape.get("span")).groupby("end")
    found, tested = fit.metrics(), fit.test("x + z = 0")
    for at in np.flatnonzero(fit.status == "ok")[::7]:
        rows = windows.get_group(found.index[at])
        estimate, covariance, sigma, effective = by_the_book(rows, 12.5, cov)
        std_error = np.diag(covariance) ** 0.5
        close(fit.estimate[at], estimate)
        close(fit.std_error[at], std_error)
        close(fit.p_value[at], 2 * stats.t.sf(abs(estimate / std_error), effective - 3), rtol=1e-7)
        close(found.iloc[at][["sigma", "effective_obs"]], [sigma, effective])
        close(tested.std_error.iloc[at], covariance[1:, 1:].sum() ** 0.5)
        assert fit.n_obs[at] == rows.dropna().f.sum()
    assert (fit.status == "ok").mean() > 0.8


@pytest.mark.parametrize("errors", [{}, {"cov": "HAC", "lags": 2}], ids=str)
@pytest.mark.parametrize("formula", ["y ~ x + c", "y ~ 0 + c + x", "y + y2 ~ 0 + x"])
def test_an_endless_halflife_is_no_decay(backend, formula, errors):
    data = irregular((120, 40))
    options = {"by": "g", "order": "t", "span": 90, "weights": "w", "min_obs": 9, **errors}
    slow, none = (
        gr.rolling(formula, data, halflife=h, backend=backend, **options) for h in (1e16, None)
    )
    same_table(slow.coefficients(), none.coefficients(), rtol=1e-7)
    same_table(slow.diagnostics(), none.diagnostics(), rtol=1e-7)


def test_decay_survives_offsets_long_silences_and_long_pasts(backend):
    data = panel((3000,)).sort_values("t", ignore_index=True).assign(f=1, w=1.0)
    data.loc[5, "x"], data.loc[1500:, "y"] = np.inf, NAN
    data["x"] = data.x.round(3) * 1000
    estimate, covariance, *_ = by_the_book(data[1000:], 2)
    for every in (None, 1000):
        moved = data.assign(x=data.x + 1e12)
        fit = gr.rolling("y ~ x + z", moved, halflife=2, every=every, backend=backend)
        close(fit.estimate[-1, 1:], estimate[1:])
        close(fit.std_error[-1, 1:], np.diag(covariance)[1:] ** 0.5)
        assert fit.n_obs[-1] == 1500


def test_an_infinitely_old_row_weighs_nothing():
    data = panel((30,)).sort_values("t", ignore_index=True)
    fit = gr.rolling("y ~ x", data.assign(t=data.t.replace(0, -np.inf)), order="t", halflife=5)
    close(fit.std_error[3:], gr.rolling("y ~ x", data[1:], order="t", halflife=5).std_error[2:])


def test_threads_that_share_out_the_groups_change_no_bit():
    data = panel([2000] * 40)
    for options in ({"window": 50}, {"halflife": 20, "every": 7}):
        one, two = (
            gr.rolling("y ~ x", data, by="g", order="t", threads=n, backend="cpu", **options)
            for n in (1, 2)
        )
        np.testing.assert_array_equal(one.std_error, two.std_error)
        np.testing.assert_array_equal(one.fitted, two.fitted)


def test_a_halflife_too_short_for_the_terms_leaves_no_errors():
    fit = gr.rolling("y ~ x + z + v", panel((40,)), order="t", halflife=1, min_obs=10)
    assert set(fit.status) == {"too_few_rows", "saturated"} and np.isnan(fit.std_error).all()


@pytest.mark.parametrize(
    ("order", "halflife"),
    [
        (pd.date_range("2020-01-01", periods=40, unit="ns"), "6d"),
        (pd.date_range("2020-01-01", periods=40, freq="ns"), pd.Timedelta(6)),
        (pd.date_range("2020-01-31", periods=40, freq="ME"), "2q"),
        (pd.period_range("2020", periods=40, freq="W"), 6),
        (np.arange(40) / 4 - 3, 1.5),
    ],
)
def test_ages_are_measured_in_every_kind_of_order(order, halflife):
    data = panel((40,)).assign(t=order)
    in_rows = gr.rolling("y ~ x", data, halflife=6)
    close(gr.rolling("y ~ x", data, order="t", halflife=halflife).std_error, in_rows.std_error)


@pytest.mark.parametrize("shuffled", [False, True])
def test_chosen_ends_come_back_in_order_from_disk_and_from_dask(tmp_path, shuffled):
    dd = pytest.importorskip("dask.dataframe")
    data = panel([400] * 50)[["g", "t", "x", "y", "y2"]]
    data = (data if shuffled else data.sort_values("t")).set_axis(range(7, 20_007))
    data.to_parquet(tmp_path / "data.parquet", index=False)
    options = {"by": "g", "order": "t", "every": 200, "halflife": 30}
    fit = gr.rolling("y + y2 ~ x", data, **options)
    spilled = gr.rolling("y + y2 ~ x", tmp_path / "data.parquet", memory="1MB", **options)
    same_table(spilled.coefficients(), fit.coefficients())
    spread = gr.rolling("y + y2 ~ x", dd.from_pandas(data, 7), **options).test("x = 0").compute()
    same_table(spread.drop(columns="response"), fit.test("x = 0").drop(columns="response"))
    assert spread.index.equals(fit.metrics().index)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"every": "1mo"}, "`every` is a length of time, so it needs `order`"),
        ({"every": 1.5}, "counts rows"),
        ({"halflife": "3d"}, "`halflife` is a length of time, so it needs `order`"),
        ({"halflife": 0}, "more than 0"),
        ({"every": "monthly", "order": "x"}, "`every` must be.*The units are"),
        ({"every": "1mo", "order": "x"}, "`every` is a length of time.*plain numbers"),
        ({"halflife": "3d", "order": "x"}, "`halflife` is a length of time.*plain numbers"),
        ({"cov": "cluster"}, "no clustered errors"),
        ({"cov": "HAC"}, "needs `lags`"),
        ({"lags": 2}, "only with cov='HAC'"),
        ({"cov": "HAC", "lags": 1, "frequency": "x"}, "cannot take `frequency`"),
    ],
)
def test_mistakes_are_named(options, said):
    with refused(said):
        gr.rolling("y ~ x", D0, **options)
