"""The statuses that a fit can have, in order of precedence."""

from typing import NamedTuple

import numpy as np

from gpu_regress.kernels import solve

PARTLY_SEPARATED = 2 * solve.NEEDS_REFINEMENT  # no kernel sets it, and saved flags keep their bits
NOT_IDENTIFIED, WEAK_INSTRUMENTS = 2 * PARTLY_SEPARATED, 4 * PARTLY_SEPARATED
ZERO_SCALE = 8 * PARTLY_SEPARATED


class Status(NamedTuple):
    flag: int
    meaning: str
    advice: str


STATUSES = {
    "non_finite": Status(
        solve.NON_FINITE,
        "An infinite value, such as log(0). Nothing is estimated.",
        "Find the value and correct it, or make it missing so that its row is dropped.",
    ),
    "too_few_rows": Status(
        solve.TOO_FEW_ROWS,
        "No usable row, or fewer than min_obs. Nothing is estimated.",
        "Lower min_obs, or look at n_dropped: missing values and zero weights drop rows.",
    ),
    "separated": Status(
        solve.SEPARATED,
        "The terms predict some responses perfectly, so no finite estimates exist.",
        "Remove or merge the terms that do so, or pool the group with others.",
    ),
    "not_converged": Status(
        solve.NOT_CONVERGED,
        "The iterations did not reach a solution. Nothing is estimated.",
        "Look for outliers and nearly collinear terms, or try another link or penalty.",
    ),
    "not_identified": Status(
        NOT_IDENTIFIED,
        "Fewer usable instruments than endogenous terms. Nothing is estimated.",
        "Add instruments that vary here apart from the other terms, and that move these terms.",
    ),
    "partly_separated": Status(
        PARTLY_SEPARATED,
        "The terms predict some rows perfectly. This is the fit of the other rows.",
        "The missing terms have no finite estimate. Merge such levels with others to get one.",
    ),
    "saturated": Status(
        solve.SATURATED,
        "No degrees of freedom for the (robust) errors: estimates, but no inference.",
        "Use fewer terms or set min_obs. Robust errors need two clusters, or no leverage of 1.",
    ),
    "zero_scale": Status(
        ZERO_SCALE,
        "Half of the rows or more lie exactly on the fit: estimates, but no inference.",
        "Look for a response with few distinct values, or for a group with few rows to a term.",
    ),
    "baseline_absent": Status(
        solve.BASELINE_ABSENT,
        "A category's first level is absent, so its terms compare with another level.",
        "Choose a baseline that every group has, with C(x, contr.treatment(...)).",
    ),
    "weak_instruments": Status(
        WEAK_INSTRUMENTS,
        "The first-stage F is below 10, or there are too few rows or clusters to find it.",
        "Estimates may be biased and intervals too short. Use stronger or fewer instruments.",
    ),
    "rank_deficient": Status(
        solve.RANK_DEFICIENT,
        "A term is constant or collinear here, and was dropped.",
        "The remaining terms also carry the dropped term's effect; compare them with care.",
    ),
    "exact_fit": Status(
        solve.EXACT_FIT,
        "The residuals are rounding noise: estimates, but no tests.",
        "Check whether the response is constant or was computed from the terms.",
    ),
    "ok": Status(0, "Everything is estimated.", ""),
}
STATUS_NAMES = list(STATUSES)
FAILED = solve.NON_FINITE | solve.TOO_FEW_ROWS | solve.SEPARATED | solve.NOT_CONVERGED
FAILED |= NOT_IDENTIFIED


def status_codes(flags: np.ndarray) -> np.ndarray:
    """Each fit's place in `STATUS_NAMES`."""
    every = np.arange(2 * max(status.flag for status in STATUSES.values()))
    applies = [(every & status.flag) == status.flag for status in STATUSES.values()]
    return np.argmax(applies, axis=0).astype(np.uint8)[flags]
