"""Every kind of frame, key and column, and the shape of the tables that come back."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpu_regress as gr
from tests.helpers import D0, D0_ESTIMATE, NAN, close, panel, same_fit, same_table, with_holes

COLUMNS = {
    "coefficients": "g term estimate std_error statistic p_value conf_low conf_high status",
    "metrics": "g n_obs n_dropped rank df_resid r_squared adj_r_squared sigma f_statistic "
    "f_p_value log_likelihood aic bic status",
    "predict": "g fitted se_fit conf_low conf_high pred_low pred_high status",
    "diagnostics": "g fitted residual hat rstandard rstudent cooks_distance loo_residual",
    "anova": "g term df sum_sq mean_sq f_statistic p_value",
    "optimum": "g x x_se fitted kind inside status",
    "fama_macbeth": "term estimate std_error statistic p_value n_groups mean_r_squared",
}


def in_chunks(table):
    return pa.concat_tables([table[:1], table[1:1], table[1:6], table[6:]])


def to_polars(data):
    return pytest.importorskip("polars").from_arrow(pa.table(data), rechunk=False)


KINDS = {
    "pandas": lambda data: data,
    "nullable pandas": lambda data: data.convert_dtypes(),
    "Arrow-backed pandas": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "pyarrow": pa.table,
    "chunked pyarrow": lambda data: in_chunks(pa.table(data)),
    "polars": to_polars,
    "chunked polars": lambda data: to_polars(in_chunks(pa.table(data))),
    "arrays": lambda data: {name: column.to_numpy() for name, column in data.items()},
    "lists": lambda data: data.to_dict("list"),
}


@pytest.mark.parametrize("convert", KINDS.values(), ids=KINDS)
def test_tables_come_back_as_the_frame_that_went_in(convert):
    data = with_holes(panel(), ["x", "y", "c", "f"])
    given, options = convert(data), {"by": "g", "frequency": "f"}
    fit, expected = (gr.ols("y ~ x + I(x**2) + c", each, **options) for each in (given, data))
    for method, columns in COLUMNS.items():
        table = getattr(fit, method)()
        assert type(table) is (pd.DataFrame if isinstance(given, dict) else type(given))
        table = table if isinstance(table, pd.DataFrame) else table.to_pandas()
        assert list(table.columns) == columns.split()
        same_table(table, getattr(expected, method)())


DAYS = ["2024-03-01", "2023-12-31", None, "2024-01-15"]
# Four keys: the last in order, the first, a missing one if the type has any, and the second.
PANDAS_KEYS = {
    "text": pd.Series(["c", "a", None, "b"]),
    "objects": pd.Series(["é", "B", NAN, "a"], dtype=object),
    "digits": pd.Series(["7", "", None, "007"], dtype="string"),
    "floats": pd.Series([np.inf, -0.5, NAN, 0.0]),
    "float32": pd.Series([3, 1, NAN, 2], dtype="float32"),
    "int8": pd.Series([5, -128, 127, 0], dtype="int8"),
    "int64": pd.Series([2**62, -(2**63), 2**63 - 1, 0]),
    "uint64": pd.Series([2**64 - 2, 0, 2**64 - 1, 2**63], dtype="uint64"),
    "nullable": pd.Series([2**53 + 2, 2**53, None, 2**53 + 1], dtype="Int64"),
    "category": pd.Series(
        pd.Categorical(["high", "low", None, "mid"], ["low", "mid", "x", "high"])
    ),
    "timestamps": pd.Series(pd.to_datetime(DAYS)),
    "zoned": pd.Series(pd.to_datetime(DAYS).tz_localize("Europe/Oslo")),
    "dates": pd.Series([day and dt.date.fromisoformat(day) for day in DAYS]),
    "periods": pd.Series(pd.PeriodIndex(DAYS, freq="M")),
    "durations": pd.Series(pd.to_timedelta([3, 1, None, 2], "h")),
    "bins": pd.Series(pd.cut([15, 1, NAN, 5], [0, 2, 10, 20])),
    "decimals": pd.Series([Decimal("10.5"), Decimal("-1.0"), None, Decimal("2.5")]),
    "bytes": pd.Series([b"c", b"a", None, b"b"]),
}
ARROW_KEYS = {
    "string_view": pa.array(["c" * 20, "a", None, "b" * 13], pa.string_view()),
    "dictionary": pa.array(["c", "a", None, "b"]).dictionary_encode(),
    "integers": pa.array([2**53 + 2, 2**53, None, 2**53 + 1]),
    "dates": pa.array([3, 1, None, 2], pa.date32()),
    "times": pa.array([3000, 1000, None, 2000], pa.time64("ns")),
    "zoned": pa.array([3, 1, None, 2], pa.timestamp("us", "UTC")),
}
SORTED = [1, 3, 0, 2]
LAYOUTS = {"runs": np.repeat(range(4), 8), "interleaved": np.tile(range(4), 8)}
each_layout = pytest.mark.parametrize("which", LAYOUTS.values(), ids=LAYOUTS)


@each_layout
@pytest.mark.parametrize("keys", PANDAS_KEYS.values(), ids=PANDAS_KEYS)
def test_pandas_keys_are_sorted_in_their_own_type(keys, which):
    data = pd.DataFrame({"key": keys[which].reset_index(drop=True), "y": which})
    fit = gr.ols("y ~ 1", data, by="key")
    close(fit.estimate[:, 0], SORTED)
    found, expected = fit.metrics().key, keys[SORTED]
    assert found.dtype == keys.dtype
    assert list(found.isna()) == list(expected.isna())
    assert list(found.dropna()) == list(expected.dropna())
    predicted = fit.predict(data[::-1])
    close(predicted.fitted, which[::-1])
    assert predicted.key.dtype == keys.dtype


@each_layout
@pytest.mark.parametrize("convert", [in_chunks, to_polars])
@pytest.mark.parametrize("keys", ARROW_KEYS.values(), ids=ARROW_KEYS)
def test_arrow_keys_are_sorted_in_their_own_type(keys, convert, which):
    data = convert(pa.table({"key": pa.concat_arrays([keys[at:][:1] for at in which]), "y": which}))
    fit = gr.ols("y ~ 1", data, by="key")
    close(fit.estimate[:, 0], SORTED)
    for table in (fit.coefficients(), fit.anova(), fit.predict()):
        assert pa.table(table).schema.field("key").type == pa.table(data).schema.field("key").type
    assert pa.table(fit.metrics())["key"].to_pylist() == [keys[at].as_py() for at in SORTED]
    close(fit.predict()["fitted"], which)


@pytest.mark.parametrize("keys", [[0.0, -0.0, NAN, None], [-0.0, None, 0.0, NAN]])
def test_null_and_nan_are_one_key_and_so_are_both_zeros(backend, keys):
    fit = gr.ols("y ~ 1", {"key": pa.array(keys), "y": D0["y"]}, by="key", backend=backend)
    close([fit.keys, fit.n_obs], [[0, NAN], [2, 2]])


@pytest.mark.parametrize("sort", [False, True])
def test_compound_keys(backend, sort):
    data = with_holes(panel([300, 300]), ["c", "firm"]).assign(big=lambda data: data.g * 2**61)
    data["flag"] = data.d == "p"
    by = ["c", "big", "flag", "firm"]
    data = data.sort_values(by[::-1]) if sort else data
    fit = gr.ols("y ~ 1", data, by=by, backend=backend)
    expected = data.groupby(by, dropna=False).y.mean()
    close(fit.estimate[:, 0], expected)
    same_table(fit.metrics()[by], expected.reset_index()[by])
    assert list(fit.keys.names) == by


@pytest.mark.parametrize("key", [None, NAN, "only"])
def test_one_key_for_all_rows(key):
    fit = gr.ols("y ~ x", D0 | {"key": [key] * 4}, by="key")
    close(fit.estimate, [D0_ESTIMATE])
    close(fit.predict().fitted, [1.3, 2.1, 2.9, 3.7])


def test_keys_that_are_hashed_in_parallel():
    number = np.random.default_rng(0).integers(0, 3000, 220_000)
    key = pa.array(np.char.zfill(number.astype(str), 4), mask=number == 2999)
    close(
        gr.ols("y ~ 1", {"key": key, "y": number}, by="key", threads=3).estimate[:, 0], range(3000)
    )


NUMBERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
NUMBERS += ["float16", "float32", "longdouble", ">f8", ">i4", "object"]


@pytest.mark.parametrize("kind", NUMBERS)
def test_numbers_of_every_width(backend, kind):
    data = {name: np.repeat(values, 2).astype(kind) for name, values in D0.items()}
    data |= {"g": np.tile([1, 0], 4), "w": np.ones(8, int).astype(kind)}
    halved = {name: values[::-2] for name, values in data.items()}
    for given in (data, halved):
        fit = gr.ols("y ~ x", given, by="g", weights="w", frequency="w", backend=backend)
        close(fit.estimate, [D0_ESTIMATE] * len(fit))


@pytest.mark.parametrize(
    "x",
    [
        np.arange("2024-02-27", "2024-03-02", dtype="datetime64[D]"),
        np.arange("2024-02-27", "2024-03-02", 24, dtype="datetime64[h]"),
        np.arange(19_780, 19_784).astype("timedelta64[D]"),
        pd.date_range("2024-02-27", periods=4, unit="ns"),
        pd.date_range("2024-02-27 01:00", periods=4, tz="Europe/Oslo", unit="s"),
        [dt.date(2024, 2, 27) + dt.timedelta(days) for days in range(4)],
        pa.array(np.arange(19_780, 19_784) * 86_400_000, pa.date64()),
        pd.to_timedelta(np.arange(19_780, 19_784) * 24, "h"),
        [Decimal(day) for day in range(19_780, 19_784)],
    ],
    ids=lambda x: type(x).__name__,
)
def test_time_is_counted_in_days(backend, x):
    fit = gr.ols("y ~ x", D0 | {"x": x}, backend=backend)
    close(fit.estimate, [[1.3 - 0.8 * 19_780, 0.8]])
    close(fit.predict().fitted, [1.3, 2.1, 2.9, 3.7])


@pytest.mark.parametrize(
    "x",
    [
        [True, False, None, True, False],
        pd.array([True, False, None, True, False], "boolean"),
        pd.array([1, 0, pd.NA, 1, 0], "UInt8"),
        pd.Series([1, 0.0, pd.NA, 1, 0], dtype=object),
        pd.arrays.SparseArray([1, 0, NAN, 1, 0]),
        np.ma.array([1, 0, 9, 1, 0], mask=[0, 0, 1, 0, 0]),
        np.array([1, 0, "NaT", 1, 0], "datetime64[D]"),
        pa.array([1, 0, None, 1, 0], pa.int8()),
        pa.array([1, 0, NAN, 1, 0], from_pandas=False),
    ],
    ids=lambda x: type(x).__name__,
)
def test_every_spelling_of_a_missing_value(x):
    fit = gr.ols("y ~ x", {"x": x, "y": [3, 1, 99, 5, 2]})
    assert (fit.terms, fit.n_obs[0]) == (["Intercept", "x"], 4)
    close(fit.estimate, [[1.5, 2.5]])


def test_a_result_column_gives_way_to_a_key():
    data = panel().rename(columns={"g": "status", "d": "term"})
    fit = gr.ols("y ~ x", data, by=["status", "term"])
    table = fit.coefficients()
    assert list(table.columns[[0, 1, 2, -1]]) == ["status", "term", "term_", "status_"]
    assert list(fit.predict().columns[[0, -1]]) == ["status", "status_"]


def test_the_wide_table_never_loses_a_column():
    data = panel().rename(columns={"z": "x_se", "v": "n_obs"})
    fit = gr.ols("y ~ x + x_se + n_obs + g", data, by="g")
    table = fit.coefficients(wide=True)
    assert table.columns.is_unique and len(table.columns) == 1 + 2 * 5 + 3
    close(table[["x", "x_se"]], fit.estimate[:, 1:3])
    close(table.n_obs, fit.n_obs)


def test_a_pandas_index_can_be_the_key():
    data = panel()
    indexed = data.set_index(["g", "t"])
    fit = gr.ols("y ~ x", indexed, by="g")
    same_fit(fit, gr.ols("y ~ x", data, by="g"))
    assert fit.diagnostics().index.equals(indexed.index)


def test_unused_columns_may_hold_anything():
    data = pd.DataFrame(D0 | {"junk": [[1], {}, None, 1j], 5: 0})
    close(gr.ols("y ~ x", data).estimate, [D0_ESTIMATE])


def test_editing_a_table_does_not_change_the_fit():
    data = panel()
    fit = gr.ols("y ~ x", data, by="g")
    for table in (fit.coefficients(), fit.coefficients(wide=True), fit.metrics(), fit.predict()):
        for name in table.select_dtypes("number"):
            table.loc[0, name] = 7
    same_fit(fit, gr.ols("y ~ x", panel(), by="g"))
    same_table(data, panel())


def test_a_fit_survives_pickling(backend):
    data = panel()
    fit = gr.ols("y ~ scale(x) + c", data, by="g", absorb="firm", backend=backend)
    copy = pickle.loads(pickle.dumps(fit))
    same_fit(copy, fit)
    same_table(copy.predict(data), fit.predict())


@pytest.mark.parametrize("dtype", [float, np.int64])
def test_keys_that_hardly_repeat(backend, dtype):
    random = np.random.default_rng(0)
    key = random.integers(-(2**50), 2**50, 210_000).astype(dtype)
    key[:1000] = key[1000:2000]
    if dtype is float:
        key[-4:] = 0.0, np.nan, -0.0, np.nan
    data = pd.DataFrame({"g": key, "y": random.normal(size=len(key))})
    fit, means = gr.ols("y ~ 1", data, by="g", backend=backend), data.groupby("g", dropna=False).y
    np.testing.assert_array_equal(fit.keys, means.mean().index)
    close(fit.estimate[:, 0], means.mean())
