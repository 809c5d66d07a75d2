"""Lags and bases wherever the rows are. Runs of rows cut the series, which lags must not see."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr

from .conftest import assert_same
from .test_spilling import write_parts

FORMULA = "diff(y) ~ lag(x) + lead(kind) + ns(lag(z, 2), df=3) + C(lag(won)) + poly(w, 2)"
OPTIONS = {"by": "region", "panel": "store", "order": "month"}


@pytest.fixture(scope="module")
def rows(panel):
    month = panel.groupby(["region", "store"], dropna=False).cumcount()
    months = pd.period_range("2001-01", periods=200, freq="M")[month + month // 20]
    return panel.assign(month=months).sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture(scope="module")
def expected(rows):
    fit = gr.ols(FORMULA, rows, **OPTIONS)
    assert fit.n_obs.min() > 2000
    return tables(fit)


def tables(fit):
    found = fit.coefficients(), fit.predict(), fit.diagnostics()
    return [each.compute() if hasattr(each, "compute") else each for each in found]


@pytest.mark.parametrize("memory", [None, "2MB"])
def test_files(rows, expected, memory, tmp_path):
    fit = gr.ols(FORMULA, write_parts(rows, tmp_path / "rows"), memory=memory, **OPTIONS)
    for found, wanted in zip(tables(fit), expected, strict=True):
        assert_same(found, wanted)


@pytest.mark.parametrize("by", [None, "region"])
def test_a_group_that_is_larger_than_memory(rows, by, tmp_path):
    rows = rows.assign(unit=rows.store + rows.region.astype(str))
    options = {"by": by, "panel": "unit", "order": "month", "cov": "HC1"}
    folder = write_parts(rows, tmp_path / "rows")
    (spills := tmp_path / "spills").mkdir()
    fit = gr.ols(FORMULA, folder, memory="600kB", temp_dir=spills, **options)
    for found, wanted in zip(tables(fit), tables(gr.ols(FORMULA, rows, **options)), strict=True):
        assert_same(found, wanted, 1e-8)
    assert not list(spills.iterdir())


def test_a_series_must_fit_in_memory(rows, tmp_path):
    folder = write_parts(rows, tmp_path / "rows")
    for panel in (None, "region"):
        with pytest.raises(gr.RegressError, match=r"must hold at once.*Lags"):
            gr.ols("y ~ lag(x)", folder, order="day", panel=panel, memory="300kB")


def test_a_dask_frame(rows, expected):
    dd = pytest.importorskip("dask.dataframe")
    parts = [rows[:0], rows[:2500], rows[2500:7000], rows[:0], rows[7000:]]
    data = dd.from_map(lambda part: part, parts, meta=rows[:0])
    for found, wanted in zip(tables(gr.ols(FORMULA, data, **OPTIONS)), expected, strict=True):
        assert_same(found, wanted)


def test_polars(rows, expected):
    pl = pytest.importorskip("polars")
    data = pl.from_pandas(rows.assign(month=rows.month.dt.to_timestamp()))
    for kind in (pl.String, pl.Categorical):
        fit = gr.ols(FORMULA, data.cast({"kind": kind}).lazy(), step="1mo", **OPTIONS)
        np.testing.assert_allclose(fit.predict()["fitted"], expected[1].fitted)


@pytest.mark.parametrize("place", ["memory", "spilled", "cluster"])
def test_the_command_line(cli, rows, expected, place, tmp_path, request):
    write_parts(rows.assign(month=rows.month.dt.to_timestamp()), tmp_path / "rows", "csv")
    where = ["--memory", "2MB"] if place == "spilled" else []
    if place == "cluster":
        where = ["--scheduler", request.getfixturevalue("scheduler")]
    flags = [text for name, value in OPTIONS.items() for text in (f"--{name}", value)]
    cli("fit", tmp_path / "rows", FORMULA, *flags, "--step", "1mo", "-o", "out", *where)
    predicted = cli.table("predict", "out", tmp_path / "rows", *where)
    assert predicted.columns.tolist()[: rows.shape[1] + 1] == [*rows.columns, "fitted"]
    np.testing.assert_allclose(predicted.fitted, expected[1].fitted)


@pytest.fixture
def scheduler():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        yield cluster.scheduler_address
