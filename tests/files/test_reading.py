import bz2
import gzip
import lzma
import zipfile
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_regress as gr
from gpu_regress.data.files.options import Files

# Group a has the intercept 0.5 and the slope 0.8; group b has half of each.
CLEAN = "g,x,y\na,1,1\na,2,3\na,3,2\na,4,4\nb,1,0.5\nb,2,1.5\nb,3,1\nb,4,2\n"
ROWS = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
TABLE = pa.table({"g": list("aaaabbbb"), "x": [1, 2, 3, 4] * 2, "y": [1, 3, 2, 4, 0.5, 1.5, 1, 2]})


@pytest.fixture(params=[None, "100kB"], ids=["whole", "in chunks"])
def fit(request, tmp_path, monkeypatch):
    if request.param:
        monkeypatch.setattr("gpu_regress.execution.budget.Budget.most_rows", 1)
        monkeypatch.setattr("gpu_regress.execution.budget.Budget.partition_rows", 10**6)

    def fit(content, formula="y ~ x", by="g", name="data.csv", **reading):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return gr.ols(formula, Files(tmp_path / name, **reading), by=by, memory=request.param)

    return fit


def assert_clean(fit, n_dropped=0):
    np.testing.assert_allclose(fit.estimate, [[0.5, 0.8], [0.25, 0.4]], rtol=1e-12)
    assert fit.keys.tolist() == ["a", "b"]
    assert fit.metrics().n_dropped.sum() == n_dropped


VARIANTS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("1.5", '"1,5"'),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "spaces before quotes": 'n, "g", "x", "y"\n'
    + "".join(f'0, "{r[0]}"{r[1:]}\n' for r in ROWS[1:]),
    "letter case": CLEAN.replace("g,x,y", "G,X,Y"),
    "title": "Sales, by store\n\nExported today\n" + CLEAN,
    "padded title": "Sales;;\n;;\n" + GERMAN,
    "title of two lines": '"Sales\nby store"\n' + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("b,1", "\n,,\n  \n , ,\nb,1") + ",,\n\n",
    "separator ends each row": "g,x,y\n" + ",\n".join([*ROWS[1:], ""]),
    "line break in a note": "".join(f'{row},"one,\ntwo"\n' for row in ROWS),
    "index column": "," + "".join(f"{row}\n{at}," for at, row in enumerate(ROWS))[:-2],
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_result(name, fit):
    assert_clean(fit(VARIANTS[name]))


def test_spellings_of_a_missing_number(fit):
    spellings = ["", "NA", "n/a", "NaN", "null", ".", "#N/A", "NULL"]
    assert_clean(fit(CLEAN + "".join(f"a,5,{each}\n" for each in spellings)), 8)
    assert_clean(fit(GERMAN + "".join(f"a; {each} ;1\n" for each in spellings)), 8)


def test_a_row_that_only_the_model_finds_empty_is_kept(fit):
    found = fit("".join(f"{row},note\n" for row in [*ROWS, ",,"]))
    assert found.status.tolist() == ["ok", "ok", "too_few_rows"]


MISTAKES = {
    "stray word": (CLEAN.replace("b,2", "\nb,two"), r"data\.csv, line 8, column 'x': 'two' is not"),
    "after a title": ("Sales\n" + CLEAN.replace("1.5", "?"), r"line 8, column 'y': '\?'"),
    "currency": (CLEAN.replace("a,", "a,$").replace("b,", "b,$"), r"line 2, column 'x': '\$1'"),
    "comma, two ways": (CLEAN.replace("a,4", 'a,"1,234"'), "'1,234' could be read.*--decimal"),
    "point, two ways": ("g;x;y\na;1.234;1\na;2;2\n", "'1.234' could be read.*--decimal"),
    "point among commas": (GERMAN.replace("a;4", "a;1.234"), "'1.234' could be read.*--decimal"),
    "thousands": (CLEAN.replace("a,4", 'a,"1,234.5"'), "'1,234.5' does not fit.*--decimal"),
    "day or month": ("g,x,y\na,01/02/2024,1\na,02/02/2024,2\n", "line 2.*--day-first"),
    "no such day": (
        "g,x,y\na,2024-02-28,1\na,2024-02-30,2\n",
        "line 3.*'2024-02-30' is not a date",
    ),
    "month names": ("g,x,y\na,5 Jan 2024,1\na,6 Jan 2024,2\n", "--date-format"),
    "short row": (CLEAN + "b,5\n", "line 10 has 2 fields, but the header has 3"),
    "open quote": ("".join(f"{r},n\n" for r in ROWS).replace("1.5,", '1.5,"'), "line 7: a quote"),
    "latin-1": (CLEAN.replace("b", "é").encode("latin-1"), "not utf-8 text.*--encoding"),
    "late latin-1": ((CLEAN + "a,1,1\n" * 4000 + "é,1,1\n").encode("latin-1"), "--encoding"),
    "utf-16": (CLEAN.encode("utf-16-le"), "--encoding"),
    "empty": ("\n", "is empty"),
    "header only": ("g,x,y", "no rows"),
    "two cases": ("g,x,Y,Y\na,1,2,3\n", "'y' could be more than one column"),
    "near name": (CLEAN.replace("x", "xx"), "no column 'x'. Did you mean 'xx'"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(name, fit):
    content, message = MISTAKES[name]
    with pytest.raises(gr.RegressError, match=message):
        fit(content)


def test_flags_settle_what_is_ambiguous(fit):
    content = "g;x;y\na;1,000;1\na;2,000;3\na;3,000;2\na;4,000;4\n"
    assert fit(content, decimal="comma").estimate[0, 1] == pytest.approx(0.8)
    assert fit(content, decimal="point").estimate[0, 1] == pytest.approx(0.0008)
    assert fit(CLEAN.replace("b", "é").encode("cp1252"), encoding="cp1252").keys[1] == "é"
    assert_clean(fit(CLEAN.encode("utf-16"), encoding="utf-16"))
    assert_clean(fit(CLEAN.replace(",", " "), separator="space"))
    assert_clean(fit("g,x,y\nold,1,1\n" + CLEAN, header_line=3))


@pytest.mark.parametrize(
    ("form", "first_day", "reading"),
    [
        ("2024-03-{:02}", 1, {}),
        ("2024/3/{}", 1, {}),
        ("2024-03-{:02}T01:00:00+01:00", 1, {}),
        ("{}.03.2024", 11, {}),
        ("3/{}/2024 0:00", 11, {}),
        ("{:02}/03/2024", 1, {"day_first": True}),
        ("03/{:02}/2024", 1, {"month_first": True}),
        ("{} Mar 24", 1, {"date_format": "%d %b %y"}),
        ("202403{:02}", 1, {"date_format": "%Y%m%d"}),
    ],
)
def test_dates_are_days(form, first_day, reading, fit):
    rows = [f"a,{form.format(first_day + at)},{y}\n" for at, y in enumerate([1, 3, 2, 4])]
    day = (date(2024, 3, first_day) - date(1970, 1, 1)).days
    found = fit("g,x,y\na,NA,9\n" + "".join(rows), **reading)
    np.testing.assert_allclose(found.estimate, [[1.3 - 0.8 * day, 0.8]], rtol=1e-12)


@pytest.mark.parametrize(
    ("written", "keys"),
    [
        (["007", "7"], ["007", "7"]),
        (["NA", "ZA"], ["NA", "ZA"]),
        (["10", " 9", "-3"], [-3, 9, 10]),
        (["1.0", "1"], ["1", "1.0"]),
        (["9007199254740993", "9007199254740992"], [2**53, 2**53 + 1]),
        (["9223372036854775808", "1"], ["1", "9223372036854775808"]),
        (["Zu\u0308rich", " Zürich "], ["Zürich"]),
        (["'=1+1", "'tis"], ["'tis", "=1+1"]),
    ],
)
@pytest.mark.filterwarnings("ignore:Some values")
def test_keys_keep_their_text(written, keys, fit):
    assert fit("g,x,y\n" + "".join(f"{key},1,1\n" for key in written)).keys.tolist() == keys


def test_suspicious_keys_are_named(fit):
    with pytest.warns(UserWarning, match="'A', 'a'"):
        assert fit(CLEAN.replace("b", "A")).keys.tolist() == ["A", "a"]
    with pytest.warns(UserWarning, match="'Total'. If those rows are sums"):
        fit(CLEAN + "Total,20,15\n")


def test_numbers_stored_as_text_are_named(tmp_path):
    text = pa.array(["1", "2", "3", "?"] * 2)
    pq.write_table(TABLE.set_column(1, "x", text), tmp_path / "data.parquet")
    with pytest.warns(UserWarning, match="'x' is text, so it was fitted as a category"):
        gr.ols("y ~ x", tmp_path / "data.parquet")


def test_a_column_is_a_category_if_the_model_or_most_of_its_text_says_so(fit):
    content = "k,flag,y\n10,TRUE,1\n9,false,2\n9,True,4\n{},FALSE,3\n"
    assert fit(content.format("NA"), "y ~ C(k)", None).terms[1:] == ["C(k)[T.10]"]
    assert fit(content.format("x"), "y ~ C(k) + flag", None).terms[1:] == [
        *("C(k)[T.9]", "C(k)[T.x]", "flag")
    ]
    late = "k,y\n" + "01,1\n" * 20_000 + "b,2\n" * 30_000
    assert fit(late, "y ~ k", None).terms == ["Intercept", "k[T.b]"]


def test_a_dot_stands_for_the_other_columns(fit):
    assert_clean(fit("Sales\n" + CLEAN.replace("g,x,y", "G,x,Y"), "y ~ ."))


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed_text(module, fit):
    name = "data.csv" + {gzip: ".gz", bz2: ".bz2", lzma: ".xz"}[module]
    packed = module.compress(GERMAN.encode())
    assert_clean(fit(packed, name=name))
    with pytest.raises(gr.RegressError, match=f"Cannot read .*{name}"):
        fit(packed[:-12], name=name)


def test_files_may_differ_in_format_order_and_type(tmp_path):
    pq.write_table(
        TABLE[:2].set_column(2, "Y", pa.array([1, 3], pa.int32())), tmp_path / "1.parquet"
    )
    with pa.ipc.new_file(tmp_path / "2.arrow", TABLE.schema) as writer:
        writer.write_table(TABLE[2:5])
    with zipfile.ZipFile(tmp_path / "10.csv.zip", "w") as archive:
        archive.writestr("in.csv", "y;g;x\n1,5;b;2\n1;b;3\n2;b;4\n")
    (tmp_path / "_SUCCESS").touch()
    for data in (tmp_path, str(tmp_path / "*")):
        fit = gr.ols("y ~ x", data, by="g")
        assert_clean(fit)
        rows = fit.diagnostics()
        np.testing.assert_allclose(rows.fitted + rows.residual, TABLE["y"])
    pq.write_table(TABLE.set_column(1, "x", TABLE["g"]), tmp_path / "3.parquet")
    with pytest.raises(gr.RegressError, match=r"'x' holds .*string in .*3\.parquet"):
        gr.ols("y ~ x", tmp_path, by="g")


def test_hive_partitions_are_columns(tmp_path):
    keys = pa.array(["007"] * 4 + ["a/b"] * 3 + [None])
    table = TABLE.set_column(0, "g", keys).append_column("year", pa.array([2024] * 8))
    pq.write_to_dataset(table, tmp_path, ["year", "g"])
    found = gr.ols("y ~ x", tmp_path, by=["year", "g"]).metrics()
    assert found.g.fillna("missing").tolist() == ["007", "a/b", "missing"]
    assert found.year.tolist() == [2024] * 3
    assert found.n_obs.tolist() == [4, 3, 1]


def test_a_workbook(tmp_path):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Notes"])
    sheet, path = book.create_sheet("Data"), tmp_path / "data.xlsx"
    for row in (["Sales"], [], ["G", "x", "y", "day"], [], ["a", "n/a", 1]):
        sheet.append(row)
    for row in TABLE.to_pylist():
        sheet.append([*row.values(), date(1970, 1, 1 + row["x"])])
    book.save(path)
    assert_clean(gr.ols("y ~ x", path, by="g"), 1)
    assert_clean(gr.ols("y ~ day", path, by="g"), 1)
    sheet["B7"] = "two"
    book.save(path)
    with pytest.raises(gr.RegressError, match="sheet 'Data', line 7, column 'x': 'two'"):
        gr.ols("y ~ x", path)
    sheet["B7"] = "#DIV/0!"
    book.save(path)
    with pytest.raises(gr.RegressError, match="line 7, column 'x': '#DIV/0!'"):
        gr.ols("y ~ x", path)
    sheet["B7"], sheet["B5"] = 2, "#N/A"
    sheet.merge_cells("A5:A9"), sheet.merge_cells("A10:A13"), sheet.merge_cells("A1:C2")
    book.save(path)
    assert_clean(gr.ols("y ~ x", path, by="g"), 1)
    assert_clean(gr.ols("y ~ day", Files(path, date_format="%d %b %Y"), by="g"), 1)
    sheet["B7"] = "1.234"
    book.save(path)
    with pytest.raises(gr.RegressError, match="two ways"):
        gr.ols("y ~ x", path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(gr.RegressError, match=r"Cannot read .*data\.xlsx"):
        gr.ols("y ~ x", path)


def test_new_rows_are_read_as_the_fit_read_its_own(fit, tmp_path):
    def statuses(keys, new):
        (tmp_path / "new.csv").write_text("g,x\n" + "".join(f"{key},5\n" for key in new))
        fitted = fit(CLEAN.replace("a", keys[0]).replace("b", keys[1]))
        return fitted.predict(tmp_path / "new.csv").fitted.round(9).fillna(0).tolist()

    assert statuses(["007", "7"], ["7", "8"]) == [2.25, 0]
    assert statuses(["7", "8"], ["7", "007", "A"]) == [4.5, 0, 0]


def test_parquet_keeps_its_types(tmp_path):
    data = TABLE.to_pandas().assign(g=lambda d: pd.Categorical(d.g, ["b", "a"]))
    data.to_parquet(tmp_path / "data.parquet")
    assert gr.ols("y ~ x + g", tmp_path / "data.parquet").terms[2] == "g[T.a]"


@pytest.mark.parametrize(
    ("name", "message"), [("no.csv", "no file"), ("*.csv", "no CSV"), ("", "no CSV")]
)
def test_a_path_with_nothing_there(name, message, tmp_path):
    with pytest.raises(gr.RegressError, match=message):
        gr.ols("y ~ x", tmp_path / name)


@pytest.mark.parametrize(
    ("form", "reading"),
    [
        ("2024-03-01 {:02}", {}),
        ("2024-03-01T{:02}:00:00Z", {}),
        ("1/3/2024 {}", {"day_first": True}),
        ("1 Mar 2024 {}AM", {"date_format": "%d %b %Y %I%p"}),
        ("20240301{:02}", {"date_format": "%Y%m%d%H"}),
    ],
)
def test_hours_are_kept(form, reading, fit):
    rows = [f"a,{form.format(hour)},{y}\n" for hour, y in enumerate([1, 3, 2, 4], 1)]
    assert fit("g,x,y\n" + "".join(rows), **reading).estimate[0, 1] == pytest.approx(0.8 * 24)


def test_keys_that_are_dates_sort_in_time_once_their_form_is_given(fit):
    content = CLEAN.replace("a", "12/31/2023").replace("b", "01/31/2024")
    with pytest.warns(UserWarning, match="not in order of time.*--month-first"):
        assert fit(content).keys.tolist() == ["01/31/2024", "12/31/2023"]
    for reading in ({"month_first": True}, {"date_format": "%m/%d/%Y"}):
        keys = pd.to_datetime(fit(content, **reading).keys)
        assert keys.strftime("%F").tolist() == ["2023-12-31", "2024-01-31"]
    assert_clean(fit(CLEAN, month_first=True))


@pytest.mark.parametrize(
    ("one", "other"), [("San José", "San\u00a0José"), ("a b", "a  b"), ("Ａ", "A"), ("7", "7.0")]
)
def test_keys_that_look_alike_are_named(one, other, fit):
    with pytest.warns(UserWarning, match="are kept apart"):
        assert len(fit(f"g,x,y\n{one},1,1\n{other},1,1\n")) == 2


def test_a_level_that_spells_a_missing_value_is_named(fit):
    with pytest.warns(UserWarning, match="'g' has the value 'NA', which is kept as a level"):
        assert fit(CLEAN.replace("a", "NA"), "y ~ g", None).terms == ["Intercept", "g[T.b]"]


@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv"])
def test_a_dot_leaves_out_a_pandas_index(suffix, tmp_path):
    data = TABLE.to_pandas().set_axis([5, 3, 9, 1, 0, 2, 8, 7])
    getattr(data, f"to_{suffix}")(tmp_path / f"data.{suffix}")
    assert_clean(gr.ols("y ~ .", tmp_path / f"data.{suffix}", by="g"))


def test_each_file_is_read_once_whatever_its_name(tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(ROWS[:5]))
    (tmp_path / "_b.csv").write_text("\n".join([ROWS[0], *ROWS[5:]]))
    (tmp_path / "latest.csv").symlink_to("a.csv")
    for paths in (tmp_path, str(tmp_path / "*"), [tmp_path, tmp_path / ".." / tmp_path.name]):
        assert gr.ols("y ~ x", Files(paths), by="g").n_obs.tolist() == [4, 4]


def test_a_file_of_no_known_kind_says_which_there_are(tmp_path):
    pq.write_table(TABLE, tmp_path / "part-0")
    with pytest.raises(gr.RegressError, match=r"--encoding.*end its name in \.parquet"):
        gr.ols("y ~ x", tmp_path / "part-0")


def test_dates_that_miss_the_given_form_do_not_become_a_category(fit):
    with pytest.raises(gr.RegressError, match=r"line 2.*'5 Jan 2024' is not a date"):
        fit("g,x,y\na,5 Jan 2024,1\na,6 Jan 2024,2\n", date_format="%d/%m/%Y")


def test_a_column_that_never_repeats(fit):
    rows = [
        f"a, {at} ,2024-01-01 {at // 3600:02}:{at // 60 % 60:02}:{at % 60:02},{3 * at}\n"
        for at in range(20_000)
    ]
    content = "g,x,t,y\n" + "".join(rows)
    assert fit(content, "y ~ t").estimate[0, 1] == pytest.approx(3 * 86_400)
    with pytest.raises(gr.RegressError, match="line 19002, column 'x': 'lost'"):
        fit(content.replace(" 19000 ", "lost"))


def test_keys_that_threads_encode_apart_are_matched_up(tmp_path):
    key = np.random.default_rng(0).integers(0, 50, 600_000) + np.arange(600_000) // 10_000
    data = pd.DataFrame({"g": np.char.add("k", key.astype(str)), "y": key})
    data.to_csv(tmp_path / "long.csv", index=False)
    fit, means = gr.ols("y ~ 1", tmp_path / "long.csv", by="g"), data.groupby("g").y.mean()
    assert fit.keys.tolist() == means.index.tolist()
    np.testing.assert_allclose(fit.estimate[:, 0], means)
