"""A column of ones in `lstsq`'s X is the intercept."""

import numpy as np
import pytest

import gpu_regress as gr
from tests.helpers import NAN, close, same_fit, same_table


def sample(shape=(5, 30), n_terms=3):
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, size=(*shape, n_terms))
    return x, 100 + 0.2 * x[..., 0] + rng.normal(size=shape)


def check_like_an_intercept(fit, expected, ones):
    same_table(fit.metrics(), expected.metrics())
    anova = fit.anova()
    assert (anova[anova.term == ones].df == 0).all()
    same_table(*(t.drop(columns="term") for t in (anova[anova.term != ones], expected.anova())))


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize(("shape", "n_terms"), [((5, 30), 3), ((2, 9000), 3), ((2, 90), 16)])
def test_in_any_place(backend, shape, n_terms, place):
    x, y = sample(shape, n_terms)
    fit = gr.lstsq(np.insert(x, place, 1, axis=2), y, backend=backend)
    check_like_an_intercept(fit, gr.lstsq(x, y, intercept=True), f"x{place}")


def test_each_group_is_judged_alone_as_statsmodels_would(backend):
    sm = pytest.importorskip("statsmodels.api")
    x, y = sample((6, 30))
    x[0, :, 0] = x[1, :, 2] = x[2, 1:, 1] = x[3, :-1, 1] = 1
    x[4, :, 0] = np.where(np.arange(30) == 17, -1, 1)  # X'X cannot tell this from ones
    fit = gr.lstsq(x, y, backend=backend)
    for at, row in fit.metrics().iterrows():
        truth = sm.OLS(y[at], x[at]).fit()
        expected = [truth.rsquared, truth.rsquared_adj, truth.fvalue, truth.f_pvalue]
        close(row[["r_squared", "adj_r_squared", "f_statistic", "f_p_value"]], expected, atol=0)


@pytest.mark.parametrize("row", [0, 4500, 8999])
def test_one_other_value_in_a_long_group_is_enough(backend, row):
    x, y = sample((9000,))
    x[:, 0], x[row, 0] = 1, -1
    fit = gr.lstsq(x, y, backend=backend)
    close(fit.r_squared, 1 - ((y - x @ fit.estimate[0]) ** 2).sum() / (y @ y))


def test_only_usable_rows_count(backend):
    x, y = sample()
    weights = np.random.default_rng(1).uniform(0.1, 9, y.shape)
    ones = np.insert(x, 1, 1, axis=2)
    ones[:, :3, 1], y[:, 0], weights[:, 1], ones[:, 2, 0], x[:, 2, 0] = 0, NAN, 0, NAN, NAN
    y[3] = NAN
    options = {"weights": weights, "cov": "HC1"}
    fit = gr.lstsq(ones, y, backend=backend, **options)
    check_like_an_intercept(fit, gr.lstsq(x, y, intercept=True, **options), "x1")


def test_many_responses_and_a_constant_one(backend):
    x, y = sample((7, 30))
    x, y = x[0], np.column_stack([*y, np.full(30, 0.1)])
    fit = gr.lstsq(np.insert(x, 2, 1, axis=1), y, backend=backend)
    same_table(fit.metrics(), gr.lstsq(x, y, intercept=True).metrics())


def test_ones_that_earlier_dummies_explain_are_dropped_but_still_count(backend):
    x, y = sample((30,), 1)
    dummies = np.eye(2)[np.arange(30) % 2]
    fit = gr.lstsq(np.column_stack([dummies, x, np.ones(30)]), y, backend=backend)
    expected = gr.lstsq(np.column_stack([dummies, x]), y, intercept=True)
    check_like_an_intercept(fit, expected, "x3")


def test_it_outlives_the_input_and_is_saved(tmp_path):
    x, y = sample()
    ones = np.insert(x, 0, 1, axis=2)
    fit = gr.lstsq(ones, y)
    ones[:] = 5
    fit.save(tmp_path / "model")
    close(fit.r_squared, gr.lstsq(x, y, intercept=True).r_squared)
    same_fit(gr.load(tmp_path / "model"), fit)


def test_a_formula_without_an_intercept_stays_uncentred_as_in_r(backend):
    x, y = sample((30,), 1)
    fit = gr.ols("y ~ 0 + ones + x", {"ones": np.ones(30), "x": x[:, 0], "y": y}, backend=backend)
    close(fit.r_squared, 1 - (fit.diagnostics().residual ** 2).sum() / (y @ y))
