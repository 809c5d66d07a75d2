import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_regress as gr
from tests.report.drawn import band, line, points, words
from tests.report.test_page import Page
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
    assert len(page.pictures) == 2 * 3 + 3 * 3


def test_a_penalized_fit_shows_no_inference(shops, tmp_path):
    fit = gr.penalized("y ~ x + z", shops, by="shop", penalty=1.5)
    assert "Lasso" in fit.summary()
    assert row(fit.summary(), "z")[-1] == "0%"
    assert row(fit.summary("a"), "term") == ["estimate"]
    assert np.polyfit(*line(fit.plot(key="a")), 1)[0] == pytest.approx(fit.estimate[0, 1])
    with pytest.raises(gr.RegressError, match="no p-values"):
        fit.plot("volcano")
    residual = (shops.y - fit.estimate[0, 0] - fit.estimate[0, 1] * shops.x)[::3]
    assert points(fit.plot("qq", key="a"))[1] == pytest.approx(np.sort(stats.zscore(residual)))
    page = Page(fit.report(tmp_path / "report.html"))
    assert "p_value" not in page.text
    assert len(page.pictures) == 3 * 2 + 3 * 3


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
    with pytest.raises(gr.RegressError, match="no meaning for a rolling fit"):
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
    assert "too_few_rows 33" in page.text
    assert sum("day" in texts for texts in page.pictures) == 3  # once for each shop
    assert "No window has" in words(gr.rolling("y ~ x", days, window=99).plot())
