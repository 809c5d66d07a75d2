"""Interacted effects, effects alone, and effects with several columns of clusters."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_regress as gr
from tests.files.conftest import Command
from tests.helpers import (
    NAN,
    Textbook,
    close,
    close_columns,
    groups_of,
    panel,
    refused,
    same_table,
    with_holes,
)


def numbered(data, *names):
    return data.groupby(list(names)).ngroup()


@pytest.mark.parametrize(
    "effects", [["c:d"], ["firm", "c : d"], ["c:d:f", "firm:d"]], ids=lambda names: "+".join(names)
)
def test_an_interaction_has_a_level_for_each_combination(backend, effects):
    data = with_holes(panel([90, 120]), ["x", "c", "firm"], share=0.04)
    joined = {
        f"e{at}": numbered(data, *e.replace(" ", "").split(":")) for at, e in enumerate(effects)
    }
    options = {"by": "g", "weights": "w", "cluster": "firm", "backend": backend}
    fit = gr.ols("y ~ x + z", data, absorb=effects, **options)
    expected = gr.ols("y ~ x + z", data.assign(**joined), absorb=list(joined), **options)
    for table in ("coefficients", "metrics", "diagnostics"):
        same_table(getattr(fit, table)(), getattr(expected, table)())


def test_a_saved_interaction_predicts_only_the_combinations_that_it_saw(tmp_path):
    data = panel([80]).query("not (c == 'a' and firm == 2)").astype({"c": "category"})
    fit = gr.ols("y ~ x", data, absorb="c:firm")
    fit.save(tmp_path)
    cases = [("b", 2, "ok"), ("a", 2, "unseen_level"), ("q", 1, "unseen_level")]
    cases += [(None, 1, "missing_input"), ("a", NAN, "missing_input")]
    new = pd.DataFrame(cases, columns=["c", "firm", "expected"]).assign(x=1.0)
    cell = data.query("c == 'b' and firm == 2")
    for each in (fit, gr.load(tmp_path)):
        table = each.predict(new)
        assert list(table.status) == list(new.expected)
        close(table.fitted[0], cell.y.mean() + fit.estimate[0, 0] * (1 - cell.x.mean()))
        assert list(each.predict(new[3:]).status) == ["missing_input"] * 2


def test_a_column_with_a_colon_in_its_name(tmp_path):
    data = panel([60]).assign(**{"c:d": lambda data: data.firm})
    for given, meant in (("c:d", "firm"), ("`c:d`", "firm"), ("`c:d`:c", "firm:c")):
        gr.ols("y ~ x", data, absorb=given).save(tmp_path)
        expected = gr.ols("y ~ x", data, absorb=meant).predict()
        same_table(gr.load(tmp_path).predict(data), expected)


def test_the_dot_leaves_out_an_interaction_s_columns():
    assert gr.ols("y ~ .", panel()[["y", "x", "c", "d"]], absorb="c:d").terms == ["x"]


@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}, {"cluster": ["firm", "d"]}], ids=str)
@pytest.mark.parametrize("effects", [["c"], ["c", "firm"]], ids="+".join)
def test_effects_alone_equal_their_dummies(backend, effects, options):
    data = with_holes(panel([50, 65]), ["y", "c"])
    fit = gr.ols("y ~ 1", data, by="g", absorb=effects, weights="w", backend=backend, **options)
    formula = "y ~ " + " + ".join(f"C({name})" for name in effects)
    assert (fit.terms, len(fit.coefficients()), set(fit.status)) == ([], 0, {"ok"})
    for at, rows in groups_of(data):
        expected = Textbook(formula, rows, "w").metrics()
        names = ["n_obs", "df_resid", "r_squared", "adj_r_squared", "sigma", "aic"]
        close_columns(fit.metrics().loc[at], {name: expected[name] for name in names})
    listed = gr.ols(formula, data, by="g", weights="w")
    close(fit.predict().fitted, listed.predict().fitted)
    close(fit.diagnostics().residual, listed.diagnostics().residual)
    if len(effects) == 1 and not options:
        same_table(fit.diagnostics(), listed.diagnostics())
        same_table(fit.predict(), listed.predict())


def test_effects_alone_refuse_what_needs_a_term():
    fit = gr.ols("y + y2 ~ 1", panel(), by="g", absorb="c")
    assert "R-squared" in fit.summary()
    with refused("only absorbed effects"):
        fit.test("x = 0")
    with refused("no terms"):
        fit.plot()


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 1"])
def test_from_a_file_and_the_command_line(formula, tmp_path):
    data, cli = with_holes(panel([60, 70]), ["c"]), Command()
    data["code"] = data.firm.map("{:03}".format)  # text, which a file must not turn into numbers
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    flags = ["--by", "g", "--absorb", "code:d", "--absorb", "c", "--report"]
    cli("fit", path, formula, *flags, "-o", tmp_path / "model")
    expected = gr.ols(formula, data, by="g", absorb=["code:d", "c"]).predict()
    close(cli.table("predict", tmp_path / "model", path).fitted, expected.fitted)


def clustered_errors(data, effects, clusters):
    """By inclusion and exclusion, on the rows that are not alone in a level."""
    n_before = 0
    while len(data) != n_before:
        n_before = len(data)
        data = data[np.all([data[name].duplicated(keep=False) for name in effects], axis=0)]

    def dummies(names):
        each = (pd.get_dummies(data[name], dtype=float) for name in names)
        return np.column_stack([np.ones(len(data)), *each])

    columns = data[["x", "z", "y"]].to_numpy()
    left = columns - dummies(effects) @ np.linalg.lstsq(dummies(effects), columns)[0]
    x, y = left[:, :2], left[:, 2]
    bread = np.linalg.inv(x.T @ x)
    scores, meat = pd.DataFrame(x * (y - x @ bread @ x.T @ y)[:, None], data.index), 0
    for size in range(1, len(clusters) + 1):
        for names in combinations(clusters, size):
            totals = scores.groupby([data[name] for name in names]).sum().to_numpy()
            meat -= (-1) ** size * totals.T @ totals
    crossing = [e for e in effects if (data.groupby(e)[clusters].nunique().max() > 1).all()]
    n, k, g = (
        len(data),
        2 + np.linalg.matrix_rank(dummies(crossing)),
        data[clusters].nunique().min(),
    )
    return np.sqrt(np.diag(bread @ meat @ bread) * g / (g - 1) * (n - 1) / (n - k)), g - 1


@pytest.mark.parametrize("clusters", [["p", "q"], ["q", "r"], ["r", "q", "p"]], ids="+".join)
@pytest.mark.parametrize("effects", [["a"], ["a", "b"], ["b", "c", "a"]], ids="+".join)
def test_an_effect_nested_in_any_clusters_is_not_counted(backend, effects, clusters):
    data = panel([400, 500]).assign(a=lambda d: d.t // 8, b=lambda d: d.t % 23)
    data.loc[data.t < 4, "a"] = -1 - data.t  # alone, and the only rows of their clusters
    data = data.assign(p=data.a // 2, q=data.b.where(data.g == 0, data.t % 29), r=data.t * 7 % 31)
    data = with_holes(data, ["q"], share=0.02)
    fit = gr.ols("y ~ x + z", data, by="g", absorb=effects, cluster=clusters, backend=backend)
    for at, rows in groups_of(data):
        errors, df = clustered_errors(rows.dropna(), effects, clusters)
        close(fit.std_error[at], errors)
        close(fit.p_value[at], 2 * stats.t.sf(np.abs(fit.estimate[at] / errors), df), atol=0)
