"""Each example of each registered model, and every table that its fit can give."""

from dataclasses import dataclass
from functools import cache

import pandas as pd
import pytest

import gpu_regress as gr
from gpu_regress.models.registry import MODELS

from .examples import EXAMPLES, Example
from .sample import table

SMALL = table([37, 64, 150])
# One group is longer than a tile, and there is enough work to share among threads.
LARGE = table([5000, *[30, 70, 200] * 40])
NEW = SMALL[SMALL.t % 2 == 0].assign(x=lambda rows: rows.x + 0.1)

# How to ask for each thing that an estimator may list in its `methods`.
QUESTIONS = {
    "adjust": lambda fit, _: fit.coefficients(adjust="bh"),
    "anova": lambda fit, _: fit.anova(),
    "diagnostics": lambda fit, rows: fit.diagnostics(rows),
    "fama_macbeth": lambda fit, _: fit.fama_macbeth(),
    "lack_of_fit": lambda fit, rows: fit.lack_of_fit(data=rows),
    "means": lambda fit, rows: fit.means("c", data=rows),
    "moderated": lambda fit, _: fit.moderated().coefficients(),
    "optimum": lambda fit, _: fit.optimum(),
    "predict": lambda fit, rows: fit.predict(rows),
    "r_squared": lambda fit, _: _by_key(fit, fit.r_squared),
    "score": lambda fit, _: fit.score(NEW),
    "shrink": lambda fit, _: fit.shrink(),
    "test": lambda fit, _: fit.test("z = 0.1"),
    "vcov": lambda fit, _: _by_key(fit, fit.vcov),
}


def _by_key(fit, array):
    values = pd.DataFrame(array.reshape(len(array), -1))
    return pd.concat([fit.keys.to_frame(index=False), values], axis=1)


@dataclass(frozen=True, eq=False)
class Case:
    model: str
    example: Example

    @property
    def formula(self):
        return f"{self.example.response} ~ {self.example.terms}"

    @property
    def methods(self):
        return MODELS[self.model].methods

    @property
    def fits_windows(self):
        return MODELS[self.model].per_window

    def fit(self, data, formula=None, **more):
        options = {"by": "g", "backend": "cpu", **self.example.options, **more}
        return getattr(gr, self.model)(formula or self.formula, data, **options)

    def tables(self, fit, rows=None):
        """By name. `rows` are for a fit that does not have its input."""
        asked = set(self.methods)
        if "**2" not in self.example.terms:
            asked.discard("optimum")
        if "c" not in self.example.terms.split():
            asked.discard("means")
        estimator = fit._model.spec.estimator
        if len(fit._fitted.keys) < 3:  # too few to pool
            asked -= {"moderated", "shrink"}
        if estimator.covariance.is_robust:
            asked.discard("moderated")
        rows = None if self.fits_windows else rows
        found = {"coefficients": fit.coefficients(), "metrics": fit.metrics()}
        if estimator.tests_terms:
            found["anova, type 2"] = fit.anova(type=2)
        return found | {name: QUESTIONS[name](fit, rows) for name in sorted(asked)}

    @cache  # noqa: B019 (cases live as long as the tests)
    def expected(self, large=False):
        """The tables of the plainest run: in memory, on one thread of the CPU."""
        return self.tables(self.fit(LARGE if large else SMALL, threads=1))


CASES = {
    f"{model}-{label}": Case(model, example)
    for model in MODELS
    for label, example in EXAMPLES.get(model, {}).items()
}
each_example = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
_FIRSTS = {case.model: case for case in reversed(CASES.values())}
each_model = pytest.mark.parametrize("case", _FIRSTS.values(), ids=_FIRSTS)


def assert_same(found, expected, rtol=1e-8):
    """Two sets of tables. An `rtol` of 0 asks for the same bits."""
    assert found.keys() == expected.keys()
    for name in expected:
        pair = (each[name].reset_index(drop=True) for each in (found, expected))
        tolerance = {"rtol": rtol, "atol": 1e-10} if rtol else {"check_exact": True}
        pd.testing.assert_frame_equal(*pair, obj=name, check_dtype=False, **tolerance)
