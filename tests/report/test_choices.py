"""The page agrees with the tables of its run."""

import pickle

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gpu_regress as gr
from gpu_regress.cli.commands import app
from tests.report.reading import Page, ends

pytest.importorskip("jinja2")
pytest.importorskip("matplotlib")
HEADINGS = {
    "estimate": "estimate",
    "std_error": "std. error",
    "p_value": "p",
    "p_adjusted": "adjusted p",
    "f_statistic": "F",
    "sum_sq": "sum of squares",
    "raw_estimate": "before shrinking",
    "rmse": "RMSE",
    "x": "x",
}
FORMULA = "y ~ x + I(x**2) + kind"


def assert_agrees(page, section, table, part=None):
    assert len(page.tables[section]) == len(table) > 0
    for row in table.to_dict("records"):
        key = (row["shop"], row[part] if part else "") if "shop" in row else (row[part],)
        shown = page.row(section, *key)
        for name in HEADINGS.keys() & row.keys():
            value = np.nan if shown[HEADINGS[name]] == "-" else float(shown[HEADINGS[name]])
            assert value == pytest.approx(row[name], rel=5e-3, nan_ok=True), (section, name)
        if "conf_low" in row:
            expected = [row["conf_low"], row["conf_high"]]
            assert ends(shown["80% interval"]) == pytest.approx(expected, rel=1e-3)


@pytest.fixture
def data(shops):
    return shops.assign(x=shops.x.round() // 2)


@pytest.mark.parametrize("more", ["", "--type 2 --difference --alternative less"])
def test_the_page_agrees_with_the_files_of_its_run(data, more, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.to_csv("shops.csv", index=False)
    flags = (
        "--by shop --level 0.8 --adjust bonferroni --test x=0.5 --anova --means kind --shrink "
        "--optimum --lack-of-fit --score shops.csv --fama-macbeth --format csv --report -o out"
    )
    result = CliRunner().invoke(app, ["fit", "shops.csv", FORMULA, *f"{flags} {more}".split()])
    assert result.exit_code == 0, result.stderr
    page = Page(tmp_path / "out" / "report.html")
    assert_agrees(page, "groups", pd.read_csv("out/coefficients.csv"), "term")
    parts = {"anova": "term", "means": "kind", "shrink": "term", "fama_macbeth": "term"}
    for name in ("test", "optimum", "lack_of_fit", "score", *parts):
        assert_agrees(page, name, pd.read_csv(f"out/{name}.csv"), parts.get(name))
    assert "Input: shops.csv" in page.text and "Bonferroni" in page.text
    assert "95%" not in page.text + str(page.pictures)
    assert page.count_pictures("80% confidence") == 3


def test_python_takes_the_same_choices(data, tmp_path):
    fit = gr.ols(FORMULA, data, by="shop").moderated()
    shared, means = {"level": 0.8, "adjust": "BH"}, {"column": "kind", "difference": True}
    asked = {"test": "x = 1", "anova": 2, "means": means, "score": data.to_dict("list")}
    loaded = pickle.loads(pickle.dumps(fit))
    page = Page(loaded.report(tmp_path / "report.html", data=data, **shared, **asked))
    assert "moderated" in page.text
    assert_agrees(page, "groups", fit.coefficients(**shared), "term")
    assert_agrees(page, "test", fit.test("x = 1", **shared))
    assert_agrees(page, "anova", fit.anova(2, "bh"), "term")
    assert_agrees(page, "means", fit.means(**means, level=0.8), "kind")
    assert_agrees(page, "score", fit.score(data))


def test_counts_of_small_p_values_are_of_the_adjusted_ones(countries, tmp_path):
    loaded = pickle.loads(pickle.dumps(countries))
    page = Page(loaded.report(tmp_path / "report.html", adjust="holm", test="year = 0"))
    count = (countries.test("year = 0", "holm").p_adjusted < 0.05).sum()
    assert page.row("terms", "year")["adjusted p < 0.05"].startswith(f"{count} (")
    assert f"The adjusted p is below 0.05 in {count} of 142 groups" in page.text


def test_keys_may_be_named_like_results(data, tmp_path):
    renamed = data.rename(columns={"shop": "p_value", "kind": "estimate"})
    fit = pickle.loads(pickle.dumps(gr.ols("y ~ x + estimate", renamed, by="p_value")))
    page = Page(
        fit.report(tmp_path / "r.html", level=0.8, test="x=1", means="estimate", data=renamed)
    )
    plain = gr.ols("y ~ x + kind", data, by="shop")
    assert_agrees(page, "test", plain.test("x=1", level=0.8))
    assert_agrees(page, "means", plain.means("kind", level=0.8), "kind")


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"level": 80}, "`level`"),
        ({"adjust": "sidak"}, "`adjust`"),
        ({"means": True}, "means=.*column"),
        ({"anova": {"kind": 2}}, "anova=.*kind"),
        ({"test": "nothing = 0"}, "nothing"),
    ],
)
def test_a_bad_choice_is_refused_and_writes_nothing(countries, choice, message, tmp_path):
    with pytest.raises(gr.RegressError, match=message):
        countries.report(tmp_path / "report.html", **choice)
    assert not list(tmp_path.iterdir())
