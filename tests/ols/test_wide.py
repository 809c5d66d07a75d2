"""Hundreds of terms, where a library factors and solves: the same answers as the kernels'."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.data import dense
from tests.helpers import close, same_table

TERMS = dense.LEAST_TERMS + 5


def test_one_wide_regression_matches_numpy_on_any_threads():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(9000, TERMS))
    y = x @ rng.normal(size=TERMS) + rng.normal(size=9000)
    fit, alone = (gr.lstsq(x, y, intercept=True, backend="cpu", threads=n) for n in (2, 1))
    design = np.column_stack([np.ones(9000), x])
    estimate, squares = np.linalg.lstsq(design, y)[:2]
    variances = np.diag(np.linalg.inv(design.T @ design)) * squares / (9000 - TERMS - 1)
    close(fit.estimate[0], estimate)
    close(fit.std_error[0], np.sqrt(variances))
    close(fit.vcov[0], np.linalg.inv(design.T @ design) * fit.sigma[0] ** 2, atol=1e-15)
    assert (fit.estimate == alone.estimate).all() and (fit.std_error == alone.std_error).all()


def test_wide_robust_errors_are_the_same_on_any_threads_and_beside_any_groups():
    rng = np.random.default_rng(0)
    x, y, g = rng.normal(size=(9500, TERMS)), rng.normal(size=9500), np.arange(9500) < 500
    fit = gr.lstsq(x, y, groups=g, cov="HC0", backend="cpu", threads=2)
    alone = gr.lstsq(x[~g], y[~g], cov="HC0", backend="cpu", threads=1)
    assert (fit.std_error[0] == alone.std_error[0]).all()
    influence = np.linalg.pinv(x[~g]) * (y[~g] - x[~g] @ alone.estimate[0])
    close(alone.std_error[0], np.linalg.norm(influence, axis=1))


def troubled(offset):
    rng = np.random.default_rng(1)
    sizes = [9000, 40, 40, 40, 40, 40, 40, 40, 40, 3, 40]
    g = np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame({"g": g, "c": rng.choice([*"abc"], len(g)), "one": 1.0})
    data["x"], data["z"], noise = rng.normal(size=(3, len(g)))
    data["w"], data["f"] = rng.uniform(0.1, 5, len(g)), rng.integers(0, 3, len(g))
    data["y"] = data.x - data.z + noise * (g != 1)
    data.loc[g == 2, "z"] = 2 * data.x + 1
    data.loc[g == 3, "x"] = (data.x * 64).round() + offset
    data.loc[g == 4, "y"] *= 1e200
    data.loc[g == 5, "c"] = data.c.replace("a", "b")
    data.loc[g == 6, "x"] = 0.1
    data.loc[data.index[g == 7][3], ["z", "f"]] = np.inf, 1
    data.loc[g == 8, "y"] = np.nan
    data.loc[::50, "x"] = np.nan
    data["t"], data["firm"] = rng.integers(0, 300, len(g)), rng.zipf(1.3, len(g)) % 2**20
    data.loc[200:6500, "firm"] = 3  # one cluster fills a tile
    return data


@pytest.mark.parametrize(
    ("model", "terms", "options"),
    [
        (gr.ols, "x + z + c", {}),
        (gr.ols, "0 + c + x + z", {"weights": "w", "frequency": "f", "cov": "HC1"}),
        (gr.ols, "0 + one + x + z", {"weights": "w"}),
        (gr.ols, "x + z + c", {"memory": "200kB"}),
        (gr.ols, "x + z + c", {"cov": "HC0", "memory": "200kB"}),
        (gr.ols, "x + z", {"cov": "HC2", "weights": "w", "absorb": "c"}),
        (gr.ols, "x + z + c", {"cov": "HC3", "frequency": "f"}),
        (gr.ols, "x + z + c", {"cluster": "firm", "weights": "w", "frequency": "f"}),
        (gr.ols, "x + z", {"cluster": ["firm", "t"]}),
        (gr.ols, "x + z + c", {"cov": "HAC", "lags": 3, "weights": "w"}),
        (gr.ols, "x + z + c", {"cov": "HAC", "lags": 50, "order": "t"}),
        (gr.penalized, "x + z + c", {"penalty": [0.3, 0.01], "weights": "w"}),
    ],
)
def test_troubled_groups_get_the_kernels_results(model, terms, options, monkeypatch):
    data = troubled(0 if "one" in terms else 2.0**40)  # only an intercept can take up an offset

    def tables():
        fit = model(f"y ~ {terms}", data, by="g", backend="cpu", **options)
        return fit.coefficients(), fit.metrics()

    expected = tables()
    monkeypatch.setattr(dense, "LEAST_TERMS", 1)
    for found, wanted in zip(tables(), expected, strict=True):
        same_table(found, wanted)


@pytest.mark.parametrize("l1_ratio", [1, 0.7])
def test_far_more_terms_than_rows(backend, l1_ratio):
    linear_model = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(2)
    x = rng.normal(size=(30, TERMS))
    data = pd.DataFrame(x).add_prefix("x").assign(y=x[:, -4:].sum(axis=1) + rng.normal(size=30))
    for penalty in (0.3, 0.003):
        fit = gr.penalized("y ~ .", data, penalty=penalty, l1_ratio=l1_ratio, backend=backend)
        truth = linear_model.ElasticNet(penalty, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
        close(fit.estimate[0, 1:], truth.fit(x, data.y).coef_, rtol=1e-6, atol=1e-8)
        close(fit.r_squared[0], truth.score(x, data.y), rtol=1e-7)
