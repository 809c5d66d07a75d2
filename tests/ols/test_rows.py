"""Predictions and diagnostics."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import (
    D0,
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


@each_covariance
def test_predictions_follow_the_textbook(backend, options):
    data, new = panel(), panel([9, 1, 4, 6], seed=5).drop(columns=["y", "firm", "t"])
    formula = "y ~ log(v) + c"
    fit = gr.ols(formula, data, by="g", weights="w", backend=backend, **options)
    weighted = fit.predict(new, level=0.8)
    with pytest.warns(UserWarning, match="no 'w', so their prediction intervals are missing"):
        unweighted = fit.predict(new.drop(columns="w"))
    for at, rows in groups_of(data):
        book, wanted = Textbook(formula, rows, "w", **options), new[new.g == at]
        close_columns(weighted.loc[wanted.index], book.predict(wanted, wanted.w, level=0.8))
        close_columns(unweighted.loc[wanted.index], book.predict(wanted, NAN))
    assert set(weighted.status) == {"ok"}


@pytest.mark.filterwarnings("error::UserWarning")
def test_only_prediction_intervals_need_the_new_rows_weights():
    data = panel().assign(share=lambda d: d.v / 10)
    new = data.drop(columns="w")
    gr.glm("share ~ x", data, weights="w", family="binomial").predict(new)
    gr.penalized("y ~ x", data, weights="w", penalty=0.1).predict(new)
    assert gr.ols("y ~ x", data, frequency="f").predict({"x": [1]}).pred_low.notna().all()
    with pytest.warns(UserWarning, match="prediction intervals are missing"):
        assert gr.glm("y ~ x", data, weights="w").predict(new).pred_high.isna().all()


@pytest.mark.parametrize(("terms", "weights"), [("x + z", None), ("c + x", "w"), ("0 + x", "w")])
def test_diagnostics_follow_the_textbook(backend, terms, weights):
    data = with_holes(panel([31, 24, 4200]), ["x", "y", "w"])
    data.loc[::11, "w"] = 0
    table = gr.ols(f"y ~ {terms}", data, by="g", weights=weights, backend=backend).diagnostics()
    for _, rows in groups_of(data):
        book = Textbook(f"y ~ {terms}", rows, weights)
        close_columns(table.loc[book.rows.index], book.diagnostics())
        close(table.loc[rows.index.difference(book.rows.index), "fitted":], NAN)


def test_influence_is_what_leaving_the_row_out_shows(backend):
    data = panel([12])
    table = gr.ols("y ~ x + z", data, backend=backend).diagnostics()
    whole = Textbook("y ~ x + z", data)
    for row in data.index:
        rest = Textbook("y ~ x + z", data.drop(index=row))
        there = rest.predict(data.loc[[row]])
        surprise = (data.y[row] - there["fitted"][0]) / np.hypot(there["se_fit"][0], rest.sigma)
        moved = ((whole.x @ (whole.b - rest.b)) ** 2).sum() / 3 / whole.sigma**2
        close_columns(table.loc[row], {"rstudent": surprise, "cooks_distance": moved})


def test_rows_keep_their_order_and_index(backend):
    x, y = [1, 1, 2, 2, 9, 3, 3, 4, 4], [1, 10, 3, 30, NAN, 20, 2, 4, 40]
    data = pd.DataFrame({"g": list("babababba")[:4] + list("babba"), "x": x, "y": y})
    data.index = pd.Index(list("zzyyxwwvv"), name="label")
    fit = gr.ols("y ~ x", data, by="g", backend=backend)
    close(fit.diagnostics().residual, [-0.3, -3, 0.9, 9, NAN, -9, -0.9, 0.3, 3])
    close(fit.predict().fitted, [1.3, 13, 2.1, 21, 7.7, 29, 2.9, 3.7, 37])
    for table in (fit.diagnostics(), fit.predict()):
        pd.testing.assert_series_equal(table.g, data.g)


def test_groups_in_runs_but_not_in_key_order(backend):
    data = panel().sort_values("g", key=lambda g: g.map({0: 2, 1: 0, 2: 3, 3: 1}))
    runs, ordered = (
        gr.ols("y ~ x", d, by="g", backend=backend) for d in (data, data.sort_values("g"))
    )
    same_table(runs.coefficients(), ordered.coefficients())
    same_table(runs.diagnostics(), ordered.diagnostics().loc[data.index])
    same_table(ordered.predict(data), ordered.predict().loc[data.index])


def test_predicting_four_points(backend):
    table = gr.ols("y ~ x", D0, backend=backend).predict({"x": [5, None]})
    close_columns(table, {"fitted": [4.5, NAN], "se_fit": [1.35**0.5, NAN]})
    assert list(table.status) == ["ok", "missing_input"]


def test_each_reason_that_a_row_cannot_be_predicted(backend):
    data = panel()
    data["promo"] = (data.t % 4 == 0) & (data.g != 1)
    data = data[(data.g != 2) | (data.c != "b")]
    data.loc[data.g == 3, "y"] = NAN
    cases = [
        (0, "b", 1, "ok"),
        (9, "b", 1, "unseen_group"),
        (None, "b", 1, "unseen_group"),
        (0, "new", 1, "unseen_level"),
        (0, None, 1, "missing_input"),
        (0, "b", None, "missing_input"),
        (1, "b", 0, "ok"),
        (1, "b", 1, "not_estimable"),
        (2, "b", 1, "not_estimable"),
        (2, "c", 1, "ok"),
        (3, "a", 0, "not_estimable"),
        (0, "a", np.inf, "not_estimable"),
    ]
    new = pd.DataFrame(cases, columns=["g", "c", "promo", "expected"])
    table = gr.ols("y ~ c + promo", data, by="g", backend=backend).predict(new)
    assert list(table.status) == list(new.expected)
    numbers = table.loc[:, "fitted":"pred_high"]
    assert numbers[new.expected == "ok"].notna().all(axis=None)
    close(numbers[new.expected != "ok"], NAN)


def test_collinear_terms_predict_only_along_their_line(backend):
    data = panel([40]).assign(z=lambda data: 0.1 * data.x + 7)
    x = np.array([2, 1e6, -3e9, 2])
    new = pd.DataFrame({"x": x, "z": 0.1 * x + 7 + [0, 0, 0, 1e-6]})
    table = gr.ols("y ~ x + z", data, backend=backend).predict(new)
    assert list(table.status) == ["ok", "ok", "ok", "not_estimable"]
    close_columns(table[:3], Textbook("y ~ x", data).predict(new[:3]))


def test_center_and_scale_use_the_fitted_groups_moments(backend):
    data, new = panel(), panel([3, 1, 2, 2], seed=5)
    scaled = gr.ols("y ~ scale(x) + center(z)", data, by="g", backend=backend)
    same_table(scaled.predict(new), gr.ols("y ~ x + z", data, by="g", backend=backend).predict(new))


def test_a_leverage_of_one_spoils_only_its_own_row(backend):
    data = panel([20]).assign(z=lambda data: data.index == 5)
    table = gr.ols("y ~ x + z", data, backend=backend).diagnostics()
    expected = {"fitted": data.y[5], "residual": 0, "hat": 1}
    close_columns(table.loc[5], expected | dict.fromkeys(table.columns[3:], NAN))
    rest = Textbook("y ~ x", data.drop(index=5)).diagnostics()
    close_columns(table.drop(index=5), rest | {"cooks_distance": rest["cooks_distance"] * 2 / 3})


def test_a_counted_row_is_diagnosed_like_one_of_its_repeats(backend):
    data = panel()
    counted = gr.ols("y ~ x", data, by="g", frequency="f", backend=backend).diagnostics()
    repeats = data.index.repeat(data.f)
    repeated = gr.ols("y ~ x", data.loc[repeats], by="g", backend=backend).diagnostics()
    same_table(counted.loc[repeats], repeated)


def test_an_intercept_alone_predicts_from_the_keys(backend):
    data = panel()
    table = gr.ols("y ~ 1", data, by="g", backend=backend).predict({"g": [3, 0, 3]})
    close(table.fitted, data.groupby("g").y.mean()[[3, 0, 3]])


def test_no_new_rows(backend):
    data = panel()
    fit = gr.ols("y ~ x + c", data, by="g", backend=backend)
    table = fit.predict(data[:0])
    assert (len(table), list(table.columns)) == (0, list(fit.predict().columns))


@pytest.mark.parametrize("kind", ["int8", "uint64", "float64", "Int64", "category", "object"])
def test_new_keys_and_levels_may_be_stored_differently(kind):
    data = panel()
    fit = gr.ols("y ~ x + C(firm)", data, by="g")
    close(fit.predict(data.astype({"g": kind, "firm": kind})).fitted, fit.predict().fitted)


def test_a_fractional_key_is_not_rounded_to_a_known_one():
    table = gr.ols("y ~ x", panel(), by="g").predict({"g": [1.0, 1.5], "x": [0, 0]})
    assert list(table.status) == ["ok", "unseen_group"]


def test_a_missing_key_predicts_from_its_own_group():
    data = panel().assign(g=lambda data: data.c.mask(data.c == "b"))
    fit = gr.ols("y ~ x", data, by=["g", "d"])
    table = fit.predict({"g": [None], "d": ["q"], "x": [0]})
    close(table.fitted, fit.estimate[-1:, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: new.drop(columns="x"), "no column 'x'"),
        (lambda new: new.rename(columns={"g": "G"}), "no column 'g'"),
        (lambda new: new.astype({"g": str}), "'g' holds"),
        (lambda new: new.astype({"x": str}), "'x' holds text"),
        (lambda new: {"g": 0, "x": 5}, "value for each row"),
        (lambda new: new.assign(w=-1), "'w' cannot be negative"),
    ],
)
def test_mistakes_in_new_rows(change, message):
    fit = gr.ols("y ~ x", panel(), by="g", weights="w")
    with refused(message):
        fit.predict(change(panel()))
