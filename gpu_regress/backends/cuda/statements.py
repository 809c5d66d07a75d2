"""Translating a kernel's functions to C++. Needs neither CuPy nor a card."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from types import FunctionType
from typing import Any, get_args, get_origin

from gpu_regress.backends.cuda.expressions import (
    BOOL,
    C_TYPES,
    FLOAT,
    INT,
    NOTHING,
    Expressions,
    Value,
    literal,
)
from gpu_regress.kernels.language import Type, team, type_of

# For each parameter, what the compiler knows: a scalar's value, and an array's extents.
_Knowledge = tuple[tuple[bool, tuple[int | None, ...]], ...]


@cache
def _definition(function: FunctionType) -> ast.FunctionDef:
    tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(tree, ast.FunctionDef)
    return tree


def _parameters(function: FunctionType) -> dict[str, Type]:
    """With a single lane, `Lanes` is a plain float and `Size` a plain integer."""
    declared = inspect.signature(function).parameters
    kinds = {name: type_of(parameter.annotation) for name, parameter in declared.items()}
    return {name: k if k.ndim or k.record else Type(k.dtype) for name, k in kinds.items()}


def _result(function: FunctionType, code: str) -> Value:
    annotation: Any = inspect.signature(function).return_annotation
    if get_origin(annotation) is tuple:
        return Value(code, FLOAT, count=len(get_args(annotation)))
    return Value(code, NOTHING if annotation is None else Type(type_of(annotation).dtype))


def _c_type(value: Value) -> str:
    return f"Tuple<{value.count}>" if value.count else C_TYPES[value.kind.dtype]


def _accepts(kind: Type, value: Value) -> bool:
    if kind.ndim or kind.record:
        given = value.kind
        return (kind.dtype, kind.ndim, kind.record) == (given.dtype, given.ndim, given.record)
    return value.is_scalar and (kind == value.kind or (kind, value.kind) == (FLOAT, INT))


class Program:
    """The functions that a kernel reaches: a copy for each pattern of constant arguments."""

    def __init__(self, staged: bool, in_teams: bool) -> None:
        self._staged, self.in_teams = staged, in_teams
        self.definitions: list[str] = []
        self._names: dict[tuple[FunctionType, _Knowledge], str] = {}

    def call(self, function: FunctionType, arguments: list[Value]) -> Value:
        if self._staged:
            function = getattr(function, "when_staged", function)
        if self.in_teams:
            function = getattr(function, "when_in_teams", function)
        if hasattr(function, "primitive"):
            name = f"primitive::{function.__name__}"
        else:
            key = (function, tuple((each.known, each.extents) for each in arguments))
            if key not in self._names:
                self._names[key] = f"{function.__name__}_{len(self._names)}"
                translated = _Function(function, key[1], self).definition(self._names[key])
                self.definitions.append(translated)
            name = self._names[key]
        return _result(function, f"{name}({', '.join(each.code for each in arguments)})")


class _Function(Expressions):
    def __init__(self, function: FunctionType, knowledge: _Knowledge, program: Program) -> None:
        self._tree, self._program = _definition(function), program
        updates = (node for node in ast.walk(self._tree) if isinstance(node, ast.AugAssign))
        self._updated = {ast.unparse(node.target) for node in updates}
        pairs = zip(_parameters(function).items(), knowledge, strict=True)
        self._arguments = {
            name: Value(f"{name}_", kind, known and name not in self._updated, extents)
            for (name, kind), (known, extents) in pairs
        }
        super().__init__(function, dict(self._arguments))
        self._locals: dict[str, Type] = {}
        self._counters: list[str] = []  # of the loops that are open

    def call_function(self, function: FunctionType, arguments: list[Value], at: ast.AST) -> Value:
        kinds = _parameters(function).values()
        if (
            function is team
            or len(kinds) != len(arguments)
            or not all(map(_accepts, kinds, arguments))
        ):
            raise self.refusal(at, "does not match the function's parameters")
        return self._program.call(function, arguments)

    def definition(self, name: str) -> str:
        body = list(self._block(self._tree.body))
        generic = [f"class {n}_type" for n, value in self._arguments.items() if not value.is_scalar]
        parameters = [
            f"{_c_type(value)} {value.code}" if value.is_scalar else f"{n}_type& {value.code}"
            for n, value in self._arguments.items()
        ]
        return "\n".join(
            [
                f"template <{', '.join(generic)}>" if generic else "",
                f"INLINE {_c_type(_result(self.function, ''))} {name}({', '.join(parameters)}) {{",
                *(f"  {C_TYPES[kind.dtype]} {n}_ = 0;" for n, kind in self._locals.items()),
                *body,
                "}",
            ]
        )

    def _is_teamwork(self, node: ast.stmt) -> bool:
        """Whether this is a loop that a team shares, or a loop over nothing but such loops."""
        match node:
            case ast.For(iter=ast.Call(func=function), body=body) if self._program.in_teams:
                return self.global_value(function) is team or all(map(self._is_teamwork, body))
        return False

    def _block(self, statements: list[ast.stmt], just_waited: bool = False) -> Iterator[str]:
        for statement in statements:
            if self._is_teamwork(statement) and not just_waited:
                yield "  __syncthreads();"  # some threads may still be reading what it changes
            just_waited = self._is_teamwork(statement)
            yield from (f"  {line}" for line in self._statement(statement))

    def _statement(self, node: ast.stmt) -> Iterator[str]:
        match node:
            case ast.Expr(value=ast.Constant(value=str())):
                return
            case ast.Expr(value=ast.Call() as call):
                yield f"{self.value(call).code};"
            case ast.Assign(targets=targets, value=source):
                yield self._assignment(targets, source)
            case ast.AugAssign(target=target, op=op, value=source):
                yield self._store(target, self.value(ast.BinOp(target, op, source)))
            case ast.If(test=test, body=body, orelse=otherwise):
                yield f"if ({self.scalar(test, BOOL, INT).code}) {{"
                yield from self._block(body)
                if otherwise:
                    yield "} else {"
                    yield from self._block(otherwise)
                yield "}"
            case ast.While(test=test, body=body, orelse=[]):
                yield "#pragma unroll 1"
                yield f"while ({self.scalar(test, BOOL).code}) {{"
                yield from self._block(body)
                yield "}"
            case ast.For(target=ast.Name(id=name), iter=ast.Call(keywords=[]) as call, orelse=[]):
                yield from self._loop(name, call, node.body)
            case ast.Break() | ast.Continue():
                yield f"{ast.unparse(node)};"
            case ast.Return(value=result):
                given, declared = (
                    self.value(result) if result else Value("", NOTHING),
                    _result(self.function, ""),
                )
                if _c_type(given) != _c_type(declared) and not _accepts(declared.kind, given):
                    raise self.refusal(node, "does not match the function's annotation")
                yield f"return {given.code};"
            case _:
                raise self.refusal(node)

    def _assignment(self, targets: list[ast.expr], source: ast.expr) -> str:
        """As in Python, the whole right side is worked out before anything is stored."""
        if isinstance(source, ast.Tuple):
            values = [self.scalar(member) for member in source.elts]
        else:
            values = [self.value(source)]
        if len(targets) == 1 and len(values) == 1 and values[0].is_scalar:
            return self._store(targets[0], values[0])
        steps = [f"auto held{at} = {value.code};" for at, value in enumerate(values)]
        held = [replace(value, code=f"held{at}") for at, value in enumerate(values)]
        if values[0].count:
            held = [Value(f"held0.at[{at}]", FLOAT) for at in range(values[0].count)]
        for target in targets:
            places = target.elts if isinstance(target, ast.Tuple) else [target]
            if len(places) != len(held):
                raise self.refusal(target, "does not match the number of values")
            steps += map(self._store, places, held)
        return f"{{ {' '.join(steps)} }}"

    def _store(self, target: ast.expr, value: Value) -> str:
        if isinstance(target, ast.Name) and value.is_scalar and target.id not in self._counters:
            name = target.id
            given = self._arguments.get(name)
            kind = given.kind if given else self._locals.setdefault(name, value.kind)
            self.variables[name] = Value(
                f"{name}_", kind, value.known and name not in self._updated
            )
        elif not isinstance(target, ast.Subscript):
            raise self.refusal(target, "cannot be given this value")
        place = self.value(target)
        if not _accepts(place.kind, value):
            raise self.refusal(target, "would change its type")
        return f"{place.code} = {value.code};"

    def _loop(self, name: str, call: ast.Call, body: list[ast.stmt]) -> Iterator[str]:
        if name in self._counters:
            raise self.refusal(call, "reuses the counter of a loop around it")
        in_team = self.global_value(call.func) is team
        before, is_shared = dict(self.variables), in_team and self._program.in_teams
        opening, known = (self._team_loop if is_shared else self._range_loop)(f"{name}_", call)
        self.variables[name] = Value(f"{name}_", INT, known)
        self._counters.append(name)
        yield from opening
        yield from self._block(body, just_waited=all(map(self._is_teamwork, body)))
        yield "} __syncthreads();" if is_shared else "}"
        self._counters.pop()
        del self.variables[name]  # C++ would leave it one step further on than Python does
        if in_team:  # each thread would be left with its own member's values
            names = (node for line in body for node in ast.walk(line) if isinstance(node, ast.Name))
            assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
            self.variables = {n: v for n, v in before.items() if n not in {name, *assigned}}

    def _team_loop(self, counter: str, call: ast.Call) -> tuple[list[str], bool]:
        stop = self.scalar(call.args[0], INT).code
        head = f"for (Int {counter} = threadIdx.x; {counter} < {stop}; {counter} += blockDim.x) {{"
        return ["#pragma unroll 1", head], False

    def _range_loop(self, counter: str, call: ast.Call) -> tuple[list[str], bool]:
        is_range = ast.unparse(call.func) == "range" or self.global_value(call.func) is team
        if not is_range or not 1 <= len(call.args) <= 3:
            raise self.refusal(call)
        step = call.args[2] if len(call.args) == 3 else ast.Constant(1)
        if not (isinstance(step, ast.Constant) and isinstance(step.value, int) and step.value > 0):
            raise self.refusal(call, "needs a positive number as its step")
        start = self.scalar(call.args[0], INT) if len(call.args) > 1 else literal(0)
        limit = call.args[min(len(call.args) - 1, 1)]
        stop, guard, bounds = self.scalar(limit, INT), "", ""
        match limit:
            # Run up to the constant and skip the rest, so that the indices are constants too.
            case ast.Call(func=ast.Name(id="min"), args=[count, most]) if (
                start.known and not stop.known and self.value(most).known
            ):
                stop, bounds = self.value(most), f", {counter}count = {self.value(count).code}"
                guard = f"if ({counter} < {counter}count) "
        known = start.known and stop.known
        head = (
            f"for (Int {counter}stop = {stop.code}{bounds}, {counter} = {start.code}; "
            f"{counter} < {counter}stop; {counter} += {step.value}) {guard}{{"
        )
        return ["#pragma unroll", head] if known else [head], known
