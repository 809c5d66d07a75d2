import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.conftest import ROOT


@pytest.fixture(scope="session")
def gapminder():
    return pd.read_csv(ROOT / "examples" / "gapminder.csv")


@pytest.fixture(scope="session")
def countries(gapminder):
    return gr.ols("lifeExp ~ year", gapminder, by="country")


@pytest.fixture
def shops():
    """Three groups of 20 rows, interleaved."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({"shop": ["a", "b", "c"] * 20, "x": random.uniform(1, 9, 60)})
    data["z"], data["w"] = random.normal(size=60), random.integers(1, 5, 60)
    data["kind"] = random.choice(["p", "q", "r"], 60)
    data["y"] = 1 + 0.5 * data.x + data.z + random.normal(size=60)
    data["v"] = -data.x + random.normal(size=60)
    return data


@pytest.fixture
def troubled():
    """A group for each status of least squares, named after it."""
    x, kind = [1.0, 2, 3, 4, 5, 6], list("pqrpqr")
    y = [1.0, 3, 2, 4, 8, 5]
    groups = {
        "ok": (x, kind, y),
        "exact_fit": (x, kind, [2 * each for each in x]),
        "rank_deficient": ([1.0] * 6, kind, y),
        "baseline_absent": (x, list("qrqrqr"), y),
        "saturated": (x[:4], kind[:4], y[:4]),
        "too_few_rows": (x, kind, [np.nan] * 6),
        "non_finite": (x, kind, [np.inf, *y[1:]]),
    }
    data = pd.concat(
        pd.DataFrame({"g": name, "x": x, "kind": kind, "y": y})
        for name, (x, kind, y) in groups.items()
    )
    return gr.ols("y ~ x + kind", data, by="g")


@pytest.fixture
def pyplot():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")
