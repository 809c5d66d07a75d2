import re
import shutil

import pytest

from tests.conftest import ROOT

pytest.importorskip("jinja2")


def test_the_tutorial_runs_and_prints_what_it_shows(pyplot, tmp_path, monkeypatch, capsys):
    tutorial = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", tutorial, re.S):
        exec(code, names)
        assert capsys.readouterr().out.split() == shown.split()
    pictures = set(re.findall(r"\(images/(.*?)\)", tutorial))
    assert pictures == {path.name for path in tmp_path.glob("*.png")}
    assert pictures <= {path.name for path in (ROOT / "docs" / "images").iterdir()}
    assert "Rwanda" in (tmp_path / "gapminder.html").read_text("utf-8")
