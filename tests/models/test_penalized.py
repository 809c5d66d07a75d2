"""Penalised and non-negative fits, against scikit-learn, SciPy and their optimality conditions."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import gpu_regress as gr
from tests.helpers import D0, close, groups_of, panel, refused, same_fit, same_table, with_holes

NAMES = [f"x{at}" for at in range(8)]
FORMULA = f"y ~ {' + '.join(NAMES)}"


def correlated(sizes, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=(len(g), 8)) + 2 * rng.normal(size=(len(g), 1)) + 5
    y = x @ [2, -1.5, 0, 0, 0.3, 0, 1, -0.1] + rng.normal(size=len(g))
    return pd.DataFrame(x, columns=NAMES).assign(g=g, y=y, w=rng.uniform(0.1, 9, len(g)))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("l1_ratio", "positive"), [(1, False), (0.4, False), (0, False), (0.9, True)]
)
def test_estimates_match_scikit_learn(backend, l1_ratio, positive, weights, intercept):
    linear_model = pytest.importorskip("sklearn.linear_model")
    data, options = correlated([40, 5, 9, 300]), {"l1_ratio": l1_ratio, "positive": positive}
    formula = FORMULA if intercept else f"{FORMULA} - 1"
    fit = gr.penalized(
        formula, data, by="g", penalty=0.2, weights=weights, backend=backend, **options
    )
    assert set(fit.status) == {"ok"}
    predicted = fit.predict()
    for at, rows in groups_of(data):
        w = rows.w.to_numpy() if weights else np.ones(len(rows))
        truth = linear_model.ElasticNet(
            0.2, tol=1e-14, max_iter=10**6, fit_intercept=intercept, **options
        )
        if l1_ratio == 0:
            truth = linear_model.Ridge(0.2 * w.sum(), fit_intercept=intercept, solver="svd")
        truth.fit(rows[NAMES], rows.y, sample_weight=w)
        close(fit.estimate[at], [*[truth.intercept_] * intercept, *truth.coef_], atol=1e-7)
        assert (fit.estimate[at, int(intercept) :] == 0).tolist() == (truth.coef_ == 0).tolist()
        close(predicted.fitted[rows.index], truth.predict(rows[NAMES]), atol=1e-7)
        if intercept:
            close(fit.r_squared[at], truth.score(rows[NAMES], rows.y, w), atol=1e-8)


def test_non_negative_fits_match_scipy_also_with_few_rows_and_repeated_terms(backend):
    data = correlated([1, 2, 3, 5, 8, 9, 20, 60] * 8).assign(x3=lambda d: d.x0, x5=0.0)
    data[NAMES] -= 5 * (data.g % 3 == 0).to_numpy()[:, None]
    fit = gr.penalized(f"{FORMULA} - 1", data, by="g", positive=True, backend=backend)
    assert (fit.estimate >= 0).all()
    assert set(fit.status) == {"rank_deficient"}
    for at, rows in groups_of(data):
        truth = optimize.nnls(rows[NAMES], rows.y)[0]
        close(rows[NAMES] @ fit.estimate[at], rows[NAMES] @ truth, atol=1e-8)


@pytest.mark.parametrize("penalty", [1e-6, 1e-2, 3.0])
def test_the_lasso_is_optimal_on_wide_collinear_badly_scaled_designs(backend, penalty):
    rng, n_terms = np.random.default_rng(1), 25
    g = np.repeat(np.arange(30), rng.integers(2, 40, 30))
    x = (rng.normal(size=(len(g), n_terms)) + 9 * rng.normal(size=(len(g), 1))).round()
    x[:, 3], x[:, 4], x[:, 5] = x[:, 0], x[:, 1] - x[:, 2], 7
    x[:, 8:] *= 10.0 ** rng.integers(-3, 4, n_terms - 8)
    y, names = x[:, :3].sum(1) + rng.normal(size=len(g)), [f"x{at}" for at in range(n_terms)]
    data = dict(zip(names, x.T, strict=True)) | {"g": g, "y": y}
    fit = gr.penalized("y ~ .", data, by="g", penalty=penalty, backend=backend)
    assert set(fit.status) == {"ok"}
    residual = fit.diagnostics().residual.to_numpy()
    for at, b in enumerate(fit.estimate[:, 1:]):
        centred = x[g == at] - x[g == at].mean(0)
        gradient = centred.T @ residual[g == at] / len(centred)
        excess = np.where(
            b == 0, np.maximum(abs(gradient) - penalty, 0), gradient - penalty * np.sign(b)
        )
        close(excess / (centred.std(0) + 1e-3), 0, atol=1e-9)


@pytest.mark.parametrize("penalty", [1e-4, 0.01, 0.3])
@pytest.mark.parametrize("l1_ratio", [0.1, 0.5, 0.99])
def test_a_wide_elastic_net_meets_its_optimality_conditions(backend, l1_ratio, penalty):
    rng, names = np.random.default_rng(0), [f"x{at}" for at in range(60)]
    x, y = rng.normal(size=(8, 10, 60)) + rng.normal(size=(8, 10, 1)), rng.normal(size=(8, 10))
    data = pd.DataFrame(x.reshape(80, 60), columns=names).assign(y=y.ravel(), g=np.arange(80) // 10)
    fit = gr.penalized("y ~ .", data, by="g", penalty=penalty, l1_ratio=l1_ratio, backend=backend)
    assert set(fit.status) == {"ok"}
    slopes, threshold = fit.estimate[:, 1:], penalty * l1_ratio
    residual = y - fit.estimate[:, :1] - np.einsum("gnp,gp->gn", x, slopes)
    pull = np.einsum("gnp,gn->gp", x, residual) / 10 - (penalty - threshold) * slopes
    close(residual.sum(axis=1), 0, atol=1e-12)
    close(pull[slopes != 0], threshold * np.sign(slopes[slopes != 0]), rtol=0, atol=1e-12)
    assert (np.abs(pull[slopes == 0]) <= threshold + 1e-12).all()


def test_scale_standardises_within_each_group(backend):
    data, options = (
        correlated([30, 50]),
        {"by": "g", "penalty": 0.3, "l1_ratio": 0.5, "backend": backend},
    )
    by_hand = data.assign(
        **data.groupby("g")[NAMES[:2]].transform(lambda v: (v - v.mean()) / v.std())
    )
    scaled = gr.penalized("y ~ scale(x0) + scale(x1)", data.assign(x0=data.x0 * 1e6), **options)
    close(scaled.estimate, gr.penalized("y ~ x0 + x1", by_hand, **options).estimate)


def test_offsets_and_extreme_units_cost_no_digits(backend):
    x, y = np.array(D0["x"]), np.array(D0["y"])
    shifted = gr.penalized("y ~ x", {"x": x + 1.7e9, "y": y}, penalty=0.5, backend=backend)
    close(shifted.estimate[0, 1], 0.4, rtol=1e-13)
    close(shifted.predict().fitted, 1.5 + 0.4 * x, rtol=1e-13)
    huge = gr.penalized("y ~ x", {"x": x * 1e180, "y": y}, penalty=0.5e180, backend=backend)
    close(huge.estimate, [[1.5, 0.4e-180]], atol=0)


def test_a_group_is_fitted_as_if_alone_whatever_its_levels_and_neighbours(backend):
    data = with_holes(panel(), ["x", "y"])
    data = data[((data.g != 1) | (data.c != "a")) & ((data.g != 2) | (data.c != "c"))]
    data = data.assign(x=data.x.mask(data.g == 3, np.inf))
    options = {"penalty": 0.05, "l1_ratio": 0.5, "frequency": "f", "backend": backend}
    fit = gr.penalized("y + y2 ~ c + x", data, by="g", **options)
    assert fit.status[::2].tolist() == ["ok", "baseline_absent", "rank_deficient", "non_finite"]
    for at, kept in [(0, [0, 1, 2, 3]), (1, [0, 2, 3]), (2, [0, 1, 3])]:
        rows = data[data.g == at]
        alone = gr.penalized(
            "y ~ c + x", rows.loc[rows.index.repeat(rows.f)].assign(f=1), **options
        )
        close(fit.estimate[2 * at, kept], alone.estimate[0])
        assert np.isnan(np.delete(fit.estimate[2 * at], kept)).all()
    predicted = fit.predict({"g": [1, 1, 2, 3], "c": ["a", "b", "c", "a"], "x": [1.0] * 4})
    assert predicted.status[::2].tolist() == ["not_estimable", "ok", *["not_estimable"] * 2]


def test_there_is_no_inference_and_the_model_can_be_saved(tmp_path):
    data = correlated([30, 4])
    fit = gr.penalized(FORMULA, data, by="g", penalty=0.1)
    assert fit.coefficients()[["std_error", "p_value", "conf_low"]].isna().all(axis=None)
    assert fit.metrics()[["sigma", "f_statistic", "aic"]].isna().all(axis=None)
    assert fit.predict().se_fit.isna().all() and fit.diagnostics().hat.isna().all()
    for method in (fit.anova, lambda: fit.test("x0 = 0"), lambda: fit.vcov):
        with refused("not offered for penalized models"):
            method()
    fit.save(tmp_path / "model")
    same_fit(gr.load(tmp_path / "model"), fit)
    same_table(gr.load(tmp_path / "model").predict(data), fit.predict())


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "needs `penalty`"),
        ({"penalty": -1}, "`penalty` must be a number of at least 0"),
        ({"penalty": 1, "l1_ratio": 2}, "from 0 to 1"),
        ({"penalty": 1, "cov": "HC1"}, "`cov` is not offered for penalized"),
    ],
)
def test_mistakes_are_named(options, said):
    with refused(said):
        gr.penalized("y ~ x", D0, **options)
