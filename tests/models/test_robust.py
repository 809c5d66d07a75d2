"""Robust regression, against statsmodels and a plain version of R's `rlm`."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gpu_regress as gr
from cpu_fallback import CpuBackend

each_loss = pytest.mark.parametrize("loss", ["huber", "bisquare"])


def norm_of(loss):
    norms = pytest.importorskip("statsmodels.robust.norms")
    return norms.HuberT() if loss == "huber" else norms.TukeyBiweight()


def table(sizes, seed=0):
    random, n = np.random.default_rng(seed), sum(sizes)
    rows = pd.DataFrame({"g": np.repeat(np.arange(len(sizes)), sizes)})
    rows["x"], rows["z"], rows["w"] = *random.normal(size=(2, n)), random.uniform(0.2, 5, n)
    return rows.assign(y=1 + 2 * rows.x - rows.z + random.standard_t(2, n))


def terms_of(rows):
    return np.column_stack([np.ones(len(rows)), rows.x, rows.z])


def plain_rlm(x, y, loss):
    """The estimates, their covariance, the scale and the weights."""
    estimate = np.linalg.lstsq(x, y)[0]
    for norm in map(norm_of, dict.fromkeys(["huber", loss])):
        for _ in range(500):
            scale = np.median(np.abs(y - x @ estimate)) / 0.6745
            root, before = np.sqrt(norm.weights((y - x @ estimate) / scale)), estimate
            estimate = np.linalg.lstsq(x * root[:, None], y * root)[0]
            if np.allclose(estimate, before, 1e-13, 0):
                break
    (n, k), u = x.shape, (y - x @ estimate) / scale
    slope = norm.psi_deriv(u).astype(float)
    correction = 1 + k * slope.var(ddof=1) / (n * slope.mean() ** 2)
    variance = (norm.psi(u) ** 2).sum() / (n - k) * (scale * correction / slope.mean()) ** 2
    return estimate, variance * np.linalg.inv(x.T @ x), scale, root**2


@each_loss
@pytest.mark.parametrize("weights", [None, "w"])
def test_everything_is_as_in_r(loss, weights, backend):
    rows = table([15, 40, 101, 600, 5000])
    fit = gr.robust("y ~ x + z", rows, by="g", loss=loss, weights=weights, backend=backend)
    diagnostics, predictions = fit.diagnostics(), fit.predict()
    assert set(fit.status) == {"ok"}
    for at, own in rows.groupby("g"):
        x, root = terms_of(own), np.sqrt(own.w.to_numpy()) if weights else np.ones(len(own))
        estimate, vcov, scale, weight = plain_rlm(x * root[:, None], own.y.to_numpy() * root, loss)
        assert_allclose(fit.estimate[at], estimate, 1e-7)
        assert_allclose(fit.vcov[at], vcov, 1e-7)
        assert_allclose(fit.sigma[at], scale, 1e-7)
        statistic = estimate / np.sqrt(np.diag(vcov))
        assert_allclose(fit.p_value[at], 2 * stats.t.sf(np.abs(statistic), len(own) - 3), 1e-4)
        assert_allclose(diagnostics.weight[own.index], weight, atol=1e-7)
        assert_allclose(predictions.fitted[own.index], x @ estimate, atol=1e-7)
        assert_allclose(predictions.se_fit[own.index] ** 2, ((x @ vcov) * x).sum(axis=1), 1e-7)


@each_loss
def test_statsmodels_agrees_but_for_its_constants(loss):
    sm = pytest.importorskip("statsmodels.api")
    rows = table([500])
    theirs = sm.RLM(rows.y, terms_of(rows), norm_of(loss)).fit(conv="coefs", tol=1e-12, maxiter=500)
    fit = gr.robust("y ~ x + z", rows, loss=loss)
    assert_allclose(fit.estimate[0], theirs.params, 1e-5)
    assert_allclose(fit.std_error[0], theirs.bse, 1e-4)


@each_loss
def test_intervals_cover_at_200_rows(loss):
    found = gr.robust("y ~ x + z", table([200] * 3000, 1), by="g", loss=loss).coefficients()
    truth = found.term.map({"Intercept": 1, "x": 2, "z": -1})
    covered = ((found.conf_low < truth) & (truth < found.conf_high)).groupby(found.term).mean()
    assert_allclose(covered, 0.95, atol=0.015)


@each_loss
def test_frequencies_repeat_rows(loss):
    rows = table([30, 51]).assign(f=lambda rows: rows.index % 4)
    counted = gr.robust("y ~ x + z", rows, by="g", frequency="f", loss=loss)
    repeated = gr.robust("y ~ x + z", rows.loc[rows.index.repeat(rows.f)], by="g", loss=loss)
    pd.testing.assert_frame_equal(counted.coefficients(), repeated.coefficients(), rtol=1e-7)


@each_loss
@pytest.mark.parametrize("size", [60, 5000])
@pytest.mark.parametrize("wild", [1e15, -9.97e36, 1e300])
def test_how_far_out_an_outlier_is_does_not_matter(loss, size, wild):
    rows = table([size])
    near, far = (
        gr.robust("y ~ x + z", rows.assign(y=rows.y.mask(rows.index == 0, value)), loss=loss)
        for value in (1e4 * np.sign(wild), wild)
    )
    assert far.status[0] == "ok"
    assert_allclose(far.estimate, near.estimate, 1e-8)
    assert_allclose(far.std_error, near.std_error, 1e-8)


@each_loss
@pytest.mark.parametrize("size", [90, 5000])
@pytest.mark.parametrize("wild", [1e20, -9.97e36, 1.7e308])
def test_a_fill_value_in_one_level_does_not_pass_for_a_zero_scale(loss, size, wild):
    rows = table([size]).assign(c=lambda rows: rows.index % 3)
    near, far = (
        gr.robust("y ~ C(c)", rows.assign(y=rows.y.mask(rows.index == 7, value)), loss=loss)
        for value in (1e4 * np.sign(wild), wild)
    )
    assert far.status[0] == "ok"
    assert_allclose(far.estimate, near.estimate, 1e-7)
    assert_allclose(far.std_error, near.std_error, 1e-7)


def test_many_fill_values_do_not_keep_a_long_group_from_settling():
    rows = table([30_000]).assign(c=lambda rows: rows.index % 12)
    near, far = (
        gr.robust("y ~ x + z + C(c)", rows.assign(y=rows.y.mask(rows.w < 0.5, value)))
        for value in (1e4, 9.97e36)
    )
    assert far.status[0] == "ok"
    assert_allclose(far.estimate, near.estimate, 1e-6)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_offsets_and_units_cost_no_digits(unit):
    rows = table([80]).pipe(lambda rows: (rows * 1024).round() / 1024)
    moved = rows.assign(x=rows.x + 2**40, y=(rows.y + 2**38) * 2.0 ** round(np.log2(unit)))
    plain, other = (gr.robust("y ~ x + z", each) for each in (rows, moved))
    for name in ("estimate", "std_error"):
        expected = getattr(plain, name)[0, 1:] * 2.0 ** round(np.log2(unit))
        assert_allclose(getattr(other, name)[0, 1:], expected, 1e-8)


@each_loss
@pytest.mark.parametrize("size", [40, 5000])
@pytest.mark.parametrize("line", [(0, 0), (0.3, 0.7), (1e6, -0.1)])
def test_a_scale_of_zero_gives_the_line_and_a_status(loss, size, line, backend):
    rows = table([size])
    is_off = rows.index % 8 == 3
    rows["y"] = line[0] + line[1] * rows.x + is_off * (1 + rows.w) * np.sign(rows.z)
    fit = gr.robust("y ~ x", rows, loss=loss, backend=backend)
    assert (fit.status[0], fit.sigma[0]) == ("zero_scale", 0)
    assert_allclose(fit.estimate[0], line, atol=1e-9)
    assert np.isnan([fit.std_error, fit.p_value]).all()
    assert fit.predict().se_fit.isna().all() and fit.test("x = 1").p_value.isna().all()
    assert (fit.diagnostics().weight == ~is_off).all()


def test_exact_and_saturated_fits_are_those_of_least_squares():
    rows = table([3, 20, 2]).assign(y=lambda rows: 1 + 2 * rows.x)
    fit, plain = (model("y ~ x + z", rows, by="g") for model in (gr.robust, gr.ols))
    pd.testing.assert_frame_equal(fit.coefficients(), plain.coefficients())
    assert (fit.diagnostics().weight == 1).all()


@each_loss
def test_small_and_tied_groups_solve_the_equations_or_say_that_they_do_not(loss):
    rows = table([4, 5, 6, 8, 12, 30] * 100, 2).round()
    fit = gr.robust("y ~ x + z", rows, by="g", loss=loss)
    found = fit.diagnostics().assign(x=rows.x, z=rows.z)
    found = found[np.isin(fit.status, ["ok", "rank_deficient"])[found.g]]
    pull = found.weight * found.rstandard
    for term in (1, found.x, found.z):
        assert (pull * term).groupby(found.g).sum().abs().max() < 1e-6
    assert_allclose(found.rstandard.abs().groupby(found.g).median(), 0.6745, 1e-7)
    assert (fit.status == "not_converged").mean() < 0.005


@each_loss
def test_the_driver_and_the_kernel_take_the_same_steps(loss):
    rows = table([14, 20, 31] * 5, 3)
    sinking = {"g": -1, "x": 0.0, "z": 0.0, "y": [-4.0, 2, 2] * 5}  # its scale falls very slowly
    rows = pd.concat([rows, pd.DataFrame(sinking)])
    whole = gr.robust("y ~ x + z", rows, by="g", loss=loss, backend="cpu")
    with mock.patch.object(CpuBackend, "tile_rows", lambda *_: 1):
        tiled = gr.robust("y ~ x + z", rows, by="g", loss=loss, backend="cpu")
    assert whole.status[0] == "zero_scale"
    pd.testing.assert_frame_equal(tiled.coefficients(), whole.coefficients(), rtol=1e-7)


def test_a_level_whose_rows_are_all_rejected_is_not_estimated():
    rows = table([40]).assign(c=["a"] * 38 + ["b"] * 2)
    rows.loc[38:, "y"] = -500.0, 500.0
    assert gr.robust("y ~ x + c", rows, loss="bisquare").status[0] == "not_converged"


@pytest.mark.parametrize("level", ["a", "z"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_level_of_one_good_row_and_one_wild_follows_the_good(level, weights, backend):
    rows = table([40, 40, 5000]).assign(c="m")
    pairs = rows.index[[38, 39, 100, 101]]
    rows.loc[pairs, ["x", "z", "w", "c"]] = 0.0, 0.0, 1.0, level
    rows.loc[pairs, "y"] = 1.5, 300.0, -300.0, 0.5
    rows.loc[40:49, "c"] = level
    fit = gr.robust("y ~ x + z + c", rows, by="g", loss="bisquare", weights=weights)
    assert list(fit.status) == ["ok"] * 3
    assert_allclose(fit.diagnostics().fitted[pairs], [1.5, 1.5, 0.5, 0.5], 1e-8)


def test_an_unknown_loss_is_refused():
    with pytest.raises(gr.RegressError, match="huber"):
        gr.robust("y ~ x", table([9]), loss="hubber")


def test_which_of_two_equal_minima_is_found_does_not_depend_on_the_order():
    rows = table([40] * 50).assign(c=lambda rows: rows.index % 40 < 2)
    rows["y"] = np.where(rows.c, np.where(rows.index % 2, 3.0, -3.0), rows.z)
    fits = [
        gr.robust("y ~ c", each, by="g", loss="bisquare")
        for each in (rows, rows.sample(frac=1, random_state=0))
    ]
    assert_allclose(fits[0].estimate, fits[1].estimate, 1e-7)
    assert np.nanmedian(np.abs(fits[0].estimate[:, 1])) > 2.5
