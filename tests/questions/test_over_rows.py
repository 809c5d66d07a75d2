"""`score`, `means`, `lack_of_fit` and `loo_residual`, which go over rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import gpu_regress as gr
from tests.helpers import (
    NAN,
    Textbook,
    close,
    close_columns,
    groups_of,
    panel,
    refused,
    same_table,
    with_holes,
)


def scores(y, fitted, weights):
    used = ~np.isnan(y - fitted)
    y, errors, weights = y[used], (y - fitted)[used], weights[used]
    squares = np.average(errors**2, weights=weights)
    variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
    mae = np.average(np.abs(errors), weights=weights)
    return {
        "n_obs": used.sum(),
        "rmse": squares**0.5,
        "mae": mae,
        "r_squared": 1 - squares / variance,
    }


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (gr.ols, {"cluster": "t"}),
        (gr.ols, {"absorb": "firm", "weights": "w"}),
        (gr.glm, {"family": "gamma", "link": "log", "offset": "z"}),
        (gr.penalized, {"penalty": 0.1}),
    ],
)
def test_scores_are_the_errors_of_the_predictions(backend, model, options):
    fit = model("sqrt(v) ~ scale(x) + c", panel(), by="g", backend=backend, **options)
    new = with_holes(panel([30, 25, 20, 0, 9], seed=5), ["x", "v"]).drop(columns="t")
    new.loc[new.index[:3], "c"] = "unseen"
    table, fitted = fit.score(new), fit.predict(new).fitted
    for at, rows in groups_of(new[new.g < 3]):
        weights = rows.w if "weights" in options else rows.w * 0 + 1
        close_columns(table.loc[at], scores(np.sqrt(rows.v), fitted[rows.index], weights))
    close(table.loc[3], [3, 0, NAN, NAN, NAN])
    assert len(table) == 4


def test_the_fitted_rows_score_their_r_squared(backend):
    data = with_holes(panel(), ["y", "y2"]).assign(y2=lambda d: 1e9 + d.y2)
    fit = gr.ols("y + y2 ~ x + z", data, by="g", weights="w", frequency="f", backend=backend)
    columns = ["g", "response", "n_obs", "r_squared"]
    close(fit.score(data)[columns[2:]], fit.metrics()[columns[2:]], atol=1e-6)
    close(fit.score(data.assign(y=0.1)).r_squared[::2], NAN)
    close(fit.score(data[:0]).n_obs, 0)
    with refused("no column 'y2'"):
        fit.score(data.drop(columns="y2"))


def test_scoring_arrays(backend):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(5, 12, 2)), rng.normal(size=(5, 12))
    for x_given, y_given in ((x, y), (x[0], y.T)):
        fit = gr.lstsq(x_given, y_given, intercept=True, backend=backend)
        close(fit.score(x_given, y_given).r_squared, fit.metrics().r_squared)
    with refused("`y`"):
        fit.score(x[0])


def mean_rows(book, column, levels):
    return [book.spec.get_model_matrix(book.rows.assign(**{column: each})) for each in levels]


@pytest.mark.parametrize("options", [{}, {"cluster": "firm", "cov": "cluster"}, {"weights": "w"}])
@pytest.mark.parametrize("difference", [False, True])
def test_adjusted_means_average_over_the_rows_that_were_fitted(backend, options, difference):
    data, formula = with_holes(panel([60, 70]), ["y", "x", "c", "w"]), "y ~ c * x + I(z**2)"
    table = gr.ols(formula, data, by="g", backend=backend, **options).means("c", difference, 0.9)
    for at, rows in groups_of(data):
        book = Textbook(formula, rows, **options)
        x = np.array([each.mean() for each in mean_rows(book, "c", "abc")])
        x = x[1:] - x[0] if difference else x
        estimate, error = x @ book.b, np.sqrt(np.diag(x @ book.covariance @ x.T))
        low, high = stats.t.interval(0.9, book.df, estimate, error)
        expected = {"estimate": estimate, "std_error": error, "conf_low": low, "conf_high": high}
        if difference:
            expected["p_value"] = 2 * stats.t.sf(np.abs(estimate / error), book.df)
        close_columns(table[table.g == at], expected)
    assert list(table.c) == list("abc"[difference:] * 2)


def test_a_risk_difference_follows_the_delta_method(backend):
    data = panel([150]).assign(
        won=lambda d: d.y > 3.5, lost=lambda d: d.y2 > 0, on=lambda d: d.t % 2
    )
    fit = gr.glm("won + lost ~ on * x", data, family="binomial", offset="z", backend=backend)
    table, coefficients = fit.means("on", difference=True), fit.coefficients()
    for at, (_, rows) in enumerate(coefficients.groupby("response", sort=False)):
        parts = []
        for on in (0, 1):
            x = np.column_stack([np.ones(150), np.full(150, on), data.x, on * data.x])
            risk = special.expit(x @ rows.estimate.to_numpy() + data.z.to_numpy())
            parts.append(np.append(risk.mean(), risk * (1 - risk) @ x / 150))
        gap, gradient = np.split(parts[1] - parts[0], [1])
        error = np.sqrt(gradient @ fit.vcov[at] @ gradient)
        close_columns(table.loc[at], {"on": 1, "estimate": gap[0], "std_error": error})


def test_means_of_other_kinds_of_column(backend):
    data = panel([60]).assign(flag=lambda d: d.d == "q", short=lambda d: np.float32(0.1) * d.flag)
    expected = gr.ols("y ~ d * x", data, backend=backend).means("d").drop(columns="d")
    terms = {"flag": "center(flag)", "d": "I(d == 'q')", "short": "I(short > 0)"}
    for column, term in terms.items():
        table = gr.ols(f"y ~ {term} * x", data, backend=backend).means(column)
        same_table(table.drop(columns=column), expected)
    named = gr.ols("y ~ C(c, contr.treatment('b')) + x", data, backend=backend)
    table = named.means("c", difference=True)
    assert list(table.c) == ["a", "c"]
    close(table.p_value, named.coefficients().p_value[1:3])


def test_means_count_repeats_and_absorbed_effects(backend):
    data = panel([60])
    repeated = gr.ols("y ~ c * x + C(firm) + d", data.loc[data.index.repeat(data.f)])
    fit = gr.ols("y ~ c * x", data, absorb=["firm", "d"], frequency="f", backend=backend)
    for difference in (False, True):
        same_table(fit.means("c", difference), repeated.means("c", difference), rtol=1e-7)


def test_a_mean_that_a_group_cannot_estimate_is_missing(backend):
    data = panel([40, 40, 40, 1])
    data = data[~((data.g == 0) & (data.c == "a")) & ~((data.g == 1) & (data.c == "b"))]
    data = data[~((data.g == 2) & (data.c == "c") & (data.d == "q"))]
    fit = gr.ols("y ~ c * d + x", data, by="g", min_obs=5, backend=backend)
    missing = fit.means("c").estimate.isna().to_numpy().reshape(4, 3)
    close(missing, [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])
    close(fit.means("c", difference=True).p_value.isna(), [1, 1, 1, 0, 0, 1, 1, 1])


def test_mistaken_means():
    fit = gr.ols("y ~ c + x", panel(), by="g")
    for column, message in [("x", "two values"), ("g", "`by`"), ("d", "'d'"), (["c"], "no column")]:
        with refused(message):
            fit.means(column)
    with refused("`difference`"):
        fit.means("c", 0.9)


@pytest.mark.parametrize("weights", [None, "w"])
def test_lack_of_fit_compares_with_the_cells_means(backend, weights):
    data = with_holes(panel([80, 90]).assign(x=lambda d: d.firm - 2.0), ["y", "x"])
    table = gr.ols("y ~ I(x**2) + d", data, by="g", weights=weights, backend=backend).lack_of_fit()
    for at, rows in groups_of(data):
        rows = rows.dropna()
        line, cells = (Textbook(f"y ~ {t}", rows, weights) for t in ("I(x**2) + d", "C(x):d"))
        df = line.df - cells.df
        f = (line.rss - cells.rss) / df / cells.sigma**2
        close(table.loc[at], [at, df, cells.df, f, stats.f.sf(f, df, cells.df)])


def test_lack_of_fit_counts_repeats_and_absorbed_effects(backend):
    data = panel([90]).assign(x=lambda d: d.firm * 1.0, y2=lambda d: d.y2.mask(d.firm == 2))
    fit = gr.ols("y + y2 ~ x", data, absorb="d", frequency="f", backend=backend)
    repeated = data.loc[data.index.repeat(data.f)]
    alone = [gr.ols(f"{name} ~ x + d", repeated).lack_of_fit() for name in ("y", "y2")]
    same_table(fit.lack_of_fit().drop(columns="response"), pd.concat(alone))


def test_lack_of_fit_needs_repeats_that_differ_and_cells_to_spare(backend):
    x = [[1, 2, 3, 4], [1, 1, 2, 2], [1, 1, 2, 3], [1, 1, 2, 3], [1, 1, 2, 3]]
    y = [[1, 3, 2, 5], [1, 3, 2, 5], [1, 1, 4, 2], [NAN] * 4, [1, 2, 4, 2]]
    data = {"g": np.arange(5).repeat(4), "x": np.ravel(x), "y": np.ravel(y)}
    table = gr.ols("y ~ x", data, by="g", backend=backend).lack_of_fit()
    close_columns(table, {"df": [2, 0, 1, 0, 1], "df_pure": [0, 2, 1, 0, 1]})
    close(table.p_value.isna(), [1, 1, 1, 1, 0])


def test_a_loo_residual_is_the_error_of_the_fit_without_that_row(backend):
    data = panel([14])
    data.loc[0, "c"] = "alone"
    table = gr.ols("y ~ x + c", data, weights="w", backend=backend).diagnostics()
    for row in data.index[1:]:
        book = Textbook("y ~ x + c", data.drop(index=row), "w")
        close(table.loo_residual[row], data.y[row] - book.predict(data.loc[[row]])["fitted"][0])
    close(table.loo_residual[0], NAN)
    close(gr.penalized("y ~ x", data, penalty=0.1).diagnostics().loo_residual, NAN)


@pytest.mark.parametrize(("family", "boundary"), [("poisson", 0), ("binomial", 1)])
@pytest.mark.parametrize("closed", [0, 3])
def test_separated_rows_count_in_a_mean_at_their_boundary(backend, family, boundary, closed):
    data = panel([160]).assign(day=lambda d: d.t % 4, on=lambda d: d.t // 4 % 2)
    data["won"] = np.where(data.day == closed, boundary, data.y > data.y.median())
    fit, others = (
        gr.glm("won ~ on * z + C(day)", rows, family=family, backend=backend)
        for rows in (data, data[data.day != closed])
    )
    assert fit.status[0] == "partly_separated"
    found, rest = fit.means("on"), others.means("on")
    close(found.estimate, 0.75 * rest.estimate + 0.25 * boundary, 1e-6)
    close(found.std_error, 0.75 * rest.std_error, 1e-6)
    absorbed = gr.glm("won ~ on * z", data, family=family, absorb="day", backend=backend)
    close(absorbed.means("on").estimate, found.estimate, 1e-6)
    assert list(fit.means("day").estimate.isna()) == [day == closed for day in range(4)]


def test_a_mean_is_missing_if_its_column_takes_part_in_the_separation():
    data = panel([160]).assign(day=lambda d: d.t % 4, on=lambda d: d.t // 4 % 2)
    data["won"] = (data.y > data.y.median()) & ((data.day != 3) | (data.on == 0))
    means = gr.glm("won ~ on * C(day)", data, family="poisson").means("on")
    assert list(means.estimate.isna()) == [False, True]
