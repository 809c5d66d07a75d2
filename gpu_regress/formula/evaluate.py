"""Computing expressions and design columns, against either array namespace."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.table import Column
from gpu_regress.formula.coding import DesignColumn, Indicator
from gpu_regress.formula.expression import TESTS, Factor, Node
from gpu_regress.formula.learning import State


def text_test_variable(node: Node) -> str:
    """The name, among a model's variables, of whether a column equals some text."""
    return f"\0{node.value!r}"


def short_test_variable(node: Node) -> str:
    """The name of a test's result, if that was worked out in its columns' own short floats."""
    return f"\0{node!r}"


class Evaluator:
    """Evaluates against one set of rows, computing what is shared only once.

    `learnt(node)` gives the state that a transform has learnt.
    """

    def __init__(
        self,
        variables: Mapping[str, Array],
        backend: Backend,
        learnt: Callable[[Node], State] | None = None,
        dtype: Any = np.float64,
    ) -> None:
        self._variables, self._learnt, self._dtype = variables, learnt, dtype
        self.backend, self.xp = backend, backend.xp
        self._known: dict[Any, Array] = {}

    def state(self, node: Node) -> State:
        if node.learner is None:
            return State(self.xp.empty((0, 0)), self.xp.empty(0, np.int64))
        assert self._learnt is not None
        return self._learnt(node.learner)

    def values(self, node: Node) -> Array:
        """A bare column comes back as it is stored; anything else is computed in `dtype`."""
        if node.operation == "column":
            return self._variables[node.value]
        if node not in self._known:
            self._known[node] = self._compute(node)
        return self._known[node]

    def _compute(self, node: Node) -> Array:
        xp = self.xp
        if node.operation == "number":
            return self._dtype(node.value)
        if node.operation in ("column", "text_test"):
            name = node.value if node.operation == "column" else text_test_variable(node)
            return self._variables[name].astype(self._dtype, copy=False)
        if node.operation in TESTS.values() and short_test_variable(node) in self._variables:
            return self._variables[short_test_variable(node)].astype(self._dtype)
        if node.operation == "part":
            return self.values(node.arguments[0])[node.value]
        if node.transform:
            x = self._compute(node.arguments[0])
            return node.transform.apply(x, self.state(node), self.backend)
        arguments = [self._compute(argument) for argument in node.arguments]
        if node.operation == "power" and node.arguments[1] == Node("number", value=2.0):
            return arguments[0] * arguments[0]
        result = getattr(xp, node.operation)(*arguments)
        if node.operation in TESTS.values() or node.operation == "power":
            # These would turn a missing value into an answer: NaN > 0 is false, NaN ** 0 is 1.
            missing = xp.isnan(arguments[0]) | xp.isnan(arguments[1])
            return xp.where(missing, self._dtype(np.nan), result.astype(self._dtype, copy=False))
        return result

    def product(self, factors: tuple[Factor, ...]) -> Array | None:
        if len(factors) <= 1:
            return self.values(factors[0].node) if factors else None
        if factors not in self._known:
            xp = self.xp
            parts = [self.values(factor.node).astype(np.float64, copy=False) for factor in factors]
            result = reduce(xp.multiply, parts)
            undefined = xp.isnan(result)
            if bool(undefined.any()):  # infinity times 0 must fail its group, not lose its row
                missing = reduce(xp.logical_or, map(xp.isnan, parts))
                result = xp.where(undefined & ~missing, np.inf, result)
            self._known[factors] = result
        return self._known[factors]

    def _cell(self, indicators: tuple[Indicator, ...]) -> tuple[Array, int]:
        """Codes for the combinations of some categories' levels, and the code of this one."""
        first, *rest = indicators
        codes, level = self._variables[first.category.variable], first.code
        key: tuple[str, ...] = (first.category.variable,)
        for indicator in rest:
            category = indicator.category
            key += (category.variable,)
            if key not in self._known:
                self._known[key] = codes * len(category.levels) + self._variables[category.variable]
            codes, level = self._known[key], level * len(category.levels) + indicator.code
        return codes, level

    def column(self, column: DesignColumn) -> Column:
        values = self.product(column.numeric)
        return (
            Column(values, *self._cell(column.indicators)) if column.indicators else Column(values)
        )
