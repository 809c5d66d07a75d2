"""Averages of estimates across groups."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_regress as gr
from tests.helpers import NAN, close, close_columns, panel, refused, same_table


def with_slopes(slopes):
    """A group for each slope; where it is missing, x is constant."""
    x, noise = np.array([1.0, 2, 3, 4]), np.array([1, -1, -1, 1])
    parts = [
        pd.DataFrame({"g": at, "x": x * (slope == slope), "y": np.nan_to_num(slope) * x + noise})
        for at, slope in enumerate(slopes)
    ]
    return pd.concat(parts)


def test_four_slopes(backend):
    fit = gr.ols("y ~ x", with_slopes([1, 2, 3, 4]), by="g", backend=backend)
    test = stats.ttest_1samp([1, 2, 3, 4], 0)
    expected = {"estimate": 2.5, "std_error": (5 / 12) ** 0.5, "statistic": test.statistic}
    expected |= {"p_value": test.pvalue, "n_groups": 4, "mean_r_squared": fit.r_squared.mean()}
    assert list(fit.fama_macbeth().columns) == ["term", *expected]
    close_columns(fit.fama_macbeth().loc[1], expected)


def test_a_dropped_term_is_left_out_of_its_own_mean_only(backend):
    table = gr.ols("y ~ x", with_slopes([2, NAN, 4]), by="g", backend=backend).fama_macbeth()
    close_columns(table, {"estimate": [0, 3], "n_groups": [3, 2]})


def test_groups_without_residual_df_are_left_out(backend):
    data = pd.concat([with_slopes([2, 4]), pd.DataFrame({"g": 2, "x": [0, 1], "y": [0, 99]})])
    table = gr.ols("y ~ x", data, by="g", backend=backend).fama_macbeth()
    close_columns(table, {"estimate": [0, 3], "n_groups": 2})


@pytest.mark.parametrize(("slopes", "mean"), [([2, NAN], 2), ([NAN, NAN], NAN)])
def test_too_few_groups_for_an_error(backend, slopes, mean):
    table = gr.ols("y ~ x", with_slopes(slopes), by="g", backend=backend).fama_macbeth(lags=1)
    close_columns(table.loc[1], {"estimate": mean, "std_error": NAN, "p_value": NAN})


@pytest.mark.parametrize("lags", [1, 3, 50])
def test_bartlett_weights_run_in_key_order(backend, lags):
    slopes = np.random.default_rng(0).normal(size=12).cumsum()
    data = with_slopes(slopes).sample(frac=1, random_state=0)
    table = gr.ols("y ~ x", data, by="g", backend=backend).fama_macbeth(lags)
    kernel = np.maximum(1 - np.abs(np.subtract.outer(range(12), range(12))) / (lags + 1), 0)
    deviation = slopes - slopes.mean()
    close(table.std_error[1], np.sqrt(deviation @ kernel @ deviation / 12 / 11))


def test_a_changed_baseline_leaves_out_the_terms_whose_meaning_it_changes(backend):
    data = panel().query("g != 0 or c != 'a'")
    fit = gr.ols("y ~ c * x + z + d", data, by="g", backend=backend)
    table = fit.fama_macbeth()
    unchanged = table.term.isin(["z", "d[T.q]"])
    close(table.n_groups, np.where(unchanged, 4, 3))
    means = np.where(unchanged, fit.estimate.mean(axis=0), fit.estimate[1:].mean(axis=0))
    close(table.estimate, means)


def test_each_response_has_its_own_average(backend):
    data = panel()
    both = gr.ols("y + y2 ~ x", data, by="g", backend=backend).fama_macbeth(lags=1)
    for name in ("y", "y2"):
        alone = gr.ols(f"{name} ~ x", data, by="g", backend=backend).fama_macbeth(lags=1)
        same_table(both[both.response == name].drop(columns="response"), alone)


@pytest.mark.parametrize("lags", [0, 2])
@pytest.mark.parametrize("by", [["region", "g"], ["g", "region"], ["d", "g", "region"]])
def test_each_value_of_the_other_keys_has_its_own_series(backend, by, lags):
    data = panel([60] * 7).assign(region=lambda data: data.c.mask(data.c == "b"))
    data = data.query("g != 3 or c != 'a'")
    data.loc[(data.g == 1) & (data.c == "c"), "x"] = 1.0
    table = gr.ols("y + y2 ~ x", data, by=by, backend=backend).fama_macbeth(lags, time="g")
    others = [key for key in by if key != "g"]
    expected = [
        gr.ols("y + y2 ~ x", rows, by="g").fama_macbeth(lags).assign(**rows.iloc[0][others])
        for _, rows in data.groupby(others, dropna=False)
    ]
    assert list(table.columns[: len(others) + 2]) == [*others, "response", "term"]
    same_table(table, pd.concat(expected)[table.columns].astype(table.dtypes))


def test_the_other_keys_keep_their_types():
    pl = pytest.importorskip("polars")
    data = panel([60] * 3).astype({"d": pd.CategoricalDtype(["q", "p"])})
    table = gr.ols("y ~ x", data, by=["g", "d"]).fama_macbeth(time="g")
    assert (list(table.d), table.d.dtype) == (list("qqpp"), data.d.dtype)
    table = gr.ols("y ~ x", pl.from_pandas(data), by=["g", "c"]).fama_macbeth(1, "g")
    assert table["c"].to_list() == list("aabbcc")


@pytest.mark.parametrize("lags", [0, 1])
@pytest.mark.parametrize(
    "periods", [[0, 1, 2, NAN], ["2001", "2002", "2003", None], pd.Categorical([1, 2, 3, None])]
)
def test_a_missing_period_is_left_out(backend, periods, lags):
    data = with_slopes([1, 2, 4, 99])
    fit = gr.ols("y ~ x", data.assign(g=pd.Series(periods)[data.g].array), by="g", backend=backend)
    expected = gr.ols("y ~ x", data[data.g < 3], by="g").fama_macbeth(lags)
    same_table(fit.fama_macbeth(lags), expected)


MONTH_ENDS = ["31jan2013", "28feb2013", "28mar2013", "30apr2013"]
DATES = pd.to_datetime(MONTH_ENDS, format="%d%b%Y")


def with_periods(periods):
    data = with_slopes([1, 2, 3, 4])
    return data.assign(g=pd.Series(periods)[data.g].array)


@pytest.mark.parametrize(
    "periods",
    [
        DATES,
        DATES.to_period("M"),
        DATES.to_period("W").astype(str),
        DATES.strftime("%Y-%m-%d"),
        DATES.strftime("%Y-%m"),
        DATES.strftime("%G-W%V"),
        ["2012Q4", "2013Q1", "2013Q2", "2013Q3"],
        ["2013-9-1", "2013-10-1", "2013-11-1", "2014-1-1"],
        ["2013-01-01T09:00+09:00", "2013-01-01T01:00Z", "2013-01-01T08:00+05:00", "2013-01-02"],
        pd.Categorical(MONTH_ENDS, MONTH_ENDS, ordered=True),
        pd.Categorical(DATES.astype(str), DATES.astype(str)[[2, 0, 3, 1]]),
        pd.Categorical([1, 2, 3, 4], [3, 1, 4, 2]),
        pd.cut([1, 3, 11, 21], [0, 2, 10, 20, 30]),
    ],
)
def test_periods_with_an_order_in_time(periods, tmp_path):
    fit = gr.ols("y ~ x", with_periods(periods), by="g")
    fit.save(tmp_path / "model")
    for each in (fit, gr.load(tmp_path / "model")):
        close(each.fama_macbeth(lags=1).std_error[1], (6.25 / 12) ** 0.5)


@pytest.mark.parametrize(
    "periods",
    [
        MONTH_ENDS,
        pd.Categorical(MONTH_ENDS),
        ["9", "10", "11", "12"],
        ["01022013", "02022013", "01032013", "02032013"],
        ["2013-01", "2013-02", "2013-03", "today"],
    ],
)
def test_lags_are_refused_for_periods_with_none(periods, tmp_path):
    data = with_periods(periods)
    data.to_parquet(tmp_path / "data.parquet")
    gr.ols("y ~ x", data, by="g").save(tmp_path / "model")
    fits = [gr.ols("y ~ x", source, by="g") for source in (data, tmp_path / "data.parquet")]
    for fit in (*fits, gr.load(tmp_path / "model")):
        close(fit.fama_macbeth().estimate[1], 2.5)
        with refused("order in time.*'g' holds text"):
            fit.fama_macbeth(lags=1)


def test_mistakes():
    with refused("keys 'g', 'c'.*`time`"):
        gr.ols("y ~ x", panel(), by=["g", "c"]).fama_macbeth()
    with refused("`time` must be one of the fit's keys, 'g', not 't'"):
        gr.ols("y ~ x", panel(), by="g").fama_macbeth(time="t")
    with refused("needs `by`"):
        gr.ols("y ~ x", panel()).fama_macbeth()
    for lags in (-1, 1.5, 10**9):
        with refused("`lags`"):
            gr.ols("y ~ x", panel(), by="g").fama_macbeth(lags)
