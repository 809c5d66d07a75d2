"""What robust and quantile fits add to the plots."""

import numpy as np
import pytest

import gpu_regress as gr
from tests.models.test_robust import table

pytest.importorskip("matplotlib")
ROWS, QUANTILES = table([60, 80]), [0.1, 0.5, 0.9]


@pytest.mark.parametrize("kind", ["scatter", "residuals"])
def test_rows_of_little_weight_are_ringed(kind):
    fit = gr.robust("y ~ x", ROWS, by="g", loss="bisquare")
    low = fit.diagnostics().query("g == 1 and weight < 0.5")
    (ax,) = fit.plot(kind, key=1).axes
    (rings,) = (each for each in ax.collections if each.get_label() == "weight below 0.5")
    expected = ROWS.y[low.index] if kind == "scatter" else low.residual
    np.testing.assert_allclose(rings.get_offsets()[:, 1], expected)


@pytest.mark.parametrize("q", [None, 0.9])
def test_a_scatter_has_a_line_for_each_quantile(q):
    fit = gr.quantile("y ~ x", ROWS[ROWS.g == 0], q=QUANTILES)
    (ax,) = fit.plot(q=q).axes
    drawn = [np.polyfit(*line.get_data(), 1)[::-1] for line in ax.lines]
    np.testing.assert_allclose(drawn[0], fit.estimate[QUANTILES.index(q or 0.5)])
    np.testing.assert_allclose(sorted(drawn, key=lambda line: line[0]), fit.estimate)


def test_a_term_is_drawn_against_the_quantile():
    fit = gr.quantile("~ x + z", ROWS, by="g", responses=["w", "y"], q=QUANTILES)
    (ax,) = fit.plot("quantiles", "z", key=1, response="y").axes
    np.testing.assert_allclose(ax.lines[0].get_data(), [QUANTILES, fit.estimate[-3:, 2]])


def test_plots_across_groups_show_one_quantile():
    fit = gr.quantile("y ~ x", ROWS, by="g", q=QUANTILES)
    for q, shown in ((None, "q=0.5: x"), (0.1, "q=0.1: x")):
        (ax,) = fit.plot("caterpillar", q=q).axes
        assert shown in (ax.get_title("left"), ax.get_xlabel(), ax.get_ylabel())
    with pytest.raises(gr.RegressError, match=r"0\.1, 0\.5, 0\.9"):
        fit.plot(q=0.3)


@pytest.mark.parametrize("options", [{"kind": "quantiles", "key": 0}, {"q": 0.5}])
def test_other_models_have_no_quantiles(options):
    with pytest.raises(gr.RegressError, match=r"ols (fit|models)"):
        gr.ols("y ~ x", ROWS, by="g").plot(**options)
