"""The stationary points of quadratic surfaces."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import NAN, close, close_columns, panel, refused

SURFACE = "a + b + I(a**2) + I(b**2) + a:b"
RESULTS = ["fitted", "kind", "inside"]


def grid(curvature, at, height=5.0):
    a, b = (axis.ravel() for axis in np.meshgrid(np.arange(-2.0, 3), np.arange(10.0, 15)))
    away = np.column_stack([a, b]) - at
    return pd.DataFrame({"a": a, "b": b, "y": height + ((away @ curvature) * away).sum(axis=1)})


def test_planted_surfaces(backend):
    cases = [
        ([[-2, 0.5], [0.5, -1]], (0.5, 11.0), "maximum", True),
        ([[3, 0], [0, 1]], (0.0, 20.0), "minimum", False),
        ([[1, 2], [2, 1]], (-2.0, 14.0), "saddle", True),
    ]
    data = pd.concat([grid(case[0], case[1]).assign(g=at) for at, case in enumerate(cases)])
    table = gr.ols(f"y ~ {SURFACE}", data, by="g", backend=backend).optimum()
    assert list(table.columns) == ["g", "a", "b", "a_se", "b_se", *RESULTS, "status"]
    close(table[["a", "b"]], [case[1] for case in cases])
    close(table.fitted, 5)
    assert list(zip(table.kind, table.inside, strict=True)) == [case[2:] for case in cases]


@pytest.mark.parametrize(
    "terms",
    [
        "b:a + I(b^2) + I(a*a) + b + a",
        "a * b + I(a**2) + I(b**2)",
        "a + b + I(a**2) + I(b**2) + I(a * b)",
        f"c + {SURFACE}",
        f"0 + c + {SURFACE}",
        f"0 + {SURFACE} + c",
    ],
)
def test_the_point_is_where_the_prediction_is_flat(backend, terms):
    data = panel([60, 50]).rename(columns={"x": "a", "z": "b"})
    fit = gr.ols(f"y ~ {terms}", data, by="g", backend=backend)
    best = fit.optimum().assign(c="a")
    close(best.fitted, fit.predict(best).fitted)
    for name in "ab":
        sides = [fit.predict(best.assign(**{name: best[name] + step})).fitted for step in (-1, 1)]
        close(*sides)


def test_one_variable_far_from_the_origin(backend):
    year = np.arange(1990, 2020)
    fit = gr.ols("y ~ t + I(t**2)", {"t": year, "y": 7 - (year - 2003.5) ** 2}, backend=backend)
    close_columns(fit.optimum(), {"t": 2003.5, "fitted": 7})


def test_units_do_not_hide_the_curvature(backend):
    data = grid([[-2, 0.5], [0.5, -1]], (0.5, 11.0))
    data = data.assign(a=data.a * 1e-9, b=data.b * 1e9)
    table = gr.ols(f"y ~ {SURFACE}", data, backend=backend).optimum()
    close_columns(table, {"a": 0.5e-9, "b": 11e9}, atol=0)


def test_a_surface_without_a_stationary_point_has_none(backend):
    peak = grid([[-1, 0], [0, -1]], (0, 12))
    parts = [
        grid([[1, 1], [1, 1]], (0, 12)),  # a ridge
        peak.assign(y=peak.a + 0.1 * peak.b),  # a plane
        peak.assign(y=0.3),
        peak[peak.a.abs() == 1],  # the square is dropped
        peak.assign(y=NAN),
    ]
    data = pd.concat([part.assign(g=at) for at, part in enumerate([*parts, peak])])
    table = gr.ols(f"y ~ {SURFACE}", data, by="g", backend=backend).optimum()
    assert table.loc[:4, ["a", "b", *RESULTS]].isna().all(axis=None)
    assert table.kind[5] == "maximum"


def test_inside_means_the_range_of_the_usable_rows(backend):
    x = np.array([1.0, 2, 3, 4, 9])
    data = {"x": x, "y": np.where(x < 9, -((x - 6) ** 2), NAN)}
    assert not gr.ols("y ~ x + I(x**2)", data, backend=backend).optimum().inside[0]


@pytest.mark.parametrize(
    "terms",
    [
        "x + z",
        "x + I(x**2) + z",
        "x + I(x**2) + I(x**3)",
        "x + I(x**2) + log(x)",
        "c * x + I(x**2)",
        "c",
        "1",
    ],
)
def test_other_models_are_refused(terms):
    with refused("quadratic surface"):
        gr.ols(f"y ~ {terms}", panel()).optimum()
