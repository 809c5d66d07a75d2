"""Short groups take their steps in one kernel. That must change nothing but the time."""

import numpy as np
import pytest

import gpu_regress as gr
from gpu_regress.models.glm.newton import Newton
from tests.helpers import close, same_table
from tests.models.test_glm import CASES, outcomes


@pytest.fixture
def both_ways(monkeypatch):
    """The fit with head starts and without, and how many groups began in the driver at first."""
    start = Newton.start

    def run(*arguments, **options):
        begun = []
        with monkeypatch.context() as patch:
            patch.setattr(
                Newton,
                "start",
                lambda state, fits: (begun.append(int(fits.sum())), start(state, fits)),
            )
            hurried = gr.glm(*arguments, **options)
        with monkeypatch.context() as patch:
            patch.setattr(Newton, "_hurry", lambda state, fits, *_: fits & False)
            driven = gr.glm(*arguments, **options)
        same_table(hurried.coefficients(), driven.coefficients(), rtol=1e-6)
        same_table(hurried.metrics(), driven.metrics(), rtol=1e-7)
        return hurried, driven, sum(begun)

    return run


@pytest.mark.parametrize("cov", ["classical", "HC3"])
@pytest.mark.parametrize("case", CASES)
def test_ordinary_groups_never_need_the_driver(both_ways, backend, case, cov):
    options, response = CASES[case][:2]
    data = outcomes((150, 250, 200)).query("g != 1 or c != 'c'")
    formula = f"{response} ~ I(x + 1e6) + z + c"
    hurried, driven, n_begun = both_ways(formula, data, by="g", cov=cov, backend=backend, **options)
    assert n_begun == 0
    close(hurried.estimate, driven.estimate, rtol=1e-7)
    same_table(hurried.diagnostics(), driven.diagnostics(), rtol=1e-6)


def test_each_group_has_the_same_theta(both_ways):
    both_ways("visits ~ x + z", outcomes((20, 40, 1500) * 4), by="g", family="negative_binomial")


@pytest.mark.parametrize("scale", [1e-170, 1e-120, 1e170])
def test_a_term_too_far_from_1_for_its_squares_is_left_to_the_driver(both_ways, scale):
    data = outcomes()
    fit, _, n_begun = both_ways(
        "count ~ x + z", data.assign(z=data.z * scale), by="g", family="poisson"
    )
    assert n_begun == 3
    close(
        fit.estimate * [1, 1, scale],
        gr.glm("count ~ x + z", data, by="g", family="poisson").estimate,
    )


def test_a_term_that_is_only_rounding_is_dropped_from_every_step(both_ways):
    data = outcomes()
    data["z"] = np.where(data["count"] > 0, 0.1 + 0.2, 0.3)
    data.loc[::3, "z"] = 0.6 - data.z[::3] + 1e-16
    fit, _, n_begun = both_ways("count ~ x + z", data, by="g", family="poisson")
    assert set(fit.status) == {"rank_deficient"} and n_begun >= 3
    close(fit.estimate[:, :2], gr.glm("count ~ x", data, by="g", family="poisson").estimate)
