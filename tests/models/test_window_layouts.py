"""A panel's windows do not depend on how its rows are sorted, or how its groups are shared out."""

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.execution import rolling

DAYS = pd.bdate_range("2020-01-01", periods=150)
TIMES = {
    "midnights": DAYS,
    "closes": (DAYS + pd.Timedelta("16h")).tz_localize("America/New_York"),
    "some missing": DAYS.where(DAYS.day != 7),
    "spelt": DAYS.strftime("%Y%m%d").astype(float).where(DAYS.day != 7),
}


def by_date(times: pd.Index) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": times}).merge(pd.DataFrame({"g": range(20)}), how="cross")
    data["x"], data["y"] = rng.normal(size=(2, len(data)))
    return data.drop(rng.choice(len(data), 200))


def diagnosed(data: pd.DataFrame, **options) -> pd.DataFrame:
    fit = gr.rolling("y ~ x", data, by="g", order="t", backend="cpu", **options)
    return fit.diagnostics().assign(slope=fit.estimate[:, 1], error=fit.std_error[:, 1])


@pytest.mark.parametrize("options", [{"span": "2mo", "every": "1mo"}, {"halflife": "9d"}])
@pytest.mark.parametrize("times", TIMES)
def test_sorting_by_date_or_by_group_changes_nothing(times, options):
    data = by_date(TIMES[times])
    by_group = diagnosed(data.sort_values("g", kind="stable"), **options).sort_index()
    pd.testing.assert_frame_equal(diagnosed(data, **options), by_group, check_exact=True)


@pytest.mark.parametrize("threads", [1, 3])
def test_small_shares_change_nothing(threads, monkeypatch):
    data = by_date(DAYS)
    whole = diagnosed(data, halflife="9d")
    monkeypatch.setattr(rolling, "_LEAST_SHARE", 1)
    monkeypatch.setattr(rolling, "_FACTORS_IN_A_SHARE", 100)
    shared = diagnosed(data, halflife="9d", threads=threads)
    pd.testing.assert_frame_equal(shared, whole, check_exact=True)
