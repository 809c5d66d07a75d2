"""A mistake in a call or its data gets one error that names the cause."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpu_regress as gr
from tests.helpers import D0, panel, refused


def test_the_error_is_a_value_error():
    assert issubclass(gr.RegressError, ValueError)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "Firm"}, "no column 'Firm'. Did you mean 'firm'"),
        ({"by": "nothing like it"}, "There are: 'g'"),
        ({"by": ["g", "g"]}, "'g' twice"),
        ({"by": 3}, "`by`"),
        ({"weights": "c"}, "'c' holds text"),
        ({"weights": np.ones(3)}, "`weights` takes the name"),
        ({"frequency": "w"}, "'w' must hold whole numbers"),
        ({"min_obs": -1}, "`min_obs`"),
        ({"min_obs": 2.5}, "`min_obs`"),
        ({"cov": "HC4"}, "'HC4'"),
        ({"cov": "cluster"}, "needs `cluster`"),
        ({"cluster": ["firm", "t", "c", "d"]}, "at most 3 columns"),
        ({"cluster": "firm", "cov": "HC1"}, "only with cov='cluster'"),
        ({"cov": "HAC"}, "needs `lags`"),
        ({"cov": "HAC", "lags": -1}, "`lags`"),
        ({"cov": "HAC", "lags": 10**9}, "at most"),
        ({"cov": "HAC", "lags": 1, "order": "c"}, "'c' holds text"),
        ({"cov": "HAC", "lags": 1, "frequency": "f"}, "`frequency`"),
        ({"lags": 2}, "only with cov='HAC'"),
        ({"cov": "HC1", "order": "t"}, "only with cov='HAC'"),
        ({"backend": "cuda"}, "`backend`"),
        ({"threads": 0}, "`threads`"),
        ({"memory": "lots"}, "`memory`"),
        ({"weight": "w"}, "Did you mean 'weights'"),
        ({"family": "poisson"}, "`family` is not offered for ols"),
    ],
)
def test_options(options, message):
    with refused(message):
        gr.ols("y ~ x", panel(), **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame(D0)[:0], "no rows"),
        (pa.table(D0)[:0], "no rows"),
        ({"x": [], "y": []}, "no rows"),
        ({}, "no column"),
        ({"X": D0["x"], "y": D0["y"]}, "Did you mean 'X'"),
        ({" x": D0["x"], "y": D0["y"]}, "Did you mean ' x'"),
        (D0 | {"x": [1, 2]}, "'y' has 4 rows, but 'x' has 2"),
        (D0 | {"x": 1.0}, "'x' must be one-dimensional"),
        (D0 | {"x": np.ones((4, 2))}, "'x' must be one-dimensional"),
        (D0 | {"x": [1, "two", 3, 4]}, "'x' must hold values of one type"),
        (D0 | {"x": np.ones(4, complex)}, "'x'"),
        (D0 | {"x": [[1]] * 4}, "'x'"),
        (D0 | {"y": list("1234")}, "'y' holds text"),
        (pd.DataFrame(np.ones((4, 3)), columns=["x", "x", "y"]), "more than one column called 'x'"),
        (np.ones((4, 2)), "`data` must be"),
        (None, "`data` must be"),
    ],
)
def test_data(data, message):
    with refused(message):
        gr.ols("y ~ x", data)


def test_arguments_in_the_wrong_order():
    with refused("formula comes first"):
        gr.ols(panel(), "y ~ x")


@pytest.mark.parametrize(
    ("option", "value"),
    [("weights", -0.5), ("weights", -np.inf), ("frequency", -1), ("frequency", np.inf)],
)
def test_an_impossible_weight_names_its_row(backend, option, value):
    data = panel().assign(w=lambda data: np.where(data.index == 17, value, 1))
    with refused(f"`{option}` column 'w'.* row 17"):
        gr.ols("y ~ x", data, by="g", backend=backend, **{option: "w"})


@pytest.mark.parametrize("role", ["by", "absorb"])
def test_lists_cannot_label_rows(role):
    with refused("'key'"):
        gr.ols("y ~ x", D0 | {"key": [[1], [1], [2], [2]]}, **{role: "key"})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.coefficients(level=95), "`level`"),
        (lambda fit: fit.predict(level=0), "`level`"),
        (lambda fit: fit.test("x = 0", level=np.nan), "`level`"),
        (lambda fit: fit.coefficients(adjust="sidak"), "'sidak'"),
        (lambda fit: fit.coefficients(adjust="bh", wide=True), "wide"),
        (lambda fit: fit.test("x = 0", value=1), "`value`"),
        (lambda fit: fit.test(np.eye(2), value=[1, 2, 3]), "`value`"),
    ],
)
def test_methods(call, message):
    with refused(message):
        call(gr.ols("y ~ x", D0))


def test_series_whose_rows_could_be_matched_two_ways_are_refused():
    x, y = pd.Series(D0["x"]), pd.Series(D0["y"])
    with refused("'x' and 'y' have different indexes"):
        gr.ols("y ~ x", {"x": x, "y": y.sort_values()})


def test_polars_objects_are_no_keys():
    pl = pytest.importorskip("polars")
    data = pl.DataFrame(D0).with_columns(
        g=pl.Series([frozenset([1]) for _ in range(4)], dtype=pl.Object)
    )
    with refused("'g' has the type Object"):
        gr.ols("y ~ x", data, by="g")
