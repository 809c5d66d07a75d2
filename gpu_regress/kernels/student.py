"""Two-sided p-values of Student's t, to about 1e-13 relative error.

With a = df/2 and x = df/(df + t²), the p-value is the incomplete beta function I(x; a, 1/2). The
recurrence in a gives a series of positive terms. Where x is small that series is summed to its
end; elsewhere only until a is large enough for the expansion in incomplete gamma functions of
DiDonato and Morris (1992).
"""

from gpu_regress.kernels.language import (
    INFINITY,
    NAN,
    FloatMatrix,
    Floats,
    erfc,
    exp,
    fma,
    kernel,
    log1p,
    sqrt,
)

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


def gamma_expansion(a: float, y: float) -> float:
    """I(exp(-y); a, 1/2) times B(a, 1/2) sqrt((a - 1/4) / pi), for large a and y up to 1."""
    rate = a - 0.25
    per_rate = 1.0 / rate
    tail = total = erfc(sqrt(rate * y))
    boundary = exp(-rate * y) * sqrt(rate * y) / ROOT_PI
    for n in range(1, N_EXPANSION):
        tail = fma(2 * n - 1.5, tail, boundary) * per_rate
        tail = fma(2 * n - 0.5, tail, boundary * y) * per_rate
        boundary *= y * y
        total = fma(EXPANSION[n], tail, total)
        if abs(EXPANSION[n] * tail) <= 1e-16 * total:
            break
    return total


@kernel
def two_sided_p_values(item: int, statistic: FloatMatrix, df: Floats, p_value: FloatMatrix) -> None:
    """One fit's p-values. Infinite degrees of freedom give the normal distribution's."""
    a = large_a = df[item] / 2.0
    if not 0.0 < a < INFINITY:
        for j in range(statistic.shape[1]):
            normal = erfc(abs(statistic[item, j]) * sqrt(0.5))
            p_value[item, j] = normal if a == INFINITY else NAN
        return
    growth = 1.0  # of a B(a, 1/2) from a to large_a
    while large_a < LARGE_A:
        growth *= (large_a + 1.0) / (large_a + 0.5)
        large_a += 1.0
    per_whole = 1.0 / gamma_expansion(large_a, 0.0)
    leading = growth * per_whole * sqrt(large_a - 0.25) / (ROOT_PI * large_a)

    for j in range(statistic.shape[1]):
        size = abs(statistic[item, j]) / sqrt(df[item])
        if not size < INFINITY:
            p_value[item, j] = 0.0 if size == INFINITY else NAN
            continue
        y = log1p(size * size) if size < 1e100 else 2.0 * log1p(size)
        total = gamma_expansion(large_a, y) * per_whole if y < 1.0 else 0.0
        if y >= 1.0 or a < large_a:
            x = 1.0 / fma(size, size, 1.0)
            term = leading * exp(-a * y) * (size * sqrt(x) if size < 1e100 else 1.0)
            step = a
            while (step < large_a) if y < 1.0 else (term > 1e-17 * total):
                total += term
                term *= x * ((step + 0.5) / (step + 1.0))
                step += 1.0
        p_value[item, j] = min(total, 1.0)
