import datetime as dt
import pickle
import subprocess
import sys
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import gpu_regress as gr
from tests.conftest import ROOT

D0 = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]}


def width(line):
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in line)
    return len(line) + wide


def row(text, start):
    (line,) = [line for line in text.splitlines() if line.startswith(start + " ")]
    return line.removeprefix(start).split()


def numbers(cells):
    return [float(cell) for cell in cells]


def two_groups(keys, **options):
    """The second has slope 8, the first 0.8."""
    column = keys.take(np.repeat([0, 1], 4))
    data = {"k": column, "x": D0["x"] * 2, "y": D0["y"] + [10 * y for y in D0["y"]]}
    frame = pa.table(data) if isinstance(keys, pa.Array) else pd.DataFrame(data)
    return gr.ols("y ~ x", frame, by="k", **options)


def test_a_single_regression_gives_its_table():
    text = gr.ols("y ~ x", D0).summary()
    reach = stats.t.ppf(0.975, 2) * 0.424264
    expected = [0.8, 0.424264, 0.8 / 0.424264, 0.2, 0.8 - reach, 0.8 + reach]
    assert numbers(row(text, "x")) == pytest.approx(expected, rel=1e-3)
    assert "R-squared: 0.64" in text
    assert "residual df: 2" in text


def test_the_overview_has_the_quantiles_across_groups(countries, gapminder):
    lines = [stats.linregress(rows.year, rows.lifeExp) for _, rows in gapminder.groupby("country")]
    text = countries.summary()
    count, *found, significant = row(text, "year")
    expected = np.quantile([line.slope for line in lines], [0.05, 0.25, 0.5, 0.75, 0.95])
    assert numbers(found) == pytest.approx(expected, rel=1e-3)
    assert (count, significant) == ("142", f"{np.mean([e.pvalue < 0.05 for e in lines]):.1%}")
    assert "rows: 1,704 used, 0 dropped" in text
    assert row(text, "Afghanistan")[-2:] == ["12", "ok"]
    assert "and 137 more groups" in text


def test_bad_groups_are_counted_and_explained(troubled):
    text = troubled.summary()
    counts = text.split("\n\n")[1]
    for status in troubled.keys:
        assert row(counts, status) == ["1", "14.3%"]
        assert f"status: {status}" in troubled.summary(status)
    assert "28 used, 6 dropped, 6 in failed groups" in text
    assert "Nothing is estimated" in troubled.summary("non_finite")
    # Five groups estimate this term, but one of them against another baseline.
    assert np.isfinite(troubled.estimate[:, troubled.terms.index("kind[T.r]")]).sum() == 5
    assert row(text, "kind[T.r]")[0] == "4"


@pytest.mark.parametrize(
    ("keys", "spellings"),
    [
        (pa.array(["7", "8"]), ["8", 8, ("8",), {"k": "8"}, np.str_("8")]),
        (pa.array([2**60, 2**60 + 1]), [2**60 + 1, str(2**60 + 1), np.int64(2**60 + 1)]),
        (pa.array([0.2, 0.1], pa.float32()), [0.1, np.float32(0.1)]),
        (pa.array([False, True]), [True, np.True_]),
        (pa.array([Decimal("1.5"), Decimal("2.5")]), [Decimal("2.5"), "2.5"]),
        (pa.array(["a", None]), [None, np.nan, pd.NA]),
        (pd.Index([1.0, np.nan]), [None, np.nan]),
        (
            pa.array([dt.date(2024, 1, 1), dt.date(2024, 2, 1)]),
            [dt.date(2024, 2, 1), "2024-02-01", pd.Timestamp("2024-02-01")],
        ),
        (
            pd.to_datetime(["2024-01-01", "2024-02-01"]),
            [dt.date(2024, 2, 1), "2024-02-01", np.datetime64("2024-02-01")],
        ),
        (
            pd.to_datetime(["2024-01-01", "2024-02-01"]).tz_localize("Asia/Tokyo"),
            ["2024-02-01", "2024-02-01 00:00:00+09:00", pd.Timestamp("2024-01-31 15:00Z")],
        ),
        (pd.period_range("2024-01", periods=2, freq="M"), ["2024-02", pd.Period("2024-02")]),
        (pd.CategoricalIndex(["z", "a"], ["z", "a"]), ["a"]),
    ],
    ids=lambda value: str(getattr(value, "type", getattr(value, "dtype", ""))),
)
def test_a_key_is_found_however_it_is_spelled(keys, spellings):
    fit = two_groups(keys)
    for key in spellings:
        assert row(fit.summary(key), "x")[0] == "8"


@pytest.mark.parametrize("key", [1.5, "one", 2**70, object(), [[1, 2]], dt.date(2024, 1, 1), None])
def test_a_key_that_is_not_there_is_never_rounded_to_one(key):
    with pytest.raises(gr.RegressError, match="There is no k"):
        two_groups(pa.array([1, 2])).summary(key)


def test_an_unknown_key_suggests_the_near_one(countries):
    with pytest.raises(gr.RegressError, match="Did you mean 'Norway'"):
        countries.summary("norwey")
    with pytest.raises(gr.RegressError, match="Did you mean 20"):
        two_groups(pa.array([10, 20])).summary(19)
    with pytest.raises(gr.RegressError, match="no `by`"):
        gr.ols("y ~ x", D0).summary("a")
    names = [f"store {at:04d}" for at in range(3000)]
    many = gr.ols("y ~ 1", {"k": names, "y": np.ones(3000)}, by="k")
    with pytest.raises(gr.RegressError, match="Did you mean 'store 2718'"):
        many.summary("Stoer 2718")


def test_keys_of_several_columns_and_responses(shops):
    fit = gr.ols("y + v ~ x", shops, by=["shop", "kind"])
    rows = shops.query("shop == 'b' and kind == 'q'")
    one = fit.summary(("b", "q", "v"))
    assert float(row(one, "x")[0]) == pytest.approx(stats.linregress(rows.x, rows.v).slope, 1e-5)
    assert one == fit.summary({"response": "v", "kind": "q", "shop": "b"})
    assert fit.summary(("b", "q")).count("status: ok") == 2
    assert float(row(fit.summary(), "v: x")[3]) < 0 < float(row(fit.summary(), "y: x")[3])
    with pytest.raises(gr.RegressError, match="'shop', 'kind'"):
        fit.summary("b")


def test_keys_named_like_result_columns_do_not_confuse_it():
    fit = gr.ols("y ~ x", {**D0, "estimate": [5] * 4, "n_obs": [9] * 4}, by=["estimate", "n_obs"])
    assert row(fit.summary(), "x")[0] == "0.8"
    assert "observations: 4" in fit.summary()


@given(st.text(max_size=150), st.text("東京ab \x1b\n\u202e", min_size=1, max_size=90))
def test_any_text_fits_the_terminal_and_cannot_act_on_it(key, name):
    data = {name: [key] * 4 + [key + name] * 4, "x": D0["x"] * 2, "c": [name, "0"] * 4}
    fit = gr.ols("y ~ x + c", {**data, "y": np.arange(8) ** 2 * -1.2345e-111}, by=name)
    for text in (repr(fit), fit.summary(), fit.summary(key)):
        assert not {"Cc"} & set(map(unicodedata.category, text.replace("\n", "")))
        assert "\u202e" not in text
        spacing = [c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Mc", "Cf")]
        assert max(map(width, "".join(spacing).split("\n"))) <= 80


def test_forty_terms_are_all_listed():
    random = np.random.default_rng(0)
    fit = gr.lstsq(random.normal(size=(9, 50, 40)), random.normal(size=(9, 50)) * 1e-9)
    for text in (fit.summary(), fit.summary(3)):
        assert all(row(text.split("\n\n", 1)[1], term) for term in fit.terms)
        assert max(map(len, text.splitlines())) <= 80


def test_repr_and_a_loaded_fit(countries):
    assert "lifeExp ~ year" in repr(countries)
    assert "142 groups by country: 142 ok" in repr(countries)
    assert pickle.loads(pickle.dumps(countries)).summary("Chad") == countries.summary("Chad")


def test_the_backends_give_the_same_summary(backend, shops):
    fit = gr.ols("y ~ x", shops, by="shop", backend=backend)
    line = stats.linregress(shops.x[1::3], shops.y[1::3])
    assert numbers(row(fit.summary("b"), "x")[:2]) == pytest.approx([line.slope, line.stderr], 1e-5)


def test_the_notebook_view_keeps_text_as_text():
    page = two_groups(pa.array(["<script>x</script>", "a & b"]))._repr_html_()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "a &amp; b" in page
    assert "<td>0.424264</td>" in gr.ols("y ~ x", D0)._repr_html_()


def test_text_needs_no_extra_and_pictures_name_it():
    script = f"""
import sys
sys.modules["matplotlib"] = sys.modules["jinja2"] = None
import gpu_regress as gr
fit = gr.ols("y ~ x", {D0})
repr(fit), fit.summary(), fit._repr_html_()
for show in (fit.plot, lambda: fit.report("unwritten.html")):
    try:
        show()
    except gr.RegressError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert done.stdout.count('pip install ".[plot]"') == 2, done.stderr
