"""Separated rows, against linear programming, and the fit of the rest, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, special

import gpu_regress as gr
from tests.helpers import NAN, close, same_fit, same_table

CASES = {
    "logit": {"family": "binomial"},
    "probit": {"family": "binomial", "link": "probit"},
    "trials": {"family": "binomial", "weights": "trials"},
    "poisson": {"family": "poisson"},
    "cloglog": {"family": "binomial", "link": "cloglog"},
    "quasibinomial": {"family": "quasibinomial"},
    "quasipoisson": {"family": "quasipoisson"},
    "negative_binomial": {"family": "negative_binomial"},
}
COUNTS = {
    "poisson",
    "quasipoisson",
    "negative_binomial",
}
SALES = pd.DataFrame({"x": [1, 2, 3, 4, 1, 2], "day": list("aaaabb"), "y": [9, 7, 4, 3, 0, 0]})


def separated_rows(x, side):
    """Those that some direction moves outwards, while it moves no row in any other way."""
    edge = side != 0
    n, p = int(edge.sum()), x.shape[1]
    found = optimize.linprog(
        np.r_[np.zeros(p), -np.ones(n)],
        np.hstack([-x[edge] * side[edge, None], np.eye(n)]),
        np.zeros(n),
        np.hstack([x[~edge], np.zeros((len(x) - n, n))]),
        np.zeros(len(x) - n),
        bounds=[(None, None)] * p + [(0, 1)] * n,
    )
    return np.isin(np.arange(len(x)), np.flatnonzero(edge)[found.x[p:] > 0.5])


def small_groups(case, n_groups, seed=3):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), rng.integers(6, 30, n_groups))
    x = np.column_stack([np.ones(len(g)), rng.normal(size=len(g)), rng.integers(0, 4, len(g))])
    x = np.column_stack([x, rng.random(len(g)) < np.where(g % 2, 0.25, 0.75)])
    eta, trials = x @ [-1.5, 1.5, 0.5, 0.5] * (1 + g % 3), 2 if case == "trials" else 1
    if case in COUNTS:
        return g, x, rng.poisson(np.exp(eta / 3 - 1))
    return g, x, rng.binomial(trials, special.expit(eta)) / trials


@pytest.mark.parametrize("case", CASES)
def test_rows_and_terms_are_those_that_a_linear_programme_finds(backend, case):
    g, x, y = small_groups(case, 120)
    side = np.where(y == 0, -1, (y == 1) & (case not in COUNTS))
    apart = np.concatenate([separated_rows(x[g == at], side[g == at]) for at in range(120)])
    affected = np.bincount(g, apart) > 0
    assert 0.15 < affected.mean() < 0.85
    full_rank = np.array([np.linalg.matrix_rank(x[g == at]) == 4 for at in range(120)])
    for scale, shift in [(1, 0), ([1, 1e-9, 1e12, 1e-3], 0), (1, [0, 0, 1.7e9, 0])]:
        data = pd.DataFrame(x * scale + shift, columns=list("iabc")).assign(g=g, y=y, trials=2)
        fit = gr.glm("y ~ a + b + c", data, by="g", backend=backend, **CASES[case])
        np.testing.assert_array_equal(
            np.isin(fit.status, ["separated", "partly_separated"]), affected
        )
        assert "not_converged" not in fit.status
        partly = fit.status == "partly_separated"
        assert partly.sum() > 5
        rest = gr.glm("y ~ a + b + c", data[~apart & partly[g]], by="g", **CASES[case])
        known = ~np.isnan(fit.estimate[partly])
        close(fit.estimate[partly][known], rest.estimate[known], rtol=1e-6)
        close(fit.std_error[partly][known], rest.std_error[known], rtol=1e-6)
        close(fit.metrics().deviance[partly], rest.metrics().deviance, atol=1e-9)
        close(fit.n_obs, np.bincount(g, ~(apart & partly[g])))
        np.testing.assert_array_equal(fit.predict().fitted.isna(), apart | (affected & ~partly)[g])
        for at in np.flatnonzero(affected & full_rank):
            blind = linalg.null_space(np.vstack([x[(g == at) & ~apart], np.zeros(4)]))
            blind[0] -= np.sum(shift) * blind[2].round(9)
            assert np.isnan(fit.estimate[at]).tolist() == (abs(blind).max(axis=1) > 1e-9).tolist()


def test_a_level_of_zeros_leaves_the_other_terms(backend, tmp_path):
    smf = pytest.importorskip("statsmodels.formula.api")
    truth = smf.poisson("y ~ x", SALES[:4]).fit(disp=0, tol=1e-12)
    fit = gr.glm("y ~ x + day", SALES, family="poisson", min_obs=6, backend=backend)
    assert fit.status[0] == "partly_separated" and "partly_separated" in fit.summary()
    close(fit.estimate[0], [*truth.params, NAN], rtol=1e-7)
    close(fit.std_error[0], [*truth.bse, NAN], rtol=1e-7)
    metrics = fit.metrics().iloc[0]
    close(metrics[["n_obs", "n_dropped", "rank", "df_resid", "aic"]], [4, 2, 2, 2, truth.aic])
    close(fit.diagnostics().residual, [*truth.resid_response, NAN, NAN], atol=1e-7)
    close(fit.diagnostics()[4:], NAN)
    assert fit.predict().status.tolist() == ["ok"] * 4 + ["not_estimable"] * 2
    close(fit.test("x = 0").p_value, [truth.pvalues["x"]], rtol=1e-6)
    fit.save(tmp_path / "model")
    same_fit(gr.load(tmp_path / "model"), fit)
    same_table(gr.load(tmp_path / "model").predict(SALES), fit.predict())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov": "HC3"},
        {"cluster": "shop"},
        {"cov": "HAC", "lags": 1, "order": "shop"},
        {"offset": "size", "frequency": "f"},
    ],
)
def test_a_baseline_of_zeros_takes_only_its_comparisons(backend, options):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(size=80), "day": list("abcd") * 20, "size": rng.random(80)}
    )
    data["shop"], data["f"] = rng.integers(0, 7, 80), rng.integers(0, 3, 80)
    data["y"] = rng.poisson(np.exp(1 - data.x / 2)) * (data.day != "a")
    fit, rest = (
        gr.glm("y ~ day + x", rows, family="poisson", backend=backend, **options)
        for rows in (data, data[data.day != "a"])
    )
    assert fit.status[0] == "partly_separated"
    close(fit.estimate[0], [NAN] * 4 + [rest.estimate[0, -1]], rtol=1e-7)
    close(fit.std_error[0], [NAN] * 4 + [rest.std_error[0, -1]], rtol=1e-7)
    close(fit.test("x = 0").p_value, rest.test("x = 0").p_value, rtol=1e-5)
    same_table(*(each.metrics().loc[:, "rank":"bic"] for each in (fit, rest)), rtol=1e-7)
    same_table(fit.predict()[data.day != "a"], rest.predict(), rtol=1e-7)
    same_table(fit.diagnostics()[data.day != "a"], rest.diagnostics(), rtol=1e-6)
    assert set(fit.predict()[data.day == "a"].status) == {"not_estimable"}


def test_an_absent_level_stays_unknown_beside_a_separated_one(backend):
    data = SALES.assign(g=0, day=list("aaaacc"))
    data = pd.concat([data, SALES.assign(g=1, y=[9, 7, 4, 3, 1, 2])])
    fit = gr.glm("y ~ x + day", data, by="g", family="poisson", backend=backend)
    assert fit.status.tolist() == ["partly_separated", "rank_deficient"]
    new = {"g": [0] * 3, "x": [1] * 3, "day": list("abc")}
    assert fit.predict(new).status.tolist() == ["ok", "not_estimable", "not_estimable"]


@pytest.fixture
def ordinary():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=199), "rare": np.arange(199) > 195})
    return data.assign(y=rng.binomial(1, special.expit(data.x)))


@pytest.mark.parametrize("far", [1e6, 999_999_999, 1e20, 1e37])
@pytest.mark.parametrize("case", ["logit", "probit", "poisson"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + rare"])
def test_a_far_outlier_on_the_right_side_is_no_separation(backend, ordinary, formula, case, far):
    ordinary.loc[ordinary.rare, "y"] = 0
    x, y = (-far, 0) if case == "poisson" else (far, 1)
    outlier = pd.DataFrame({"x": [x], "rare": False, "y": y})
    parts = [ordinary, pd.concat([outlier, ordinary]), pd.concat([ordinary, outlier])]
    data = pd.concat([part.assign(g=at) for at, part in enumerate(parts)])
    fit = gr.glm(formula, data, by="g", backend=backend, **CASES[case])
    assert set(fit.status) == {"partly_separated" if "rare" in formula else "ok"}
    close(fit.estimate[1:], fit.estimate[[0, 0]], rtol=1e-7)
    close(fit.std_error[1:], fit.std_error[[0, 0]], rtol=1e-6)
    close(fit.n_obs - fit.n_obs[0], [0, 1, 1])


def test_a_far_outlier_on_the_wrong_side_has_its_finite_solution(backend, ordinary):
    data = pd.concat([ordinary, pd.DataFrame({"x": [999_999_999.0], "y": 0})])
    fit = gr.glm("y ~ x", data, family="binomial", backend=backend)
    assert fit.status[0] == "ok"
    gap = data.y - special.expit(fit.estimate[0, 0] + fit.estimate[0, 1] * data.x)
    close([gap.sum(), gap @ data.x], 0, atol=1e-5)


def test_an_outlier_hides_no_separation(backend):
    data = {"x": [-2, -1, 1, 2, 1e9], "y": [0, 0, 1, 1, 1]}
    assert gr.glm("y ~ x", data, family="binomial", backend=backend).status[0] == "separated"


def test_a_row_deep_at_the_other_boundary_does_not_cost_the_fit(backend, ordinary):
    ordinary.loc[ordinary.rare, ["x", "y"]] = [[0, 0], [1, 0], [3000, 1]]
    fit = gr.glm("y ~ x + rare", ordinary, family="binomial", backend=backend)
    rest = gr.glm("y ~ x", ordinary[~ordinary.rare], family="binomial")
    assert fit.status[0] == "partly_separated"
    close(fit.estimate[0], [*rest.estimate[0], NAN], rtol=1e-7)
