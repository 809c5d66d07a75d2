import base64
import pickle
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import gpu_regress as gr
from gpu_regress.execution.sources import MemorySource
from gpu_regress.models.status import STATUSES

pytest.importorskip("jinja2")
matplotlib = pytest.importorskip("matplotlib")
pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.pictures, self.parts = path.read_text("utf-8"), set(), [], []
        self.feed(self.source)
        self.text = " ".join("".join(self.parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.parts.append(" ")
        if tag == "img":
            kind, encoded = dict(attributes)["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            svg = base64.b64decode(encoded)
            assert all(
                link.startswith((b"#", b"data:")) for link in re.findall(rb'href="(.*)', svg)
            )
            self.pictures.append(list(ElementTree.fromstring(svg).itertext()))

    def handle_data(self, data):
        self.parts.append(data)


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
    assert not page.tags & {"script", "link", "iframe", "a"}
    assert [each.name for each in path.parent.iterdir()] == ["report.html"]


def test_each_status_has_its_meaning_and_advice(troubled, path):
    page = Page(pickle.loads(pickle.dumps(troubled)).report(path))
    for name in troubled.keys:
        assert f"{name} 1 14.3% {STATUSES[name].meaning}" in page.text
        assert STATUSES[name].advice in page.text
    assert "A loaded fit does not have its input" in page.text


def test_users_text_stays_text(shops, path):
    key, column = '<script>alert("$a$")</script>', "<i>$x^$東京"
    data = shops[shops.shop != "c"].replace({"shop": {"a": key, "b": "{{ 7 * 7 }}\x00"}})
    data = data.rename(columns={"x": column, "shop": "<u>"})
    with matplotlib.rc_context({"text.usetex": True}):
        page = Page(gr.ols(f"y ~ 0 + `{column}`", data, by="<u>").report(path))
    assert not page.tags & {"script", "i", "u"}
    assert all(text in page.text for text in (key, column, r"{{ 7 * 7 }}\x00"))
    assert any(column in texts for texts in page.pictures)


def test_one_group_and_its_rows_passed_to_a_loaded_fit(shops, path):
    fit = gr.ols("y ~ x", shops)
    page = Page(fit.report(path))
    assert len(page.pictures) == 3
    assert f"{stats.linregress(shops.x, shops.y).slope:.6g}" in page.text
    assert Page(pickle.loads(pickle.dumps(fit)).report(path, data=shops)).source == page.source


def test_all_groups_failed(failed, path):
    page = Page(failed.report(path))
    assert "status ok 0%" in page.text
    assert "No group has an estimate" in page.text
    assert all("nothing was estimated" in texts for texts in page.pictures)


def test_many_groups_make_a_small_page(path):
    x, y = np.random.default_rng(0).normal(size=(2, 200_000, 4))
    page = Page(pickle.loads(pickle.dumps(gr.lstsq(x[..., None], y))).report(path))
    assert "200,000" in page.text
    assert len(page.source) < 300_000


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
