"""The text of one factor to its expression: checked against a list, and never run."""

import ast
import inspect
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, replace
from typing import Any, TypeVar

import numpy as np

from gpu_regress.errors import RegressError
from gpu_regress.formula.expression import ARITHMETIC, MATH_FUNCTIONS, TESTS, Factor, Node
from gpu_regress.formula.transforms import TRANSFORMS

Made = TypeVar("Made")
_WAYS_ROUND = {
    **dict.fromkeys(("L", "l", "shift"), "use lag(x)"),
    **dict.fromkeys(("cr", "s", "rcs"), "for a natural cubic spline, use ns(x, df=4)"),
    "factor": "use C(x)",
    "as.factor": "use C(x)",
    "Q": "put the name in backticks",
    "ln": "use log(x)",
    "standardize": "use scale(x)",
    "offset": "for glm, pass a column as `offset`; otherwise subtract it, as in I(y - z) ~ x",
    "cbind": "write several responses as y1 + y2 ~ x, and a binomial one as "
    "I(successes / trials) ~ x, with the trials as `weights`",
    "relevel": 'use C(x, contr.treatment("baseline"))',
}
_SHIFTS = ("lag", "lead", "diff")
_MOST_STEPS = 10**6
_CONTRASTS = ("contr.treatment", "Treatment")
_PI = ("pi", "np.pi", "numpy.pi")
_CONSTANTS = dict.fromkeys(_PI, math.pi) | {
    "TRUE": True,
    "FALSE": False,
    "None": None,
    "NULL": None,
}
_SPELLINGS = {"Boundary.knots": "boundary"}  # R's, for an argument
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_WORD = re.compile(
    rf"(?P<literal>{_QUOTED}|{_NUMBER})|`(?P<ticked>[^`]*)`|(?P<caret>\^)"
    r"|(?P<bare>[^\W\d][\w.]*)(?P<syntax>\s*(?:\(|=(?!=)))?"
)
_KEYWORDS = ("True", "False", "and", "or", "not", "if", "else")
_PLACEHOLDER = re.compile(rf"{_QUOTED}|_column(\d+)")


class _NoColumnError(RegressError):
    pass


def parse_factor(text: str, has_pi: bool = False) -> Factor:
    """`pi` is a column if the data `has_pi`, or if the number would make no sense."""
    if not has_pi:
        with suppress(_NoColumnError):
            return _Parser(text, has_pi=False).factor()
    try:
        return _Parser(text, has_pi=True).factor()
    except _NoColumnError as error:
        raise RegressError(str(error)) from None


class _Parser:
    def __init__(self, text: str, has_pi: bool) -> None:
        self.text, self.has_pi = text, has_pi
        self.columns: list[tuple[str, str]] = []  # the name, and how it is written
        self.source = _WORD.sub(self._hide_column, text).strip()
        try:
            self.tree = ast.parse(self.source, mode="eval").body
        except (SyntaxError, ValueError):
            raise self.refusal("it is not a complete expression") from None

    def _hide_column(self, word: re.Match[str]) -> str:
        """Python cannot parse every name, and gives `^` the wrong precedence."""
        if word["caret"]:
            return "**"
        if word["bare"] in _SPELLINGS and word["syntax"]:
            return _SPELLINGS[word["bare"]] + word["syntax"]
        if word["literal"] or word["syntax"] or word["bare"] in _KEYWORDS:
            return word[0]
        self.columns.append((word["bare"] or word["ticked"], word[0]))
        return f"_column{len(self.columns) - 1}"

    def show(self, tree: ast.AST) -> str:
        def written(found: re.Match[str]) -> str:
            return self.columns[int(found[1])][1] if found[1] else found[0]

        return _PLACEHOLDER.sub(written, ast.unparse(tree))

    def refusal(self, reason: str) -> RegressError:
        return RegressError(f"The formula cannot use {self.text!r}: {reason.rstrip('.')}.")

    def with_column(self, node: Node) -> Node:
        if not node.columns:
            raise _NoColumnError(str(self.refusal("it names no column")))
        return node

    def factor(self) -> Factor:
        factor = self.term(self.tree)
        if factor.category and factor.node.uses_other_rows:
            raise self.refusal("a category's levels cannot depend on the group")
        moves = {leaf.lag.steps if leaf.lag else () for leaf in factor.node.leaves}
        if factor.category and len(moves) > 1 and factor.node.operation not in TESTS.values():
            raise self.refusal(
                "a category's levels cannot come from several rows. Use a test, as in "
                "C(diff(x) > 0), or compute it as a column of the data"
            )
        return replace(factor, name=self.show(self.tree), node=self.with_column(factor.node))

    def term(self, tree: ast.expr) -> Factor:
        """What may be a category or a basis, since nothing but a lag is applied to it."""
        if not isinstance(tree, ast.Call):
            return Factor("", self.node(tree))
        function = ast.unparse(tree.func)
        if function == "C" and tree.args:
            return Factor("", self.node(tree.args[0]), True, self.baseline(tree))
        if function in ("lag", "lead") and tree.args:
            inner = self.term(tree.args[0])
            return replace(inner, node=self.with_column(inner.node).shifted(self.steps(tree)))
        return Factor("", self.call(tree))

    def baseline(self, call: ast.Call) -> Any:
        match [*call.args[1:], *(keyword.value for keyword in call.keywords)]:
            case []:
                return None
            case [ast.Call(func=func, args=args, keywords=keywords)] if (
                ast.unparse(func) in _CONTRASTS and len(args) + len(keywords) <= 1
            ):
                try:
                    given = [ast.literal_eval(a) for a in (*args, *(k.value for k in keywords))]
                except ValueError:
                    raise self.refusal("put the baseline's name in quotes") from None
                if all(isinstance(level, str | int | float) for level in given):
                    return given[0] if given else None
        raise self.refusal('the only contrast is C(x, contr.treatment("baseline"))')

    def node(self, tree: ast.expr) -> Node:
        match tree:
            case ast.Name(id=name) if name.startswith("_column"):
                column, written = self.columns[int(name.removeprefix("_column"))]
                if written in _PI and not (written == "pi" and self.has_pi):
                    return Node("number", value=math.pi)
                return Node("column", value=column)
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
                return Node("number", value=float(number))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.node(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return Node("negative", (self.node(operand),))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC | TESTS:
                return Node((ARITHMETIC | TESTS)[type(op)], (self.node(left), self.node(right)))
            case ast.Compare(left=left, ops=ops, comparators=rights):
                if any(map(self.is_bare_join, [left, *rights])):
                    raise self.refusal("put each test in parentheses, as in I((a > 0) & (b > 0))")
                pairs = zip([left, *rights], ops, rights, strict=False)
                first, *rest = [self.comparison(*pair) for pair in pairs]
                for test in rest:
                    first = Node("logical_and", (first, test))
                return first
            case ast.Call():
                if (node := self.call(tree)).is_basis:
                    raise self.refusal(
                        f"{self.show(tree)} has several columns, so it stands alone; "
                        "join it to others with ':'"
                    )
                return node
            case ast.BoolOp():
                raise self.refusal("join tests with & and |, as in I((a > 0) & (b > 0))")
        raise self.refusal(
            f"{self.show(tree)} is not arithmetic on columns; compute it as a column of the data"
        )

    def is_bare_join(self, side: ast.expr) -> bool:
        """R reads `a > 0 & b > 0` as two tests, but Python as `a > (0 & b) > 0`."""
        if not (isinstance(side, ast.BinOp) and type(side.op) in TESTS):
            return False
        lines = self.source.encode().splitlines()
        before = b"".join([*lines[: side.lineno - 1], lines[side.lineno - 1][: side.col_offset]])
        after = b"".join(lines[(side.end_lineno or 1) - 1 :])[side.end_col_offset :]
        return not (before.rstrip().endswith(b"(") and after.lstrip().startswith(b")"))

    def comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Node:
        if type(op) not in TESTS:
            raise self.refusal("the comparisons are <, <=, >, >=, == and !=")
        for column, text in ((left, right), (right, left)):
            if isinstance(text, ast.Constant) and isinstance(text.value, str):
                node = self.node(column)
                if node.operation != "column" or not isinstance(op, ast.Eq | ast.NotEq):
                    raise self.refusal("text can only be compared with a column, by == or !=")
                test = Node("text_test", value=(node.value, text.value), lag=node.lag)
                return Node(TESTS[type(op)], (test, Node("number", value=1.0)))
        return Node(TESTS[type(op)], (self.node(left), self.node(right)))

    def call(self, call: ast.Call) -> Node:
        written = self.show(call.func)
        name = re.sub(r"^(np|numpy)\.", "", written)
        if written == "C":
            raise self.refusal("C() takes a column and stands alone; join it to others with ':'")
        if name not in MATH_FUNCTIONS and written not in ("I", *TRANSFORMS, *_SHIFTS):
            way_round = _WAYS_ROUND.get(written, "compute it as a column of the data first")
            functions = ", ".join(("I", "C", *MATH_FUNCTIONS, *TRANSFORMS, *_SHIFTS))
            raise self.refusal(f"{written}() is not one of {functions}; {way_round}")
        if not call.args:
            raise self.refusal(f"{written}() takes a column first")
        argument = self.node(call.args[0])
        if name in TRANSFORMS:
            parameters = astuple(self.given(TRANSFORMS[name], call))
            return Node(name, (self.with_column(argument),), parameters or None)
        if name in _SHIFTS:
            moved = self.with_column(argument).shifted(self.steps(call))
            return Node("subtract", (argument, moved)) if name == "diff" else moved
        if len(call.args) != 1 or call.keywords:
            raise self.refusal(f"{written}() takes exactly one argument")
        return argument if name == "I" else Node(name, (argument,))

    def steps(self, call: ast.Call) -> int:
        """How far back a lag, a lead or a difference looks."""
        k, function = self.given(lambda k=1: k, call), ast.unparse(call.func)
        if type(k) is not int or abs(k) > _MOST_STEPS or (k < 1 and function == "diff"):
            raise self.refusal(
                f"`k` must be a whole number of steps, from 1 to {_MOST_STEPS:,}. "
                f"For several, write {function}(x) + {function}(x, 2)"
            )
        return -k if function == "lead" else k

    def given(self, make: Callable[..., Made], call: ast.Call) -> Made:
        """Pass on a call's arguments after the first, which must be constants."""
        signature, function = inspect.signature(make), ast.unparse(call.func)
        named = {keyword.arg: keyword.value for keyword in call.keywords}
        try:
            if len(named) < len(call.keywords):
                raise TypeError
            trees = signature.bind(*call.args[1:], **{str(n): v for n, v in named.items()})
        except TypeError:
            further = [
                each.name if each.default is each.empty else f"{each.name}={each.default}"
                for each in signature.parameters.values()
            ]
            problem = f"write it as {function}({', '.join(['x', *further])})"
            raise self.refusal(
                problem if further else f"{function}() takes exactly one argument"
            ) from None
        constants = {name: self.constant(name, tree) for name, tree in trees.arguments.items()}
        try:
            return make(**constants)
        except RegressError as error:
            raise self.refusal(str(error)) from None

    def constant(self, name: str, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value=value):
                return value
            case ast.Name() if self.show(tree) in _CONSTANTS:
                return _CONSTANTS[self.show(tree)]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return tuple(self.constant(name, item) for item in items)
            case ast.Call(func=ast.Name(id="c"), args=items, keywords=[]):
                return tuple(self.constant(name, item) for item in items)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                if isinstance(number := self.constant(name, operand), int | float):
                    return -number
            case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC:
                sides = [self.constant(name, side) for side in (left, right)]
                if all(isinstance(side, int | float) and abs(side) < 1e308 for side in sides):
                    with np.errstate(all="ignore"):
                        return float(getattr(np, ARITHMETIC[type(op)])(*map(float, sides)))
        raise self.refusal(f"`{name}` must be written out, and cannot be {self.show(tree)}")
