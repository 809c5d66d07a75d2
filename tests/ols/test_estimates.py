"""Estimates, inference and measures of fit, and the oracle that the other tests lean on."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import (
    D0,
    D0_ESTIMATE,
    D0_STD_ERROR,
    Textbook,
    check_against_textbook,
    close,
    close_columns,
    each_covariance,
    groups_of,
    panel,
    same_fit,
    same_table,
    with_holes,
)


@each_covariance
def test_the_oracle_agrees_with_statsmodels(options):
    smf = pytest.importorskip("statsmodels.formula.api")
    rows, cov = panel([60]).sort_values("t"), options.get("cov", "nonrobust")
    details = {"cluster": {"groups": rows.firm}, "HAC": {"maxlags": 3, "use_correction": True}}
    model = smf.wls("y ~ x + z", rows, weights=rows.w)
    theirs = model.fit(cov_type=cov, cov_kwds=details.get(cov), use_t=True)
    book = Textbook("y ~ x + z", rows, weights="w", **options)
    low, high = theirs.conf_int().to_numpy().T
    expected = {"estimate": theirs.params, "std_error": theirs.bse, "p_value": theirs.pvalues}
    close_columns(book.coefficients(), expected | {"conf_low": low, "conf_high": high})
    expected = {"r_squared": theirs.rsquared, "adj_r_squared": theirs.rsquared_adj}
    close_columns(book.metrics(), expected | {"log_likelihood": theirs.llf, "aic": theirs.aic + 2})
    test = theirs.f_test("x = 0, z = 0")
    close_columns(book.wald(np.eye(3)[1:]), {"f_statistic": test.fvalue, "p_value": test.pvalue})
    frame = theirs.get_prediction().summary_frame()
    predicted = book.predict(rows, rows.w.to_numpy())
    close(predicted["se_fit"], frame.mean_se)
    if cov != "cluster":  # where statsmodels predicts with other degrees of freedom than it tests
        close(predicted["pred_high"], frame.obs_ci_upper)


def test_four_points_by_hand(backend):
    fit = gr.ols("y ~ x", D0, backend=backend)
    close(fit.estimate, [D0_ESTIMATE])
    close(fit.std_error, [D0_STD_ERROR])
    close([fit.p_value[0, 1], fit.r_squared[0], fit.sigma[0] ** 2], [0.2, 0.64, 0.9])
    assert (fit.n_obs[0], fit.rank[0], fit.df_resid[0], fit.status[0]) == (4, 2, 2, "ok")
    close(fit.diagnostics().residual, [-0.3, 0.9, -0.9, 0.3])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["1", "x", "0 + x", "x + z", "0 + x + z", "0 + c", "c + x"])
def test_tables_follow_the_textbook(backend, terms, weights):
    data = with_holes(panel(), ["x", "y", "c", "w"])
    fit = check_against_textbook(f"y ~ {terms}", data, backend, weights=weights)
    assert set(fit.status) == {"ok"}


@pytest.mark.parametrize("n_regressors", [8, 17, 70])
def test_wide_designs(backend, n_regressors):
    data = panel([150, 97])
    names = [f"x{at}" for at in range(n_regressors)]
    data[names] = np.random.default_rng(0).normal(size=(len(data), n_regressors))
    check_against_textbook(f"y ~ {' + '.join(names)}", data, backend)


def test_every_group_size_near_a_block_or_tile_edge(backend):
    sizes = [*range(4, 20), 119, 120, 121, 241, 1023, 1025, 4095, 4096, 4097, 12_289]
    check_against_textbook("y ~ x + z", panel(sizes), backend)


def test_a_long_group_whose_tiles_differ(backend):
    """Whole tiles are missing, constant or without a level, though the group is not."""
    data = panel([20_000]).sort_values("t")
    data["y"] = data.y.mask((data.t < 5000) | data.t.between(9000, 14_000))
    data["z"] = data.z.where(data.t > 19_000, 3.0)
    data["c"] = np.array(["b", "c", "a"])[data.t // 8000]
    check_against_textbook("y ~ c + x + z", data, backend, weights="w")
    check_against_textbook("y ~ 0 + c + x + z", data, backend)


@pytest.mark.parametrize("weights", [None, "w"])
def test_frequencies_equal_repeated_rows(backend, weights):
    data = panel()
    data.loc[::7, "f"] = 0
    options = {"by": "g", "weights": weights, "backend": backend}
    counted = gr.ols("y ~ x + scale(z)", data, frequency="f", **options)
    repeated = gr.ols("y ~ x + scale(z)", data.loc[data.index.repeat(data.f)], **options)
    same_table(counted.coefficients(), repeated.coefficients())
    same_table(*(fit.metrics().drop(columns="n_dropped") for fit in (counted, repeated)))
    same_table(counted.anova(), repeated.anova())
    close(counted.metrics().n_dropped, (data.f == 0).groupby(data.g).sum())


def test_frequencies_count_towards_min_obs_and_past_32_bits(backend):
    data = D0 | {"f": [2**31] * 4}
    fit = gr.ols("y ~ x", data, frequency="f", min_obs=100, backend=backend)
    assert (fit.n_obs[0], fit.df_resid[0], fit.status[0]) == (2**33, 2**33 - 2, "ok")
    close(fit.std_error[0], np.multiply(D0_STD_ERROR, (2 / (2**33 - 2)) ** 0.5), atol=0)


def test_equal_weights_change_only_sigma(backend):
    data = panel().assign(w=4)
    plain, weighted = (
        gr.ols("y ~ x", data, by="g", weights=w, backend=backend) for w in (None, "w")
    )
    same_table(weighted.coefficients(), plain.coefficients())
    same_table(weighted.metrics(), plain.metrics().assign(sigma=2 * plain.sigma))


def test_confidence_level(backend):
    data = panel([30])
    table = gr.ols("y ~ x", data, backend=backend).coefficients(level=0.5)
    close_columns(table, Textbook("y ~ x", data).coefficients(level=0.5))


def test_arrays_and_tables_say_the_same(backend):
    data = panel()
    fit = gr.ols("y ~ x + z", data, by="g", backend=backend)
    long, wide, metrics = fit.coefficients(), fit.coefficients(wide=True), fit.metrics()
    for name in ("estimate", "std_error", "statistic", "p_value"):
        close(getattr(fit, name), long[name].to_numpy().reshape(4, 3))
    for name in ("n_obs", "rank", "df_resid", "r_squared", "sigma"):
        close(getattr(fit, name), metrics[name])
    close(wide[fit.terms], fit.estimate)
    close(wide[[f"{term}_se" for term in fit.terms]], fit.std_error)
    same_table(*(table[["g", "n_obs", "r_squared", "status"]] for table in (wide, metrics)))
    for at, rows in groups_of(data):
        close(fit.vcov[at], Textbook("y ~ x + z", rows).covariance)


def test_results_do_not_depend_on_later_changes_to_the_input(backend):
    data = {name: column.to_numpy().copy() for name, column in panel().sort_values("g").items()}
    options = {"by": "g", "cov": "HC1", "backend": backend}
    expected = gr.ols("y ~ x + I(x**2)", pd.DataFrame(data), **options)
    fit = gr.ols("y ~ x + I(x**2)", data, **options)
    for name in ("g", "x", "y"):
        data[name][:] = 7
    same_fit(fit, expected)
    for method in ("anova", "optimum", "fama_macbeth"):
        same_table(getattr(fit, method)(), getattr(expected, method)())
    close(fit.vcov, expected.vcov)
