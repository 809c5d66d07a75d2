"""Results that join back to their input: `keep`, `prefix`, and rows that have no keys."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpu_regress as gr
from tests.helpers import close, panel, refused, same_table

DATA = panel().assign(
    id=lambda data: 2**60 + data.index, fitted="mine", when=pd.Timestamp("2024-01-31")
)


@pytest.fixture(params=["pandas", "pyarrow", "polars", "lazy", "parquet", "csv", "dask"])
def hold(request, tmp_path):
    """Turns a pandas frame into one kind of input."""

    def convert(data):
        kind, path = request.param, tmp_path / f"{len(list(tmp_path.iterdir()))}.{request.param}"
        if kind in ("parquet", "csv"):
            getattr(data, f"to_{kind}")(path, index=False)
            return path
        if kind == "dask":
            return pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)
        if kind in ("polars", "lazy"):
            frame = pytest.importorskip("polars").from_pandas(data)
            return frame.lazy() if kind == "lazy" else frame
        return data if kind == "pandas" else pa.table(data)

    return convert


def to_pandas(table):
    if isinstance(table, pd.DataFrame):
        return table
    return table.compute() if hasattr(table, "compute") else table.to_pandas()


def test_kept_columns_follow_the_keys(hold):
    fit, keep = gr.ols("y + y2 ~ x + t", hold(DATA), by="g"), ["id", "fitted", "g", "y", "t"]
    plain = gr.ols("y + y2 ~ x + t", DATA, by="g")
    pairs = [(fit.diagnostics(keep=keep), plain.diagnostics())]
    pairs += [(fit.predict(rows, keep=keep), plain.predict()) for rows in (None, hold(DATA))]
    for table, expected in pairs:
        table = to_pandas(table)
        assert list(table.columns[:7]) == ["g", "id", "fitted", "y", "t", "response", "fitted_"]
        same_table(table[keep][::2], DATA[keep])
        assert list(table.id[::2]) == list(DATA.id) and table.t.dtype.kind == "i"
        close(table.fitted_, expected.fitted)
    with refused("no column 'absent'"):
        fit.diagnostics(keep="absent")


@pytest.mark.parametrize("every", [None, 7])
def test_windows_keep_columns_too(hold, every):
    options = {"by": "g", "order": "t", "window": 9, "every": every}
    fit = gr.rolling("y + y2 ~ x", given := hold(DATA), **options)
    if hasattr(given, "npartitions"):
        with refused("Join"):
            fit.diagnostics(keep="id")
        return
    table = to_pandas(fit.diagnostics(keep=["id", "t", "fitted"]))
    plain = to_pandas(fit.diagnostics())
    assert list(table.columns[:6]) == ["g", "t", "id", "fitted", "response", "fitted_"]
    assert list(table.id) == list(plain.merge(DATA, on=["g", "t"], how="left").id)
    pd.testing.assert_series_equal(table.forecast, plain.forecast)


def test_kept_columns_have_their_own_types():
    data = DATA.astype({"c": "category", "firm": "Int32"}).set_index("id")
    data = data.assign(month=data.when.dt.to_period("M"))
    keep = ["c", "firm", "when", "month"]
    for fit in (gr.ols("y ~ x", data, by="g"), gr.rolling("y ~ x", data, window=5)):
        pd.testing.assert_frame_equal(fit.diagnostics(keep=[*keep, "id"])[keep], data[keep])


def test_a_prefix_keeps_the_users_own_columns():
    fit = gr.ols("y ~ x", DATA, by="g")
    wide = fit.coefficients(wide=True, prefix="beta_")
    assert list(wide.columns[:5]) == [
        "g",
        "beta_Intercept",
        "beta_Intercept_se",
        "beta_x",
        "beta_x_se",
    ]
    close(DATA.merge(wide, how="left").beta_x, fit.estimate[DATA.g, 1])
    with refused("wide"):
        fit.coefficients(prefix="beta_")


def test_rows_without_keys_are_predicted_in_every_group(hold):
    data = DATA.assign(d=DATA.d.where(DATA.g > 0))
    fit = gr.ols("y + y2 ~ center(x) + c", data, by=["g", "d"])
    new = pd.DataFrame({"case": ["low", "high", "odd"], "x": [0.0, 9, np.nan], "c": list("abb")})
    every = new.merge(fit.metrics()[["g", "d"]][::2], how="cross")
    table = to_pandas(fit.predict(hold(new), keep="case"))
    same_table(table, fit.predict(every, keep="case"))
    with refused("no column 'd'"):
        fit.predict(hold(new.assign(g=0)))


def test_such_rows_keep_their_index_and_the_keys_their_types(backend):
    data = DATA.astype({"c": pd.CategoricalDtype(list("cba"))})
    fit = gr.ols("y ~ x", data, by="c", backend=backend)
    table = fit.predict(pd.DataFrame({"x": [0.0, 1.0]}, index=["start", "end"]))
    assert table.c.dtype == data.c.dtype and list(table.index) == ["start"] * 3 + ["end"] * 3
    close(table.fitted[:3], fit.coefficients().estimate[::2])
    assert len(fit.predict({"x": np.zeros(0)})) == 0


def test_too_many_such_predictions_are_refused():
    fit = gr.ols("y ~ x", {"g": np.arange(10**5), "x": np.ones(10**5), "y": np.ones(10**5)}, by="g")
    with refused("lack 'g'.*100,000 groups"):
        fit.predict({"x": np.zeros(10**6)})
