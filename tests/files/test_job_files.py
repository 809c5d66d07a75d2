import os
from pathlib import Path

import pandas as pd
import pytest

from gpu_regress.data.files.reader import Reader

from .test_reading import CLEAN

JOBS = """
by = "g"

[defaults]
data = "*.csv"
output = "results"

[[job]]
name = "line"
formula = "y ~ x"
min-obs = 2
diagnostics = true

[[job]]
name = "means"
formula = "y ~ C(x)"
by = []
output = "elsewhere"
format = "csv"
"""
FOLDER = Path("project [1]")
FILE = FOLDER / "jobs.toml"


@pytest.fixture(autouse=True)
def project(cli):
    FOLDER.mkdir()
    (FOLDER / "data.csv").write_text(CLEAN)
    FILE.write_text(JOBS)


def outcomes(result):
    return [line.split()[1] for line in result.stdout.splitlines()[1:]]


def test_jobs_share_defaults_and_one_reading(cli, monkeypatch):
    reads, chunks = [], Reader.chunks
    monkeypatch.setattr(Reader, "chunks", lambda *given: reads.append(given) or chunks(*given))
    assert outcomes(cli("run", FILE)) == ["ok", "ok"]
    assert len(reads) == 1
    line = pd.read_parquet(FOLDER / "results/line/coefficients.parquet")
    assert line.estimate.tolist() == pytest.approx([0.5, 0.8, 0.25, 0.4])
    assert pd.read_csv(FOLDER / "elsewhere/coefficients.csv").term[1] == "C(x)[T.2]"


@pytest.mark.parametrize(
    "fault", ['formula = "y ~ nope"', 'formula = "g ~ x"', 'formula = "y ~ x"\ndata = "no.csv"']
)
def test_a_failing_job_does_not_stop_the_others(fault, cli):
    FILE.write_text(JOBS.replace('formula = "y ~ x"', fault))
    result = cli("run", FILE, status=2)
    assert outcomes(result) == ["failed", "ok"]
    assert "Error in line" in result.stderr
    assert not (FOLDER / "results").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("by = []", "wieghts = 'x'", "job 2 (means): There is no key 'wieghts'. Did you mean"),
        ("by = []", "min_obs = true", "must be a whole number"),
        ("by = []", "cov = 'cluster'", "needs `cluster`"),
        ("y ~ C(x)", "y ~ loess(x)", "loess"),
        ('formula = "y ~ C(x)"', "", "needs `formula`"),
        ("elsewhere", "results/../results/line", "also that of line"),
        ("means", "line", "same name"),
        ("[[job]]", "[[jobs]]", "has no job"),
        ("by = []", "by = [", "Cannot read the job file"),
    ],
)
def test_the_whole_file_is_checked_first(old, new, message, cli):
    FILE.write_text(JOBS.replace(old, new))
    assert message in cli.mistake("run", FILE)
    assert sorted(os.listdir(FOLDER)) == ["data.csv", "jobs.toml"]


def test_a_job_can_undo_defaults_that_its_model_does_not_take(cli):
    undone = "penalty = 1\ncov = 'Classical'\nabsorb = []\n"
    FILE.write_text("cov = 'HC1'\nabsorb = 'g'\npositive = false\n" + JOBS + undone)
    assert outcomes(cli("run", FILE)) == ["ok", "ok"]


def test_resume_skips_what_is_unchanged(cli):
    def resumed():
        return outcomes(cli("run", FILE, "--resume"))

    assert resumed() == ["ok", "ok"]
    assert resumed() == ["skipped", "skipped"]
    FILE.write_text(JOBS.replace("min-obs = 2", "min-obs = 3") + "threads = 1")
    assert resumed() == ["ok", "skipped"]
    (FOLDER / "elsewhere/metrics.csv").unlink()
    assert resumed() == ["skipped", "ok"]
    (FOLDER / "more.csv").write_text(CLEAN)
    assert resumed() == ["ok", "ok"]
    assert outcomes(cli("run", FILE)) == ["ok", "ok"]


def test_jobs_share_no_reading_that_would_exceed_the_memory(cli, panel, monkeypatch):
    asked, chunks = [], Reader.chunks
    monkeypatch.setattr(Reader, "chunks", lambda *given: asked.append(given[1]) or chunks(*given))
    panel.to_parquet("data.parquet")
    Path("jobs.toml").write_text(
        "data = 'data.parquet'\nmemory = '400kB'\n"
        "[[job]]\nformula = 'y ~ 1'\n[[job]]\nformula = 'y ~ x + z + w + day + week'"
    )
    assert outcomes(cli("run", "jobs.toml")) == ["ok", "ok"]
    assert [request.names for request in asked if request.n_rows is None] == [["y"]]
