"""Ruling out the pairs that cannot reach `max_p`, by a matrix product in single precision.

The screen errs only towards keeping a pair, and the pairs that it keeps are then fitted as in a
whole table. So no result depends on its rounding.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, host
from gpu_regress.kernels.candidate_solve import COUNT, GROWTH, MEAN, NEW, SPREAD
from gpu_regress.scanning.basis import Basis
from gpu_regress.scanning.candidates import Run
from gpu_regress.scanning.pairs import PANEL, solve_from_sums

_LEAST_RESPONSES, _LEAST_MEMBERS = 16, 4
_MOST_LOST = 0.5  # responses that lack more of the covariates are not screened with others
_SUMMED_ROWS = 2048
# Bounds the error of a product of unit vectors, summed so many rows at a time, even in TF32.
_MARGIN = 2e-3


def least_correlation(max_p: float, df: float) -> float:
    """A partial correlation below which p is over `max_p`, with these or fewer df."""
    from scipy import special

    found = special.betainccinv(0.5, df / 2, max(max_p, 1e-100)) if df > 0 else 0.0
    return float(np.sqrt(np.nan_to_num(found)) * (1 - 1e-6))


class Member(NamedTuple):
    """Responses that are screened on more rows than they have."""

    basis: Basis
    present: np.ndarray  # a mask of the screen's rows
    lost_share: float  # the most of any combination of the covariates that the others hold

    @classmethod
    def of(cls, basis: Basis, usable: np.ndarray, span: np.ndarray) -> "Member":
        present = np.isin(usable, basis.usable, assume_unique=True)
        lost = span[:, ~present]
        return cls(basis, present, float(np.linalg.eigvalsh(lost @ lost.T).max(initial=0.0)))


def plan_screens(
    bases: Sequence[Basis], whole: Basis | None, max_p: float | None
) -> Iterator[tuple[Sequence[Basis], "Screen | None"]]:
    """Each basis once, with a screen where that pays. `whole` has the rows of them all."""
    if max_p is None or max_p * PANEL > 0.5:
        yield bases, None
        return
    members = []
    if whole is not None and len(whole.usable) > whole.rank + 1:
        span = whole.backend.to_host(whole.vectors[: whole.rank])
        small = (
            each for each in bases if each.rank == whole.rank and len(each.numbers) < 4 * PANEL
        )
        members = [Member.of(each, whole.usable, span) for each in small]
        members = [each for each in members if each.lost_share < _MOST_LOST]
        members = members if len(members) >= _LEAST_MEMBERS else []
    if members and whole is not None:
        yield [each.basis for each in members], Screen(whole, members, max_p)
    taken = {id(each.basis) for each in members}
    for basis in (each for each in bases if id(each) not in taken):
        pays = len(basis.numbers) >= _LEAST_RESPONSES and len(basis.usable) > basis.rank + 1
        alone = Member(basis, np.ones(len(basis.usable), bool), 0.0)
        yield [basis], Screen(basis, [alone], max_p) if pays else None


class Screen:
    """Responses are judged in bands: a panel of one member's, or else each by itself."""

    def __init__(self, whole: Basis, members: Sequence[Member], max_p: float) -> None:
        self._whole, self._xp, self._n_rows = whole, whole.backend.xp, len(whole.usable)
        self._least = least_correlation(max_p, self._n_rows - whole.rank - 1)
        self._edges = np.cumsum([0, *(len(each.basis.numbers) for each in members)]).tolist()
        self._band = band = PANEL if len(members) == 1 else 1
        self.n_bands = -(-self._edges[-1] // band)
        shape, device = (self.n_bands * band, self._n_rows), whole.backend.to_device
        has_gaps = not all(each.present.all() for each in members)
        self._residuals = self._xp.zeros(shape, np.float32)
        absent, shares = (
            np.zeros(shape if has_gaps else (shape[0], 0), np.float32),
            np.zeros(shape[0]),
        )
        for (basis, present, share), span in zip(members, pairwise(self._edges), strict=True):
            own = slice(*span)
            self._residuals[own, device(np.flatnonzero(present))] = basis.vectors[basis.rank :]
            absent[own], shares[own] = ~present if has_gaps else 0, share
        self._absent = device(absent) if has_gaps else None
        self._lost_shares = device(shares.reshape(-1, band).max(axis=1, keepdims=True))

    @cached_property
    def _most_lost(self) -> Array:
        """For each band and count of missing rows, the most of a response that they can hold."""
        xp = self._xp
        most = xp.zeros((self.n_bands, self._n_rows + 1))
        largest_first = xp.sort(self._residuals**2, axis=1)[:, ::-1]
        totals = xp.cumsum(largest_first, axis=1, dtype=np.float64)
        most[:, 1:] = totals.reshape(self.n_bands, self._band, -1).max(axis=1) * (1 + 1e-6)
        return most

    def survivors(self, run: Run) -> Iterator[Array]:
        """For each panel of each member in turn, the run's candidates that may have a hit in it."""
        backend, xp = self._whole.backend, self._xp
        batches = solve_from_sums(self._whole, run, xp.arange(len(run)), 0, 0)
        facts = xp.concatenate([found.facts for _, found in batches])
        most_lost = self._most_lost if bool((facts[:, COUNT] < self._n_rows).any()) else None
        kept = xp.empty((self.n_bands, len(run)), bool)
        per_candidate = 12 * min(self._n_rows, _SUMMED_ROWS) + 12 * len(self._residuals)
        per_candidate += 64 * self.n_bands
        threads = backend.threads if backend.name == "cpu" else 1
        step = max(min(backend.batch_bytes(0) // per_candidate, len(run)) // threads, 1)

        def screen(start: int) -> None:
            some = slice(start, start + step)
            peaks, held = self._products(run, some, facts[some], most_lost is not None)
            limits = self._limits(facts[some], most_lost, held)
            kept[:, some] = ~(peaks < limits) & (facts[some, NEW] != 0)

        host(threads).map(screen, range(0, len(run), step))
        for start, stop in pairwise(self._edges):
            for first in range(start, stop, PANEL):
                bands = kept[first // self._band : -(-min(first + PANEL, stop) // self._band)]
                yield xp.flatnonzero(bands.any(axis=0))

    def _limits(self, facts: Array, most_lost: Array | None, held: Array | None) -> Array:
        """The least product that a hit can have; NaN where that is not known.

        Rows that hold some residual sum of squares take at most `growth` times that with them.
        Those that a candidate lacks also leave the response a part along the covariates, whose
        square is at most `lost * (growth - 1)`.
        """
        xp, new, growth = self._xp, facts[:, NEW] / facts[:, SPREAD], facts[:, GROWTH]
        if held is not None:
            explained = xp.abs(self._lost_shares * growth * (1 - new))
            left = 1 / growth - self._lost_shares
            growth = xp.where(left > 0, 1 / left, np.nan)
            new = new - growth * (xp.sqrt(held + _MARGIN) + xp.sqrt(explained)) ** 2
        if most_lost is None:
            return self._least * xp.sqrt(new) - _MARGIN
        lost = most_lost[:, self._n_rows - facts[:, COUNT].astype(np.int64)]
        wanted = self._least * xp.sqrt(new) * xp.sqrt(1 - lost * growth)
        return wanted - xp.sqrt(xp.abs((1 - new) * lost * (growth - 1))) - _MARGIN

    def _products(
        self, run: Run, some: slice, facts: Array, has_gaps: bool
    ) -> tuple[Array, Array | None]:
        """For each band and each candidate, centred and at unit length: their largest product,
        and the most of its square that is in the rows which a response lacks.
        """
        xp, usable = self._xp, self._whole.usable
        exact = np.float32 if run.values.itemsize == 1 else np.float64
        mean, per_length = facts[:, MEAN].astype(exact), 1 / xp.sqrt(facts[:, SPREAD])
        products = held = None
        for start in range(0, self._n_rows, _SUMMED_ROWS):
            span = slice(start, start + _SUMMED_ROWS)
            first, last = usable[span][[0, -1]].tolist()
            is_unbroken = last - first + 1 == len(usable[span])
            raw = run.values[
                slice(first, last + 1) if is_unbroken else self._whole.rows[span], some
            ]
            centred = xp.subtract(raw, mean, dtype=exact)
            if exact is np.float64:
                centred *= per_length  # bytes are in range as they are, and are scaled last
            if has_gaps and raw.dtype.kind == "f":
                xp.copyto(centred, 0, where=xp.isnan(raw))
            if has_gaps and run.missing_code == run.missing_code:
                xp.copyto(centred, 0, where=raw == raw.dtype.type(run.missing_code))
            centred = centred.astype(np.float32, copy=False)
            products = _added(products, self._residuals[:, span] @ centred)
            if self._absent is not None:
                held = _added(held, self._absent[:, span] @ xp.square(centred, out=centred))

        def largest(values: Array, power: int) -> Array:
            found = xp.abs(values, out=values).reshape(self.n_bands, self._band, -1).max(axis=1)
            return found if exact is np.float64 else found * per_length**power

        assert products is not None
        return largest(products, 1), None if held is None else largest(held, 2)


def _added(total: Array | None, part: Array) -> Array:
    if total is not None:
        part += total
    return part
