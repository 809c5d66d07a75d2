"""Every rolling window is the least-squares fit of its own rows."""

import datetime

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import D0, NAN, close, panel, refused, same_table, with_holes


def stacked_windows(data, window=None, span=None):
    """Each row's window as a group of its own, keyed by that row's position."""
    g, t = data.g.to_numpy(), data.t.to_numpy()
    inside = (g[:, None] == g) & (t <= t[:, None])
    if span is not None:
        inside &= t > t[:, None] - span
    if window is not None:
        place = inside.sum(axis=1)
        inside &= place > place[:, None] - window
    ends, members = np.nonzero(inside)
    return data.iloc[members].assign(end=ends)


def check(formula, data, backend, window=None, span=None, min_obs=1, memory=None, **options):
    options |= {"min_obs": min_obs, "backend": backend}
    fit = gr.rolling(
        formula, data, by="g", order="t", window=window, span=span, memory=memory, **options
    )
    options |= {"order": "t"} if "lags" in options else {}
    truth = gr.ols(
        formula, stacked_windows(data, window, span), by="end", **options | {"backend": "cpu"}
    )
    assert fit.status.tolist() == truth.status.tolist()
    sound = truth.df_resid != 1  # such a window can be all but exact
    for name in ("estimate", "std_error", "p_value", "r_squared", "sigma"):
        close(getattr(fit, name)[sound], getattr(truth, name)[sound], name=name)
    same_table(fit.metrics().iloc[sound, 2:], truth.metrics().iloc[sound, 1:], rtol=1e-8)
    return fit, truth


@pytest.mark.parametrize("window", [1, 2, 7, 128, 129, 300, 10**9, None])
def test_row_windows(backend, window):
    data = with_holes(panel((1, 2, 130, 700, 45)), ["x", "y"])
    check("y ~ x + z", data, backend, window)


@pytest.mark.parametrize("span", [0.5, 3, 41, 700])
def test_spans_with_gaps_and_ties(backend, span):
    data, rng = panel((3, 500, 260)), np.random.default_rng(0)
    data["t"] = rng.integers(0, 300, len(data)) + 500 * (rng.random(len(data)) < 0.3)
    fit, truth = check("y ~ x + z", data, backend, span=span, weights="w", frequency="f")
    rows = fit.diagnostics()
    close(rows.fitted, truth.predict(data.assign(end=data.index)).fitted, rtol=1e-7)
    close(rows.residual, data.y - rows.fitted)
    earlier = (data.g.to_numpy()[:, None] == data.g.to_numpy()) & (
        data.t.to_numpy() < data.t.to_numpy()[:, None]
    )
    before = np.where(earlier.any(1), np.where(earlier, data.t, -1).argmax(1), -1)
    close(rows.forecast, truth.predict(data.assign(end=before)).fitted, rtol=1e-7)


@pytest.mark.parametrize("span", [None, 1, 3, 150])
@pytest.mark.parametrize("formula", ["y ~ x + c", "y ~ 0 + c + x", "y + y2 ~ 0 + x + I(z - v)"])
def test_times_that_many_rows_share(backend, formula, span):
    """Crowded and sparse stretches in turn, each of which forecasts the next."""
    counts = [[700, 1, 650, 3], [1] * 140 + [5000] + [1] * 170 + [40] * 30, [2] * 9, [600]]
    data = with_holes(panel([sum(each) for each in counts]), ["x", "y"]).sort_values("g")
    data["t"] = np.concatenate([np.repeat(np.arange(len(each)), each) for each in counts])
    data = data[(data.c != "a") | (data.t != 2)].sample(frac=1, random_state=0)
    options = {"weights": "w", "frequency": "f", "min_obs": 12}
    fit = gr.rolling(formula, data, by="g", order="t", span=span, backend=backend, **options)
    ends = data.groupby(["g", "t"]).ngroup()
    windows = pd.concat(
        data[(data.g == g) & data.t.between(t - (span or 999) + 1, t)].assign(end=at)
        for at, (g, t) in enumerate(sorted({*zip(data.g, data.t, strict=True)}))
    )
    truth = gr.ols(formula, windows, by="end", backend="cpu", **options)
    k = len(truth.status) // (ends.max() + 1)
    own = (ends.to_numpy()[:, None] * k + np.arange(k)).ravel()
    assert fit.status.tolist() == truth.status[own].tolist()
    for name in ("estimate", "std_error", "r_squared", "sigma", "n_obs"):
        close(getattr(fit, name), getattr(truth, name)[own], rtol=1e-8, name=name)
    tested = f"{fit.terms[0]} + x = 0"
    close(fit.test(tested).std_error, truth.test(tested).std_error[own], rtol=1e-8)
    rows, before = fit.diagnostics(), (ends - 1).where(data.t > 0, -1)
    close(rows.forecast, truth.predict(data.assign(end=before)).fitted, rtol=1e-7)
    fitted = truth.predict(data.assign(end=ends)).fitted.where(rows.residual.notna().to_numpy())
    close(rows.fitted, fitted, rtol=1e-7)
    assert rows.residual.notna().mean() > 0.5


@pytest.mark.parametrize("formula", ["y ~ c + x", "y ~ 0 + c + x", "y ~ 0 + x", "y + y2 ~ d * x"])
def test_categories_come_and_go_as_in_ols(backend, formula):
    data = with_holes(panel((200, 30)), ["c", "y"]).assign(
        x=lambda d: d.x.where(d.t % 50 > 15, 2.0)
    )
    data = data[(data.c != "a") | (data.t % 40 < 20)].reset_index(drop=True)
    fit = gr.rolling(formula, data, by="g", order="t", window=12, min_obs=3, backend=backend)
    truth = gr.ols(formula, stacked_windows(data, 12), by="end", min_obs=3, backend="cpu")
    assert fit.status.tolist() == truth.status.tolist()
    close(fit.estimate, truth.estimate, rtol=1e-7, atol=1e-9)
    close(fit.r_squared, truth.r_squared, atol=1e-9)
    before = data.sort_values("t").assign(row=lambda d: d.index).groupby("g").row.shift()
    forecast = truth.predict(data.assign(end=before.fillna(-1).astype(int))).fitted
    close(fit.diagnostics().forecast, forecast, rtol=1e-7, atol=1e-9)


def test_offsets_spikes_and_infinities_stay_in_their_own_windows(backend):
    data = panel((400,)).sort_values("t", ignore_index=True)
    data["x"] += 1.7e9
    clean = gr.rolling("y ~ x + z", data, window=20, backend=backend)
    truth = gr.ols("y ~ x + z", stacked_windows(data, 20), by="end", min_obs=20, backend="cpu")
    close(clean.estimate, truth.estimate)
    data.loc[50, "y"], data.loc[140, "x"], data.loc[250, "z"] = 1e17, -1e250, np.inf
    fit = gr.rolling("y ~ x + z", data, window=20, backend=backend)
    touched = np.isin(data.t, [np.arange(at, at + 20) for at in (50, 140, 250)])
    np.testing.assert_array_equal(fit.estimate[~touched], clean.estimate[~touched])
    assert (fit.status == "non_finite").tolist() == data.t.between(250, 269).tolist()


def test_batches_change_no_bit(backend):
    data = panel((900, 40, 700))
    whole, parts = (
        gr.rolling("y ~ x", data, by="g", order="t", window=300, memory=memory, backend=backend)
        for memory in (None, "300kB")
    )
    np.testing.assert_array_equal(parts.estimate, whole.estimate)
    pd.testing.assert_frame_equal(parts.diagnostics(), whole.diagnostics(), check_exact=True)


def test_the_small_cases_beside_a_healthy_group(backend):
    def rolled(x, y, **options):
        data = pd.concat([pd.DataFrame(D0).assign(g=0), pd.DataFrame({"x": x, "y": y, "g": 1})])
        fit = gr.rolling("y ~ x", data, by="g", order="x", window=3, backend=backend, **options)
        close(fit.diagnostics().forecast[3:4], [3.0])
        return fit.estimate[4:], fit.status[4:].tolist()

    close(rolled(range(1, 6), [1, 3, 2, 4, 8], min_obs=2)[0][:, 1], [NAN, 2, 0.5, 0.5, 3])
    close(rolled(range(1, 7), [1e17, 2, 3, 4, 5, 6])[0][3:], [[0, 1]] * 3, atol=1e-14)
    assert rolled([1, 2], [1, 3])[1] == ["too_few_rows"] * 2


@pytest.mark.parametrize(
    ("order", "span"),
    [
        (np.arange(30) / 10, 0.4),
        (np.arange(30) + 2**60, 4),
        (pd.date_range("2024-02-20", periods=30).date, 4),
        (pd.date_range("2024-02-20", periods=30, freq="h", tz="UTC", unit="ns"), 4 / 24),
        (pd.date_range("2024-02-20", periods=30, freq="ms"), datetime.timedelta(milliseconds=4)),
    ],
)
def test_a_span_is_open_at_its_far_end_in_any_unit(order, span):
    data = panel((30,)).assign(t=order)
    fit = gr.rolling("y ~ x", data, order="t", span=span)
    assert fit.n_obs.tolist() == [1, 2, 3] + [4] * 27
    assert fit.status[:3].tolist() == ["too_few_rows", "too_few_rows", "ok"]
    pd.testing.assert_series_equal(fit.metrics().t, data.t)


@pytest.mark.parametrize("options", [{"window": 3}, {"span": 3}, {}])
def test_a_row_with_no_place_in_time_is_kept_and_in_no_window(backend, options):
    data = pd.DataFrame(
        {"t": [1, 2, NAN, 3, NAN, 4], "x": [1, 2, 9, 3, 8, 4], "y": [1, 3, 9, 2, 0, 4]}
    )
    fit = gr.rolling("y ~ x", data, order="t", backend=backend, **options)
    close(fit.estimate[:, 1], [NAN, NAN, NAN, 0.5, NAN, 0.5 if options else 0.8])
    close(fit.diagnostics().forecast, [NAN] * 5 + [3.0])
    assert fit.n_obs[[2, 4]].tolist() == [0, 0]


def test_tables_keep_the_inputs_order_and_index_and_outlive_it(tmp_path):
    data = panel().set_axis(range(500, 652))
    keys = data[["g", "t"]].copy()
    arrays = {name: data[name].to_numpy().copy() for name in ("g", "t", "x", "y")}
    fit, from_arrays = (
        gr.rolling("y ~ x", each, by="g", order="t", window=5) for each in (data, arrays)
    )
    arrays["t"][:], arrays["g"][:] = 0, 0
    for table in (fit.diagnostics(), fit.metrics(), fit.coefficients(wide=True)):
        pd.testing.assert_frame_equal(table.iloc[:, :2], keys)
    assert list(fit.diagnostics())[2:] == ["fitted", "residual", "forecast"]
    same_table(from_arrays.coefficients(), fit.coefficients())
    fit.save(tmp_path / "model")
    same_table(gr.load(tmp_path / "model").diagnostics(), fit.diagnostics())


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        (
            "y ~ x",
            {"window": 2, "order": "tied"},
            r"'tied' must be distinct, but row 0.* and row 3",
        ),
        ("y ~ x", {"window": 2, "span": 2, "order": "x"}, "not both"),
        ("y ~ x", {"span": 2}, "needs `order`"),
        ("y ~ x", {"span": datetime.timedelta(2), "order": "x"}, "holds plain numbers"),
        ("y ~ x", {"window": 0}, "`window` must be a whole number"),
        ("y ~ x", {"order": "text"}, "holds text"),
        ("y ~ scale(x)", {}, "would look ahead"),
    ],
)
def test_mistakes_are_named(formula, options, said):
    with refused(said):
        gr.rolling(formula, D0 | {"tied": [5, 2, 3, 5], "text": list("abcd")}, **options)


def test_what_windows_do_not_offer_is_refused():
    fit = gr.rolling("y ~ x", D0, window=3)
    for method in (fit.predict, fit.anova, lambda: fit.vcov):
        with refused("not offered for rolling models"):
            method()


@pytest.mark.parametrize(("start", "dtype"), [(1.7e15, np.float64), (5e6, np.float32)])
def test_large_whole_times_held_as_floats_keep_their_span(start, dtype):
    data = {"t": (start + np.arange(8)).astype(dtype), "y": np.arange(8.0)}
    assert gr.rolling("y ~ 1", data, order="t", span=5).n_obs.tolist() == [1, 2, 3, 4, 5, 5, 5, 5]


@pytest.mark.parametrize("formula", ["y ~ x + z + c", "y ~ 0 + c + x + z"])
def test_hypotheses_are_tested_as_in_ols_whatever_the_offset(backend, formula):
    data = with_holes(panel((90, 30)), ["y"]).assign(x=lambda d: d.x + 1e7)
    data["z"] = data.z.where(data.t < 60, 0.0)
    fit = gr.rolling(formula, data, by="g", order="t", window=15, min_obs=9, backend=backend)
    truth = gr.ols(formula, stacked_windows(data, 15), by="end", min_obs=9, backend="cpu")
    at_the_mean = [float(at == 0) + 1e7 * (term == "x") for at, term in enumerate(fit.terms)]
    for hypothesis in ("x = 0.5, z = -1", "x = 0"):
        same_table(fit.test(hypothesis).iloc[:, 2:], truth.test(hypothesis).iloc[:, 1:])
    close(fit.test([at_the_mean]).std_error, truth.test([at_the_mean]).std_error, rtol=1e-7)


def test_many_terms_are_tested_at_chosen_ends():
    data = panel((60,))
    assert gr.rolling("y ~ C(t % 13)", data, order="t", every=1).test("Intercept = 0").df.all()
    with refused("keeps no covariances.*`every`"):
        gr.rolling("y ~ C(t % 13)", data, order="t").test("Intercept = 0")


@pytest.mark.parametrize("options", [{}, {"cov": "HC0"}], ids=str)
def test_a_difference_that_is_only_rounding_is_dropped_in_its_own_windows(backend, options):
    data = panel((120, 40))
    data["before"] = 1e9 * data.v
    data["after"] = data.before + np.where(data.t.between(30, 70), 0.1, 1e8 * data.z)
    formula = "y + y2 ~ x + I(after - before)"
    fit = gr.rolling(formula, data, by="g", order="t", window=20, backend=backend, **options)
    truth = gr.ols(formula, stacked_windows(data, 20), by="end", min_obs=20, backend="cpu")
    assert fit.status.tolist() == truth.status.tolist()
    assert (fit.status == "rank_deficient").sum() == 2 * 22
    close(fit.estimate, truth.estimate, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"cov": "HC0"}], ids=str)
def test_a_named_baseline_that_is_absent_is_reported_as_in_ols(backend, options):
    data = panel((120,))
    data = data[(data.c != "b") | (data.t < 50)].reset_index(drop=True)
    formula = "y ~ x + I(2 * x):C(c, contr.treatment('b'))"
    fit = gr.rolling(formula, data, by="g", order="t", window=25, backend=backend, **options)
    truth = gr.ols(formula, stacked_windows(data, 25), by="end", min_obs=25, backend="cpu")
    assert fit.status.tolist() == truth.status.tolist() and "baseline_absent" in fit.status
