"""What all the candidates share: the covariates' span, and what it leaves of each response."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.arrays import rounding_of_type
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.table import Column
from gpu_regress.data.variables import Variables
from gpu_regress.kernels.solve import EXACT_FIT, OFFSET_ROUNDING, Solved
from gpu_regress.models.factoring import fit_design

_MOST_RESPONSES = 2048  # in one pass over the candidates
_SMALL_BYTES = 2**30
_CANCELLED = 1e-3  # residuals under this share of a response are worked out in extended precision


@dataclass(frozen=True)
class Shared:
    """The responses and the covariates, on the host as they were given."""

    responses: np.ndarray
    covariates: np.ndarray
    intercept: bool

    def fit(
        self, terms: Sequence[Array], y: Array, size: int, rounding: list[float], backend: Backend
    ) -> Solved:
        """Least squares in groups of `size` rows. `rounding` is for terms past the covariates."""
        columns = [Column()] * self.intercept + list(map(Column, terms))
        k = 1 if y.ndim == 1 else y.shape[1]
        own = [rounding_of_type(self.covariates.dtype)] * self.covariates.shape[1]
        stored = [0.0] * self.intercept + own + rounding + [rounding_of_type(self.responses.dtype)]
        batch = Batch.of(Variables([y], {}), backend.xp.arange(0, len(y) + 1, size), backend)
        design = Design(
            replace(batch, group_size=size),
            lambda _: Columns(columns, y),
            len(columns),
            k,
            int(self.intercept),
        )
        return fit_design(design, 1, np.tile(stored, (k, 1)), None)[1]


@dataclass(frozen=True)
class Basis:
    """For some responses that have the same usable rows. The arrays are on the backend."""

    shared: Shared
    backend: Backend
    numbers: np.ndarray  # of the responses
    usable: np.ndarray  # the rows
    infinite: np.ndarray  # the other rows that are not missing, which spoil any fit that has them
    vectors: Array  # a row for each of the covariates' `rank`, then for each response
    rank: int
    ones_entry: float  # of the first vector, or 0 if there is no intercept
    sizes: Array  # the `responses` of `solve_candidates`

    @cached_property
    def rows(self) -> Array:
        return self.backend.to_device(self.usable)

    @cached_property
    def covariates(self) -> Array:
        return self.backend.to_device(self.shared.covariates[self.usable].astype(np.float64))


def bases_in_passes(
    shared: Shared, backend: Backend, cpu: Backend, memory: int | None
) -> Iterator[list[Basis]]:
    """As many as memory has room for share a pass over the candidates."""
    held: list[Basis] = []
    n_responses = n_bytes = 0
    for basis in bases(shared, backend, cpu, memory):
        n_responses, n_bytes = n_responses + len(basis.numbers), n_bytes + 4 * basis.vectors.nbytes
        if held and (n_responses > _MOST_RESPONSES or n_bytes > (memory or 4 * _SMALL_BYTES) // 4):
            yield held
            held, n_responses, n_bytes = [], len(basis.numbers), 4 * basis.vectors.nbytes
        held.append(basis)
    yield held


def bases(shared: Shared, backend: Backend, cpu: Backend, memory: int | None) -> Iterator[Basis]:
    y, covariates = shared.responses, shared.covariates
    most = int(np.clip((memory or 4 * _SMALL_BYTES) // (4 * 40 * len(y)), 1, _MOST_RESPONSES))
    incomplete, unbounded = np.isnan(covariates).any(axis=1), np.isinf(covariates).any(axis=1)
    for alike in _alike_responses(y, most):
        present = ~(incomplete | np.isnan(y[:, alike[0]]))
        infinite = present & (unbounded | np.isinf(y[:, alike[0]]))
        usable = np.flatnonzero(present & ~infinite)
        for numbers in np.array_split(alike, -(-len(alike) // most)):
            vectors, sizes = _orthonormal(shared, usable, numbers, cpu)
            rank = len(vectors) - len(numbers)
            ones_entry = float(vectors[0, 0]) if shared.intercept and rank else 0.0
            vectors, sizes = backend.to_device(vectors), backend.to_device(sizes)
            rest = (vectors, rank, ones_entry, sizes)
            yield Basis(shared, backend, numbers, usable, np.flatnonzero(infinite), *rest)


def _alike_responses(y: np.ndarray, step: int) -> list[np.ndarray]:
    """The responses that are missing, and infinite, in the same rows."""
    parts = (y[:, start : start + step].T for start in range(0, y.shape[1], step))
    bits = np.vstack([np.packbits(np.hstack([np.isnan(p), np.isinf(p)]), axis=1) for p in parts])
    bits = np.ascontiguousarray(bits)
    patterns = np.unique(bits.view(f"V{bits.shape[1]}")[:, 0], return_inverse=True)[1]
    return np.split(np.argsort(patterns, kind="stable"), np.cumsum(np.bincount(patterns))[:-1])


def _norms(rows: np.ndarray) -> np.ndarray:
    """Safe from overflow and underflow."""
    scale = np.abs(rows).max(axis=1, initial=np.finfo(float).tiny)
    return scale * np.linalg.norm(rows / scale[:, None], axis=1)


def _orthonormal(
    shared: Shared, usable: np.ndarray, numbers: np.ndarray, cpu: Backend
) -> tuple[np.ndarray, np.ndarray]:
    """`Basis.vectors` and `Basis.sizes`. The solver says which covariates count, as in any fit."""
    intercept, n_rows = shared.intercept, len(usable)
    y = np.ascontiguousarray(shared.responses.T[numbers[:, None], usable], np.float64)
    covariates = np.ascontiguousarray(shared.covariates[usable].T, np.float64)
    if n_rows == 0:
        return y, np.zeros((len(y), 2))
    exact, slopes = ~y.any(axis=1), np.empty((len(y), 0))
    if intercept or len(covariates):
        solved = shared.fit(list(covariates), y.T if len(y) > 1 else y[0], n_rows, [], cpu)
        kept = ~np.isnan(solved.estimate[0, intercept:])
        exact, slopes = solved.flags & EXACT_FIT != 0, solved.estimate[:, intercept:][:, kept]
        covariates = covariates[kept]

    def centred(rows: np.ndarray) -> np.ndarray:
        return rows - rows.mean(axis=1, keepdims=True) if intercept else rows

    def residuals(rows: np.ndarray) -> np.ndarray:
        rows = rows - rows @ span @ span.T
        return rows - rows @ span @ span.T  # the second pass removes the rounding of the first

    span = np.linalg.qr(np.vstack([np.ones((int(intercept), n_rows)), centred(covariates)]).T)[0]
    left = residuals(spread := centred(y))
    cancelled = ~exact & (_norms(left) < _CANCELLED * _norms(spread))
    if cancelled.any():
        explained = slopes[cancelled] @ centred(covariates.astype(np.longdouble))
        rest = centred(y[cancelled].astype(np.longdouble)) - explained
        left[cancelled] = residuals(rest.astype(np.float64))
    lengths = np.where(exact, 0.0, _norms(left))
    per_length = np.where(lengths > 0, 1 / lengths, 0.0)
    rounding = 4 * max(rounding_of_type(shared.responses.dtype), OFFSET_ROUNDING)
    noise = (rounding * _norms(y) * per_length) ** 2
    vectors = np.ascontiguousarray(np.vstack([span.T, left * per_length[:, None]]))
    return vectors, np.column_stack([lengths, noise])
