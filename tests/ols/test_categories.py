"""Categories: their names, order and baselines, and the groups that lack a level."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpu_regress as gr
from tests.helpers import NAN, Textbook, close, panel, refused, same_table


def check_like_the_group_alone(formula, data, backend, status):
    """Group 0 has the numbers of a fit that never heard of its absent levels."""
    fit = gr.ols(formula, data, by="g", backend=backend)
    rows = data[data.g == 0].dropna()
    book = Textbook(formula, rows)
    for name in ("estimate", "std_error"):
        expected = pd.Series(getattr(book, name), book.terms).reindex(fit.terms)
        close(getattr(fit, name)[0], expected)
    close(fit.diagnostics().hat[rows.index], book.hat)
    close(fit.r_squared[0], book.metrics()["r_squared"])
    assert list(fit.status) == [status, "ok"]
    predicted = fit.predict(data[data.g == 1].assign(g=0))
    absent = ~data.c[predicted.index].isin(rows.c)
    assert list(predicted.status) == list(np.where(absent, "not_estimable", "ok"))


@pytest.mark.parametrize("terms", ["c + x", "c * x", "x + x:c", "c * d", "0 + d + c"])
@pytest.mark.parametrize(("absent", "status"), [("b", "rank_deficient"), ("a", "baseline_absent")])
def test_a_group_without_a_level(backend, terms, absent, status):
    data = panel([50, 50])
    data.loc[(data.g == 0) & (data.c == absent), "y"] = NAN  # present, but in no usable row
    check_like_the_group_alone(f"y ~ {terms}", data, backend, status)


@pytest.mark.parametrize("terms", ["0 + c + x", "x:c"])
def test_a_fully_coded_category_has_no_baseline_to_lose(backend, terms):
    data = panel([50, 50]).query("g == 1 or c != 'a'")
    check_like_the_group_alone(f"y ~ {terms}", data, backend, "rank_deficient")


@pytest.mark.parametrize(("level", "status"), [("a", "rank_deficient"), ("b", "baseline_absent")])
def test_a_group_with_one_level(backend, level, status):
    data = {"g": [0, 0, 0, 0, 1, 1], "c": [*"aabb", level, level], "y": [1, 3, 2, 4, 5, 7]}
    fit = gr.ols("y ~ c", data, by="g", backend=backend)
    assert (fit.terms, fit.status[1]) == (["Intercept", "c[T.b]"], status)
    close(fit.estimate, [[2, 1], [6, NAN]])


def test_a_chosen_baseline_that_is_absent_gives_way_to_the_first_level(backend):
    data = panel([50, 50]).query("g == 1 or c != 'b'")
    fit = gr.ols("y ~ C(c, contr.treatment('b'))", data, by="g", backend=backend)
    means = data.groupby(["g", "c"]).y.mean()
    first, second = means[0], means[1]
    expected = [[first.a, NAN, first.c - first.a], [second.b, *(second[["a", "c"]] - second.b)]]
    close(fit.estimate, expected)
    assert list(fit.status) == ["baseline_absent", "ok"]


def event_study(groups=1):
    data = panel([60] * groups).assign(unit=lambda d: d.t // 5, year=lambda d: 2003 + d.t % 5)
    return data.assign(treated=data.unit % 2, count=data.f + data.t % 4)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (gr.ols, "y ~ {}", {"absorb": ["unit", "year"]}),
        (gr.ols, "y ~ {} + x", {"absorb": "unit", "cov": "HC1"}),
        (gr.ols, "y ~ C(unit) + {}", {}),
        (gr.glm, "count ~ C(unit) + {}", {"family": "poisson"}),
        (gr.rolling, "y ~ C(unit) + {}", {"window": 60}),
    ],
)
def test_a_named_baseline_is_the_collinear_level_that_goes(backend, model, formula, options):
    data, term = event_study(), "treated:C(year, contr.treatment(2005))"
    dummies = {f"in{year}": data.treated * (data.year == year) for year in (2003, 2004, 2006, 2007)}
    data, options = data.assign(**dummies), {"backend": backend, **options}
    fit = model(formula.format(term), data, **options)
    expected = model(formula.format(" + ".join(dummies)), data, **options)
    for name in ("estimate", "std_error"):
        found = pd.Series(getattr(fit, name)[-1], fit.terms)
        wanted = pd.Series(getattr(expected, name)[-1], expected.terms)
        close(found[[f"{term}[{dummy[2:]}]" for dummy in dummies]], wanted[list(dummies)])
        close(found[f"{term}[2005]"], NAN)


@pytest.mark.parametrize("terms", ["x:{}", "0 + {}", "0 + x + {}", "d + d:x:{}"])
def test_a_named_baseline_stays_where_nothing_is_collinear(backend, terms):
    data, named = panel([60]), "C(c, contr.treatment('b'))"
    fit, plain = (gr.ols(f"y ~ {terms.format(c)}", data, backend=backend) for c in (named, "c"))
    found = pd.Series(fit.estimate[0], [term.replace(named, "c") for term in fit.terms])
    close(found[plain.terms], plain.estimate[0])
    assert fit.status[0] == "ok"


def test_a_stand_in_for_a_collinear_named_baseline_is_flagged(backend):
    data = event_study(4).query("not (g == 0 and treated == 1 and year == 2005)")
    data = data.query("not (g == 1 and year == 2004)")
    formula = "y ~ x + treated:C(year, contr.treatment(2005))"
    fit = gr.ols(formula, data, by="g", absorb="unit", backend=backend)
    assert list(fit.status) == ["baseline_absent", *["rank_deficient"] * 3]
    close(fit.fama_macbeth().n_groups, [4, 3, 2, 3, 3, 0])


def test_a_float32_level_can_be_named():
    data = {"dose": np.float32([0, 0.1, 0.2] * 2), "y": [1, 2, 4, 1, 2, 4]}
    close(gr.ols("y ~ C(dose, contr.treatment(0.1))", data).estimate, [[2, -1, 2]])


def test_an_empty_cell_drops_one_interaction(backend):
    data = panel([60]).query("c != 'a' or d != 'p'")
    fit = gr.ols("y ~ c * d", data, backend=backend)
    close(fit.estimate[0], Textbook("y ~ c * d", data).estimate)
    table = fit.predict({"c": ["a", "a"], "d": ["p", "q"]})
    assert list(table.status) == ["not_estimable", "ok"]


def test_a_missing_level_drops_its_row_even_if_the_category_has_no_term(backend):
    data = panel([30]).assign(c=lambda data: np.where(data.t < 4, None, "only"))
    fit = gr.ols("y ~ x + c", data, backend=backend)
    same_table(fit.coefficients(), gr.ols("y ~ x", data.dropna(), backend=backend).coefficients())


@pytest.mark.parametrize(
    ("term", "levels", "listed"),
    [
        ("c", ["b", "é", "B", "a"], ["a", "b", "é"]),
        ("c", ["10", "9", "", "1"], ["1", "10", "9"]),
        ("c", pd.Categorical(list("lhm"), list("xlmh")), ["m", "h"]),
        ("c", pd.Categorical([3, 1, 2], [3, 2, 1]), ["2", "1"]),
        ("c", pa.array(list("cab")).dictionary_encode(), ["b", "c"]),
        ("C(c)", [10, 4, 6], ["6", "10"]),
        ("C(c)", pd.array([10, None, 6], "Int64"), ["10"]),
        ("C(c)", [2.0, NAN, 0.5], ["2.0"]),
        ("C(c)", [True, False], ["True"]),
        ("C(c)", np.array(["2024-02-01", "2024-01-01"], "datetime64[D]"), ["2024-02-01"]),
        ("C(c > 1)", [1, 2], ["True"]),
        ("C(c % 2)", [1, 2], ["1"]),
        ("C(c, contr.treatment(6))", [10, 4, 6], ["4", "10"]),
    ],
)
def test_the_order_and_spelling_of_levels(term, levels, listed):
    fit = gr.ols(f"y ~ {term}", {"c": levels, "y": np.arange(len(levels))})
    assert fit.terms == ["Intercept", *(f"{term}[T.{level}]" for level in listed)]


def test_polars_enums_keep_their_order_and_categoricals_are_sorted():
    pl = pytest.importorskip("polars")
    data = pl.DataFrame({"c": list("lhmm"), "y": [1.0, 2, 3, 4]})
    for kind, listed in ((pl.Enum(list("xlmh")), "mh"), (pl.Categorical, "lm"), (pl.String, "lm")):
        assert gr.ols("y ~ c", data.cast({"c": kind})).terms[1:] == [f"c[T.{c}]" for c in listed]


def test_mistakes():
    with refused("no level 'z'.*'a', 'b', 'c'"):
        gr.ols("y ~ C(c, contr.treatment('z'))", panel())
    with refused("5,000 levels.*`absorb`"):
        gr.ols("y ~ C(t)", panel([5000]))
    with refused("limit.*`absorb`"):
        gr.ols("y ~ C(t) * C(x)", panel([400]))
