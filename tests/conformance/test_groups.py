"""A group's numbers depend on its own rows alone."""

from unittest import mock

import numpy as np
import pytest

from cpu_fallback import CpuBackend
from gpu_regress.models.registry import MODELS

from .cases import LARGE, SMALL, assert_same, each_example
from .sample import FAULTS


def unpooled(tables):
    """Without the tables whose purpose is to combine fits."""
    pooled = ("adjust", "fama_macbeth", "moderated", "shrink")
    return {name: each for name, each in tables.items() if name not in pooled}


@each_example
def test_a_group_in_a_batch_equals_that_group_alone(case):
    batch = unpooled(case.expected())
    for key, rows in SMALL.groupby("g"):
        alone = unpooled(case.tables(case.fit(rows)))
        assert_same(alone, {name: each[each.g == key] for name, each in batch.items()})


@each_example
def test_a_response_among_others_equals_that_response_alone(case):
    first, terms = case.example.response, case.example.terms
    data = SMALL.assign(**{f"{first}2": SMALL[f"{first}2"].mask(SMALL.t % 13 == 6)})
    both = case.tables(case.fit(data, f"~ {terms}", responses=[f"{first}2", first]))
    chosen = {name: each[each.pop("response") == first] for name, each in both.items()}
    assert_same(unpooled(chosen), unpooled(case.expected()))


def in_key_order(tables):
    """Tables with a row for each row or window follow the input, and those of rows its index."""

    def ordered(table):
        if "t" in table:
            return table.sort_values(["g", "t"], kind="stable")
        return table.sort_index(kind="stable")

    return {name: ordered(table) for name, table in tables.items()}


@each_example
@pytest.mark.parametrize("columns", [["g", "t"], ["x"]], ids=" ".join)
def test_row_order_changes_nothing(case, columns):
    moved = case.tables(case.fit(SMALL.sort_values(columns)))
    assert_same(in_key_order(moved), in_key_order(case.expected()))


@each_example
@pytest.mark.parametrize(("tile", "block"), [(1, 2), (17, 6)])
def test_tiles_and_blocks_change_nothing(case, tile, block):
    with mock.patch.multiple(CpuBackend, tile_rows=lambda *_: tile, block_rows=lambda *_: block):
        found = case.tables(case.fit(SMALL))
    assert_same(found, case.expected())


@each_example
def test_threads_change_no_bit(case, monkeypatch):
    monkeypatch.setattr("cpu_fallback.backend._PARALLEL_WORK", 0)
    assert_same(case.tables(case.fit(LARGE, threads=5)), case.expected(large=True), rtol=0)


@each_example
def test_faulty_groups_get_a_status(case):
    table = case.expected()["coefficients"]
    of = dict(list(table.groupby("g")))
    assert of.keys() >= FAULTS.keys()
    assert set(table.status) <= set(MODELS[case.model].statuses)
    assert set(of["empty"].status) == {"too_few_rows"}
    assert "non_finite" in set(of["infinite"].status)
    assert table.estimate[table.status.isin(["too_few_rows", "non_finite"])].isna().all()
    for fault in ("constant", "collinear"):
        # A penalty can make the estimates unique, but it gives them no standard errors.
        assert "rank_deficient" in set(of[fault].status) or of[fault].std_error.isna().all()
        assert of[fault].std_error[of[fault].status == "ok"].isna().all()
    for sound in ("gaps", "sound 0", "sound 1", "sound 2"):
        assert "ok" in set(of[sound].status) <= {"ok", "too_few_rows"}  # as first windows have
    assert np.isfinite(table.estimate[table.status == "ok"]).all()


@each_example
def test_the_input_is_left_as_it_was(case):
    rows = SMALL.sort_values(["g", "t"])  # so that the kernels read the caller's own arrays
    columns = {name: values.to_numpy().copy() for name, values in rows.items()}
    case.tables(case.fit(columns))
    for name, values in columns.items():
        np.testing.assert_array_equal(values, rows[name])
