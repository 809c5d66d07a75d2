"""Which fits deserve a closer look."""

from typing import NamedTuple

import numpy as np

from gpu_regress.models.status import STATUS_NAMES
from gpu_regress.report.results import Coefficient, Results

_MOST_EXTREME = 4
_MOST_WORST = 4
_FEW = _MOST_EXTREME + _MOST_WORST


class Pick(NamedTuple):
    fit: int
    reason: str
    term: int | None = None  # the term whose estimate stands out


def _ordinal(rank: int) -> str:
    """The start of "lowest", "2nd lowest" and so on."""
    return {1: "", 2: "2nd ", 3: "3rd "}.get(rank, f"{rank}th ")


def least(fits: np.ndarray, values: np.ndarray, count: int) -> list[int]:
    first = np.argpartition(values, count)[:count] if count < len(fits) else np.arange(len(fits))
    return fits[first[np.argsort(values[first], kind="stable")]].tolist()


def ends(
    results: Results, coefficient: Coefficient, count: int, fits: np.ndarray
) -> tuple[list[int], list[int]]:
    """Those of the fits with the lowest estimates and with the highest, the most extreme first.

    Saturated fits, whose estimates are often wild, count only if there are no others.
    """
    tested = results.status_codes[fits] != STATUS_NAMES.index("saturated")
    fits = fits[tested] if tested.any() else fits
    values = results.estimate[fits, coefficient.term]
    return least(fits, values, count), least(fits, -values, count)


def _extreme(results: Results) -> list[Pick]:
    slopes, picks = results.slope_coefficients[:2], []
    for coefficient in slopes:
        depth = _MOST_EXTREME // (2 * len(slopes))
        lowest, highest = ends(results, coefficient, depth, results.comparable(coefficient))
        for word, fits in (("highest", highest), ("lowest", lowest)):
            for rank, fit in enumerate(fits, 1):
                reason = f"{_ordinal(rank)}{word} estimate of {coefficient.name}"
                picks.append(Pick(fit, reason, coefficient.term))
    return picks


def _worst(results: Results, count: int) -> list[Pick]:
    fits = np.flatnonzero(np.isfinite(results.goodness))
    return [
        Pick(fit, f"{_ordinal(rank)}lowest {results.estimator.goodness.label}")
        for rank, fit in enumerate(least(fits, results.goodness[fits], count), 1)
    ]


def _distinct(results: Results, picks: list[Pick], taken: list[Pick]) -> list[Pick]:
    """A group's windows or quantiles are drawn together, so it is shown only once."""

    def identify(fit: int) -> int:
        return int(results.series.code[fit] if results.per_window else results.variants_of(fit)[0])

    first = {identify(pick.fit): pick for pick in reversed([*taken, *picks])}
    return [pick for pick in picks if first[identify(pick.fit)] is pick]


def are_few(results: Results) -> bool:
    """Whether every group can be shown in full, and a summary across them would say little."""
    if results.per_window:
        return len(results.series.last) <= _FEW
    return len(results) // results.model.n_variants <= _FEW


def closer_looks(results: Results) -> dict[str, list[Pick]]:
    """The fits to show in full, under their headings. If there are few, all are shown."""
    if are_few(results) and results.per_window:
        return {"Over time": [Pick(fit, "the last window") for fit in results.series.last.tolist()]}
    if are_few(results):
        fits = range(results.middle_variant, len(results), results.model.n_variants)
        reason = "the others are in the table below" * (len(fits) < len(results))
        return {"The fit" + "s" * (len(fits) > 1): [Pick(fit, reason) for fit in fits]}
    unit, extreme = results.unit, _distinct(results, _extreme(results), [])
    worst = _distinct(results, _worst(results, _FEW), extreme)[:_MOST_WORST]
    sections = {f"The most extreme {unit}s": extreme, f"The worst-fitting {unit}s": worst}
    return {heading: picks for heading, picks in sections.items() if picks}
