import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_regress as gr
from tests.report.drawn import band, line, points, words
from tests.report.reading import Page
from tests.report.test_text import numbers, row

sm = pytest.importorskip("statsmodels.api")
pytestmark = [pytest.mark.usefixtures("pyplot"), pytest.mark.filterwarnings("error")]


@pytest.fixture
def days(shops):
    """Out of time order."""
    return shops.assign(day=pd.date_range("2024-01-01", periods=60)).sample(frac=1, random_state=0)


def test_a_glm_is_drawn_on_the_scale_of_its_response(shops, tmp_path):
    shops["sold"] = (shops.y > 3.5) * 1
    fit, rows = gr.glm("sold ~ x", shops, by="shop", family="binomial"), shops[1::3]
    truth = sm.GLM(rows.sold, sm.add_constant(rows.x), sm.families.Binomial()).fit(tol=1e-13)
    figure = fit.plot(key="b")
    x, fitted = line(figure)
    expected = truth.get_prediction(sm.add_constant(x))
    assert points(figure)[1].tolist() == rows.sold.tolist()
    assert fitted == pytest.approx(expected.predicted_mean, rel=1e-5)
    assert band(figure, "95% confidence", x) == pytest.approx(expected.conf_int().T, rel=1e-3)
    standardised = truth.resid_deviance / np.sqrt(1 - truth.get_hat_matrix_diag())
    assert points(fit.plot("residuals", key="b"))[1] == pytest.approx(standardised.values, 1e-4)
    assert "Binomial GLM, logit link" in fit.summary()
    assert row(fit.summary("b"), "term")[2] == "z"
    page = Page(fit.report(tmp_path / "report.html"))
    assert f"deviance {truth.deviance:.4g}" in page.text
    row_of_x = page.row("groups", "b", "x")
    assert float(row_of_x["log-odds"]) == pytest.approx(truth.params.x, 1e-5)
    assert float(row_of_x["odds ratio"]) == pytest.approx(np.exp(truth.params.x), 1e-3)
    assert "log-odds" in fit.summary()
    assert [page.count_pictures(title) for title in ("Calibration", "Binned residuals")] == [3, 3]
    assert page.count_pictures("Normal Q-Q") == 0


def test_bins_have_the_means_of_their_rows():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.repeat([0, 1, 2, 5], 25), "w": random.integers(1, 4, 100)})
    data["y"] = random.random(100) < 0.2 + 0.1 * data.x
    fit = gr.glm("y ~ x", data, family="binomial", frequency="w")
    rows = data.assign(fitted=fit.predict().fitted).loc[data.index.repeat(data.w)]
    means = rows.groupby("x")[["fitted", "y"]].mean().sort_values("fitted")
    assert line(fit.plot("calibration"), "observed") == pytest.approx(means.values.T)
    assert points(fit.plot("binned"))[1] == pytest.approx((means.y - means.fitted).values)


def test_each_model_lists_its_own_measures(shops, tmp_path):
    shops["count"] = np.round(np.exp(shops.y / 2))
    for fit, heading, column in (
        (gr.iv("y ~ [x ~ v + z]", shops, by="shop"), "first-stage F", "first_stage_f"),
        (gr.glm("count ~ x", shops, by="shop", family="poisson"), "dispersion", "dispersion"),
        (gr.penalized("y ~ x", shops, by="shop", penalty="cv"), "penalty", "penalty"),
        (gr.robust("y ~ x", shops, by="shop"), "sigma", "sigma"),
    ):
        page = Page(pickle.loads(pickle.dumps(fit)).report(tmp_path / "report.html"))
        shown = float(page.row("groups", "b", "x")[heading])
        assert shown == pytest.approx(fit.metrics()[column][1], 1e-3)


def test_an_instrumented_term_comes_first(shops):
    assert words(gr.iv("y ~ z + [x ~ v]", shops, by="shop").plot()).startswith("x ")


def test_each_quantile_is_listed_and_drawn(shops, tmp_path):
    fit = gr.quantile("y ~ x", shops, by="shop", q=[0.25, 0.5, 0.75])
    page = Page(fit.report(tmp_path / "report.html"))
    shown = float(page.row("groups", "b", "q=0.75: x")["estimate"])
    assert shown == pytest.approx(fit.estimate[5, 1], 1e-5)
    assert page.count_pictures("By quantile") == 3


def test_a_basis_does_not_crowd_out_the_other_terms(days, tmp_path):
    days["t"] = days.groupby("shop").day.rank().astype(int)
    fit = gr.ols("diff(y) ~ ns(lag(x), df=3) + lag(z)", days, by="shop", order="t")
    assert words(fit.plot("caterpillar")).startswith("lag(z)")
    page = Page(fit.report(tmp_path / "report.html"))
    assert "compare their curves" in page.text
    assert page.count_pictures("Data and fit") == 3


def test_a_penalized_fit_shows_no_inference(shops, tmp_path):
    fit = gr.penalized("y ~ x + z", shops, by="shop", penalty=1.5)
    assert "Lasso" in fit.summary()
    assert row(fit.summary(), "z")[-1] == "0%"
    assert row(fit.summary("a"), "term") == ["estimate"]
    assert np.polyfit(*line(fit.plot(key="a")), 1)[0] == pytest.approx(fit.estimate[0, 1])
    with pytest.raises(gr.RegressError, match="not offered for penalized"):
        fit.plot("volcano")
    residual = (shops.y - fit.estimate[0, 0] - fit.estimate[0, 1] * shops.x)[::3]
    assert points(fit.plot("qq", key="a"))[1] == pytest.approx(np.sort(stats.zscore(residual)))
    page = Page(fit.report(tmp_path / "report.html"))
    assert list(page.row("groups", "a", "x")) == ["estimate", "n", "R-squared", "status"]


def test_a_rolling_coefficient_is_drawn_in_time_order(days):
    fit = gr.rolling("v + y ~ x", days, by="shop", order="day", window=12)
    rows = days[days.shop == "b"].sort_values("day")
    truth = [stats.linregress(rows.x[at : at + 12], rows.y[at : at + 12]) for at in range(9)]
    figure = fit.plot(key="b", response="y")
    time, slope = line(figure, "estimate")
    assert time.tolist() == (rows.day - pd.Timestamp(0)).dt.days.tolist()
    assert slope == pytest.approx([np.nan] * 11 + [each.slope for each in truth], nan_ok=True)
    expected = [stats.t.interval(0.95, 10, each.slope, each.stderr) for each in truth]
    assert band(figure, "95% interval", time[11:]) == pytest.approx(np.transpose(expected))
    with pytest.raises(gr.RegressError, match="not offered for rolling models"):
        fit.plot("qq", key="b")


def test_the_summary_of_a_rolling_group_is_its_last_window(days):
    fit = gr.rolling("y ~ x", days, by="shop", order="day", window=12)
    rows = days[days.shop == "b"].sort_values("day")
    for key, window in (("b", rows[-12:]), (("b", rows.day.iloc[11]), rows[:12])):
        truth = stats.linregress(window.x, window.y)
        found = numbers(row(fit.summary(key), "x")[:2])
        assert found == pytest.approx([truth.slope, truth.stderr], rel=1e-5)
    assert "60 windows by shop" in fit.summary()


def test_a_long_series_is_thinned_but_keeps_its_spike():
    x, y = np.random.default_rng(0).normal(size=(2, 50_000))
    y[31_415] = 1e4
    fit = gr.rolling("y ~ x", {"x": x, "y": y}, window=10)
    slope = line(fit.plot(), "estimate")[1]
    assert len(slope) <= 1_500
    assert np.nanmax(np.abs(slope)) == np.nanmax(np.abs(fit.estimate[:, 1]))


def test_the_report_of_a_rolling_fit_draws_time(days, tmp_path):
    fit = gr.rolling("y ~ 0 + x", days, by="shop", order="day", window=12)
    page = Page(fit.report(tmp_path / "report.html"))
    assert "33 warm-up windows" in page.text and "33 warm-up windows" in fit.summary()
    assert row(fit.summary(), "ok") == ["27", "100%"]
    assert "min_obs" not in page.text
    assert page.count_pictures("coefficient of x") == page.count_pictures("warm-up") == 3
    assert sum("day" in texts for texts in page.pictures) == 3  # once for each shop
    assert "No window has" in words(gr.rolling("y ~ x", days, window=99).plot())


def test_only_the_first_short_windows_are_warm_up(days):
    days.loc[[0, 30], "y"] = np.nan  # shop a's first row and its eleventh
    days = days[(days.shop != "c") | (days.index < 9)]  # shop c never has enough
    text = gr.rolling("y ~ x", days, by="shop", order="day", window=4).summary()
    assert f"{4 + 3} warm-up windows" in text
    assert row(text, "too_few_rows")[0] == str(4 + 3)


def test_many_series_are_listed_by_their_last_windows(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    data = pd.DataFrame({"g": np.arange(200) % 10, "t": np.arange(200) // 10, "x": x, "y": y})
    fit = gr.rolling("y ~ 0 + x", data[::-1], by="g", order="t", window=5)
    page, rows = Page(fit.report(tmp_path / "report.html")), data[data.g == 7][-5:]
    assert len(page.tables["groups"]) == 10
    shown = float(page.row("groups", "7, 19", "x")["estimate"])
    assert shown == pytest.approx(rows.x @ rows.y / (rows.x @ rows.x), 1e-5)
    assert "windows after warm-up 160 status ok 100%" in page.text
    assert page.count_pictures("across groups") == 1


def test_a_moderated_page_does_not_deny_the_tests_of_a_saturated_group(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 72))
    fit = gr.ols("y ~ x", {"g": np.arange(72) // 7, "x": x, "y": y}, by="g").moderated()
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "rest on the pooled variance" in page
    assert "no inference" not in page
