"""Products of the cells' totals of scores, found through a table of codes instead of by sorting.

An item goes through whole groups, so this is for backends on which sorting is slow.
"""

from typing import NamedTuple

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, InPlace, Problem
from gpu_regress.kernels.language import (
    FloatMatrix,
    IntMatrix,
    Ints,
    IntTable,
    checked_on,
    fma,
    inlined,
    isnan,
    kernel,
    load,
)
from gpu_regress.kernels.rows import ADDRESS, STORAGE, STRIDE

BUFFER = 256  # totals that are multiplied together, while they are in the cache


class CellTables(NamedTuple):
    """Working memory, with a row for each item."""

    slot: IntMatrix  # each code's latest cell, counted from 1 through the item; zero at first
    totals: FloatMatrix  # of the cells that wait to be multiplied, one after the other


@inlined
def add_cell_products(
    totals: FloatMatrix, item: int, count: int, terms: int, products: FloatMatrix, at: int
) -> None:
    """Add the products of an item's first `count` totals to the upper triangle in a row."""
    for part in range((count + BUFFER - 1) // BUFFER):
        start, stop = part * BUFFER * terms, min((part + 1) * BUFFER, count) * terms
        for j in range(terms):
            k = j
            while k + 4 <= terms:  # four sums at a time do not wait for each other
                first = second = third = fourth = 0.0
                place = start
                while place < stop:
                    left = totals[item, place + j]
                    first = fma(left, totals[item, place + k], first)
                    second = fma(left, totals[item, place + k + 1], second)
                    third = fma(left, totals[item, place + k + 2], third)
                    fourth = fma(left, totals[item, place + k + 3], fourth)
                    place += terms
                products[at, j * terms + k] += first
                products[at, j * terms + k + 1] += second
                products[at, j * terms + k + 2] += third
                products[at, j * terms + k + 3] += fourth
                k += 4
            while k < terms:
                even = odd = 0.0
                place = start
                while place + terms < stop:
                    even = fma(totals[item, place + j], totals[item, place + k], even)
                    place += terms
                    odd = fma(totals[item, place + j], totals[item, place + k], odd)
                    place += terms
                if place < stop:
                    even = fma(totals[item, place + j], totals[item, place + k], even)
                products[at, j * terms + k] += even + odd
                k += 1


@inlined
def total_cells(
    item: int,
    terms: int,
    offsets: Ints,
    shares: Ints,
    keys: IntTable,
    lows: Ints,
    scores: FloatMatrix,
    tables: CellTables,
    products: FloatMatrix,
) -> None:
    n_kinds, n_rows = 2 * lows.shape[0], offsets[offsets.shape[0] - 1]
    kind, n_responses = item % n_kinds, scores.shape[0] // n_rows
    column, low, in_runs = kind // 2 + 1, lows[kind // 2], kind % 2 == 1
    address, stride, storage = keys[column, ADDRESS], keys[column, STRIDE], keys[column, STORAGE]
    run_address, run_stride, run_storage = keys[0, ADDRESS], keys[0, STRIDE], keys[0, STORAGE]
    n_cells, run = 0, 0.0
    for fit in range(shares[item // n_kinds], shares[item // n_kinds + 1]):
        at, group = kind * (products.shape[0] // n_kinds) + fit, fit // n_responses
        first_row = fit % n_responses * n_rows
        before_fit = before_run = multiplied = n_cells
        for row in range(offsets[group], offsets[group + 1]):
            if isnan(scores[first_row + row, 0]):
                continue
            own_run = load(run_address + row * run_stride, run_storage) if in_runs else run
            if own_run != run:
                run, before_run = own_run, n_cells
                if n_cells - multiplied >= BUFFER:
                    count = n_cells - multiplied
                    add_cell_products(tables.totals, item, count, terms, products, at)
                    multiplied = n_cells
            code = int(load(address + row * stride, storage)) - low
            code = min(max(code, 0), tables.slot.shape[1] - 1)  # a skipped group's are arbitrary
            if tables.slot[item, code] > before_run:
                place = (tables.slot[item, code] - 1 - multiplied) * terms
                for j in range(terms):
                    tables.totals[item, place + j] += scores[first_row + row, j]
            else:
                place = (n_cells - multiplied) * terms
                for j in range(terms):
                    tables.totals[item, place + j] = scores[first_row + row, j]
                n_cells += 1
                tables.slot[item, code] = n_cells
        add_cell_products(tables.totals, item, n_cells - multiplied, terms, products, at)
        for j in range(terms):
            for k in range(j):
                products[at, j * terms + k] = products[at, k * terms + j]
        products[at, terms * terms] = n_cells - before_fit


def _example(problem: Problem) -> Example:
    terms, codes, scores = problem.terms, problem.codes(), problem.normal(problem.n_rows, 1)
    scores[5] = np.nan
    return {
        "offsets": problem.edges,
        "shares": np.arange(0, N_GROUPS + 1, 2),
        "keys": [InPlace(np.arange(problem.n_rows) // 9), InPlace(codes + 7)],
        "lows": np.array([7]),
        "scores": scores * problem.normal(terms),
        "slot": np.zeros((N_GROUPS, 3)),
        "totals": np.zeros((N_GROUPS, (3 + BUFFER) * terms)),
        "products": np.zeros((2 * N_GROUPS, terms * terms + 1)),
    }


@checked_on(_example)
@kernel
def sum_cell_products(
    item: int,
    offsets: Ints,
    shares: Ints,
    keys: IntTable,
    lows: Ints,
    scores: FloatMatrix,
    tables: CellTables,
    products: FloatMatrix,
) -> None:
    """Add to `products[kind * n_fits + fit]` the products of a fit's cells, then their number.

    Kind 2c has the cells of column c + 1 of `keys`, whose codes start at `lows[c]`. Kind 2c + 1
    divides them by the runs of column 0. An item has one kind and one share of the fits.
    `scores` has each response's rows in turn, and starts an unusable row with NaN.
    """
    terms = scores.shape[1]
    if terms == 2:  # such short loops take twice as long unless the compiler knows their length
        total_cells(item, 2, offsets, shares, keys, lows, scores, tables, products)
    elif terms == 3:
        total_cells(item, 3, offsets, shares, keys, lows, scores, tables, products)
    elif terms == 4:
        total_cells(item, 4, offsets, shares, keys, lows, scores, tables, products)
    else:
        total_cells(item, terms, offsets, shares, keys, lows, scores, tables, products)
