import csv
import errno
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.data.files.replacing import replacing_folder

from ..conftest import ROOT
from .test_reading import CLEAN

KEYS = ["=1+1", "+1", "-a", "@b", "'=c", 'd, "e"\nf', "<r>g</r>", "https://h.example", "007"]
FIT = ("fit", "data.csv", "y ~ x", "--by", "g")


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def earlier(cli):
    Path("data.csv").write_text(CLEAN)
    cli(*FIT, "-o", "out", "--anova", "--format", "csv")
    return contents("out")


@pytest.fixture
def odd_keys(cli):
    data = pd.DataFrame({"=g": KEYS * 2, "y": range(2 * len(KEYS))})
    data.to_parquet("data.parquet")
    return "fit", "data.parquet", "y ~ 1", "--by", "=g", "-o", "out"


def test_text_in_csv_is_guarded_and_read_back(cli, odd_keys):
    cli(*odd_keys, "--format", "csv")
    with open("out/metrics.csv", newline="") as file:
        written = {row[0] for row in csv.reader(file)}
    assert written == {"'=g", *(f"'{key}" for key in KEYS[:5]), *KEYS[5:]}
    assert gr.ols("n_obs ~ 1", "out/metrics.csv", by="=g").keys.tolist() == sorted(KEYS)


def test_text_in_xlsx_is_text(cli, odd_keys):
    openpyxl = pytest.importorskip("openpyxl")
    cli(*odd_keys, "--format", "xlsx")
    cells = openpyxl.load_workbook("out/metrics.xlsx").active["A"]
    assert [cell.value for cell in cells] == ["=g", *sorted(KEYS)]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_a_sheet_that_would_overflow_is_refused_before_any_is_written(cli, earlier, monkeypatch):
    pytest.importorskip("xlsxwriter")
    monkeypatch.setattr("gpu_regress.data.files.writing.SHEET_ROWS", 5)
    monkeypatch.setattr("gpu_regress.cli.results.table_writer", None)
    message = cli.mistake(*FIT, "-o", "out", "--format", "xlsx", "--diagnostics")
    assert "diagnostics table has 8 rows" in message
    assert contents("out") == earlier


def test_only_our_own_files_are_replaced(cli, earlier):
    Path("out/notes.txt").write_text("mine")
    cli(*FIT, "-o", "out")
    assert not list(Path("out").glob("*.csv"))
    assert Path("out/notes.txt").read_text() == "mine"
    Path("out/metrics.csv").write_text("mine")
    before = contents("out")
    assert "metrics.csv' was not written by" in cli.mistake(*FIT, "-o", "out", "--format", "csv")
    assert contents("out") == before


def test_the_input_is_never_replaced(cli, earlier):
    assert "is an input" in cli.mistake("fit", "out/anova.csv", "df ~ 1", "-o", "out")
    assert "input folder" in cli.mistake("fit", ".", "y ~ x", "-o", ".")
    assert contents("out") == earlier
    assert len(cli.table("fit", ".", "y ~ x")) == 2  # the results beside it are not read


@pytest.mark.parametrize(("step", "call"), [("fsync", 2), ("replace", 4), ("replace", 11)])
def test_a_failing_disk_leaves_the_earlier_results(step, call, cli, earlier, monkeypatch):
    calls, real = [], getattr(os, step)

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, step, failing)
    assert "No space left" in cli("fit", "data.csv", "x ~ y", "-o", "out", status=1).stderr
    assert contents("out") | {".gpu-regress.json": 0} == earlier | {".gpu-regress.json": 0}


def test_a_killed_run_leaves_the_earlier_results(cli, earlier):
    script = (
        "import os, pathlib\n"
        "from gpu_regress.data.files.replacing import replacing_folder\n"
        "with replacing_folder(pathlib.Path('out'), 'run.json') as staging:\n"
        "    (staging / 'metrics.csv').write_text('half')\n"
        "    os._exit(9)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 9
    assert contents("out").items() > earlier.items()
    cli(*FIT, "-o", "out", "--anova", "--format", "csv")
    assert contents("out").keys() == earlier.keys()


def test_a_duration_in_csv_is_days(cli):
    pd.DataFrame({"g": pd.to_timedelta([36, None], "h"), "y": 1}).to_parquet("data.parquet")
    assert cli.table("fit", "data.parquet", "y ~ 1", "--by", "g").g.fillna(0).tolist() == [1.5, 0]


@pytest.mark.parametrize("then", ["fit", "fit of no file", "load", "run"])
def test_a_kill_between_any_two_renames_leaves_whole_results(then, cli, earlier):
    shutil.copytree("out", "before")
    Path("jobs.toml").write_text("[[job]]\ndata = 'no.csv'\nformula = 'y ~ x'\noutput = 'out'")
    real, states = os.replace, []

    def photographing(*move):
        if not Path(move[0]).name.startswith("."):  # as the lock's own files do
            states.append(shutil.copytree("out", f"state {len(states)}"))
        real(*move)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", photographing)
        cli("fit", "data.csv", "x ~ y", "-o", "out", "--diagnostics")
    later = contents("out")
    assert len(states) > 10
    for at, state in enumerate(states):
        shutil.rmtree("out")
        os.rename(state, "out")
        if then == "load":
            assert gr.load("out").terms[1] == "xy"[at > 0]
        elif then == "run":
            cli("run", "jobs.toml", status=2)
        else:
            cli.mistake("fit", "data.csv" if then == "fit" else "no.csv", "y ~ z", "-o", "out")
        found = {name: content for name, content in contents("out").items() if content}
        assert found == (later if at else earlier)


def test_two_writers_never_mix_their_files(tmp_path, monkeypatch):
    real = os.replace
    monkeypatch.setattr(os, "replace", lambda *move: (time.sleep(0.002), real(*move)))

    def write(text):
        for _ in range(3):
            with replacing_folder(tmp_path, "run.json") as staging:
                for name in ("a", "b", f"only {text}", "run.json"):
                    (staging / name).write_text(text)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "123"))
    found = contents(tmp_path)
    del found[".gpu-regress.json"]
    assert len(found) == 4 and len(set(found.values())) == 1


def test_a_slow_writer_keeps_its_unfinished_files(tmp_path):
    with replacing_folder(tmp_path, "run.json") as staging:
        (staging / "run.json").write_text("slow")
        gr.ols("y ~ x", {"x": [1, 2, 3], "y": [1, 3, 2]}).save(tmp_path)
    assert contents(tmp_path).keys() == {"run.json", ".gpu-regress.json"}
