import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr

from ..conftest import ROOT
from .conftest import assert_same
from .test_reading import CLEAN


@pytest.fixture
def data(cli, panel):
    panel.to_parquet("data.parquet")
    return "data.parquet"


def process(*arguments, python=(), **options):
    command = [sys.executable, *python, "-m", "gpu_regress", *arguments]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, **options)


def test_help_shows_examples_and_loads_no_numerical_library():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    shown, imports = process("fit", "--help", python=("-X", "importtime"), **pipes).communicate()
    assert "gpu-regress fit examples/gapminder.csv" in shown
    assert not re.search(r"<(bool|str|list)", shown)
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pyarrow", "pandas", "numba", "scipy"}


def test_version_and_devices(cli):
    assert gr.__version__ in cli("--version").stdout
    assert cli("devices").stdout.startswith("cpu")


@pytest.mark.parametrize(
    "flags", ["--test x=0", "--anova", "--diagnostics", "--means kind", "--shrink"]
)
def test_without_a_folder_a_flag_prints_its_table(flags, cli, data):
    job = ("fit", data, "y ~ x + kind", "--by", "region", *flags.split())
    cli(*job, "-o", "out", "--format", "csv")
    assert cli(*job).stdout == Path(f"out/{flags.split()[0][2:]}.csv").read_text("utf-8-sig")


def test_a_pipe_gets_every_digit(cli, data, panel):
    result = cli("fit", data, "y ~ x", "--by", "region", "--backend", "cpu")
    assert "3 groups on cpu" in result.stderr and "3 ok" in result.stderr
    header, *rows = result.stdout.splitlines()
    assert header == "region,term,estimate,std_error,statistic,p_value,conf_low,conf_high,status"
    expected = gr.ols("y ~ x", panel, by="region", backend="cpu").estimate.ravel()
    assert [float(row.split(",")[2]) for row in rows] == expected.tolist()
    assert cli("fit", data, "y ~ x", "--quiet").stderr == ""


def test_a_glob_that_the_shell_has_expanded(cli, panel):
    panel[:50].to_csv("b.csv"), panel[50:99].to_csv("a.csv")
    expected = gr.ols("y ~ x", panel[:99]).coefficients()
    assert_same(cli.table("fit", "b.csv", "a.csv", "y ~ x"), expected)


def test_standard_input(cli, data):
    assert cli.table("fit", "-", "y ~ x", "--by", "g", stdin=CLEAN).estimate[1] == pytest.approx(
        0.8
    )
    piped = cli.table("fit", "-", "y ~ x", stdin=Path(data).read_bytes())
    assert_same(piped, cli.table("fit", data, "y ~ x"))


@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        ("ols", "y ~ x", {"weights": "w", "frequency": "week", "min_obs": 600, "cov": "HC1"}),
        ("ols", "y ~ x", {"absorb": "kind", "cov": "cluster", "cluster": "week", "threads": 1}),
        ("ols", "~ x", {"responses": "y", "cov": "HAC", "lags": 3, "order": "day"}),
        ("glm", "won ~ x", {"family": "binomial", "link": "probit", "offset": "w"}),
        ("penalized", "y ~ x + z", {"penalty": 0.1, "l1_ratio": 0.5, "positive": True}),
        ("rolling", "y ~ x", {"order": "day", "window": 5}),
        ("rolling", "y ~ x", {"order": "day", "span": 900.5}),
        ("rolling", "y ~ x", {"order": "day"}),
    ],
)
def test_each_option_is_a_flag(kind, formula, options, cli, data, panel):
    flags = [f"--{name.replace('_', '-')}={v}".removesuffix("=True") for name, v in options.items()]
    flags += ["--expanding"] * (list(options) == ["order"])
    expected = getattr(gr, kind)(formula, panel, by="store", **options).coefficients()
    assert_same(cli.table("fit", data, formula, "--by", "store", *flags), expected)


@pytest.mark.parametrize(
    ("named", "implied"), [("GLM", "--family=gaussian"), ("rolling", "--expanding")]
)
def test_a_model_that_is_named_has_its_functions_defaults(named, implied, cli, data):
    fit = ("fit", data, "y ~ x")
    assert_same(cli.table(*fit, "--model", named), cli.table(*fit, implied))


@pytest.mark.parametrize("suffix", ["parquet", "csv", "xlsx"])
def test_each_table_has_its_file(suffix, cli, panel):
    if suffix == "xlsx":
        pytest.importorskip("xlsxwriter"), pytest.importorskip("openpyxl")
    panel[:300].to_csv("data.csv")
    formula = "y ~ x + I(x**2)"
    flags = "--diagnostics --anova --optimum --fama-macbeth --lags 1 --adjust bh --level 0.9"
    flags += f" --test x=1 --by region -o out --format {suffix}"
    cli("fit", "data.csv", formula, *flags.split())
    fit = gr.ols(formula, panel[:300], by="region")
    expected = {
        "coefficients": fit.coefficients(0.9, "bh"),
        "metrics": fit.metrics(),
        "diagnostics": fit.diagnostics(),
        "anova": fit.anova(),
        "test": fit.test("x = 1", "bh", level=0.9),
        "optimum": fit.optimum(),
        "fama_macbeth": fit.fama_macbeth(1),
    }
    read = getattr(pd, f"read_{suffix}", partial(pd.read_excel, engine="openpyxl"))
    for name, table in expected.items():
        assert_same(read(f"out/{name}.{suffix}"), table)
    record = json.loads(Path("out/run.json").read_text())
    assert (record["version"], record["backend"]) == (gr.__version__, fit.backend)
    assert record["status_counts"] == {"ok": 3} and record["options"]["by"] == ["region"]
    assert record["seconds"] > 0


def test_the_wide_table_and_the_report(cli, data, panel):
    pytest.importorskip("matplotlib")
    cli("fit", data, "y ~ x", "--by", "region", "--wide", "--report", "-o", "out")
    expected = gr.ols("y ~ x", panel, by="region").coefficients(wide=True)
    assert_same(pd.read_parquet("out/coefficients.parquet"), expected)
    assert "<html" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--by stor", "Did you mean 'store'"),
        ("--weights x", "cannot be negative"),
        ("--lags 2", "only with cov='HAC'"),
        ("--family poisson --penalty 1", "cannot be combined"),
        ("--window 3 --expanding", "only one of"),
        ("--model gml", "Did you mean 'glm'"),
        ("--model ols --family gaussian", "`family` is not offered for ols"),
        ("--model glm --expanding", "`expanding` is not offered for glm"),
        ("--model penalized", "needs `penalty`"),
        ("--l1-ratio 1", "`l1_ratio` is not offered for ols"),
        ("--weights None", "no column 'None'"),
        ("--penalty 1 --anova -o out", "--anova is not offered for penalized"),
        ("--penalty 1 --anova --type 2", "only for ols, iv, glm, robust and quantile"),
        ("--q 0.5 --cov HC3", "quantile models, only for ols, iv, glm and rolling"),
        ("--q 0.5 --absorb g", "only for ols, iv and glm. Write C"),
        ("--responses y", "write it as '~ x'"),
        ("--report", "name a folder with -o"),
        ("--anova --optimum", "only one can be printed"),
        ("--format json -o out", "'json'"),
        ("--wide --adjust bh", "--wide"),
        ("--adjust fisher", "'fisher'"),
        ("--level 95", "level"),
        ("--test q=1 -o out", "'q"),
        ("--memory lots", "'lots'"),
        ("--encoding klingon", "'klingon'"),
        ("-o data.parquet", "is a file"),
        ("-o results.csv", "Write -o results --format csv"),
    ],
)
def test_a_mistake_is_one_message(flags, message, cli, data):
    assert message in cli.mistake("fit", data, "y ~ x", *flags.split())
    assert os.listdir() == [data]


@pytest.mark.parametrize("flags", [[], ["--wide"]])
def test_a_terminal_gets_a_table_in_which_keys_do_nothing(flags, cli):
    terminal, other_end = pytest.importorskip("pty").openpty()
    Path("data.csv").write_text(CLEAN.replace("b,", "[red]\x1b]0;t\x07,"))
    ends = {"stdout": other_end, "stderr": other_end}
    with process("fit", "data.csv", "y ~ x", "--by", "g", *flags, **ends) as child:
        os.close(other_end)
        shown = ""
        with suppress(OSError):  # which is how some systems say that the other end has closed
            while block := os.read(terminal, 2**16):
                shown += block.decode(errors="replace")
    os.close(terminal)
    assert child.returncode == 0
    assert "Intercept" in shown and "term,estimate" not in shown and "Reading" in shown
    assert "\x1b]" not in shown and "\x07" not in shown
    assert not flags or r"[red]\x1b]0;t\x07" in shown


def test_predictions_follow_the_rows_own_columns(cli):
    Path("data.csv").write_text(CLEAN)
    Path("new.csv").write_text("id;X;g;status\n007;5;a;=new\n8;NA;b;\n9;2,5;c;old\n")
    cli("fit", "data.csv", "log(y) ~ x", "--by", "g", "-o", "model")
    for _ in range(2):
        result = cli("predict", "model", "new.csv", "-o", "new.parquet", "--level", "0.8")
    assert "1 unseen_group" in result.stderr
    found = pd.read_parquet("new.parquet")
    assert list(found)[:5] == ["id", "x", "g", "status", "fitted"]
    assert found.loc[0, ["id", "x", "status"]].tolist() == ["007", 5, "=new"]
    assert found.status_.tolist() == ["ok", "missing_input", "unseen_group"]
    expected = gr.ols("log(y) ~ x", "data.csv", by="g").predict({"g": ["a"], "x": [5]}, 0.8)
    for name in ("fitted", "pred_low", "pred_high"):
        assert found[name][0] == pytest.approx(expected[name][0], rel=1e-12)
        assert found[f"{name}_response"][0] == pytest.approx(np.exp(expected[name][0]), rel=1e-12)
    assert cli.table("predict", "model", "new.csv").status[0] == "'=new"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("new.csv", "is an input"),
        ("model/model_fits.parquet", "is an input"),
        ("data.csv", "not replaced"),
        ("new.json", ".parquet, .csv or .xlsx"),
    ],
)
def test_predict_loses_no_file(target, message, cli):
    Path("data.csv").write_text(CLEAN), Path("new.csv").write_text("x\n1\n")
    cli("fit", "data.csv", "y ~ x", "-o", "model")
    assert message in cli.mistake("predict", "model", "new.csv", "-o", target)


def test_predict_loses_no_column(cli):
    Path("data.csv").write_text(CLEAN)
    Path("new.csv").write_text(",lot,x\nfirst,12E3,1\nsecond,5,2\n")
    Path("more.csv").write_text(",lot,x,note\nthird,6,3,late\n")
    cli("fit", "data.csv", "y ~ x", "-o", "model")
    found = cli.table("predict", "model", "new.csv", dtype=str)
    assert found.loc[0, ["index", "lot", "x"]].tolist() == ["first", "12E3", "1"]
    assert "no column 'note'" in cli.mistake("predict", "model", "new.csv", "more.csv")


@pytest.mark.parametrize(
    "flags",
    ["--weights a --weights b", "-o a --output b", "--level 0.9 --level 0.9", "--lags 1 --lags 2"],
)
def test_a_flag_of_one_value_cannot_be_repeated(flags, cli):
    assert "takes one value, but is given 2" in cli.mistake("fit", "a.csv", "y ~ x", *flags.split())
    assert "--output takes one" in cli.mistake("predict", "m", "a.csv", "-o", "a", "-o", "b")


def test_patterns_of_responses_and_no_model(cli):
    Path("data.csv").write_text(
        "x,gene_a,gene_b,gene_x,z\n1,1,2,0,0\n2,3,6,1,0\n3,2,C,0,0\n4,4,8,0,0\n"
    )
    fit = ("fit", "data.csv", "~ x + gene_x", "--na", "C", "--na", "-999", "--responses")
    cli(*fit, "gene_*", "--no-model", "-o", "out")
    assert pd.read_parquet("out/metrics.parquet").response.tolist() == ["gene_a", "gene_b"]
    assert not list(Path("out").glob("model*"))
    assert "No column matches" in cli.mistake(*fit, "probe_*")


def test_a_span_may_be_a_duration(cli):
    Path("data.csv").write_text("t,y\n2020-01-01,1\n2020-02-01,3\n2020-03-01,2\n2020-04-01,4\n")
    found = cli.table("fit", "data.csv", "y ~ 1", "--order", "t", "--span", "3mo")
    assert found.estimate.round(9).tolist()[1:] == [2, 2, 3]
    job = "[[job]]\ndata = 'data.csv'\nformula = 'y ~ 1'\norder = 't'\nna = [-9, 'C']\nspan = "
    Path("jobs.toml").write_text(f"{job}'32d'\n{job}32\n")
    cli("run", "jobs.toml")
    for folder in ("job-1", "job-2"):
        assert pd.read_parquet(f"{folder}/metrics.parquet").n_obs.tolist() == [1, 2, 2, 2]


def test_fama_macbeth_is_told_the_period(cli, panel):
    data = panel.assign(month=pd.Categorical(panel.week.map("week {}".format)))
    data.to_parquet("data.parquet")
    fit = ("fit", "data.parquet", "y ~ x", "--fama-macbeth", "-o", "out", "--by", "region", "--by")
    assert "Say with --time" in cli.mistake(*fit, "week")
    cli(*fit, "week", "--time", "week", "--lags", 1)
    expected = gr.ols("y ~ x", panel, by=["region", "week"]).fama_macbeth(1, "week")
    assert_same(pd.read_parquet("out/fama_macbeth.parquet"), expected)
    assert "order" in cli.mistake(*fit, "month", "--time", "month", "--lags", 1)
    cli(*fit, "month", "--time", "month")
    with pytest.raises(gr.RegressError, match="order"):
        gr.load("out").fama_macbeth(1, "month")
