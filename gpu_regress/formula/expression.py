"""The expressions inside a formula, such as `log(x + 1)`: checked against a list, never run."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gpu_regress.errors import RegressError
from gpu_regress.formula.transforms import TRANSFORMS, Transform

MATH_FUNCTIONS = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "sin", "cos")
ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
}
TESTS = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
}
_WAYS_ROUND = {
    "poly": "write the powers out, as in x + I(x**2) + I(x**3)",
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
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_WORD = re.compile(
    rf"(?P<literal>{_QUOTED}|{_NUMBER})|`(?P<ticked>[^`]*)`|(?P<caret>\^)"
    r"|(?P<bare>[^\W\d][\w.]*)(?P<syntax>\s*(?:\(|=(?!=)))?"
)
_KEYWORDS = ("True", "False", "and", "or", "not", "if", "else")
_PLACEHOLDER = re.compile(rf"{_QUOTED}|_column(\d+)")


@dataclass(frozen=True)
class Node:
    """An operation, named as NumPy names it, or a leaf: `column`, `number` or `text_test`."""

    operation: str
    arguments: tuple["Node", ...] = ()
    value: Any = None

    def walk(self) -> Iterator["Node"]:
        """Every node, arguments first."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    @property
    def transform(self) -> Transform | None:
        return TRANSFORMS.get(self.operation)

    @property
    def uses_other_rows(self) -> bool:
        return any(node.transform for node in self.walk())

    @property
    def columns(self) -> list[str]:
        leaves = [node for node in self.walk() if node.operation in ("column", "text_test")]
        return [leaf.value if leaf.operation == "column" else leaf.value[0] for leaf in leaves]


@dataclass(frozen=True)
class Factor:
    """One of the things that `+` and `:` join."""

    name: str
    node: Node
    category: bool = False  # written as C(...)
    baseline: Any = None

    @classmethod
    def of_column(cls, name: str) -> "Factor":
        return cls(name, Node("column", value=name))

    @property
    def column(self) -> str | None:
        """The column's name, if the factor is nothing more."""
        return self.node.value if self.node.operation == "column" else None


def refuse_transforms(factors: Iterable[Factor], reason: str) -> None:
    for name in (factor.name for factor in factors if factor.node.uses_other_rows):
        raise RegressError(f"{name} {reason}: it uses the whole group. Use the plain column.")


def parse_factor(text: str) -> Factor:
    return _Parser(text).factor()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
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
        if word["literal"] or word["syntax"] or word["bare"] in _KEYWORDS:
            return word[0]
        self.columns.append((word["bare"] or word["ticked"], word[0]))
        return f"_column{len(self.columns) - 1}"

    def show(self, tree: ast.AST) -> str:
        def written(found: re.Match[str]) -> str:
            return self.columns[int(found[1])][1] if found[1] else found[0]

        return _PLACEHOLDER.sub(written, ast.unparse(tree))

    def refusal(self, reason: str) -> RegressError:
        return RegressError(f"The formula cannot use {self.text!r}: {reason}.")

    def factor(self) -> Factor:
        tree = self.tree
        if isinstance(tree, ast.Call) and ast.unparse(tree.func) == "C" and tree.args:
            node, baseline = self.node(tree.args[0]), self.baseline(tree)
            if node.uses_other_rows:
                raise self.refusal("a category's levels cannot depend on the group")
            factor = Factor(self.show(tree), node, True, baseline)
        else:
            factor = Factor(self.show(tree), self.node(tree))
        if not factor.node.columns:
            raise self.refusal("it names no column")
        return factor

    def baseline(self, call: ast.Call) -> Any:
        match [*call.args[1:], *(keyword.value for keyword in call.keywords)]:
            case []:
                return None
            case [ast.Call(func=func, args=args, keywords=keywords)] if (
                ast.unparse(func) == "contr.treatment" and len(args) + len(keywords) <= 1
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
                return Node("column", value=self.columns[int(name.removeprefix("_column"))][0])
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
                return self.call(tree)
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
                test = Node("text_test", value=(node.value, text.value))
                return Node(TESTS[type(op)], (test, Node("number", value=1.0)))
        return Node(TESTS[type(op)], (self.node(left), self.node(right)))

    def call(self, call: ast.Call) -> Node:
        written = self.show(call.func)
        name = re.sub(r"^(np|numpy)\.", "", written)
        if written == "C":
            raise self.refusal("C() takes a column and stands alone; join it to others with ':'")
        if name not in MATH_FUNCTIONS and written not in ("I", *TRANSFORMS):
            way_round = _WAYS_ROUND.get(written, "compute it as a column of the data first")
            functions = ", ".join(("I", "C", *MATH_FUNCTIONS, *TRANSFORMS))
            raise self.refusal(f"{written}() is not one of {functions}; {way_round}")
        if len(call.args) != 1 or call.keywords:
            raise self.refusal(f"{written}() takes exactly one argument")
        argument = self.node(call.args[0])
        return argument if name == "I" else Node(name, (argument,))
