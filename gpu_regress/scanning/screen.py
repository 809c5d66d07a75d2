"""Ruling out the pairs that cannot reach `max_p`, by a matrix product in single precision.

The screen errs only towards keeping a pair, and the pairs that it keeps are then fitted as in a
whole table. So no result depends on its rounding.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np

from gpu_regress.backends import Array, host
from gpu_regress.kernels.candidate_solve import COUNT, GROWTH, MEAN, NEW, SPREAD
from gpu_regress.scanning.basis import Basis
from gpu_regress.scanning.candidates import Run
from gpu_regress.scanning.pairs import PANEL, solve_from_sums

_LEAST_RESPONSES = 16
_SUMMED_ROWS = 2048
# Bounds the error of a product of unit vectors, summed so many rows at a time, even in TF32.
_MARGIN = 2e-3


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Our own threads share the products, and the library's would only get in their way."""
    limit = _libraries().limit(limits=1)
    try:
        yield
    finally:
        # If it was 1 already, another thread's scan may have made it so, and will put it back.
        if (limit.get_original_num_threads().get("blas") or 1) > 1:
            limit.restore_original_limits()


def least_correlation(max_p: float, df: float) -> float:
    """A partial correlation below which p is over `max_p`, with these or fewer df."""
    from scipy import special

    found = special.betainccinv(0.5, df / 2, max(max_p, 1e-100)) if df > 0 else 0.0
    return float(np.sqrt(np.nan_to_num(found)) * (1 - 1e-6))


class Screen:
    def __init__(self, basis: Basis, max_p: float) -> None:
        self._basis, self._xp = basis, basis.backend.xp
        self._n_rows, self._n_panels = len(basis.usable), -(-len(basis.numbers) // PANEL)
        self._least = least_correlation(max_p, self._n_rows - basis.rank - 1)
        self._residuals = self._xp.zeros((self._n_panels * PANEL, self._n_rows), np.float32)
        self._residuals[: len(basis.numbers)] = basis.vectors[basis.rank :]

    @staticmethod
    def pays(basis: Basis, max_p: float) -> bool:
        has_df = len(basis.usable) > basis.rank + 1
        return has_df and len(basis.numbers) >= _LEAST_RESPONSES and max_p * PANEL < 0.5

    @cached_property
    def _most_lost(self) -> Array:
        """For each panel and count of missing rows, the most of a response that they can hold."""
        xp = self._xp
        most = xp.zeros((self._n_panels, self._n_rows + 1))
        for panel, rows in enumerate(self._residuals.reshape(self._n_panels, PANEL, -1)):
            largest_first = xp.sort(rows * rows, axis=1)[:, ::-1].astype(np.float64)
            most[panel, 1:] = xp.cumsum(largest_first, axis=1).max(axis=0) * (1 + 1e-6)
        return most

    def survivors(self, run: Run) -> Iterator[Array]:
        """For each panel of responses, the run's candidates that may have a hit in it."""
        basis, backend, xp = self._basis, self._basis.backend, self._xp
        batches = solve_from_sums(basis, run, xp.arange(len(run)), 0, 0)
        facts = xp.concatenate([found.facts for _, found in batches])
        most_lost = self._most_lost if bool((facts[:, COUNT] < self._n_rows).any()) else None
        kept = xp.empty((self._n_panels, len(run)), bool)
        per_candidate = 12 * min(self._n_rows, _SUMMED_ROWS) + 8 * len(self._residuals)
        threads = backend.threads if backend.name == "cpu" else 1
        step = max(min(backend.batch_bytes(0) // per_candidate, len(run)) // threads, 1)

        def screen(start: int) -> None:
            some = slice(start, start + step)
            limits = self._limits(facts[some], most_lost)
            peaks = self._peaks(run, some, facts[some], most_lost is not None)
            kept[:, some] = ~(peaks < limits) & (facts[some, NEW] != 0)

        host(threads).map(screen, range(0, len(run), step))
        return (xp.flatnonzero(each) for each in kept)

    def _limits(self, facts: Array, most_lost: Array | None) -> Array:
        """The least product that a hit can have; NaN for a candidate that is in doubt.

        Missing rows take at most `lost * growth` from a response's residual sum of squares. They
        also leave it a part along the covariates, whose square is at most `lost * (growth - 1)`.
        """
        xp, new, growth = self._xp, facts[:, NEW] / facts[:, SPREAD], facts[:, GROWTH]
        if most_lost is None:
            return self._least * xp.sqrt(new) - _MARGIN
        lost = most_lost[:, self._n_rows - facts[:, COUNT].astype(np.int64)]
        wanted = self._least * xp.sqrt(new * xp.maximum(1 - lost * growth, 0.0))
        return wanted - xp.sqrt(xp.abs((1 - new) * lost * (growth - 1))) - _MARGIN

    def _peaks(self, run: Run, some: slice, facts: Array, has_gaps: bool) -> Array:
        """Each panel's largest product with each candidate, centred and at unit length."""
        xp, usable = self._xp, self._basis.usable
        exact = np.float32 if run.values.itemsize == 1 else np.float64
        mean, per_length = facts[:, MEAN].astype(exact), 1 / xp.sqrt(facts[:, SPREAD])
        for start in range(0, self._n_rows, _SUMMED_ROWS):
            span = slice(start, start + _SUMMED_ROWS)
            first, last = usable[span][[0, -1]].tolist()
            is_unbroken = last - first + 1 == len(usable[span])
            raw = run.values[
                slice(first, last + 1) if is_unbroken else self._basis.rows[span], some
            ]
            centred = xp.subtract(raw, mean, dtype=exact)
            if exact is np.float64:
                centred *= per_length  # bytes are in range as they are
            if has_gaps and raw.dtype.kind == "f":
                xp.copyto(centred, 0, where=xp.isnan(raw))
            if has_gaps and run.missing_code == run.missing_code:
                code = raw.dtype.type(run.missing_code)
                xp.copyto(centred, 0, where=raw == code)
            part = self._residuals[:, span] @ centred.astype(np.float32, copy=False)
            if start == 0:
                products = part
            else:
                products += part
        peaks = xp.abs(products, out=products).reshape(self._n_panels, PANEL, -1).max(axis=1)
        return peaks if exact is np.float64 else peaks * per_length
