"""A transform needs only its entry in `TRANSFORMS`, whatever the size of its state."""

import numpy as np

import gpu_regress as gr
from gpu_regress.formula.transforms import TRANSFORMS

ROWS = {"x": np.array([1.0, 2, 4, 9, 11]), "y": np.array([1.0, 3, 2, 7, 6])}


class Grade:
    """A mean of 100 and a standard deviation of 1."""

    state_size = 3

    def learn(self, sample):
        return sample.mean, sample.deviation, 100.0

    def apply(self, x, state):
        return (x - state[0]) / state[1] + state[2]

    def carry(self, error, state):
        return error / state[1]


def test_a_longer_state_is_used_whole_and_spoils_no_saved_model(tmp_path, monkeypatch):
    gr.ols("y ~ scale(x)", ROWS).save(tmp_path)
    monkeypatch.setitem(TRANSFORMS, "grade", Grade())
    graded = (ROWS["x"] - ROWS["x"].mean()) / ROWS["x"].std(ddof=1) + 100
    fit = gr.ols("y ~ grade(x)", ROWS)
    np.testing.assert_allclose(fit.estimate[0], np.polyfit(graded, ROWS["y"], 1)[::-1])
    np.testing.assert_allclose(gr.load(tmp_path).predict(ROWS).fitted, fit.predict().fitted)
