"""The middle of a sandwich covariance: products of scores, in whitened coordinates.

Every estimator is a sum of outer products, of single scores (HC), of each cluster's total, or of
the periods' totals in a sliding window (which is what Bartlett's weights amount to). A cluster or a
period is a run of rows, and a cluster's window holds just that run.
"""

from typing import Annotated

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import (
    INFINITY,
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
    any_lane,
    checked_on,
    fma,
    in_lane,
    in_step,
    kernel,
    sqrt,
    where,
    with_lane,
)
from gpu_regress.kernels.model_codes import BARTLETT, CLUSTER, HC2, HC3
from gpu_regress.kernels.overlap import Overlap, example_overlap, fade, move_to_windows
from gpu_regress.kernels.packed import finish_scatter, gather, load_factor, scatter_later
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    EXTRA,
    FIRST_ROW,
    FIT,
    FREQUENCY,
    PANEL,
    PRECISION,
    ROOT_WEIGHT,
    ROW_COUNT,
    TILE,
    WEIGHT_FIELDS,
    Rows,
    any_in_step,
    block_length,
    choose_tiles,
    point_at_fit,
    point_at_tile,
    read_block,
    read_side,
    start_reading,
)
from gpu_regress.kernels.score_runs import (
    clear_sums,
    leave_out_first_windows,
    set_aside_first_runs,
    set_aside_last_runs,
    total_runs,
    total_windows,
)
from gpu_regress.kernels.whiten import MISFIT, SQUARES, add_products, whiten_block

FULL_LEVERAGE = 1.0 - 1e-11  # rounding cannot tell a leverage above this from 1

ALONG = MISFIT  # a row of `per_row`: a coordinate in the basis


def measure_within(
    basis: FloatMatrix,
    cursor: IntMatrix,
    block: LaneMatrix,
    n: int,
    terms: int,
    per_row: LaneMatrix,
) -> None:
    """Replace ‖z‖² by the part of it that lies along the rows of each lane's basis."""
    for i in range(min(n, block.shape[1])):
        per_row[SQUARES, i] = 0.0
    for direction in range(basis.shape[1] // terms):
        for i in range(min(n, block.shape[1])):
            per_row[ALONG, i] = 0.0
        for j in range(terms):
            entry = gather(basis, cursor, FIT, direction * terms + j)
            for i in range(min(n, block.shape[1])):
                per_row[ALONG, i] = fma(entry, block[j, i], per_row[ALONG, i])
        for i in range(min(n, block.shape[1])):
            per_row[SQUARES, i] = fma(per_row[ALONG, i], per_row[ALONG, i], per_row[SQUARES, i])


def to_scores(
    weighted: int,
    method: int,
    has_extra: int,
    per_sigma: Lanes,
    block: LaneMatrix,
    weight: LaneMatrix,
    per_row: LaneMatrix,
    n: int,
    terms: int,
) -> None:
    """Multiply each whitened row by its weighted residual, adjusted as the method says."""
    for i in range(min(n, block.shape[1])):
        multiplier, precision = block[terms, i] * per_sigma, 1.0
        if weighted:
            precision, frequency = weight[PRECISION, i], weight[FREQUENCY, i]
            in_runs = method == CLUSTER or method == BARTLETT
            multiplier *= precision * (frequency if in_runs else sqrt(frequency))
        if method == HC2 or method == HC3:
            leverage = precision * (per_row[SQUARES, i] + (weight[EXTRA, i] if has_extra else 0.0))
            rest = where(leverage < FULL_LEVERAGE, 1.0 - leverage, NAN)
            multiplier /= rest if method == HC3 else sqrt(rest)
        block[terms, i] = where(weight[ROOT_WEIGHT, i] > 0.0, multiplier, 0.0)
    for j in range(terms):
        for i in range(min(n, block.shape[1])):
            block[j, i] *= block[terms, i]


def keep_scores(
    rows: Rows,
    cursor: IntMatrix,
    done: int,
    terms: int,
    block: LaneMatrix,
    weight: LaneMatrix,
    kept: FloatMatrix,
) -> None:
    """Copy a block's scores to their response's share of `kept`; NaN for an unusable row."""
    for lane in range(LANES):
        share = kept.shape[0] // rows.n_responses * rows.panels[cursor[PANEL, lane], 0]
        first = share + cursor[FIRST_ROW, lane] + done
        count = min(cursor[ROW_COUNT, lane] - done, block.shape[1])
        for i in range(count):
            kept[first + i, 0] = block[0, i, lane] if weight[ROOT_WEIGHT, i, lane] > 0.0 else NAN
        for j in range(1, terms):
            for i in range(count):
                kept[first + i, j] = block[j, i, lane]


def _example(problem: Problem) -> Example:
    """Every other tile is one of several."""
    sizes, lags = np.diff(problem.edges), problem.sizes["lags"]
    first_end = np.cumsum([0, *np.minimum(sizes, 2 * lags + 2) * (np.arange(len(sizes)) % 2)])
    usual = problem.totals(problem.terms**2 + 1) | example_overlap(problem)
    return usual | {
        "has_extra": 1,
        "sigma": problem.positive(N_GROUPS),
        "basis": problem.normal(N_GROUPS, problem.terms) / problem.terms,
        "kept": np.zeros((problem.n_rows, problem.terms)),
        "first_end": first_end,
        "ends": np.zeros((first_end[-1], problem.terms + 2)),
    }


@checked_on(_example, method=HC3, lags=0, in_windows=0)
@in_step
@kernel
def sum_score_products(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    method: Size,
    lags: Size,
    in_windows: Size,
    has_extra: int,
    overlap: Overlap,
    factors: FloatMatrix,
    sigma: Floats,
    basis: FloatMatrix,
    first_end: Ints,
    ends: FloatMatrix,
    kept: FloatMatrix,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(3, "height")],
    meat: Annotated[LaneMatrix, Scratch("terms", "terms")],
    running: Annotated[LaneMatrix, Scratch(2, "terms")],
    recent: Annotated[LaneMatrix, Scratch("lags + 1", "terms")],
    own_end: Annotated[IntMatrix, Scratch(1, "LANES")],
) -> None:
    """For each tile: the matrix of products in units of sigma², then the runs not set aside.

    EXTRA holds the runs' codes, in order; without it, each row is a run. For HC2 and HC3 it holds
    what absorbed effects add to ‖z‖². A tile that is one of several has rows `first_end[tile]` to
    `first_end[tile + 1]` of its response's share of `ends`; with no such tile, both are empty.
    Leverages are those of the terms, or else of the orthonormal combinations of z in `basis`.
    With clusters, the scores themselves are left in `kept`, unless that is empty.
    `overlap` is read only `in_windows`.
    """
    longest = choose_tiles(item, rows, cursor)
    point_at_fit(rows, cursor)
    newest = move_to_windows(overlap, cursor) if in_windows else 0.0
    longest = start_reading(rows.table, rows.side, cursor[FIRST_ROW, 0], longest)
    decays = in_windows > 0 and overlap.rate > 0.0
    load_factor(factors, cursor, FIT, terms, r)
    in_runs = method == CLUSTER or method == BARTLETT
    spread = left = n_aside = oldest = 0.0
    for lane in range(LANES):
        spread = with_lane(spread, lane, sigma[cursor[FIT, lane]])
        left = with_lane(left, lane, cursor[ROW_COUNT, lane])
        own_end[0, lane] = 0
        tile = cursor[TILE, lane]
        if in_runs and ends.shape[0] > 0 and first_end[tile + 1] > first_end[tile]:
            share = ends.shape[0] // rows.n_responses * rows.panels[cursor[PANEL, lane], 0]
            own_end[0, lane] = share + first_end[tile]
            left, n_aside = with_lane(left, lane, INFINITY), with_lane(n_aside, lane, lags + 1)
    if in_runs and any_in_step(any_lane(n_aside == 0.0)):
        longest += lags + 1
    per_sigma = where(spread > 0.0, 1.0 / spread, 0.0)
    clear_sums(terms, lags, meat, running, recent)
    first_code, code, n_runs = NAN, NAN, 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        if has_extra:
            read_side(rows, cursor, EXTRA, done, n, weight)
        if decays:
            fade(rows.weighted, cursor, done, n, overlap, newest, weight)
        whiten_block(r, block, weight, n, terms, per_row)
        if (method == HC2 or method == HC3) and basis.shape[0] > 0:
            measure_within(basis, cursor, block, n, terms, per_row)
        weighted = rows.weighted + int(decays)
        to_scores(weighted, method, has_extra, per_sigma, block, weight, per_row, n, terms)
        if method == CLUSTER and kept.shape[0] > 0:
            keep_scores(rows, cursor, done, terms, block, weight, kept)
        if in_runs:
            is_early = any_lane((n_runs <= n_aside) & (n_aside > 0.0))
            first_code, code, n_runs = total_runs(
                block, weight, per_row, n, terms, has_extra, left, first_code, code, n_runs, running
            )
            if is_early:
                set_aside_first_runs(block, per_row, n, terms, n_aside, own_end, ends)
            if lags > 0:
                oldest = total_windows(
                    block, per_row, n, terms, left, lags, oldest, recent, running
                )
            if is_early:
                leave_out_first_windows(block, per_row, n, terms, n_aside)
        add_products(block, n, terms, meat)
        done += height
        left -= height
    for lane in range(LANES):
        if in_runs and in_lane(n_aside, lane) > 0.0:
            count = int(in_lane(n_runs, lane))
            first, last = in_lane(first_code, lane), in_lane(code, lane)
            count -= set_aside_last_runs(
                lane, terms, lags, count, first, last, own_end, recent, running, ends
            )
            n_runs = with_lane(n_runs, lane, count)
    point_at_tile(rows, cursor, 0)
    for j in range(terms):
        for k in range(terms):
            scatter_later(totals, cursor, FIT, j * terms + k, meat[min(j, k), max(j, k)])
    scatter_later(totals, cursor, FIT, terms * terms, n_runs)
    finish_scatter(totals, cursor, FIT)
