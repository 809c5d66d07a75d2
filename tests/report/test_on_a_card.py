import numpy as np
import pytest

import gpu_regress as gr
from gpu_regress.report.rows import read_groups


def test_a_fit_that_lives_on_a_card_shows_what_the_hosts_does(card, shops):
    import cupy

    data = {name: shops[name].to_numpy() for name in ("x", "y", "v")} | {"g": np.arange(60) % 3}
    data["y"] = np.where(data["g"] == 2, np.nan, data["y"])
    on_card = {name: cupy.asarray(column) for name, column in data.items()}
    fit, expected = (gr.ols("y + v ~ x", each, by="g") for each in (on_card, data))
    assert fit.summary() == expected.summary()
    assert fit.summary(1) == expected.summary(1)
    # Matplotlib may be absent here, and draws only from these rows.
    (group,) = read_groups(fit._results(), fit._source, [3], most_rows=100)
    x, v = data["x"][1::3], data["v"][1::3]
    assert group.observed.tolist() == v.tolist()
    assert group.diagnostics["fitted"] == pytest.approx(np.polyval(np.polyfit(x, v, 1), x))
