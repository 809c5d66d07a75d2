"""Teaches Numba the `Lanes` and `Mask` types: SIMD registers, with their operators and maths.

Spelling the vectors out, rather than hoping for the auto-vectoriser, needs no fast-math, so every
lane gets exactly the IEEE arithmetic that the source shows.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model

from cpu_fallback.processor import LANES

DOUBLE, BIT, INT32, INT64 = ir.DoubleType(), ir.IntType(1), ir.IntType(32), ir.IntType(64)


class LanesType(types.Type):
    def __init__(self, scalar: Any) -> None:
        self.scalar = scalar
        super().__init__(f"Lanes({scalar})")

    def accepts(self, other: Any) -> bool:
        plain = types.Boolean if self.scalar == types.boolean else types.Number
        return other == self or isinstance(other, plain)

    def unify(self, context: Any, other: Any) -> Any:
        return self if self.accepts(other) else None

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if self.accepts(other) else None


lanes, mask = LanesType(types.float64), LanesType(types.boolean)


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(DOUBLE if kind == lanes else BIT, LANES))


@lower_cast(types.Number, LanesType)
@lower_cast(types.Boolean, LanesType)
def _broadcast(context: Any, builder: Any, source: Any, target: LanesType, value: Any) -> Any:
    empty = context.get_value_type(target)(ir.Undefined)
    scalar = context.cast(builder, value, source, target.scalar)
    first = builder.insert_element(empty, scalar, INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(INT32, LANES)(None))


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    declared = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), values)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        suffix = "f64" if values[0].type == DOUBLE else f"v{LANES}f64"
        return _call(builder, f"llvm.{name}.{suffix}", *values)

    return emit


def libm(name: str) -> Callable[..., Any]:
    """A function of the C library, for a plain float."""
    return lambda builder, value: _call(builder, name, value)


def _define_operator(
    function: Any, operand: LanesType, arity: int, result: LanesType, emit: Callable[..., Any]
) -> None:
    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            if len(args) == arity and operand in args and all(map(operand.accepts, args)):
                return result(*[operand] * arity)
            return None

    lower_builtin(function, *[operand] * arity)(
        lambda context, builder, signature, values: emit(builder, *values)
    )


def _compare(symbol: str) -> Callable[..., Any]:
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda builder, a, b: compare(builder, symbol, a, b)


def _extreme(symbol: str) -> Callable[..., Any]:
    # As in Python, the first operand stays unless the second beats it.
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, b, a), b, a)


for _name, _method in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, "i" + _name)):
        _define_operator(_function, lanes, 2, lanes, getattr(ir.IRBuilder, _method))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_operator(getattr(operator, _name), lanes, 2, mask, _compare(_symbol))
for _function in (operator.and_, operator.iand):
    _define_operator(_function, mask, 2, mask, ir.IRBuilder.and_)
for _function in (operator.or_, operator.ior):
    _define_operator(_function, mask, 2, mask, ir.IRBuilder.or_)
_define_operator(operator.invert, mask, 1, mask, ir.IRBuilder.not_)
_define_operator(operator.neg, lanes, 1, lanes, ir.IRBuilder.fneg)
_define_operator(abs, lanes, 1, lanes, _llvm("fabs"))
_define_operator(min, lanes, 2, lanes, _extreme("<"))
_define_operator(max, lanes, 2, lanes, _extreme(">"))


def _emitting(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    return signature, lambda context, builder, _, values: emit(builder, *values)


def _widest(*operands: Any) -> tuple[Any, Any]:
    """The number type and the truth type of an operation on these operands."""
    if any(isinstance(operand, LanesType) for operand in operands):
        return lanes, mask
    return types.float64, types.boolean


def _unary(emit: Callable[..., Any]) -> Any:
    def typed(context: Any, x: Any) -> Any:
        number, _ = _widest(x)
        return _emitting(number(number), emit)

    return intrinsic(typed)


def _keep_exponent(builder: Any, value: Any) -> Any:
    bits = INT64 if value.type == DOUBLE else ir.VectorType(INT64, LANES)
    return builder.bitcast(
        builder.and_(builder.bitcast(value, bits), bits(0x7FF << 52)), value.type
    )


@intrinsic
def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    number, _ = _widest(a, b, c)
    return _emitting(number(number, number, number), _llvm("fma"))


@intrinsic
def _isnan(context: Any, x: Any) -> Any:
    number, truth = _widest(x)
    return _emitting(truth(number), lambda builder, x: builder.fcmp_unordered("!=", x, x))


@intrinsic
def _where(context: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
    number, truth = _widest(test, chosen, otherwise)
    return _emitting(number(truth, number, number), ir.IRBuilder.select)


@intrinsic
def _any_lane(context: Any, test: Any) -> Any:
    def emit(builder: Any, test: Any) -> Any:
        bits = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(test, bits), bits(0))

    return _emitting(types.boolean(mask), emit)


@intrinsic
def _in_lane(context: Any, x: Any, lane: Any) -> Any:
    return _emitting(types.float64(lanes, types.int64), ir.IRBuilder.extract_element)


@intrinsic
def _with_lane(context: Any, x: Any, lane: Any, value: Any) -> Any:
    return _emitting(
        lanes(lanes, types.int64, types.float64),
        lambda builder, x, lane, value: builder.insert_element(x, value, lane),
    )


PRIMITIVES = {
    "fma": _fma,
    "sqrt": _unary(_llvm("sqrt")),
    "power_of_two_below": _unary(_keep_exponent),
    "isnan": _isnan,
    "where": _where,
    "any_lane": _any_lane,
    "in_lane": _in_lane,
    "with_lane": _with_lane,
}
