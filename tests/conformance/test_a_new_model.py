"""A model that the rest of the package has never heard of gets every interface."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from typer.testing import CliRunner

import gpu_regress as gr
from gpu_regress.cli.commands import app
from gpu_regress.cli.job import Job
from gpu_regress.models.estimator import R_SQUARED, SOLVER_STATUSES, Cost, Estimator
from gpu_regress.models.ols.fitting import fit_ols
from gpu_regress.models.registry import MODELS
from gpu_regress.spec import option

from .cases import QUESTIONS, SMALL


@dataclass(frozen=True)
class Bare(Estimator):
    """It has estimates and a metric, and supports no method."""

    marks: float = option("X", "Out of how many to score.", 10.0, chooses=True)

    name, title, statuses, is_linear = "bare", "A bare fit", SOLVER_STATUSES, True
    cost, goodness = Cost(passes=1), R_SQUARED

    def fit(self, model, batch):
        return fit_ols(model, batch)

    def metrics(self, stats):
        return {"score": self.marks * stats.r_squared}


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "bare", Bare)
    monkeypatch.chdir(tmp_path)
    SMALL[SMALL.g == "gaps"].to_parquet("data.parquet")
    job = "[[job]]\nname = 'out'\ndata = 'data.parquet'\nformula = 'real ~ x + z'\nmarks = 100"
    Path("jobs.toml").write_text(job)
    assert (result := CliRunner().invoke(app, ["run", "jobs.toml"])).exit_code == 0, result.stderr
    return gr.load("out")


def test_its_option_is_a_flag_and_the_summary_shows_it(fit):
    assert Job.flags()["marks"].shown["help"] == "Out of how many to score."
    score = 100 * gr.ols("real ~ x + z", "data.parquet").r_squared[0]
    assert all(each in fit.summary() for each in ("A bare", "marks: 100", f"score: {score:.4g}"))


def test_it_inherits_no_answer_from_least_squares(fit):
    for ask in QUESTIONS.values():
        with pytest.raises(gr.RegressError, match="not offered for bare models"):
            ask(fit, SMALL)


def test_it_is_drawn_without_what_it_lacks(fit):
    pytest.importorskip("matplotlib")
    assert "A bare fit" in fit.report("report.html", data="data.parquet").read_text("utf-8")
    for kind in ("scatter", "residuals", "qq", "contour", "rolling", "volcano"):
        with pytest.raises(gr.RegressError, match="not offered for bare models"):
            fit.plot(kind)
