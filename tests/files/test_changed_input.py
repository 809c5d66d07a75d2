"""Tables of rows are those of the data that was fitted, or there are none."""

import copy
import os

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr

from .conftest import assert_same
from .models import MODELS, fit_model

CHANGED = "has changed since it was fitted"
WHOLE_GROUPS = [name for name, (kind, *_) in MODELS.items() if kind != "rolling"]


@pytest.mark.parametrize("name", WHOLE_GROUPS)
def test_one_changed_cell_is_noticed(name, panel):
    data = panel[:3000].copy()
    fit = fit_model(name, data)
    data["unused"] = 1
    fit.diagnostics()
    data.loc[1, "z" if "lasso" in name else "x"] += 0.01
    for method in (fit.diagnostics, fit.predict):
        with pytest.raises(gr.RegressError, match=CHANGED):
            method()
    assert len(fit.predict(data)) == len(fit.diagnostics(panel[:3000]))


@pytest.mark.parametrize(
    ("formula", "options", "change"),
    [
        ("y ~ x", {}, lambda d: np.log(d["y"], out=d["y"])),
        ("y ~ x", {}, lambda d: np.add(d["y"], 1, out=d["y"])),
        ("y ~ x", {"weights": "w"}, lambda d: np.multiply(d["w"], 2, out=d["w"])),
        ("y ~ scale(x)", {}, lambda d: np.multiply(d["x"], 2, out=d["x"])),
        ("y ~ x", {"absorb": "g"}, lambda d: np.add(d["y"], 1, out=d["y"])),
        ("y ~ x", {"absorb": "g"}, lambda d: np.add(d["y"], d["g"], out=d["y"])),
        ("y ~ x", {"by": "g"}, lambda d: np.negative(d["g"], out=d["g"])),
        ("y ~ x", {"by": "g"}, lambda d: d.update({n: v[:4] for n, v in d.items()})),
    ],
)
def test_changes_that_leave_the_slopes_alone(formula, options, change, backend):
    data = {"g": np.repeat([-1, 1], 4), "x": np.tile([1.0, 2, 3, 4], 2), "w": np.ones(8)}
    data["y"] = np.array([1.0, 3, 2, 4, 2, 1, 5, 3])
    fit = gr.ols(formula, data, backend=backend, **options)
    change(data)
    with pytest.raises(gr.RegressError, match=CHANGED):
        fit.diagnostics()


def test_arrays_and_plots():
    x, y = np.arange(4.0)[:, None], np.array([1.0, 3, 2, 4])
    fit = gr.lstsq(x, y, intercept=True)
    assert_same(copy.deepcopy(fit).predict(), fit.predict())
    x *= 2
    with pytest.raises(gr.RegressError, match=CHANGED):
        copy.deepcopy(fit).predict()
    pytest.importorskip("matplotlib")
    with pytest.raises(gr.RegressError, match=CHANGED):
        fit.plot("scatter")


@pytest.mark.parametrize("tick", [0, 10**10], ids=["old file", "new file"])
def test_a_rewritten_file(tick, tmp_path, monkeypatch):
    monkeypatch.setattr("gpu_regress.data.files.listing._FINE_TICK_NS", tick)
    path = tmp_path / "data.csv"
    path.write_text("x,y\n1,1\n2,3\n3,2\n4,4\n")
    os.utime(path, ns=(1, 1))
    fit = gr.ols("y ~ x", path)
    before = fit.diagnostics()
    path.write_text("y,x\n1,1\n3,2\n2,3\n4,4\n")
    assert_same(fit.diagnostics(), before)
    path.write_text("x,y\n1,1\n2,3\n3,2\n4,5\n")
    with pytest.raises(gr.RegressError, match=CHANGED):
        fit.diagnostics()


@pytest.mark.parametrize("name", WHOLE_GROUPS)
def test_a_loaded_fit_takes_only_its_own_rows(name, panel, tmp_path):
    fit = fit_model(name, panel)
    fit.save(tmp_path)
    loaded, by = gr.load(tmp_path), MODELS[name][2].get("by")
    some = (
        panel
        if by is None
        else panel[panel.region == 1]
        if by == "region"
        else panel[panel.store == "store number 7"]
    )
    for rows in (some, some.sample(frac=1, random_state=0)):
        found = loaded.diagnostics(rows).sort_index(kind="stable")
        assert_same(found, fit.diagnostics().loc[some.index], 1e-7)
    for other in (some.assign(y=some.y + 0.01, won=1 - some.won), some[1:].dropna()):
        with pytest.raises(gr.RegressError, match="not the rows that were fitted"):
            loaded.diagnostics(other)


def test_an_exact_fit_takes_its_rows_in_any_order():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)) * 1e3, columns=["x", "z"])
    data["y"] = 0.1 * data.x
    assert len(gr.ols("y ~ x + z", data).diagnostics(data[::-1])) == 50
