"""What is said of fits that vary more than their family allows."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gpu_regress as gr
from gpu_regress.cli.commands import app


def genes(theta, level=3.0, n_rows=40, n_genes=200):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(n_genes), n_rows)
    x = rng.normal(size=len(g))
    spread = np.where(g % 2, 1.0, rng.gamma(theta, 1 / theta, len(g)))  # odd genes are Poisson
    return pd.DataFrame(
        {"g": g, "x": x, "y": rng.poisson(np.exp(level + x / 2) * spread), "n": 2000}
    )


def said(text):
    return "plainly overdispersed" in " ".join(text.split())


def test_summaries_name_the_fault_and_the_remedy(backend):
    data = genes(2)
    fit = gr.glm("y ~ x", data, by="g", family="poisson", backend=backend)
    summary = " ".join(fit.summary().split())
    assert "100 of 200 groups are plainly overdispersed" in summary
    assert "negative_binomial or quasipoisson" in summary
    assert said(fit.summary(0)) and not said(fit.summary(1)) and said(fit._repr_html_())
    shares = gr.glm("I(y / n) ~ x", data[:40], family="binomial", weights="n", backend=backend)
    assert said(shares.summary()) and "quasibinomial" in shares.summary()


@pytest.mark.parametrize(
    "options",
    [
        {"family": "quasipoisson"},
        {"family": "negative_binomial"},
        {"family": "poisson", "cov": "HC1"},
    ],
)
def test_a_model_that_allows_for_it_gets_no_remark(options):
    assert not said(gr.glm("y ~ x", genes(2), by="g", **options).summary())


@pytest.mark.parametrize(("level", "n_rows"), [(3, 4), (-3, 100), (-1.5, 20), (0, 40)])
def test_chance_gets_no_remark(level, n_rows):
    data = genes(1e12, level, n_rows, 1000)
    assert not said(gr.glm("y ~ x", data, by="g", family="poisson").summary())
    assert not said(gr.glm("I(y > 0) ~ x", data, by="g", family="binomial").summary())


def test_the_command_line_and_the_report_say_it(tmp_path):
    pytest.importorskip("matplotlib")
    genes(2, n_genes=2).to_csv(tmp_path / "genes.csv", index=False)
    flags = ["--by", "g", "--family", "poisson", "--report", "-o", str(tmp_path / "out")]
    result = CliRunner().invoke(app, ["fit", str(tmp_path / "genes.csv"), "y ~ x", *flags])
    assert result.exit_code == 0 and said(result.stderr)
    assert said(json.loads((tmp_path / "out" / "run.json").read_text())["warnings"][0])
    assert said((tmp_path / "out" / "report.html").read_text("utf-8"))
    assert said(gr.load(tmp_path / "out").summary())
