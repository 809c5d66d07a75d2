"""Which fits deserve a closer look."""

from typing import NamedTuple

import numpy as np

from gpu_regress.models.status import STATUS_NAMES
from gpu_regress.report.content import Grid, key_heading, shown
from gpu_regress.report.key_lookup import last_of_each_series
from gpu_regress.report.results import OK, Coefficient, Results

_MOST_EXTREME = 4
_MOST_WORST = 4
_LISTED = 3


class Pick(NamedTuple):
    fit: int
    reason: str
    term: int | None = None  # the term whose estimate stands out


def _ordinal(rank: int) -> str:
    """The start of "lowest", "2nd lowest" and so on."""
    return {1: "", 2: "2nd ", 3: "3rd "}.get(rank, f"{rank}th ")


def _least(fits: np.ndarray, values: np.ndarray, count: int) -> list[int]:
    first = np.argpartition(values, count)[:count] if count < len(fits) else np.arange(len(fits))
    return fits[first[np.argsort(values[first], kind="stable")]].tolist()


def _sound(results: Results, fits: np.ndarray) -> np.ndarray:
    """Leave out saturated fits, whose estimates are often wild, unless there are no others."""
    tested = results.status_codes[fits] != STATUS_NAMES.index("saturated")
    return fits[tested] if tested.any() else fits


def _ends(results: Results, coefficient: Coefficient, count: int) -> tuple[list[int], list[int]]:
    """The fits with the lowest estimates and those with the highest, the most extreme first."""
    fits = _sound(results, results.comparable(coefficient))
    values = results.estimate[fits, coefficient.term]
    return _least(fits, values, count), _least(fits, -values, count)


def ends_table(results: Results, coefficient: Coefficient) -> Grid:
    lowest, highest = _ends(results, coefficient, _LISTED)
    columns = {"estimate": results.estimate[:, coefficient.term]}
    if results.estimator.has_inference:
        columns["std_error"] = results.std_error[:, coefficient.term]
        columns["p_value"] = results.p_value[:, coefficient.term]
    columns["n_obs"] = results.n_obs
    rows = [
        [
            results.name(fit),
            *(shown(name, c[fit].item()) for name, c in columns.items()),
            results.status(fit),
        ]
        for fit in dict.fromkeys([*highest, *lowest[::-1]])
    ]
    return Grid([key_heading(results), *columns, "status"], rows, (0, len(columns) + 1))


def _extreme(results: Results) -> list[Pick]:
    slopes = [each for each in results.coefficients if each.term in results.slopes][:2]
    depth, picks = _MOST_EXTREME // (2 * len(slopes)), []
    for coefficient in slopes:
        lowest, highest = _ends(results, coefficient, depth)
        for word, fits in (("highest", highest), ("lowest", lowest)):
            for rank, fit in enumerate(fits, 1):
                reason = f"{_ordinal(rank)}{word} estimate of {coefficient.name}"
                picks.append(Pick(fit, reason, coefficient.term))
    return picks


def _worst(results: Results, count: int) -> list[Pick]:
    fits = np.flatnonzero(np.isfinite(results.goodness))
    return [
        Pick(fit, f"{_ordinal(rank)}lowest {results.estimator.goodness.label}")
        for rank, fit in enumerate(_least(fits, results.goodness[fits], count), 1)
    ]


def _distinct(results: Results, picks: list[Pick], taken: list[Pick]) -> list[Pick]:
    """Neighbouring windows are much alike, so a rolling group is shown only once."""
    identify = results.series_name if results.per_window else int
    first = {identify(pick.fit): pick for pick in reversed([*taken, *picks])}
    return [pick for pick in picks if first[identify(pick.fit)] is pick]


def closer_looks(results: Results) -> dict[str, list[Pick]]:
    """The fits to show in full, under their headings. If there are few, all are shown."""
    unit, most = results.unit, _MOST_EXTREME + _MOST_WORST
    if results.per_window and (last := last_of_each_series(results, most)):
        return {"Over time": [Pick(fit, "the last window") for fit in last]}
    if len(results) <= most:
        heading = "The fit" if len(results) == 1 else f"Each {unit}"
        return {heading: [Pick(fit, "") for fit in range(len(results))]}
    extreme = _distinct(results, _extreme(results), [])
    worst = _distinct(results, _worst(results, most), extreme)[:_MOST_WORST]
    sections = {f"The most extreme {unit}s": extreme, f"The worst-fitting {unit}s": worst}
    return {heading: picks for heading, picks in sections.items() if picks}


def examples(results: Results, status: str) -> list[str]:
    """The keys of the first few fits that have a status other than `ok`."""
    code = STATUS_NAMES.index(status)
    fits = [] if code == OK else np.flatnonzero(results.status_codes == code)[:5].tolist()
    return [results.name(fit) for fit in fits]
