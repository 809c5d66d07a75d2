"""Which groups and terms the page lists, and what it says of the others."""

from typing import NamedTuple

import numpy as np

from gpu_regress.report.extremes import ends, least
from gpu_regress.report.results import OK, Results
from gpu_regress.report.wording import counted

MOST_GROUPS = 5_000
MOST_ROWS = 15_000  # of one table: about 3 MB
_SELECTED = 500  # of more than MOST_GROUPS. A longer list would be no more complete
_MOST_RANKED_TERMS = 6


class Listed(NamedTuple):
    fits: np.ndarray
    terms: list[int]
    n_left_out: int
    note: str  # on what is left out; the page adds where it is


def _selection(results: Results, fits: np.ndarray) -> np.ndarray:
    """Some fits of each bad status, and then those that stand out, from each queue in turn."""
    codes, allowed = results.status_codes[fits], np.zeros(len(results), bool)
    allowed[fits] = True
    bad = [code for code in np.flatnonzero(np.bincount(codes)) if code != OK]
    troubled = [fits[codes == code][: _SELECTED // (2 * len(bad))] for code in bad]
    queues: list[list[int]] = []
    for coefficient in results.slope_coefficients[:_MOST_RANKED_TERMS]:
        own = results.comparable(coefficient)
        own = own[allowed[own]]
        queues += ends(results, coefficient, _SELECTED, own)
        if results.estimator.has_inference:
            queues.append(least(own, results.p_value[own, coefficient.term], _SELECTED))
    in_turn = [queue[rank] for rank in range(_SELECTED) for queue in queues if rank < len(queue)]
    ranked = np.concatenate([*troubled, np.array(in_turn, int), fits[:_SELECTED]])
    return np.sort(list(dict.fromkeys(ranked.tolist()))[:_SELECTED])


def choose(results: Results) -> Listed:
    every = results.series.last if results.per_window else np.arange(len(results))
    fits, notes = every, []
    if len(every) > MOST_GROUPS:
        fits, unit = _selection(results, every), results.listed_unit
        notes.append(
            f"A page lists every {unit} only up to {MOST_GROUPS:,}. Here are {len(fits):,}: some "
            "with each status other than ok, and those with the highest and lowest estimates"
            f"{' and the smallest p-values' * results.estimator.has_inference}. "
            f"The other {counted(len(every) - len(fits), unit)} are left out."
        )
    n_terms = len(results.model.terms)
    terms = list(dict.fromkeys([*results.slopes, *range(n_terms)]))[:n_terms]
    most = MOST_ROWS // len(fits)
    if len(terms) > most:
        notes.append(f"Only {most:,} of the {len(terms):,} terms are listed.")
    return Listed(fits, terms[:most], len(every) - len(fits), " ".join(notes))
