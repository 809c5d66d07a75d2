import io
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

import gpu_regress as gr
from tests.report.drawn import labelled, points, words

pytestmark = [pytest.mark.usefixtures("pyplot"), pytest.mark.filterwarnings("error")]
KINDS = ["distribution", "caterpillar", "volcano"]


def many(n_groups):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, n_groups, 8))
    return gr.lstsq(x[..., None], x * random.normal(size=(n_groups, 1)) + noise, intercept=True)


def names(figure):
    return [text.get_text() for text in figure.axes[0].get_yticklabels()]


def test_the_histogram_counts_every_group(countries, gapminder):
    slopes = [stats.linregress(g.year, g.lifeExp).slope for _, g in gapminder.groupby("country")]
    figure = countries.plot("distribution")
    counts, edges, _ = figure.axes[0].patches[0].get_data()
    edges[[0, -1]] += [-1e-9, 1e-9]
    assert counts.tolist() == np.histogram(slopes, edges)[0].tolist()
    assert counts.sum() == 142
    assert labelled(figure, f"median {np.median(slopes):.4g}")


def test_a_few_groups_are_named_and_have_their_intervals(shops):
    lines = {name: stats.linregress(g.x, g.y) for name, g in shops.groupby("shop")}
    figure = gr.ols("y ~ x", shops, by="shop").plot("caterpillar", "x", level=0.9)
    assert names(figure) == sorted(lines, key=lambda name: lines[name].slope)
    for name, ends in zip(
        names(figure), labelled(figure, "90% interval").get_segments(), strict=True
    ):
        assert ends[:, 0] == pytest.approx(stats.t.interval(0.9, 18, *lines[name][::4]))


@pytest.mark.parametrize("n_groups", [19, 30])
def test_names_never_overlap(n_groups, pyplot):
    figure = many(n_groups).plot()
    figure.canvas.draw()
    boxes = [text.get_window_extent() for text in figure.axes[0].get_yticklabels()]
    assert len(boxes) == n_groups
    assert all(below.y1 < above.y0 for below, above in pairwise(boxes))
    low = pyplot.subplots(figsize=(6, 2))[1]
    assert names(many(n_groups).plot(ax=low))[-1] == "100%"


def test_the_volcano_has_estimates_against_p_values(shops):
    lines = [stats.linregress(g.x, g.y) for _, g in shops.groupby("shop")]
    x, y = points(gr.ols("y ~ x", shops, by="shop").plot("volcano"))
    assert x == pytest.approx([line.slope for line in lines])
    assert 10**-y == pytest.approx([line.pvalue for line in lines])


@pytest.mark.parametrize("kind", KINDS)
def test_the_marks_do_not_grow_with_the_groups(kind):
    written = io.StringIO()
    figure = many(60_000).plot(kind)
    figure.savefig(written, format="svg")
    assert len(written.getvalue()) < 200_000
    assert "60,000 groups" in words(figure)


@pytest.mark.parametrize("kind", KINDS)
def test_a_wild_estimate_is_counted_rather_than_drawn(kind):
    x = np.random.default_rng(0).normal(size=(2, 500, 30))
    x[1, 0] += 1e9 * x[0, 0]
    figure = gr.lstsq(x[0, ..., None], x[1]).plot(kind)
    assert figure.axes[0].get_xlim()[1] < 5
    assert "off the axis" in words(figure)


@pytest.mark.parametrize("kind", KINDS)
def test_bad_groups_are_marked_or_said_to_be_left_out(kind, troubled, shops):
    figure = troubled.plot(kind, "x")
    assert labelled(figure, "status not ok")
    assert " of 7 groups" in words(figure)
    assert "0 of 3 groups" in words(gr.ols("y ~ x", shops, by="shop", min_obs=99).plot(kind))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_identical_groups_of_any_size_can_be_drawn(kind, scale):
    x, y = np.tile([[1.0], [2], [3], [4]], (400, 1, 1)), np.tile([1.0, 3, 2, 4], (400, 1))
    figure = gr.lstsq(x, y * scale, intercept=True).plot(kind)
    figure.canvas.draw()
    low, high = figure.axes[0].get_xlim()
    assert low <= 0.8 * scale <= high


def test_responses_are_not_mixed(shops):
    fit = gr.ols("y + v ~ x", shops, by="shop")
    assert points(fit.plot("caterpillar", response="v"))[0].max() < 0
    assert points(fit.plot("caterpillar"))[0].min() > 0
    assert "y: x" in words(fit.plot())


def test_keys_stay_text_and_stay_clear_of_the_edge(shops):
    keys = {"a": r"$5 \frac{ or $10", "b": "東京都千代田区" * 9, "c": "\x1b[31m\U000f0000"}
    figure = gr.ols("y ~ x", shops.replace({"shop": keys}), by="shop").plot()
    figure.canvas.draw()  # a formula would not parse, and a missing glyph would warn
    assert {keys["a"], r"\x1b[31m\U000f0000"} < set(names(figure))
    ax = figure.axes[0]
    assert all(text.get_window_extent().x0 >= 0 for text in ax.get_yticklabels())
    assert ax.get_position().width > 0.5


def test_it_draws_on_the_axes_given(countries, pyplot):
    figure, (left, right) = pyplot.subplots(1, 2)
    assert countries.plot(ax=right) is figure
    assert right.has_data()
    assert not left.has_data()
    assert len(pyplot.get_fignums()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "caterpiller"}, "Did you mean 'caterpillar'"),
        ({"kind": "year"}, "term='year'"),
        ({"kind": ["qq"]}, "`kind`"),
        ({"term": "yaer"}, "Did you mean 'year'"),
        ({"response": "pop"}, "no response 'pop'"),
        ({"level": 95}, "between 0 and 1"),
        ({"kind": "volcano", "key": "Chad"}, "`key` does not apply"),
        ({"kind": "qq"}, "needs a `key`"),
        ({"key": "Chadd"}, "Did you mean 'Chad'"),
        ({"key": "Chad", "x": "pop"}, "'pop'"),
        ({"kind": "contour", "key": "Chad"}, "quadratic surface"),
        ({"kind": "rolling"}, "not offered for ols models. They have: dist"),
        ({"ax": []}, "`ax`"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_figure(arguments, message, countries, pyplot):
    with pytest.raises(gr.RegressError, match=message):
        countries.plot(**arguments)
    assert not pyplot.get_fignums()
