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


def as_fixest_counts(book, effects, cluster):
    """Rescale an oracle's clustered errors, for two terms, leaving out what fixest leaves out."""
    rows, n_before = book.rows, 0
    while len(rows) != n_before:
        n_before = len(rows)
        rows = rows[np.all([rows[name].duplicated(keep=False) for name in effects], axis=0)]
    crossing = [name for name in effects if rows.groupby(name)[cluster].nunique().max() > 1]
    columns = [np.ones(len(rows)), *(pd.get_dummies(rows[name], dtype=float) for name in crossing)]
    n, k = len(rows), 2 + np.linalg.matrix_rank(np.column_stack(columns))
    before = (book.df + 1) / book.df * (book.n - 1) / book.df_resid
    book.df = rows[cluster].nunique() - 1
    scale = (book.df + 1) / book.df * (n - 1) / (n - k) / before
    book.covariance, book.std_error = book.covariance * scale, book.std_error * np.sqrt(scale)


def check_against_dummies(data, effects, backend, **options):
    fit = gr.ols("y ~ x + z", data, by="g", absorb=effects, backend=backend, **options)
    coefficients, metrics = fit.coefficients(), fit.metrics()
    assert fit.terms == ["x", "z"]
    for at, rows in groups_of(data):
        book = Textbook(f"{dummies(effects)} + x + z", rows, **options)
        if "cluster" in options:
            as_fixest_counts(book, effects, options["cluster"])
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


@pytest.mark.parametrize(
    "levels",
    [
        lambda t: (t % 7, t // 7 % 6, t // 7 % 6 - t % 7),  # age, period and cohort
        lambda t: (t // 4, t % 4, t % 4 + t // 4 % 5),  # the same, with a level for each person
        lambda t: (t % 7, t // 7 % 6, t // 7 % 6 - t % 7 + (t == 613)),  # but for a single row
        lambda t: (t % 25, t // 5 % 25, t % 5 * 5 + t // 25 % 5),  # the pairs of three indices
        lambda t: (t % 9, t // 3 % 9, t % 3 * 3 + t // 9 % 3, t // 3 % 18),
        lambda t: (t % 3, t % 6, t % 12),
    ],
)
def test_degrees_of_freedom_are_exact_for_more_effects(backend, levels):
    data = with_holes(panel([200, 900, 150]), ["x"], share=0.02)
    effects = {f"e{at}": codes for at, codes in enumerate(levels(data.t))}
    check_against_dummies(data.assign(**effects), list(effects), backend)


def test_four_interacted_effects_on_a_grid(backend):
    d, o, t, p = np.indices((3, 3, 3, 2)).reshape(4, -1)
    effects = {"dt": d * 3 + t, "ot": o * 3 + t, "pt": p * 3 + t, "dop": d * 9 + o * 3 + p}
    fit = gr.ols("y ~ x", panel([54]).assign(**effects), absorb=list(effects), backend=backend)
    dummies = np.column_stack([pd.get_dummies(codes, dtype=float) for codes in effects.values()])
    assert fit.df_resid[0] == 54 - np.linalg.matrix_rank(dummies) - 1 == 23


@pytest.mark.parametrize("seed", range(4))
def test_the_rank_of_sparse_random_effects(backend, seed):
    data, rng = panel([40] * 12 + [400]), np.random.default_rng(seed)
    effects = {f"e{at}": rng.integers(0, 12 + data.g // 12 * 130) for at in range(3 + seed % 2)}
    data = data.assign(**effects, x=0.0)
    fit = gr.ols("y ~ x", data, by="g", absorb=list(effects), backend=backend)
    for at, rows in groups_of(data):
        dummies = np.column_stack([pd.get_dummies(rows[name], dtype=float) for name in effects])
        assert fit.rank[at] == np.linalg.matrix_rank(dummies)


@pytest.mark.parametrize("effects", [["a"], ["b"], ["a", "b"], ["b", "c", "a"]])
def test_clusters_count_neither_nested_effects_nor_lone_rows(backend, effects):
    data = panel([70, 90, 300]).assign(a=lambda d: d.t // 5, b=lambda d: d.t % 5)
    data["firm"] = data.a // 2
    data.loc[data.g == 1, "firm"] = data.t % 5  # here the other effect is the nested one
    # A chain that unravels a row at a time, in clusters of its own and across others.
    tail = data.t.between(50, 58)
    data.loc[tail, "a"], data.loc[tail, "b"] = 100 + data.t // 2, 100 + (data.t + 1) // 2
    data.loc[tail, "firm"] = data.t % 3 * 50
    options = {"cov": "cluster", "cluster": "firm", "weights": "w"}
    fit = check_against_dummies(with_holes(data, ["y"], share=0.03), effects, backend, **options)
    same_table(fit.test("x = 0")[["p_value"]], fit.coefficients().query("term == 'x'")[["p_value"]])


def test_a_repeated_row_is_not_alone_in_its_level(backend):
    data = panel([60, 80]).assign(
        a=lambda d: np.minimum(d.t, 30 + d.t % 4), firm=lambda d: d.t % 20
    )
    options = {"by": "g", "absorb": "a", "cov": "cluster", "cluster": "firm", "backend": backend}
    counted = gr.ols("y ~ x", data, frequency="f", **options)
    repeated = gr.ols("y ~ x", data.loc[data.index.repeat(data.f)], **options)
    same_table(counted.coefficients(), repeated.coefficients())


@pytest.mark.parametrize("effects", [["firm"], ["c", "firm"]])
@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize(("storage", "code"), [(np.float32, 9_999_999), (np.float64, -1e30)])
def test_a_row_alone_in_its_level_may_hold_anything(backend, effects, column, storage, code):
    data = panel([60]).eval("x = x / 100\ny = y / 100").astype({"x": storage, "y": storage})
    expected = gr.ols("y ~ x", data[1:], absorb=effects, backend=backend)
    data.loc[0, ["firm", column]] = 99, code
    for rows in (data, data[::-1]):
        fit = gr.ols("y ~ x", rows, absorb=effects, backend=backend)
        assert fit.status[0] == "ok"
        close(fit.estimate, expected.estimate)
        close(fit.std_error, expected.std_error)
        close(fit.predict().fitted[0], data.y[0], rtol=1e-6)


@pytest.mark.parametrize("column", ["x", "y"])
def test_the_first_row_does_not_set_what_counts_as_rounding(backend, column):
    data = panel([4000]).astype({"x": np.float32, "y": np.float32})
    data.loc[:1, ["firm", column]] = 99, 9_999_999
    fit = gr.ols("y ~ x", data, absorb="firm", backend=backend)
    assert fit.status[0] == "ok"
    close(fit.estimate, gr.ols("y ~ x", data[::-1], absorb="firm", backend=backend).estimate)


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
        ("y ~ x", {"absorb": "c:frim"}, "Did you mean 'firm'"),
        ("y ~ x", {"absorb": "c:"}, "joined by colons"),
        ("y ~ x", {"absorb": "c::d"}, "joined by colons"),
        ("y ~ x", {"absorb": "c:c"}, "twice"),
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
