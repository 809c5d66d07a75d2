"""Type II tests, the delta method, one-sided tests, and the uncertainty of an optimum."""

import numpy as np
import pandas as pd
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


def compared_models(start, terms, rows, weights=None):
    """Each term's type II test, from the residuals of the fits with and without it."""
    full, found = Textbook(" + ".join([f"y ~ {start}", *terms]), rows, weights), []
    for term in terms:
        others = [each for each in terms if not {*term.split(":")} <= {*each.split(":")}]
        less, more = (
            Textbook(" + ".join([f"y ~ {start}", *each]), rows, weights)
            for each in (others, [*others, term])
        )
        df, sum_sq = more.rank - less.rank, less.rss - more.rss
        f = sum_sq / df / full.sigma**2 if df else NAN
        found.append((df, sum_sq, f, stats.f.sf(f, df, full.df)))
    return dict(zip(("df", "sum_sq", "f_statistic", "p_value"), np.transpose(found), strict=True))


@pytest.mark.parametrize(
    ("start", "terms"),
    [("1", "x c d x:c c:d x:d x:c:d"), ("0", "c x"), ("0", "x z x:z"), ("1", "c d z c:d")],
)
def test_type_two_compares_models(backend, start, terms):
    data, terms = panel([60, 75]), terms.split()
    data = data[(data.g == 0) | (data.c != "b") | (data.d != "q")]  # an empty cell
    fit = gr.ols(f"y ~ {start} + {' + '.join(terms)}", data, by="g", weights="w", backend=backend)
    table = fit.anova(type=2)
    for at, rows in groups_of(data):
        close_columns(table[table.g == at], compared_models(start, terms, rows, "w"), atol=1e-9)
    assert list(table.term) == terms * 2


def test_a_term_gets_no_credit_for_what_a_dropped_one_explains(backend):
    data = panel([50]).assign(twin=lambda d: 2 * d.x + 1, flag=lambda d: (d.c == "b") * 1.0, k=0.1)
    terms = ["x", "k", "c", "twin", "flag", "z"]
    table = gr.ols(f"y ~ {' + '.join(terms)}", data, backend=backend).anova(type=2)
    close_columns(table, compared_models("1", terms, data), atol=1e-9)
    assert list(table.df) == [0, 0, 1, 0, 0, 1]


def test_type_two_does_not_depend_on_the_baseline_or_an_offset(backend):
    data = panel([90]).query("c != 'a'")
    alone = gr.ols("y ~ x * c + z", data, backend=backend).anova(type=2)
    both = pd.concat([data.assign(z=data.z + 1e7), panel([30]).assign(g=1)])
    table = gr.ols("y ~ x * c + z", both, by="g", backend=backend).anova(type=2)
    same_table(table[table.g == 0].drop(columns="g"), alone, rtol=1e-6)


@each_covariance
def test_type_two_uses_the_covariance(backend, options):
    data = panel([80, 70])
    table = gr.ols("y ~ x * c + z", data, by="g", backend=backend, **options).anova(2, "bonferroni")
    for at, rows in groups_of(data):
        book = Textbook("y ~ x * c + z", rows, **options)

        def chi_squared(places, book=book):
            return len(places) * book.wald(np.eye(7)[places])["f_statistic"] if places else 0

        parts = [([1], [5, 6]), ([2, 3], [5, 6]), ([4], []), ([5, 6], [])]
        f = [(chi_squared(own + above) - chi_squared(above)) / len(own) for own, above in parts]
        p_value = stats.f.sf(f, [1, 2, 1, 2], book.df)
        expected = {"f_statistic": f, "p_value": p_value, "p_adjusted": np.minimum(2 * p_value, 1)}
        close_columns(table[table.g == at], expected)


def test_type_two_serves_other_models(backend):
    data = panel([80, 2]).assign(count=lambda d: d.v.round())
    fit = gr.glm("count ~ x + c", data, by="g", family="poisson", min_obs=9, backend=backend)
    table = fit.anova(type=2)
    same_table(table[table.term == "c"][["p_value"]], fit.test(np.eye(4)[2:])[["p_value"]])
    close_columns(table, {"sum_sq": NAN, "df": [1, 2, 0, 0]})
    absorbed = gr.ols("y ~ x + c", data, absorb="firm", backend=backend).anova(type=2)
    same_table(absorbed, gr.ols("y ~ x + c + C(firm)", data, backend=backend).anova(type=2)[:2])
    assert len(gr.ols("y ~ 1", data, backend=backend).anova(type=2)) == 0
    with refused(r"Use anova\(type=2\)"):
        fit.anova()
    with refused("`type` must be 1"):
        fit.anova(type=3)


def numerical_gradient(function, b):
    return np.array([function(b + 1e-30j * step).imag * 1e30 for step in np.eye(len(b))]).T


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}])
@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("x / z = 1", lambda b: b[1] / b[2] - 1),
        ("-x * z + 2 = x^2", lambda b: 2 - b[1] * b[2] - b[1] ** 2),
        ("exp(x) - 1 = sqrt(2)", lambda b: np.exp(b[1]) - 1 - 2**0.5),
        ("log(x / abs(z)) = 2**z", lambda b: np.log(b[1] / -b[2]) - 2 ** b[2]),
        ("x / z = -1, Intercept = 1", lambda b: np.array([b[1] / b[2] + 1, b[0] - 1])),
    ],
)
def test_nonlinear_constraints_use_the_delta_method(backend, text, function, options):
    data = panel([90, 70])
    table = gr.ols("y ~ x + z", data, by="g", backend=backend, **options).test(text)
    for at, rows in groups_of(data):
        book = Textbook("y ~ x + z", rows, **options)
        gradient, gap = numerical_gradient(function, book.b), function(book.b)
        expected = book.wald(gradient, gradient @ book.b - gap)
        if gradient.ndim == 1:
            expected |= {
                "estimate": gap,
                "std_error": (gradient @ book.covariance @ gradient) ** 0.5,
            }
        close_columns(table.loc[at], expected)


def test_a_function_that_is_not_defined_gives_missing_results(backend):
    data = panel([40, 40]).assign(z=lambda d: d.z * d.g)
    fit = gr.ols("y ~ x + z + log(v)", data, by="g", backend=backend)
    close(fit.test("x / z = 1").p_value.isna(), [True, False])
    close(fit.test("x**2 = 1").p_value.isna(), False)
    close(fit.test("sqrt(z) = 1")[["estimate", "std_error", "p_value"]], NAN)
    close(fit.test("log(`x`) = 0").estimate, np.log(fit.coefficients().estimate[1::4]))
    with refused("backticks"):
        fit.test("log(x) = 0")


@pytest.mark.parametrize("level", [0.9, 0.5, 0.2])
@pytest.mark.parametrize("alternative", ["less", "greater"])
def test_one_sided_tests_are_scipys(backend, alternative, level):
    data = panel()
    fit = gr.ols("y ~ 1", data, by="g", backend=backend)
    table = fit.test("Intercept = 4.5", level=level, alternative=alternative)
    for at, rows in groups_of(data):
        result = stats.ttest_1samp(rows.y - 4.5, 0, alternative=alternative)
        low, high = result.confidence_interval(level)
        close_columns(table.loc[at], {"p_value": result.pvalue, "conf_low": low, "conf_high": high})


def test_mistaken_alternatives():
    fit = gr.ols("y ~ x + z", panel())
    with refused("one constraint"):
        fit.test("x = 0, z = 0", alternative="less")
    with refused("`alternative`.*'greater'"):
        fit.test("x = 0", alternative="above")


SURFACE = "y ~ a + b + I(a**2) + I(b**2) + a:b"


def designs(n_designs, surface, seed=0):
    """Central composite designs, with noise."""
    a, b = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1), *[(0, 0)] * 5], float).T
    a, b = np.append(a, [1.4, -1.4, 0, 0]), np.append(b, [0, 0, 1.4, -1.4])
    data = pd.DataFrame({"a": np.tile(a, n_designs), "b": np.tile(b, n_designs)})
    noise = np.random.default_rng(seed).normal(0, 0.3, len(data))
    return data.assign(g=np.arange(n_designs).repeat(len(a)), y=surface(data.a, data.b) + noise)


def peak(a, b):
    return -3 * (a - 0.3) ** 2 - 2 * (b + 0.2) ** 2 + (a - 0.3) * (b + 0.2)


@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}])
def test_an_optimums_errors_are_the_delta_methods(backend, options):
    data = designs(2, peak).assign(a=lambda d: 80 + 5 * d.a, b=lambda d: 0.2 + d.b / 10)
    table = gr.ols(SURFACE, data, by="g", backend=backend, **options).optimum()

    def point(b):
        return -np.linalg.solve([[2 * b[3], b[5]], [b[5], 2 * b[4]]], b[1:3])

    for at, rows in groups_of(data):
        book = Textbook(SURFACE, rows, **options)
        gradient = numerical_gradient(point, book.b)
        errors = np.sqrt(np.diag(gradient @ book.covariance @ gradient.T))
        close(table.loc[at, ["a_se", "b_se"]], errors, rtol=1e-5)
    assert list(table.kind) == ["maximum"] * 2


def test_a_parabola_is_flat_unless_its_square_is_significant(backend):
    fit = gr.ols("y ~ a + I(a**2)", designs(200, lambda a, b: a * a / 4), by="g", backend=backend)
    is_flat = fit.optimum().kind == "flat"
    assert 0.2 < is_flat.mean() < 0.8
    assert list(is_flat) == list(fit.coefficients().p_value[2::3] > 0.05)


def test_a_factor_with_no_effect_gives_no_confident_maximum():
    idle = gr.ols(SURFACE, designs(1000, lambda a, b: peak(a, -0.2)), by="g").optimum()
    assert ((idle.kind == "maximum") & idle.inside).mean() < 0.04
    assert (idle.kind == "flat").mean() > 0.92
    real = gr.ols(SURFACE, designs(1000, peak), by="g").optimum()
    assert (real.kind == "maximum").all()
    assert 0.93 < ((real.a - 0.3).abs() < stats.t.ppf(0.975, 7) * real.a_se).mean() < 0.97
