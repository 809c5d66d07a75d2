"""The expressions inside a formula, such as `log(x + 1)`, as trees of listed operations."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from gpu_regress.errors import RegressError
from gpu_regress.formula.learning import Transform
from gpu_regress.formula.transforms import TRANSFORMS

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
LEAVES = ("column", "text_test")  # that read the data
_UNLEARNT = {
    "poly": "Use plain powers, with raw=True",
    **dict.fromkeys(("ns", "bs"), "Fix its knots, as in knots=[20, 40], boundary=[0, 100]"),
}


class Lag(NamedTuple):
    """A column of the data, moved by each number of steps in turn. A negative one is a lead."""

    source: str
    steps: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        name = self.source
        for k in self.steps:
            name = f"{'lag' if k >= 0 else 'lead'}({name}{f', {abs(k)}' * (abs(k) != 1)})"
        return name


@dataclass(frozen=True)
class Node:
    """An operation, named as NumPy or `TRANSFORMS` names it, or a `number`, or one of `LEAVES`.

    A transform's value is its parameters. A `part` is one column of a basis, by its place.

    Lags are moved down to the leaves, which then read a column such as "lag(x)" that is worked out
    from the data's own. A transform that is lagged keeps, as a second argument, its unlagged self,
    whose state it uses.
    """

    operation: str
    arguments: tuple["Node", ...] = ()
    value: Any = None
    lag: Lag | None = None

    def walk(self) -> Iterator["Node"]:
        """Every node, arguments first."""
        for argument in self.arguments:
            yield from argument.walk()
        yield self

    @property
    def transform(self) -> Transform | None:
        return self._transform if self.operation in TRANSFORMS else None

    @cached_property
    def _transform(self) -> Transform:
        return TRANSFORMS[self.operation](*(self.value or ()))

    @property
    def learner(self) -> "Node | None":
        """The transform that learns the state that this one uses, if it uses any."""
        if not (self.transform and self.transform.state_size):
            return None
        return self.arguments[1] if len(self.arguments) > 1 else self

    @property
    def is_basis(self) -> bool:
        return bool(self.transform and self.transform.labels)

    @property
    def uses_other_rows(self) -> bool:
        """Whether it learns from its whole group."""
        return any(node.learner for node in self.walk())

    @property
    def leaves(self) -> list["Node"]:
        if self.operation in LEAVES:
            return [self]
        return [leaf for argument in self.arguments for leaf in argument.leaves]

    @property
    def columns(self) -> list[str]:
        """The names of what it reads, lagged or not."""
        return [leaf.value if leaf.operation == "column" else leaf.value[0] for leaf in self.leaves]

    @property
    def sources(self) -> list[str]:
        """The columns of the data that those come from."""
        return [leaf.lag.source if leaf.lag else leaf.columns[0] for leaf in self.leaves]

    def _reading(self, lag: Lag) -> "Node":
        value = lag.name if self.operation == "column" else (lag.name, self.value[1])
        return Node(self.operation, (), value, lag if lag.steps else None)

    def shifted(self, k: int) -> "Node":
        """Its value k steps earlier."""
        if self.operation in LEAVES:
            source, steps = self.lag or Lag(self.columns[0])
            return self._reading(Lag(source, (*steps, k)))
        if self.learner:
            return replace(self, arguments=(self.arguments[0].shifted(k), self.learner))
        return replace(self, arguments=tuple(each.shifted(k) for each in self.arguments))

    def unshifted(self) -> "Node":
        if self.lag:
            return self._reading(Lag(self.lag.source))
        return replace(self, arguments=tuple(each.unshifted() for each in self.arguments))


@dataclass(frozen=True)
class Factor:
    """One of the things that `+` and `:` join."""

    name: str
    node: Node
    category: bool = False  # written as C(...)
    baseline: Any = None

    def __hash__(self) -> int:
        return hash(self.name)  # which is far quicker than hashing the tree

    @classmethod
    def of_column(cls, name: str) -> "Factor":
        return cls(name, Node("column", value=name))

    @property
    def column(self) -> str | None:
        """The column's name, if the factor is nothing more. It may be a lagged one."""
        return self.node.value if self.node.operation == "column" else None

    @property
    def parts(self) -> tuple["Factor", ...]:
        """Each column of a basis, or else the factor itself."""
        if self.node.transform is None:
            return (self,)
        return tuple(
            Factor(f"{self.name}[{label}]", Node("part", (self.node,), at))
            for at, label in enumerate(self.node.transform.labels)
        ) or (self,)


def refuse_transforms(factors: Iterable[Factor], reason: str) -> None:
    for factor in factors:
        for node in filter(lambda each: each.learner, factor.node.walk()):
            way_round = _UNLEARNT.get(node.operation, "Use the plain column")
            raise RegressError(f"{factor.name} {reason}: it uses the whole group. {way_round}.")
