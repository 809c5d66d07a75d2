import pytest

import gpu_regress as gr
from gpu_regress.errors import unknown


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Firm", "firm"),
        ("frim", "firm"),
        ("stor", "store"),
        ("pricce", "price"),
        ("lifeexp", "life_exp"),
        ("unit.prise", "unit price"),
    ],
)
def test_a_slip_of_the_keys_gets_a_hint(written, meant):
    assert f"Did you mean {meant!r}?" in str(unknown("column", written, [meant, "other"]))


@pytest.mark.parametrize(
    ("written", "alike"),
    [
        ("negative_binomial", "binomial"),
        ("quasipoisson", "poisson"),
        ("inverse_gaussian", "gaussian"),
        ("HC4", "HC3"),
        ("1/conc**2", "conc"),
        ("-conc", "conc"),
        ("lprice", "price"),
        ("log_price", "price"),
        ("sales_2023", "sales_2024"),
        ("price2", "price"),
        ("temp_min", "temp_max"),
        ("dose_a", "dose_b"),
        ("female", "male"),
    ],
)
def test_another_name_gets_none(written, alike):
    for one, other in ((written, alike), (alike, written)):
        assert "Did you mean" not in str(unknown("column", one, [other]))


def test_an_expression_is_no_column():
    with pytest.raises(gr.RegressError, match=r"There are: 'conc', 'y'.*not an expression"):
        gr.ols("y ~ conc", {"conc": [1, 2], "y": [1, 3]}, weights="1/conc**2")


@pytest.mark.parametrize("name", ["a^b", "a#b", "a + b", "a:b", "a,b"])
def test_columns_joined_as_in_other_programs(name):
    data = {"y": [1.0, 2.0], "a": [0, 1], "b": [0, 1]}
    with pytest.raises(gr.RegressError, match=r"give a list.*`absorb` takes 'a:b'"):
        gr.ols("y ~ 1", data, cluster=name)
