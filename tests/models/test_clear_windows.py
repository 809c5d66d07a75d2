"""The CPU's quick kernel for windows gives what the full one does, and leaves it the hard ones."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.models.rolling import fitting

TROUBLES = ("none", "gaps", "stuck", "exact", "spikes", "huge", "tiny", "offset", "float32")


def troubled(trouble: str) -> pd.DataFrame:
    rng, sizes = np.random.default_rng(5), [1, 3, 9, 40, 131, 300, 700]
    data = pd.DataFrame(rng.normal(size=(sum(sizes), 6)), columns=list("yabcde"))
    data["g"], data["t"] = (
        np.repeat(range(len(sizes)), sizes),
        rng.integers(1, 4, len(data)).cumsum(),
    )
    data["w"], some = 10 ** rng.uniform(-3, 3, len(data)), rng.random(len(data)) < 0.01
    stretch = data.index // 90 % 3 == 1
    if trouble == "gaps":
        data.loc[stretch, "y"], data.loc[rng.random(len(data)) < 0.1, "a"] = np.nan, np.nan
    elif trouble == "stuck":
        data.loc[stretch, "a"] = 0.3
    elif trouble == "exact":
        data.loc[stretch, "y"] = 2 * data.a[stretch]
    elif trouble == "spikes":
        data.loc[some, "a"] = rng.choice([np.inf, -np.inf, 1e4], some.sum())
    elif trouble in ("huge", "tiny"):
        scale = np.repeat([1, 1, 1e300, 1e200, 1e153, 1e110, 1e90], sizes)
        data["a"] *= scale if trouble == "huge" else 1 / scale
    elif trouble == "offset":
        data["a"], data["y"] = data.a + 1e9, data.y.where(data.index % 7 > 0) - 1e3
    elif trouble == "float32":
        data["a"] = np.where(stretch, 3 * data.b, data.a).astype(np.float32)
    return data


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a", {"window": 37}),
        ("y ~ a + b", {"window": 260, "min_obs": 8, "weights": "w"}),
        ("y ~ 0 + a + b + c + d + e", {"span": 90, "min_obs": 9}),
        ("y ~ a + b + c", {"min_obs": 8}),
        ("y ~ 1", {"span": 12}),
    ],
)
def test_both_kernels_agree(trouble, formula, options, monkeypatch):
    def tables():
        fit = gr.rolling(formula, troubled(trouble), by="g", order="t", backend="cpu", **options)
        tested = [fit.test("a = 1")] if "a" in formula else []
        return [fit.coefficients(), fit.metrics(), fit.diagnostics(), *tested]

    quick = tables()
    monkeypatch.setattr(fitting, "_are_simple", lambda _, runs, *__: np.zeros(len(runs) - 1, bool))
    for ours, full in zip(quick, tables(), strict=True):
        pd.testing.assert_frame_equal(ours, full, rtol=1e-7, atol=1e-11)
