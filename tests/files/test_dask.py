import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr

from .conftest import assert_same
from .models import MODELS, fit_model, tables_of
from .test_spilling import write_parts

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


@pytest.fixture(scope="module")
def indexed(panel):
    return panel.set_axis(pd.Index(np.arange(len(panel)) * 2, name="row"))


@pytest.mark.parametrize("name", MODELS)
def test_a_dask_frame_equals_pandas(name, client, indexed):
    # Under this limit the larger groups are fitted in pieces.
    fit = fit_model(name, dd.from_pandas(indexed, npartitions=3), memory="600kB")
    tables = tables_of(name, fit)
    assert isinstance(tables[2], dd.DataFrame)
    assert isinstance(tables[0], dd.DataFrame if MODELS[name][0] == "rolling" else pd.DataFrame)
    for found, expected in zip(tables, tables_of(name, fit_model(name, indexed)), strict=True):
        if isinstance(found, dd.DataFrame):
            found = found.compute()
            found = found if expected.index.name else found.reset_index(drop=True)
        assert_same(found, expected)


def test_partitions_may_be_empty_or_differ_in_type(client, panel):
    parts = [panel[:0], panel[:4000], panel[4000:].astype({"region": float}), panel[:0]]
    data = dd.from_map(lambda part: part, parts, meta=parts[2][:0], enforce_metadata=False)
    assert_same(*(gr.ols("y ~ kind", each, by="region").metrics() for each in (data, panel)))
    with pytest.raises(gr.RegressError, match="no rows"):
        gr.ols("y ~ x", data[data.z < 0], by="region")


def test_many_partitions_with_categories(client, panel):
    data = panel.astype({"kind": pd.CategoricalDtype(list("dacb")), "week": "category"})
    fit = gr.ols("y ~ kind", dd.from_pandas(data, npartitions=34), by="week")
    pd.testing.assert_frame_equal(fit.metrics(), gr.ols("y ~ kind", data, by="week").metrics())
    assert fit.terms[1] == "kind[T.a]"


def test_mistakes_arrive_as_they_are(client, panel):
    data = dd.from_pandas(panel.assign(w=panel.w.mask(panel.index == 7000, -1)), npartitions=3)
    with pytest.raises(gr.RegressError, match="cannot be negative, but it is -1 in row 7000"):
        gr.ols("y ~ x", data, by="store", weights="w")
    with pytest.raises(gr.RegressError, match="Did you mean 'store'"):
        gr.ols("y ~ x", data, by="stor")


@pytest.mark.parametrize(
    ("suffix", "model"), [("parquet", ["--adjust", "holm"]), ("csv", ["--window", "9"])]
)
def test_workers_read_and_write_files(suffix, model, client, cli, panel, tmp_path, monkeypatch):
    folder = write_parts(panel, tmp_path / "in", suffix)
    job = ("fit", folder, "y ~ x + kind", "--by", "store", "--diagnostics", *model)
    cli(*job, "-o", "local")
    monkeypatch.setattr("gpu_regress.execution.files.fit_frame", None)
    monkeypatch.setattr("gpu_regress.fit.rows.compute_rows", None)
    cli(*job, "-o", "remote", "--scheduler", client.scheduler.address)
    for name in ("coefficients", "metrics", "diagnostics"):
        assert_same(*(pd.read_parquet(f"{out}/{name}.parquet") for out in ("remote", "local")))


def test_workers_predict_and_name_a_bad_file(client, cli, panel, tmp_path):
    folder, remote = (
        write_parts(panel, tmp_path / "in", "csv"),
        ("--scheduler", client.scheduler.address),
    )
    cli("fit", folder, "y ~ x", "--by", "store", "-o", "out")
    cli("predict", "out", folder, "-o", "new.csv", *remote)
    assert_same(pd.read_csv("new.csv"), cli.table("predict", "out", folder))
    with (folder / "1.csv").open("a") as file:
        file.write("cut,short\n")
    assert "1.csv, line 3002" in cli.mistake("fit", folder, "y ~ x", "-o", "out", *remote)


def test_a_killed_worker_changes_nothing(client, panel, tmp_path):
    marker = str(tmp_path / "killed")

    def die_once():
        from gpu_regress.execution.partitions import Plan

        def fit(plan, table, original=Plan.fit):
            Plan.fit = original
            try:
                Path(marker).touch(exist_ok=False)
            except FileExistsError:
                return original(plan, table)
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

        Plan.fit = fit

    client.run(die_once)
    fit = gr.ols("y ~ x + kind", dd.from_pandas(panel, npartitions=4), by="store")
    assert os.path.exists(marker)
    assert_same(fit.coefficients(), gr.ols("y ~ x + kind", panel, by="store").coefficients())


def test_workers_cannot_read_a_pipe(client, cli):
    job = ("fit", "-", "y ~ 1", "--scheduler", client.scheduler.address)
    assert "standard input, a pipe" in cli(*job, stdin="y\n1\n", status=2).stderr


def test_periods_keep_their_order_across_partitions(client):
    months = pd.period_range("2019-11", periods=4, freq="M")
    data = pd.DataFrame({"month": months[[3, 1, 0, 2]].repeat(2), "y": range(8)})
    fit = gr.ols("y ~ 1", dd.from_pandas(data, npartitions=4), by="month")
    assert fit.keys.tolist() == months.tolist()


def test_what_the_workers_doubt_is_shown(client, cli, tmp_path):
    Path("data.csv").write_text("g,y\nd'Ivoire,1\nd’Ivoire,-999\nMali,3\n\nCopyright\n", "utf-8")
    cluster = ("--scheduler", client.scheduler.address)
    shown = cli("fit", "data.csv", "y ~ 1", "--by", "g", "--window", 2, *cluster).stderr
    assert all(words in shown for words in ("kept apart", "--na=-999", "before line 6"))
