"""Passes over a long column give NumPy's answer, wherever its stretches meet."""

import numpy as np
import pytest

import gpu_regress as gr
from gpu_regress.backends import host
from gpu_regress.data.sorting import is_sorted_within_groups
from gpu_regress.data.spans import runs_in
from gpu_regress.data.stretches import MOST_UNSHARED_ROWS, STRETCH_ROWS, elementwise, extremes

N_ROWS = MOST_UNSHARED_ROWS + 3
AT_THE_JOINS = [1, STRETCH_ROWS - 1, STRETCH_ROWS, STRETCH_ROWS + 1, N_ROWS - 3, N_ROWS - 1]


@pytest.mark.parametrize("n_rows", [0, 1, MOST_UNSHARED_ROWS, MOST_UNSHARED_ROWS + 1, N_ROWS])
def test_a_function_of_each_row_keeps_its_values_and_type(n_rows):
    first, second = np.random.default_rng(0).random((n_rows, 2), np.float32).T
    found = elementwise(host(3), np.subtract, first, second)
    np.testing.assert_array_equal(found, first - second, strict=True)


@pytest.mark.parametrize("row", AT_THE_JOINS)
@pytest.mark.parametrize("dtype", [np.int64, np.uint32, np.float64])
def test_one_change_is_seen_in_any_row(row, dtype):
    values, backend = np.where(np.arange(N_ROWS) < row, 2, 1).astype(dtype), host(3)
    assert runs_in(backend, values).tolist() == [0, row, N_ROWS]
    assert not is_sorted_within_groups(values, np.array([0, N_ROWS]), backend)
    assert is_sorted_within_groups(values, np.array([0, row, N_ROWS]), backend)


@pytest.mark.parametrize("row", AT_THE_JOINS)
def test_the_extremes_are_found_in_any_row(row):
    values = np.zeros(N_ROWS, np.int64)
    values[row - 1], values[row] = -(2**63), 2**60 + 1
    assert extremes(host(3), values) == (-(2**63), 2**60 + 1)


def test_a_long_group_drops_a_late_row_with_no_level():
    random, row = np.random.default_rng(1), np.arange(N_ROWS)
    unit, x = row // 50, random.normal(size=N_ROWS)
    y = 2 * x + np.sin(unit) + random.normal(size=N_ROWS)
    y[-1] = 1e6
    data = {"x": x, "y": y, "unit": np.where(row < N_ROWS - 1, unit + 7, np.nan)}
    unit, x, y = unit[:-1], x[:-1], y[:-1]
    x_left, y_left = (each - (np.bincount(unit, each) / np.bincount(unit))[unit] for each in (x, y))

    fit = gr.ols("y ~ x", data, absorb="unit", backend="cpu", threads=3)
    np.testing.assert_allclose(fit.estimate.ravel(), x_left @ y_left / (x_left @ x_left), 1e-11)
    r_squared = 1 - np.var(y_left - fit.estimate.item() * x_left) / np.var(y)
    np.testing.assert_allclose(fit.metrics()["r_squared"], r_squared, 1e-11)
