"""Where a model runs, and whether it was saved on the way, changes nothing."""

import re
from unittest import mock

import pandas as pd
import pyarrow as pa
import pytest

import gpu_regress as gr

from .cases import LARGE, SMALL, assert_same, each_example


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("conformance") / "large.parquet"
    LARGE.to_parquet(path, row_group_size=4000)
    return path


@each_example
def test_spilled_equals_in_memory(case, large_file, tmp_path, monkeypatch):
    """The long group is fitted in pieces, or else refused with a limit that is enough for it."""
    monkeypatch.setattr(pa.ipc, "new_file", spill := mock.Mock(wraps=pa.ipc.new_file))
    try:
        fit = case.fit(large_file, memory="300kB", temp_dir=tmp_path)
    except gr.RegressError as refusal:
        enough = re.search(r"about (.*) of memory", str(refusal))[1]
        spill.reset_mock()
        fit = case.fit(large_file, memory=enough, temp_dir=tmp_path)
    assert spill.called
    assert_same(case.tables(fit), case.expected(large=True))


@each_example
def test_dask_equals_in_memory(case):
    dd = pytest.importorskip("dask.dataframe")
    tables = case.tables(case.fit(dd.from_pandas(SMALL, npartitions=3)))
    computed = {n: t if isinstance(t, pd.DataFrame) else t.compute() for n, t in tables.items()}
    assert_same(computed, case.expected())


@each_example
def test_a_card_equals_the_cpu(case, card):
    fit = case.fit(SMALL, backend="gpu")
    assert fit.backend == "gpu:0"
    assert_same(case.tables(fit), case.expected())


@each_example
def test_a_loaded_fit_has_the_same_bits(case, tmp_path):
    fit = case.fit(SMALL)
    fit.save(tmp_path)
    loaded = gr.load(tmp_path)
    assert_same(case.tables(loaded, SMALL), case.expected(), rtol=0)
    assert loaded.summary() == fit.summary()
