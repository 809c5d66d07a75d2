"""Files as they come from other programs: codes, footers, row names and foreign types."""

import gzip
import warnings
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_regress as gr

from .test_reading import CLEAN, TABLE, assert_clean, fit  # noqa: F401

# ruff: noqa: F811 (`fit` is a fixture)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
D0 = "x,y\n1,1\n2,3\n3,2\n4,4\n"
LONG = D0 + D0[4:] * 99  # more lines than opening a file reads


def assert_d0(found):
    np.testing.assert_allclose(found.estimate, [[0.5, 0.8]], rtol=1e-12)


@pytest.mark.parametrize(
    "units",
    [[11111, 22222, 33333, 44444], [111111, 111211, 111311, 111411], [20201, 20202, 20203, 20204]],
)
def test_a_date_format_leaves_other_numbers_alone(units, fit):
    content = "month,n,units\n" + "".join(f"20200{at},{at},{n}\n" for at, n in enumerate(units, 1))
    days = [(date(2020, month, 1) - date(1970, 1, 1)).days for month in range(1, 5)]
    for formula, x, y in (("units ~ month", days, units), ("n ~ units", units, range(1, 5))):
        found = fit(content, formula, None, date_format="%Y%m")
        np.testing.assert_allclose(found.estimate[0], np.polyfit(x, y, 1)[::-1], 1e-8, 1e-8)


def test_digits_in_a_response_are_no_date(fit):
    found = fit("x,y\n1,2001\n2,2003\n3,2002\n4,2004\n", by=None, date_format="%Y")
    np.testing.assert_allclose(found.estimate, [[2000.5, 0.8]])


def test_named_codes_are_missing(fit):
    content = CLEAN + "a,5,..\na,5,C\nb,-999.0,1\nb,5, -99.990\n"
    with pytest.raises(gr.RegressError, match=r"'C' is not a number.*--na"):
        fit(content)
    found = fit(content, na=["C", -999, "-99.99"])
    assert_clean(found, 4)
    assert found.diagnostics().residual.isna().sum() == 4
    assert_clean(
        fit(
            content.replace(",", ";").replace("9.", "9,").replace(".5", ",5"),
            na=["C", -999, "-99,99"],
        ),
        4,
    )


def test_a_code_is_a_key_but_no_level(fit):
    content = CLEAN.replace("b", "C") + "a,5,C\n"
    assert fit(content, na="C").keys.tolist() == ["C", "a"]
    assert fit(content + "b,1,1\n", "y ~ g", None, na="C").terms == ["Intercept", "g[T.b]"]


@pytest.mark.parametrize("kind", ["float32", "float64", "int16"])
def test_codes_in_typed_files(kind, tmp_path):
    code, path = -999 if kind == "int16" else -99.99, tmp_path / "data.parquet"
    pq.write_table(pa.table({"x": range(1, 6), "y": pa.array([1, 3, 2, 4, code], kind)}), path)
    with pytest.warns(UserWarning, match=f"'y' has the value {code}.*--na={code}"):
        gr.ols("y ~ x", path)
    assert_d0(gr.ols("y ~ x", gr.Files(path, na=[code])))


@pytest.mark.parametrize("code", [-99.99, -999, -9999])
def test_a_usual_code_is_named_if_it_lies_far_out(code, fit):
    with pytest.warns(UserWarning, match=f"'y' has the value {code},.*--na") as caught:
        fit(f"{D0}5,{code}\n", by=None)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match=f"'x' has the value {code},"):
        fit(f"{D0}{code},5\n90000,5\n", "y ~ I(x**2)", None)
    fit("x,y\n" + "".join(f"{at},{code * at}\n" for at in (1, 0.8, 0.3, -1, -2)), by=None)


FOOTERS = {
    "notice": "\nCopyright 2024 Somebody\n",
    "notice with commas": '\n\nSource: "the office, 2024, and others\nAll rights reserved\n',
    "notice with a year": "\nSource: the office, 2024\n",
    "padded notice": ",\nSource: the office,\n",
    "same columns": "\nx,y\n" + "9,9\n" * 9,
    "titled table": "\nAnnual figures\nyear,a,b\n" + "2020,1,2\n" * 9,
    "wider table": "\nx,y,z\n" + "9,9,9\n" * 9,
    "sums": "\nAverage,2.5\nMaximum,4\n",
}


@pytest.mark.parametrize("name", FOOTERS)
@pytest.mark.parametrize("table", [D0, LONG], ids=["short", "long"])
def test_what_follows_the_table_is_left_out(table, name, fit):
    line = table.count("\n") + 2 + FOOTERS[name].startswith("\n\n")
    with pytest.warns(UserWarning, match=f"before line {line} .*--last-line"):
        found = fit(table + FOOTERS[name], by=None)
        assert len(found.diagnostics()) == table.count("\n") - 1
    assert_d0(found)
    assert_d0(fit(table + FOOTERS[name].lstrip("\n"), by=None, last_line=table.count("\n")))


@pytest.mark.parametrize("form", ["plain", "crlf", "gz", "utf-16"])
def test_sums_that_the_model_would_take_for_rows(form, fit):
    content = "".join(f"né,{row}\n" for row in LONG.split()) + "\nMean,2.5,9\nMax,4,9\n\n"
    content = content.replace("\n", "\r\n") if form == "crlf" else content
    reading = {"encoding": form} if form == "utf-16" else {}
    content = content.encode(**reading)
    with pytest.warns(UserWarning, match=r"line 403 \('Mean 2.5 9'\)"):
        if form == "gz":
            assert_d0(fit(gzip.compress(content), by=None, name="data.csv.gz"))
        else:
            assert_d0(fit(content, by=None, **reading))


def test_rows_go_on_after_a_blank_line(fit):
    assert fit(LONG + "\n5,\n" + LONG[4:] + "\n\n", by=None).n_obs == 800
    assert fit(LONG + "\n\n", by=None).metrics().n_dropped[0] == 0
    assert fit(CLEAN.replace("b,1", "\nb,1").replace("b", "Max")).n_obs.tolist() == [4, 4]
    with pytest.raises(gr.RegressError, match="line 5, column 'y': 'C'"):
        fit("g,y\na,1\na,3\n\nb,C\nb,2\n", "y ~ 1")
    noted = "".join(f'{row},"one\n\ntwo"\n' for row in D0.split())
    assert_d0(fit(noted, by=None))


@pytest.mark.parametrize("label", ["Average", "N"])
def test_sums_under_a_sheet(label, tmp_path):
    pytest.importorskip("python_calamine")
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / "data.xlsx"
    rows = [["run", "x", "y"], [1, 1, 1], [2, 2, 3], [], [3, 3, 2], [4, 4, 4], []]
    for row in (*rows, [label, 4, 4], ["Maximum", 4, 4]):
        book.active.append(row)
    book.save(path)
    with pytest.warns(UserWarning, match=rf"sheet 'Sheet'.*line 8 \('{label}"):
        assert_d0(gr.ols("y ~ x", path))
    assert_d0(gr.ols("y ~ x", gr.Files(path, last_line=6)))


@pytest.mark.parametrize("separator", " \t;,")
@pytest.mark.parametrize("quote", ['"', ""])
def test_row_names_as_r_writes_them(separator, quote, fit):
    rows = [f'"{7 - at}" "{g}" {x} {y}' for at, (g, x, y) in enumerate(TABLE.to_pandas().values)]
    content = "\n".join(['"g" "x" "y"', *rows]).replace(" ", separator).replace('"', quote)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_clean(fit(content, "y ~ ."))
    assert bool(caught) == (separator == "," and not quote)


def test_r_may_leave_the_last_column_empty(fit):
    rows = "".join(f'"{at}",{row},\n' for at, row in enumerate(D0.split()[1:], 1))
    assert_d0(fit('"x","y","note"\n' + rows, by=None))


def test_r_writes_a_single_column(fit):
    assert fit('"y"\n"1" 1\n"2" 3\n', "y ~ 1", None).estimate[0, 0] == pytest.approx(2)


def test_stata(tmp_path):
    data, path = TABLE.to_pandas(), tmp_path / "data.dta"
    data = data.assign(g=data.g.astype("category"), day=pd.to_datetime(data.x, unit="D"))
    data.loc[8] = ["a", 1, np.nan, data.day[0]]
    data = data.astype({"g": "category"}).assign(twice=data.x, text=[*"uuuuvvvv", ""])
    labels = {"x": {1: "only one has a label"}, "twice": {1: "same", 2: "same"}}
    data.to_stata(path, value_labels=labels, convert_dates={"day": "td"}, version=118)
    for formula in ("y ~ x", "y ~ day", "y ~ twice"):
        assert_clean(gr.ols(formula, path, by="g"), 1)
    assert gr.ols("x ~ text", tmp_path).terms == ["Intercept", "text[T.v]"]


@pytest.mark.parametrize("name", ["data.dta", "data.sas7bdat"])
@pytest.mark.parametrize("content", [b"", b"<stata_dta><header>", D0.encode() * 99])
def test_a_damaged_statistical_file_is_named(name, content, fit):
    with pytest.raises(gr.RegressError, match=f"Cannot read .*{name}"):
        fit(content, name=name)


def test_sas_is_read_by_pandas(fit, monkeypatch):
    """No free program writes the format."""
    monkeypatch.setattr(pd, "read_sas", lambda *_, **__: TABLE.to_pandas())
    assert_clean(fit(b"", name="data.sas7bdat"))


@pytest.mark.parametrize("formula", ["Close ~ Open", "Close_A ~ Open_A", "Close ~ B"])
def test_several_levels_of_names_are_the_named_cause(formula, tmp_path):
    columns = pd.MultiIndex.from_product([["Close", "Open"], ["A", "B"]])
    data = pd.DataFrame(np.arange(20.0).reshape(5, 4), columns=columns)
    data.to_csv(tmp_path / "data.csv", index=False)
    data.to_parquet(tmp_path / "data.parquet")
    for given in (data, tmp_path / "data.csv", tmp_path / "data.parquet"):
        with pytest.raises(gr.RegressError, match=r"several (levels|lines \(1 and 2\))"):
            gr.ols(formula, given)


def test_a_line_of_units_is_the_named_cause(fit):
    with pytest.raises(gr.RegressError, match=r"line 2, column 'y': 'kg'.*several lines"):
        fit(D0.replace("y\n", "y\nm,kg\n"), by=None)


@pytest.mark.parametrize(
    ("one", "other"),
    [("d'Ivoire", "d’Ivoire"), ("a-b", "a–b"), ("Inc", "Inc."), ("ab", "a\u200bb")],
)
def test_keys_that_differ_in_typography_are_named(one, other, fit):
    with pytest.warns(UserWarning, match="are kept apart"):
        assert len(fit(f"g,x,y\n{one},1,1\n{other},1,1\n")) == 2


def test_keys_in_different_parts_of_a_rolling_fit_are_compared(tmp_path):
    (tmp_path / "a.csv").write_text("g,y\nb,1\n")
    pd.DataFrame({"g": [*(f"k{at // 99}" for at in range(9000)), "B"], "y": 1}).to_csv(
        tmp_path / "b.csv"
    )
    with pytest.warns(UserWarning, match="'b', 'B'"):
        gr.rolling("y ~ 1", tmp_path, by="g", window=2, memory="500kB")


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("memory", [None, "100kB"])
def test_periods_keep_their_text_and_their_order(suffix, memory, tmp_path):
    months = pd.period_range("2019-11", periods=4, freq="M")
    data = pd.DataFrame({"month": months.repeat(1000), "y": np.repeat([1.0, 2, 3, 4], 1000)})
    data["band"] = pd.arrays.IntervalArray.from_arrays(data.y * 4, data.y * 4 + 1)
    for name, part in (("a", data[2000:]), ("b", data[:2000])):
        getattr(part, f"to_{suffix}")(tmp_path / f"{name}.{suffix}")
    for key in ("band", "month"):
        found = gr.ols("y ~ 1", tmp_path, by=key, memory=memory)
        assert found.keys.tolist() == data[key].unique().astype(str).tolist()
    np.testing.assert_allclose(found.predict(data).fitted, data.y)
    assert gr.ols("y ~ 1", pa.table(data), by="month").keys.tolist() == found.keys.tolist()


def test_periods_are_known_without_pandas_help(tmp_path):
    marks = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    schema = pa.schema([pa.field("month", pa.int64(), metadata=marks), ("y", pa.float64())])
    found = gr.ols("y ~ 1", pa.table([[600, None], [1, 2]], schema=schema), by="month")
    assert found.metrics()["month"].to_pylist() == ["2020-01", None]


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        (["2024-01-31", "2024-02-29"], [date(2024, 1, 31), date(2024, 2, 29), date(2024, 3, 1)]),
        (["2024-01-31", "2024-02-29"], pd.to_datetime(["2024-01-31", "2024-02-29", "2025-01-01"])),
        (["0.1", "2.50"], [0.1, 2.5, 3.0]),
        (["0.1", "2.50"], np.float32([0.1, 2.5, 3])),
        (["1.0", "2.0"], [1, 2, 3]),
        (["FALSE", "TRUE"], [False, True, None]),
    ],
)
def test_keys_from_text_match_typed_ones(written, typed, fit, tmp_path):
    content = CLEAN.replace("a", written[0]).replace("b", written[1])
    pq.write_table(pa.table({"g": pa.array(typed), "x": [5] * 3}), tmp_path / "new.parquet")
    found = fit(content).predict(tmp_path / "new.parquet")
    np.testing.assert_allclose(found.fitted, [4.5, 2.25, np.nan])
    assert found.status[2] == "unseen_group"
    if written[0] > "2":  # the others are read as numbers there
        found = fit(content, "y ~ x + C(g)", None).predict(tmp_path / "new.parquet")
        np.testing.assert_allclose(found.fitted, [4, 2.75, np.nan])


@pytest.mark.parametrize("keys", [[date(2020, 1, 1), date(2020, 2, 1)], [0.5, 1.0], [False, True]])
def test_a_fit_with_typed_keys_knows_its_rows_in_a_text_file(keys, tmp_path):
    data = pd.DataFrame({"g": np.repeat(keys, 4), "x": [1, 2, 3, 4] * 2, "y": [1, 3, 2, 4] * 2})
    data.to_csv(tmp_path / "rows.csv")
    found = gr.ols("y ~ x", data, by="g").diagnostics(tmp_path / "rows.csv")
    np.testing.assert_allclose(found.fitted, 0.5 + 0.8 * data.x)


def test_a_category_of_zoned_times_keeps_its_labels():
    days = pd.to_datetime(["2020-01-01", "2020-07-01", None]).tz_localize("Europe/Paris")
    data = pd.DataFrame({"g": days.astype("category"), "y": [1.0, 2, 3]})
    pd.testing.assert_series_equal(gr.ols("y ~ 1", data, by="g").metrics().g, data.g)


def test_a_value_with_two_spellings_matches_neither(fit):
    with pytest.warns(UserWarning, match="kept apart"):
        found = fit(CLEAN.replace("a", "1").replace("b", "1.0"))
    with pytest.raises(gr.RegressError, match="two spellings"):
        found.predict({"g": [1.0], "x": [5]})


def test_a_lazy_frame_is_collected_in_part():
    pl = pytest.importorskip("polars")
    query = pl.from_arrow(TABLE).lazy().with_columns(fails=pl.col("g").cast(pl.Int64))
    found = gr.ols("y ~ x", query, by="g")
    np.testing.assert_allclose(found.estimate, [[0.5, 0.8], [0.25, 0.4]])
    assert found.diagnostics().equals(gr.ols("y ~ x", pl.from_arrow(TABLE), by="g").diagnostics())
    assert found.predict(query.drop("y")).height == 8
    with pytest.raises(gr.RegressError, match="no column 'z'"):
        gr.ols("y ~ z", query)


def test_an_unordered_category_is_no_order(tmp_path):
    months = ["Jan 2020", "Feb 2020", "Mar 2020", "Apr 2020"]
    data = pd.DataFrame({"t": pd.Categorical(months), "x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
    data.to_parquet(tmp_path / "data.parquet")
    for given in (data, dict(data), pa.table(data), tmp_path / "data.parquet"):
        with pytest.raises(gr.RegressError, match="no reliable order"):
            gr.rolling("y ~ x", given, order="t")
    data.assign(t=pd.Categorical(months, months, True)).to_parquet(tmp_path / "data.parquet")
    assert gr.rolling("y ~ x", tmp_path / "data.parquet", order="t").n_obs.tolist() == [1, 2, 3, 4]
