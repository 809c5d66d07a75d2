"""Generalised linear models with absorbed effects, against the same models with dummies."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import gpu_regress as gr
from tests.helpers import NAN, close, same_fit, same_table

CASES = {
    "poisson": ("count", {"family": "poisson", "offset": "exposure"}),
    "quasipoisson": ("count", {"family": "quasipoisson", "weights": "w"}),
    "negative_binomial": ("count", {"family": "negative_binomial", "frequency": "f"}),
    "logit": ("won", {"family": "binomial"}),
    "probit": ("won", {"family": "binomial", "link": "probit", "offset": "exposure"}),
    "gamma": ("cost", {"family": "gamma", "link": "log"}),
    "gaussian": ("cost", {"offset": "exposure", "weights": "w"}),
    "gaussian-log": ("cost", {"link": "log"}),
}


def firms(sizes=(300, 200), n_firms=8, level=1.0, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    n = len(g)
    data = pd.DataFrame(
        {"g": g, "firm": rng.integers(0, n_firms, n), "year": rng.integers(0, 4, n)}
    )
    data["x"], data["z"] = rng.normal(size=n) + np.sin(data.firm), rng.normal(size=n)
    data["w"], data["f"], data["exposure"] = (
        rng.random(n) + 0.5,
        rng.integers(0, 3, n),
        rng.random(n),
    )
    eta = 0.4 * data.x - 0.3 * data.z + np.cos(data.firm) / 2 + data.year / 5
    data["count"] = rng.poisson(np.exp(eta + level) * rng.gamma(3, 1 / 3, n))
    data["won"] = rng.binomial(1, special.expit(eta + level - 1))
    data["cost"], data["shop"] = rng.gamma(9, np.exp(eta)), rng.integers(0, 12, n)
    data.loc[::37, "x"], data.loc[5::41, "firm"] = NAN, NAN
    return data


def both(response, data, effects, backend, terms="x + z", **options):
    absorbed = gr.glm(
        f"{response} ~ {terms}", data, by="g", absorb=effects, backend=backend, **options
    )
    # The dummies come first, so that a collinear term is the one that is dropped.
    dummies = " + ".join(f"C({name})" for name in effects)
    return absorbed, gr.glm(f"{response} ~ {dummies} + {terms}", data, by="g", **options)


def agree(absorbed, dummies):
    k = absorbed.estimate.shape[1]
    close(absorbed.estimate, dummies.estimate[:, -k:], rtol=1e-7)
    close(absorbed.std_error, dummies.std_error[:, -k:], rtol=1e-6)
    same_table(*(fit.metrics().loc[:, :"bic"] for fit in (absorbed, dummies)), rtol=1e-6)


@pytest.mark.parametrize("effects", [["firm"], ["firm", "year"]])
@pytest.mark.parametrize("case", CASES)
def test_effects_are_dummies(backend, case, effects):
    response, options = CASES[case]
    absorbed, dummies = both(response, firms(), effects, backend, **options)
    assert set(absorbed.status) == {"ok"}
    agree(absorbed, dummies)
    close(absorbed.p_value, dummies.p_value[:, -2:], rtol=1e-4)
    for method, last in (("predict", "fitted"), ("diagnostics", "residual")):
        ours, theirs = getattr(absorbed, method)(), getattr(dummies, method)()
        if len(effects) > 1:
            assert ours.loc[:, last:].iloc[:, 1:4].isna().all(axis=None)
            ours, theirs = ours.loc[:, :last], theirs.loc[:, :last]
        same_table(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize(
    "errors",
    [{"cov": "HC1"}, {"cov": "HC3"}, {"cluster": "shop"}, {"cov": "HAC", "lags": 2, "order": "w"}],
)
@pytest.mark.parametrize("case", ["poisson", "probit"])
def test_robust_errors_are_those_of_dummies(backend, case, errors):
    response, options = CASES[case]
    agree(*both(response, firms(), ["firm"], backend, **options, **errors))


@pytest.mark.filterwarnings("ignore")
def test_poisson_matches_statsmodels(backend):
    smf = pytest.importorskip("statsmodels.formula.api")
    data = firms((5000,), n_firms=30).dropna()
    truth = smf.poisson("count ~ C(firm) + C(year) + x + z", data, offset=data.exposure).fit(disp=0)
    options = {"absorb": ["firm", "year"], "backend": backend, **CASES["poisson"][1]}
    fit = gr.glm("count ~ x + z", data, **options)
    close([fit.estimate[0], fit.std_error[0]], [truth.params[-2:], truth.bse[-2:]], rtol=1e-7)
    close(fit.metrics().aic, [truth.aic])


@pytest.mark.parametrize("case", ["poisson", "negative_binomial", "logit"])
def test_separated_rows_are_those_that_dummies_lose(backend, case):
    response, options = CASES[case]
    data = firms((45,) * 30, n_firms=9, level=0.0 if case == "logit" else -1.5)
    data["z"] = (data.z > 1) * 1.0
    absorbed, dummies = both(response, data, ["firm", "year"], backend, **options)
    assert "not_converged" not in absorbed.status
    partly = absorbed.status == "partly_separated"
    assert partly.mean() > 0.3
    np.testing.assert_array_equal(absorbed.predict().fitted.isna(), dummies.predict().fitted.isna())
    close(absorbed.estimate, dummies.estimate[:, -2:], rtol=1e-6, atol=1e-9)
    close(absorbed.std_error, dummies.std_error[:, -2:], rtol=1e-6)
    close(absorbed.metrics().df_resid[partly], dummies.metrics().df_resid[partly])


def test_levels_leave_in_turn(backend):
    data = firms((200,))
    # Without firm 20, year 9 has only successes; without that year, firm 21 has only failures.
    more = {"firm": [20, 20, 21, 21, 1], "year": [9, 0, 9, 1, 9], "won": [0, 0, 1, 0, 1]}
    longer = pd.concat([data, pd.DataFrame(more).assign(x=1.0, z=2.0)], ignore_index=True)
    options = {"family": "binomial", "absorb": ["firm", "year"], "backend": backend}
    fit, rest = (gr.glm("won ~ x + z", each, cluster="firm", **options) for each in (longer, data))
    assert (fit.status[0], rest.status[0]) == ("partly_separated", "ok")
    close([fit.estimate, fit.std_error], [rest.estimate, rest.std_error], rtol=1e-7)
    assert fit.metrics().n_dropped[0] == rest.metrics().n_dropped[0] + 5
    assert set(fit.predict().status[-5:]) == {"not_estimable"}


def test_bad_groups_get_their_status_and_leave_the_others_alone(backend):
    data = firms((60,) * 6, n_firms=3)
    data.loc[data.g == 1, "count"] = 0
    data.loc[data.g == 2, "x"] = NAN
    data.loc[data.g == 3, "z"] = 1e6 + data.firm / 3
    data.loc[4 * 60 + 2, "z"] = np.inf
    options = {"by": "g", "absorb": ["firm", "year"], "family": "poisson", "backend": backend}
    fit = gr.glm("count ~ x + z", data, **options)
    expected = ["ok", "separated", "too_few_rows", "rank_deficient", "non_finite", "ok"]
    assert fit.status.tolist() == expected
    assert fit.metrics()["rank"].tolist() == [8, 0, 0, 7, 0, 8]
    close(fit.estimate[3], [gr.glm("count ~ x", data, **options).estimate[3, 0], NAN])
    close(
        fit.estimate[5], gr.glm("count ~ x + z", data[data.g == 5], **options).estimate[0], rtol=0
    )
    assert set(fit.predict().status[data.dropna().query("g == 3").index]) == {"ok"}


def test_responses_and_saving(backend, tmp_path):
    data, options = firms(), {"by": "g", "family": "poisson", "absorb": ["firm", "year"]}
    fit = gr.glm("won + count ~ x", data, backend=backend, **options)
    close(fit.std_error[1::2], gr.glm("count ~ x", data[::-1], **options).std_error)
    fit.save(tmp_path / "model")
    loaded = gr.load(tmp_path / "model")
    same_fit(loaded, fit)
    same_table(loaded.predict(data), fit.predict())
    same_table(loaded.diagnostics(data), fit.diagnostics())


@pytest.mark.parametrize("case", ["poisson", "negative_binomial", "logit"])
@pytest.mark.parametrize("row", [0, 7])
def test_a_row_far_on_the_wrong_side_keeps_its_pull(backend, case, row):
    (response, options), data = CASES[case], firms((3000,), level=3 if case != "logit" else 1)
    data.loc[row, ["x", response, "f"]] = -90, 1, 1
    absorbed, dummies = both(response, data, ["firm", "year"], backend, **options)
    assert absorbed.status[0] == "ok"
    agree(absorbed, dummies)


@pytest.mark.parametrize("effects", [["firm"], ["firm", "year"]])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gaussian"])
def test_effects_alone(backend, family, effects):
    data = firms()
    data.loc[(data.firm == 3) & (data.g == 1), "count"] = 0
    absorbed, dummies = both("count", data, effects, backend, terms="1", family=family)
    assert absorbed.status.tolist() == dummies.status.tolist()
    same_table(absorbed.metrics(), dummies.metrics(), rtol=1e-6)
    close(absorbed.predict().fitted, dummies.predict().fitted, rtol=1e-7, atol=1e-9)


def test_an_interacted_effect_has_a_level_for_each_combination(backend):
    data, options = firms(), {"by": "g", "family": "poisson", "backend": backend}
    data["cell"] = 4 * data.firm + data.year
    same_fit(*(gr.glm("count ~ x", data, absorb=name, **options) for name in ("firm:year", "cell")))
