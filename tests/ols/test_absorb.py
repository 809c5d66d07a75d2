"""Fixed effects without dummies."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import (
    COVARIANCES,
    NAN,
    Textbook,
    close,
    close_columns,
    each_covariance,
    groups_of,
    panel,
    refused,
    same_table,
    with_holes,
)


def dummies(effects):
    return "y ~ " + " + ".join(f"C({name})" for name in effects)


def check_against_dummies(data, effects, backend, **options):
    fit = gr.ols("y ~ x + z", data, by="g", absorb=effects, backend=backend, **options)
    coefficients, metrics = fit.coefficients(), fit.metrics()
    assert fit.terms == ["x", "z"]
    for at, rows in groups_of(data):
        book = Textbook(f"{dummies(effects)} + x + z", rows, **options)
        expected = {name: values[-2:] for name, values in book.coefficients().items()}
        close_columns(coefficients[coefficients.g == at], expected)
        within = 1 - book.rss / Textbook(dummies(effects), book.rows, options.get("weights")).rss
        expected = {"within_r_squared": within, "n_dropped": len(rows) - book.n}
        close_columns(metrics.loc[at], book.metrics() | expected)
    return fit


@each_covariance
@pytest.mark.parametrize("weights", [None, "w"])
def test_one_effect_equals_its_dummies(backend, weights, options):
    data = with_holes(panel([40, 55]), ["x", "y", "c", "w"], share=0.05)
    check_against_dummies(data, ["c"], backend, weights=weights, **options)


@pytest.mark.parametrize("cov", ["classical", "HC1", "cluster", "HAC"])
@pytest.mark.parametrize("effects", [["firm", "c"], ["c", "firm", "d"]])
def test_several_effects_equal_their_dummies(backend, effects, cov):
    data = with_holes(panel([50, 65]), ["x", "y", "c", "firm"], share=0.05)
    check_against_dummies(data, effects, backend, weights="w", **COVARIANCES[cov])


@pytest.mark.parametrize(
    "levels",
    [
        lambda t: (t % 6, t % 2 * 10 + t // 6 % 3),  # two separate markets
        lambda t: (t % 12, t % 3),  # nested
        lambda t: (t % 3, t % 12),
        lambda t: (t % 5, t % 5),
        lambda t: (t // 4, (t + 2) // 4),  # a long chain
        lambda t: (np.minimum(t, 9), t * 0),  # singletons, and one level
    ],
)
def test_degrees_of_freedom_are_exact_for_two_effects(backend, levels):
    data = panel([48, 90])
    data["a"], data["b"] = levels(data.t)
    check_against_dummies(data, ["a", "b"], backend)


def test_unusable_rows_join_nothing(backend):
    data = panel([48]).assign(a=lambda data: data.t % 2, b=lambda data: data.t % 4)
    data.loc[data.t == 0, ["b", "y"]] = 1, NAN
    data.loc[data.t == 2, ["a", "b", "w"]] = 7, 3, 0
    check_against_dummies(data, ["a", "b"], backend, weights="w")


def test_three_effects_never_overstate_the_residual_df(backend):
    data = panel([200]).assign(age=lambda data: data.t % 7, year=lambda data: data.t // 7 % 6)
    data["cohort"] = data.year - data.age
    fit = gr.ols("y ~ x + z", data, absorb=["age", "year", "cohort"], backend=backend)
    book = Textbook(f"{dummies(['age', 'year', 'cohort'])} + x + z", data)
    close(fit.estimate[0], book.estimate[-2:])
    assert book.df_resid - 1 <= fit.df_resid[0] <= book.df_resid


@pytest.mark.parametrize("effects", [["firm"], ["firm", "t"]])
@pytest.mark.parametrize("storage", [np.float64, np.float32])
def test_a_term_that_the_effects_explain_is_dropped(backend, effects, storage):
    data = panel([120, 90]).assign(t=lambda data: data.t % 9)
    data["size"] = (sum(np.sqrt(data[name] + 0.3) for name in effects) + 100).astype(storage)
    options = {"by": "g", "absorb": effects, "backend": backend}
    fit, without = gr.ols("y ~ size + x", data, **options), gr.ols("y ~ x", data, **options)
    close(fit.estimate[:, 0], NAN)
    close(fit.std_error[:, 1:], without.std_error)
    assert set(fit.status) == {"rank_deficient"}
    close(fit.predict().fitted, without.predict().fitted)


@pytest.mark.parametrize("effects", [["firm"], ["firm", "c"]])
def test_each_status_beside_a_healthy_group(backend, effects):
    good = panel([30])
    first = good.index == 0
    parts = {
        "ok": good,
        "non_finite": good.assign(x=good.x.mask(first, np.inf)),
        "too_few_rows": good.assign(y=NAN),
        "saturated": good.assign(firm=good.t),
        "exact_fit": good.assign(y=0.3 * good.x + np.sqrt(good.firm)),
    }
    data = pd.concat([part.assign(g=status) for status, part in parts.items()])
    options = {"absorb": effects, "backend": backend}
    fit = gr.ols("y ~ x", data, by="g", **options)
    assert list(fit.status) == list(fit.keys)
    close(fit.std_error[:, 0], [0, NAN, gr.ols("y ~ x", good, **options).std_error[0, 0], NAN, NAN])
    close(fit.n_obs, [30, 30, 30, 30, 0])
    close(fit.r_squared[[0, 1, 3, 4]], [1, NAN, 1, NAN])
    for table in (fit.predict(), fit.diagnostics()):
        assert set(table.g[table.fitted.isna()]) == {"non_finite", "too_few_rows"}
    assert gr.ols("y ~ x", good, min_obs=31, **options).status[0] == "too_few_rows"
    assert gr.ols("y ~ x", good, min_obs=30, **options).status[0] == "ok"


@pytest.mark.parametrize("column", ["x", "y", "w"])
@pytest.mark.parametrize("rows", [[0], [7], range(30)])
def test_infinite_values_are_never_taken_for_missing_ones(backend, column, rows):
    data = panel([30]).assign(w=1.0)
    data.loc[rows, column] = np.inf
    fit = gr.ols("y ~ x", data, absorb="firm", weights="w", backend=backend)
    assert (fit.status[0], fit.n_obs[0]) == ("non_finite", 30)


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_workflow_with_one_effect_equals_that_with_dummies(backend, weights):
    data, new = with_holes(panel([60, 45]), ["x"]), panel([12, 12], seed=4)
    options = {"by": "g", "weights": weights, "frequency": "f", "backend": backend}
    absorbed = gr.ols("y ~ x + d", data, absorb="c", **options)
    listed = gr.ols("y ~ c + x + d", data, **options)
    same_table(absorbed.diagnostics(), listed.diagnostics())
    same_table(absorbed.predict(new), listed.predict(new))
    same_table(absorbed.anova(), listed.anova().query("term != 'c'"))
    same_table(*(fit.test("x = 1, d[T.q] = 0") for fit in (absorbed, listed)))
    same_table(absorbed.metrics().drop(columns="within_r_squared"), listed.metrics())
    close(absorbed.vcov, listed.vcov[:, 3:, 3:])


def test_several_effects_give_fitted_values_but_no_leverage(backend):
    data, options = panel([60, 45]), {"by": "g", "backend": backend}
    absorbed = gr.ols("y ~ x", data, absorb=["c", "firm"], **options)
    expected = gr.ols("y ~ c + C(firm) + x", data, **options).diagnostics()
    diagnostics, predicted = absorbed.diagnostics(), absorbed.predict()
    same_table(diagnostics.loc[:, :"residual"], expected.loc[:, :"residual"])
    close(predicted.fitted, expected.fitted)
    close(diagnostics.loc[:, "hat":], NAN)
    close(predicted.loc[:, "se_fit":"pred_high"], NAN)


def test_prediction_needs_levels_that_the_group_connects(backend):
    data = panel([40, 40]).assign(a=lambda d: d.t % 2 + d.g, b=lambda d: d.t % 4)
    cases = [(0, 0, "ok"), (0, 1, "not_estimable"), (2, 0, "not_estimable")]
    cases += [(9, 0, "unseen_level"), (None, 0, "missing_input")]
    new = pd.DataFrame(cases, columns=["a", "b", "expected"]).assign(g=0, x=1.0)
    table = gr.ols("y ~ x", data, by="g", absorb=["a", "b"], backend=backend).predict(new)
    assert list(table.status) == list(new.expected)
    close(table.fitted[1:], NAN)


@pytest.mark.parametrize("effects", [["firm"], ["firm", "c"]])
def test_large_effects_and_odd_units_cost_few_digits(backend, effects):
    data = panel([80]).round(2)
    data["x"], data["y"] = data.x // 0.125, data.y // 0.125  # so that the sums below are exact
    moved = data.assign(x=data.x + 1e6 * data.firm + 1e12, y=data.y - 1e6 * data.firm**2)
    parts = [data, moved, data.assign(x=data.x * 1e-200, y=data.y * 1e-200)]
    stacked = pd.concat([part.assign(g=at) for at, part in enumerate(parts)])
    fit = gr.ols("y ~ x", stacked, by="g", absorb=effects, backend=backend)
    close(fit.estimate, fit.estimate[0, 0], rtol=1e-8)
    close(fit.std_error, fit.std_error[0, 0], rtol=1e-8)


def test_more_levels_than_a_formula_could_hold():
    data = panel([30_000]).assign(firm=lambda data: (data.t // 3).astype(str))
    within = data[["x", "y"]] - data.groupby("firm")[["x", "y"]].transform("mean")
    fit = gr.ols("y ~ x", data, absorb="firm")
    close(fit.estimate[0, 0], within.x @ within.y / (within.x @ within.x))
    assert fit.df_resid[0] == 30_000 - 10_000 - 1


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"absorb": ["c", "d"], "cov": "HC3"}, "leverages"),
        ("y ~ x", {"absorb": "frim"}, "Did you mean 'firm'"),
        ("y ~ 1", {"absorb": "c"}, "needs a term"),
    ],
)
def test_mistakes(formula, options, message):
    with refused(message):
        gr.ols(formula, panel(), **options)


def test_a_response_that_the_effects_explain_has_no_within_r_squared(backend):
    data = panel()
    data["y"] = data.c.map({"a": 0.1, "b": 7.3, "c": -2.9})
    metrics = gr.ols("y ~ x", data, by="g", absorb="c", backend=backend).metrics()
    close(metrics.r_squared, [1.0] * len(metrics))
    assert metrics.within_r_squared.isna().all()
