"""Quantile regression, against SciPy's linear programmes and statsmodels."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import gpu_regress as gr
from cpu_fallback import CpuBackend

from .test_robust import table, terms_of


def loss(residual, q):
    return (residual * (q - (residual < 0))).sum()


def linear_programme(x, y, q):
    """By its dual: the estimates, and the least loss."""
    found = optimize.linprog(
        -y, A_eq=sparse.csr_array(x.T), b_eq=np.zeros(x.shape[1]), bounds=(q - 1, q)
    )
    return -found.eqlin.marginals, -found.fun


def kernel_covariance(x, residual, q):
    z = stats.norm.ppf(q)
    shape = stats.norm.ppf(0.975) ** 2 * 1.5 * stats.norm.pdf(z) ** 2 / (2 * z * z + 1)
    reach = (shape / len(x)) ** (1 / 3)
    while reach > min(q, 1 - q):
        reach /= 2
    spread = min(residual.std(ddof=1), stats.iqr(residual) / 1.34)
    width = (stats.norm.ppf(q + reach) - stats.norm.ppf(q - reach)) * spread
    bread = np.linalg.inv(x.T * stats.norm.pdf(residual, scale=width) @ x)
    return q * (1 - q) * bread @ x.T @ x @ bread


@pytest.mark.parametrize("weights", [None, "w"])
def test_everything_is_as_in_r(weights, backend):
    rows, qs = table([15, 40, 101, 600, 4200]), [0.03, 0.5, 0.8]
    fit = gr.quantile("y ~ x + z", rows, by="g", q=qs, weights=weights, backend=backend)
    metrics, predictions = fit.metrics(), fit.predict()
    assert set(fit.status) == {"ok"}
    for at, (key, q) in enumerate(fit.keys):
        own = rows[rows.g == key]
        w = own.w.to_numpy() if weights else np.ones(len(own))
        x, y = terms_of(own) * w[:, None], own.y.to_numpy() * w
        estimate, least = linear_programme(x, y, q)
        vcov = kernel_covariance(x, y - x @ estimate, q)
        assert_allclose(fit.estimate[at], estimate, 1e-8)
        assert_allclose(fit.vcov[at], vcov, 1e-7)
        statistic = estimate / np.sqrt(np.diag(vcov))
        assert_allclose(
            fit.p_value[at], 2 * stats.t.sf(np.abs(statistic), len(own) - 3), 1e-4, 1e-300
        )
        assert_allclose(metrics.objective[at], least, 1e-10)
        explained = 1 - least / linear_programme(x[:, :1], y, q)[1]
        assert_allclose(metrics.pseudo_r_squared[at], explained, 1e-8)
        new, x = predictions[predictions["quantile"] == q].loc[own.index], terms_of(own)
        assert_allclose(new.fitted, x @ estimate, atol=1e-8)
        assert_allclose(new.se_fit**2, ((x @ vcov) * x).sum(axis=1), 1e-7)
    assert predictions.pred_low.isna().all()


def test_statsmodels_agrees_as_nearly_as_it_converges():
    sm = pytest.importorskip("statsmodels.api")
    rows = table([301])
    theirs = sm.QuantReg(rows.y, terms_of(rows)).fit(0.7, p_tol=1e-10, max_iter=5000)
    fit = gr.quantile("y ~ x + z", rows, q=0.7)
    assert_allclose(fit.estimate[0], theirs.params, 1e-4)
    assert_allclose(fit.metrics().pseudo_r_squared, theirs.prsquared, 1e-5)


TIED = {
    "whole numbers": lambda rows: rows.round(),
    "discrete terms": lambda rows: rows.assign(x=np.sign(rows.x), z=rows.z.round()),
    "discrete response": lambda rows: rows.assign(y=np.sign(rows.y)),
    "mostly zero": lambda rows: rows.assign(y=rows.y.clip(2) - 2),
    "tenths and years": lambda rows: rows.assign(x=2000 + rows.index % 7, y=rows.y.round() / 10),
    "duplicates": lambda rows: rows.iloc[rows.index // 4 * 4].set_axis(rows.index),
}


@pytest.mark.parametrize("kind", TIED)
@pytest.mark.parametrize("q", [0.25, 0.5])
def test_ties_give_the_least_loss_at_a_vertex_whatever_the_order(kind, q, backend):
    rows = TIED[kind](table([8, 12, 16, 20, 40, 100] * 3 + [4400], 4))
    fit = gr.quantile("y ~ x + z", rows, by="g", q=q, backend=backend)
    for at, own in rows.groupby("g"):
        x, y = terms_of(own), own.y.to_numpy()
        residual = y - x @ np.nan_to_num(fit.estimate[at])
        assert loss(residual, q) == pytest.approx(linear_programme(x, y, q)[1], 1e-9, 1e-9)
        assert np.linalg.matrix_rank(x[np.abs(residual) < 1e-9]) == fit.rank[at]
    with mock.patch.object(CpuBackend, "tile_rows", lambda *_: 30):
        other = gr.quantile("y ~ x + z", rows.sample(frac=1, random_state=0), by="g", q=q)
    assert list(other.status) == list(fit.status)
    assert_allclose(other.estimate, fit.estimate, atol=1e-9)
    assert_allclose(other.std_error, fit.std_error, 1e-7, 1e-9)


@pytest.mark.parametrize("formula", ["y ~ 0 + x + z", "y ~ 0 + c + x", "y ~ c * (x + z)"])
def test_other_designs(formula):
    import patsy

    rows = table([150]).assign(c=lambda rows: (rows.index % 10).astype(str))
    y, x = (np.asarray(each) for each in patsy.dmatrices(formula, rows))
    found, least = gr.quantile(formula, rows, q=0.4), linear_programme(x, y[:, 0], 0.4)[1]
    assert_allclose(loss(found.diagnostics().residual, 0.4), least, 1e-10)
    constant = np.ones((len(y), 1)) * ("c" in formula)
    explained = 1 - least / linear_programme(constant, y[:, 0], 0.4)[1]
    assert_allclose(found.metrics().pseudo_r_squared, explained, 1e-9)


def test_frequencies_repeat_rows():
    rows = table([30, 51, 20]).assign(f=lambda rows: rows.index % 4, x=lambda rows: rows.x.round())
    counted = gr.quantile("y ~ x", rows, by="g", frequency="f")
    repeated = gr.quantile("y ~ x", rows.loc[rows.index.repeat(rows.f)], by="g")
    pd.testing.assert_frame_equal(counted.coefficients(), repeated.coefficients(), rtol=1e-8)


@pytest.mark.parametrize("size", [60, 5000])
@pytest.mark.parametrize("wild", [1e15, -9.97e36, 1e300])
def test_how_far_out_an_outlier_is_does_not_matter(size, wild):
    rows = table([size])
    near, far = (
        gr.quantile("y ~ x + z", rows.assign(y=rows.y.mask(rows.index == 0, value)))
        for value in (1e4 * np.sign(wild), wild)
    )
    assert_allclose(far.estimate, near.estimate, 1e-10)
    assert_allclose(far.std_error, near.std_error, 1e-9)


def test_residuals_without_a_spread_give_estimates_and_a_status():
    rows = table([50]).assign(y=lambda rows: 3 + (rows.index % 10 == 0))
    fit = gr.quantile("y ~ x", rows)
    assert fit.status[0] == "zero_scale" and np.isnan(fit.std_error).all()
    assert_allclose(fit.estimate[0], [3, 0], atol=1e-14)
    assert fit.metrics().objective[0] == pytest.approx(2.5)


def test_each_response_and_quantile_is_a_fit_of_its_own(tmp_path):
    rows = table([30, 41]).assign(v=lambda rows: rows.y.mask(rows.index % 7 == 0) ** 2)
    fit = gr.quantile("~ x", rows, by="g", responses=["y", "v"], q=np.array([0.9, 0.2]))
    assert fit.keys.names == ["g", "response", "quantile"]
    for at, (key, response, q) in enumerate(fit.keys):
        alone = gr.quantile(f"{response} ~ x", rows[rows.g == key], q=q)
        assert_allclose(fit.estimate[at], alone.estimate[0], 1e-12)
    assert "2 groups by g, 2 responses, 2 quantiles" in fit.summary()
    assert "v, q=0.9: x" in fit.summary()
    assert "quantile = 0.9" in fit.summary((1, "v", 0.9))
    fit.save(tmp_path)
    pd.testing.assert_frame_equal(gr.load(tmp_path).predict(rows), fit.predict())


@pytest.mark.parametrize("q", [0, 1, 50, "0.5", None, [], [0.5, 0.5], [0.5, np.nan], True])
def test_a_wrong_quantile_is_refused(q):
    with pytest.raises(gr.RegressError, match="`q`"):
        gr.quantile("y ~ x", table([9]), q=q)


def test_a_regressor_takes_one_quantile():
    from gpu_regress.sklearn import GroupedRegressor

    rows = table([30, 41])
    found = GroupedRegressor("x", by="g", model="quantile").fit(rows, rows.y).predict(rows)
    assert_allclose(found, gr.quantile("y ~ x", rows, by="g").fitted)
    with pytest.raises(gr.RegressError, match="one quantile"):
        GroupedRegressor("x", model="quantile", options={"q": [0.1, 0.9]}).fit(rows, rows.y)


@pytest.mark.parametrize("response", ["y", "spreading", "whole", "zeros"])
def test_sifting_a_long_wide_group_changes_nothing(response, backend, monkeypatch):
    rows = table([4500, 40, 4200]).assign(c=lambda rows: (rows.index**2 % 11).astype(str))
    rows = rows.assign(spreading=rows.y * np.exp(2 * rows.z), whole=rows.y.round())
    rows = rows.assign(zeros=rows.y.clip(0), f=rows.index % 3, x=rows.x.mask(rows.index % 50 == 1))
    options = {"by": "g", "q": [0.05, 0.5], "frequency": "f"}
    sifted = gr.quantile(f"{response} ~ x + z + c", rows, backend=backend, **options)
    monkeypatch.setattr("gpu_regress.models.quantile.sifting._LEAST_TERMS", 100)
    whole = gr.quantile(f"{response} ~ x + z + c", rows, backend="cpu", **options)
    assert_allclose(sifted.estimate, whole.estimate, atol=1e-9)
    assert list(sifted.status) == list(whole.status)
