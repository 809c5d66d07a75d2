"""`anova`, `test` and adjusted p-values."""

import numpy as np
import pytest
from scipy import stats

import gpu_regress as gr
from tests.helpers import (
    NAN,
    Textbook,
    close,
    close_columns,
    each_covariance,
    groups_of,
    panel,
    refused,
    same_table,
)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("start", "terms"), [("1", ["x", "c", "x:c"]), ("0", ["c", "x"]), ("0", ["x", "c"])]
)
def test_anova_compares_nested_models(backend, start, terms, weights):
    data = panel()
    formulas = [" + ".join([f"y ~ {start}", *terms[:n]]) for n in range(len(terms) + 1)]
    table = gr.ols(formulas[-1], data, by="g", weights=weights, backend=backend).anova()
    for at, rows in groups_of(data):
        books = [Textbook(formula, rows, weights) for formula in formulas[1:]]
        full = books[-1]
        total = full.w @ (full.y - int(start) * np.average(full.y, weights=full.w)) ** 2
        sum_sq = -np.diff([total, *(book.rss for book in books), 0])
        df = np.diff([int(start), *(book.rank for book in books), full.n])
        f = [*(sum_sq / df / full.sigma**2)[:-1], NAN]
        expected = {"df": df, "sum_sq": sum_sq, "mean_sq": sum_sq / df, "f_statistic": f}
        close_columns(table[table.g == at], expected | {"p_value": stats.f.sf(f, df, df[-1])})
    assert list(table.term) == [*terms, "Residuals"] * 4


def test_anova_lists_a_dropped_term_with_no_degrees_of_freedom(backend):
    data = panel([30]).assign(z=lambda data: 2 * data.x)
    table = gr.ols("y ~ x + z + v", data, backend=backend).anova()
    close_columns(table.loc[1], {"df": 0, "sum_sq": 0, "f_statistic": NAN, "p_value": NAN})
    same_table(table.drop(index=1), gr.ols("y ~ x + v", data, backend=backend).anova())


def test_anova_of_a_mean_and_of_a_single_level(backend):
    data = panel([30]).assign(c="only")
    assert list(gr.ols("y ~ 1", data, backend=backend).anova().df) == [29]
    assert list(gr.ols("y ~ c + x", data, backend=backend).anova().df) == [0, 1, 28]


@each_covariance
def test_wald_tests_follow_the_textbook(backend, options):
    data = panel()
    fit = gr.ols("y ~ x + z", data, by="g", weights="w", backend=backend, **options)
    joint, single = fit.test("x = 1, Intercept + 2*z = x"), fit.test("x - z = 1", level=0.9)
    for at, rows in groups_of(data):
        book = Textbook("y ~ x + z", rows, "w", **options)
        close_columns(joint.loc[at], book.wald([[0, 1, 0], [1, -1, 2]], [1, 0]))
        contrast = np.array([0, 1, -1])
        gap, error = contrast @ book.b - 1, np.sqrt(contrast @ book.covariance @ contrast)
        low, high = stats.t.interval(0.9, book.df, gap, error)
        expected = {"estimate": gap, "std_error": error, "conf_low": low, "conf_high": high}
        close_columns(single.loc[at], book.wald(contrast, 1) | expected)
    assert list(joint.columns) == ["g", "f_statistic", "df", "df_resid", "p_value"]


def test_a_constraint_on_a_dropped_term_is_missing_only_there(backend):
    data = panel()
    data.loc[data.g == 1, "z"] = 0
    fit = gr.ols("y ~ x + z", data, by="g", backend=backend)
    for hypothesis in ("z = 0", "x = z", "x = 0, z = 0"):
        table = fit.test(hypothesis).drop(columns=["g", "df", "df_resid"])
        close(table.loc[1], NAN)
        assert table.drop(index=1).notna().all(axis=None)
    close(fit.test("x = 0").p_value, fit.p_value[:, 1])


def test_testing_every_slope_is_the_f_statistic_even_far_from_the_origin(backend):
    data = panel().assign(year=lambda data: data.t + 1990)
    fit = gr.ols("y ~ year + I(year**2) + I(year**3)", data, by="g", backend=backend)
    close(fit.test(np.eye(4)[1:]).f_statistic, fit.metrics().f_statistic, rtol=1e-7)


@pytest.fixture(scope="module")
def many_names():
    data = panel([80]).assign(**{"x2": lambda d: d.y2, "unit price": lambda d: d.w})
    formula = 'y ~ x + x2 + log(v) + I(x**2) + `unit price` + C(c, contr.treatment("b")) + x:d'
    return gr.ols(formula, data)


LEVEL = "C(c, contr.treatment('b'))[T.a]"


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x", [({"x": 1}, 0)]),
        ("x2 == -1e-3", [({"x2": 1}, -1e-3)]),
        ("1 = log( v )", [({"log(v)": -1}, -1)]),
        ("I(x^2) = I(x**2) / 2 + x", [({"I(x ** 2)": 0.5, "x": -1}, 0)]),
        ("3 * (x - x2) * 2 = .5", [({"x": 6, "x2": -6}, 0.5)]),
        ("`unit price` = unit price * 2", [({"unit price": -1}, 0)]),
        ("x = x2 = 0", [({"x": 1}, 0), ({"x2": 1}, 0)]),
        (["x = 1", "x:d[T.q] = 2"], [({"x": 1}, 1), ({"x:d[T.q]": 1}, 2)]),
        (f"{LEVEL} = 0, Intercept = 1", [({LEVEL: 1}, 0), ({"Intercept": 1}, 1)]),
    ],
)
def test_text_means_the_same_as_its_matrix(many_names, text, rows):
    matrix = [[row.get(term, 0) for term in many_names.terms] for row, _ in rows]
    same_table(many_names.test(text), many_names.test(matrix, value=[value for _, value in rows]))


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("x3 = 0", "no term 'x3'"),
        ("log(x) = 0", r"no term 'log\(x\)'.*log\(v\)"),
        ("x / x2 = 1, x / x2 = 2", "repeat or contradict"),
        ("x / x = 1", "must involve a term"),
        ("tan(x) = 1", r"no term 'tan\(x\)'"),
        ("x > 0", "`alternative`"),
        ("x / 0 = 1", "linear"),
        ("x =", "Cannot read"),
        ("", "Cannot read"),
        ("1 = 2", "must involve a term"),
        ("x = 0, 2 * x = 1", "repeat or contradict"),
        ("x = 1e999", "finite"),
        ([[1, 0]], "shape"),
        (None, "shape|text"),
        ({"x": 1}, "text such as"),
    ],
)
def test_bad_hypotheses(many_names, hypothesis, message):
    with refused(message):
        many_names.test(hypothesis)


def adjusted(p, method):
    rank = stats.rankdata(p, method="ordinal")
    if method == "holm":
        return np.minimum([max((p * (len(p) + 1 - rank))[rank <= r]) for r in rank], 1)
    return stats.false_discovery_control(p) if method == "bh" else np.minimum(p * len(p), 1)


@pytest.mark.parametrize("method", ["bh", "holm", "bonferroni"])
def test_adjustment_is_within_a_term_and_skips_missing_values(backend, method):
    data = panel([2, *[8] * 20, 1])
    data.loc[data.g % 5 == 0, "z"] = 1
    fit = gr.ols("y ~ x + z", data, by="g", backend=backend)
    tables = [rows for _, rows in fit.coefficients(adjust=method).groupby("term")]
    for table in (*tables, fit.test("x = 0, z = 0", adjust=method)):
        present = table.p_value.notna()
        close(table.p_adjusted[present], adjusted(table.p_value[present].to_numpy(), method))
        close(table.p_adjusted[~present], NAN)


def test_each_response_is_a_fit_to_adjust_for(backend):
    table = gr.ols("y + y2 ~ x", panel(), by="g", backend=backend).coefficients(adjust="bonferroni")
    close(table.p_adjusted, np.minimum(8 * table.p_value, 1))


def test_a_gradient_that_underflows_elsewhere_is_no_mistake():
    x = np.arange(9.0) * 1000
    fit = gr.ols("y ~ x", {"x": x, "y": x / 2000 + np.cos(x)})
    found = fit.test("exp(-5000 * x)").estimate
    np.testing.assert_allclose(found, np.exp(-5000 * fit.estimate[:, 1]))
