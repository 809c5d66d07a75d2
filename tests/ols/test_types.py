"""Short floats, and the rounding in values that are large beside their spread."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpu_regress as gr
from tests.helpers import D0, NAN, close, panel, same_table


def doses(dtype):
    data = panel()[["g", "x", "y"]]
    return data.assign(dose=np.resize([0, 0.1, 0.2, 0.3, NAN], len(data)).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "term",
    [
        "I(dose > 0.1)",
        "I(dose == 0.1)",
        "I(0.3 <= dose)",
        "I(-dose >= -1 / 10)",
        "I(dose - 0.1 > 0):x",
        "I((0.1 < dose < 0.3) | (x > 5))",
        "C(dose != 0.2)",
        "center(dose > 0.1)",
    ],
)
def test_a_comparison_is_made_in_the_columns_own_type(backend, term, dtype):
    short, long = doses(dtype), doses(np.float64)
    fit, expected = (gr.ols(f"y ~ {term}", d, by="g", backend=backend) for d in (short, long))
    assert set(fit.status) == {"ok"}
    same_table(fit.coefficients(), expected.coefficients())
    same_table(fit.predict(long), expected.predict())
    same_table(expected.predict(short), expected.predict())


def test_so_it_is_from_any_source_and_in_any_model(tmp_path):
    short, long = doses(np.float32), doses(np.float64)
    short.to_parquet(tmp_path / "data.parquet")
    for model, formula, options in [
        (gr.glm, "I(dose > 0.1) ~ x", {"family": "binomial"}),
        (gr.rolling, "y ~ I(dose > 0.1)", {"window": 30, "min_obs": 5}),
    ]:
        expected = model(formula, long, by="g", **options).estimate
        for data in (
            short,
            pytest.importorskip("polars").from_pandas(short),
            pa.table(short),
            tmp_path / "data.parquet",
        ):
            close(model(formula, data, by="g", **options).estimate, expected)


@pytest.mark.parametrize("types", [(np.float32, np.float64), (np.float64, np.float32)])
@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x", {"by": "dose"}), ("y ~ C(dose)", {}), ("y ~ x", {"absorb": "dose"})],
)
def test_keys_and_levels_match_in_the_shorter_type(formula, options, types):
    old, new = (doses(dtype).dropna() for dtype in types)
    fit = gr.ols(formula, old, **options)
    assert set(fit.predict(new).status) == {"ok"}
    close(fit.predict(new).fitted, fit.predict().fitted)


@pytest.fixture
def events():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"start": 1.7e9 + rng.uniform(0, 1e3, 90), "dur": rng.uniform(1, 60, 90)})
    data["end"], data["z"] = data.start + data.dur, rng.uniform(1, 2, 90)
    return data.assign(y=rng.poisson(1e6, 90), g=np.arange(90) % 2, c=list("abc") * 30)


@pytest.mark.parametrize(
    "terms",
    [
        "center(start) + center(end) + dur",
        "dur + scale(start) + scale(end)",
        "center(start) + dur + I(center(end) / 60)",
        "center(start):z + center(end):z + z + dur:z",
        "0 + center(start) + center(end) + center(dur)",
    ],
)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (gr.ols, {}),
        (gr.ols, {"weights": "z", "cov": "HC1"}),
        (gr.ols, {"absorb": "c"}),
        (gr.glm, {"family": "poisson"}),
        (gr.glm, {"family": "gamma", "link": "log"}),
    ],
)
def test_centring_hides_no_collinearity(backend, events, terms, model, options):
    fit = model(f"y ~ {terms}", events, by="g", backend=backend, **options)
    assert set(fit.status) == {"rank_deficient"}
    assert np.isnan(fit.estimate).sum(axis=1).tolist() == [1, 1]
    assert np.isnan(fit.estimate[:, -1]).all()
    assert set(fit.predict().status) == {"ok"}
    apart = events.assign(end=events.end + np.resize([0, 0, 0.01, -0.01, 0.03], 90))
    assert set(model(f"y ~ {terms}", apart, by="g", backend=backend, **options).status) == {"ok"}


@pytest.mark.parametrize(
    "terms", ["I(end - start) + dur", "dur + I(-start + end)", "log(dur) + log(end - start)"]
)
def test_nor_does_a_difference(backend, events, terms):
    fit = gr.ols(f"y ~ {terms}", events, by="g", backend=backend)
    assert set(fit.status) == {"rank_deficient"}
    alone = "log(dur)" if "log" in terms else "dur"
    close(fit.estimate[:, :2], gr.ols(f"y ~ {alone}", events, by="g").estimate, rtol=1e-5)
    apart = events.assign(end=events.end + np.resize([0, 0, 1e-4, -1e-4, 3e-4], 90))
    assert set(gr.ols(f"y ~ {terms}", apart, by="g", backend=backend).status) == {"ok"}


def test_a_difference_of_whole_numbers_is_exact(backend):
    start, ticks = 1_700_000_000_000_000 + np.arange(40) * 977, np.arange(40) % 2
    data = {"start": start, "end": start + ticks, "y": 3 * ticks + np.sin(start % 100)}
    expected = gr.ols("y ~ ticks", data | {"ticks": ticks}).estimate
    close(gr.ols("y ~ I(end - start)", data, backend=backend).estimate, expected)


def test_nor_in_a_group_that_is_read_in_pieces(backend, events):
    data, formula = pd.concat([events] * 80), "y ~ center(start) + center(end) + dur"
    assert gr.ols(formula, data, memory="100kB", backend=backend).status[0] == "rank_deficient"


def test_nor_that_of_short_floats(backend):
    data = panel()[["g", "x", "z", "y"]].astype(np.float32).assign(total=lambda d: d.x + d.z)
    fit = gr.ols("y ~ scale(x) + scale(z) + scale(total)", data, by="g", backend=backend)
    assert np.isnan(fit.estimate).tolist() == [[False, False, False, True]] * 4
    assert set(gr.ols("center(total) ~ x + z", data, by="g").status) == {"exact_fit"}


@pytest.mark.parametrize("function", ["center", "scale"])
def test_a_constant_with_rounding_stays_a_constant(backend, function):
    data = D0 | {"k": [0.3, 0.1 + 0.2, 0.3, 0.1 + 0.2]}
    fit = gr.ols(f"y ~ x + {function}(k)", data, backend=backend)
    close(fit.estimate, [[0.5, 0.8, NAN]])
    assert fit.predict({"x": [1, 1], "k": [0.3, 0.4]}).status.tolist() == ["ok", "not_estimable"]
    several = gr.ols(f"{function}(k) + y ~ x", data, backend=backend)
    assert several.status.tolist() == ["exact_fit", "ok"]


def test_a_comparison_with_the_mean_is_no_rounding(backend):
    data = {"year": np.arange(1990, 2011), "y": np.sin(np.arange(21))}
    for test in (">", ">="):
        assert gr.ols(f"y ~ I(center(year) {test} 0)", data, backend=backend).status[0] == "ok"


@pytest.mark.parametrize("option", ["weights", "frequency"])
@pytest.mark.parametrize("nothing", [0, NAN])
def test_a_weightless_row_is_in_no_mean_or_scale(backend, option, nothing):
    data = {"x": [*D0["x"], 100], "y": [*D0["y"], 0], "w": [1, 1, 1, 1, nothing]}
    fit = gr.penalized("y ~ scale(x)", data, penalty=0.1, backend=backend, **{option: "w"})
    close(fit.estimate, [[2.5, (np.sqrt(0.6) - 0.1) / 0.75]])
    close(gr.ols("y ~ center(x)", data, backend=backend, **{option: "w"}).estimate, [[2.5, 0.8]])


@pytest.mark.parametrize("step", [0.01, 1e6])
def test_jitter_between_two_clocks_is_no_exact_fit(backend, step):
    sent = 1.7e9 + step * np.arange(200)
    jitter = np.random.default_rng(0).normal(0, 3e-5, 200)
    data = {"sent": sent, "got": sent + jitter, "c": np.arange(200) % 3}
    options = {"backend": backend}
    for fit in (
        gr.ols("got ~ sent", data, **options),
        gr.ols("got ~ 0 + sent", data, **options),
        gr.ols("center(got) ~ center(sent)", data, **options),
        gr.ols("got ~ sent", data, absorb="c", **options),
        gr.lstsq(np.column_stack([np.ones(200), sent]), data["got"], **options),
        gr.rolling("got ~ sent", data, **options),
    ):
        assert fit.status[-1] == "ok"
        close(fit.sigma[-1], jitter.std(), rtol=0.02)
    assert gr.ols("got ~ sent", data | {"got": sent * 1.001 + 0.3}, **options).status == "exact_fit"
