"""What `order` may hold, and which rows a `span` reaches."""

import datetime

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.backends import host
from gpu_regress.data.frames import as_column
from gpu_regress.models.times import Timeline
from tests.helpers import D0, close, refused, same_table

MONTH_STARTS = pd.date_range("2020-01-01", periods=4, freq="MS")


def counts(order, span, **options):
    data = {"t": order, "y": np.arange(len(order), dtype=float)}
    return gr.rolling("y ~ 1", data, order="t", span=span, **options).n_obs.tolist()


@pytest.mark.parametrize("span", [np.timedelta64(3, "M"), "3mo", "1q", "0.25y", " 3 mo"])
@pytest.mark.parametrize(
    "order",
    [
        MONTH_STARTS,
        MONTH_STARTS.date,
        MONTH_STARTS + pd.offsets.MonthEnd(),
        MONTH_STARTS.tz_localize("Asia/Tokyo"),
        MONTH_STARTS.to_period("M"),
        pd.Categorical(MONTH_STARTS),
        [201911, 201912, 202001, 202002],
        [20191130.0, 20191201.0, 20200131.0, 20200201.0],
    ],
)
def test_months_are_the_calendars(order, span):
    assert counts(order, span) == [1, 2, 3, 3]


@pytest.mark.parametrize(("span", "months"), [("1mo", 1), ("5mo", 5), (np.timedelta64(2, "Y"), 24)])
def test_a_window_has_its_own_month_so_far_and_whole_months_before(backend, span, months):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(150, 2)), columns=["x", "y"])
    data["t"] = pd.Timestamp("1968-05-01") + pd.to_timedelta(rng.integers(0, 1200, 150), "D")
    fit = gr.rolling("y ~ x", data, order="t", span=span, backend=backend)
    month = data.t.dt.year * 12 + data.t.dt.month
    for at in data.index:
        rows = data[(data.t <= data.t[at]) & (month > month[at] - months)]
        assert fit.n_obs[at] == len(rows)
        if len(rows) > 2:
            close(fit.estimate[at], np.polyfit(rows.x, rows.y, 1)[::-1])


@pytest.mark.parametrize(
    ("step", "span"),
    [
        ("D", "3d"),
        ("D", "72h"),
        ("D", "2.5d"),
        ("D", "3"),
        ("D", np.timedelta64(3, "D")),
        ("D", pd.Timedelta(days=3)),
        ("W", "3w"),
        ("W", np.timedelta64(3, "W")),
        ("min", "3m"),
        ("min", datetime.timedelta(minutes=3)),
        ("100ms", "0.3s"),
        ("ns", pd.Timedelta(3)),
        ("ns", np.timedelta64(3, "ns")),
    ],
)
def test_fixed_lengths(step, span):
    order = pd.date_range("2020-02-27", periods=5, freq=step, unit="ns")
    assert counts(order, span) == counts(order - order[0], span) == [1, 2, 3, 3, 3]


@pytest.mark.parametrize("step", ["Y", "Q", "Q-MAR", "M", "W", "D"])
def test_a_bare_span_counts_periods(step):
    order = pd.period_range("2019-11-28", periods=7, freq=step)[[6, 0, 1, 2, 3]]
    assert counts(order, 3) == [1, 1, 2, 3, 3]


def test_periods_within_a_day_take_a_duration():
    order = pd.period_range("2020-01-01 22:00", periods=4, freq="h")
    assert counts(order, "3h") == [1, 2, 3, 3]
    with refused("as a duration"):
        counts(order, 3)


@pytest.mark.parametrize(
    "levels",
    [["Nov", "Dec", "Jan", "Feb"], [11, 12, 1, 2], ["2018-19", "2019-20", "2020-21", "2021-22"]],
)
def test_an_ordered_category_counts_its_levels(levels):
    order = pd.Categorical([levels[at] for at in (3, 0, 1)], levels, ordered=True)
    assert counts(order, 2) == [1, 1, 2]
    assert counts(order, None) == [3, 1, 2]
    with refused("length of time"):
        counts(order, "2mo")


def test_an_enum_is_ordered_and_a_polars_category_is_not():
    months = ["Nov", "Dec", "Jan"]
    pl = pytest.importorskip("polars")
    assert counts(pl.Series(months, dtype=pl.Enum(months)), None) == [1, 2, 3]
    with refused("no reliable order"):
        counts(pl.Series(months, dtype=pl.Categorical), None)


@pytest.mark.parametrize("kind", [np.int32, np.int64, np.float64])
def test_integers_that_spell_dates_need_a_unit(kind):
    days = np.array([20200129, 20200130, 20200131, 20200201], kind)
    assert counts(days, "30d") == counts(days, None) == [1, 2, 3, 4]
    assert counts(days, "2d") == [1, 2, 2, 2]
    for order in (days, days // 100):
        with refused("spell dates, such as 202001.*'30d'"):
            counts(order, 30)


@pytest.mark.parametrize(
    "order", [[20200228, 20200229, 20200230], [202011, 202012, 202013], [1999, 2000, 2001]]
)
def test_other_integers_are_plain_numbers(order):
    assert counts(order, 2) == [1, 2, 2]
    with refused("plain numbers"):
        counts(order, "2d")


def test_missing_times_are_in_no_window():
    assert counts([202012, None, 202101], "2mo") == [1, 0, 2]
    assert counts(pd.PeriodIndex(["2020-12", None, "2021-01"], freq="M"), 2) == [1, 0, 2]
    assert counts([np.nan, np.nan], "2mo") == [0, 0]


@pytest.mark.parametrize(
    ("span", "said"),
    [
        ("3M", "The units are"),
        ("3 months", "The units are"),
        ("-3d", "The units are"),
        ("1.5mo", "whole calendar months"),
        ("0d", "more than 0"),
        ("-2", "at least 0"),
        (np.timedelta64("NaT", "D"), "more than 0"),
        (datetime.timedelta(-1), "more than 0"),
        (pd.DateOffset(months=3), "`span` must be"),
    ],
)
def test_mistakes_are_named(span, said):
    with refused(said):
        counts(MONTH_STARTS, span)


def test_elapsed_time_has_no_months():
    with refused("holds no dates"):
        counts(MONTH_STARTS - MONTH_STARTS[0], "3mo")


@pytest.mark.parametrize(("span", "shown"), [("3mo", "3mo"), (datetime.timedelta(70), "70d")])
def test_a_span_is_saved_and_shown_with_its_unit(tmp_path, span, shown):
    fit = gr.rolling("y ~ x", D0 | {"t": MONTH_STARTS}, order="t", span=span)
    fit.save(tmp_path / "model")
    loaded = gr.load(tmp_path / "model")
    same_table(loaded.metrics(), fit.metrics())
    assert shown in loaded.summary() and loaded.summary() == fit.summary()


@pytest.mark.parametrize("spelt", [False, True])
def test_files_spilling_and_dask_give_the_same_windows(tmp_path, spelt):
    dd = pytest.importorskip("dask.dataframe")
    months = pd.period_range("1990-01", periods=200, freq="M")
    data = pd.DataFrame({"g": np.arange(20_000) % 100, "t": months[::-1].repeat(100)})
    data["y"], expected = np.sin(data.index), np.minimum(200 - data.index // 100, 14)
    written = data.assign(t=data.t.dt.strftime("%Y%m" if spelt else "%Y-%m-%d"))
    written.to_csv(tmp_path / "data.csv", index=False)
    if spelt:
        data["t"] = written.t.astype(int)
    options = {"by": "g", "order": "t", "span": "14mo"}
    for source, memory in ((tmp_path / "data.csv", "2MB"), (dd.from_pandas(data, 3), None)):
        close(gr.rolling("y ~ 1", source, memory=memory, **options).n_obs, expected)


def steps_from_first(order, step):
    timeline = Timeline.of("t", as_column("t", order), host())
    position, stride = timeline.steps(step)
    return timeline.levels.look_up(position - position[0], np.float64) / stride


ACROSS_SUMMER_TIME = pd.date_range("2021-03-13", periods=4, tz="America/New_York")


@pytest.mark.parametrize(
    ("order", "step"),
    [
        ([1990, 1991, 1993], None),
        ([1990.0, 1995.0, 2005.0], 5.0),
        (np.array([0, 1, 3]) + 2**62, None),
        ([0.2, 0.3, 0.5], 0.1),
        ([2000.0, 2000.083, 2000.25], 1 / 12),
        ([2000.042, 2000.125, 2000.292], 1 / 12),
        ([202012, 202101, 202103], "1mo"),
        ([20200228, 20200229, 20200302], "1d"),
        (pd.to_datetime(["2020-01-31", "2020-02-28", "2020-04-01"]), "1mo"),
        (ACROSS_SUMMER_TIME[[0, 1, 3]], "1d"),
        (pd.date_range("2021-11-07", periods=4, freq="h", tz="America/New_York")[[0, 1, 3]], "1h"),
        (pd.period_range("2019Q4", periods=4, freq="Q")[[0, 1, 3]], None),
        (pd.period_range("2019-01-01", periods=4, freq="W")[[0, 1, 3]], None),
        (pd.Categorical(list("dca"), list("dcba"), ordered=True), None),
    ],
)
def test_steps_are_counted_in_every_kind_of_time(order, step):
    close(steps_from_first(order, step), [0, 1, 3])


@pytest.mark.parametrize("order", [MONTH_STARTS, [202012, 202101], [0.5, 1.0]])
def test_dates_and_fractions_need_a_step(order):
    with refused("give `step`.*'row'"):
        steps_from_first(order, None)


@pytest.mark.parametrize("unit", ["Q", "M", "W"])
def test_only_a_span_or_a_halflife_may_be_a_fraction_of_a_period(unit):
    order = pd.period_range("2000-01", periods=4, freq=unit)
    fit = gr.rolling("y ~ x", D0 | {"t": order}, order="t", halflife=1.5)
    close(fit.estimate, gr.rolling("y ~ x", D0, halflife=1.5).estimate)
    assert counts(order, 1.5) == [1, 2, 2, 2]
    with refused("`step` counts Periods"):
        steps_from_first(order, 1.5)
    with refused("`every` counts Periods"):
        counts(order, None, every=1.5)


@pytest.mark.parametrize(("n_months", "stray"), [(3, 0), (3, 999999), (3, 99999999), (24, 200513)])
@pytest.mark.parametrize("span", [12, "12mo"])
def test_a_stray_among_spelt_dates_is_named(n_months, stray, span):
    order = [200501 + at // 12 * 100 + at % 12 for at in range(n_months)]
    with refused(f"spell dates, such as 200501, but also {stray}"):
        counts([*order, stray], span)


@pytest.mark.parametrize("order", [MONTH_STARTS, MONTH_STARTS.to_period("D"), np.arange(4.0)])
def test_the_longest_halflife_is_no_decay(order):
    fit = gr.rolling("y ~ x", D0 | {"t": order}, order="t", halflife=1.7e308)
    close(fit.std_error, gr.rolling("y ~ x", D0).std_error)


def test_an_infinite_time_is_no_step():
    with refused("infinite time"):
        steps_from_first([1, 2, np.inf], None)
