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


def test_mistakes():
    with refused("needs `by`"):
        gr.ols("y ~ x", panel()).fama_macbeth()
    for lags in (-1, 1.5, 10**9):
        with refused("`lags`"):
            gr.ols("y ~ x", panel(), by="g").fama_macbeth(lags)
