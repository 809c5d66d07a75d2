"""lag, lead and diff, against columns that pandas makes by joining the data to itself."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import close, panel, refused, same_table, with_holes

IN_TIME = {"by": "g", "order": "t"}


@pytest.fixture(scope="module")
def data():
    """Shuffled, with gaps and missing values. Each group has the units 0 to 2."""
    rows = with_holes(panel((150, 90, 120)), ["x", "y", "z", "c"], share=0.04)
    rows = rows[np.random.default_rng(2).random(len(rows)) > 0.07].reset_index(drop=True)
    return rows.assign(unit=rows.t % 3, year=1950 + rows.t // 3)


def lag(data, values, k=1, keys=("g",), time="t"):
    source = (
        data[list(keys)].assign(time=data[time] + k, value=values).dropna(subset=[*keys, "time"])
    )
    wanted = data[list(keys)].assign(time=data[time])
    return wanted.merge(source, how="left").value.set_axis(data.index)


def same_numbers(fit, wanted, rtol=1e-9):
    close(fit.estimate, wanted.estimate, rtol)
    close(fit.std_error, wanted.std_error, rtol)
    assert fit.n_obs.tolist() == wanted.n_obs.tolist()


@pytest.mark.parametrize(("k", "step"), [(1, 1), (-2, 3), (50, 1), (-1, 10**6)])
def test_times_with_no_gaps_may_be_a_column_of_a_matrix(backend, k, step):
    rows = panel((40,))
    data = {"y": rows.y, "x": rows.x, "t": np.column_stack([rows.t, rows.t])[:, 0]}
    term = f"lag(x, {k})" if k > 0 else f"lead(x, {-k})"
    fit = gr.ols(f"y ~ {term}", data, order="t", step=step, backend=backend)
    same_numbers(fit, gr.ols("y ~ x", rows.assign(x=lag(rows, rows.x, k * step))))


def centred(d, values):
    return values - values.groupby(d.g).transform("mean")


@pytest.mark.parametrize(
    ("term", "compute"),
    [
        ("lag(x)", lambda d: lag(d, d.x)),
        ("lag(x, k=3)", lambda d: lag(d, d.x, 3)),
        ("lag(x, 0)", lambda d: d.x),
        ("lead(x, 2)", lambda d: lag(d, d.x, -2)),
        ("diff(x, 4)", lambda d: d.x - lag(d, d.x, 4)),
        ("lag(f)", lambda d: lag(d, d.f)),
        ("lag(lag(x))", lambda d: lag(d, lag(d, d.x))),
        ("lead(lag(x))", lambda d: lag(d, lag(d, d.x), -1)),
        ("diff(diff(x))", lambda d: d.x - 2 * lag(d, d.x) + lag(d, lag(d, d.x))),
        ("diff(log(v))", lambda d: np.log(d.v / lag(d, d.v))),
        ("I(x / lag(v) - 1)", lambda d: d.x / lag(d, d.v) - 1),
        ("lag(x):lead(z)", lambda d: lag(d, d.x) * lag(d, d.z, -1)),
        ("lag(center(x))", lambda d: lag(d, centred(d, d.x))),
        ("center(lag(x))", lambda d: centred(d, lag(d, d.x))),
        ("lag(c == 'a')", lambda d: lag(d, (d.c == "a").astype(float).where(d.c.notna()))),
        ("I(lag(c) == 'a')", lambda d: lag(d, (d.c == "a").astype(float).where(d.c.notna()))),
        ("lag(c)", lambda d: lag(d, d.c)),
        ("lag(C(firm), 2)", lambda d: lag(d, d.firm.astype(str), 2)),
        ("C(lead(firm // 2))", lambda d: lag(d, (d.firm // 2).astype(str), -1)),
        ("C(diff(v) > 0)", lambda d: np.sign(d.v - lag(d, d.v)).clip(0)),
    ],
)
def test_values(backend, data, term, compute):
    fit = gr.ols(f"y ~ {term}", data, backend=backend, **IN_TIME)
    wanted = gr.ols("y ~ computed", data.assign(computed=compute(data)), by="g")
    same_numbers(fit, wanted)
    same_table(fit.predict(), wanted.predict())
    same_table(fit.diagnostics(), wanted.diagnostics())


def test_a_lagged_basis_keeps_the_unlagged_knots(data):
    rows = data[data.g == 0]
    knot, low, high = rows.x.quantile([0.5, 0, 1])
    terms = ("lag(ns(x, 2))", f"ns(lag(x), knots=[{knot}], boundary=[{low}, {high}])")
    same_numbers(*(gr.ols(f"y ~ {term}", rows, order="t") for term in terms))


@pytest.mark.parametrize("arrange", [None, ["g", "unit", "year"], ["year", "unit"]])
def test_a_panel_unit_is_never_crossed(backend, data, arrange):
    rows = with_holes(data, ["unit", "year"], share=0.03, seed=5)
    rows = rows if arrange is None else rows.sort_values(arrange)
    before = lag(rows, rows.y, keys=("g", "unit"), time="year")
    options = {"by": "g", "absorb": "unit", "backend": backend}
    fit = gr.ols("diff(y) ~ x + lag(y)", rows, order="year", panel="unit", **options)
    same_numbers(fit, gr.ols("I(y - b) ~ x + b", rows.assign(b=before), **options))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (gr.ols, {"order": "t", "cov": "HAC", "lags": 2, "weights": "w"}),
        (gr.glm, {"family": "gamma", "link": "log"}),
        (gr.penalized, {"penalty": 0.01}),
        (gr.rolling, {"order": "t", "window": 20, "min_obs": 8}),
        (gr.rolling, {"order": "t", "span": 30}),
    ],
)
def test_every_model(backend, data, model, options):
    rows = data.assign(w=data.w * (data.t % 9 > 0), a=lag(data, data.v, -1), b=lag(data, data.x))
    fit = model("lead(v) + f ~ lag(x)", rows, backend=backend, **IN_TIME | options)
    same_numbers(fit, model("a + f ~ b", rows, by="g", **options), rtol=1e-7)


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (lambda t: 5 * t, 5),
        (lambda t: t * 10**15 + 7, 10**15),
        (lambda t: 1990 + t / 12, 1 / 12),
        (lambda t: pd.period_range("1990Q3", periods=150, freq="Q")[t], None),
        (lambda t: pd.Categorical.from_codes(t, [f"w{n}" for n in range(150)], True), None),
        (lambda t: pd.date_range("1990-01-31", periods=150, freq="ME")[t], "1mo"),
        (lambda t: pd.date_range("2021-02-01", periods=150, tz="Europe/Rome")[t], "1d"),
        (lambda t: pd.date_range("2021-02-01", periods=150, freq="h")[t], pd.Timedelta("1h")),
        (lambda t: 199_001 + t // 12 * 100 + t % 12, "1mo"),
    ],
)
def test_kinds_of_time(data, times, step, tmp_path):
    rows, formula = data.assign(t=times(data.t)), "y ~ lag(x) + lead(z, 2)"
    fit, wanted = gr.ols(formula, rows, step=step, **IN_TIME), gr.ols(formula, data, **IN_TIME)
    same_numbers(fit, wanted)
    fit.save(tmp_path)
    same_table(gr.load(tmp_path).predict(rows), wanted.predict())


def test_steps_of_a_row_ignore_gaps(backend, data):
    rows = data.sort_values("t")
    shift = rows.groupby("g").x.shift
    wanted = gr.ols("y ~ a + b", rows.assign(a=shift(2), b=shift(-1)), by="g")
    formula, options = "y ~ lag(x, 2) + lead(x)", {"by": "g", "step": "row", "backend": backend}
    same_numbers(gr.ols(formula, data, order="t", **options), wanted)
    same_numbers(gr.ols(formula, rows, **options), wanted)


def test_new_rows_supply_their_own_lags(data):
    fit = gr.ols("y ~ lag(y)", data, **IN_TIME)
    new = {"g": [1, 1, 1, 2], "t": [901, 900, 903, 901], "y": [np.nan, 2.0, 1.0, 1.0]}
    predicted = fit.predict(new)
    assert predicted.status.tolist() == ["ok", *["missing_input"] * 3]
    close(predicted.fitted[0], fit.estimate[1] @ [1, 2])
    assert len(fit.predict(data[:0])) == 0
    with refused("'t'"):
        fit.predict(data[["g", "y"]])
    assert len(gr.ols("diff(y) ~ x", data, **IN_TIME).predict({"g": [0], "x": [1.0]})) == 1


def test_a_lag_that_no_row_has_leaves_too_few_rows(backend, data):
    for rows, term in ((data, "lag(x, 999)"), (data.assign(t=np.nan), "lag(x)")):
        for step in (None, "row"):
            fit = gr.ols(f"y ~ {term}", rows, step=step, backend=backend, **IN_TIME)
            assert set(fit.status) == {"too_few_rows"}


def test_a_difference_that_is_only_rounding_is_dropped(data):
    fit = gr.ols("y ~ diff(trend)", data.assign(trend=1000 + data.t / 10), **IN_TIME)
    assert set(fit.status) == {"rank_deficient"}


def test_lags_of_columns_on_a_card(card, data):
    import cupy

    rows = data[["g", "unit", "year", "y", "x", "f"]]
    formula, options = "y ~ diff(x) + lag(f)", {"by": "g", "order": "year", "panel": "unit"}
    fit = gr.ols(formula, {name: cupy.asarray(rows[name].to_numpy()) for name in rows}, **options)
    close(fit.estimate.get(), gr.ols(formula, rows, **options).estimate)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "need `order`"),
        ("y ~ lag(x)", {"by": "t", "order": "t"}, "one of the `by` keys.*Compute the lag"),
        ("y ~ lag(x)", {"order": "t"}, r"row \d+.* and row \d+.* have the same time.*`panel`"),
        ("y ~ lag(x)", {"order": "t", "step": "row"}, "same time"),
        ("y ~ lag(x)", {"by": "g", "order": "day"}, "give `step`"),
        ("y ~ lag(x)", {"by": "g", "order": "day", "step": "1mo"}, "same step"),
        ("y ~ lag(x)", {"by": "g", "order": "day", "step": "1 fortnight"}, "duration"),
        ("y ~ lag(x)", IN_TIME | {"step": "1d"}, "plain numbers"),
        ("y ~ lag(x)", {"order": "c"}, "no reliable order"),
        ("y ~ lag(x)", {"order": "t", "panel": "t"}, "names the unit"),
        ("y ~ x", {"order": "t"}, "`order` applies only"),
        ("y ~ x", {"panel": "g"}, "`panel` applies only"),
        ("y ~ x", {"step": 1}, "`step` applies only"),
        ("y ~ diff(c)", IN_TIME, "'c' holds text"),
        ("y ~ lag(x, 1.5)", IN_TIME, "whole number"),
        ("y ~ lag(x, [1, 2])", IN_TIME, r"lag\(x\) \+ lag\(x, 2\)"),
        ("y ~ diff(x, 0)", IN_TIME, "whole number"),
        ("y ~ diff(ns(x, 3))", IN_TIME, "stands alone"),
        ("y ~ C(diff(f))", IN_TIME, "several rows"),
        ("y ~ lag(x) + log(`lag(x)`)", IN_TIME, "name of a lag"),
        ("y ~ lag(nothing)", IN_TIME, "'nothing'"),
    ],
)
def test_mistakes(data, formula, options, message):
    with refused(message):
        gr.ols(
            formula,
            data.assign(day=data.t.astype("M8[s]") + pd.to_timedelta(data.t, "D")),
            **options,
        )
