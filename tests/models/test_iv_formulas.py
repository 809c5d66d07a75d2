"""The brackets of an instrumented formula, from Python and from the command line."""

from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import gpu_regress as gr
from gpu_regress.cli.commands import app
from tests.helpers import close, refused, same_fit, same_table
from tests.models.test_iv import FORMULA, market

DATA = market()


@pytest.mark.parametrize(
    "formula",
    [
        "y~[p~z+v]+x",
        "y ~ (x + [ p ~ 1 + x + v + z ])",
        "y ~ . + [p ~ z + `v ~ [2]`] - v",
        "y ~ x + [p ~ z + I(v * (`it's` == ']'))]",
        "y ~ x + [p ~ z + I(v * ((v > 0) | (v <= 0)))]",
    ],
)
def test_other_spellings(formula):
    data = DATA[["y", "x", "p", "z", "v"]].assign(**{"v ~ [2]": DATA.v})
    data = data if "." in formula else data.assign(**{"it's": "]"})
    same_fit(gr.iv(formula, data), gr.iv(FORMULA, data))


def test_the_endogenous_terms_come_last():
    assert gr.iv("y ~ [p ~ z] + x:v + x - 1", DATA).terms == ["x", "x:v", "p"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + p", "iv needs them in square brackets"),
        ("y ~ x | p ~ z", "no meaning here. Write it as"),
        ("y ~ x + [p ~ z] | firm", "use `absorb` for effects"),
        ("y ~ x + p ~ z]", "iv needs them in square brackets"),
        ("y ~ x + [p ~ z", "is not closed"),
        ("y ~ x + [p ~ z)", "is not closed"),
        ("y ~ x + []", "one '~'"),
        ("y ~ x + [p]", "one '~'"),
        ("y ~ x + [p = z]", "one '~'"),
        ("y ~ x + [p ~ ]", "one '~'"),
        ("y ~ x + [~ z]", "one '~'"),
        ("y ~ x + [p ~ z ~ v]", "one '~'"),
        ("y ~ [p ~ z] + [q ~ v]", "one pair"),
        ("y ~ [p ~ [z ~ v]]", "one pair"),
        ("y ~ x + [p ~ z +]", "Cannot read the instruments"),
        ("y ~ x + [p ~ z, v]", "Cannot read the instruments"),
        ("y ~ x + [p ~ 1]", "lists terms"),
        ("y ~ x + [p ~ 0 + z]", "intercept is set outside"),
        ("y ~ x + [p ~ .]", "Name the columns"),
        ("y ~ x * [p ~ z]", "Interactions go inside"),
        ("y ~ x - [p ~ z]", "with '\\+'"),
        ("y ~ x [p ~ z]", "with '\\+'"),
        ("y ~ x[p ~ z]", "square brackets"),
        ("[p ~ z] ~ x", "with '\\+'"),
        ("[p ~ z]", "with '\\+'"),
        ("y ~ p + [p ~ z]", "'p' is endogenous"),
        ("y ~ x + [p ~ z + I(p)]", "its own instrument"),
        ("y ~ x + [p ~ x]", "not outside the brackets"),
        ("y ~ x + [p ~ y]", "both sides"),
        ("y ~ x + [y ~ z]", "both sides"),
        ("y ~ x + [p ~ zz]", "zz"),
        ("y ~ x + [p ~ C(t > -1)]", "no instruments"),
        ("y ~ x + [C(t > -1) ~ z]", "no endogenous terms"),
    ],
)
def test_mistakes(formula, message):
    with refused(message):
        gr.iv(formula, DATA)


@pytest.mark.parametrize("model", [gr.ols, gr.glm, gr.rolling])
def test_other_models_say_to_use_iv(model):
    with refused("square brackets.*Use the model iv"):
        model(FORMULA, DATA)


def test_the_brackets_choose_the_model(tmp_path, monkeypatch):
    def run(*words):
        return CliRunner().invoke(app, words, catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    DATA.to_parquet("data.parquet")
    DATA[["x", "p"]].to_csv("new.csv", index=False)
    formula = "y ~ x + [p ~ z + d]"
    keys = f'name = "job"\ndata = "data.parquet"\nformula = "{formula}"\ncluster = ["firm", "year"]'
    Path("jobs.toml").write_text(f"[[job]]\n{keys}")
    run("fit", "data.parquet", formula, "--cluster", "firm", "--cluster", "year", "-o", "flags")
    run("run", "jobs.toml")
    fit = gr.iv(formula, DATA, cluster=["firm", "year"])
    for folder in ("flags", "job"):
        same_table(pd.read_parquet(f"{folder}/coefficients.parquet"), fit.coefficients())
    run("predict", "flags", "new.csv", "-o", "new.parquet")
    close(pd.read_parquet("new.parquet").se_fit, fit.predict().se_fit)
    assert "ols cannot fit" in run("fit", "data.parquet", formula, "--model", "ols").stderr
    assert "the formula each" in run("fit", "data.parquet", formula, "--family", "poisson").stderr


def test_the_summary_and_the_plots():
    fit = gr.iv("y ~ x + [p ~ z + d]", DATA, by="g")
    assert "first-stage F" in fit.summary(0) and "p of Sargan" in fit.summary(0)
    pyplot = pytest.importorskip("matplotlib.pyplot")
    for kind in ("scatter", "residuals", "qq"):
        figure = fit.plot(kind, key=0)
        assert len(figure.axes[0].collections[-1].get_offsets()) == (DATA.g == 0).sum()
        pyplot.close(figure)


def test_lags_and_bases_inside_the_brackets(tmp_path):
    data = DATA.sort_values(["g", "t"])
    fit = gr.iv("y ~ x + [p ~ lag(p) + poly(z, 2) + v]", data, by="g", order="t")
    by_hand = data.assign(before=data.groupby("g").p.shift())
    expected = gr.iv("y ~ x + [p ~ before + z + I(z**2) + v]", by_hand, by="g")
    same_fit(fit, expected)
    same_table(fit.diagnostics(), expected.diagnostics())
    fit.save(tmp_path)
    same_table(gr.load(tmp_path).predict(data[["g", "x", "p"]]), expected.predict())
    curved = gr.iv("y ~ [poly(p, 2) ~ ns(z, df=3) + v]", data)
    close(
        curved.predict().se_fit, gr.iv("y ~ [p + I(p**2) ~ ns(z, df=3) + v]", data).predict().se_fit
    )
