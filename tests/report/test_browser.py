"""The report in the browsers that are installed, at a desk's width and at a phone's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpu_regress as gr
from tests.report.browsers import chromium, firefox

pytest.importorskip("jinja2")
pytest.importorskip("matplotlib")

MARKUP = "</script><img src=x onerror=\"document.title='run'\">"
TEXTS = "query => [...document.querySelectorAll(query)].map(each => each.textContent)"
CLICK = "query => document.querySelector(query).click()"
ENTER = """([query, text]) => {
    const control = document.querySelector(query);
    control.value = text;
    for (const kind of ['input', 'change']) control.dispatchEvent(new Event(kind));
}"""
# The tables in which some of the first cells of a row are not wholly in sight.
CUT_OFF = """([count, scrolled]) => [...document.querySelectorAll('.scroll')].filter(box => {
    box.scrollLeft = scrolled;
    const frame = box.getBoundingClientRect();
    return [...box.querySelectorAll('tr')].some(row => [...row.cells].slice(0, count).some(cell => {
        const { left, right, width } = cell.getBoundingClientRect();
        return width > 0 && (left < frame.left - 1 || right > frame.right + 1);
    }));
}).map(box => box.ariaLabel)"""


@pytest.fixture(scope="module")
def pages(gapminder, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("pages"), np.random.default_rng(0)
    names = [MARKUP, "Côte d'Ivoire", "a very long name " * 9, "x" * 90, "9", "10"]
    odd = pd.DataFrame({"g": names * 30, MARKUP: random.normal(size=180) * 1e-9})
    odd["arm"] = random.choice(["1", "2", MARKUP], 180)
    odd["y"] = np.where(odd.g == "9", np.nan, random.random(180) < 0.5)
    odd.loc[odd.g == "10", "arm"] = odd.arm.replace("1", "2")
    logistic = gr.glm(f"y ~ `{MARKUP}` + arm", odd, by="g", family="binomial")
    fits = {
        "countries": (gr.ols("gdpPercap ~ year", gapminder, by="country"), {"test": "year = 9"}),
        "odd": (logistic, {"input_name": MARKUP, "anova": 2, "adjust": "bh"}),
        "many": (gr.lstsq(random.normal(size=(1100, 4, 1)), random.normal(size=(1100, 4))), {}),
    }
    return {
        name: pickle.loads(pickle.dumps(fit)).report(folder / f"{name}.html", **choices).as_uri()
        for name, (fit, choices) in fits.items()
    }


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture(params=[1280, 390])
def visit(browser, pages, request):
    def open_page(name):
        browser.open(pages[name], request.param)
        assert browser.evaluate("() => innerWidth") == request.param
        return Reader(browser)

    return open_page


class Reader:
    """Of the table of all groups."""

    def __init__(self, browser):
        self.evaluate = browser.evaluate

    def texts(self, query):
        return self.evaluate(TEXTS, f"#groups {query}")

    def names(self):
        return self.texts("tbody bdi")

    def click(self, query):
        self.evaluate(CLICK, f"#groups {query}")

    def enter(self, query, text):
        self.evaluate(ENTER, [f"#groups {query}", text])


def test_a_reader_finds_a_country_and_all_that_fell(visit, gapminder):
    slopes = {
        name: stats.linregress(rows.year, rows.gdpPercap).slope
        for name, rows in gapminder.groupby("country")
    }
    reader = visit("countries")
    reader.enter("input", "portu")
    estimate, interval, *_ = reader.texts("td")
    low, high = map(float, interval.split(" to "))
    assert reader.names() == ["Portugal"] and low < float(estimate) < high
    assert float(estimate) == pytest.approx(slopes["Portugal"], 1e-5)
    reader.enter("input", "")
    reader.enter("[name=result]", "estimate below 0")
    fell = sorted((name for name in slopes if slopes[name] < 0), key=slopes.get)
    for expected in (fell, fell[::-1]):
        reader.click("[data-column=estimate] button")
        assert reader.names() == expected
    assert reader.texts("output") == ["18 of 284 rows"]


def test_statuses_filter_and_users_text_stays_text(visit):
    reader = visit("odd")
    reader.enter("[name=status]", "not ok")
    assert set(reader.names()) == {"9", "10"}
    reader.enter("[name=status]", "any status")
    for _ in range(2):
        reader.click("[data-column=estimate] button")
        assert reader.texts("tr:last-child td")[0] == "-"
    reader.enter("input", "cote")
    assert set(reader.names()) == {"Côte d'Ivoire"}
    assert f"arm[T.{MARKUP}]" in reader.texts("option")
    assert reader.evaluate("() => document.title") != "run"
    assert reader.evaluate(TEXTS, "img:not([src^='data:'])") == []


def test_a_long_list_is_shown_in_part_until_asked(browser, pages):
    browser.open(pages["many"], 1280)
    reader = Reader(browser)
    assert reader.texts("output") == ["1,100 of 1,100 rows; the first 1,000 are shown"]
    reader.click(".controls button")
    assert len(reader.names()) == 1100


@pytest.mark.parametrize("name", ["countries", "odd"])
def test_name_estimate_and_interval_are_in_sight_together(visit, name):
    evaluate = visit(name).evaluate
    assert evaluate("() => document.documentElement.scrollWidth <= innerWidth")
    assert evaluate(CUT_OFF, [3, 0]) == []
    assert evaluate(CUT_OFF, [1, 10_000]) == []
    assert evaluate("() => [...document.images].every(image => image.naturalWidth > 0)")
