"""Each feature gives the CPU's results on a card's data, in short groups and long ones together."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from benchmarks.suites.gpu_models import FEATURES, feature_columns, mixed_columns, scan_arrays
from gpu_regress.backends import host
from gpu_regress.backends.cuda.backend import CudaBackend
from gpu_regress.data.tiles import Tiles
from tests.cuda.test_device import assert_same, on_card


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_matches_the_cpu(card, name):
    (model, options), (formula, columns) = FEATURES[name], mixed_columns()
    fit, expected = (
        model(formula, data, by="g", **options) for data in (on_card(columns), columns)
    )
    assert (fit.backend, expected.backend) == ("gpu:0", "cpu")
    assert np.isfinite(expected.estimate).mean() > 0.5
    assert_same(fit.coefficients(), expected.coefficients(), rtol=1e-7)
    assert_same(fit.metrics(), expected.metrics(), rtol=1e-7)


@pytest.mark.parametrize("shape", [{"window": 40}, {"span": 9, "order": "unit"}], ids=str)
def test_wide_windows_match_the_cpu(card, shape):
    formula, columns = feature_columns(2, 150, 13)
    columns["x3"][[20, 200]], columns["x5"][160:220], columns["w"] = (
        np.nan,
        1.0,
        1 + columns["t"] % 3,
    )
    options = {"by": "g", "weights": "w", "min_obs": 30, **shape}
    fit, expected = (
        gr.rolling(f"{formula} + C(w)", data, **options) for data in (on_card(columns), columns)
    )
    assert (expected.status == "ok").mean() > 0.5
    for method in ("coefficients", "metrics", "diagnostics"):
        assert_same(getattr(fit, method)(), getattr(expected, method)(), rtol=1e-8)


@pytest.mark.parametrize("max_p", [None, 0.01])
def test_a_scan_matches_the_cpu(card, max_p):
    y, x, covariates = scan_arrays(100, 40, 20)
    y[3, 2], x[5, ::3] = np.nan, -9
    found, expected = (
        gr.scan(y, given, covariates, missing=-9, max_p=max_p)
        for given in (CudaBackend().to_device(x), x)
    )
    assert len(expected) >= 20
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


def test_totals_are_merged_in_pairs_however_many_levels_a_launch_takes(card):
    sizes, random = np.array([1, 2, 31, 32, 33, 1, 97, 1024, 1025, 2100]), np.random.default_rng(0)
    offsets, totals = np.append(0, sizes.cumsum()), random.normal(size=(sizes.sum(), 2, 3))

    def in_pairs(rows):
        if len(rows) == 1:
            return rows[0]
        half = 1 << (len(rows) - 1).bit_length() - 1
        left, right = in_pairs(rows[:half]), in_pairs(rows[half:])
        return np.where([True, False, False], np.minimum(left, right), left + right)

    expected = np.concatenate([in_pairs(rows) for rows in np.split(totals, offsets[1:-1])])
    for backend in (host(), CudaBackend()):
        tiles = Tiles.cut(backend.to_device(offsets), 1, backend)
        merged = tiles.merge_totals(backend.to_device(totals.reshape(-1, 3).copy()), 1, 0)
        np.testing.assert_array_equal(backend.to_host(merged), expected)
