"""A factor from the JSON of its fields, which may name only what a formula can."""

from typing import Any

from gpu_regress.errors import RegressError
from gpu_regress.formula.expression import (
    ARITHMETIC,
    LEAVES,
    MATH_FUNCTIONS,
    TESTS,
    Factor,
    Lag,
    Node,
)
from gpu_regress.formula.transforms import TRANSFORMS

# How many arguments each operation may have.
_ARGUMENTS = {
    **dict.fromkeys((*LEAVES, "number"), (0,)),
    **dict.fromkeys((*MATH_FUNCTIONS, "negative"), (1,)),
    **dict.fromkeys((*ARITHMETIC.values(), *TESTS.values()), (2,)),
    **dict.fromkeys(TRANSFORMS, (1, 2)),
}


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _node(saved: dict[str, Any]) -> Node:
    operation, arguments = saved["operation"], tuple(map(_node, saved["arguments"]))
    if len(arguments) not in _ARGUMENTS.get(operation, ()):
        raise ValueError(f"a formula has no operation {operation!r} of that many arguments")
    lag = Lag(*_hashable(saved["lag"])) if saved.get("lag") else None
    node = Node(operation, arguments, _hashable(saved["value"]), lag)
    try:
        learner = node.learner
    except RegressError as error:
        raise ValueError(f"in {operation}(), {error}") from None
    if learner is not None and learner.transform != node.transform:
        raise ValueError(f"{operation}() has another function's state")
    return node


def restore_factor(saved: dict[str, Any]) -> Factor:
    return Factor(saved["name"], _node(saved["node"]), saved["category"], saved["baseline"])
