"""Panels in which a variance is exactly 0, or the effects separate rows only together."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import gpu_regress as gr
from tests.helpers import close


def two_states(n_groups=20, n=40):
    """Towns lie inside states, and `treated` is a state. Its scores sum to 0 in each."""
    rng, row = np.random.default_rng(0), np.arange(n_groups * n)
    data = pd.DataFrame({"g": row // n, "town": row % 10, "state": row % 2})
    return data.assign(
        treated=data.state * 0.3,
        offered=data.state * 0.7,
        y=rng.normal(size=len(row)),
        count=rng.poisson(4, len(row)),
    )


@pytest.mark.parametrize("cluster", [["state"], ["state", "town"], ["town", "state"]], ids="+".join)
@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (gr.ols, "y ~ treated", {}),
        (gr.iv, "y ~ [treated ~ offered]", {}),
        (gr.glm, "count ~ treated", {"family": "poisson"}),
    ],
    ids=["ols", "iv", "glm"],
)
def test_a_variance_that_cancels_is_missing(backend, model, formula, options, cluster):
    fit = model(formula, two_states(), by="g", cluster=cluster, backend=backend, **options)
    assert np.isfinite(fit.estimate).all()
    assert np.isnan(fit.std_error).all()
    assert fit.test("treated = 0").p_value.isna().all()


def test_effects_that_explain_everything_leave_iv_no_within_r_squared(backend):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.integers(5, size=600) for name in "ab"})
    data["g"], data["z"] = np.arange(600) // 30, rng.normal(size=600)
    data["p"], data["y"] = data.z + rng.normal(size=600), data.a * 0.1 + data.b * 0.7
    fit = gr.iv("y ~ [p ~ z]", data, by="g", absorb=["a", "b"], backend=backend)
    assert (fit.sigma == 0).all()
    assert fit.metrics().within_r_squared.isna().all()


def n_separated(rows, effects, terms):
    """By a linear programme: how many zeros can fall while no count moves and no zero rises."""
    dummies = [pd.get_dummies(rows[name]).to_numpy(float) for name in effects]
    x, is_zero = np.column_stack([*dummies, rows[terms]]), rows["count"].to_numpy() == 0
    n, width = is_zero.sum(), x.shape[1]
    found = optimize.linprog(
        np.r_[np.zeros(width), -np.ones(n)],
        np.c_[x[is_zero], np.eye(n)],
        np.zeros(n),
        np.c_[x[~is_zero], np.zeros((len(x) - n, n))],
        np.zeros(len(x) - n),
        bounds=[(None, None)] * width + [(0, 1)] * n,
    )
    return round(-found.fun)


def sparse_panels(n_groups=150, n=40):
    rng, size = np.random.default_rng(1), n_groups * n
    data = pd.DataFrame({name: rng.integers(8, size=size) for name in "abc"})
    data["g"], data["w"] = np.arange(size) // n, 10 ** rng.uniform(0, 4, size)
    data["x"], data["rare"] = rng.normal(size=size), (rng.random(size) < 0.12) * 1.0
    data["count"] = rng.poisson(0.5 * np.exp(data.x))
    return data


def test_three_effects_lose_only_separated_rows():
    data, effects, options = sparse_panels(), list("abc"), {"family": "poisson", "weights": "w"}
    fit = gr.glm("count ~ x + rare", data, by="g", absorb=effects, **options)
    dummies = gr.glm("count ~ C(a) + C(b) + C(c) + x + rare", data, by="g", **options)
    settled = fit.status != "not_converged"
    assert settled.mean() > 0.99
    both = settled & (dummies.status != "not_converged")
    close(fit.estimate[both], dummies.estimate[both, -2:], rtol=1e-6, atol=1e-8)
    lost = np.array([n_separated(rows, effects, ["x", "rare"]) for _, rows in data.groupby("g")])
    has_fit = settled & (fit.status != "separated")
    assert (lost[has_fit] > 0).sum() > 20
    # A separated row may stay where others that are not have sunk as far. It moves no estimate.
    n_dropped = fit.metrics().n_dropped
    assert (n_dropped <= lost)[has_fit].all()
    assert (n_dropped == lost)[has_fit].mean() > 0.99


def test_a_chain_of_counts_with_uneven_weights():
    """Each link is two rows. Where both count 0, the chain breaks there."""
    rng, row = np.random.default_rng(0), np.arange(20_000)
    data = pd.DataFrame({"a": row // 4, "b": (row + 2) // 4, "x": rng.normal(size=len(row))})
    data["w"], data["count"] = 10 ** rng.uniform(0, 6, len(row)), rng.poisson(3, len(row))
    data["x"], data["link"] = data.x + 0.03 * row, row // 2
    fit = gr.glm("count ~ x", data, absorb=["a", "b"], family="poisson", weights="w")
    links = gr.glm("count ~ x", data, absorb="link", family="poisson", weights="w")
    assert fit.status[0] == "partly_separated"
    assert fit.n_obs[0] == links.n_obs[0]
    close(fit.estimate, links.estimate, rtol=1e-7)
    close(fit.std_error, links.std_error, rtol=1e-7)


def test_lags_effects_and_clusters_together(backend):
    """The same as with the lag and the interaction made beforehand, whatever the rows' order."""
    rng, row = np.random.default_rng(0), np.arange(240)
    data = pd.DataFrame({"firm": row // 10, "year": row % 10, "sector": row // 80})
    for name in ("x", "z", "shock"):
        data[name] = rng.normal(size=len(row))
    data = data.drop(index=[13, 57, 58])
    data = data.merge(data[["firm"]].assign(year=data.year + 1, before=data.z), how="left")
    data["p"] = 3 * data.before.fillna(0) + data.shock
    data["y"], data["cell"] = data.x + data.p + data.shock, 10 * data.sector + data.year
    options = {"cluster": ["firm", "year"], "absorb": ["firm", "cell"]}
    expected = gr.iv("y ~ x + [p ~ before]", data, **options)
    options |= {"absorb": ["firm", "sector:year"], "order": "year", "panel": "firm"}
    shuffled = data.sample(frac=1, random_state=0)
    fit = gr.iv("y ~ x + [p ~ lag(z)]", shuffled, backend=backend, **options)
    close(fit.estimate, expected.estimate)
    close(fit.std_error, expected.std_error)
    close(fit.metrics().first_stage_f, expected.metrics().first_stage_f)


def test_a_summary_of_effects_alone_has_no_empty_table():
    summary = str(gr.ols("y ~ 1", two_states(), absorb="town").summary())
    assert "R-squared" in summary
    assert "std_error" not in summary
