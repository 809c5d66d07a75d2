"""Collecting a scan's results on the host: every pair, or only the hits."""

from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.errors import RegressError
from gpu_regress.execution.memory import exceeds_memory, free_bytes
from gpu_regress.inference.distributions import t_p_values
from gpu_regress.scanning.pairs import Pairs

_BYTES_PER_ROW = 200  # as collected, in Arrow, and in the caller's frame
_UNDERFLOWING = 1e-290
_SERIES_TERMS = 10


class Results(NamedTuple):
    """A value for each pair."""

    estimate: np.ndarray
    std_error: np.ndarray
    p_value: np.ndarray
    df: np.ndarray
    n_obs: np.ndarray
    flags: np.ndarray


_TYPES = (*[np.float64] * 4, np.int64, np.int16)


def _p_values(statistic: Array, df: Array, backend: Backend) -> Array:
    return t_p_values(statistic.reshape(-1, 1), df.ravel(), backend).reshape(statistic.shape)


def neg_log10_p(p_value: np.ndarray, statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Where p underflows, from the logarithm of its incomplete beta function, I(x; df/2, 1/2).

    That has a hypergeometric factor whose terms then fall by about t², which is over 1,300.
    """
    found = 0.0 - np.log10(p_value)
    tiny = np.flatnonzero(p_value < _UNDERFLOWING)
    if len(tiny):
        from scipy import special

        a, log_odds = df[tiny] / 2, 2 * np.log(np.abs(statistic[tiny])) - np.log(df[tiny])
        series, term = np.ones(len(tiny)), np.ones(len(tiny))
        for j in range(_SERIES_TERMS):
            term *= -(j + 0.5) / (a + 1 + j) * np.exp(-log_odds)
            series += term
        log_p = np.logaddexp(0, -log_odds) / 2 - a * np.logaddexp(0, log_odds) + np.log(series)
        found[tiny] = (np.log(a) + special.betaln(a, 0.5) - log_p) / np.log(10)
    return found


def _require_room(n_rows: float, what: str, remedy: str) -> None:
    if exceeds_memory(int(n_rows * _BYTES_PER_ROW)):
        raise RegressError(
            f"{what}, whose table needs {n_rows * _BYTES_PER_ROW / 1e9:,.1f} GB, but "
            f"{free_bytes() / 1e9:,.1f} GB is free. {remedy}, or scan `X` in parts."
        )


class EveryPair:
    def __init__(self, n_responses: int, n_candidates: int) -> None:
        shape = n_responses, n_candidates
        _require_room(
            n_responses * n_candidates,
            f"{n_responses:,} responses and {n_candidates:,} candidates make "
            f"{n_responses * n_candidates:,} pairs",
            "Keep only the hits with `max_p`",
        )
        self._results = Results(*(np.empty(shape, kind) for kind in _TYPES))

    def add(self, pairs: Pairs, backend: Backend) -> None:
        statistic = pairs.estimate / pairs.std_error
        p_value = _p_values(statistic, pairs.df, backend)
        found = (pairs.estimate, pairs.std_error, p_value, pairs.df, pairs.n_obs, pairs.flags)
        first = int(pairs.candidates[0])
        for results, values in zip(self._results, found, strict=True):
            results[pairs.responses, first : first + len(values)] = backend.to_host(values).T

    def finish(self) -> tuple[np.ndarray, np.ndarray, Results]:
        """Each pair's response and candidate, in that order, and its results."""
        k, m = self._results.flags.shape
        flat = Results(*(each.ravel() for each in self._results))
        return np.repeat(np.arange(k), m), np.tile(np.arange(m), k), flat


class Hits:
    _REMEDY = "Lower `max_p`"

    def __init__(self, n_responses: int, n_candidates: int, max_p: float) -> None:
        by_chance = n_responses * n_candidates * max_p
        what = f"By chance alone, about {by_chance:,.0f} pairs have p of at most {max_p:g}"
        _require_room(by_chance, what, self._REMEDY)
        self._max_p, self._n_candidates, self._count = max_p, n_candidates, 0
        self._places = [np.empty(0, np.int64)]
        self._parts = [Results(*(np.empty(0, kind) for kind in _TYPES))]

    def add(self, pairs: Pairs, backend: Backend) -> None:
        from scipy import special

        xp, width = backend.xp, len(pairs.responses)
        statistic = (pairs.estimate / pairs.std_error).ravel()
        # No t is more extreme than the same value of the normal distribution.
        least = -special.ndtri(max(self._max_p, _UNDERFLOWING) / 2) * (1 - 1e-9)
        near = xp.flatnonzero(xp.abs(statistic) >= float(least))
        if len(near) == 0:
            return
        p_value = _p_values(statistic[near], pairs.df.ravel()[near], backend)
        within = xp.flatnonzero(p_value <= self._max_p)
        row, response = place = near[within] // width, near[within] % width
        found = (pairs.estimate[place], pairs.std_error[place], p_value[within], pairs.df[place])
        rest = (pairs.n_obs[row], pairs.flags[place].astype(np.int16))
        self._parts.append(Results(*map(backend.to_host, (*found, *rest))))
        first = pairs.responses[backend.to_host(response)] * self._n_candidates
        self._places.append(first + backend.to_host(pairs.candidates[row]))
        self._count += len(within)
        _require_room(self._count, f"There are {self._count:,} hits already", self._REMEDY)

    def finish(self) -> tuple[np.ndarray, np.ndarray, Results]:
        places = np.concatenate(self._places)
        order = np.argsort(places)
        results = Results(*(np.concatenate(each)[order] for each in zip(*self._parts, strict=True)))
        self._parts.clear()
        return *np.divmod(places[order], self._n_candidates), results
