"""The value and the gradient of an expression in the coefficients, for all the fits at once."""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpu_regress.backends import Array

PLACEHOLDER = "_term"  # a coefficient's name in an expression, before its place
# Each function's derivative, from its argument and its value.
FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "exp": lambda x, value: value,
    "log": lambda x, value: 1 / x,
    "sqrt": lambda x, value: 0.5 / value,
    "abs": lambda x, value: x / value,
}


class Dual(NamedTuple):
    """Each number is an array with a value for each fit, or a scalar for all."""

    value: Any
    slopes: dict[int, Any]  # for the coefficients that it has, by place
    is_linear: bool = True


def _chain(value: Any, is_linear: bool, *parts: tuple[Dual, Any]) -> Dual:
    """From the arguments of an operation, each with the derivative by it."""
    slopes: dict[int, Any] = {}
    for argument, derivative in parts:
        for place, slope in argument.slopes.items():
            slopes[place] = slopes.get(place, 0.0) + derivative * slope
    is_linear = is_linear and all(argument.is_linear for argument, _ in parts)
    return Dual(value, slopes, is_linear or not slopes)


def _combine(operator: ast.operator, left: Dual, right: Dual, xp: Any) -> Dual:
    a, b = left.value, right.value
    match operator:
        case ast.Add():
            return _chain(a + b, True, (left, 1.0), (right, 1.0))
        case ast.Sub():
            return _chain(a - b, True, (left, 1.0), (right, -1.0))
        case ast.Mult():
            return _chain(a * b, not (left.slopes and right.slopes), (left, b), (right, a))
        case ast.Div() if right.slopes or b != 0:
            return _chain(a / b, not right.slopes, (left, 1 / b), (right, -(a / b) / b))
        case ast.Pow():
            log = (xp if left.slopes else np).log(a) if right.slopes else 0.0
            return _chain(a**b, False, (left, b * a ** (b - 1)), (right, a**b * log))
    raise ValueError("not an operation")


def differentiate(tree: ast.expr, estimate: Array, xp: Any) -> Dual:
    """At each row of `estimate`. Whatever is no such expression raises a `ValueError`."""
    match tree:
        case ast.Name(id=name):
            place = int(name.removeprefix(PLACEHOLDER))
            return Dual(estimate[:, place], {place: 1.0})
        case ast.Constant(value=int() | float() as number):
            return Dual(np.float64(number), {})
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            inner, times = differentiate(operand, estimate, xp), 1 - 2 * isinstance(sign, ast.USub)
            return _chain(times * inner.value, True, (inner, times))
        case ast.BinOp(left=left, op=operator, right=right):
            first, second = (differentiate(side, estimate, xp) for side in (left, right))
            return _combine(operator, first, second, xp)
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in FUNCTIONS:
            inner = differentiate(argument, estimate, xp)
            value = getattr(xp if inner.slopes else np, name)(inner.value)
            return _chain(value, False, (inner, FUNCTIONS[name](inner.value, value)))
    raise ValueError("not an expression")
