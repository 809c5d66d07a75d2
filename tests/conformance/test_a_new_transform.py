"""A transform needs only its entry in `TRANSFORMS`, whatever the size of its state."""

from dataclasses import dataclass

import numpy as np

import gpu_regress as gr
from gpu_regress.formula.learning import Learnt, Transform
from gpu_regress.formula.transforms import TRANSFORMS

ROWS = {"x": np.array([1.0, 2, 4, 9, 11]), "y": np.array([1.0, 3, 2, 7, 6])}


@dataclass(frozen=True)
class Grade(Transform):
    """A mean of `level` and a standard deviation of 1."""

    level: float = 0.0

    state_size = 3

    def learn(self, sample):
        mean, deviation = sample.moments()
        return Learnt(np.stack([mean, deviation, 0 * mean + self.level], axis=1))

    def apply(self, x, state, backend):
        return (x - state.of_rows(0)) / state.of_rows(1) + state.of_rows(2)


def test_a_longer_state_is_used_whole_and_spoils_no_saved_model(tmp_path, monkeypatch):
    gr.ols("y ~ scale(x)", ROWS).save(tmp_path)
    monkeypatch.setitem(TRANSFORMS, "grade", Grade)
    graded = (ROWS["x"] - ROWS["x"].mean()) / ROWS["x"].std(ddof=1) + 100
    fit = gr.ols("y ~ grade(x, 100)", ROWS)
    np.testing.assert_allclose(fit.estimate[0], np.polyfit(graded, ROWS["y"], 1)[::-1])
    np.testing.assert_allclose(gr.load(tmp_path).predict(ROWS).fitted, fit.predict().fitted)
