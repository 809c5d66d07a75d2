"""The examples in the manual and in docstrings run, and the manual's links and tables are true."""

import doctest
import importlib
import inspect
import re
import shutil
from typing import get_args

import pytest

import gpu_regress as gr
from gpu_regress.models.estimator import Method
from gpu_regress.models.registry import MODELS
from gpu_regress.models.status import STATUS_NAMES
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = ("gpu.md", "large-data.md", "saved-models.md", "tutorial.md")
RUN = [p for p in PAGES if "```python" in p.read_text("utf-8") and p.name not in RUN_ELSEWHERE]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("gpu_regress", "cpu_fallback")
    for path in sorted((ROOT / package).rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_docstrings_examples_give_what_they_show(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


@pytest.mark.parametrize("page", RUN, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_they_show(page, request, tmp_path, monkeypatch, capsys):
    if ".plot(" in page.read_text("utf-8"):
        pyplot = pytest.importorskip("matplotlib.pyplot")
        pyplot.switch_backend("agg")
        request.addfinalizer(lambda: pyplot.close("all"))
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)
    assert blocks
    name = re.sub(r"\W", "_", page.name)
    (tmp_path / f"{name}.py").write_text("\n".join(blocks), "utf-8")  # a kernel needs a file
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module(name)
    if shown := re.findall(r"```\s*```text\n(.*?)```", page.read_text("utf-8"), re.S):
        assert capsys.readouterr().out.split() == "".join(shown).split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text("utf-8")))
    assert linked == {page.name for page in PAGES[1:]}


def table(page, first_heading):
    """The rows of a page's table, as dicts, without links or backticks."""
    text = (ROOT / "docs" / page).read_text("utf-8")
    lines = re.search(rf"^\| {first_heading} \|.*?(?=\n\n|\Z)", text, re.M | re.S)[0].splitlines()
    plain = [re.sub(r"\[|\]\(.*?\)|`", "", line) for line in lines]
    names, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in plain)
    return [dict(zip(names, row, strict=True)) for row in rows]


def ticked(rows, name):
    assert list(rows[0])[1:] == list(MODELS)
    return [next(iter(row.values())) for row in rows if row[name] == "yes"]


@pytest.mark.parametrize("name", MODELS)
def test_the_manual_lists_exactly_the_options_that_a_model_takes(name):
    cells = [row["Option"] for row in table("python.md", "Option")]
    cells += ticked(table("models.md", "Option"), name)
    own = {row["Function"]: row["Its own options"] for row in table("models.md", "Function")}
    listed = set(re.findall(r"\w+", " ".join([*cells, own[f"gr.{name}"]])))
    assert listed == inspect.signature(getattr(gr, name)).parameters.keys() - {"formula", "data"}
    assert MODELS[name].declared().keys() <= listed


@pytest.mark.parametrize("name", MODELS)
def test_the_manual_lists_exactly_the_methods_that_a_model_offers(name):
    model, rows = MODELS[name], table("models.md", "Method")
    assert {row["Method"].split(",")[0] for row in rows} == {*get_args(Method), "anova(type=2)"}
    offered = model.methods | ({"anova(type=2)"} if model.tests_terms.fget(model) else set())
    assert {cell.split(",")[0] for cell in ticked(rows, name)} == offered


def test_the_manual_lists_the_statuses_in_order_of_precedence():
    assert [row["Status"] for row in table("results.md", "Status")] == STATUS_NAMES
