"""The CPU's vector `exp`, `log` and `log1p` keep to two units in the last place."""

import numpy as np
import pytest

from cpu_fallback import CpuBackend
from gpu_regress.kernels.language import LaneMatrix, exp, kernel, log, log1p

ENDS = [0.0, -0.0, 5e-324, 1e-310, 1.0, -1.0, -2.0, 1.7e308, np.inf, -np.inf, np.nan, 709.7, -745.0]


@kernel
def evaluate(item: int, table: LaneMatrix) -> None:
    x = table[item, 0]
    table[item, 1], table[item, 2], table[item, 3] = exp(x), log(x), log1p(x)


@pytest.mark.parametrize(("column", "truth"), [(1, np.exp), (2, np.log), (3, np.log1p)])
def test_against_long_doubles(column, truth):
    backend, random = CpuBackend(), np.random.default_rng(0)
    sizes = 10.0 ** random.uniform(-300, 300, 20_000)
    parts = [ENDS, sizes, -sizes, random.uniform(-750, 750, 20_000), random.uniform(-1, 3, 20_000)]
    x = np.resize(np.concatenate(parts), (80_016 // backend.lanes, backend.lanes))
    table = np.repeat(x[:, None], 4, axis=1)
    backend.launch(evaluate, len(table), table)
    with np.errstate(all="ignore"):
        expected, found = truth(x.astype(np.longdouble)).astype(float), table[:, column]
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(found[finite], expected[finite], maxulp=2)
