"""Many responses on one design."""

import numpy as np
import pytest

import gpu_regress as gr
from tests.helpers import (
    COVARIANCES,
    D0,
    NAN,
    close,
    panel,
    refused,
    same_fit,
    same_table,
    with_holes,
)

OPTIONS = COVARIANCES | {"weights": {"weights": "w"}, "absorb": {"absorb": ["firm", "d"]}}


def test_four_points_and_their_double(backend):
    fit = gr.ols("y + I(2 * y) ~ x", D0, backend=backend)
    close([fit.estimate[:, 1], fit.std_error[:, 1]], [[0.8, 1.6], [0.18**0.5, 0.72**0.5]])
    assert list(fit.keys) == ["y", "I(2 * y)"]


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_each_response_equals_its_own_fit(backend, options):
    data = with_holes(panel([40, 35, 50]), ["y2", "x"])
    data["y3"] = data.y.mask((data.g == 1) & (data.c == "a")).astype(np.float32)
    data["y4"] = (data.v * 10).astype(int)
    names, terms = ["y", "y2", "y3", "y4"], "c + x + I(x**2)"
    options = {"by": "g", "backend": backend, **options}
    joint = gr.ols(f"~ {terms}", data, responses=names, **options)
    alone = [gr.ols(f"{name} ~ {terms}", data, **options) for name in names]
    for method in ("coefficients", "metrics", "anova", "optimum", "predict", "diagnostics"):
        table = getattr(joint, method)()
        assert list(table.columns[:2]) == ["g", "response"]
        for name, fit in zip(names, alone, strict=True):
            own = table[table.response == name].drop(columns="response")
            same_table(own, getattr(fit, method)())


def test_a_bad_response_spoils_no_other(backend):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 2)), rng.normal(size=(30, 75))
    y[3, 1], y[:, 2], y[:, 3], y[2:, 4], y[0, 5] = np.inf, NAN, 4.0, NAN, 1e14
    y[:2, 6], y[:2, 7] = [np.inf, -np.inf], [np.inf, NAN]
    y[:, 8:12] *= [1e-200, 1e200, 1e-9, 1e9]
    y[5, 20:30], y[6, 25:40] = NAN, NAN
    fit = gr.lstsq(x, y, intercept=True, backend=backend)
    stacked = gr.lstsq(np.broadcast_to(x, (75, 30, 2)), y.T, intercept=True, backend=backend)
    expected = ["ok", "non_finite", "too_few_rows", "exact_fit", "saturated", "ok", "non_finite"]
    assert list(fit.status[:7]) == expected
    assert list(fit.status) == list(stacked.status)
    for name in ("estimate", "std_error", "n_obs", "r_squared"):
        close(getattr(fit, name), getattr(stacked, name), atol=0)


def test_responses_of_a_long_group_agree_with_numpy(backend):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(9000, 3)), rng.normal(size=(9000, 5))
    close(gr.lstsq(x, y, backend=backend).estimate, np.linalg.lstsq(x, y)[0].T)


def test_the_formula_and_the_option_say_the_same(backend):
    data, options = panel(), {"by": "g", "backend": backend}
    listed = gr.ols("~ x", data, responses=["y", "y2"], **options)
    same_fit(listed, gr.ols("y + y2 ~ x", data, **options))
    assert list(listed.keys[:3]) == [(0, "y"), (0, "y2"), (1, "y")]
    assert "response" in gr.ols("~ x", data, responses=["y"], **options).metrics()


def test_thousands_of_named_responses():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=12), rng.normal(size=(3000, 12))
    columns = {f"gene {at}": values for at, values in enumerate(y)}
    fit = gr.ols("~ x", {"x": x, **columns}, responses=list(columns))
    assert list(fit.keys) == list(columns)
    close(fit.estimate, np.polynomial.polynomial.polyfit(x, y.T, 1).T)


@pytest.mark.parametrize(
    ("formula", "responses", "message"),
    [
        ("y ~ x", ["y2"], "leave out `responses`"),
        ("~ x", None, "no response"),
        ("~ x", [], "no response"),
        ("~ x", ["y", "y"], "'y' twice"),
        ("~ x", ["y", "yy2"], "Did you mean 'y2'"),
        ("~ x", ["y", "c"], "'c' holds text"),
        ("~ x", ["y", "x"], "both sides"),
    ],
)
def test_mistakes(formula, responses, message):
    with refused(message):
        gr.ols(formula, panel(), responses=responses)
