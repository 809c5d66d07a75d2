import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import gpu_regress as gr
from tests.report.drawn import band, labelled, line, points, words

smf = pytest.importorskip("statsmodels.formula.api")
pytestmark = [pytest.mark.usefixtures("pyplot"), pytest.mark.filterwarnings("error")]
SURFACE = "y ~ a + b + I(a**2) + I(b**2) + a:b"


@pytest.fixture
def shop_b(shops):
    return shops[shops.shop == "b"]


def test_the_scatter_has_the_rows_the_line_and_both_bands(shops, shop_b):
    figure = gr.ols("y ~ x + I(x**2)", shops, by="shop").plot(key="b", level=0.9)
    assert points(figure) == pytest.approx(shop_b[["x", "y"]].to_numpy().T)
    x, fitted = line(figure)
    truth = smf.ols("y ~ x + I(x**2)", shop_b).fit().get_prediction(pd.DataFrame({"x": x}))
    assert (x[0], x[-1]) == (shop_b.x.min(), shop_b.x.max())
    assert fitted == pytest.approx(truth.predicted_mean)
    assert band(figure, "90% confidence", x) == pytest.approx(truth.conf_int(alpha=0.1).T)
    assert band(figure, "90% prediction", x) == pytest.approx(truth.conf_int(True, 0.1).T)


@pytest.mark.parametrize(
    ("formula", "absorb"), [("y ~ x + z + kind", None), ("y ~ x + scale(z)", "kind")]
)
def test_with_other_variables_the_points_are_partial_residuals(formula, absorb, shops, shop_b):
    figure = gr.ols(formula, shops, by="shop", absorb=absorb).plot(key="b")
    truth = smf.ols("y ~ x + z + kind", shop_b).fit()
    slope, intercept = np.polyfit(*line(figure), 1)
    x, y = points(figure)
    assert slope == pytest.approx(truth.params["x"])
    assert y - (intercept + slope * x) == pytest.approx(truth.resid.to_numpy())
    assert "adjusted" in words(figure)


def test_the_band_follows_the_fits_covariance(shops):
    figure = gr.ols("y ~ x", shops, cov="cluster", cluster="kind").plot()
    clusters = {"groups": shops.kind.factorize()[0]}
    truth = smf.ols("y ~ x", shops).fit(cov_type="cluster", cov_kwds=clusters)
    x, fitted = line(figure)
    reach = truth.get_prediction(pd.DataFrame({"x": x})).se_mean * stats.t.ppf(0.975, 2)
    assert band(figure, "95% confidence", x)[1] == pytest.approx(fitted + reach)


def test_a_logged_column_is_drawn_logged(shops, shop_b):
    figure = gr.ols("log(w) ~ log(x)", shops, by="shop").plot(key="b")
    assert points(figure) == pytest.approx(np.log(shop_b[["x", "w"]].to_numpy().T))
    assert figure.axes[0].get_xlabel() == "log(x)"


def test_a_category_has_a_mark_for_each_level_in_its_order(shops):
    shops["kind"] = pd.Categorical(shops.kind, ["r", "p", "q"])
    figure = gr.ols("y ~ kind", shops).plot()
    assert [text.get_text() for text in figure.axes[0].get_xticklabels()] == ["r", "p", "q"]
    assert line(figure)[1] == pytest.approx(shops.groupby("kind", observed=True).y.mean().values)


def test_means_are_weighted_and_jitter_leaves_them_alone(shops):
    shops["x"] = shops.x.round()
    figure = gr.ols("y ~ x", shops, frequency="w").plot(jitter=True, means=True)
    expected = shops.loc[shops.index.repeat(shops.w)].groupby("x").y.mean()
    assert line(figure, "mean") == pytest.approx(np.array([expected.index, expected]))
    assert 0.1 < np.abs(points(figure)[0] - shops.x).max() < 0.5
    with pytest.raises(gr.RegressError, match="at most 50 values"):
        gr.ols("y ~ z", shops).plot(means=True)


def test_residuals_and_their_normal_quantiles(shops, shop_b):
    fit, truth = gr.ols("y ~ x", shops, by="shop"), smf.ols("y ~ x", shop_b).fit()
    found = points(fit.plot("residuals", key="b"))
    assert found == pytest.approx(np.array([truth.fittedvalues, truth.resid]))
    expected, residual = points(fit.plot("qq", key="b"))
    assert expected == pytest.approx(stats.norm.ppf((np.arange(20) + 0.5) / 20))
    assert residual == pytest.approx(np.sort(truth.get_influence().resid_studentized_internal))


def test_rows_that_the_fit_dropped_are_not_drawn(shops):
    shops.loc[0, "x"], shops.loc[1, "w"], shops.loc[2, "kind"] = np.nan, 0, None
    figure = gr.ols("y ~ x + kind", shops, weights="w").plot()
    assert points(figure)[0] == pytest.approx(shops.x[3:].to_numpy())


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "dict"])
def test_the_rows_of_a_missing_key_are_found_in_any_frame(library, shops):
    shops["shop"], shops["day"] = shops.shop.where(shops.shop != "b"), np.arange(60) % 2 * 1.0
    shops["day"] = shops.day.where(shops.day > 0)
    data = {"pandas": shops, "pyarrow": pa.table(shops), "dict": dict(shops)}.get(library)
    data = pytest.importorskip("polars").from_pandas(shops) if data is None else data
    figure = gr.ols("y ~ x + kind", data, by=["shop", "day"]).plot(key=(None, None))
    assert points(figure)[0] == pytest.approx(shops.x[4::6].to_numpy())


def test_each_response_has_its_own_rows_and_scale(shops):
    shops.loc[1, "y"] = np.nan
    fit, rows = gr.ols("scale(y) + scale(v) ~ center(x)", shops, by="shop"), shops[1::3]
    assert len(points(fit.plot(key="b"))[0]) == 19
    for figure in (fit.plot(key=("b", "scale(v)")), fit.plot(key="b", response="scale(v)")):
        assert points(figure) == pytest.approx(np.array([rows.x, stats.zscore(rows.v, ddof=1)]))


def test_arrays_stacked_or_with_many_responses():
    x, y = np.random.default_rng(0).normal(size=(2, 9, 7))
    stacked = gr.lstsq(np.stack([np.ones_like(x), x], 2), y)
    assert points(stacked.plot(key=4)) == pytest.approx(np.array([x[4], y[4]]))
    assert points(gr.lstsq(x[:, :1], y).plot(key=5)) == pytest.approx(np.array([x[:, 0], y[:, 5]]))


def test_a_huge_group_is_sampled_and_says_so():
    x = np.arange(100_000.0)
    figure = gr.ols("y ~ x", {"x": x, "y": np.sin(x)}).plot("residuals")
    assert 19_000 < len(points(figure)[0]) < 21_000
    assert "of 100,000 rows" in words(figure)


@pytest.mark.parametrize("kind", ["scatter", "residuals", "qq"])
def test_a_bad_group_is_drawn_with_its_status(kind, troubled):
    for status in set(troubled.keys) - {"ok"}:
        assert f"status: {status}" in words(troubled.plot(kind, key=status))


def test_columns_that_move_together_get_observed_against_fitted(shops):
    figure = gr.ols("y ~ x + z", shops.assign(z=2 * shops.x)).plot()
    assert points(figure)[0] == pytest.approx(smf.ols("y ~ x", shops).fit().fittedvalues.values)
    assert "cannot vary by itself" in words(figure)


def test_a_loaded_fit_asks_for_its_rows(countries, gapminder):
    loaded = pickle.loads(pickle.dumps(countries))
    with pytest.raises(gr.RegressError, match="`data`"):
        loaded.plot(key="Chad")
    found = points(loaded.plot(key="Chad", data=gapminder))
    assert found[1].tolist() == gapminder.lifeExp[gapminder.country == "Chad"].tolist()


def height(a, b, peak):
    return 9 - (a - peak) ** 2 - 2 * (b - 1) ** 2 + (a - peak) * (b - 1)


def surface_fit(peak):
    a, b = (each.ravel() for each in np.meshgrid(np.arange(5.0), np.arange(4.0)))
    return gr.ols(SURFACE, {"a": a, "b": b, "y": height(a, b, peak)})


def test_the_contours_are_those_of_the_surface_even_without_rows():
    figure = pickle.loads(pickle.dumps(surface_fit(3))).plot(x="b")
    assert labelled(figure, "maximum 9").get_xydata()[0] == pytest.approx([1, 3])
    contours = figure.axes[0].collections[0]
    for at, path in enumerate(contours.get_paths()):
        heights = height(*path.vertices.T[::-1], 3)
        assert (np.abs(heights - heights.clip(*contours.levels[at : at + 2])) < 0.01).all()


def test_an_optimum_outside_the_data_is_not_marked():
    figure = surface_fit(7).plot()
    assert "maximum is outside the data, at 7, 1" in words(figure)
    assert not figure.axes[0].lines
    assert len(points(figure)[0]) == 20


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_rows_are_picked_from_a_file_larger_than_memory(suffix, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / f"rows.{suffix}"
    data = pd.DataFrame(random.normal(size=(30_000, 2)), columns=["x", "y"])
    data["shop"], data["kind"] = random.integers(0, 300, 30_000), random.choice(["p", "q"], 30_000)
    getattr(data, f"to_{suffix}")(path, index=False)
    fit = gr.ols("y ~ x + kind", path, by="shop", memory="500kB")
    truth = smf.ols("y ~ x + kind", data[data.shop == 7]).fit()
    found = points(fit.plot("residuals", key=7))
    assert found == pytest.approx(np.array([truth.fittedvalues, truth.resid]))


def test_rows_are_picked_from_dask_partitions(shops, shop_b):
    frame = pytest.importorskip("dask.dataframe").from_pandas(shops, npartitions=4)
    figure = gr.ols("y ~ x + kind", frame, by="shop").plot("residuals", key="b")
    assert points(figure)[1] == pytest.approx(smf.ols("y ~ x + kind", shop_b).fit().resid.values)
