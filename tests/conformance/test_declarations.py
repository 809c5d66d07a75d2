"""What a model declares is what every interface offers, and nothing else knows the model."""

import ast
import inspect
import json
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest
from typer.testing import CliRunner

import gpu_regress as gr
from gpu_regress.cli.commands import app
from gpu_regress.cli.flags import flag
from gpu_regress.cli.job import Job
from gpu_regress.inference.cov_types import COVARIANCES, Cov
from gpu_regress.models.estimator import Method
from gpu_regress.models.glm.families import FAMILIES, FamilyName, LinkName
from gpu_regress.models.registry import MODELS
from gpu_regress.spec import Spec

from ..conftest import ROOT
from .cases import QUESTIONS, SMALL, assert_same, each_example, each_model
from .examples import EXAMPLES


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SMALL.to_parquet("data.parquet")
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


def fit_command(case):
    words = ["fit", "data.parquet", case.formula, "--by", "g", "--model", case.model]
    for name, value in case.example.options.items():
        values = value if isinstance(value, list) else [value]
        words += [flag(name) if each is True else f"{flag(name)}={each}" for each in values]
    return [*words, "--backend", "cpu", "-o", "flags"]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_has_examples(name):
    assert EXAMPLES.get(name), "add some to tests/conformance/examples.py"


def test_each_method_is_asked_for():
    assert QUESTIONS.keys() == set(get_args(Method))


@pytest.mark.parametrize("name", MODELS)
def test_the_public_function_takes_the_declared_options(name):
    taken = inspect.signature(getattr(gr, name)).parameters
    common = {
        "formula",
        "data",
        "along",
        "backend",
        "threads",
        "memory",
        "temp_dir",
        *Spec.declared(),
    }
    assert taken.keys() == common | MODELS[name].declared().keys()
    for option, declared in {**Spec.declared(), **MODELS[name].declared()}.items():
        assert taken[option].default == (None if declared.default == () else declared.default)


def test_the_literals_list_what_is_registered():
    assert set(get_args(Cov)) == COVARIANCES.keys()
    assert set(get_args(FamilyName)) == FAMILIES.keys()
    assert set(get_args(LinkName)) == {link for each in FAMILIES.values() for link in each.links}


@each_model
def test_its_cost_covers_the_factors_and_matrices_that_it_keeps(case):
    rows, terms = SMALL[SMALL.g == "sound 0"], " + ".join(f"sin({at} * x)" for at in range(1, 7))
    fit = case.fit(rows, f"{case.formula} + {terms}")
    assert fit._solution.nbytes <= len(fit) * fit._model.bytes_per_group


@each_model
def test_each_unsupported_method_says_so(case, cli):
    fit, flags = case.fit(SMALL), Job.flags()
    for name in sorted(QUESTIONS.keys() - case.methods):
        refusal = f"is not offered for {case.model} "
        with pytest.raises(gr.RegressError, match=f"{name}.* {refusal}"):
            QUESTIONS[name](fit, None)
        if name in flags:
            value = ["any"] * flags[name].takes_one_value
            assert f"{flag(name)} {refusal}" in cli(*fit_command(case), flag(name), *value).stderr
    fit.save("saved")
    assert cli("predict", "saved", "data.parquet").exit_code == 2 * ("predict" not in case.methods)


@each_example
def test_flags_and_job_keys_equal_the_function(case, cli):
    keys = {"data": "data.parquet", "formula": case.formula, "by": "g", "model": case.model}
    keys |= {"name": "keys", "backend": "cpu", **case.example.options}
    lines = ["[[job]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    Path("jobs.toml").write_text("\n".join(lines))
    expected = {name: case.expected()[name] for name in ("coefficients", "metrics")}
    for folder, command in (("flags", fit_command(case)), ("keys", ["run", "jobs.toml"])):
        assert (result := cli(*command)).exit_code == 0, result.stderr
        assert_same({n: pd.read_parquet(f"{folder}/{n}.parquet") for n in expected}, expected)


@each_model
def test_summaries_and_the_report_show_it(case, tmp_path):
    fit = case.fit(SMALL[SMALL.g == "gaps"])
    title = repr(fit).removeprefix("<Fit> ").split(":")[0]
    assert title in fit.summary() and title in fit.summary("gaps") and title in fit._repr_html_()
    pytest.importorskip("matplotlib")
    assert title in fit.report(tmp_path / "report.html").read_text("utf-8")


def singles_out_a_model(node):
    """By comparing with its name or looking that up, or by its class."""
    if isinstance(node, ast.Name | ast.Attribute):
        return ast.unparse(node).split(".")[-1] in {model.__name__ for model in MODELS.values()}
    tests = ast.Compare | ast.MatchValue | ast.Subscript | ast.Dict | ast.Set | ast.Tuple | ast.List
    parts = ast.iter_child_nodes(node) if isinstance(node, tests) else ()
    return any(isinstance(part, ast.Constant) and part.value in MODELS for part in parts)


def model_tests(source):
    return [node.lineno for node in ast.walk(ast.parse(source)) if singles_out_a_model(node)]


def test_nothing_else_tests_which_model_it_has():
    package = ROOT / "gpu_regress"
    homes = [Path(inspect.getfile(model)) for model in MODELS.values()]
    allowed = {home.parent if home.stem == "__init__" else home for home in homes}
    allowed |= {package / "models" / "registry.py", package / "api", package / "__init__.py"}
    allowed.add(package / "fit" / "format_1.py")  # no new model is ever saved in that format
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in package.rglob("*.py")
        if not allowed & {path, *path.parents}
        for line in model_tests(path.read_text("utf-8"))
    ]
    assert found == []


@pytest.mark.parametrize(
    "line", ["kind != 'glm'", "kind in ('ols', 'glm')", "{'ols': 1}[kind]", "isinstance(it, Glm)"]
)
def test_such_a_line_is_found(line):
    assert model_tests(line)
