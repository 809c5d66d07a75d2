"""Robust, clustered and Newey-West errors."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from tests.helpers import (
    D0,
    NAN,
    Textbook,
    check_against_textbook,
    close,
    each_covariance,
    groups_of,
    panel,
    same_fit,
    same_table,
    with_holes,
)

CLUSTERED = {"cov": "cluster", "cluster": "firm"}


@pytest.mark.parametrize(("cov", "expected"), [("HC0", 0.18), ("hc3", 0.461586)])
def test_four_points_by_hand(backend, cov, expected):
    close(gr.ols("y ~ x", D0, cov=cov, backend=backend).std_error[0, 1], expected, rtol=1e-6)


@each_covariance
@pytest.mark.parametrize(("terms", "weights"), [("x + z", None), ("0 + c", "w"), ("0 + x", "w")])
def test_errors_and_vcov_follow_the_textbook(backend, terms, weights, options):
    data = with_holes(panel([31, 24, 150]), ["x", "y", "w", "firm", "t"], share=0.05)
    data.loc[::11, "w"] = 0
    fit = check_against_textbook(f"y ~ {terms}", data, backend, weights=weights, **options)
    for at, rows in groups_of(data):
        close(fit.vcov[at], Textbook(f"y ~ {terms}", rows, weights, **options).covariance)


@each_covariance
def test_a_dropped_term_is_not_counted(backend, options):
    data = panel()
    data.loc[data.g == 1, "z"] = 2 * data.x
    fit = check_against_textbook("y ~ x + z + v", data, backend, **options)
    assert list(fit.status) == ["ok", "rank_deficient", "ok", "ok"]


@each_covariance
def test_a_group_of_several_tiles(backend, options):
    """Only rows around the first tiles' edge are usable, which keeps the oracle small."""
    data = panel([8400, 30])
    data["y"] = data.y.where(data.t.between(2700, 2900) | (data.t % 40 < 3) | (data.g == 1))
    check_against_textbook("y ~ x + z", data, backend, **options)


@pytest.mark.parametrize("name", ["HC0", "HC1", "HC2", "HC3", "cluster"])
def test_frequencies_equal_repeated_rows(backend, name):
    data = panel()
    options = {"by": "g", "weights": "w", "backend": backend}
    options |= CLUSTERED if name == "cluster" else {"cov": name}
    counted = gr.ols("y ~ x + z", data, frequency="f", **options)
    repeated = gr.ols("y ~ x + z", data.loc[data.index.repeat(data.f)], **options)
    same_table(counted.coefficients(), repeated.coefficients())


@pytest.mark.parametrize(
    "relabel",
    [
        lambda firm: "firm " + firm.astype(str),
        lambda firm: firm.astype("category"),
        lambda firm: firm + 2**60,
        lambda firm: -firm * 10**9,
        lambda firm: firm / 7,
        lambda firm: firm.astype("uint8"),
        lambda firm: pd.to_datetime(firm + 1_700_000_000 * 10**9),
    ],
)
def test_clusters_and_order_of_any_type(backend, relabel):
    data = panel()
    options = {"by": "g", "backend": backend, **CLUSTERED}
    relabelled = data.assign(firm=relabel(data.firm))
    same_fit(gr.ols("y ~ x", relabelled, **options), gr.ols("y ~ x", data, **options))
    times = relabel(data.t)
    if not pd.api.types.is_string_dtype(times):
        options = {"by": "g", "backend": backend, "cov": "HAC", "lags": 2, "order": "t"}
        same_fit(*(gr.ols("y ~ x", each, **options) for each in (data.assign(t=times), data)))


def test_a_cluster_for_each_row_is_hc1_and_so_is_no_lag(backend):
    data = panel().assign(firm=lambda data: data.index)
    expected = gr.ols("y ~ x", data, by="g", cov="HC1", backend=backend).std_error
    for options in (CLUSTERED, {"cov": "HAC", "lags": 0}):
        close(gr.ols("y ~ x", data, by="g", backend=backend, **options).std_error, expected)


@pytest.mark.parametrize("lags", [1, 40])
def test_newey_west_takes_rows_as_given_even_past_the_groups_length(backend, lags):
    check_against_textbook("y ~ x", panel(), backend, cov="HAC", lags=lags)


def driscoll_kraay(bread, scores, times, lags):
    place = pd.Series(times).rank(method="dense").to_numpy()
    kernel = np.maximum(1 - np.abs(place[:, None] - place) / (lags + 1), 0)
    n, k = scores.shape
    return bread @ scores.T @ kernel @ scores @ bread * n / (n - k)


@pytest.mark.parametrize("lags", [0, 2, 40])
@pytest.mark.parametrize("terms", ["x + z", "C(firm) + x + z"])
def test_rows_that_share_a_time_are_one_period(backend, terms, lags):
    data = with_holes(panel([60, 150]).assign(t=lambda data: data.t % 9 * 3), ["x", "t"])
    data.loc[data.t == 6, "y"] = NAN
    options = {"cov": "HAC", "lags": lags, "order": "t", "weights": "w", "backend": backend}
    absorb = "firm" if "firm" in terms else None
    fit = gr.ols("y ~ x + z", data, by="g", absorb=absorb, **options)
    for at, rows in groups_of(data):
        book = Textbook(f"y ~ {terms}", rows.dropna(subset="t"), "w")
        scores = book.x * (book.w * book.residual)[:, None]
        expected = driscoll_kraay(book.bread, scores, book.rows.t.to_numpy(), lags)
        close(fit.vcov[at, -2:, -2:], expected[-2:, -2:])


def test_so_they_are_in_a_glm(backend):
    data = panel([120]).assign(t=lambda data: data.t % 9)
    fit = gr.glm("f ~ x", data, family="poisson", cov="HAC", lags=2, order="t", backend=backend)
    x = np.c_[np.ones(len(data)), data.x]
    mean = np.exp(x @ fit.estimate[0])
    bread, scores = (
        np.linalg.inv(x.T @ (x * mean[:, None])),
        x * (data.f.to_numpy() - mean)[:, None],
    )
    close(fit.vcov[0], driscoll_kraay(bread, scores, data.t.to_numpy(), 2), rtol=1e-7)


def check_no_inference_in_the_first_group(fit, classical, data):
    first = (data.g == 0).to_numpy()
    close(fit.estimate, classical.estimate)
    close(fit.coefficients().query("g == 0").loc[:, "std_error":"conf_high"], NAN)
    close(fit.vcov[0], NAN)
    close(fit.test("x = 0").loc[0, ["f_statistic", "p_value", "std_error", "conf_low"]], NAN)
    assert fit.status[0] != "ok"
    assert np.isfinite(fit.p_value[1:]).all()
    predicted = fit.predict()
    close(predicted.fitted, classical.predict().fitted)
    close(predicted.loc[first, "se_fit":"pred_high"], NAN)
    assert set(predicted.status) == {"ok"}


def test_one_cluster_gives_no_inference(backend):
    data = panel()
    data.loc[data.g == 0, "firm"] = 3
    fits = [gr.ols("y ~ x", data, by="g", backend=backend, **each) for each in (CLUSTERED, {})]
    check_no_inference_in_the_first_group(*fits, data)


def test_nor_does_one_period(backend):
    data = panel()
    data.loc[data.g == 0, "t"] = 3
    options = ({"cov": "HAC", "lags": 2, "order": "t"}, {})
    fits = [gr.ols("y ~ x", data, by="g", backend=backend, **each) for each in options]
    check_no_inference_in_the_first_group(*fits, data)


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_a_leverage_of_one_gives_no_inference(backend, cov):
    data = panel()
    data["z"] = data.z.where(data.g > 0, data.t == 5).astype(float)
    fits = [gr.ols("y ~ x + z", data, by="g", cov=c, backend=backend) for c in (cov, "classical")]
    check_no_inference_in_the_first_group(*fits, data)


def test_errors_that_the_clusters_cannot_estimate_are_missing(backend):
    """With a dummy for each cluster, every cluster's scores sum to zero."""
    fit = gr.ols("y ~ C(firm)", panel([60]), backend=backend, **CLUSTERED)
    close(fit.p_value, NAN)


def test_more_constraints_than_the_clusters_can_test(backend):
    data = panel([60]).assign(firm=lambda data: data.firm % 3)
    fit = gr.ols("y ~ x + z + v", data, backend=backend, **CLUSTERED)
    assert np.isfinite(fit.test("x = 0, z = 0").p_value[0])
    close(fit.test("x = 0, z = 0, v = 0")[["f_statistic", "p_value"]], NAN)


@each_covariance
def test_an_offset_changes_no_slopes_error(backend, options):
    data = panel().assign(x=lambda data: data.x.round(2) // 0.25)
    near, far = (
        gr.ols("y ~ x + z", data.assign(x=data.x + offset), by="g", backend=backend, **options)
        for offset in (0, 1e12)
    )
    close(far.std_error[:, 1:], near.std_error[:, 1:])
    close(far.vcov[:, 1:, 1:], near.vcov[:, 1:, 1:])
    same_table(far.predict(), near.predict())
    same_table(far.test("x = 0, z = 0"), near.test("x = 0, z = 0"))
