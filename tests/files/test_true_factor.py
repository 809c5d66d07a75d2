"""Solving leaves each fit's true factor at hand: R'R is still the products of its columns."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, shift_at


def products(factor, n_columns):
    r = np.zeros((n_columns, n_columns))
    for j in range(n_columns):
        r[: j + 1, j] = factor[entry_at(0, j) : entry_at(j + 1, j)]
    r[0, 1:] += r[0, 0] * factor[shift_at(np.arange(1, n_columns))]  # the intercept's share
    return r.T @ r


def awkward(n_terms, n_rows):
    """Groups that are plain, collinear, fitted exactly, too small and plain again, shuffled."""
    rng, terms = np.random.default_rng(0), [f"x{j}" for j in range(n_terms)]
    data = pd.DataFrame(rng.normal(size=(4 * n_rows + 2, n_terms + 2)), columns=[*terms, "y", "v"])
    data["g"] = np.repeat(range(5), [n_rows, n_rows, n_rows, 2, n_rows])
    data.loc[data.g == 1, "x1"] = 3 * data.x0
    data.loc[data.g == 2, "y"] = data.x0 - data.x1
    return data.sample(frac=1, random_state=0), terms


@pytest.mark.parametrize(
    ("model", "responses", "n_terms", "n_rows", "options"),
    [
        (gr.ols, ["y"], 3, 20, {"min_obs": 3}),
        (gr.ols, ["y"], 14, 30, {}),
        (gr.ols, ["y", "v"], 3, 20, {}),
        (gr.ols, ["y"], 3, 3000, {"memory": "200KB"}),
        (gr.penalized, ["y"], 3, 20, {"penalty": 0.1}),
    ],
)
def test_the_factor_survives_solving(model, responses, n_terms, n_rows, options, backend):
    data, terms = awkward(n_terms, n_rows)
    formula = f"{' + '.join(responses)} ~ {' + '.join(terms)}"
    factors = iter(
        model(formula, data, by="g", backend=backend, **options)._solution.true_factors()
    )
    for _, rows in data.groupby("g"):
        for response in responses:
            columns, factor = np.c_[np.ones(len(rows)), rows[[*terms, response]]], next(factors)
            assert factor[OBSERVATIONS] == len(rows)
            assert (factor[[entry_at(j, j) for j in range(n_terms + 1)]] >= 0).all()
            found = products(factor, n_terms + 2)
            np.testing.assert_allclose(found, columns.T @ columns, rtol=1e-10, atol=1e-10)


def test_absorbing_keeps_the_counts_of_the_rows(backend):
    data = awkward(2, 20)[0].assign(firm=lambda data: data.index % 3)
    solution = gr.ols("y ~ x0 + x1", data, by="g", absorb="firm", backend=backend)._solution
    assert solution.true_factors()[:, OBSERVATIONS].tolist() == [20, 20, 20, 2, 20]
    assert solution.factors[1, entry_at(1, 1)] < 0 <= solution.true_factors()[1, entry_at(1, 1)]


def test_plain_fits_store_their_factors_once(backend):
    data = awkward(2, 20)[0].query("g in (0, 4)")
    assert gr.ols("y ~ x0 + x1", data, by="g", backend=backend)._solution.originals is None
