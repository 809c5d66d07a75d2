"""The middle of a sandwich covariance: products of scores, in whitened coordinates.

Every estimator is a sum of outer products, of single scores (HC), of each cluster's total, or of
the totals in a sliding window (which is what Bartlett's weights amount to).
"""

from typing import Annotated

from gpu_regress.kernels.language import (
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    IntMatrix,
    LaneMatrix,
    Lanes,
    Scratch,
    Size,
    in_lane,
    kernel,
    sqrt,
    where,
    with_lane,
)
from gpu_regress.kernels.packed import load_factor, scatter
from gpu_regress.kernels.rows import (
    CURSOR_FIELDS,
    EXTRA,
    FIT,
    FREQUENCY,
    PRECISION,
    ROOT_WEIGHT,
    ROW_COUNT,
    WEIGHT_FIELDS,
    Rows,
    block_length,
    open_tiles,
    point_at_fit,
    point_at_tile,
    read_block,
    read_side,
)
from gpu_regress.kernels.whiten import MISFIT, SQUARES, add_products, whiten_block

PLAIN, HC2, HC3, CLUSTER, BARTLETT = range(5)
FULL_LEVERAGE = 1.0 - 1e-11  # rounding cannot tell a leverage above this from 1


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
            multiplier *= precision * (frequency if method == CLUSTER else sqrt(frequency))
        if method == HC2 or method == HC3:
            leverage = precision * (per_row[SQUARES, i] + (weight[EXTRA, i] if has_extra else 0.0))
            rest = where(leverage < FULL_LEVERAGE, 1.0 - leverage, NAN)
            multiplier /= rest if method == HC3 else sqrt(rest)
        block[terms, i] = where(weight[ROOT_WEIGHT, i] > 0.0, multiplier, 0.0)
    for j in range(terms):
        for i in range(min(n, block.shape[1])):
            block[j, i] *= block[terms, i]


def total_clusters(
    block: LaneMatrix,
    weight: LaneMatrix,
    per_row: LaneMatrix,
    n: int,
    terms: int,
    left: Lanes,
    cluster: Lanes,
    running: LaneMatrix,
) -> tuple[Lanes, Lanes]:
    """Leave a cluster's total in the row after its last, and zeros elsewhere.

    Returns the cluster that is still open, and how many began.
    """
    begun = 0.0
    for i in range(min(n, block.shape[1])):
        begins = (weight[ROOT_WEIGHT, i] > 0.0) & (weight[EXTRA, i] != cluster)
        cluster = where(begins, weight[EXTRA, i], cluster)
        begun += where(begins, 1.0, 0.0)
        per_row[MISFIT, i] = where(begins | (left == i), 1.0, 0.0)
    for j in range(terms):
        total = running[0, j]
        for i in range(min(n, block.shape[1])):
            closed = total * per_row[MISFIT, i]
            total = (total - closed) + block[j, i]
            block[j, i] = closed
        running[0, j] = total
    return cluster, begun


def total_windows(
    block: LaneMatrix,
    weight: LaneMatrix,
    n: int,
    terms: int,
    left: Lanes,
    lags: int,
    position: IntMatrix,
    recent: LaneMatrix,
    running: LaneMatrix,
) -> None:
    """Replace each score by its total with the `lags` usable ones before it, past the end too."""
    for lane in range(LANES):
        end = in_lane(left, lane)
        for i in range(min(n, block.shape[1])):
            if weight[ROOT_WEIGHT, i, lane] > 0.0 or end <= i < end + lags:
                oldest = position[0, lane]
                position[0, lane] = oldest + 1 if oldest < lags else 0
                for j in range(terms):
                    total = running[0, j, lane] + (block[j, i, lane] - recent[oldest, j, lane])
                    recent[oldest, j, lane] = block[j, i, lane]
                    running[0, j, lane] = block[j, i, lane] = total


@kernel
def sum_score_products(
    item: int,
    rows: Rows,
    terms: Size,
    height: Size,
    method: Size,
    lags: Size,
    has_extra: int,
    factors: FloatMatrix,
    sigma: Floats,
    totals: FloatMatrix,
    cursor: Annotated[IntMatrix, Scratch(CURSOR_FIELDS, "LANES")],
    r: Annotated[LaneMatrix, Scratch("terms + 2", "terms + 1")],
    block: Annotated[LaneMatrix, Scratch("terms + 1", "height")],
    weight: Annotated[LaneMatrix, Scratch(WEIGHT_FIELDS, "height")],
    per_row: Annotated[LaneMatrix, Scratch(3, "height")],
    meat: Annotated[LaneMatrix, Scratch("terms", "terms")],
    running: Annotated[LaneMatrix, Scratch(1, "terms")],
    recent: Annotated[LaneMatrix, Scratch("lags + 1", "terms")],
    position: Annotated[IntMatrix, Scratch(1, "LANES")],
) -> None:
    """For each tile: the matrix of products in units of sigma², then the number of clusters.

    EXTRA holds the cluster's code, with a cluster's rows together in one tile; or, for HC2 and
    HC3, what absorbed effects add to ‖z‖².
    """
    longest = open_tiles(item, rows, cursor) + (1 if method == CLUSTER else lags)
    point_at_fit(rows, cursor)
    load_factor(factors, cursor, FIT, terms, r)
    spread = left = 0.0
    for lane in range(LANES):
        spread = with_lane(spread, lane, sigma[cursor[FIT, lane]])
        left = with_lane(left, lane, cursor[ROW_COUNT, lane])
        position[0, lane] = 0
    per_sigma = where(spread > 0.0, 1.0 / spread, 0.0)
    for j in range(terms):
        running[0, j] = 0.0
        for k in range(terms):
            meat[k, j] = 0.0
        for k in range(lags + 1):
            recent[k, j] = 0.0
    cluster, n_clusters = NAN, 0.0
    done = 0
    while done < longest:
        n = block_length(longest, done, height)
        read_block(rows, cursor, done, n, terms, terms + 1, block, weight)
        if has_extra:
            read_side(rows, cursor, EXTRA, done, n, weight)
        whiten_block(r, block, weight, n, terms, per_row)
        to_scores(rows.weighted, method, has_extra, per_sigma, block, weight, per_row, n, terms)
        if method == CLUSTER:
            cluster, begun = total_clusters(
                block, weight, per_row, n, terms, left, cluster, running
            )
            n_clusters += begun
        elif method == BARTLETT:
            total_windows(block, weight, n, terms, left, lags, position, recent, running)
        add_products(block, n, terms, meat)
        done += height
        left -= height
    point_at_tile(rows, cursor, 0)
    for j in range(terms):
        for k in range(terms):
            scatter(totals, cursor, FIT, j * terms + k, meat[min(j, k), max(j, k)])
    scatter(totals, cursor, FIT, terms * terms, n_clusters)
