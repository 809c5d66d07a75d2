"""Reading a fit's rows again. They may have changed, so they are first refitted and compared.

That keeps fitting free of copies and hashes: only a call that needs the rows pays for the check.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, backend_of
from gpu_regress.data.labels import plain, row_positions
from gpu_regress.data.values import is_text
from gpu_regress.errors import RegressError, listing
from gpu_regress.execution.joining import on_host
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import RowMapper, Source
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.solution import Solution, fits_of_groups

# Well above what another order of the rows, or another backend, does to a fit that iterates.
_TOLERANCE = 1e-6
_ROUNDING = 1e-10


@dataclass(frozen=True)
class FittedRows:
    """The rows of a source, if they are those that were fitted.

    A fit's own input must be whole. Other data may leave out groups, or have more.
    """

    source: Source
    is_own: bool

    def row_tables(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Iterable[pa.Table]:
        self.check(fitted)
        return self.source.row_tables(fitted, mapper, with_response, also)

    def row_frame(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Any:
        self.check(fitted)
        return self.source.row_frame(fitted, mapper, with_response, also)

    def check(self, fitted: Fitted) -> None:
        if fitted.model.first_rules or (self.is_own and self.source.is_unchanged()):
            return
        again = self.source.fit(fitted.model.spec, fitted.model.coding.formula)[0]
        assert isinstance(again, Fitted)  # a rolling fit keeps what it needs of its rows
        fitted = replace(fitted, solution=fitted.solution.unmoderated())
        where = _difference(fitted, again, self.is_own, self.source.resources)
        if where is not None and self.is_own:
            raise RegressError(
                f"The input has changed since it was fitted{where}. Fit it again, or pass the "
                "rows that are wanted, as in predict(data) or diagnostics(original)."
            )
        if where is not None:
            raise RegressError(
                f"These are not the rows that were fitted{where}. Pass those, for all the groups "
                "or for some whole ones. For other rows, use predict()."
            )


def _difference(fitted: Fitted, again: Fitted, whole: bool, resources: Resources) -> str | None:
    """Where two fits differ, for a message; `None` if they do not."""
    k, same_terms = fitted.model.n_responses, again.model.terms == fitted.model.terms
    same_keys = again.keys.equals(fitted.keys)
    if again.model.n_responses != k or (whole and not (same_terms and same_keys)):
        return ""
    if same_keys and same_terms and _are_identical(fitted.solution, again.solution):
        return None
    keys = fitted.keys_as_text(lambda name: is_text(plain(again.keys[name][:0]).type))
    known = (
        row_positions(again.keys, keys, resources.host) if keys.num_columns else np.zeros(1, int)
    )
    groups = np.flatnonzero(known >= 0)
    before = on_host(fitted).solution.take(fits_of_groups(known[groups], k))
    now = on_host(again).solution.take(fits_of_groups(groups, k))
    with np.errstate(all="ignore"):
        apart = np.zeros(len(now), bool)
        for one, other, allowed in chain(
            _measures(before, now, same_terms), _details(before, now) if whole else ()
        ):
            differs = (np.abs(one - other) > allowed) | (np.isnan(one) != np.isnan(other))
            apart |= differs.any(axis=tuple(range(1, differs.ndim)))
    apart = (apart & ~before.failed) | (before.n_rows != now.n_rows)
    if not apart.any():
        return None
    key = [column[groups[apart.argmax() // k]].as_py() for column in again.keys.columns]
    return f" (in the group {listing(key)})" if key else ""


def _are_identical(one: Solution, other: Solution) -> bool:
    """Check the usual case without moving the results to the host."""

    def arrays(solution: Solution) -> list[Array]:
        effects = [solution.effects.values] if solution.effects else []
        moments = [] if solution.moments is None else [solution.moments]
        solved = [solution.estimate, solution.std_error, solution.sigma]
        return [solution.n_rows, *solved, *moments, *effects]

    home = backend_of(one.flags)
    if backend_of(other.flags).name != home.name:
        return False
    with home.active():
        return all(
            a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())
            for a, b in zip(arrays(one), arrays(other), strict=True)
        )


def _measures(
    before: Solution, now: Solution, same_terms: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """Pairs of arrays with a row for each fit, and how far apart they may be."""
    yield before.n_obs, now.n_obs, 0
    size = np.fmax.reduce(np.abs(before.estimate), axis=1, initial=0.0)
    old, new = map(_unexplained, (before, now))
    yield old, new, _TOLERANCE * old + _ROUNDING * size * (np.fmin(old, new) < _TOLERANCE * size)
    if same_terms:  # some groups alone may lack a category's levels
        unit = np.where(before.std_error > 0, before.std_error, size[:, None])
        yield before.estimate, now.estimate, _TOLERANCE * unit + _ROUNDING * size[:, None]
    if (total := before.extras.get("total_norm")) is not None:
        yield total, now.extras["total_norm"], _TOLERANCE * total
    if before.moments is not None and now.moments is not None:
        scale = np.abs(before.moments).sum(axis=2, keepdims=True)
        yield before.moments, now.moments, _ROUNDING * scale
    if before.effects and same_terms:
        (old, scale), (new, _) = map(_sums_of_effects, (before, now))
        yield old, new, _TOLERANCE * scale


def _details(before: Solution, now: Solution) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """More measures, which agree only if the rows are in the order that was fitted."""
    yield before.std_error, now.std_error, _TOLERANCE * before.std_error
    if before.effects:
        (old, scale), (new, _) = (_sums_of_effects(each, by_level=True) for each in (before, now))
        yield old, new, _TOLERANCE * scale


def _unexplained(solution: Solution) -> np.ndarray:
    if "deviance" in solution.extras:
        return np.sqrt(np.maximum(np.nan_to_num(solution.extras["deviance"]), 0.0))
    return np.nan_to_num(solution.sigma * np.sqrt(solution.n_obs - solution.rank))


def _sums_of_effects(solution: Solution, by_level: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """What the effects take out of each column, and the size of that.

    Unless `by_level`, it does not matter how the levels share it.
    """
    assert solution.effects is not None
    effects = solution.effects
    # The cosine is just a multiplier that differs from level to level.
    weight = effects.weight * np.cos(effects.level * by_level)
    weighted = effects.values[:, :-1] * weight[:, None]
    sums, sizes = (
        np.stack([np.bincount(effects.fit, column, len(solution)) for column in each.T], axis=1)
        for each in (weighted, np.abs(weighted))
    )
    return sums, sizes
