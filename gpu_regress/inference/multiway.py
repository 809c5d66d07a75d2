"""Clusters of several columns, by inclusion and exclusion (Cameron, Gelbach and Miller, 2011)."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.data.codes import Codes, combine, encode, is_dense
from gpu_regress.data.design import Design
from gpu_regress.data.sorting import sort_within_groups
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.data.values import to_numbers
from gpu_regress.data.variables import Variables
from gpu_regress.inference.covariance import (
    inverse_factors,
    multiply,
    row_norms,
    unshifted_rows,
    without_rounding,
)
from gpu_regress.kernels.cell_scores import BUFFER, CellTables, sum_cell_products
from gpu_regress.kernels.eigenvalues import root_positive_parts
from gpu_regress.spec import Use

_ROUNDING = 1e-13  # of the meat's largest entry: a variance no further below 0 is not negative
_WIDEST_BY_TABLE = 32  # with more terms, sorting the rows again costs little beside their products

# What `sum_score_products` gives for a design and its fits. It may be given room for the scores.
SumProducts = Callable[[Design, Array | slice, Array | None], Array]


def combine_clusterings(design: Design, sum_products: SumProducts) -> Array:
    """For each fit, the signed sum over every set of cluster columns, then the fewest clusters."""
    backend, k, terms = design.backend, design.n_responses, design.n_terms
    xp = backend.xp
    if backend.sorts_quickly or design.n_terms > _WIDEST_BY_TABLE:
        others = (
            (n_columns, sum_products(cells, slice(None), None))
            for n_columns, cells in _sorted_clusterings(design, [0])
        )
        return _signed_sum(sum_products(design, slice(None), None), others, terms)
    codes = _later_codes(design)
    per_row = 8 * design.n_terms
    most = max(backend.batch_bytes(per_row) // (per_row * design.batch.n_rows), 1)
    totals = xp.empty((design.n_fits, terms**2 + 1))
    for start in range(0, k, most):
        stop = min(start + most, k)
        fits = xp.arange(design.n_fits).reshape(-1, k)[:, start:stop].ravel()
        part = design if most >= k else _with_responses(design, slice(start, stop))
        scores = xp.empty((design.batch.n_rows * part.n_responses, design.n_terms))
        own = sum_products(part, fits, scores)
        totals[fits] = _signed_sum(own, _sum_by_table(part, codes, scores), terms)
    return totals


def _signed_sum(first: Array, others: Iterable[tuple[int, Array]], terms: int) -> Array:
    """Add the products of each further set of columns, with its sign, to the first column's."""
    xp, size = backend_of(first).xp, terms * terms
    totals, diagonal = first[:, : size + 1], slice(0, size, terms + 1)
    squares = totals[:, diagonal].copy()
    for n_columns, more in others:
        totals[:, :size] -= (-1) ** n_columns * more[:, :size]
        squares += more[:, diagonal]
        if n_columns == 1:
            totals[:, size] = xp.minimum(totals[:, size], more[:, size])
    meat = without_rounding(totals[:, :size].reshape(-1, terms, terms), xp.sqrt(squares), xp)
    totals[:, :size] = meat.reshape(-1, size)
    return totals


def _with_responses(design: Design, some: slice) -> Design:
    given = design.columns.responses
    columns = design.columns._replace(
        responses=given[some] if isinstance(given, list) else given[:, some]
    )
    return design.with_columns(columns, n_responses=some.stop - some.start)


def _later_codes(design: Design) -> list[Codes]:
    """Of the second column of clusters and, if there is one, of the third and of both."""
    backend, found = design.backend, []
    for values in design.columns.clusters[1:]:  # whole numbers, or NaN in unusable rows
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if low == low and is_dense(size := int(high) - int(low) + 1, len(values)):
            found.append(Codes(values, int(low), size, lambda _: []))
        else:
            found.append(encode("", values, backend))
    return found if len(found) == 1 else [*found, combine(found[0], found[1], backend)]


def _sum_by_table(design: Design, codes: list[Codes], scores: Array) -> Iterator[tuple[int, Array]]:
    """The size and the products of each set of columns, but for the first alone."""
    backend, batch, terms = design.backend, design.batch, design.n_terms
    xp, size, n_kinds = backend.xp, max(each.size for each in codes), 2 * len(codes)
    n_shares = max(min(backend.threads, design.n_fits, len(scores) // size), 1)
    # Shares of about as many rows each.
    ends = xp.cumsum(xp.repeat(batch.sizes, design.n_responses))
    shares = xp.searchsorted(ends, xp.arange(n_shares + 1) * len(scores) // n_shares, "right")
    shares[0] = 0
    columns = [design.columns.clusters[0], *(to_numbers(each.values) for each in codes)]
    keys = ColumnTable(list(map(Column, columns)), batch.n_rows, backend)
    lows, n_items = xp.array([each.low for each in codes]), n_shares * n_kinds
    room = min(size, int(batch.sizes.max())) + BUFFER
    tables = CellTables(xp.zeros((n_items, size), np.int64), xp.empty((n_items, room * terms)))
    products = xp.zeros((n_kinds * design.n_fits, terms * terms + 1))
    arguments = (batch.offsets, shares, keys.entries, lows, scores, tables, products)
    backend.launch(sum_cell_products, n_items, *arguments, work=scores.size)
    return zip((1, 2, 1, 2, 2, 3), products.reshape(n_kinds, design.n_fits, -1), strict=False)


def _sorted_clusterings(design: Design, earlier: list[int]) -> Iterator[tuple[int, Design]]:
    """The size of each set that has a later column, and a design whose runs are its cells.

    The rows were sorted by each of `earlier` in turn. Sorts are stable, so after another they are
    in runs of the new column, and also of its combinations with the latest of those.
    """
    xp, n_columns = design.backend.xp, len(design.columns.clusters)
    for at in range(earlier[-1] + 1, n_columns):
        again = _sorted_by(design, design.columns.clusters[at])
        codes, chosen = again.columns.clusters, [at, *reversed(earlier)]
        # Along the chain of every column, shorter sets are new too. Elsewhere they would repeat.
        is_next = at == earlier[-1] + 1
        for size in range(1 if is_next else len(chosen), len(chosen) + 1):
            cells = _cells([codes[each] for each in chosen[:size]], xp)
            yield size, again.with_columns(again.columns._replace(side={Use.CLUSTER: cells}))
        yield from _sorted_clusterings(again, [*earlier, at])


def _cells(codes: Sequence[Array], xp: Any) -> Array:
    """A code for each run of rows that are equal in all these columns."""
    if len(codes) == 1:
        return codes[0]
    opens = xp.zeros(len(codes[0]), bool)
    for each in codes:
        opens[1:] |= each[1:] != each[:-1]
    return xp.cumsum(opens)


def _sorted_by(design: Design, key: Array) -> Design:
    columns = design.columns
    given = Variables.of({str(id(array)): array for array in columns.arrays()})
    moved = sort_within_groups(given, design.batch.offsets, str(id(key)), design.backend)
    return design.with_columns(columns.mapped(lambda array: moved[str(id(array))]))


def repair(meat: Array, factors: Array, constant: int, suspects: Array, backend: Backend) -> Array:
    """Where a variance is negative, set the covariance's negative eigenvalues to 0.

    If no other eigenvalue is left, there are no errors to report, and the meat becomes NaN.
    Only the fits in the mask `suspects` are looked at. Returns the positions of those changed.
    """
    xp, terms = backend.xp, meat.shape[1]
    fits = xp.flatnonzero(suspects)
    if len(fits) == 0:
        return fits
    inverse, own = inverse_factors(factors[fits], terms, constant, backend), meat[fits]
    norms = row_norms(inverse, xp)
    directions = inverse / xp.where(norms > 0, norms, 1.0)[:, :, None]
    variances = (multiply(directions, own, backend) * directions).sum(axis=2)
    negative = xp.flatnonzero(variances.min(axis=1) < -_ROUNDING * xp.abs(own).max(axis=(1, 2)))
    fits = fits[negative]
    if len(fits) == 0:
        return fits
    unit = norms[negative].max(axis=1)[:, None, None]  # squares could overflow
    inverse = inverse[negative] / unit
    left = multiply(inverse, own[negative], backend)
    matrices = multiply(left, inverse.transpose(0, 2, 1), backend)
    backend.launch(root_positive_parts, len(fits), terms, matrices.reshape(len(fits), -1))
    r = unshifted_rows(factors[fits], terms, constant, backend) * unit
    root = multiply(r, matrices, backend)
    sizes = xp.sqrt(xp.abs(own[negative]).max(axis=2))
    kept = without_rounding(multiply(root, root.transpose(0, 2, 1), backend), sizes, xp)
    meat[fits] = xp.where(xp.any(kept != 0, axis=(1, 2))[:, None, None], kept, np.nan)
    return fits
