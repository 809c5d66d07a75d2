"""`moderated` and `shrink`, against the formulas of their papers solved by SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import gpu_regress as gr
from gpu_regress.backends import host
from gpu_regress.inference.shrinkage import shrink_estimates
from tests.helpers import NAN, Textbook, close, close_columns, refused, same_fit, same_table

FORMULA = "y ~ x + c"


def genes(n_groups=60, seed=0, noise_df=5):
    """Ragged groups, in three families, whose slopes and variances differ."""
    rng = np.random.default_rng(seed)
    g = np.arange(n_groups).repeat(rng.integers(6, 12, n_groups))
    data = pd.DataFrame({"g": g, "family": g % 3, "x": rng.normal(size=len(g))})
    data["c"] = np.array(["a", "b", "c"])[np.arange(len(g)) % 3]
    sigma, slope = np.sqrt(noise_df / rng.chisquare(noise_df, n_groups)), rng.normal(size=n_groups)
    data["y"] = (slope[g] + data.family) * data.x + sigma[g] * rng.normal(size=len(g))
    return data.assign(y2=5 * data.x + 3 * sigma[g] * rng.normal(size=len(g)))


def with_bad_groups(data):
    rows = data[data.g == 0]
    bad = [
        rows.assign(y=NAN),
        rows.assign(y=np.inf),
        rows.assign(y=1000 * rows.x),  # exact
        rows[:4],  # saturated
    ]
    return pd.concat([data, *(each.assign(g=100 + at) for at, each in enumerate(bad))])


def smyth_prior(variance, df):
    logs = np.log(variance) - special.digamma(df / 2) + np.log(df / 2)
    excess = logs.var(ddof=1) - special.polygamma(1, df / 2).mean()
    half = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-3, 1e6, xtol=1e-13)
    return 2 * half, np.exp(logs.mean() + special.digamma(half) - np.log(half))


def test_moderated_errors_are_smyths(backend):
    data = genes()
    books = [Textbook(FORMULA, rows) for _, rows in data.groupby("g")]
    variance, df = np.array([(book.sigma**2, book.df) for book in books]).T
    prior_df, prior = smyth_prior(variance, df)
    plain = gr.ols(FORMULA, data, by="g", backend=backend)
    fit = plain.moderated()
    table, joint, metrics = fit.coefficients(0.9), fit.test("x = 0, c[T.b] = 1"), fit.metrics()
    close_columns(metrics, {"prior_df": prior_df, "prior_sigma": prior**0.5, "df_resid": df})
    close(metrics.r_squared, plain.metrics().r_squared)
    new = data[data.g == 7]
    for at, book in enumerate(books[:8]):
        book.sigma = np.sqrt((prior_df * prior + df[at] * variance[at]) / (prior_df + df[at]))
        book.covariance, book.df = book.sigma**2 * book.bread, prior_df + df[at]
        book.std_error = np.sqrt(np.diag(book.covariance))
        close_columns(table[table.g == at], book.coefficients(0.9))
        close_columns(joint.loc[at], book.wald([[0, 1, 0, 0], [0, 0, 1, 0]], [0, 1]))
        close(metrics.f_p_value[at], book.wald(np.eye(4)[1:])["p_value"])
    close_columns(fit.predict(new), books[7].predict(new))
    for kind in (1, 2):
        close(fit.anova(kind).query("term == 'c'").p_value, fit.test(np.eye(4)[2:]).p_value)
    same_table(fit.diagnostics(), plain.diagnostics())
    same_fit(fit.moderated(), fit)


def test_bad_groups_stay_out_of_the_variances_prior(backend):
    data = genes()
    no_baseline = data[(data.g == 1) & (data.c != "a")].assign(g=104, y=lambda d: 1e3 * d.y)
    sound, spoilt = (
        gr.ols(FORMULA, each, by="g", backend=backend).moderated()
        for each in (data, pd.concat([with_bad_groups(data), no_baseline]))
    )
    same_table(spoilt.coefficients()[: 60 * 4], sound.coefficients())
    metrics, table = spoilt.metrics().set_index("g"), spoilt.coefficients().set_index("g")
    prior_df, prior_sigma = metrics.loc[0, ["prior_df", "prior_sigma"]]
    close(table.std_error[[100, 101]], NAN)
    exact = prior_sigma * np.sqrt(prior_df / (prior_df + metrics.df_resid[102]))
    close(metrics.sigma[[102, 103]], [exact, prior_sigma])
    book = Textbook(FORMULA, data[data.g == 0])
    close(table.std_error[102], exact * np.sqrt(np.diag(book.bread)))
    assert list(metrics.status[[102, 103, 104]]) == ["exact_fit", "saturated", "baseline_absent"]


def test_equal_variances_are_pooled_whole(backend):
    x = np.array([[0.0], [1], [2], [3]])
    y = np.outer([1, -1, -1, 1], [1.0, 1.1, 0.9, 1.05]) + x * [1, 2, 3, 4]
    plain = gr.lstsq(x, y, intercept=True, backend=backend)
    fit, pooled = plain.moderated(), np.sqrt(np.mean(plain.metrics().sigma ** 2))
    close_columns(fit.metrics(), {"prior_df": np.inf, "prior_sigma": pooled, "sigma": pooled})
    close(fit.test("x0 = 0").df_resid, 8)  # all that the four fits have


def test_moderation_finds_more_true_genes_and_no_more_false_ones():
    rng, arm = np.random.default_rng(1), np.repeat([0.0, 1.0], 3)[:, None]
    sigma, is_true = 0.3 * np.sqrt(6 / rng.chisquare(6, 10_000)), np.arange(10_000) < 1000
    y = arm * is_true * 1.2 + sigma * rng.normal(size=(6, 10_000))
    fit = gr.lstsq(arm, y, intercept=True)
    plain, pooled = (
        each.coefficients(adjust="bh").p_adjusted[1::2].to_numpy() < 0.05
        for each in (fit, fit.moderated())
    )
    assert pooled[is_true].sum() > 2 * plain[is_true].sum()
    assert pooled[~is_true].sum() < 0.08 * pooled.sum()
    assert 0.04 < (fit.moderated().p_value[~is_true, 1] < 0.05).mean() < 0.06


def restricted_deviance(between, estimate, variance):
    weight = 1 / (variance + between)
    distance = estimate - np.average(estimate, weights=weight)
    return weight @ distance**2 - np.log(weight).sum() + np.log(weight.sum())


def blup(estimate, std_error):
    """With the REML variance as the root of its score, which is written with dense matrices."""

    def score(between):
        weight = 1 / (std_error**2 + between)
        projection = np.diag(weight) - np.outer(weight, weight) / weight.sum()
        return ((projection @ estimate) ** 2).sum() - np.trace(projection)

    between = optimize.brentq(score, 0, 1e3, xtol=1e-14) if score(0) > 0 else 0.0
    weight = 1 / (std_error**2 + between)
    mean, own = np.average(estimate, weights=weight), between * weight
    shrunk = own * estimate + (1 - own) * mean
    error = np.sqrt(own * std_error**2 + (1 - own) ** 2 / weight.sum())
    low, high = stats.norm.interval(0.9, shrunk, error)
    prior = {"raw_estimate": estimate, "prior_mean": mean, "prior_sd": np.sqrt(between)}
    return {"estimate": shrunk, "std_error": error, "conf_low": low, "conf_high": high, **prior}


@pytest.mark.parametrize("within", [None, "family"])
def test_shrunk_estimates_are_the_best_linear_predictions(backend, within):
    fit = gr.ols("y + y2 ~ x", genes(), by=["g", "family"], cov="HC1", backend=backend)
    table, raw = fit.shrink(within, level=0.9), fit.coefficients()
    for _, rows in raw.groupby([*filter(None, [within]), "response", "term"]):
        expected = blup(rows.estimate.to_numpy(), rows.std_error.to_numpy())
        close_columns(table.loc[rows.index], expected, rtol=1e-8, atol=1e-9)
    assert list(table.columns) == ["g", "family", "response", "term", *expected]


def test_responses_are_the_groups_if_there_are_no_others(backend):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 1))
    fit = gr.lstsq(x, x * rng.normal(size=30) + rng.normal(size=(12, 30)), backend=backend)
    raw = fit.coefficients()
    close_columns(fit.shrink(level=0.9), blup(raw.estimate.to_numpy(), raw.std_error.to_numpy()))


def test_bad_groups_stay_out_of_the_estimates_prior(backend):
    data = genes()
    sound, spoilt = (
        gr.ols(FORMULA, each, by="g", backend=backend) for each in (data, with_bad_groups(data))
    )
    table = spoilt.shrink()
    same_table(table[: 60 * 4], sound.shrink())
    close(table.estimate[table.g.isin([100, 101, 103])], NAN)
    close_columns(table.query("g == 102 and term == 'x'"), {"estimate": 1000, "std_error": 0})

    # Without its baseline, a group still has the same slope, but other contrasts.
    other = data[data.c != "a"].assign(g=104, y=lambda d: d.x + 50 * (d.c == "c") + d.y2 / 9)
    table = gr.ols(FORMULA, pd.concat([data, other]), by="g", backend=backend).shrink()
    contrasts = table[table.term != "x"]
    same_table(contrasts[:-3], sound.shrink().query("term != 'x'"))
    assert list(table.estimate[table.g == 104].notna()) == [False, True, False, False]


def test_shrinking_brings_estimates_nearer_the_truth():
    rng = np.random.default_rng(2)
    x, truth = rng.normal(size=(3000, 40, 1)), rng.normal(1, 0.15, (3000, 1))
    table = gr.lstsq(x, truth * x[..., 0] + rng.normal(size=(3000, 40))).shrink()
    shrunk, raw = ((table[name] - truth[:, 0]) ** 2 for name in ("estimate", "raw_estimate"))
    assert shrunk.mean() < 0.55 * raw.mean()
    assert 0.93 < ((table.conf_low < truth[:, 0]) & (truth[:, 0] < table.conf_high)).mean() < 0.97


@given(st.integers(0, 10**6), st.integers(2, 9), st.sampled_from([0.1, 1, 3]), st.floats(-2, 2))
def test_the_spread_is_a_peak_of_the_likelihood(seed, size, unevenness, log_spread):
    rng = np.random.default_rng(seed)
    std_error = 10 ** rng.uniform(-unevenness, unevenness, (size, 20))
    estimate = rng.normal(0, np.hypot(std_error, 10**log_spread))
    with np.errstate(all="ignore"):
        found = shrink_estimates(estimate, std_error, std_error > 0, None, host(1))
    for y, v, between in zip(estimate.T, std_error.T**2, found.prior_sd[0] ** 2, strict=True):
        step = 1e-3 * (between + v.min())
        best = restricted_deviance(between, y, v)
        for other in (0, max(between - step, 0), between + step):
            assert best <= restricted_deviance(other, y, v) + 1e-9


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_units_change_nothing(backend, scale):
    data = genes()
    plain, scaled = (
        gr.ols(FORMULA, each, by="g", backend=backend)
        for each in (data, data.assign(y=data.y * scale))
    )
    close(scaled.moderated().coefficients().p_value, plain.moderated().coefficients().p_value)
    columns = ["estimate", "std_error", "prior_mean", "prior_sd"]
    close(scaled.shrink()[columns] / scale, plain.shrink()[columns], atol=1e-8)


def test_a_moderated_fit_is_saved_and_shown_as_one(tmp_path):
    data = with_bad_groups(genes())
    fit = gr.ols(FORMULA, data, by="g").moderated()
    fit.save(tmp_path)
    for loaded in (gr.load(tmp_path), pickle.loads(pickle.dumps(fit))):
        same_fit(loaded, fit, rtol=0)
        same_table(loaded.diagnostics(data), fit.diagnostics())
        assert "moderated" in repr(loaded) and "prior df" in loaded.summary(3)


def test_mistakes():
    data = genes(5)
    fit = gr.ols(FORMULA, data, by=["family", "g"])
    with refused("no key 'c'.*`by`"):
        fit.shrink("c")
    with refused("alone"):
        fit.shrink(["g", "family"])
    with refused("alone"):
        gr.ols(FORMULA, data).shrink()
    with refused("alone"):
        gr.ols("y + y2 ~ x", data, by="g").shrink("g")
    with refused("`level`"):
        fit.shrink(level=95)
    with refused("at least 3"):
        gr.ols(FORMULA, data).moderated()
    with refused("classical errors"):
        gr.ols(FORMULA, data, by="g", cov="HC1").moderated()
