"""Subtracting minor effects from columns, and then the mean of each major cell.

parts.py says what an item is.
"""

from typing import NamedTuple

from gpu_regress.kernels.language import (
    INFINITY,
    LANES,
    NAN,
    FloatMatrix,
    Floats,
    Ints,
    Lanes,
    checked_on,
    fma,
    in_lane,
    isnan,
    kernel,
    load_run,
    sqrt,
    where,
    with_lane,
)
from gpu_regress.kernels.packed import normalizer
from gpu_regress.kernels.parts import (
    ALL_WEIGHT,
    CELL_WEIGHT,
    LEAST,
    MEANS,
    MINUS_HEAVIEST,
    MINUS_MOST,
    NO_CELL,
    SCALE,
    SHIFT,
    SPREAD,
    SQUARES,
    TALLY_COUNT,
    TALLY_WEIGHT,
    TOTAL,
    WEIGHT,
    Parts,
    Work,
    add_to_slots,
    at,
    end_of,
    example_parts,
    fetch_ahead,
    sum_over_minors,
)


class Values(NamedTuple):
    values: Floats  # row after row. Any further columns of a panel count as zeros
    width: int


def lanes_in(width: int, panel: int) -> Lanes:
    """Positive in the lanes that hold one of the first `width` columns."""
    left = 0.0
    for lane in range(LANES):
        left = with_lane(left, lane, width - panel * LANES - lane)
    return left


def values_at(data: Values, place: int, panel: int, real: Lanes) -> Lanes:
    return where(real > 0.0, load_run(data.values, place * data.width + panel * LANES), 0.0)


def nearest_zero(least: Lanes, minus_most: Lanes) -> Lanes:
    """A shift within a range that no outlier can drag away, and that is exact for a constant."""
    return where(least <= -minus_most, min(max(least, 0.0), -minus_most), 0.0)


def scale_of(work: Work, part: int, panel: int) -> Lanes:
    """What keeps the weighted squares of a group's values in range, given its first part."""
    least = work.ranges[part, at(work, LEAST, panel)]
    minus_most = work.ranges[part, at(work, MINUS_MOST, panel)]
    shift = nearest_zero(least, minus_most)
    largest = max(-minus_most - shift, shift - least)
    root = sqrt(-work.ranges[part, at(work, MINUS_HEAVIEST, panel)])
    return normalizer(where(largest > 0.0, largest, 1.0) * where(root > 0.0, root, 1.0))


def shift_of_end(parts: Parts, work: Work, end: int, panel: int) -> Lanes:
    total = parts.end_total[end]
    least = work.end_ranges[total, at(work, LEAST, panel)]
    return nearest_zero(least, work.end_ranges[total, at(work, MINUS_MOST, panel)])


@checked_on(example_parts)
@kernel
def weigh_minor_cells(
    item: int, chosen: Ints, parts: Parts, weight: Floats, tally: FloatMatrix
) -> None:
    """Add each row to its slots. A slot has a cache line, so no two threads share one."""
    part = chosen[item]
    base = parts.slot_base[part]
    for place in range(parts.edges[part], parts.edges[part + 1]):
        if weight[place] > 0.0:
            for effect in range(parts.slots.shape[1]):
                tally[parts.slots[place, effect] + base, TALLY_WEIGHT] += weight[place]
                tally[parts.slots[place, effect] + base, TALLY_COUNT] += 1.0


@checked_on(example_parts)
@kernel
def survey_values(item: int, chosen: Ints, parts: Parts, work: Work, data: Values) -> None:
    """Find the range of each end, and that of the part's rows that share their major cell."""
    part, panel = chosen[item // work.effects.shape[1]], item % work.effects.shape[1]
    real, last = lanes_in(data.width, panel), parts.edges[part + 1]
    least = minus_most = INFINITY
    heaviest, cell, start = 0.0, parts.opening[part], parts.edges[part]
    while start < last:
        stop, count = min(parts.starts[cell + 1], last), 0
        low = minus_high = INFINITY
        for place in range(start, stop):
            if work.weight[place] > 0.0:
                value = values_at(data, place, panel, real)
                low, minus_high = min(low, value), min(minus_high, -value)
                heaviest = max(heaviest, work.weight[place])
                count += 1
        if count > 1:
            least, minus_most = min(least, low), min(minus_most, minus_high)
        end = end_of(parts, part, cell)
        if end != NO_CELL:
            work.end_ranges[end, at(work, LEAST, panel)] = low
            work.end_ranges[end, at(work, MINUS_MOST, panel)] = minus_high
        cell, start = cell + 1, stop
    work.ranges[part, at(work, LEAST, panel)] = least
    work.ranges[part, at(work, MINUS_MOST, panel)] = minus_most
    work.ranges[part, at(work, MINUS_HEAVIEST, panel)] = -heaviest


def rest_of(
    parts: Parts, work: Work, place: int, panel: int, value: Lanes, shift: Lanes, scale: Lanes
) -> Lanes:
    return (value - shift - sum_over_minors(parts, place, work.effects, panel)) * scale


@checked_on(example_parts)
@kernel
def sum_ends(item: int, chosen: Ints, parts: Parts, work: Work, data: Values) -> None:
    """For `centre_values`, sum the pieces of major cells."""
    part, panel = chosen[item // work.effects.shape[1]], item % work.effects.shape[1]
    real = lanes_in(data.width, panel)
    scale = scale_of(work, parts.first_part[parts.owner[part]], panel)
    for end in range(2 * part, 2 * part + 2):
        cell = parts.end_cell[end]
        if cell == NO_CELL:
            continue
        shift, total, weight, all_weight = shift_of_end(parts, work, end, panel), 0.0, 0.0, 0.0
        start = max(parts.starts[cell], parts.edges[part])
        for place in range(start, min(parts.starts[cell + 1], parts.edges[part + 1])):
            all_weight += abs(work.weight[place])
            if work.weight[place] > 0.0:
                value = values_at(data, place, panel, real)
                rest = rest_of(parts, work, place, panel, value, shift, scale)
                total = fma(work.weight[place], rest, total)
                weight += work.weight[place]
        work.end_sums[end, at(work, CELL_WEIGHT, panel)] = weight
        work.end_sums[end, at(work, ALL_WEIGHT, panel)] = all_weight
        work.end_sums[end, at(work, TOTAL, panel)] = total


def fit_lone_row(parts: Parts, work: Work, place: int, panel: int, residual: Lanes) -> None:
    for effect in range(parts.minors.shape[1]):
        if work.tally[parts.minors[place, effect], TALLY_COUNT] == 1.0:
            work.effects[parts.minors[place, effect], panel] += residual
            return


def keep_residual(data: Values, place: int, panel: int, residual: Lanes) -> None:
    first, count = place * data.width + panel * LANES, data.width - panel * LANES
    for lane in range(LANES):
        if lane < count:
            data.values[first + lane] = in_lane(residual, lane)


@checked_on(example_parts)
@kernel
def centre_values(
    item: int,
    chosen: Ints,
    parts: Parts,
    work: Work,
    data: Values,
    fitted: FloatMatrix,
    major_weight: Floats,
) -> None:
    """Find the residuals, given the minor effects, and their sums of squares.

    If `fitted` is empty, add the weighted residuals to their slots of `product`. Otherwise it gets
    the major effects, and the residuals replace the values. Only rows left out end as NaN.
    """
    part, panel = chosen[item // work.effects.shape[1]], item % work.effects.shape[1]
    first, is_final = parts.first_part[parts.owner[part]], fitted.shape[0] > 0
    real, last, base = lanes_in(data.width, panel), parts.edges[part + 1], parts.slot_base[part]
    least = work.ranges[first, at(work, LEAST, panel)]
    centre = nearest_zero(least, work.ranges[first, at(work, MINUS_MOST, panel)])
    scale = scale_of(work, first, panel)
    per_scale, spread, means, squares, shared_weight = 1.0 / scale, 0.0, 0.0, 0.0, 0.0
    cell, start = parts.opening[part], parts.edges[part]
    while start < last:
        stop, end = min(parts.starts[cell + 1], last), end_of(parts, part, cell)
        total, weight, all_weight = 0.0, 0.0, 0.0
        if end == NO_CELL:
            low = minus_high = INFINITY
            for place in range(start, stop):
                all_weight += abs(work.weight[place])
                if work.weight[place] > 0.0:
                    value = values_at(data, place, panel, real)
                    low, minus_high = min(low, value), min(minus_high, -value)
                    weight += work.weight[place]
            shift = nearest_zero(low, minus_high)
            for place in range(start, stop):
                if work.weight[place] > 0.0:
                    value = values_at(data, place, panel, real)
                    rest = rest_of(parts, work, place, panel, value, shift, scale)
                    total = fma(work.weight[place], rest, total)
        else:
            shift, end = shift_of_end(parts, work, end, panel), parts.end_total[end]
            total = work.end_sums[end, at(work, TOTAL, panel)]
            weight = work.end_sums[end, at(work, CELL_WEIGHT, panel), 0]
            all_weight = work.end_sums[end, at(work, ALL_WEIGHT, panel), 0]
        mean = total / (weight if weight > 0.0 else 1.0)
        for place in range(start, stop):
            if parts.minors.shape[1] > 0:
                fetch_ahead(parts, work, place, base, panel, work.effects_address)
            own, value = work.weight[place], values_at(data, place, panel, real)
            residual = rest_of(parts, work, place, panel, value, shift, scale) - mean
            if own > 0.0 and own < weight:
                away = (value - centre) * scale
                spread = fma(own * away, away, spread)
                shared_weight += own
            if own > 0.0:
                squares = fma(own * residual, residual, squares)
            if is_final:
                residual *= per_scale
                if own < 0.0:
                    fit_lone_row(parts, work, place, panel, residual)
                    residual -= residual  # an infinity must still spoil the fit
                residual = where(isnan(residual), INFINITY, residual)
                keep_residual(data, place, panel, NAN if own == 0.0 else residual)
            elif own > 0.0:
                add_to_slots(parts, place, base, work.product, panel, own * residual)
        if start == parts.starts[cell]:
            means = fma(total, mean, means)
        if is_final and start == parts.starts[cell]:
            major_weight[cell], effect = all_weight, fma(mean, per_scale, shift)
            for lane in range(min(LANES, fitted.shape[1] - panel * LANES)):
                fitted[cell, panel * LANES + lane] = in_lane(effect, lane)
        cell, start = cell + 1, stop
    work.facts[part, at(work, SHIFT, panel)] = centre
    work.facts[part, at(work, SCALE, panel)] = scale
    work.sums[part, at(work, WEIGHT, panel)] = shared_weight
    work.sums[part, at(work, SPREAD, panel)] = spread
    work.sums[part, at(work, MEANS, panel)] = means
    work.sums[part, at(work, SQUARES, panel)] = squares
