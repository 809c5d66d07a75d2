"""Each question's flag and job key, and the same answers from spilled files."""

from pathlib import Path

import pandas as pd
import pytest

import gpu_regress as gr

from .conftest import assert_same

FORMULA, BY = "y ~ kind * week", ["region", "store"]
KEYS = {
    "anova": True,
    "type": 2,
    "test": "week / Intercept = 0",
    "alternative": "less",
    "lack-of-fit": True,
    "means": "kind",
    "difference": True,
    "score": "new.csv",
    "shrink": True,
    "within": "region",
    "diagnostics": True,
    "keep": "day",
    "wide": True,
    "prefix": "b_",
    "level": 0.9,
    "adjust": "bh",
    "moderated": True,
}


def answers(fit, new, data=None):
    return {
        "coefficients": fit.coefficients(wide=True, prefix="b_"),
        "metrics": fit.metrics(),
        "anova": fit.anova(2, "bh"),
        "test": fit.test(KEYS["test"], "bh", level=0.9, alternative="less"),
        "lack_of_fit": fit.lack_of_fit(data=data),
        "means": fit.means("kind", True, 0.9, data=data),
        "score": fit.score(new),
        "shrink": fit.shrink("region", 0.9),
        "diagnostics": fit.diagnostics(data, keep="day"),
    }


@pytest.fixture(scope="module")
def expected(panel):
    return answers(gr.ols(FORMULA, panel, by=BY).moderated(), panel.assign(y=panel.y + panel.w))


@pytest.fixture
def files(cli, panel):
    panel.to_parquet("data.parquet", row_group_size=1000)
    panel.assign(y=panel.y + panel.w).to_csv("new.csv", index=False)


def assert_written(folder, expected):
    for name, table in expected.items():
        assert_same(pd.read_parquet(f"{folder}/{name}.parquet"), table, 1e-8)


@pytest.mark.parametrize("memory", ["1GB", "200kB"])
def test_each_question_has_its_flag(cli, files, expected, memory):
    flags = [f"--{name}" + f"={value}" * (value is not True) for name, value in KEYS.items()]
    keys = ("--by", "region", "--by", "store")
    cli("fit", "data.parquet", FORMULA, *keys, *flags, "--memory", memory, "-o", "out")
    assert_written("out", expected)
    for name, table in answers(gr.load("out"), "new.csv", "data.parquet").items():
        assert_same(table, expected[name], 1e-8)


def test_each_question_has_its_job_key(cli, files, expected, tmp_path, monkeypatch):
    keys = KEYS | {"data": "data.parquet", "formula": FORMULA, "by": BY}
    lines = [f"{name} = {'true' if value is True else repr(value)}" for name, value in keys.items()]
    Path("jobs.toml").write_text("\n".join(["[defaults]", *lines, "[[job]]", "[[job]]"]))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    cli("run", "../jobs.toml")
    assert_written("../job-2", expected)
    assert "skipped" in cli("run", "../jobs.toml", "--resume").stdout
    pd.read_csv("../new.csv")[:100].to_csv("../new.csv", index=False)
    assert "skipped" not in cli("run", "../jobs.toml", "--resume").stdout


def test_windows_keep_columns(cli, files, panel):
    command = ["fit", "data.parquet", "y ~ x", "--by=region", "--order=day", "--window=50"]
    command += ["--diagnostics", "--keep=w", "--memory=1500kB"]
    cli(*command, "-o", "out")
    expected = gr.rolling("y ~ x", panel, by="region", order="day", window=50).diagnostics(keep="w")
    assert_same(pd.read_parquet("out/diagnostics.parquet"), expected)
    assert_same(cli.table(*command), expected)


def test_predicting_in_every_group(cli, files):
    cli("fit", "data.parquet", "y ~ x", "--by", "region", "-o", "out")
    Path("grid.csv").write_text("case,x\nlow,0\nhigh,2\n")
    table, expected = cli.table("predict", "out", "grid.csv"), gr.load("out").predict({"x": [0, 2]})
    assert_same(table.drop(columns=["case", "x"]), expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--difference", "--difference goes with --means"),
        ("--anova --type 3", "--type must be"),
        ("--anova --family gamma", "or --type 2"),
        ("--shrink --within week", "--by columns"),
        ("--moderated --cov HC1", "classical errors"),
        ("--test x=0 --alternative above", "alternative"),
        ("--score absent.csv", "absent.csv"),
        ("--means z", "no column"),
        ("--diagnostics --keep absent", "no column 'absent'"),
    ],
)
def test_mistakes(cli, files, flags, message):
    assert message in cli.mistake("fit", "data.parquet", "y ~ x", *flags.split(), "-o", "out")
    assert not Path("out").exists()
