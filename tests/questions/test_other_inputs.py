"""The questions with lags, splines, cubes, and responses that have their own weights."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import close, panel, refused, same_table, with_holes


def over_rows(fit, new, column):
    return [fit.score(new), fit.lack_of_fit(), fit.means(column), fit.anova(type=2)]


@pytest.mark.parametrize("place", ["frame", "spilled", "dask"])
def test_lags_are_as_columns(place, tmp_path):
    data = given = panel([1500] * 4).assign(on=lambda d: (d.z > 0) * 1)
    ordered = data.sort_values("t").groupby("g")
    data = data.assign(change=ordered.y.diff(), before=ordered.firm.shift())
    if place == "spilled":
        given.to_parquet(given := tmp_path / "data.parquet", row_group_size=500)
    elif place == "dask":
        given = pytest.importorskip("dask.dataframe").from_pandas(given, npartitions=2)
    options = {"memory": "500kB"} if place == "spilled" else {}
    fit = gr.ols("diff(y) ~ on + lag(firm)", given, by="g", order="t", **options)
    plain = gr.ols("change ~ on + before", data, by="g")
    for found, expected in zip(
        over_rows(fit, given, "on"), over_rows(plain, data, "on"), strict=True
    ):
        same_table(found.select_dtypes("number"), expected.select_dtypes("number"))


def test_a_mean_sets_the_columns_lags_too(backend):
    fit = gr.ols("y ~ d + lag(d) + x", panel(), by="g", order="t", backend=backend)
    columns = ["estimate", "std_error", "p_value"]
    same_table(fit.means("d", True)[columns], fit.test([[0, 1, 1, 0]])[columns])


def test_a_lagged_path_is_predicted_in_every_group():
    fit = gr.ols("y ~ lag(x)", panel(), by="g", order="t")
    table = fit.predict({"t": [2, 1], "x": [0.0, 3.0]})
    close(table.fitted, [*fit.estimate @ [1, 3], *[np.nan] * 4])


def test_a_basis_is_one_term(backend):
    data = panel([70, 90])
    basis, powers = (
        gr.ols(f"y ~ {terms} * d", data, by="g", backend=backend)
        for terms in ("poly(firm, 2)", "(firm + I(firm**2))")
    )
    for found, expected in zip(
        *(over_rows(f, data, "d")[:3] for f in (basis, powers)), strict=True
    ):
        same_table(found, expected)
    table = basis.anova(type=2)
    assert list(table.df) == [2, 1, 2] * 2
    close(table.p_value[2::3], powers.test(np.eye(6)[4:]).p_value)


def test_responses_with_their_own_weights(backend):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(0, 2, 40), rng.integers(0, 4, 40)]) * 1.0
    y, weights = rng.normal(size=(40, 3)), rng.uniform(0, 2, (40, 3)).round()

    def tables(at):
        fit = gr.lstsq(x, y[:, at], weights=weights[:, at], intercept=True, backend=backend)
        return [fit.score(x, y[:, at], weights=weights[:, at]), fit.lack_of_fit(), fit.means("x0")]

    for together, *alone in zip(tables(slice(None)), *map(tables, range(3)), strict=True):
        same_table(together.drop(columns="response"), pd.concat(alone))


def test_a_cube_answers_as_its_rows_do():
    xarray = pytest.importorskip("xarray")
    data = panel([30] * 4).assign(firm=lambda d: d.t % 5, on=lambda d: d.t % 2)
    cube = xarray.Dataset.from_dataframe(data.set_index(["t", "g"])[["y", "firm", "on"]])
    fit, plain = gr.ols("y ~ on + firm", cube, along="t"), gr.ols("y ~ on + firm", data, by="g")
    for found, expected in zip(
        over_rows(fit, cube, "on"), over_rows(plain, data, "on"), strict=True
    ):
        same_table(found, expected)
    same_table(fit.moderated().shrink(), plain.moderated().shrink())
    close(fit.moderated().to_xarray().std_error, plain.moderated().std_error)
    close(fit.moderated().residuals, fit.residuals)


def test_instruments(backend):
    data = with_holes(panel([90]), ["v"]).assign(x=lambda d: d.x + d.w + d.v.fillna(0))
    fit, whole = (
        gr.iv("y ~ d + z:d + c + [x ~ w + v]", rows, cov="HC1", backend=backend)
        for rows in (data, data.dropna())
    )
    same_table(fit.means("d"), whole.means("d"))
    close(
        fit.means("c", True).p_value, fit.coefficients().query("term.str.startswith('c')").p_value
    )
    table = fit.anova(type=2).set_index("term")
    close(table.p_value["x"], fit.test("x = 0").p_value[0])
    close(table.p_value["c"], fit.test("c[T.b] = c[T.c] = 0").p_value[0])
    assert fit.score(data.drop(columns=["w", "v"])).n_obs[0] == 90
    with refused("no column.*'w'"):
        fit.means("w")


def test_effects_alone(backend):
    data = panel([50, 60, 70, 80])
    fit = gr.ols("y ~ 1", data, by="g", absorb=["c:d", "firm"], backend=backend)
    dummies = gr.ols("y ~ c:d + C(firm)", data, by="g", backend=backend)
    same_table(fit.score(data), dummies.score(data))
    same_table(fit.lack_of_fit(), dummies.lack_of_fit())
    close(fit.moderated().metrics().sigma, dummies.moderated().metrics().sigma)
    assert len(fit.anova(type=2)) == len(fit.shrink()) == 0


@pytest.mark.parametrize("model", [gr.robust, gr.quantile])
def test_robust_and_quantile_fits(backend, model):
    data = panel([90, 80, 70])
    fit = model("y ~ c + x * z", data, by="g", backend=backend)
    terms, coefficients = fit.anova(type=2), fit.coefficients()
    close(terms.p_value[::4], fit.test("c[T.b] = c[T.c] = 0").p_value)
    close(terms.p_value[3::4], coefficients.p_value[5::6])
    contrasts = coefficients[coefficients.term.str.startswith("c")]
    columns = ["estimate", "std_error", "p_value"]
    same_table(fit.means("c", difference=True)[columns], contrasts[columns])
    close(fit.score(data).mae, fit.diagnostics().residual.abs().groupby(data.g).mean())


@pytest.mark.parametrize(("formula", "by"), [("y ~ x", "g"), ("y + y2 + z + v ~ x", None)])
def test_each_quantile_is_shrunk_by_itself(formula, by):
    table = gr.quantile(formula, panel(), by=by, q=[0.3, 0.6]).shrink()
    for q, rows in table.groupby("quantile"):
        same_table(rows, gr.quantile(formula, panel(), by=by, q=[q]).shrink())


def test_windows_take_nonlinear_and_one_sided_tests(backend):
    data = panel([30]).sort_values("t")
    windows = gr.rolling("y ~ x + z", data, order="t", window=20, cov="HC1", backend=backend)
    last = gr.ols("y ~ x + z", data[-20:], cov="HC1", backend=backend)
    found, expected = (each.test("x / z = 1", alternative="less") for each in (windows, last))
    same_table(found.drop(columns="t")[-1:], expected)


def test_a_new_key_that_makes_a_files_keys_text_hides_no_old_one(tmp_path):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": [1, 2] * 9, "on": [0, 0, 1] * 6, "y": random.normal(size=18)})
    fit = gr.ols("y ~ on", data, by="g")
    pd.concat([data, data.assign(g="A7")]).to_csv(path := tmp_path / "more.csv", index=False)
    same_table(fit.score(path), fit.score(data))
    same_table(fit.means("on", data=path), fit.means("on"))
    same_table(fit.lack_of_fit(data=path), fit.lack_of_fit())
