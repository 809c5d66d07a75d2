"""Translating a kernel's expressions to C++, and refusing those outside the subset."""

import ast
import math
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from gpu_regress.kernels.language import Type

INT, FLOAT, BOOL, NOTHING = Type("int64"), Type("float64"), Type("bool"), Type()
C_TYPES = {"int64": "Int", "float64": "double", "bool": "bool", "": "void"}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_BITWISE = {ast.BitAnd: "&", ast.BitOr: "|"}
_ROUNDING_DOWN = {ast.FloorDiv: "floor_divide", ast.Mod: "modulo"}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}


class UnsupportedError(TypeError):
    """A kernel uses something that the translator does not accept."""


@dataclass(frozen=True)
class Value:
    code: str
    kind: Type
    known: bool = False  # to the compiler, once the loops are unrolled
    extents: tuple[int | None, ...] = (None, None)  # of an array, where they are constants
    count: int = 0  # of a tuple of floats

    @property
    def is_scalar(self) -> bool:
        return self.kind in (INT, FLOAT, BOOL) and not self.count


def literal(number: bool | int | float) -> Value:
    if isinstance(number, bool):
        return Value(str(number).lower(), BOOL, True)
    if isinstance(number, int):
        return Value(f"Int({number})", INT, True)
    if math.isfinite(number):
        return Value(f"({number!r})", FLOAT, True)
    bits = "0x7FF8LL << 48" if math.isnan(number) else "0x7FFLL << 52"
    return Value(f"({'-' * (number < 0)}__longlong_as_double({bits}))", FLOAT, True)


class Expressions:
    """The expressions of one function. `variables` holds the names that may be read just now."""

    def __init__(self, function: FunctionType, variables: dict[str, Value]) -> None:
        self.function, self.variables = function, variables

    def call_function(self, function: FunctionType, arguments: list[Value], at: ast.AST) -> Value:
        raise NotImplementedError

    def refusal(self, node: ast.AST, reason: str = "is outside the subset") -> UnsupportedError:
        shown = ast.unparse(node).splitlines()[0]
        return UnsupportedError(f"{self.function.__name__}: `{shown}` {reason}")

    def global_value(self, node: ast.expr) -> Any:
        is_global = isinstance(node, ast.Name) and node.id not in self.function.__code__.co_varnames
        return self.function.__globals__.get(ast.unparse(node)) if is_global else None

    def scalar(self, node: ast.expr, *kinds: Type) -> Value:
        value = self.value(node)
        if not value.is_scalar or (kinds and value.kind not in kinds):
            raise self.refusal(node, "has the wrong type")
        return value

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int() | float() as number):
                return literal(number)
            case ast.Name(id=name) if name in self.variables:
                return self.variables[name]
            case ast.Name() if isinstance(self.global_value(node), int | float):
                return literal(self.global_value(node))
            case ast.Name():
                raise self.refusal(node, "is not set here, or only inside a loop that has ended")
            case ast.Attribute(value=owner, attr=field):
                record = self.value(owner)
                if field in dict(record.kind.fields):
                    return Value(f"{record.code}.{field}_", dict(record.kind.fields)[field])
            case ast.Subscript():
                return self._subscript(node)
            case ast.UnaryOp():
                return self._unary(node)
            case ast.BinOp():
                return self._binary(node)
            case ast.BoolOp(op=op, values=operands):
                parts = [self.scalar(operand, BOOL, INT).code for operand in operands]
                return Value(
                    f"({(' && ' if isinstance(op, ast.And) else ' || ').join(parts)})", BOOL
                )
            case ast.Compare(ops=ops) if all(type(op) in _COMPARISONS for op in ops):
                sides = [self.scalar(side) for side in (node.left, *node.comparators)]
                pairs = zip(sides, ops, sides[1:], strict=False)
                tests = [f"{a.code} {_COMPARISONS[type(op)]} {b.code}" for a, op, b in pairs]
                return Value(f"({' && '.join(tests)})", BOOL, all(side.known for side in sides))
            case ast.IfExp():
                test, yes, no = map(self.scalar, (node.test, node.body, node.orelse))
                return _combined(
                    f"({test.code} ? {yes.code} : {no.code})", yes, no, known=test.known
                )
            case ast.Tuple(elts=members):
                parts = [f"double({self.scalar(member, FLOAT).code})" for member in members]
                code = f"Tuple<{len(parts)}>{{{{{', '.join(parts)}}}}}"
                return Value(code, FLOAT, count=len(parts))
            case ast.Call(keywords=[]):
                return self._call(node)
        raise self.refusal(node)

    def _subscript(self, node: ast.Subscript) -> Value:
        match node.value, node.slice:
            case ast.Attribute(value=owner, attr="shape"), ast.Constant(value=int() as axis):
                array = self.value(owner)
                if axis >= array.kind.ndim:
                    raise self.refusal(node)
                fixed = array.extents[axis]
                member = ("rows", "columns")[axis]
                return Value(f"{array.code}.{member}", INT) if fixed is None else literal(fixed)
        table = self.global_value(node.value)
        if isinstance(table, tuple):
            at = self.scalar(node.slice, INT).code
            cases = [
                f"{at} == {n} ? {literal(float(entry)).code} : " for n, entry in enumerate(table)
            ]
            return Value(f"({''.join(cases)}0.0)", FLOAT)
        array = self.value(node.value)
        nodes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        kind = array.kind
        if not kind.ndim or len(nodes) not in (kind.ndim, kind.ndim + kind.lanes):
            raise self.refusal(node, "needs an index for each dimension")
        if any(isinstance(index, ast.UnaryOp) for index in nodes):
            raise self.refusal(node, "counts from the end, which C++ does not")
        indices = [self.scalar(index, INT).code for index in nodes]
        return Value(f"{array.code}({', '.join(indices[: kind.ndim])})", Type(kind.dtype))

    def _unary(self, node: ast.UnaryOp) -> Value:
        operand = self.scalar(node.operand)
        if isinstance(node.op, ast.Not) or (
            isinstance(node.op, ast.Invert) and operand.kind == BOOL
        ):
            return Value(f"(!{operand.code})", BOOL, operand.known)
        if isinstance(node.op, ast.USub) and operand.kind != BOOL:
            return Value(f"(-{operand.code})", operand.kind, operand.known)
        raise self.refusal(node)

    def _binary(self, node: ast.BinOp) -> Value:
        operator = type(node.op)
        left, right = self.scalar(node.left), self.scalar(node.right)
        kinds = {left.kind, right.kind}
        if operator in _BITWISE and kinds in ({INT}, {BOOL}):
            cast = C_TYPES[left.kind.dtype]
            return _combined(f"{cast}({left.code} {_BITWISE[operator]} {right.code})", left, right)
        if operator in _ROUNDING_DOWN and kinds == {INT}:
            return _combined(f"{_ROUNDING_DOWN[operator]}({left.code}, {right.code})", left, right)
        if operator in _ARITHMETIC and BOOL not in kinds:
            return _combined(f"({left.code} {_ARITHMETIC[operator]} {right.code})", left, right)
        if operator is ast.Div and BOOL not in kinds:
            return Value(f"(double({left.code}) / {right.code})", FLOAT)
        raise self.refusal(node)

    def _call(self, node: ast.Call) -> Value:
        function = self.global_value(node.func)
        if isinstance(function, FunctionType):
            return self.call_function(function, [self.value(each) for each in node.args], node)
        match ast.unparse(node.func), node.args:
            case "min" | "max" as name, [_, _]:
                a, b = (self.scalar(each, INT, FLOAT) for each in node.args)
                cast = "double" if FLOAT in (a.kind, b.kind) else "Int"
                return _combined(f"python_{name}<{cast}>({a.code}, {b.code})", a, b)
            case "abs", [argument]:
                a = self.scalar(argument, INT, FLOAT)
                return Value(f"python_abs({a.code})", a.kind, a.known)
            case "int", [argument]:
                return Value(f"Int({self.scalar(argument).code})", INT)
        raise self.refusal(node)


def _combined(code: str, a: Value, b: Value, known: bool = True) -> Value:
    kind = next(kind for kind in (FLOAT, INT, BOOL) if kind in (a.kind, b.kind))
    return Value(code, kind, known and a.known and b.known)
