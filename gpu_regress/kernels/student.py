"""Two-sided p-values of Student's t, to about 1e-13 relative error.

With a = df/2 and x = df/(df + t²), the p-value is the incomplete beta function I(x; a, 1/2). The
recurrence in a gives a series of positive terms. Where x is small that series is summed to its
end; elsewhere only until a is large enough for the expansion in incomplete gamma functions of
DiDonato and Morris (1992).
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
    Lanes,
    Mask,
    Scratch,
    any_lane,
    checked_on,
    erfc,
    exp,
    fma,
    kernel,
    log1p,
    sqrt,
    where,
    with_lane,
)
from gpu_regress.kernels.packed import gather, scatter

LARGE_A = 9.0
ROOT_PI = 1.772453850905516
# The Taylor coefficients of (sinh(y/2) / (y/2)) ** -0.5, in powers of y².
EXPANSION = (
    1.0,
    -0.020833333333333332,
    0.000390625,
    -7.879670965608466e-06,
    1.6967665791721782e-07,
    -3.805064191721906e-09,
    8.748377596315407e-11,
    -2.044523359411974e-12,
    4.833351797967704e-14,
    -1.152434101767386e-15,
    2.76605204359937e-17,
    -6.67428195089166e-19,
)
N_EXPANSION = len(EXPANSION)


def gamma_expansion(rate: Lanes, y: Lanes, tail: Lanes, boundary: Lanes, wanted: Mask) -> Lanes:
    """I(exp(-y); a, 1/2) times B(a, 1/2) sqrt(rate / pi), for large rate = a - 1/4 and y up to 1.

    With u = sqrt(rate y), `tail` is erfc(u) and `boundary` is u exp(-u²) / sqrt(pi).
    """
    per_rate, total = 1.0 / rate, tail
    for n in range(1, N_EXPANSION):
        if not any_lane(wanted):
            break
        tail = fma(2 * n - 1.5, tail, boundary) * per_rate
        tail = fma(2 * n - 0.5, tail, boundary * y) * per_rate
        boundary *= y * y
        total = where(wanted, fma(EXPANSION[n], tail, total), total)
        wanted &= abs(EXPANSION[n] * tail) > 1e-16 * total
    return total


def student_tail(size: Lanes, a: Lanes, large_a: Lanes, per_whole: Lanes, leading: Lanes) -> Lanes:
    """The p-value at a finite `size` = |t| / sqrt(df)."""
    moderate = size < 1e100
    y = log1p(where(moderate, size * size, size)) * where(moderate, 1.0, 2.0)
    near, total = y < 1.0, 0.0
    if any_lane(near):
        rate = large_a - 0.25
        root = sqrt(rate * y)
        expanded = gamma_expansion(rate, y, erfc(root), exp(-rate * y) * root / ROOT_PI, near)
        total = where(near, expanded * per_whole, 0.0)
    adding = ~near | (a < large_a)
    if any_lane(adding):
        x = 1.0 / fma(size, size, 1.0)
        term = leading * exp(-a * y) * where(moderate, size * sqrt(x), 1.0)
        while any_lane(adding):
            total += where(adding, term, 0.0)
            term *= x * ((a + 0.5) / (a + 1.0))
            a += 1.0
            adding &= (near & (a < large_a)) | (~near & (term > 1e-17 * total))
    return min(total, 1.0)


def _example(problem: Problem) -> Example:
    statistic, df = problem.normal(N_GROUPS, 3) * [1, 5, 30], np.diff(problem.edges)
    return {"statistic": statistic, "df": df, "p_value": np.zeros_like(statistic)}


@checked_on(_example)
@kernel
def two_sided_p_values(
    item: int,
    statistic: FloatMatrix,
    df: Floats,
    p_value: FloatMatrix,
    index: Annotated[IntMatrix, Scratch(1, "LANES")],
) -> None:
    """A fit's p-values in each lane. Infinite degrees of freedom give the normal distribution's."""
    freedom = 0.0
    for lane in range(LANES):
        index[0, lane] = min(item * LANES + lane, df.shape[0] - 1)
        freedom = with_lane(freedom, lane, df[index[0, lane]])
    normal, student = freedom == INFINITY, (freedom > 0.0) & (freedom < INFINITY)
    a = large_a = where(student, freedom / 2.0, LARGE_A)
    growth = 1.0  # of a B(a, 1/2) from a to large_a
    while any_lane(large_a < LARGE_A):
        growth *= where(large_a < LARGE_A, (large_a + 1.0) / (large_a + 0.5), 1.0)
        large_a += where(large_a < LARGE_A, 1.0, 0.0)
    per_whole = 1.0 / gamma_expansion(large_a - 0.25, 0.0, 1.0, 0.0, student)
    leading = growth * per_whole * sqrt(large_a - 0.25) / (ROOT_PI * large_a)

    for j in range(statistic.shape[1]):
        distance, found = abs(gather(statistic, index, 0, j)), NAN
        size = distance / sqrt(freedom)
        finite = student & (size < INFINITY)
        if any_lane(finite):
            tail = student_tail(where(finite, size, 0.0), a, large_a, per_whole, leading)
            found = where(finite, tail, NAN)
        if any_lane(normal):
            found = where(normal, erfc(distance * sqrt(0.5)), found)
        scatter(p_value, index, 0, j, where(student & (size == INFINITY), 0.0, found))
