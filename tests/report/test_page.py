import datetime as dt
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import gpu_regress as gr
from gpu_regress.execution.sources import MemorySource
from gpu_regress.models.status import STATUSES
from tests.conftest import ROOT
from tests.report.reading import Page, ends

pytest.importorskip("jinja2")
matplotlib = pytest.importorskip("matplotlib")
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def failed(shops):
    return gr.ols("y ~ x", shops, by="shop", min_obs=99)


def test_the_report_of_gapminder(countries, gapminder, path, monkeypatch):
    passes, read = [], MemorySource.row_tables

    def counted(*arguments):
        passes.append(list(read(*arguments)))
        return passes[-1]

    monkeypatch.setattr(MemorySource, "row_tables", counted)
    page = Page(countries.report(str(path)))
    lines = {name: stats.linregress(g.year, g.lifeExp) for name, g in gapminder.groupby("country")}
    by_slope = sorted(lines, key=lambda name: lines[name].slope)
    worst = min(lines, key=lambda name: lines[name].rvalue ** 2)
    assert f"{by_slope[-1]} ok highest estimate of year" in page.text
    assert f"{by_slope[0]} ok lowest estimate of year" in page.text
    assert f"{worst} ok lowest R-squared" in page.text
    assert "rows used 1,704 rows dropped 0" in page.text
    assert len(page.pictures) == 2 * 3 + 8 * 3
    assert [sum(map(len, parts)) for parts in passes] == [8 * 12]
    assert not re.search(r"https?:|url\(|@import", page.source)
    assert not page.tags & {"link", "iframe"}
    assert len(page.tables["groups"]) == 2 * 142
    found, truth = page.row("groups", "Portugal", "year"), lines["Portugal"]
    assert float(found["estimate"]) == pytest.approx(truth.slope, 1e-5)
    expected = stats.t.interval(0.95, 10, truth.slope, truth.stderr)
    assert ends(found["95% interval"]) == pytest.approx(expected, 1e-3)
    assert page.row("terms", "year")["below 0"] == str(sum(e.slope < 0 for e in lines.values()))
    assert [each.name for each in path.parent.iterdir()] == ["report.html"]


def test_each_status_has_its_meaning_and_advice(troubled, path):
    page = Page(pickle.loads(pickle.dumps(troubled)).report(path))
    for name in {*troubled.keys} - {"baseline_absent"}:
        assert f"{name} 1 14.3% {STATUSES[name].meaning}" in page.text
        assert STATUSES[name].advice in page.text
    assert "A loaded fit does not have its input" in page.text


def test_users_text_stays_text(shops, path):
    key, column = '</script><script>alert("$a$")</script>', "<i>$x^$東京"
    data = shops[shops.shop != "c"].replace({"shop": {"a": key, "b": "{{ 7 * 7 }}\x00"}})
    data = data.rename(columns={"x": column, "shop": "<u>"})
    with matplotlib.rc_context({"text.usetex": True}):
        page = Page(gr.ols(f"y ~ 0 + `{column}`", data, by="<u>").report(path))
    assert not page.tags & {"i", "u"}
    assert page.source.count("<script") == page.source.count("</script") == 1
    assert all(text in page.text for text in (key, column, r"{{ 7 * 7 }}\x00"))
    assert any(column in texts for texts in page.pictures)


def test_one_group_and_its_rows_passed_to_a_loaded_fit(shops, path):
    fit = gr.ols("y ~ x", shops)
    page = Page(fit.report(path))
    assert len(page.pictures) == 3
    assert f"{stats.linregress(shops.x, shops.y).slope:.6g}" in page.text
    assert Page(pickle.loads(pickle.dumps(fit)).report(path, data=shops)).pictures == page.pictures


def test_all_groups_failed(failed, path):
    page = Page(failed.report(path))
    assert "too_few_rows 3 100%" in page.text
    assert "No group has an estimate" in page.text
    assert all("nothing was estimated" in texts for texts in page.pictures)


def test_many_groups_make_a_small_page_that_says_what_it_leaves_out(path):
    x, y = np.random.default_rng(0).normal(size=(2, 200_000, 4))
    y[123_456, 0] = np.inf
    fit = pickle.loads(pickle.dumps(gr.lstsq(x[..., None], y)))
    page = Page(fit.report(path))
    assert "The other 199,500 groups are left out. All are in fit.coefficients()" in page.text
    listed = {int(name) for name, _ in page.tables["groups"]}
    outstanding = [
        np.nanargmin(fit.estimate),
        np.nanargmax(fit.estimate),
        np.nanargmin(fit.p_value),
    ]
    assert len(listed) == 500 and listed >= {123_456, *outstanding}
    assert len(page.source) < 300_000


def test_every_group_is_listed_up_to_the_stated_size(path):
    random = np.random.default_rng(0)
    fit = gr.lstsq(random.normal(size=(5_000, 6, 4)), random.normal(size=(5_000, 6)))
    page = Page(pickle.loads(pickle.dumps(fit)).report(path))
    assert len({name for name, _ in page.tables["groups"]}) == 5_000
    assert "Only 3 of the 4 terms are listed" in page.text


def test_a_few_fits_come_first_and_are_not_summarised(shops, path):
    for by, first in ((None, "The fit"), ("shop", "The fits")):
        page = Page(gr.ols("y ~ x", shops, by=by).report(path))
        assert re.findall("<h2>(.*)</h2>", page.source)[0] == first
        assert "median" not in page.text and "dl" not in page.tags


def test_effects_alone_are_listed_by_their_measures(gapminder, path):
    fit = gr.ols("lifeExp ~ 1", gapminder, by="year", absorb="continent")
    shown = Page(fit.report(path)).row("groups", "1952")["R-squared"]
    assert float(shown) == pytest.approx(fit.r_squared[0], 1e-3)


def test_the_input_and_the_date_are_named(shops, path):
    file, before = ROOT / "examples" / "galton.csv", dt.date.today()
    page = Page(gr.ols("child ~ parent", file).report(path))
    assert f"Input: {file}" in page.text
    assert str(before) in page.text or str(dt.date.today()) in page.text
    assert (
        "Input: <i>shops" in Page(gr.ols("y ~ 1", shops).report(path, input_name="<i>shops")).text
    )


def test_a_classical_f_is_labelled_beside_robust_errors(shops, path):
    fit = gr.ols("y ~ x + z", shops, cluster="w")
    page = Page(fit.report(path, anova=True, test="x = 0, z = 0"))
    assert f"classical F {fit.metrics().f_statistic[0]:.4g}" in page.text
    assert "classical F" in fit.summary() and "classical F" in page.row("anova", "x")
    assert "F" in page.row("test", "all rows")
    assert "classical" not in gr.ols("y ~ x + z", shops).summary()


def test_many_terms_get_a_histogram_each(path):
    random = np.random.default_rng(0)
    fit = gr.lstsq(random.normal(size=(20, 30, 12)), random.normal(size=(20, 30)))
    page = Page(pickle.loads(pickle.dumps(fit)).report(path))
    assert all(term in texts for term, texts in zip(fit.terms, page.pictures, strict=True))


def test_a_failed_write_leaves_the_old_report(failed, path, monkeypatch):
    def run_out_of_room(draft, *_, **__):
        draft.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(Path, "write_text", run_out_of_room)
    with pytest.raises(gr.RegressError, match="No space left"):
        failed.report(path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


def test_paths_that_cannot_be_meant_are_refused(failed, tmp_path):
    (tmp_path / "sales.csv").write_text("x,y")
    for wrong, message in (
        (tmp_path, "folder"),
        (tmp_path / "sales.csv", "not a .html"),
        (3, "path"),
    ):
        with pytest.raises(gr.RegressError, match=message):
            failed.report(wrong)
    assert (tmp_path / "sales.csv").read_text() == "x,y"
    assert failed.report(tmp_path / "new" / "report.html").is_file()
