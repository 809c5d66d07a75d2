"""Extreme scales and offsets, ill-conditioned designs and the rank rule."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_regress as gr
from gpu_regress.backends import host
from gpu_regress.inference.distributions import t_p_values
from tests.helpers import NAN, close, each_covariance, panel


def in_50_digits(x, y, weights=None):
    """Estimates and standard errors, taking the float64 inputs as exact."""
    mpmath = pytest.importorskip("mpmath")
    with mpmath.workdps(120):  # the normal equations square the condition number
        x, y = mpmath.matrix(x.tolist()), mpmath.matrix(y.tolist())
        w = mpmath.diag([1] * len(y) if weights is None else weights.tolist())
        weighted = x.T * w
        inverse = (weighted * x) ** -1
        estimate = inverse * (weighted * y)
        residual = y - x * estimate
        variance = (residual.T * w * residual)[0] / (x.rows - x.cols)
        errors = [float(mpmath.sqrt(variance * inverse[j, j])) for j in range(x.cols)]
        return [float(value) for value in estimate], errors


def check_digits(x, y, backend, weights=None, rtol=1e-12, se_rtol=1e-11):
    fit = gr.lstsq(x, y, intercept=True, weights=weights, backend=backend)
    estimate, std_error = in_50_digits(np.column_stack([np.ones(len(y)), x]), y, weights)
    assert fit.status[0] == "ok"
    close(fit.estimate[0], estimate, rtol=rtol, atol=0)
    close(fit.std_error[0], std_error, rtol=se_rtol, atol=0)


@pytest.fixture
def sample():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(25, 2))
    return x, 3 + x @ [1.0, -2.0] + rng.normal(size=25)


@pytest.mark.parametrize("offset", [1e6, 1.7e9, -1e12])
def test_offsets(backend, sample, offset):
    x, y = sample
    check_digits(x + offset, y, backend)
    check_digits(x, y + offset, backend)


@pytest.mark.parametrize("row", [0, 12, 24])
def test_one_outlying_row(backend, sample, row):
    x, y = sample
    x[row, 0] = 1e12
    check_digits(x, y, backend)


def test_a_nearly_weightless_outlier_first(backend, sample):
    x, y = sample
    x[0], y[0] = [1e15, -3e14], 1e15
    check_digits(x, y, backend, weights=np.array([1e-40, *[1.0] * 24]))


@pytest.mark.parametrize("direction", [1, -1])
def test_weights_over_many_orders_of_magnitude(backend, sample, direction):
    check_digits(*sample, backend, weights=np.logspace(-8, 8, 25)[::direction].copy())


def test_a_polynomial_of_degree_five_with_large_residuals(backend):
    x = np.vander(np.arange(21.0), 6, increasing=True)[:, 1:]
    y = 1 + x.sum(axis=1) + np.random.default_rng(0).normal(size=21) * 1e4
    check_digits(x, y, backend, rtol=1e-13)


def test_a_cubic_in_calendar_years(backend, sample):
    year = np.arange(1990.0, 2015.0)
    check_digits(np.column_stack([year, year**2, year**3]), sample[1], backend, se_rtol=1e-8)


def test_nearly_collinear_terms_are_kept(backend, sample):
    x, y = sample
    x[:, 1] = x[:, 0] + 1e-9 * x[:, 1]  # R's tolerance of 1e-7 would drop it
    check_digits(x, y, backend, rtol=1e-10, se_rtol=1e-5)


def test_a_column_of_ones_in_the_array_is_as_good_as_an_intercept(backend, sample):
    x, y = np.column_stack([np.ones(25), sample[0] + 1e7]), sample[1]
    close(gr.lstsq(x, y, backend=backend).estimate[0], in_50_digits(x, y)[0], rtol=1e-12, atol=0)


@each_covariance
def test_units_change_nothing_but_the_units(backend, options):
    """Each group has other units for x, y and the weights, out to the ends of float64."""
    exponents = [(0, 0, 0), (-250, -250, 0), (250, 250, 0), (-140, 140, 0), (140, -140, 0)]
    exponents += [(0, 0, 250), (0, 0, -250), (100, 100, 100), (-29, -29, -58), (29, 29, 58)]
    units = 10.0 ** np.array(exponents)
    base = panel([30])
    parts = [
        base.assign(g=at, x=base.x * x, y=base.y * y, w=base.w * w)
        for at, (x, y, w) in enumerate(units)
    ]
    fit = gr.ols("y ~ x + z", pd.concat(parts), by="g", weights="w", backend=backend, **options)
    assert set(fit.status) == {"ok"}
    x, y, w = units.T
    for values in (
        fit.estimate / np.column_stack([y, y / x, y]),
        fit.std_error / np.column_stack([y, y / x, y]),
        fit.p_value,
        fit.sigma / y / np.sqrt(w),
        fit.metrics()[["r_squared", "f_statistic"]],
        fit.anova().f_statistic,
        fit.test("x = 0, z = 0").f_statistic,
        fit.diagnostics()[["hat", "rstudent", "cooks_distance"]],
        fit.predict()[["se_fit", "pred_low"]].to_numpy() / np.repeat(y, 30)[:, None],
    ):
        by_group = np.reshape(np.asarray(values), (len(units), -1))
        close(by_group, np.broadcast_to(by_group[0], by_group.shape))


@pytest.mark.parametrize("n_rows", [5, 40, 9000])
@pytest.mark.parametrize(
    "dependent",
    [
        lambda a, b: a + b,
        lambda a, b: 0.1 * a - 1e6 * b + 1e9,
        lambda a, b: (a - b) / 3,
        lambda a, b: np.full_like(a, 0.1) * 3,
    ],
)
def test_a_computed_column_is_dropped_despite_its_rounding(backend, n_rows, dependent):
    rng = np.random.default_rng(n_rows)
    shape = (5 if n_rows > 100 else 100, n_rows)
    a, b, y = rng.normal(size=(3, *shape)) * 10.0 ** rng.integers(-3, 4, (3, shape[0], 1))
    a += rng.choice([0, 1e3, 1e6], (shape[0], 1))
    x = np.stack([a, b, dependent(a, b)], axis=2)
    fit = gr.lstsq(x, y, intercept=True, backend=backend)
    assert set(fit.status) == {"rank_deficient"}
    close(fit.estimate[:, 3], NAN)
    without = gr.lstsq(x[..., :2], y, intercept=True, backend=backend)
    close(fit.estimate[:, :3], without.estimate, rtol=1e-8, atol=0)
    assert set(fit.predict().status) == {"ok"}


def test_a_float32_column_is_judged_at_its_own_precision(backend):
    data = panel()[["g", "x", "z", "v", "y"]].astype(np.float32)
    data["total"] = data.x + data.z
    fit = gr.ols("y ~ x + z + total + v", data, by="g", backend=backend)
    assert np.isnan(fit.estimate).tolist() == [[False, False, False, True, False]] * 4


def test_a_long_group_loses_no_digits(backend):
    x = np.tile([1.0, 2.0, 3.0, 4.0], 25_000) + 1e6
    fit = gr.lstsq(x[:, None], np.tile([1.0, 3, 2, 4], 25_000), intercept=True, backend=backend)
    close([fit.estimate[0, 1], fit.r_squared[0]], [0.8, 0.64], rtol=1e-13, atol=0)


def test_p_values_from_the_centre_to_the_far_tail(backend):
    """Two-point groups with frequencies give any degrees of freedom and any t."""
    count, t = (a.ravel() for a in np.meshgrid([1, 2, 5, 9, 10, 50, 10**6], np.logspace(-6, 3, 28)))
    mean = t / np.sqrt(2 * count - 1)
    data = {"g": np.arange(2 * len(t)) // 2, "f": np.repeat(count, 2)}
    data["y"] = (mean[:, None] + [-1, 1]).ravel()
    fit = gr.ols("y ~ 1", data, by="g", frequency="f", backend=backend)
    expected = 2 * stats.t.sf(np.abs(fit.statistic[:, 0]), 2 * count - 1)
    close(fit.p_value[:, 0], expected, rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize("df", [1, 2, 3, 16, 17, 18, 19, 100, 12_345])
def test_the_p_value_kernel_against_50_digits(df):
    mpmath = pytest.importorskip("mpmath")
    statistic = [0, 1e-9, 0.3, 1, 1.96, 4, 11, 30] + [1e3, 1e15] * (df < 20) + [1e150] * (df < 3)
    with mpmath.workdps(50):
        x = [df / (df + mpmath.mpf(t) ** 2) for t in statistic]
        expected = [float(mpmath.betainc(df / 2, 0.5, 0, each, regularized=True)) for each in x]
    found = t_p_values(-np.array([statistic], float), np.array([df]), host())
    close(found[0], expected, rtol=1e-12, atol=0)


def test_the_p_value_kernel_at_its_limits():
    statistic = np.tile([0, 2, np.inf, NAN], (5, 1))
    found = t_p_values(statistic, np.array([np.inf, 1e18, 0, -1, NAN]), host())
    close(found, [[1, 2 * stats.norm.sf(2), 0, NAN]] * 2 + [[NAN] * 4] * 3, rtol=1e-13, atol=0)
