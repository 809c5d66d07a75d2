"""The few robust fits that need the driver take their steps apart from the rest."""

import numpy as np
import pytest

import gpu_regress as gr


@pytest.mark.parametrize("options", [{}, {"loss": "bisquare", "frequency": "f"}])
def test_a_long_group_among_short_ones_is_fitted_as_if_alone(backend, options):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(6), [30, 4200, 30, 30, 4500, 30])
    x, y = rng.normal(size=len(g)), rng.standard_t(2, len(g))
    y[40], x[50] = 1e30, np.nan
    data = {"g": g, "x": x, "y": x + y, "f": rng.integers(0, 3, len(g)) | (y > 1e9)}
    long = {name: values[np.isin(g, [1, 4])] for name, values in data.items()}
    among, alone = (gr.robust("y ~ x", d, by="g", backend=backend, **options) for d in (data, long))
    assert list(alone.status) == ["ok", "ok"]
    np.testing.assert_array_equal(among.estimate[[1, 4]], alone.estimate)
    np.testing.assert_array_equal(among.std_error[[1, 4]], alone.std_error)
