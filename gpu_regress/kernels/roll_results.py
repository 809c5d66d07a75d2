"""Where the kernels that roll windows find their rows and put their results."""

from typing import NamedTuple

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import LANES, FloatMatrix, Floats, IntMatrix, Ints, prefetch
from gpu_regress.kernels.packed import COUNTS
from gpu_regress.kernels.roll_rows import WINDOW, Runs
from gpu_regress.kernels.rows import ADDRESS, FIRST_ROW, ROW_COUNT, STRIDE, TILE
from gpu_regress.kernels.solve import example_solved


class Rolled(NamedTuple):
    """What a window keeps besides `Solved`, since its factor is not kept."""

    tallies: FloatMatrix  # the factor's counts
    length: Ints
    residual_norm: Floats
    explained: Floats
    fitted: Floats
    residual: Floats
    forecast: Floats  # left as it is where there is no window before
    couplings: FloatMatrix  # as `find_couplings` gives them, unless it has no rows


def fetch_results(runs: Runs, index: IntMatrix, lane: int, n: int, outputs: IntMatrix) -> None:
    """Prefetch where one lane will write in `n` turns: the streams are too many to follow."""
    row = min(runs.window_edges[index[WINDOW, lane]] + n, runs.place.shape[0] - 1)
    for at in range(outputs.shape[0]):
        first = outputs[at, ADDRESS] + runs.place[row] * outputs[at, STRIDE]
        for ahead in range(0, n * outputs[at, STRIDE], 64):
            prefetch(first + ahead)


def point_at_windows(runs: Runs, index: IntMatrix, until: int, cursor: IntMatrix) -> None:
    """Point at the rows from WINDOW to the window after `index[until]`, if its series has one."""
    for lane in range(LANES):
        end = min(index[until, lane] + 2, runs.series_end[cursor[TILE, lane]])
        cursor[FIRST_ROW, lane] = runs.window_edges[index[WINDOW, lane]]
        cursor[ROW_COUNT, lane] = runs.window_edges[end] - cursor[FIRST_ROW, lane]


def example_runs(problem: Problem) -> Example:
    """A run for each group. Its windows let go of a row at each step, and take in one or two."""
    longest = problem.sizes.get("longest_run", 3)
    first = np.cumsum([0, *np.minimum(1 + np.arange(N_GROUPS) % 3, longest)])
    windows, n_rows = np.arange(first[-1] + 1), 2 * first[-1] + 8
    rolled = {name: problem.positive(n_rows) for name in Rolled._fields}
    runs = {
        "window_edges": windows + np.minimum(windows, N_GROUPS // 2) + 8,
        "window_start": windows[:-1],
        "first_window": first,
        "series_end": np.full(N_GROUPS, first[-1]),
        "middles": problem.factors(),
        "place": np.arange(n_rows)[::-1],
        "centred": 1,
        "outputs": np.zeros((1, 2), np.int64),
        "noise": np.zeros((0, problem.terms + 1)),
        "tallies": problem.normal(n_rows, COUNTS),
        "couplings": problem.normal(n_rows, problem.terms**2),
    }
    return problem.rows() | example_solved(problem, n_rows) | rolled | runs
