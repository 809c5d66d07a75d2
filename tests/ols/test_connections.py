"""Effects whose levels few rows connect: chains, grids and firms with few movers."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import gpu_regress as gr
from gpu_regress.models.effects import graphs
from tests.helpers import NAN, close, same_table, with_holes


def rows(effects, seed=0, orders=0):
    """With weights over some orders of magnitude."""
    rng, data = np.random.default_rng(seed), pd.DataFrame(dict(enumerate(effects))).add_prefix("e")
    n = len(data)
    drift = sum(np.sin(codes / 40) * 9 + codes % 3 for codes in effects)
    data["x"], data["z"] = rng.normal(size=n) + drift / 4, rng.normal(size=n)
    data["y"] = data.x - data.z + drift + rng.normal(size=n)
    return data.assign(w=10 ** rng.uniform(-orders / 2, orders / 2, n))


def movers(rng, n_workers=330, n_firms=150):
    worker, year = np.divmod(np.arange(4 * n_workers), 4)
    before, after = rng.integers(0, n_firms, (2, n_workers))
    return [
        worker,
        np.where(
            year < rng.integers(1, 6, n_workers)[worker], *np.array([before, after])[:, worker]
        ),
        year,
    ]


T = np.arange(1200)
SHAPES = {
    "chain": lambda rng: [T // 4, (T + 2) // 4],
    "ring": lambda rng: [T // 4, (T + 2) // 4 % 300],
    "band": lambda rng: [T // 4, T // 6 + rng.integers(0, 3, len(T))],
    "grid": lambda rng: [T // 4, T // 4 + T % 2 + T // 2 % 2 * 12],
    "few movers": lambda rng: movers(rng)[:2],
    "few movers and years": movers,
    "a chain in the smaller effects": lambda rng: [
        rng.permutation(len(T)) // 4,
        T // 5,
        (T + 2) // 5,
    ],
    "a chain and its regions": lambda rng: [T // 4, (T + 2) // 4, (T + 2) // 40, T % 2],
}


def by_dummies(data, effects):
    """Estimates, errors and residuals, by QR. The dummies' rank is found unweighted."""
    dummies = np.column_stack([pd.get_dummies(data[name], dtype=float) for name in effects])
    r, pivots = linalg.qr(dummies, mode="r", pivoting=True)
    kept = pivots[: np.count_nonzero(np.abs(np.diag(r)) > 1e-8)]
    root = np.sqrt(data.w.to_numpy())[:, None]
    q, columns = np.linalg.qr(dummies[:, kept] * root)[0], data[["x", "z", "y"]].to_numpy() * root
    left = columns - q @ (q.T @ columns)
    estimate = np.linalg.lstsq(left[:, :2], left[:, 2])[0]
    residual = left[:, 2] - left[:, :2] @ estimate
    variance = residual @ residual / (len(data) - len(kept) - 2)
    errors = np.sqrt(variance * np.diag(np.linalg.inv(left[:, :2].T @ left[:, :2])))
    return estimate, errors, residual / root[:, 0]


@pytest.mark.parametrize("orders", [0, 6])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_equal_to_dummies(backend, shape, orders):
    data = with_holes(rows(shape(np.random.default_rng(1)), orders=orders), ["z"], share=0.01)
    effects, data = list(data.filter(like="e")), data.sample(frac=1, random_state=0)
    data["explained"] = sum(np.cos(data[name] / 70) for name in effects)
    fit = gr.ols("y ~ x + z + explained", data, absorb=effects, weights="w", backend=backend)
    estimate, errors, residual = by_dummies(data.dropna(), effects)
    assert fit.status[0] == "rank_deficient"
    close(fit.estimate[0], [*estimate, NAN])
    close(fit.std_error[0], [*errors, NAN])
    close(fit.diagnostics().residual[data.dropna().index], residual, atol=1e-6)
    assert set(fit.predict(data.dropna()).status) == {"ok"}


@pytest.mark.parametrize("orders", [0, 6, 10])
def test_a_chain_of_200_000_rows(orders):
    t = np.arange(200_000)
    data = rows([t // 4, (t + 2) // 4], orders=orders).assign(link=t // 2)
    fit = gr.ols("y ~ x + z", data, absorb=["e0", "e1"], weights="w")
    # With no cycle, the two effects can give each link any value.
    expected = gr.ols("y ~ x + z", data, absorb="link", weights="w")
    same_table(fit.coefficients(), expected.coefficients())
    three = gr.ols("y ~ x + z", data.assign(e2=t // 2 % 7), absorb=["e0", "e1", "e2"], weights="w")
    close(three.estimate, expected.estimate)
    assert orders > 6 or set(three.predict().status) == {"ok"}
    far_apart = fit.predict(data[:1].assign(e1=49_000))
    assert list(far_apart.status) == ["ok"]


def test_many_sparse_effects_with_uneven_weights(backend):
    """Nearly saturated groups have tiny eigenvalues that no graph of two effects shows."""
    rng, n_groups = np.random.default_rng(0), 10 if backend == "cpu" else 2
    data = rows(list(rng.integers(0, 45, (4, 180 * n_groups))), orders=7)
    effects, data["g"] = list(data.filter(like="e")), np.arange(len(data)) // 180
    data["level"] = sum(np.cos(data[name] * 1.7) for name in effects)
    options = {"by": "g", "absorb": effects, "weights": "w", "backend": backend}
    fit = gr.ols("y ~ x + z + level", data, **options)
    assert set(fit.status) == {"rank_deficient"}
    assert set(fit.predict().status) == {"ok"}
    close(fit.estimate[0, :2], by_dummies(data[:180], effects)[0])
    faint = gr.ols("I(level + 1e-6 * y) ~ x + z", data, **options)
    close(faint.std_error * 1e6, fit.std_error[:, :2], rtol=1e-6)


def test_prediction_knows_which_chains_are_joined(backend):
    data = rows([T // 4, (T + 2) // 4]).query("not (e0 == 150 and e1 == 151)")
    new = pd.DataFrame({"e0": [0, 0, 151, 299], "e1": [150, 151, 300, 3], "x": 0.0, "z": 0.0})
    table = gr.ols("y ~ x + z", data, absorb=["e0", "e1"], backend=backend).predict(new)
    assert list(table.status) == ["ok", "not_estimable", "ok", "not_estimable"]


def test_hard_groups_have_the_bits_that_they_have_alone(backend):
    rng, t = np.random.default_rng(0), np.arange(70_000 if backend == "cpu" else 700)
    shapes = [movers(rng)[:2], [T % 7, T % 5], [t // 6, t // 9], [T // 9, T // 6], [T[:3], T[:3]]]
    parts = [rows(effects, g, 3).assign(g=g) for g, effects in enumerate(shapes)]
    options = {"absorb": ["e0", "e1"], "weights": "w", "backend": backend}
    together = gr.ols("y ~ x + z", pd.concat(parts), by="g", threads=2, **options)
    assert list(together.status) == ["ok"] * 4 + ["saturated"]
    for g, part in enumerate(parts[:4]):
        alone = gr.ols("y ~ x + z", part, threads=1, **options)
        assert alone.estimate[0].tolist() == together.estimate[g].tolist()
        assert alone.std_error[0].tolist() == together.std_error[g].tolist()


def test_more_columns_than_lanes(backend):
    data = rows(SHAPES["band"](np.random.default_rng(0)))
    more = pd.DataFrame(np.random.default_rng(1).normal(size=(len(data), 14))).add_prefix("v")
    formula, data = f"y ~ x + {' + '.join(more)}", data.join(more)
    fit = gr.ols(formula, data, absorb=["e0", "e1"], backend=backend)
    close(fit.estimate, gr.ols(f"{formula} + C(e1)", data, absorb="e0").estimate[:, :15])


def test_a_factor_that_outgrows_its_room_is_made_again(monkeypatch):
    data, options = rows(SHAPES["grid"](None)), {"absorb": ["e0", "e1"], "backend": "cpu"}
    expected = gr.ols("y ~ x", data, **options)
    monkeypatch.setattr(graphs, "_ENTRIES_PER_EDGE", 1)
    assert gr.ols("y ~ x", data, **options).estimate == expected.estimate


def test_a_long_tail_of_lone_rows_counts_for_no_cluster(backend):
    n = 100_000 if backend == "cpu" else 300
    core, t = np.arange(240), np.arange(n)
    effects = [np.r_[core % 20, 19 + (t + 1) // 2], np.r_[core // 20, 12 + t // 2]]
    data = rows(effects).assign(firm=np.r_[core // 3 % 17, t])
    options = {"absorb": ["e0", "e1"], "cluster": "firm", "backend": backend}
    fit, without = (gr.ols("y ~ x + z", each, **options) for each in (data, data[:240]))
    same_table(fit.coefficients(), without.coefficients())
    assert fit.n_obs[0] == len(data)
