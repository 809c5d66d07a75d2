"""poly, ns, bs, harmonic and winsor, against designs that are built densely for each group."""

import numpy as np
import pandas as pd
import patsy
import pytest
from scipy.interpolate import BSpline

import gpu_regress as gr
from tests.helpers import close, groups_of, panel, refused, same_fit, same_table, with_holes


def poly(seen, x, degree):
    powers = [np.vander(each - seen.mean(), degree + 1, increasing=True) for each in (seen, x)]
    r = np.linalg.qr(powers[0], mode="r")
    return (powers[1] @ np.linalg.inv(r * np.sign(np.diag(r))[:, None]))[:, 1:]


def _b_splines(seen, count, degree, knots, boundary):
    low, high = boundary or (seen.min(), seen.max())
    if knots is None:
        inside = seen[(low <= seen) & (seen <= high)]
        knots = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1])
    padded = np.r_[[low] * (degree + 1), knots, [high] * (degree + 1)]
    return BSpline(padded, np.eye(len(padded) - degree - 1)[:, 1:], degree), low, high


def bs(seen, x, df=3, knots=None, degree=3, boundary=None):
    return _b_splines(seen, df - degree, degree, knots, boundary)[0](x)


def ns(seen, x, df=1, knots=None, boundary=None):
    splines, low, high = _b_splines(seen, df - 1, 3, knots, boundary)
    inside = x.clip(low, high)
    straight = splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)
    return straight @ np.linalg.qr(splines([low, high], nu=2).T + 0.0, mode="complete")[0][:, 2:]


def harmonic(_, x, period, n=1):
    angles = 2 * np.pi * x[:, None] / period * np.arange(1, n + 1)
    return np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(x), -1)


def winsor(seen, x, lower, upper=None):
    return x.clip(*np.quantile(seen, [lower, upper or 1 - lower]))[:, None]


def call(function, **options):
    text = ", ".join(["x", *(f"{name}={value}" for name, value in options.items())])
    return pytest.param(f"{function.__name__}({text})", function, options, id=function.__name__)


each_function = pytest.mark.parametrize(
    ("term", "function", "options"),
    [
        call(poly, degree=1),
        call(poly, degree=4),
        *(call(ns, df=df) for df in (1, 2, 3, 6)),
        call(ns, knots=[2, 3.5]),
        call(ns, df=3, boundary=[1, 5]),
        call(ns, knots=[3], boundary=[1, 5]),
        call(bs, df=3),
        call(bs, df=6),
        call(bs, df=3, degree=1),
        call(bs, knots=[3, 3], degree=2),
        call(bs, df=6, degree=5),
        call(harmonic, period=4.5, n=2),
        call(winsor, lower=0.1),
        call(winsor, lower=0, upper=0.8),
    ],
)


def design(function, options, seen, rows):
    x = function(seen.x.dropna().to_numpy(), rows.x.to_numpy(), **options)
    return np.column_stack([np.ones(len(rows)), x, rows.z])


@each_function
def test_estimates_and_predictions_beyond_the_range(backend, term, function, options, tmp_path):
    data = with_holes(panel((41, 34, 57)), ["x", "y", "z"])
    fit = gr.ols(f"y ~ {term} + z", data, by="g", backend=backend)
    fit.save(tmp_path)
    assert set(fit.status) == {"ok"}
    for at, rows in groups_of(data):
        used = rows.dropna()
        estimate = np.linalg.lstsq(design(function, options, rows, used), used.y)[0]
        close(fit.estimate[at], estimate, rtol=1e-8)
        x = np.r_[np.linspace(-8, 14, 23), rows.x.min(), rows.x.max()]
        new = pd.DataFrame({"g": at, "x": x, "z": 0.5})
        for each in (fit, gr.load(tmp_path)):
            close(each.predict(new).fitted, design(function, options, rows, new) @ estimate, 1e-8)


def test_b_splines_are_patsys():
    data = panel([80])
    for term in ("bs(x, df=6)", "bs(x, knots=[2, 4], degree=2)", "z + bs(x, df=4):z"):
        x = np.asarray(patsy.dmatrix(term, data, patsy.EvalEnvironment([])))
        close(gr.ols(f"y ~ {term}", data).estimate[0], np.linalg.lstsq(x, data.y)[0])


def test_terms_are_numbered_and_cross_with_others():
    data = panel([90])
    assert gr.ols("y ~ poly(x,2) * d + harmonic(t, 12)", data).terms[1:] == [
        *("poly(x, 2)[1]", "poly(x, 2)[2]", "d[T.q]"),
        *("harmonic(t, 12)[sin1]", "harmonic(t, 12)[cos1]"),
        *("poly(x, 2)[1]:d[T.q]", "poly(x, 2)[2]:d[T.q]"),
    ]
    crossed = gr.ols("y ~ poly(x, 2) * poly(z, 2) + c:poly(v, 2)", data)
    plain = gr.ols("y ~ (x + I(x**2)) * (z + I(z**2)) + c:(center(v) + I(v**2))", data)
    assert crossed.rank == plain.rank
    fits = [gr.ols(f"y ~ c * {x} * z", data) for x in ("poly(x, 2)", "(x + I(x**2))")]
    close(*(fit.predict().fitted for fit in fits))


def test_a_basis_is_one_term_of_the_anova_and_its_columns_can_be_tested():
    data = panel([90])
    fit, plain = gr.ols("y ~ z + poly(x, 3)", data), gr.ols("y ~ z + x + I(x**2) + I(x**3)", data)
    table = fit.anova()
    assert table.term.tolist() == ["z", "poly(x, 3)", "Residuals"]
    assert table.df.tolist() == [1, 3, 85]
    close(table.sum_sq[1], plain.anova().sum_sq[1:4].sum())
    close(fit.test("poly(x, 3)[3] = 0").p_value, plain.p_value[:, -1])


def test_raw_powers_are_a_quadratic_surface():
    data = panel()
    fits = [gr.ols(f"y ~ {x}", data, by="g") for x in ("poly(x, 2, raw=TRUE)", "x + I(x**2)")]
    close(fits[0].estimate, fits[1].estimate)
    same_table(fits[0].optimum(), fits[1].optimum())


def test_arguments_may_be_written_as_in_r():
    data = panel([60])
    terms = ("ns(x, knots=c(3, 2), Boundary.knots=c(-1, 2*4))", "ns(x, None, [2, 3], 3, (-1, 8))")
    close(*(gr.ols(f"y ~ {term}", data).estimate for term in terms))


@pytest.mark.parametrize("term", ["poly(x, 3)", "ns(x, df=4)", "bs(x, df=5)", "winsor(x, 0.1)"])
class TestLearning:
    def test_frequencies_repeat_rows(self, backend, term):
        data = panel()
        data["f"] -= 1
        fit = gr.ols(f"y ~ {term}", data, by="g", frequency="f", backend=backend)
        repeated = gr.ols(f"y ~ {term}", data.loc[data.index.repeat(data.f)], by="g")
        close(fit.estimate, repeated.estimate, rtol=1e-8)

    def test_every_row_that_has_x_counts(self, backend, term):
        data = with_holes(panel(), ["firm"])
        data.loc[::7, "w"] = 0.0
        options = {"by": "g", "weights": "w", "backend": backend}
        blanked = data.assign(
            y=data.y.where(data.firm.notna() & (data.w > 0)), w=data.w.replace(0, 1)
        )
        fit = gr.ols(f"y ~ {term}", data, cluster="firm", **options)
        close(fit.estimate, gr.ols(f"y ~ {term}", blanked, **options).estimate)

    @pytest.mark.parametrize(("offset", "scale"), [(2.0**33, 1.0), (0.0, 1e-120), (0.0, 1e120)])
    def test_offsets_and_scales_change_no_fit(self, backend, term, offset, scale):
        data = panel().assign(x=lambda d: (d.x * 64).round() / 64)
        moved = data.assign(x=data.x * scale + offset)
        fits = [gr.ols(f"y ~ {term}", each, by="g", backend=backend) for each in (data, moved)]
        close(fits[1].sigma, fits[0].sigma, rtol=1e-6 if offset else 1e-9)

    def test_a_long_group_is_the_same_in_pieces(self, backend, term):
        data = panel([30, 9000])
        whole = gr.ols(f"y ~ {term}", data, by="g")
        same_fit(gr.ols(f"y ~ {term}", data, by="g", memory="1MB", backend=backend), whole)

    def test_a_bad_group_spoils_no_other(self, backend, term):
        data = panel([30] * 5)
        data.loc[data.g == 1, "x"] = 0.1
        data.loc[data.g == 2, "x"] = np.nan
        data.loc[(data.g == 3) & (data.t < 9), "x"] = np.inf
        data.loc[data.g == 4, "x"] = np.where(data.t[data.g == 4] % 2, 0.3, 0.1 + 0.2)
        fit = gr.ols(f"y ~ {term}", data, by="g", backend=backend)
        statuses = ["ok", "rank_deficient", "too_few_rows", "non_finite", "rank_deficient"]
        assert fit.status.tolist() == statuses
        assert fit.rank.tolist()[1::3] == [1, 1]
        close(fit.estimate[:1], gr.ols(f"y ~ {term}", data[data.g == 0]).estimate)


@pytest.mark.parametrize("term", ["poly(x, 5)", "0 + poly(x, 5)", "ns(x, df=5)", "bs(x, df=6)"])
@pytest.mark.parametrize("values", [[7.1], [0.1, 0.7], [1.0, 2.0, 4.0, 8.0], [0.3, 1.1, 250.0]])
def test_too_few_distinct_values_get_a_status_and_predict_only_those(backend, term, values):
    data = panel([48])
    data["x"] = np.resize(values, 48)
    fit = gr.ols(f"y ~ {term}", data, backend=backend)
    assert fit.status[0] == "rank_deficient"
    assert fit.rank[0] == len(values) - term.startswith("0")
    predicted = fit.predict({"x": [*values, 1.5, np.nan]})
    assert predicted.status.tolist() == ["ok"] * len(values) + ["not_estimable", "missing_input"]
    if not term.startswith("0"):
        close(predicted.fitted[:-2], data.groupby("x").y.mean())


@pytest.mark.parametrize("function", [ns, bs])
def test_quantiles_on_a_boundary_move_inside_as_in_r(backend, function):
    data = panel([100])
    data["x"] = data.x.clip(*data.x.quantile([0.3, 0.7]))
    low, middle, high = data.x.quantile([0.25, 0.5, 0.75])
    knots = [low + (middle - low) / 8, middle, high - (high - middle) / 8]
    fit = gr.ols(
        f"y ~ {function.__name__}(x, {4 if function is ns else 6}) + z", data, backend=backend
    )
    x = design(function, {"knots": knots}, data, data)
    close(fit.estimate[0], np.linalg.lstsq(x, data.y)[0], rtol=1e-8)


@pytest.mark.parametrize("function", ["ns", "bs"])
def test_knots_outside_a_group_are_dropped(backend, function):
    data = panel([60])
    fit = gr.ols(f"y ~ {function}(x, knots=[-50, 3, 50])", data, backend=backend)
    inside = gr.ols(f"y ~ {function}(x, knots=[3])", data)
    assert fit.status[0] == "rank_deficient"
    close(fit.estimate[0], [*inside.estimate[0], np.nan, np.nan])


@pytest.mark.parametrize("term", ["poly(x, 2)", "ns(x, df=3)"])
def test_a_basis_hides_no_collinearity(backend, term):
    data = panel([60])
    data["x"] = data.z + 1e9
    fit = gr.ols(f"y ~ z + {term}", data, backend=backend)
    assert fit.status[0] == "rank_deficient"
    assert fit.rank[0] == len(fit.terms) - 1


@pytest.mark.parametrize("term", ["poly(x, 5)", "ns(x, df=5)", "bs(x, df=7)"])
def test_skewed_short_floats_keep_every_column(backend, term):
    data = panel([80] * 4)
    data["x"] = np.exp(3 * data.z).astype(np.float32)
    fit = gr.ols(f"y ~ {term}", data, by="g", backend=backend)
    assert set(fit.status) == {"ok"}
    close(fit.estimate, gr.ols(f"y ~ {term}", data.astype({"x": float}), by="g").estimate)


@pytest.mark.parametrize(("start", "step"), [(0, 1), (10**12, 1), (1990, 1 / 12)])
def test_a_wave_that_is_only_rounding_is_dropped(backend, start, step):
    data = panel([72]).assign(time=lambda d: start + d.t * step)
    fit = gr.ols(f"y ~ harmonic(time, {12 * step}, 6)", data, backend=backend)
    assert np.isnan(fit.estimate[0]).tolist() == [name.endswith("[sin6]") for name in fit.terms]
    close(fit.sigma, gr.ols("y ~ C(t % 12)", data).sigma)


def test_winsor_nests_clips_infinities_and_may_be_the_response(backend):
    data = panel([50])
    data.loc[3, "v"] = np.inf
    clipped = data.assign(**{c: data[c].clip(*data[c].quantile([0.05, 0.95])) for c in "yv"})
    formula = "winsor(y, 0.05) ~ poly(log(winsor(v, 0.05)), 2)"
    fit = gr.ols(formula, data, backend=backend)
    close(fit.estimate, gr.ols("y ~ poly(log(v), 2)", clipped).estimate)


def test_other_models_take_a_basis(backend):
    data = panel([70]).assign(n=lambda d: d.y.abs().round())
    x = ns(data.x.to_numpy(), data.x.to_numpy(), knots=[3], boundary=[0, 6])
    data["s1"], data["s2"] = x.T
    for model, options in (
        (gr.glm, {"family": "poisson"}),
        (gr.penalized, {"penalty": 0.01}),
        (gr.ols, {"absorb": "firm"}),
        (gr.rolling, {"order": "t", "window": 30}),
    ):
        terms = ("ns(x, knots=[3], boundary=[0, 6])", "s1 + s2")
        fits = [model(f"n ~ {term}", data, backend=backend, **options) for term in terms]
        close(fits[0].estimate, fits[1].estimate, rtol=1e-7)


@pytest.mark.parametrize(
    ("term", "message"),
    [("poly(x, 2)", "raw=True"), ("ns(x, knots=[3])", "boundary="), ("winsor(x)", "look ahead")],
)
def test_rolling_refuses_what_would_look_ahead(term, message):
    with refused(message):
        gr.rolling(f"y ~ {term}", panel(), window=9)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(poly(x, 2))", "stands alone"),
        ("y ~ C(ns(x, 2))", "stands alone"),
        ("ns(y, 2) ~ x", "cannot be a response"),
        ("y ~ poly(x, 0)", "at least 1"),
        ("y ~ poly(x, 2.5)", "whole number"),
        ("y ~ poly(x, z, degree=2)", r"poly\(x, degree=1, raw=False\)"),
        ("y ~ poly(x, z)", "written out"),
        ("y ~ poly(x, 99999999999)", "at most"),
        ("y ~ poly(c, 2)", "'c' holds text"),
        ("y ~ poly()", "takes a column"),
        ("y ~ bs(x, df=2)", "at least 3"),
        ("y ~ bs(x, df=99999999999)", "at most"),
        ("y ~ bs(x, df=5, knots=[1])", "not both"),
        ("y ~ bs(x, dof=5)", "df=None"),
        ("y ~ ns(x, knots=['a'])", "list of numbers"),
        ("y ~ ns(x, knots=[1 / 0])", "list of numbers"),
        ("y ~ ns(x, knots=[9], boundary=[0, 5])", "inside"),
        ("y ~ ns(x, df=3, degree=2)", "cubic"),
        ("y ~ ns(x, 400):bs(z, 400)", "the limit is"),
        ("y ~ harmonic(t)", "period, n=1"),
        ("y ~ harmonic(t, 0)", "more than 0"),
        ("y ~ harmonic(t, '1y')", "365.25"),
        ("y ~ winsor(x, 0.99)", "share of each tail"),
        ("y ~ winsor(x, 5)", "from 0 to 1"),
    ],
)
def test_mistakes(formula, message):
    with refused(message):
        gr.ols(formula, panel())
