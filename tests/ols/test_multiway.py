"""Clusters of two and three columns."""

from itertools import combinations
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from cpu_fallback import CpuBackend
from tests.helpers import (
    NAN,
    Textbook,
    close,
    close_columns,
    groups_of,
    panel,
    refused,
    same_fit,
    same_table,
    with_holes,
)

each_way = pytest.mark.parametrize("cluster", [["firm", "year"], ["year", "area", "firm"]], ids=len)


@pytest.fixture(params=["by table", "by sorting"])
def route(request, monkeypatch):
    """The CPU finds the cells of narrow designs in one way, and of wide ones in another."""
    if request.param == "by sorting":
        monkeypatch.setattr("gpu_regress.inference.multiway._WIDEST_BY_TABLE", 0)


def crossed(sizes=(90, 150, 61), seed=0):
    data, rng = panel(sizes, seed), np.random.default_rng(seed + 1)
    return data.assign(year=rng.integers(2000, 2007, len(data)), area=rng.integers(0, 5, len(data)))


def clustered(scores, labels, n_parameters):
    """The sum over the pairs of rows that share any label, scaled; and its degrees of freedom."""
    n, fewest = len(scores), labels.nunique().min()
    shared = np.any([np.equal.outer(v.to_numpy(), v.to_numpy()) for _, v in labels.items()], axis=0)
    scale = fewest / (fewest - 1) * (n - 1) / (n - n_parameters)
    return scores.T @ shared @ scores * scale, fewest - 1


def repaired(covariance):
    mpmath = pytest.importorskip("mpmath")
    if (np.diag(covariance) >= 0).all():
        return covariance
    with mpmath.workdps(60):
        values, vectors = mpmath.eigsy(mpmath.matrix((covariance + covariance.T) / 2))
        kept = vectors * mpmath.diag([max(value, 0) for value in values]) * vectors.T
        return np.array(kept.tolist(), float)


def multiway_book(formula, rows, cluster, weights=None):
    book = Textbook(formula, rows.dropna(subset=cluster), weights)
    scores = book.x @ book.bread * (book.w * book.residual)[:, None]
    book.unrepaired, book.df = clustered(scores, book.rows[cluster], book.rank)
    book.covariance = repaired(book.unrepaired)
    book.std_error = book._listed(np.sqrt(np.diag(book.covariance)))
    return book


@each_way
@pytest.mark.parametrize(("terms", "weights"), [("x + z", None), ("0 + c + x", "w")])
def test_errors_follow_the_textbook(backend, route, cluster, terms, weights):
    data = with_holes(crossed(), ["x", "y", "w", "firm", "year"], share=0.04)
    data.loc[::11, "w"] = 0
    fit = gr.ols(f"y ~ {terms}", data, by="g", cluster=cluster, weights=weights, backend=backend)
    for at, rows in groups_of(data):
        book = multiway_book(f"y ~ {terms}", rows, cluster, weights)
        close_columns(fit.coefficients().query("g == @at"), book.coefficients())
        close(fit.vcov[at], book.covariance)
        assert fit.n_obs[at] == book.n


@each_way
def test_a_long_group_equals_sums_of_one_way_errors(backend, route, cluster):
    data = crossed([9000, 40]).assign(firm=lambda data: data.t // 7 * 10**9)
    fit = gr.ols("y ~ x + z", data, by="g", cluster=cluster, backend=backend)
    rows, total = data[data.g == 0], 0
    for size in range(1, len(cluster) + 1):
        for names in combinations(cluster, size):
            cell = rows.groupby(list(names)).ngroup()
            one_way = gr.ols("y ~ x + z", rows.assign(cell=cell), cluster="cell").vcov[0]
            total -= (-1) ** size * one_way * (1 - 1 / cell.nunique())
    close(fit.vcov[0], total / (1 - 1 / rows[cluster].nunique().min()))


@pytest.mark.parametrize("scale", [1, 1e3])
@pytest.mark.parametrize("terms", ["C(year) + x", "0 + C(year) + z + I(2 * z) + x"])
def test_negative_variances_are_repaired_in_every_table(backend, terms, scale):
    data = crossed().assign(x=lambda data: data.x * scale)
    fit = gr.ols(f"y ~ {terms}", data, by="g", cluster=["firm", "year"], backend=backend)
    books = [multiway_book(f"y ~ {terms}", rows, ["firm", "year"]) for _, rows in groups_of(data)]
    assert any(np.diag(book.unrepaired).min() < 0 for book in books)
    for at, book in enumerate(books):
        close_columns(fit.coefficients().query("g == @at"), book.coefficients(), rtol=1e-7)
        close(fit.vcov[at][np.ix_(book.kept, book.kept)], book.covariance, rtol=1e-7)
        contrast = np.eye(len(fit.terms))[[1]] + np.eye(len(fit.terms))[[-1]]
        close_columns(fit.test(contrast).iloc[at], book.wald(contrast), rtol=1e-7)
        if np.diag(book.unrepaired).min() < 0:
            close_columns(fit.predict(book.rows), book.predict(book.rows), rtol=1e-7)


def test_a_repair_keeps_its_digits_when_units_differ_widely(backend):
    data = crossed([150]).assign(x=lambda data: data.x * 1e9)
    options = {"cluster": ["firm", "year"], "backend": backend}
    book = multiway_book("y ~ C(year) + x", data.assign(x=data.x / 1e9), options["cluster"])
    units = np.r_[np.ones(7), 1e-9]
    assert np.diag(book.unrepaired).min() < 0
    expected = np.sqrt(np.diag(repaired(book.unrepaired * np.outer(units, units))))
    close(gr.ols("y ~ C(year) + x", data, **options).std_error[0], expected, rtol=1e-7, atol=0)


def test_no_positive_eigenvalue_gives_no_inference(backend):
    data = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [2.0, 0.0, 0.0, 2.0]}
    fit = gr.ols("y ~ 1", data, cluster=["a", "b"], backend=backend)
    assert list(fit.status) == ["saturated"]
    close([fit.estimate[0, 0], fit.std_error[0, 0]], [1, NAN])


def test_one_cluster_in_any_column_gives_no_inference(backend):
    data = crossed()
    data.loc[data.g == 0, "year"] = 2000
    data.loc[data.g == 1, "year"] = NAN
    fit = gr.ols("y ~ x", data, by="g", cluster=["firm", "year"], backend=backend)
    assert list(fit.status) == ["saturated", "too_few_rows", "ok"]
    alone = gr.ols("y ~ x", data[data.g == 1], cluster=["firm", "year"], backend=backend)
    assert list(alone.status) == ["too_few_rows"]


def test_order_and_type_of_the_columns_and_a_nested_one_change_nothing(backend, route):
    data = crossed()
    data = data.assign(name="f" + data.firm.astype(str), day=pd.to_datetime(data.year, unit="D"))
    data["cell"] = (data.firm * 7 + data.t % 3) / 7

    def fit(*cluster):
        return gr.ols("y ~ x + z", data, by="g", cluster=cluster, backend=backend)

    same_fit(fit("day", "name"), fit("firm", "year"))
    same_fit(fit("cell", "year", "firm"), fit("firm", "year"))
    same_fit(fit("cell", "firm"), fit("firm"))


def test_frequencies_and_several_responses(backend, route):
    data = with_holes(crossed(), ["y2"])
    options = {"by": "g", "cluster": ["firm", "year"], "backend": backend}
    with mock.patch.object(CpuBackend, "batch_bytes", lambda *_: 8 * 2 * 2 * len(data)):
        several = gr.ols("y + y2 + v ~ x", data, frequency="f", **options).coefficients()
    for name in ("y", "y2", "v"):
        alone = gr.ols(f"{name} ~ x", data.loc[data.index.repeat(data.f)], **options)
        same_table(several[several.response == name].drop(columns="response"), alone.coefficients())


@each_way
def test_a_glm(backend, cluster):
    data = crossed([200])
    fit = gr.glm("f ~ x", data, family="poisson", cluster=cluster, backend=backend)
    x = np.c_[np.ones(len(data)), data.x]
    mean = np.exp(x @ fit.estimate[0])
    scores = x @ np.linalg.inv(x.T @ (x * mean[:, None])) * (data.f.to_numpy() - mean)[:, None]
    close(fit.vcov[0], repaired(clustered(scores, data[cluster], 2)[0]), rtol=1e-7)


def test_arrays_take_a_last_axis_of_clusters(backend):
    data = crossed([70, 70]).sort_values("g").assign(name=lambda data: data.firm.astype(str))
    expected = gr.ols("y ~ x + z", data, by="g", cluster=["firm", "year"]).vcov
    x, labels = data[["x", "z"]], data[["name", "year"]]
    options = {"intercept": True, "backend": backend}
    close(gr.lstsq(x, data.y, groups=data.g, cluster=labels, **options).vcov, expected)
    x, y, labels = (
        data[n].to_numpy().reshape(2, 70, -1) for n in (["x", "z"], "y", ["firm", "year"])
    )
    close(gr.lstsq(x, y[..., 0], cluster=labels, **options).vcov, expected)


def test_mistakes():
    with refused("names 'firm' twice"):
        gr.ols("y ~ x", crossed(), cluster=["firm", "firm"])
    with refused("only with cov='cluster'"):
        gr.ols("y ~ x", crossed(), cluster=["firm", "year"], cov="HC1")
