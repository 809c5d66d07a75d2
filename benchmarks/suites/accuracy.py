"""Correct digits against NIST's certified values, and the worst error against R."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import csv

import gpu_regress as gr
from benchmarks.harness import Bench

CERTIFIED_DIGITS = 15


def run(bench: Bench) -> None:
    beside = Path(__file__).parents[3] / "shared" / "reference"
    folder = Path(os.environ.get("GPU_REGRESS_REFERENCE", beside))
    if not (folder / "cases.json").exists():
        print("\nSkipped: set GPU_REGRESS_REFERENCE to the folder of reference answers.")
        return
    for name, certified in json.loads((folder / "nist/certified.json").read_text()).items():
        if bench.wants(case := f"NIST {name}, worst coefficient"):
            fit = gr.ols(certified["model"]["formula"], _read(folder / "nist" / certified["data"]))
            error = _relative_error(fit.estimate[0], certified["estimates"])
            digits = -np.log10(max(error, 10.0**-CERTIFIED_DIGITS))
            bench.figure(case, digits, "digits", at_least=7 if name == "Filip" else 13)

    errors = defaultdict(list)
    for case in json.loads((folder / "cases.json").read_text()):
        options = case["options"]
        kind = "glm" if "family" in options else "robust ols" if "cov" in options else "ols"
        if bench.wants(f"R, {kind}"):
            errors[kind] += _errors_against_r(folder, case)
    for kind, found in errors.items():
        bound = {"ols": 1e-8, "robust ols": 1e-7, "glm": 1e-5}[kind]
        bench.figure(f"R, {kind}: worst relative error in any table", max(found), at_most=bound)


def _read(path: Path) -> Any:
    return csv.read_csv(path).to_pandas()


def _relative_error(ours: Any, theirs: Any) -> float:
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    if not np.array_equal(np.isnan(ours), np.isnan(theirs)):
        return np.inf
    return float(np.nanmax(np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1e-300), initial=0))


def _errors_against_r(folder: Path, case: dict[str, Any]) -> list[float]:
    model, by = gr.glm if "family" in case["options"] else gr.ols, case["by"]
    fit = model(case["formula"], _read(folder / case["data"]), by=by, **case["options"])
    tables = {
        "coefficients": fit.coefficients,
        "fits": fit.metrics,
        "anova": fit.anova,
        "rows": lambda: fit.predict().combine_first(fit.diagnostics()).reset_index(names="row"),
    }
    errors = []
    for name in tables.keys() & case.keys():
        ours, theirs = tables[name](), _read(folder / case[name])
        labels = [label for label in (*by, "term", "row") if label in theirs]
        ours = theirs[labels].merge(ours, how="left", on=labels) if labels else ours
        errors += [_relative_error(ours[c], theirs[c]) for c in theirs.columns.difference(labels)]
    return errors
