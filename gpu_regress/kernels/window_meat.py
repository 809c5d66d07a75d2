"""The middle of a window's sandwich covariance, in whitened coordinates as in scores.py."""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    checked_on,
    exp,
    fma,
    kernel,
    where,
    with_lane,
)
from gpu_regress.kernels.model_codes import BARTLETT
from gpu_regress.kernels.packed import entry_at, gather, load_factor, scatter, shift_at
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    EXTRA,
    FIRST_ROW,
    FIT,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    ROW_COUNT,
    TILE,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    read_block,
    read_side,
)
from gpu_regress.kernels.score_runs import clear_sums, total_runs, total_windows
from gpu_regress.kernels.scores import to_scores
from gpu_regress.kernels.whiten import add_products, whiten_block


def fade(
    weighted: int,
    cursor: IntMatrix,
    done: int,
    n: int,
    clock: Floats,
    newest: Lanes,
    rate: float,
    weight: LaneMatrix,
) -> None:
    """Multiply each row's precision by its decay."""
    for i in range(min(n, weight.shape[1])):
        time = 0.0
        for lane in range(LANES):
            row = min(cursor[FIRST_ROW, lane] + done + i, clock.shape[0] - 1)
            time = with_lane(time, lane, clock[row])
        if not weighted:
            weight[PRECISION, i] = weight[FREQUENCY, i] = 1.0
        weight[PRECISION, i] *= exp(rate * min(time - newest, 0.0))


def store_meat(meat: LaneMatrix, terms: int, index: IntMatrix, which: int, to: FloatMatrix) -> None:
    for j in range(terms):
        for k in range(terms):
            scatter(to, index, which, j * terms + k, meat[min(j, k), max(j, k)])


def _example(problem: Problem) -> Example:
    """Each window overlaps the one before it."""
    return problem.totals(problem.terms**2 + 1) | {
        "has_extra": 1,
        "moved_by": -np.minimum(np.arange(N_GROUPS), 5),
        "sigma": problem.positive(N_GROUPS),
        "clock": np.arange(problem.n_rows) / 1.0,
        "newest": problem.edges[1:] / 1.0,
        "rate": 0.1,
    }


@checked_on(_example, method=BARTLETT, lags=2)
@kernel
def sum_window_scores(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    method: Size,
    lags: Size,
    has_extra: int,
    moved_by: Ints,
    factors: FloatMatrix,
    sigma: Floats,
    clock: Floats,
    newest: Floats,
    rate: float,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(3, "height")],
    meat: Annotated[LaneMatrix, Scratch("terms", "terms")],
    running: Annotated[LaneMatrix, Scratch(2, "terms")],
    recent: Annotated[LaneMatrix, Scratch("lags + 1", "terms")],
) -> None:
    """`sum_score_products` for windows, which overlap: the tiles lay them end to end.

    A window's true rows are `moved_by` from there. With BARTLETT a window is one tile. If `rate`
    is not 0, weights decay with the time on the `clock` before the window's `newest`.
    """
    longest = open_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    load_factor(factors, cursor, FIT, terms, r)
    spread = left = now = oldest = 0.0
    for lane in range(LANES):
        cursor[FIRST_ROW, lane] += moved_by[cursor[FIT, lane]]
        spread = with_lane(spread, lane, sigma[cursor[FIT, lane]])
        left = with_lane(left, lane, cursor[ROW_COUNT, lane])
        if rate > 0.0:
            now = with_lane(now, lane, newest[cursor[FIT, lane]])
    if method == BARTLETT:
        longest += lags + 1
    per_sigma, weighted = where(spread > 0.0, 1.0 / spread, 0.0), rows.weighted + int(rate > 0.0)
    clear_sums(terms, lags, meat, running, recent)
    first_code, code, n_runs = NAN, NAN, 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        if has_extra:
            read_side(rows, cursor, EXTRA, done, n, weight)
        if rate > 0.0:
            fade(rows.weighted, cursor, done, n, clock, now, rate, weight)
        whiten_block(r, block, weight, n, terms, per_row)
        to_scores(weighted, method, 0, per_sigma, block, weight, per_row, n, terms)
        if method == BARTLETT:
            first_code, code, n_runs = total_runs(
                block, weight, per_row, n, terms, has_extra, left, first_code, code, n_runs, running
            )
            if lags > 0:
                oldest = total_windows(
                    block, per_row, n, terms, left, lags, oldest, recent, running
                )
        add_products(block, n, terms, meat)
        done += height
        left -= height
    store_meat(meat, terms, cursor, TILE, totals)
    scatter(totals, cursor, TILE, terms * terms, n_runs)


def _two_factors(problem: Problem) -> Example:
    products = problem.normal(N_GROUPS, problem.terms**2)
    return {"factors": problem.factors(), "squared": problem.factors(), "products": products}


@checked_on(_two_factors, height=lambda terms: terms + terms % 2)
@kernel
def whiten_squared(
    item: int,
    factors: FloatMatrix,
    squared: FloatMatrix,
    terms: Size,
    constant: Size,
    height: Size,
    products: FloatMatrix,
    index: Annotated[IntMatrix, Scratch(1, "LANES")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(3, "height")],
    meat: Annotated[LaneMatrix, Scratch("terms", "terms")],
) -> None:
    """T'BT, where `squared` is the factor of B. `height` is `terms`, rounded up to be even."""
    for lane in range(LANES):
        index[0, lane] = min(item * LANES + lane, factors.shape[0] - 1)
    load_factor(factors, index, 0, terms, r)
    for i in range(height):
        weight[ROOT_WEIGHT, i], block[terms, i] = 1.0, 0.0
    for j in range(terms):
        change, r[terms + 1, j] = gather(squared, index, 0, shift_at(j)) - r[terms + 1, j], 0.0
        for i in range(height):
            block[j, i] = 0.0
        for i in range(j + 1):
            block[j, i] = gather(squared, index, 0, entry_at(i, j))
            meat[i, j] = 0.0
        for i in range(min(constant, j)):
            block[j, i] = fma(change, block[i, i], block[j, i])
    whiten_block(r, block, weight, height, terms, per_row)
    add_products(block, height, terms, meat)
    store_meat(meat, terms, index, 0, products)
