"""Fitting pairs of a response and a candidate: from their sums or, in doubt, from their rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, items_for
from gpu_regress.kernels.candidate_solve import COUNT, DOUBTFUL, FACTS, Estimates, solve_candidates
from gpu_regress.kernels.candidate_sums import PRODUCTS, TILE_ROWS, sum_candidates
from gpu_regress.kernels.solve import EXACT_FIT, NON_FINITE, RANK_DEFICIENT, SATURATED
from gpu_regress.scanning.basis import Basis
from gpu_regress.scanning.candidates import Run

PANEL = 32  # responses that share a pass over a candidate
_LEAST_ROUNDING = 1e-9  # far above that at which the solver drops a term
_CPU_BYTES = 2**25  # more working memory than this gains nothing


class Pairs(NamedTuple):
    """Some candidates against a panel of responses. The matrices have a row for each candidate."""

    responses: np.ndarray
    candidates: Array
    estimate: Array
    std_error: Array
    df: Array
    flags: Array
    n_obs: Array  # for each candidate


def _working_bytes(basis: Basis) -> int:
    most = basis.backend.batch_bytes(0)
    return min(most, _CPU_BYTES) if basis.backend.name == "cpu" else most


def solve_from_sums(
    basis: Basis, run: Run, candidates: Array, first: int, width: int
) -> Iterator[tuple[Array, Estimates]]:
    """Batches of some of a run's candidates, for `width` responses from the `first`."""
    backend, xp, terms = basis.backend, basis.backend.xp, basis.rank
    n_rows, columns = len(basis.usable), terms + width
    n_tiles = max(-(-n_rows // TILE_ROWS), 1)
    widths = PRODUCTS + columns, (terms + 1) * columns
    step = max(_working_bytes(basis) // (8 * (n_tiles * sum(widths) + 10 * width + FACTS)), 1)
    height = max(backend.block_rows(1), backend.block_rows(max(columns, 1)))
    rounding = max(4 * run.rounding, _LEAST_ROUNDING)
    for start in range(0, len(candidates), step):
        some = candidates[start : start + step]
        sums, gaps = (xp.empty((n_tiles * len(some), each)) for each in widths)
        found = Estimates(*(xp.empty((len(some), each)) for each in (FACTS, width, width, width)))
        n_items, stored = items_for(len(some), backend), run.stored(basis.rows, some)
        sizes = (terms, width, height, first, basis.ones_entry != 0)
        arguments = (stored, basis.vectors, *sizes, sums, gaps)
        backend.launch(sum_candidates, n_tiles * n_items, *arguments, work=n_rows * len(some))
        options = (terms, width, first, n_rows, basis.ones_entry, rounding)
        backend.launch(solve_candidates, n_items, sums, gaps, basis.sizes, *options, found)
        del sums, gaps
        yield some, found


def fit_pairs(basis: Basis, run: Run, candidates: Array, first: int) -> Iterator[Pairs]:
    """Some of a run's candidates against the panel that starts at the `first` response."""
    xp, responses = basis.backend.xp, basis.numbers[first : first + PANEL]
    for some, found in solve_from_sums(basis, run, candidates, first, len(responses)):
        n_obs, flags = found.facts[:, COUNT].astype(np.int64), found.flags.astype(np.int64)
        df = xp.repeat(found.facts[:, COUNT, None] - (basis.rank + 1), len(responses), axis=1)
        pairs = Pairs(responses, some, found.estimate, found.std_error, df, flags, n_obs)
        _refit_doubtful(basis, run, pairs)
        if len(basis.infinite):
            _spoil(basis, run, pairs)
        yield pairs._replace(candidates=some + run.start)


def _refit_doubtful(basis: Basis, run: Run, pairs: Pairs) -> None:
    """Each such pair becomes a group for the ordinary solver, with its rank rule and refinement."""
    backend, xp, shared, n_rows = basis.backend, basis.backend.xp, basis.shared, len(basis.usable)
    doubtful = xp.flatnonzero(pairs.flags == DOUBTFUL)
    if len(doubtful) == 0:
        return
    width, n_terms = len(pairs.responses), shared.covariates.shape[1] + 2
    y = shared.responses.T[pairs.responses[:, None], basis.usable]
    y = backend.to_device(y.astype(np.float64))
    step = max(_working_bytes(basis) // (8 * (n_rows * (n_terms + 3) + 2 * n_terms**2)), 1)
    repeated = xp.tile(basis.covariates, (min(step, len(doubtful)), 1))
    for start in range(0, len(doubtful), step):
        at = doubtful[start : start + step]
        place = row, response = at // width, at % width
        x = run.read(basis.rows, pairs.candidates[row]).ravel()
        terms = [*repeated[: len(x)].T, x]
        solved = shared.fit(terms, y[response].ravel(), n_rows, [run.rounding], backend)
        pairs.estimate[place], pairs.std_error[place] = (each[:, -1] for each in solved[:2])
        pairs.df[place] = pairs.n_obs[row] - solved.rank
        # A covariate that is dropped changes nothing about the candidate.
        dropped = xp.isnan(solved.estimate[:, -1]) * RANK_DEFICIENT
        pairs.flags[place] = solved.flags & (NON_FINITE | SATURATED | EXACT_FIT) | dropped
        exact = pairs.flags[place] == EXACT_FIT
        if (shared.intercept or len(terms) > 1) and bool(exact.any()):
            # A candidate that makes the fit exact has p = 0. One that it can spare has no test.
            own = xp.where(xp.isnan(x), np.nan, y[response].ravel())
            without = shared.fit(terms[:-1], own, n_rows, [], backend)
            is_spare = exact & (without.flags & EXACT_FIT != 0)
            pairs.estimate[place] = xp.where(is_spare, 0.0, pairs.estimate[place])


def _spoil(basis: Basis, run: Run, pairs: Pairs) -> None:
    """Fail the candidates that have a value where the responses or a covariate is infinite."""
    xp, rows = basis.backend.xp, basis.backend.to_device(basis.infinite)
    counts = xp.zeros(len(pairs.candidates), np.int64)
    step = max(_working_bytes(basis) // (32 * len(counts)), 1)
    for start in range(0, len(rows), step):
        counts += (~xp.isnan(run.read(rows[start : start + step], pairs.candidates))).sum(axis=1)
    pairs.n_obs[:] += counts
    xp.copyto(pairs.flags, NON_FINITE, where=counts[:, None] > 0)
    for values in (pairs.estimate, pairs.std_error):
        xp.copyto(values, np.nan, where=counts[:, None] > 0)
