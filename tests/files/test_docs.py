import re
import shlex
import shutil

import pytest
from typer.main import get_command

from gpu_regress.cli.commands import app

from ..conftest import ROOT


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "written"),
    [("command-line", "forecast.csv"), ("saved-models", "results/model"), ("large-data", "spill")],
)
def test_the_examples_run(name, written, cli, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    names = {"__name__": "docs"}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page(name), re.S):
        if "dask" in code:  # its own tests start a cluster
            continue
        if language == "python":
            exec(code, names)
        else:
            for line in code.replace("\\\n", "").splitlines():
                cli(*shlex.split(line)[1:])
    assert (tmp_path / written).exists()


def test_every_flag_is_documented():
    commands = get_command(app).commands.values()
    flags = {flag for command in commands for each in command.params for flag in each.opts}
    documented = set(re.findall(r"`(--?[\w-]+)", page("command-line")))
    assert {flag for flag in flags if flag.startswith("-")} <= documented
