"""`exp`, `log`, `log1p` and `erfc` for all lanes at once, to a few units in the last place.

The C library takes one value at a time, which would be most of the cost of a logistic regression.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from cpu_fallback import lanes as basic
from cpu_fallback.lanes import INT64, LANES, lanes, libm

_fma, _where, _power_of_two_below = (
    basic.PRIMITIVES[name] for name in ("fma", "where", "power_of_two_below")
)
_BITS = ir.VectorType(INT64, LANES)
_WHOLE = 2.0**52  # from here up, a float's last bits are a whole number
_LN2, _LN2_REST = math.log(2.0), 2.3190468138462996e-17
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, 1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(21, 1, -2))
# (1 + 2x) exp(x²) erfc(x) in powers of (x - 4) / (x + 4): `mpmath.chebyfit` for x up to 28.
_ERFC_SERIES = (
    -8.906208663934622e-09, -9.456271524915692e-09, 1.0181247475149971e-07, 5.883230632914435e-08,
    -8.187662562915786e-07, 3.0994402010831546e-07, 5.706827475068264e-06, -1.1232086023404734e-05,
    -2.4398609353512906e-05, 0.00015062567141369432, -0.00019925669640425623,
    -0.0007577743061693371, 0.005031969952329153, -0.016197733895959854, 0.03716751554242076,
    -0.06633036582729279, 0.09373283499798463, -0.10103906603558063, 0.06809705425470212,
    0.015379652102606133, -0.13962111684056255, 1.2329951186255526,
)  # fmt: skip


@intrinsic
def _last_bits_as_exponent(context: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        moved = builder.shl(builder.bitcast(values[0], _BITS), _BITS(52))
        return builder.bitcast(moved, values[0].type)

    return lanes(lanes), emit


@intrinsic
def _biased_exponent(context: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        field = builder.lshr(builder.bitcast(values[0], _BITS), _BITS(52))
        return builder.sitofp(
            builder.trunc(field, ir.VectorType(basic.INT32, LANES)), values[0].type
        )

    return lanes(lanes), emit


@register_jitable
def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    """Of an even number of coefficients, the highest power's first."""
    square, odd, even = x * x, 0.0 * x, 0.0 * x
    for at in range(0, len(coefficients), 2):  # two short chains wait less than one long one
        odd, even = _fma(odd, square, coefficients[at]), _fma(even, square, coefficients[at + 1])
    return _fma(odd, x, even)


def _exp(x: Any) -> Any:
    x = min(max(x, -746.0), 710.0)
    doublings = _fma(x, 1 / _LN2, 1.5 * _WHOLE) - 1.5 * _WHOLE
    rest = _fma(doublings, -_LN2_REST, _fma(doublings, -_LN2, x))
    total = 1.0 + _fma(_polynomial(rest, _EXP_SERIES), rest * rest, rest)
    # In two halves, since the whole power may be beyond the range of a float.
    half = _fma(doublings, 0.5, 1.5 * _WHOLE) - 1.5 * _WHOLE
    total *= _last_bits_as_exponent(half + (_WHOLE + 1023))
    return total * _last_bits_as_exponent(doublings - half + (_WHOLE + 1023))


def _log(x: Any) -> Any:
    # Bring both ends of the range inwards, then split into a power of two and a factor near 1.
    moved = _where(x < 1e-200, -100.0, _where(x > 1e200, 100.0, 0.0))
    inward = x * _last_bits_as_exponent((_WHOLE + 1023) - moved)
    power = _power_of_two_below(inward * math.sqrt(2.0))
    exponent = _biased_exponent(power) - 1023
    excess = inward * _last_bits_as_exponent((_WHOLE + 1023) - exponent) - 1.0
    ratio = excess / (2.0 + excess)  # log(1 + excess) is 2 atanh(ratio)
    square = ratio * ratio
    result = _fma(ratio, _fma(_polynomial(square, _ATANH_SERIES), square, -excess), excess)
    result = _fma(exponent + moved, _LN2, _fma(exponent + moved, _LN2_REST, result))
    result = _where(x > 0.0, result, _where(x == 0.0, -math.inf, math.nan))
    return _where(x == math.inf, x, result)


def _on_lanes(name: str, function: Any) -> Any:
    """Plain floats still go to the C library."""

    def typed(context: Any, x: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            if x == lanes:
                return context.compile_internal(builder, function, signature, values)
            return libm(name)(builder, *values)

        return lanes(lanes) if x == lanes else types.float64(types.float64), emit

    return intrinsic(typed)


_lane_log = _on_lanes("log", _log)


def _log1p(x: Any) -> Any:
    rounded = 1.0 + x
    lost = _where((rounded > 0.0) & (rounded < math.inf), (x - (rounded - 1.0)) / rounded, 0.0)
    return _lane_log(rounded) + lost


_lane_exp = _on_lanes("exp", _exp)


def _erfc(x: Any) -> Any:
    size = min(abs(x), 28.0)
    ratio = (size - 4.0) / (size + 4.0)
    scaled, exponent = _polynomial(ratio, _ERFC_SERIES) / _fma(2.0, size, 1.0), size * size
    tail = _fma(scaled, _fma(-size, size, exponent), scaled) * _lane_exp(-exponent)
    return _where(x < 0.0, 2.0 - tail, _where(x == 0.0, 1.0, tail))


PRIMITIVES = {
    "exp": _lane_exp,
    "log": _lane_log,
    "log1p": _on_lanes("log1p", _log1p),
    "erfc": _on_lanes("erfc", _erfc),
}
