import errno

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpu_regress as gr
from gpu_regress.execution import spilled
from gpu_regress.execution.hashing import buckets_of
from gpu_regress.execution.partitions import Plan

from .conftest import assert_same
from .models import MODELS, fit_model, tables_of


def write_parts(data, folder, suffix="parquet"):
    folder.mkdir()
    for at, start in enumerate(range(0, len(data), 3000)):
        getattr(data[start : start + 3000], f"to_{suffix}")(folder / f"{at}.{suffix}", index=False)
    return folder


@pytest.fixture(scope="module")
def folder(panel, tmp_path_factory):
    return write_parts(panel, tmp_path_factory.mktemp("spilling") / "data")


@pytest.fixture
def sizes(monkeypatch):
    """The rows of each table that is held for fitting."""
    found, frame = [], Plan.frame
    monkeypatch.setattr(Plan, "frame", lambda plan, t: found.append(len(t)) or frame(plan, t))
    return found


@pytest.mark.parametrize("name", MODELS)
def test_spilled_equals_in_memory(name, panel, folder, tmp_path, sizes):
    fit = fit_model(name, folder, memory="300kB", temp_dir=tmp_path)
    assert 0 < max(sizes) < len(panel) / 2
    assert not list(tmp_path.iterdir())
    expected = tables_of(name, fit_model(name, panel))
    for found, wanted in zip(tables_of(name, fit), expected, strict=True):
        assert_same(found, wanted.reset_index(drop=True))


def test_csv_types_come_from_all_the_rows(panel, tmp_path, sizes):
    data = panel.assign(
        code=panel.day.mod(40).astype(str), z=panel.z.round().astype(int).astype(str)
    )
    data.loc[8999, ["code", "z"]] = "007", "1.5"
    fit = gr.ols("y ~ z", write_parts(data, tmp_path / "in", "csv"), by="code", memory="200kB")
    assert len(sizes) > 1
    assert_same(fit.metrics(), gr.ols("y ~ z", data.astype({"z": float}), by="code").metrics())


def test_categories_keep_their_order(panel, tmp_path):
    stores = pd.CategoricalDtype(sorted(panel.store.dropna().unique(), reverse=True))
    data = panel.astype({"store": stores, "kind": pd.CategoricalDtype(list("dacb"))})
    fit = gr.ols("y ~ kind", write_parts(data, tmp_path / "in"), by="store", memory="200kB")
    assert fit.terms == ["Intercept", "kind[T.a]", "kind[T.c]", "kind[T.b]"]
    assert_same(fit.coefficients(), gr.ols("y ~ kind", data, by="store").coefficients())


def test_one_large_group_among_small_ones(panel, tmp_path, sizes):
    data = panel.assign(g=np.where(panel.day % 3, -1.0, panel.day % 50))
    fit = gr.ols("y ~ x", write_parts(data, tmp_path / "in"), by="g", memory="100kB")
    assert max(sizes) < 6000
    assert_same(fit.coefficients(), gr.ols("y ~ x", data, by="g").coefficients())


@pytest.mark.parametrize(("by", "named"), [(None, "The data has 9,000"), ("region", "The group ")])
def test_a_group_that_must_be_held_is_refused(by, named, folder, tmp_path, sizes):
    options = {"by": by, "absorb": "week", "temp_dir": tmp_path}
    with pytest.raises(gr.RegressError, match=f"{named}.*about [12] MB of memory") as refusal:
        gr.ols("y ~ x", folder, memory="100kB", **options)
    assert not sizes and not list(tmp_path.iterdir())
    enough = str(refusal.value).split("about ")[1].split(" of")[0]
    assert set(gr.ols("y ~ x", folder, memory=enough, **options).status) == {"ok"}


def test_a_bad_row_is_named_in_its_file(panel, tmp_path):
    data = panel.assign(w=panel.w.mask(panel.index == 3010, -1.0))
    with pytest.raises(gr.RegressError, match=r"1\.csv, line 12\b"):
        gr.ols(
            "y ~ x",
            write_parts(data, tmp_path / "in", "csv"),
            by="store",
            weights="w",
            memory="200kB",
        )


@pytest.mark.parametrize("memory", [None, "200kB"])
@pytest.mark.parametrize("damaged", [slice(4, 20000), slice(-10, None)])
def test_a_corrupt_file_is_named(memory, damaged, panel, tmp_path):
    path = write_parts(panel[["store", "x", "y"]], tmp_path / "in") / "2.parquet"
    content = bytearray(path.read_bytes())
    content[damaged] = b"\xff" * len(content[damaged])
    path.write_bytes(content)
    with pytest.raises(gr.RegressError, match=r"Cannot read .*2\.parquet"):
        gr.ols("y ~ x", path.parent, by="store", memory=memory, temp_dir=tmp_path / "spill")
    assert not list(tmp_path.glob("spill/*"))


def test_an_interrupt_leaves_nothing(cli, folder, tmp_path, monkeypatch):
    def interrupt(*_):
        assert list(tmp_path.glob("spill/*/*.arrow"))
        raise KeyboardInterrupt

    monkeypatch.setattr(Plan, "fit", interrupt)
    options = ("--by", "store", "--memory", "200kB", "--temp-dir", "spill", "-o", "out")
    assert "Interrupted" in cli("fit", folder, "y ~ x", *options, status=1).stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["spill"]


@pytest.mark.parametrize("model", [["--cov", "HC1"], ["--window", "9", "--order", "day"]])
def test_the_command_streams_the_same_files(model, cli, folder, monkeypatch):
    job = ("fit", folder, "y ~ x", "--by", "store", "--diagnostics", *model)
    cli(*job, "-o", "whole")
    monkeypatch.setattr("gpu_regress.cli.results._TABLE_ROWS", 2000 if "day" in model else 50)
    cli(*job, "-o", "parts", "--memory", "200kB")
    for name in ("coefficients", "metrics", "diagnostics"):
        assert_same(*(pd.read_parquet(f"{out}/{name}.parquet") for out in ("parts", "whole")))
    assert_same(gr.load("parts").coefficients(), gr.load("whole").coefficients())


def test_keys_that_hash_alike_are_still_split(panel, folder, sizes, monkeypatch):
    monkeypatch.setattr(spilled, "buckets_of", lambda keys, n, _: np.zeros(n, np.uint16))
    fit = gr.ols("y ~ x", folder, by=["store", "region"], memory="200kB")
    assert max(sizes) < 2000
    assert_same(fit.metrics(), gr.ols("y ~ x", panel, by=["store", "region"]).metrics())


def test_a_key_hashes_alike_wherever_it_stands():
    def bucket(values, kind=None):
        return buckets_of([pa.chunked_array([pa.array(values, kind)])[1:]], len(values) - 1, 4096)

    assert bucket(["", "ab", "c"])[0] == bucket(["zzzzzzzzz", "ab", "x" * 99], pa.large_string())[0]
    assert bucket([0, 7, 0]).tolist() == bucket([0.0, 7.0, -0.0]).tolist()
    assert bucket([0.0, np.nan]) == bucket([0, None])
    for keys in (range(40_000), [f"customer {at:09} of the north" for at in range(40_000)]):
        assert np.bincount(bucket(keys) // 256).max() < 1.2 * 40_000 / 16


@pytest.mark.parametrize("name", ["late level", "one large group", "rolling"])
def test_each_backend_fits_spilled_rows(name, backend, panel, folder):
    fit = fit_model(name, folder, memory="300kB", backend=backend)
    assert fit.backend.startswith(backend)
    assert_same(fit.coefficients(), fit_model(name, panel, backend="cpu").coefficients(), 1e-8)


def test_a_full_disk_is_named(cli, folder, monkeypatch):
    def write_batch(*_):
        raise OSError(errno.ENOSPC, "Error writing bytes to file")

    monkeypatch.setattr(pa.ipc.RecordBatchFileWriter, "write_batch", write_batch)
    result = cli("fit", folder, "y ~ x", "--memory", "100kB", "--temp-dir", "spill", status=1)
    assert "Cannot spill to" in result.stderr and "spill': No space left" in result.stderr


def test_results_that_outgrow_the_machine_are_refused(folder, monkeypatch):
    monkeypatch.setattr("gpu_regress.execution.memory.free_bytes", lambda: 500_000)
    monkeypatch.setattr("gpu_regress.execution.memory._UNCHECKED_BYTES", 0)
    with pytest.raises(gr.RegressError, match="for their results"):
        gr.ols("y ~ x", folder, by="day", memory="200kB")


def test_a_long_group_drops_rows_that_only_later_pieces_lack(panel, tmp_path):
    """A category of one level has no column, so a missing value must drop its row another way."""
    data = panel.assign(only=np.where(np.arange(len(panel)) < len(panel) - 50, "a", None))
    fit = gr.ols("y ~ x + only", write_parts(data, tmp_path / "in"), memory="100kB")
    assert fit.n_obs.tolist() == [len(data[["x", "y", "only"]].dropna())]
