"""Type II tests: each formula term after all those that do not contain it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.formula.expression import Factor
from gpu_regress.kernels.term_tests import measure_terms

_BEFORE, _OWN, _AFTER = range(3)


class TermSums(NamedTuple):
    """Each has a row for each fit, and a column for each formula term."""

    df: Array
    norm: Array  # the root of the sum of squares
    robust_norm: Array  # sigma times the root of Wald's chi-squared


def _plans(
    terms: Sequence[tuple[Factor, ...]], term_of_column: Sequence[int], constant: int
) -> np.ndarray:
    sets, plans = [frozenset(term) for term in terms], []
    for own in sets:
        parts = [_OWN if other == own else _AFTER if other > own else _BEFORE for other in sets]
        part = np.array([*parts, _BEFORE])[list(term_of_column)]  # the intercept's term is -1
        # The shifts can stay only if the constant columns are fitted first.
        counts = [(part < _OWN).sum(), (part <= _OWN).sum(), part[:constant].any()]
        plans.append([*counts, *np.argsort(part, kind="stable")])
    return np.array(plans, np.int64)


def term_sums(
    terms: Sequence[tuple[Factor, ...]],
    term_of_column: Sequence[int],
    constant: int,
    factors: Array,
    meat: Array | None,
    backend: Backend,
) -> TermSums:
    xp, width = backend.xp, len(term_of_column)
    results = xp.empty((len(factors) * len(terms), 3))
    if len(results):
        plans = backend.to_device(_plans(terms, term_of_column, constant))
        meat = xp.empty((0, 1)) if meat is None else meat.reshape(len(meat), -1)
        arguments = (factors, width, constant, meat, plans, results)
        backend.launch(measure_terms, len(results), *arguments, work=len(results) * width**2)
    return TermSums(*results.T.reshape(3, len(factors), len(terms)))
