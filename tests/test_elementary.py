"""The CPU's vector functions keep to a few units in the last place."""

import numpy as np
import pytest

from cpu_fallback import CpuBackend
from gpu_regress.kernels.language import LaneMatrix, erfc, exp, kernel, log, log1p

ENDS = [0.0, -0.0, 5e-324, 1e-310, 1.0, -1.0, -2.0, 1.7e308, np.inf, -np.inf, np.nan, 709.7, -745.0]


@kernel
def evaluate(item: int, table: LaneMatrix) -> None:
    x = table[item, 0]
    table[item, 1], table[item, 2], table[item, 3] = exp(x), log(x), log1p(x)
    table[item, 4] = erfc(x)


def evaluated(values):
    """The columns that `evaluate` leaves, with the values repeated to fill the lanes."""
    backend = CpuBackend()
    x = np.resize(values, (len(values) // backend.lanes + 1, backend.lanes))
    table = np.repeat(x[:, None], 5, axis=1)
    backend.launch(evaluate, len(table), table)
    return table.transpose(1, 0, 2).reshape(5, -1)


@pytest.mark.parametrize(("column", "truth"), [(1, np.exp), (2, np.log), (3, np.log1p)])
def test_against_long_doubles(column, truth):
    random = np.random.default_rng(0)
    sizes = 10.0 ** random.uniform(-300, 300, 20_000)
    parts = [ENDS, sizes, -sizes, random.uniform(-750, 750, 20_000), random.uniform(-1, 3, 20_000)]
    x, found = evaluated(np.concatenate(parts))[[0, column]]
    with np.errstate(all="ignore"):
        expected = truth(x.astype(np.longdouble)).astype(float)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(found[finite], expected[finite], maxulp=2)


def test_erfc_against_mpmath():
    mpmath = pytest.importorskip("mpmath")
    x, found = evaluated(np.append(np.linspace(-6, 28, 3001), [0, 1e-20, 1e3]))[[0, 4]]
    with mpmath.workdps(30):
        np.testing.assert_array_max_ulp(found, [float(mpmath.erfc(each)) for each in x], maxulp=6)
    np.testing.assert_array_equal(evaluated([np.inf, -np.inf, np.nan])[4, :3], [0, 2, np.nan])
