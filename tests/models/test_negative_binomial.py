"""Each group's own theta, against statsmodels and a plain search of the profile likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import gpu_regress as gr
from tests.helpers import close, same_fit, same_table

FAMILY = {"family": "negative_binomial"}


def counts(sizes, theta, level=1.0, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "size": rng.random(len(g))})
    mean = np.exp(level + data.x / 2 + data["size"])
    spread = rng.gamma(theta, 1 / theta, len(g)) if theta < np.inf else 1
    return data.assign(y=rng.poisson(mean * spread), f=rng.integers(0, 4, len(g)))


def profile(x, y, log_theta):
    """The largest log-likelihood at a theta, by Newton's method from the mean."""
    theta, beta = np.exp(log_theta), np.linalg.lstsq(x, np.log(y + 0.5))[0]
    for _ in range(200):
        mean = np.exp(x @ beta)
        weight = mean * (1 + y / theta) / (1 + mean / theta) ** 2
        step = np.linalg.solve(x.T * weight @ x, x.T @ ((y - mean) / (1 + mean / theta)))
        beta += step / max(np.abs(x @ step).max(), 1)
        if np.abs(step).max() < 1e-8:
            break
    return stats.nbinom.logpmf(y, theta, theta / (theta + np.exp(x @ beta))).sum()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("theta", "level"), [(0.2, 1), (2, -1), (30, 5)])
def test_estimates_and_theta_match_statsmodels(backend, theta, level):
    sm = pytest.importorskip("statsmodels.api")
    data = counts([300, 150, 4500], theta, level)  # the last is too long for a head start
    fit = gr.glm("y ~ x", data, by="g", offset="size", backend=backend, **FAMILY)
    metrics, diagnostics = fit.metrics(), fit.diagnostics()
    assert set(fit.status) == {"ok"}
    for at, rows in data.groupby("g"):
        x = sm.add_constant(rows.x)
        joint = sm.NegativeBinomial(rows.y, x, offset=rows["size"])
        best = joint.fit([level, 0.5, 1 / theta], method="bfgs", disp=0)
        best = joint.fit(best.params, method="newton", tol=1e-12, disp=0)
        close([*fit.estimate[at], 1 / metrics.theta[at]], best.params, rtol=1e-7)
        close(metrics.loc[at, ["log_likelihood", "aic", "bic"]], [best.llf, best.aic, best.bic])
        family = sm.families.NegativeBinomial(alpha=best.params["alpha"])
        given = sm.GLM(rows.y, x, family, offset=rows["size"]).fit(
            tol=1e-13, tol_criterion="params"
        )
        close(fit.std_error[at], given.bse, rtol=1e-7)
        close(fit.p_value[at], given.pvalues, rtol=1e-4)
        expected = [given.deviance, given.null_deviance, given.pearson_chi2 / given.df_resid]
        close(metrics.loc[at, ["deviance", "null_deviance", "dispersion"]], expected, rtol=1e-7)
        close(diagnostics.hat[rows.index], given.get_hat_matrix_diag(observed=False), rtol=1e-6)


@pytest.mark.parametrize("theta", [0.3, 5, np.inf])
def test_no_theta_is_better_in_small_groups(theta):
    data = counts([8, 15, 30] * 8, theta, seed=1)
    # A large count with a term to itself gives the likelihood a second peak, at Poisson.
    data["alone"] = ~data.g.duplicated() * 1.0
    data.loc[data.alone > 0, "y"] = 2000
    metrics = gr.glm("y ~ x + alone", data, by="g", **FAMILY).metrics()
    assert set(metrics.status) <= {"ok", "partly_separated"}
    for at, rows in data.groupby("g"):
        if metrics.status[at] == "ok":
            x = np.column_stack([np.ones(len(rows)), rows.x, rows.alone])
            best = max(profile(x, rows.y.to_numpy(), each) for each in np.arange(-4, 14, 0.75))
            assert metrics.log_likelihood[at] >= best - 1e-7


def test_theta_is_infinite_where_poisson_fits_as_well(backend):
    data = counts([60] * 40, np.inf)
    fit, poisson = (
        gr.glm("y ~ x", data, by="g", offset="size", family=family, backend=backend)
        for family in ("negative_binomial", "poisson")
    )
    ours, theirs = fit.metrics(), poisson.metrics()
    same = np.isinf(ours.theta)
    assert set(fit.status) == {"ok"} and 0.4 < same.mean() < 0.9
    close(fit.estimate[same], poisson.estimate[same])
    close(fit.std_error[same], poisson.std_error[same], rtol=1e-7)
    close(ours.aic[same], theirs.aic[same] + 2)
    assert (ours.log_likelihood > theirs.log_likelihood)[~same].all()
    excess = (data.y - poisson.predict().fitted) ** 2 - data.y
    assert (np.bincount(data.g, excess) <= 0).tolist() == same.tolist()


@pytest.mark.parametrize(("theta", "mean"), [(1e5, 1e6), (0.01, 1e9), (3, 1e14), (0.05, 0.1)])
def test_extreme_counts_keep_their_digits(theta, mean):
    mpmath = pytest.importorskip("mpmath")
    y = np.random.default_rng(2).negative_binomial(theta, theta / (theta + mean), 300)
    metrics = gr.glm("y ~ 1", {"y": y}, **FAMILY).metrics().iloc[0]
    with mpmath.workdps(40):
        values, mean = [mpmath.mpf(int(each)) for each in y], mpmath.mpf(int(y.sum())) / len(y)

        def score(log_theta):
            t = mpmath.exp(log_theta)
            gain = sum(mpmath.digamma(each + t) for each in values) / len(y) - mpmath.digamma(t)
            return float(gain - mpmath.log1p(mean / t))

        near = np.log(metrics.theta)
        t = mpmath.exp(optimize.brentq(score, near - 0.1, near + 0.1, xtol=1e-10))
        likelihood = sum(
            mpmath.log(mpmath.binomial(each + t - 1, each))
            - t * mpmath.log1p(mean / t)
            - each * mpmath.log1p(t / mean)
            for each in values
        )
    close(metrics.theta, float(t), rtol=1e-7)
    close(metrics.log_likelihood, float(likelihood), rtol=1e-10)


def test_intervals_cover_as_they_should():
    data = counts([200] * 3000, 1.5, seed=4)
    table = gr.glm("y ~ x", data, by="g", offset="size", **FAMILY).coefficients()
    truth = np.where(table.term == "x", 0.5, 1.0)
    covered = ((table.conf_low < truth) & (truth < table.conf_high)).groupby(table.term).mean()
    close(covered, 0.95, atol=0.015)


def test_frequencies_are_repeated_rows_and_theta_is_saved(backend, tmp_path):
    data = counts([50, 80], 2)
    fit = gr.glm("y ~ x", data, by="g", frequency="f", backend=backend, **FAMILY)
    repeated = gr.glm("y ~ x", data.loc[data.index.repeat(data.f)], by="g", **FAMILY)
    same_table(*(each.metrics().loc[:, "rank":] for each in (fit, repeated)), rtol=1e-7)
    fit.save(tmp_path / "model")
    same_fit(gr.load(tmp_path / "model"), fit)
    same_table(gr.load(tmp_path / "model").metrics(), fit.metrics())


def test_bad_groups_have_no_theta(backend):
    data = {"g": np.repeat(range(4), 3), "y": [0, 0, 0, 2, 2, 2, 1, np.inf, 2, *[np.nan] * 3]}
    metrics = gr.glm("y ~ 1", data, by="g", backend=backend, **FAMILY).metrics()
    assert metrics.status.tolist() == ["separated", "ok", "non_finite", "too_few_rows"]
    close(metrics.theta, [np.nan, np.inf, np.nan, np.nan])


def test_a_zero_at_an_enormous_mean_does_not_end_the_search():
    data = counts([200], 0.1, level=3)
    data.loc[0, ["x", "y"]] = 60, 0
    data["y"] *= np.exp(data.x.clip(-3, 3)).round()
    x, y = np.column_stack([data.x**0, data.x]), data.y.to_numpy()
    fit = gr.glm("y ~ x", data, **FAMILY)
    mean, theta = np.exp(x @ fit.estimate[0]), fit.metrics().theta[0]
    gains = special.digamma(y + theta) - special.digamma(theta) - np.log1p(mean / theta)
    assert mean.max() > 1e20
    close((gains + (mean - y) / (mean + theta)).sum(), 0, atol=1e-5)


def test_theta_cannot_be_estimated_without_residual_degrees_of_freedom(backend):
    data = pd.DataFrame({"g": [0, 0, 1, 1, 1], "x": [0, 1, 0, 1, 1], "y": [90, 200, 90, 200, 20]})
    fit = gr.glm("y ~ x", data, by="g", **FAMILY)
    assert list(fit.status) == ["saturated", "ok"]
    close(fit.estimate[0], np.log([90, 200 / 90]))
    assert list(np.isnan(fit.p_value[:, 1])) == list(fit.metrics().theta.isna()) == [True, False]
    assert list(fit.predict().se_fit.isna()) == [True, True, False, False, False]
    assert list(gr.glm("y ~ x", data, by="g", theta=3, **FAMILY).status) == ["ok", "ok"]
