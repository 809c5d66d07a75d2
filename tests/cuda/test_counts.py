"""Budgets for what a call asks of a card, counted on the stand-in."""

import numpy as np
import pytest

import gpu_regress as gr
from benchmarks.samples import Sample
from benchmarks.suites.gpu_models import FEATURES, feature_columns
from tests.cuda.counting import count

# Launches and synchronisations.
MOST_FOR_A_LONG_GROUP = {
    "ols": (11, 9),
    "spline": (200, 55),
    "negative binomial": (300, 180),
    "Poisson with two effects": (450, 210),
    "Huber": (700, 220),
    "median": (1950, 300),
}


def on_card(columns):
    import cupy

    return {name: cupy.asarray(values) for name, values in columns.items()}


def test_a_stack_takes_one_launch_and_one_wait(stand_in):
    import cupy

    x, y = map(cupy.asarray, Sample.equal(64, 100, 5).stacked())
    work = count(stand_in, lambda: gr.lstsq(x, y).std_error)
    assert (work.launches, work.synchronisations) == (1, 1)
    assert work.operations <= 3
    assert work.cache_lines <= 4


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("weights", [None, "period"])
def test_a_warp_reads_columns_a_few_lines_at_a_time(stand_in, dtype, weights):
    formula, columns = feature_columns(64, 100, 5)
    data = on_card({name: values.astype(dtype) for name, values in columns.items()})
    work = count(stand_in, lambda: gr.ols(formula, data, by="g", weights=weights))
    assert work.launches == 1
    assert 1 <= work.cache_lines <= 8


def test_the_count_shows_scattered_loads(stand_in):
    import cupy

    x, y = map(cupy.asarray, Sample.equal(64, 100, 2).stacked())
    two = cupy.stack([y, y], axis=2)  # each thread reads its own tile when there are several
    assert count(stand_in, lambda: gr.lstsq(x, two)).cache_lines > 15


@pytest.mark.parametrize("name", FEATURES)
def test_no_thread_does_much_of_a_long_group(stand_in, name):
    model, options = FEATURES[name]
    formula, columns = feature_columns(1, 40_000, 3)
    data = on_card(columns)
    work = count(stand_in, lambda: model(formula, data, by="g", **options))
    assert work.threads >= 40_000 / 300
    assert work.longest_share < 0.01
    most_launches, most_waits = MOST_FOR_A_LONG_GROUP.get(name, (100, 100))
    assert work.launches <= most_launches and work.synchronisations <= most_waits


@pytest.mark.parametrize(
    "options",
    [
        {"every": 40_000, "cov": "HC3"},
        {"every": 40_000, "cov": "HAC", "lags": 4},
        {"order": "period", "span": 3},  # a tenth of the rows at each time
        {"order": "period", "halflife": 3},
    ],
    ids=str,
)
def test_no_thread_does_much_of_a_long_window(stand_in, options):
    formula, columns = feature_columns(1, 40_000, 3)
    data = on_card(columns)
    work = count(stand_in, lambda: gr.rolling(formula, data, **options))
    assert work.threads >= 40_000 / 300
    assert work.longest_share < 0.02


@pytest.mark.parametrize("name", FEATURES)
def test_a_wide_factor_is_shared_by_a_team(stand_in, name):
    model, options = FEATURES[name]
    formula, columns = feature_columns(1, 120 if name == "rolling" else 2100, 30)
    data = on_card(columns)
    count(stand_in, lambda: model(formula, data, by="g", **options))
    most = max(launch.counts.work for launch in stand_in.launches)
    for launch in stand_in.launches:
        if launch.counts.work > most / 1000:
            assert launch.counts.most_work < launch.counts.work / 4, launch.kernel
