"""Models whose responses cannot share a pass fit them in long form, many at a time."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.data.design import Design
from tests.helpers import panel, refused, same_table, with_holes

MODELS = {
    "poisson": partial(gr.glm, family="poisson", offset="z", weights="w", cluster="firm"),
    "gamma": partial(gr.glm, family="gamma", link="log", cov="HAC", lags=2, order="firm"),
    "absorb": partial(gr.ols, absorb=["firm", "d"], cluster="firm"),
    "window": partial(gr.rolling, window=12),
    "span": partial(gr.rolling, span=3, order="firm"),
}


def with_responses(count):
    data, rng = with_holes(panel([30, 8, 45]), ["x"]), np.random.default_rng(0)
    responses = {f"r{at}": 1.0 + rng.poisson(3, len(data)) for at in range(count)}
    return data.join(pd.DataFrame(responses, data.index)), list(responses)


@pytest.mark.parametrize("memory", [None, 400_000], ids=["together", "a few at a time"])
@pytest.mark.parametrize("model", MODELS)
def test_each_equals_its_own_fit(backend, model, memory):
    data, names = with_responses(7)
    data["r1"], data["r2"] = data.r1.astype(np.float32), data.r2.astype(int)
    data["r3"], data["r4"] = data.r3.mask(data.c == "a"), data.r4.mask(data.g == 1, np.inf)
    fit = partial(MODELS[model], data=data, by="g", backend=backend)
    joint = fit("~ c + x", responses=names, memory=memory)
    alone = [fit(f"{name} ~ c + x") for name in names]
    for method in ("coefficients", "metrics", *["predict"] * (model not in ("window", "span"))):
        table = getattr(joint, method)()
        for name, own in zip(names, alone, strict=True):
            part = table[table.response == name].drop(columns="response")
            same_table(part, getattr(own, method)())


@pytest.mark.parametrize("model", MODELS)
def test_more_of_them_take_hardly_more_passes(model, monkeypatch):
    passes, launch = [], Design.launch
    monkeypatch.setattr(Design, "launch", lambda *a, **k: passes.append(1) or launch(*a, **k))

    def count(n_responses):
        data, names = with_responses(n_responses)
        passes.clear()
        MODELS[model]("~ x", data, by="g", responses=names, backend="cpu")
        return len(passes)

    assert count(200) <= 3 * count(2)


def test_the_response_that_is_out_of_range_is_named():
    data, names = with_responses(50)
    data.loc[5, "r37"] = -2
    with refused("response 'r37' must be 0 or more, but it is -2 in row"):
        gr.glm("~ x", data, responses=names, family="poisson")
