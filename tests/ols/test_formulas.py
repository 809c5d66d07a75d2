"""The formula language: what it computes, what it calls its terms, and what it refuses."""

import formulaic
import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import D0, Textbook, close, groups_of, panel, refused, same_table, with_holes

LIKE_FORMULAIC = [
    "x * z",
    "x:z + v",
    "x * z * v - x:z:v",
    "(x + z + v)**2",
    "(x + z) * c",
    "c / x",
    "x %in% c",
    "c:d",
    "0 + c:d",
    "d + c:d",
    "c * d * x",
    "x:c + z:d",
    "x - 1",
    "-1 + x",
    "0 + x + 1",
    "x + c - 1",
    "x + x + z - z",
    "x + z + 0",
    "w + t + x:z + v + f + c + x",
    "w + v + (x + z + t):d + f + firm - v",
    "w + v - t + f + x:z + x:z:c",
    "C(firm) + x",
    "C(c, contr.treatment('b')) * x",
    "I(x**2) + I(x*z) + I(1/v) + I(-x + 2*z)",
    "{x**3} + {x // 2} + {x % 2}",
    "log(v) + np.sqrt(v) + exp(z) + log10(w) + np.log2(v + w) + np.log1p(w)",
    "np.abs(z) + np.sin(x):np.cos(x)",
    "center(x) * scale(z)",
    "I(center(x)**2) + scale(log(v))",
]


@pytest.mark.parametrize("terms", LIKE_FORMULAIC)
def test_names_and_values_are_formulaics(terms):
    data = panel([90])
    design = formulaic.model_matrix(terms, data)
    fit = gr.ols(f"y ~ {terms}", data)
    assert fit.terms == list(design.columns)
    close(fit.estimate[0], np.linalg.lstsq(design.to_numpy(float), data.y)[0])


@pytest.mark.parametrize(
    ("term", "compute"),
    [
        ("I(2 * x^2 + 1)", lambda d: 2 * d.x**2 + 1),
        ("I(-x^2)", lambda d: -(d.x**2)),
        ("I(t^-1 * 0 + 2^t)", lambda d: 2.0**d.t),
        ("sqrt(abs(x))", lambda d: d.x.abs() ** 0.5),
        ("I(x > 3)", lambda d: (d.x > 3).mask(d.x.isna())),
        ("I(2 < x <= 4)", lambda d: d.x.between(2, 4).mask(d.x.isna())),
        ("I((x > 3) | (z > 0))", lambda d: ((d.x > 3) | (d.z > 0)).mask(d.x.isna())),
        ("I((x > 3) + (z > 0))", lambda d: (1 * (d.x > 3) + (d.z > 0)).mask(d.x.isna())),
        ("I(z * (c != 'a'))", lambda d: (d.z * (d.c != "a")).mask(d.c.isna())),
        ("I(z + x**0)", lambda d: d.z + 1 + 0 * d.x),
        ("I(f - t)", lambda d: d.f.astype(int) - d.t),
    ],
)
def test_expressions_keep_missing_values_missing(backend, term, compute):
    data = with_holes(panel([12, 14]), ["x", "c"], share=0.15)
    data["t"], data["f"] = (data.t + 1).astype("uint8"), data.f.astype("uint8")
    data["computed"] = compute(data.astype({"t": int})).astype(float)
    fits = [gr.ols(f"y ~ {each}", data, by="g", backend=backend) for each in (term, "computed")]
    close(fits[0].estimate, fits[1].estimate)
    same_table(fits[0].metrics(), fits[1].metrics())


def test_pi_is_a_number_unless_the_data_has_such_a_column():
    data = panel([30])
    wanted = gr.ols("y ~ sin(3.141592653589793 * x)", data).estimate
    for term in ("sin(pi * x)", "sin(np.pi * x)"):
        close(gr.ols(f"y ~ {term}", data).estimate, wanted)
    data["pi"] = data.v
    close(gr.ols("y ~ sin(np.pi * x)", data).estimate, wanted)
    for options in ({}, {"weights": "pi"}):
        fits = [gr.ols(f"y ~ I(x / {name})", data, **options) for name in ("pi", "v")]
        close(fits[0].estimate, fits[1].estimate)


def test_a_column_called_pi_is_found_in_a_file(tmp_path):
    data = panel([30]).rename(columns={"v": "pi"})
    data.to_csv(tmp_path / "data.csv")
    formula = "y ~ log(pi) + I(x * pi)"
    close(gr.ols(formula, tmp_path / "data.csv").estimate, gr.ols(formula, data).estimate)


@pytest.mark.parametrize("contrast", ["Treatment('b')", "Treatment(reference='b')"])
def test_a_baseline_may_be_named_as_in_patsy(contrast):
    data = panel()
    wanted = gr.ols("y ~ C(c, contr.treatment('b'))", data).estimate
    close(gr.ols(f"y ~ C(c, {contrast})", data).estimate, wanted)


def test_integers_do_not_wrap(backend):
    data = {"x": np.array([5, 6, 7, 8], np.int32) * 10_000, "y": [25, 36, 49, 64]}
    for term in ("I(x**2)", "I(x * x)", "x:I(x)"):
        close(gr.ols(f"y ~ {term}", data, backend=backend).estimate[0, 1], 1e-8, atol=0)


def test_center_and_scale_work_within_the_group(backend):
    data = with_holes(panel(), ["y"])
    formula = "scale(y2) ~ center(x) * scale(z) + I(center(x)**2)"
    fit = gr.ols(formula, data, by="g", backend=backend)
    for at, rows in groups_of(data):
        close(fit.estimate[at], Textbook(formula, rows).estimate)


def test_scaling_a_constant_drops_the_term_and_keeps_the_rows(backend):
    fit = gr.ols("y ~ x + scale(k)", D0 | {"k": [0.1] * 4}, backend=backend)
    close(fit.estimate, [[0.5, 0.8, np.nan]])


@pytest.mark.parametrize(
    "name", ["unit price", "a+b", "a:b", "2020", "y~x", "größe", "价格", "class", "log", "C", "a'b"]
)
def test_odd_names_in_backticks(name):
    data = {name: D0["x"], "y": D0["y"]}
    fit = gr.ols(f"y ~ `{name}`", data)
    assert fit.terms == ["Intercept", name]
    close(fit.test(f"`{name}` = 0").p_value, [0.2])
    close(gr.ols(f"y ~ I(2 * `{name}`)", data).estimate, [[0.5, 0.4]])


def test_dotted_names_and_line_breaks():
    data = {"Sepal.Length": D0["x"], "Sepal.Width": D0["y"]}
    close(gr.ols("Sepal.Width ~\n  I(Sepal.Length / 2)", data).estimate, [[0.5, 1.6]])


def test_a_dot_is_every_column_without_another_role():
    data = panel()[["g", "y", "x", "z", "v", "w"]]
    assert gr.ols("log(v) ~ . - z", data, by="g", weights="w").terms == ["Intercept", "y", "x"]


@pytest.mark.parametrize(
    "terms", ["x + . - z", ".:x + v", "0 + .", "x:z - .", "(. + x):z", ". + x:z - 1", "v + .**2"]
)
def test_a_dot_is_a_sum_in_parentheses(terms):
    data = panel()[["y", "x", "z", "v", "w"]]
    spelt = terms.replace(".", "(x + z + v + w)")
    assert gr.ols(f"y ~ {terms}", data).terms == list(formulaic.model_matrix(spelt, data).columns)


def test_a_dot_leaves_out_the_pandas_index():
    data = pd.DataFrame(D0, index=pd.Index([7, 3, 9, 1], name="id"))
    assert gr.ols("y ~ .", data).terms == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x**2", r"I\(x\*\*2\)"),
        ("y ~ z + x^2", r"I\(x\*\*2\)"),
        ("y ~ log(v)^2", r"I\(log\(v\)\*\*2\)"),
        ("y ~ cr(x, df=4)", r"use ns\(x"),
        ("y ~ cumsum(x)", "compute it as a column"),
        ("y ~ center(x, 2)", "one argument"),
        ("y ~ I(x + center(2))", "names no column"),
        ("y ~ x.shift(1)", "compute it as a column"),
        ("y ~ I(x[0])", "compute it as a column"),
        ("y ~ factor(t)", r"C\(x\)"),
        ("y ~ C(c, contr.sum)", "contr.treatment"),
        ("y ~ log(v, 2)", "one argument"),
        ("y ~ log(c)", "'c' holds text"),
        ("y ~ I(x == 'a')", "not text"),
        ("y ~ I(x > 0 and z > 0)", "&"),
        ("y ~ I(x > 0 & z > 0)", "each test in parentheses"),
        ("y ~ I((x > 0) | z > 0)", "each test in parentheses"),
        ("y ~ I(x > 0 & (z > 0))", "each test in parentheses"),
        ("y ~ x + offset(z)", "for glm, pass a column as `offset`"),
        ("cbind(y, z) ~ x", r"y1 \+ y2 ~ x"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ x + 2", "no term"),
        ("y ~ I(2)", "names no column"),
        ("y ~ x | g", "`absorb`"),
        ("y / v ~ x", r"I\(y / n\)"),
        ("c ~ x", "'c' holds text"),
        ("y ~ x + y", "both sides"),
        ("y ~ 0", "no terms"),
        ("y ~ ", "nothing follows"),
        ("y = x", "one '~'"),
        ("y ~ x ~ z", "one '~'"),
        ("", "one '~'"),
        ("y ~ x +", "Cannot read"),
        ("y ~ x z", "Cannot read"),
        ("y ~ (x + z", "Cannot read"),
        ("y ~ log(x", "Cannot read|cannot use"),
        ("y ~ `x", "Cannot read"),
        ("y ~ ()", "Cannot read|no terms"),
        ("y ~ [x ~ z]", "Use the model iv"),
        ("y ~ " + "(" * 3000 + "x" + ")" * 3000 + "+" + "log(" * 3000 + "x" + ")" * 3000, "x|deep"),
        ("y ~ " + "*".join(f"I(x + {n})" for n in range(40)), "too many terms"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals_name_the_way_round(formula, message):
    with refused(message):
        gr.ols(formula, panel())


@pytest.mark.parametrize(
    "term", ["open({}, 'w')", "I(open({}, 'w'))", "C(c, open({}, 'w'))", "x.to_csv({})"]
)
def test_a_formula_never_runs_code(tmp_path, term):
    with refused("formula"):
        gr.ols("y ~ " + term.format(repr(str(tmp_path / "written"))), panel())
    assert not list(tmp_path.iterdir())


def test_joined_tests_in_parentheses_can_be_compared():
    data = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]}
    close(gr.ols("y ~ I(((x > 1) & (x < 4)) == 0) - 1", data).estimate, [[2.5]])
    close(gr.ols("y ~ I(0 == (\n(x > 1) |\n(x > 2) )) - 1", data).estimate, [[1.0]])
