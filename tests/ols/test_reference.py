"""R's and NIST's published answers."""

import json

import numpy as np
import pandas as pd
import pytest
from pyarrow import csv

import gpu_regress as gr
from tests.conftest import REFERENCE
from tests.helpers import close, close_columns

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]


def read(reference, path):
    return csv.read_csv(reference / path).to_pandas()


def fits_with(reference, table, backend):
    """Each least-squares case that has a table: its name, labels, data, fit and R's answer."""
    cases = json.loads((reference / "cases.json").read_text())
    cases = [case for case in cases if table in case and "family" not in case["options"]]
    assert cases
    for case in cases:
        data = read(reference, case["data"])
        fit = gr.ols(case["formula"], data, by=case["by"], backend=backend, **case["options"])
        yield case["name"], case["by"], fit, read(reference, case[table])


def agree(name, ours, theirs, labels, rtol=1e-8):
    assert len(ours) == len(theirs), name
    if labels:
        ours = theirs[labels].merge(ours, on=labels, validate="one_to_one")
    for column in theirs.columns.difference(labels):
        close(ours[column], theirs[column], rtol=rtol, atol=1e-300, name=f"{name}: {column}")


def test_coefficients_agree_with_r(reference, backend):
    for name, by, fit, expected in fits_with(reference, "coefficients", backend):
        assert fit.terms == list(dict.fromkeys(expected.term)), name
        agree(name, fit.coefficients(), expected, [*by, "term"])


def test_metrics_agree_with_r(reference, backend):
    for name, by, fit, expected in fits_with(reference, "fits", backend):
        agree(name, fit.metrics(), expected, by)


def test_anova_agrees_with_r(reference, backend):
    for name, by, fit, expected in fits_with(reference, "anova", backend):
        agree(name, fit.anova(), expected, [*by, "term"])


def test_rows_agree_with_r(reference, backend):
    for name, by, fit, expected in fits_with(reference, "rows", backend):
        for table in (fit.predict(), fit.diagnostics()):
            shared = ["row", *by, *table.columns.intersection(expected.columns).difference(by)]
            agree(name, table.reset_index(names="row"), expected[shared], ["row", *by])


def model_cases():
    path = REFERENCE / "models/cases.json"
    return json.loads(path.read_text()) if path.exists() else []


@pytest.mark.parametrize("case", model_cases(), ids=lambda case: case["name"])
def test_models_agree_with_r(reference, backend, case):
    folder = reference / "models"
    data = pd.read_csv(folder / case["data"], parse_dates=case["dates"])
    result = getattr(gr, case["model"])(case["formula"], data, backend=backend, **case["options"])
    for method, arguments in case["steps"].items():
        new = {"new": pd.read_csv(folder / arguments["new"])} if "new" in arguments else {}
        result = getattr(result, method)(**arguments | new)
    if case["model"] == "rolling":  # R's tables leave out the windows below `min_obs`
        result = result[result.status != "too_few_rows"]
    if "row" in case["on"]:
        result = result.assign(row=np.arange(len(result)))
    expected = read(folder, case["expected"])
    for name in set(case["dates"] or ()) & set(expected.columns):
        expected[name] = pd.to_datetime(expected[name]).astype(result[name].dtype)
    agree(case["name"], result, expected, case["on"], case["rtol"])


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(reference, backend, name):
    certified = json.loads((reference / "nist/certified.json").read_text())[name]
    data = read(reference, f"nist/{certified['data']}")
    fit = gr.ols(certified["model"]["formula"], data, backend=backend)
    assert fit.terms == certified["terms"]
    close(fit.estimate[0], certified["estimates"], rtol=1e-7 if name == "Filip" else 1e-13, atol=0)
    tolerances = {"rtol": 1e-6 if name == "Filip" else 1e-10, "atol": 0}
    close(fit.std_error[0], certified["std_errors"], **tolerances)
    close(fit.sigma, certified["residual_sd"], **tolerances)
    close(fit.r_squared, certified["r_squared"], **tolerances)
    assert fit.status[0] == ("ok" if float(certified["residual_sd"]) else "exact_fit")


def test_hsb2_as_published(reference, backend):
    fit = gr.ols("write ~ read", read(reference, "data/hsb2.csv"), backend=backend)
    close(fit.estimate, [[23.95944, 0.5517051]], rtol=2e-7)
    close(fit.std_error, [[2.805744, 0.0527178]], rtol=1e-6)


def test_galtons_children_regress_to_the_mean(reference, backend):
    fit = gr.ols("child ~ parent", read(reference, "data/galton.csv"), backend=backend)
    close(fit.test("parent = 1").f_statistic, [73.9], atol=0.05)


def test_chemreact_has_a_maximum_that_no_block_identifies_alone(reference, backend):
    data = read(reference, "data/chemreact.csv")
    surface = "Time + Temp + I(Time**2) + I(Temp**2) + Time:Temp"
    best = gr.ols(f"Yield ~ Block + {surface}", data, backend=backend).optimum()
    close_columns(best, {"Time": [86.86], "Temp": [176.67]}, atol=0.005)
    assert (best.kind[0], best.inside[0]) == ("maximum", True)
    apart = gr.ols(f"Yield ~ {surface}", data, by="Block", backend=backend).optimum()
    assert apart[["Time", "Temp", "fitted", "kind", "inside"]].isna().all(axis=None)


def test_fatalities_clustered_by_the_absorbed_state(reference, backend):
    data = read(reference, "data/fatalities_two_years.csv")
    options = {"absorb": ["state", "year"], "cluster": "state", "backend": backend}
    table = gr.ols("I(1e4 * fatal / pop) ~ beertax", data, **options).coefficients()
    close(table.std_error, [0.354966], rtol=2e-6)


def test_petersens_fama_macbeth_error(reference, backend):
    fit = gr.ols("y ~ x", read(reference, "data/petersen.csv"), by="year", backend=backend)
    assert np.round(fit.fama_macbeth().std_error[1], 4) == 0.0333
