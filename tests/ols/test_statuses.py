"""Awkward groups, each beside a healthy one whose result must not change."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import D0, D0_ESTIMATE, D0_STD_ERROR, NAN, close, close_columns, same_table

X, Y = D0["x"], D0["y"]
INFERENCE = ["statistic", "p_value"]


@pytest.fixture
def beside_healthy(backend):
    """Fit D0, with some columns replaced, between two healthy groups. Returns it fitted alone."""

    def fit(columns, formula="y ~ x", healthy=None, **options):
        awkward, good = pd.DataFrame(D0 | columns), pd.DataFrame(D0 | (healthy or {}))
        parts = [good, awkward, good]
        data = pd.concat([part.assign(g=at) for at, part in enumerate(parts)])
        batch = gr.ols(formula, data, by="g", backend=backend, **options)
        alone = [gr.ols(formula, part, backend=backend, **options) for part in parts]
        assert list(batch.status[[0, 2]]) == ["ok", "ok"]
        for method in ("coefficients", "metrics", "anova", "predict", "diagnostics"):
            expected = pd.concat([getattr(each, method)() for each in alone])
            same_table(getattr(batch, method)().drop(columns="g"), expected)
        return alone[1]

    return fit


def check_nothing_estimated(fit, status):
    assert fit.status[0] == status
    numbers = fit.coefficients().drop(columns=["term", "status"])
    measures = fit.metrics().loc[:, "r_squared":"bic"]
    for table in (numbers, measures, fit.diagnostics(), fit.predict().drop(columns="status")):
        close(table, NAN)
    close(fit.vcov, NAN)
    close(fit.anova().loc[:, "sum_sq":], NAN)
    close(fit.test("x = 0")[["f_statistic", "p_value", "estimate", "std_error"]], NAN)
    assert "ok" not in set(fit.predict().status)


@pytest.mark.parametrize("value", [0.0, 1.0, 5.0, 0.1, 1e300])
def test_a_constant_regressor_is_dropped(beside_healthy, value):
    fit = beside_healthy({"x": [value] * 4})
    close(fit.estimate, [[2.5, NAN]])
    close(fit.coefficients().loc[1, "estimate":"conf_high"], NAN)
    close_columns(fit.metrics(), {"rank": 1, "df_resid": 3, "r_squared": 0, "f_statistic": NAN})
    assert fit.status[0] == "rank_deficient"


@pytest.mark.parametrize("extra", [[2.0, 4, 6, 8], [7.0] * 4, [0.1 * x + 0.3 for x in X]])
def test_the_later_of_collinear_terms_is_dropped(beside_healthy, extra):
    fit = beside_healthy({"x2": extra}, "y ~ x + x2", healthy={"x2": [0.0, 0, 0, 1]})
    close(fit.estimate, [[*D0_ESTIMATE, NAN]])
    close(fit.std_error, [[*D0_STD_ERROR, NAN]])
    close(np.diag(fit.vcov[0]), np.square([*D0_STD_ERROR, NAN]))
    assert (fit.df_resid[0], fit.status[0]) == (2, "rank_deficient")


def test_a_term_after_a_dropped_one_keeps_its_estimate(beside_healthy):
    fit = beside_healthy({"k": [7.0] * 4}, "y ~ k + x", healthy={"k": [0.0, 0, 0, 1]})
    close(fit.estimate, [[0.5, NAN, 0.8]])


def test_only_a_column_of_zeros(beside_healthy):
    fit = beside_healthy({"x": [0.0] * 4}, "y ~ 0 + x")
    close_columns(fit.metrics(), {"rank": 0, "df_resid": 4, "sigma": 7.5**0.5, "r_squared": 0})
    close(fit.diagnostics().residual, Y)
    assert fit.status[0] == "rank_deficient"


@pytest.mark.parametrize("value", [0.0, 0.1, -3e15])
def test_a_constant_response(beside_healthy, value):
    fit = beside_healthy({"y": [value] * 4})
    close(fit.estimate, [[value, 0]], atol=0)
    close(fit.coefficients()[INFERENCE], NAN)
    close_columns(fit.metrics(), {"sigma": 0, "r_squared": NAN, "f_statistic": NAN}, atol=0)
    assert fit.status[0] == "exact_fit"


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3"])
def test_an_exact_fit_has_no_tests(beside_healthy, cov):
    fit = beside_healthy({"y": [0.1 * x + 0.7 for x in X]}, cov=cov)
    close(fit.estimate, [[0.7, 0.1]])
    close([*fit.std_error[0], *fit.sigma, *fit.vcov.ravel()], 0, atol=0)
    close(fit.coefficients()[INFERENCE], NAN)
    close_columns(fit.metrics(), {"r_squared": 1, "f_statistic": NAN, "f_p_value": NAN})
    close(fit.diagnostics().loc[:, "rstandard":"cooks_distance"], NAN)
    close(fit.diagnostics().loo_residual, 0)
    close(fit.anova()[["f_statistic", "p_value"]], NAN)
    close(fit.test("x = 1")[["f_statistic", "p_value"]], NAN)
    assert fit.status[0] == "exact_fit"


def test_a_tiny_but_real_residual_is_no_exact_fit(beside_healthy):
    fit = beside_healthy({"y": [x + y * 2.0**-33 for x, y in zip(X, Y, strict=True)]})
    close(fit.std_error[0], np.multiply(D0_STD_ERROR, 2.0**-33), atol=0)
    assert fit.status[0] == "ok"


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1"])
def test_saturated(beside_healthy, cov):
    fit = beside_healthy({"y": [1, 3, NAN, NAN]}, cov=cov)
    close(fit.estimate, [[-1, 2]])
    close(fit.coefficients().loc[:, "std_error":"conf_high"], NAN)
    close_columns(fit.metrics(), {"n_obs": 2, "n_dropped": 2, "df_resid": 0, "sigma": NAN})
    close_columns(fit.predict(), {"fitted": [1, 3, 5, 7], "se_fit": NAN, "pred_low": NAN})
    assert fit.status[0] == "saturated"


def test_fewer_rows_than_terms(beside_healthy):
    fit = beside_healthy({"x": [3.0], "y": [5.0]})
    close(fit.estimate, [[5, NAN]])
    assert fit.status[0] == "saturated"


def test_no_usable_row(beside_healthy):
    fit = beside_healthy({"y": [NAN] * 4})
    check_nothing_estimated(fit, "too_few_rows")
    close_columns(fit.metrics(), {"n_obs": 0, "n_dropped": 4})


def test_min_obs_counts_usable_rows(beside_healthy):
    fit = beside_healthy({"y": [1, 3, 2, NAN]}, min_obs=4)
    check_nothing_estimated(fit, "too_few_rows")
    close_columns(fit.metrics(), {"n_obs": 3, "n_dropped": 1})


def test_incomplete_rows_are_dropped(beside_healthy):
    fit = beside_healthy({"x": [10, *X, NAN], "y": [NAN, *Y, 10]})
    close([fit.estimate[0], fit.std_error[0]], [D0_ESTIMATE, D0_STD_ERROR])
    close_columns(fit.metrics(), {"n_obs": 4, "n_dropped": 2})


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize(
    "columns",
    [
        {"x": [*X, 5], "y": [*Y, np.inf]},
        {"x": [-np.inf, *X], "y": [5, *Y]},
        {"x": [np.inf] * 4},
        {"x": [np.inf], "y": [1.0]},
    ],
)
def test_an_infinite_value_fails_its_group(beside_healthy, columns, cov):
    fit = beside_healthy(columns, cov=cov, min_obs=2)
    check_nothing_estimated(fit, "non_finite")
    assert fit.n_obs[0] == len(columns["x"])


@pytest.mark.parametrize("term", ["log(x)", "I(1 / x)", "center(log(x))", "scale(log(x))"])
def test_a_computed_infinity_fails_its_group(beside_healthy, term):
    assert beside_healthy({"x": [0.0, 2, 3, 4]}, f"y ~ {term}").status[0] == "non_finite"


def test_infinity_times_zero_fails_its_group(beside_healthy):
    columns = {"x": [np.inf, 2, 3, 4], "k": [0.0, 1, 1, 1]}
    assert beside_healthy(columns, "y ~ x:k", healthy={"k": [1.0] * 4}).status[0] == "non_finite"


def test_the_log_of_a_negative_number_is_missing_as_in_r(beside_healthy):
    fit = beside_healthy({"x": [-1.0, 2, 3, 4]}, "y ~ log(x)")
    close_columns(fit.metrics(), {"n_obs": 3, "n_dropped": 1})


def test_an_infinite_weight_fails_its_group(beside_healthy):
    fit = beside_healthy({"w": [1, np.inf, 1, 1]}, healthy={"w": [1.0] * 4}, weights="w")
    assert fit.status[0] == "non_finite"


@pytest.mark.parametrize("option", ["weights", "frequency"])
@pytest.mark.parametrize("row", [(9, 99, 0), (9, 99, NAN), (np.inf, 99, 0), (np.inf, NAN, 1)])
def test_a_row_that_is_left_out_leaves_no_trace(beside_healthy, option, row):
    columns = {"x": [row[0], *X], "y": [row[1], *Y], "w": [row[2], 1, 1, 1, 1]}
    fit = beside_healthy(columns, healthy={"w": [1.0] * 4}, **{option: "w"})
    close([fit.estimate[0], fit.std_error[0]], [D0_ESTIMATE, D0_STD_ERROR])
    close_columns(fit.metrics(), {"n_obs": 4, "n_dropped": 1})


def test_all_weights_zero(beside_healthy):
    fit = beside_healthy({"w": [0.0] * 4}, healthy={"w": [1.0] * 4}, weights="w")
    check_nothing_estimated(fit, "too_few_rows")


def test_a_large_offset_costs_no_digits(beside_healthy):
    fit = beside_healthy({"x": [x + 1.7e9 for x in X]})
    close(fit.estimate, [[-1_359_999_999.5, 0.8]], rtol=1e-14, atol=0)
    close(fit.std_error[0, 1], D0_STD_ERROR[1], rtol=1e-14, atol=0)
    assert fit.status[0] == "ok"


def test_through_the_origin(beside_healthy):
    fit = beside_healthy({}, "y ~ 0 + x")
    close([fit.estimate[0, 0], fit.r_squared[0]], [29 / 30, 841 / 900])


def test_nothing_is_pooled(beside_healthy):
    fit = beside_healthy({"y": [10 * y for y in Y]})
    close(fit.std_error[0], np.multiply(D0_STD_ERROR, 10))


def test_a_dropped_term_outranks_an_exact_fit_and_both_rules_hold(beside_healthy):
    fit = beside_healthy({"x": [2.0] * 4, "y": [3.0] * 4})
    close([fit.estimate[0], fit.std_error[0], fit.p_value[0]], [[3, NAN], [0, NAN], [NAN, NAN]])
    assert fit.status[0] == "rank_deficient"
