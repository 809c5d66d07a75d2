"""Rounding noise is shown as 0, and a small result is shown as it is."""

import re

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.report.reading import Page
from tests.report.test_text import row

STEPS = np.arange(12.0)
DATA = pd.DataFrame({"x": 2000 + 0.37 * STEPS, "z": np.sin(STEPS), "level": 3.3})
DATA = DATA.assign(line=0.1 * DATA.x, bowl=(STEPS - 5.5) ** 2, t=0.37 * STEPS)
TINY = r"\de-(1[1-9]|[2-9]\d)"


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (gr.ols, "line ~ x + z", {}),
        (gr.ols, "bowl ~ t", {}),
        (gr.ols, "bowl ~ t", {"cov": "HC1"}),
        (gr.glm, "level ~ t", {"family": "poisson"}),
        (gr.glm, "level ~ t", {"family": "quasipoisson"}),
        (gr.glm, "level ~ t", {"family": "gamma"}),
        (gr.glm, "I(bowl / 10) ~ t", {"family": "poisson"}),
        (gr.robust, "line ~ x + z", {}),
        (gr.quantile, "line ~ x + z", {}),
        (gr.penalized, "I(2 * t) ~ t + z", {"penalty": 0}),
        (gr.rolling, "I(2 * t) ~ t + z", {"window": 5}),
        (gr.rolling, "I(2 * t) ~ t + z", {"window": 5, "every": 2}),
    ],
)
def test_a_summary_has_no_noise(model, formula, options):
    assert not re.search(TINY, model(formula, DATA, **options).summary())


@pytest.mark.parametrize(("formula", "test"), [("line ~ x + z", "x = 0.1"), ("bowl ~ t", "t = 0")])
def test_the_page_has_no_noise(formula, test, tmp_path):
    pytest.importorskip("matplotlib")
    fit = gr.ols(formula, DATA)
    score = DATA if formula.startswith("line") else None
    page = Page(fit.report(tmp_path / "report.html", test=test, anova=True, score=score))
    assert not re.search(TINY, page.text)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_small_coefficient_of_a_large_variable_is_kept(noise):
    data = DATA.assign(ns=1e18 + 1e16 * STEPS, y=5 + 0.3 * STEPS + noise * np.cos(STEPS))
    assert float(row(gr.ols("y ~ ns", data).summary(), "ns")[0]) == pytest.approx(3e-17, 1e-2, 0)
    windows = gr.rolling("y ~ ns", data, window=6).summary()
    assert float(row(windows, "ns")[2]) == pytest.approx(3e-17, 1e-2, 0)


def test_a_constant_count_has_no_share_of_deviance_explained():
    fit = gr.glm("level ~ t", DATA.assign(g=STEPS // 6), by="g", family="poisson")
    assert row(fit.summary(), "(deviance explained)")[0] == "0"


def test_a_narrow_interval_has_the_digits_to_show_it():
    fit = gr.ols("I(1000 + z / 1000) ~ 1", DATA)
    low, high = map(float, row(fit.summary(), "Intercept")[-2:])
    truth = fit.coefficients().iloc[0]
    assert high - low == pytest.approx(truth.conf_high - truth.conf_low, 0.1)
