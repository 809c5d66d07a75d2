"""What is said of a category whose levels differ by group."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.report.reading import Page


def trial(**arms):
    rows = [(site, arm) for site, own in arms.items() for arm in own * 8]
    data, random = pd.DataFrame(rows, columns=["site", "arm"]), np.random.default_rng(0)
    return data.assign(x=random.normal(size=len(data)), y=random.poisson(5, len(data)))


def said(fit, key):
    return " ".join(fit.summary(key).split())


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (gr.ols, {}),
        (gr.glm, {"family": "poisson"}),
        (gr.robust, {}),
        (gr.quantile, {}),
        (gr.penalized, {"penalty": 0.01}),
    ],
)
def test_the_absent_level_and_the_stand_in_are_named(model, options):
    fit = model("y ~ x + arm", trial(one="abc", two="ab", three="bc"), by="site", **options)
    assert "has no rows with arm = c." in said(fit, "two")
    assert "carry the dropped term" not in said(fit, "two")
    assert "has no rows with arm = a; arm c is against b here." in said(fit, "three")


def test_the_advice_can_be_followed():
    data = trial(one="abc", two="ab", three="bc")
    advice = said(gr.ols("y ~ arm", data, by="site"), "three")
    term = re.search("write (.*) in the formula", advice)[1]
    assert "baseline_absent" not in gr.ols(f"y ~ {term}", data, by="site").status
    none_shared = gr.ols("y ~ arm", trial(one="ac", two="ab", three="bc"), by="site")
    assert "No level of arm is in every group" in said(none_shared, "three")


def test_a_collinear_level_is_not_called_absent():
    data = trial(one="abc", two="abc")
    data.loc[data.site == "two", "x"] = (data.arm == "c") * 1.0
    text = said(gr.ols("y ~ x + arm", data, by="site"), "two")
    assert "drops arm[T.c], which is constant or collinear" in text and "no rows" not in text


def test_a_separated_level_is_not_called_absent():
    data = trial(one="abc", two="abc")
    data.loc[(data.site == "two") & (data.arm == "c"), "y"] = 0
    text = said(gr.glm("y ~ arm", data, by="site", family="poisson"), "two")
    assert "no finite estimate of arm[T.c]" in text and "no rows" not in text


def test_an_empty_cell_of_an_interaction_is_named():
    data = trial(one="ab", two="ab").assign(sex=list("ffmm") * 8)
    data = data.query("not (site == 'two' and arm == 'b' and sex == 'm')")
    assert "no rows with arm = b and sex = m" in said(
        gr.ols("y ~ arm * sex", data, by="site"), "two"
    )


def test_the_page_names_every_such_group(tmp_path):
    pytest.importorskip("matplotlib")
    lacking = {f"site{at}": "ab" for at in range(9)}
    fit = gr.ols("y ~ arm", trial(whole="abc", odd="bc", **lacking), by="site")
    page = Page(pickle.loads(pickle.dumps(fit)).report(tmp_path / "report.html"))
    assert all(f"{site} has no rows with arm = c." in page.text for site in lacking)
    assert page.asides["groups"]["odd", "arm[T.c]"] == "against b here"
    assert page.asides["groups"]["odd", "arm[T.b]"] == "the baseline here"
    assert page.asides["groups"]["odd", "Intercept"] == "with another baseline here"
    assert not re.search(r"and \d+ more", page.text)
