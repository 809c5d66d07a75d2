"""Generalised linear models, against R and statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import gpu_regress as gr
from tests.helpers import D0, close, groups_of, panel, refused, same_fit, same_table, with_holes

# The options, the response, and statsmodels' names for the family and link.
CASES = {
    "logit": ({"family": "binomial"}, "won", "Binomial", "Logit"),
    "probit": ({"family": "binomial", "link": "probit"}, "won", "Binomial", "Probit"),
    "trials": ({"family": "binomial", "weights": "trials"}, "share", "Binomial", "Logit"),
    "poisson": ({"family": "poisson", "offset": "exposure"}, "count", "Poisson", "Log"),
    "repeats": ({"family": "poisson", "frequency": "f"}, "count", "Poisson", "Log"),
    "gamma": ({"family": "gamma"}, "cost", "Gamma", "InversePower"),
    "gamma-log": ({"family": "Gamma", "link": "log", "weights": "w"}, "cost", "Gamma", "Log"),
    "cloglog": ({"family": "binomial", "link": "cloglog"}, "won", "Binomial", "CLogLog"),
    "quasibinomial": (
        {"family": "quasibinomial", "weights": "trials"},
        "share",
        "Binomial",
        "Logit",
    ),
    "quasipoisson": ({"family": "quasipoisson", "offset": "exposure"}, "visits", "Poisson", "Log"),
    "theta": (
        {"family": "negative_binomial", "theta": 2, "offset": "exposure", "weights": "w"},
        "visits",
        "NegativeBinomial",
        "Log",
    ),
    "gaussian-log": (
        {"link": "log", "weights": "w", "offset": "exposure"},
        "level",
        "Gaussian",
        "Log",
    ),
    "gaussian": ({"offset": "exposure"}, "y", "Gaussian", "Identity"),
}


def outcomes(sizes=(90, 70, 300)):
    data, rng = panel(sizes), np.random.default_rng(5)
    eta = 0.3 * data.x - 0.5 * data.z - 0.8
    data["trials"], data["exposure"] = rng.integers(1, 900, len(data)), np.log(data.v)
    data["won"] = rng.binomial(1, special.expit(eta))
    data["share"] = rng.binomial(data.trials, special.expit(eta)) / data.trials
    data["count"] = rng.poisson(np.exp(eta) * data.v)
    data["cost"] = rng.gamma(4, 1 / (3 + eta / 2))
    data["visits"] = rng.poisson(np.exp(eta + 2) * data.v * rng.gamma(2, 1 / 2, len(data)))
    data["level"] = np.exp(eta) * data.v + rng.normal(size=len(data)) / 3
    return with_holes(data, ["x", "exposure"])


def oracle(case, rows, **fitting):
    smf = pytest.importorskip("statsmodels.formula.api")
    from statsmodels.genmod import families

    options, response, family, link = CASES[case]
    rows = rows.dropna(subset=["x", options.get("offset", "x")])
    names = {"weights": "var_weights", "frequency": "freq_weights", "offset": "offset"}
    given = {theirs: rows[options[ours]] for ours, theirs in names.items() if ours in options}
    if fitting.get("cov_type") == "cluster":
        fitting["cov_kwds"] = {"groups": rows.firm}
    shape = {"alpha": 1 / options["theta"]} if "theta" in options else {}
    family = getattr(families, family)(getattr(families.links, link)(), **shape)
    if case.startswith("quasi"):
        fitting["scale"] = "X2"
    if case == "gaussian-log":
        fitting["start_params"] = [-0.8, 0.3, -0.5]
    model = smf.glm(f"{response} ~ x + z", rows, family=family, **given)
    return model.fit(tol=1e-13, tol_criterion="params", **fitting), rows


def fitted(case, data, backend, **more):
    options, response = CASES[case][:2]
    return gr.glm(f"{response} ~ x + z", data, by="g", backend=backend, **options, **more)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_fits_predictions_and_influence_match_statsmodels(backend, case):
    data = outcomes()
    fit = fitted(case, data, backend)
    metrics, predictions, diagnostics = fit.metrics(), fit.predict(), fit.diagnostics()
    assert set(fit.status) == {"ok"}
    for at, rows in groups_of(data):
        truth, rows = oracle(case, rows, use_t=case.startswith(("ga", "quasi")))
        close(fit.estimate[at], truth.params, rtol=1e-6)
        close(fit.std_error[at], truth.bse, rtol=1e-6)
        close(fit.p_value[at], truth.pvalues, rtol=1e-4)
        close(fit.vcov[at], truth.cov_params(), rtol=1e-5)
        close(metrics.deviance[at], truth.deviance)
        close(metrics.null_deviance[at], truth.null_deviance, rtol=1e-7)
        close(metrics.dispersion[at], truth.pearson_chi2 / truth.df_resid, rtol=1e-7)
        close(metrics.df_resid[at], truth.df_resid)
        ours = predictions.loc[rows.index]
        theirs = truth.get_prediction(rows, offset=getattr(truth.model, "offset", None))
        close(ours.fitted, truth.fittedvalues, rtol=1e-7)
        close(ours.se_fit, theirs.se_mean, rtol=1e-6)
        assert (ours.conf_low < ours.fitted).all() and (ours.fitted < ours.conf_high).all()
        ours = diagnostics.loc[rows.index]
        close(ours.residual, truth.resid_response, atol=1e-7)
        if case != "repeats":
            hat = truth.get_hat_matrix_diag(observed=False)
            close(ours.hat, hat, rtol=1e-6)
            close(
                ours.rstandard, truth.resid_deviance / np.sqrt(truth.scale * (1 - hat)), atol=1e-6
            )
        if case == "trials":  # statsmodels leaves out the binomial coefficient
            wins = (rows.share * rows.trials).round()
            close(metrics.log_likelihood[at], stats.binom.logpmf(wins, rows.trials, truth.mu).sum())
        elif case.startswith("quasi"):
            assert metrics.loc[at, ["log_likelihood", "aic", "bic"]].isna().all()
        elif case == "gaussian-log":
            spread = np.sqrt(truth.deviance / len(rows) / rows.w)
            close(metrics.aic[at], 8 - 2 * stats.norm.logpdf(rows.level, truth.mu, spread).sum())
        elif not case.startswith("ga"):
            close(metrics.aic[at], truth.aic, rtol=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cov", ["HC0", "cluster"])
@pytest.mark.parametrize(
    "case", ["logit", "probit", "cloglog", "poisson", "quasipoisson", "gamma", "gamma-log"]
)
def test_robust_errors_and_tests_match_statsmodels(backend, case, cov):
    data = outcomes()
    fit = fitted(case, data, backend, cov=cov, cluster="firm" if cov == "cluster" else None)
    joint = fit.test("x = 0.3, z = 0")
    for at, rows in groups_of(data):
        truth, _ = oracle(case, rows, cov_type=cov)
        close(fit.std_error[at], truth.bse, rtol=1e-6)
        close(joint.f_statistic[at], truth.f_test("x = 0.3, z = 0").fvalue, rtol=1e-5)


def test_a_cluster_implies_clustered_errors():
    data = outcomes()
    implied, named = (
        fitted("logit", data, "cpu", cluster="firm", **o) for o in ({}, {"cov": "cluster"})
    )
    same_fit(implied, named)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_fixed_dispersion_needs_no_residual_degrees_of_freedom(backend, link):
    share, options = np.array([0.1, 0.15]), {"weights": "n", "link": link, "backend": backend}
    arms = {"arm": ["a", "b"], "y": share, "n": [1000, 1000]}
    fit = gr.glm("y ~ arm", arms, family="binomial", **options)
    scale = stats.logistic if link == "logit" else stats.norm
    variance = share * (1 - share) / 1000 / scale.pdf(scale.ppf(share)) ** 2
    z = np.diff(scale.ppf(share))[0] / np.sqrt(variance.sum())
    assert (fit.status[0], fit.df_resid[0]) == ("ok", 0)
    close(fit.std_error[0], np.sqrt(np.cumsum(variance)), rtol=1e-7)
    close([fit.p_value[0, 1], *fit.test("`arm[T.b]` = 0").p_value], 2 * stats.norm.sf(z), rtol=1e-6)
    close(fit.predict().se_fit, np.sqrt(share * (1 - share) / 1000), rtol=1e-7)
    close(
        fit.diagnostics().loc[:, "hat":"cooks_distance"], [[1, np.nan, np.nan, np.nan]] * 2, rtol=0
    )
    robust = gr.glm("y ~ arm", arms, family="binomial", cov="HC0", **options)
    assert robust.status[0] == "saturated" and np.isnan(robust.std_error).all()


def test_what_a_group_cannot_estimate_it_does_not_predict(backend):
    data = outcomes().query("g != 1 or c != 'c'").assign(twice=lambda d: 2 * d.x)
    fit = gr.glm("count ~ x + c + twice", data, by="g", family="poisson", backend=backend)
    new = {"g": [0, 1, 1, 1], "c": ["c", "c", "b", "b"], "x": [1] * 4, "twice": [2, 2, 2, 3]}
    assert fit.predict(new).status.tolist() == ["ok", "not_estimable"] * 2
    assert set(fit.predict(data.dropna()).status) == {"ok"}


def test_r_agrees(reference, backend):
    cases = json.loads((reference / "cases.json").read_text())
    for case in (case for case in cases if "family" in case["options"]):
        data = pd.read_csv(reference / case["data"])
        fit = gr.glm(case["formula"], data, by=case["by"], backend=backend, **case["options"])
        for ours, name in ((fit.coefficients(), "coefficients"), (fit.metrics(), "fits")):
            theirs = pd.read_csv(reference / case[name])
            labels = [*case["by"], *["term"] * (name == "coefficients")]
            if labels:
                ours = theirs[labels].merge(ours, on=labels, validate="one_to_one")
            for column in theirs.columns.difference(labels):
                close(ours[column], theirs[column], rtol=1e-5, atol=1e-9, name=case["name"])


def test_bad_groups_get_their_status_and_leave_the_others_alone(backend):
    groups = {
        "a": ([0, 0, 1, 1], [1, 3, 3, 5], "ok"),
        "b": ([1, 2, 3, 4], [0, 0, 0, 0], "separated"),
        "c": ([1, 2, np.inf, 4], [1, 0, 2, 1], "non_finite"),
        "d": ([1, 2, 3, 4], [1, np.inf, 2, 1], "non_finite"),
        "e": ([1, 2], [np.nan, np.nan], "too_few_rows"),
        "f": ([1, 2], [1, 4], "ok"),
        "g": ([5, 5, 5], [1, 2, 3], "rank_deficient"),
        "h": ([0, 0, 1, 1], [2, 2, 2, 2], "ok"),
    }
    data = pd.concat(pd.DataFrame({"g": key, "x": x, "y": y}) for key, (x, y, _) in groups.items())
    fit = gr.glm("y ~ x", data, by="g", family="poisson", backend=backend)
    assert fit.status.tolist() == [status for *_, status in groups.values()]
    close(fit.estimate[[0, 6]], np.log([[2, 2], [2, np.nan]]))
    close(
        fit.std_error[[0, 5, 7]],
        np.sqrt([[1 / 4, 3 / 8], [2 * 2 + 1 / 4, 1 + 1 / 4], [1 / 4, 1 / 2]]),
        1e-7,
    )
    assert fit.n_obs.tolist() == [4, 4, 4, 4, 0, 2, 3, 4]
    predicted = fit.predict({"g": ["a", "b"], "x": [2, 2]})
    close(predicted.fitted, [8, np.nan])
    assert predicted.status.tolist() == ["ok", "not_estimable"]
    assert fit.diagnostics().query("g in ['b', 'c', 'd', 'e']").fitted.isna().all()


@pytest.mark.parametrize("link", ["log", "inverse"])
def test_gamma_converges_on_very_skewed_responses(backend, link):
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(60), 15), rng.normal(size=900)
    y = rng.gamma(0.3, np.exp(2 * x)) + 1e-12
    fit = gr.glm(
        "y ~ x", {"g": g, "x": x, "y": y}, by="g", family="gamma", link=link, backend=backend
    )
    assert set(fit.status) == {"ok"}
    mean = fit.predict().fitted.to_numpy()
    score, size = (y / mean - 1, 1 + y / mean) if link == "log" else (y - mean, y + mean)
    for column in (1, x):
        close(np.bincount(g, score * column) / np.bincount(g, size), 0, atol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_a_first_step_that_overshoots_does_not_fail_the_fit(backend, family):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(200), 60)
    x = rng.standard_cauchy(len(g))
    level = np.exp(np.clip(x, -6, 6))
    if family == "poisson":
        y = rng.poisson(level * np.exp(4 * rng.normal(size=len(g))))
    else:
        y = rng.gamma(0.05, level)
    fit = gr.glm("y ~ x", {"g": g, "x": x, "y": y}, by="g", family=family, backend=backend)
    assert set(fit.status) == {"ok"}
    mean = fit.predict().fitted.to_numpy()
    for column in (1, x):
        size = np.bincount(g, (y + mean) * np.abs(column))
        close(np.bincount(g, (y - mean) * column) / size, 0, atol=1e-7)


@pytest.mark.parametrize(
    ("family", "link", "far", "outcome"),
    [
        ("binomial", "probit", 60, 0),
        ("binomial", "probit", -60, 1),
        ("poisson", "log", -600, 1),
        ("gamma", "log", 2000, 1),
    ],
)
def test_a_row_far_on_the_wrong_side_keeps_its_pull(backend, family, link, far, outcome):
    x, y = np.array([-1, 0, 1, far]), np.array([0.2, 0.5, 0.8, outcome])
    w = np.array([1e5, 1e5, 1e5, 1])
    data = {"x": x, "y": y, "w": w}
    fit = gr.glm("y ~ x", data, family=family, link=link, weights="w", backend=backend)
    assert list(fit.status) == ["ok"]
    eta = fit.estimate[0, 0] + fit.estimate[0, 1] * x
    if link == "probit":
        up, down, density = special.log_ndtr(eta), special.log_ndtr(-eta), stats.norm.logpdf(eta)
        score = y * np.exp(density - up) - (1 - y) * np.exp(density - down)
        halves = -special.entr(y) - special.entr(1 - y) - y * up - (1 - y) * down
    elif family == "gamma":
        score = y * np.exp(-eta) - 1
        halves = score - np.log(y) + eta
    else:
        score, halves = y - np.exp(eta), y * (np.log(y) - eta) - y + np.exp(eta)
    close([w @ score / w.sum(), w @ (score * x) / w.sum()], 0, atol=1e-8)
    close(fit.metrics().deviance, [2 * w @ halves])


def test_an_inverse_links_interval_holds_its_prediction(backend):
    fit = gr.glm("y ~ x", D0, family="gamma", backend=backend)
    table = fit.predict({"x": np.linspace(-20, 20, 41)})
    assert (table.fitted < 0).any()
    assert ((table.conf_low < table.fitted) & (table.fitted < table.conf_high)).all()


def test_the_gaussian_family_is_least_squares(backend):
    data = outcomes()
    ours, theirs = (
        model("y ~ x + c", data, by="g", weights="w", backend=backend) for model in (gr.glm, gr.ols)
    )
    same_table(ours.coefficients(), theirs.coefficients())
    same_table(ours.predict(), theirs.predict())
    close(ours.metrics().aic, theirs.metrics().aic)


def test_responses_long_groups_and_batches_change_nothing(backend):
    data = outcomes((40, 5000, 60))
    options = {"by": "g", "family": "poisson", "backend": backend}
    both = gr.glm("count + won ~ x + c", data, memory="400kB", **options)
    close(both.estimate[1::2], gr.glm("won ~ x + c", data[::-1], **options).estimate)
    alone = gr.glm("count ~ x + c", data[data.g == 1], **options)
    close(both.std_error[2], alone.std_error[0])
    close(both.diagnostics().query("g == 1 and response == 'count'").hat, alone.diagnostics().hat)


def test_a_saved_model_predicts_the_same(tmp_path):
    data = outcomes()
    fit = fitted("poisson", data, "cpu", cov="HC1")
    fit.save(tmp_path / "model")
    loaded = gr.load(tmp_path / "model")
    same_fit(loaded, fit)
    same_table(loaded.predict(data), fit.predict())
    assert set(fit.predict()[data.exposure.isna()].status) == {"missing_input"}


@pytest.mark.parametrize(
    ("options", "y", "said"),
    [
        ({"family": "binomial"}, [0, 1, 2, 1], r"'y' must be from 0 to 1.* 2 in row 2"),
        ({"family": "poisson"}, [0, -1, 2, 1], r"0 or more, but it is -1 in row 1"),
        ({"family": "gamma"}, [1, 1, 2, 0], r"more than 0, but it is 0 in row 3"),
        ({"family": "binomial"}, ["no", "yes"] * 2, r'I\(y == "yes"\)'),
        ({"family": "binomal"}, D0["y"], "Did you mean 'binomial'"),
        ({"family": "poisson", "link": "logit"}, D0["y"], "takes: 'log'"),
        ({"family": "negative_binomial"}, [0, -1, 2, 1], "0 or more"),
        ({"family": "poisson", "theta": 2}, D0["y"], "only with family='negative_binomial'"),
        ({"family": "negative_binomial", "theta": 0}, D0["y"], "`theta` must be a number"),
        ({"family": "negative_binomial", "theta": np.inf}, D0["y"], "is family='poisson'"),
    ],
)
def test_mistakes_are_named(options, y, said):
    with refused(said):
        gr.glm("y ~ x", D0 | {"y": y}, **options)


def test_what_has_no_meaning_is_refused():
    fit = gr.glm("y ~ x", D0, family="poisson")
    for method in (fit.anova, fit.optimum, fit.fama_macbeth, lambda: fit.r_squared):
        with refused("not offered for glm models"):
            method()


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("n_rows", [30, 4200])
def test_a_noisy_decay_is_fitted_although_it_goes_below_zero(backend, n_rows, scale):
    t = np.linspace(0, 12, n_rows)
    y = 5 * np.exp(-t) + np.random.default_rng(0).normal(size=n_rows) / 2
    fit = gr.glm("y ~ t", {"t": t, "y": y * scale}, link="log", backend=backend)
    design = np.column_stack([t**0, t])
    best = optimize.root(
        lambda b: design.T @ ((y - np.exp(design @ b)) * np.exp(design @ b)), [1.6, -1], tol=1e-12
    )
    assert fit.status[0] == "ok"
    close(fit.estimate[0] - [np.log(scale), 0], best.x, rtol=1e-7)


def test_a_gaussian_mean_that_the_log_link_cannot_reach_gets_a_status(backend):
    data = {"g": np.repeat(range(3), 6), "day": list("aaabbb") * 3}
    data["y"] = [1, 2, 3, 0, -1, 0, 1, 2, 3, 1, -4, 0, -1, 0, -2, 0, 0, -1]
    fit = gr.glm("y ~ day", data, by="g", link="log", backend=backend)
    assert fit.status.tolist() == ["partly_separated", "not_converged", "separated"]
    close(fit.estimate[0], [np.log(2), np.nan])


def test_a_residual_without_its_row_is_near_that_of_a_refit(backend):
    data = outcomes((300,)).dropna(subset=["x", "exposure"]).reset_index(drop=True)
    table = fitted("quasipoisson", data, backend).diagnostics()
    for row in range(4):
        refit = fitted("quasipoisson", data.drop(row), "cpu").predict(data[row : row + 1])
        change = table.fitted[row] - refit.fitted.iloc[0]
        close(table.loo_residual[row] - table.residual[row], change, rtol=0.02)


def test_a_row_that_has_lost_its_weight_still_has_a_residual(backend):
    fit = gr.glm("y ~ x", {"x": [0.1, 0.09, -1.2], "y": [2, 0.5, -1]}, link="log", backend=backend)
    assert fit.status[0] == "ok"
    close(fit.metrics().dispersion, [1])
