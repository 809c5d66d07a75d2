"""Reading from a frame the variables that a formula needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.backends.choice import home_of
from gpu_regress.data.codes import Codes, encode
from gpu_regress.data.frames import Frame
from gpu_regress.data.labels import plain, positions
from gpu_regress.data.sorting import count_rows
from gpu_regress.data.stretches import elementwise
from gpu_regress.data.values import (
    Values,
    check_numeric,
    is_categorical,
    short_float_type,
    to_numbers,
)
from gpu_regress.errors import RegressError
from gpu_regress.formula.coding import Category
from gpu_regress.formula.evaluate import Evaluator, short_test_variable, text_test_variable
from gpu_regress.formula.expression import TESTS, Factor, Node

MOST_LEVELS = 500
UNSEEN_LEVEL = -1


def is_category(factor: Factor, frame: Frame) -> bool:
    """The frame need not have its lagged columns."""
    is_bare = factor.column == factor.name or (factor.column and factor.node.lag)
    return factor.category or bool(is_bare and is_categorical(frame[factor.node.sources[0]]))


def evaluator_of(variables: Mapping[str, Values], dtype: type = np.float64) -> Evaluator:
    """For all the rows at once, on the card if some of the variables are there."""
    home = home_of(variables.values(), None, None)
    numbers = {name: home.to_device(to_numbers(values)) for name, values in variables.items()}
    return Evaluator(numbers, home, dtype=dtype)


def numeric_variables(nodes: Iterable[Node], frame: Frame, backend: Backend) -> dict[str, Values]:
    """What evaluating the nodes will look up."""
    variables = {}
    for leaf in (leaf for node in nodes for leaf in node.walk()):
        if leaf.operation == "column":
            variables[leaf.value] = frame[leaf.value]
            check_numeric(leaf.value, variables[leaf.value])
        elif leaf.operation == "text_test":
            name, text = leaf.value
            if not is_categorical(frame[name]):
                raise RegressError(f"Column {name!r} is not text, so it never equals {text!r}.")
            seen = SeenLevels.of(name, frame[name], backend)
            variables[text_test_variable(leaf)] = seen.look_up(
                np.array([str(label) == text for label in seen.labels.to_pylist()])
            )
        elif leaf.operation in TESTS.values() and (dtype := _short_type(leaf, frame)):
            # In float64, a float32 of 0.1 would be more than 0.1.
            result = evaluator_of({name: frame[name] for name in leaf.columns}, dtype).values(leaf)
            variables[short_test_variable(leaf)] = result.astype(np.float32, copy=False)
    return variables


def _short_type(test: Node, frame: Frame) -> type | None:
    """The widest type of a comparison's columns, if they all hold short floats."""
    if test.operation.startswith("logical") or test.uses_other_rows:
        return None
    types = {short_float_type(frame[name]) for name in test.columns}
    return np.result_type(*types).type if types and None not in types else None


@dataclass(frozen=True)
class SeenLevels:
    """The labels that occur in a column, in order, and their codes."""

    codes: Codes
    present: np.ndarray
    labels: pa.Array
    threads: int

    @classmethod
    def of(cls, name: str, values: Values, backend: Backend) -> "SeenLevels":
        codes = encode(name, values, backend)
        home = backend_of(codes.values, backend.threads)
        present = np.flatnonzero(home.to_host(count_rows(codes, home)))
        labels = codes.labels(present)[0]
        present = present[: len(labels) - labels.null_count]
        return cls(codes, present, labels.drop_null(), backend.threads)

    def look_up(self, value_of_label: np.ndarray, dtype: type = np.float32) -> Array:
        """Each row's value, or NaN where its label is missing."""
        table: np.ndarray = np.full(self.codes.size, np.nan, dtype)
        table[self.present] = value_of_label
        home = backend_of(self.codes.values, self.threads)
        by_code = home.to_device(table)

        def values_of(codes: Array) -> Array:
            return by_code[replace(self.codes, values=codes).from_zero()]

        return elementwise(home, values_of, self.codes.values)

    def recode(self, category: Category) -> Array:
        """Each row's code in a model's category."""
        found = positions(category.factor.name, self.labels, category.levels)
        return self.look_up(np.append(category.codes, UNSEEN_LEVEL)[found])


def see_levels(factor: Factor, frame: Frame, backend: Backend) -> SeenLevels:
    if factor.column is not None:
        return SeenLevels.of(factor.column, frame[factor.column], backend)
    values = evaluator_of(numeric_variables([factor.node], frame, backend)).values(factor.node)
    seen = SeenLevels.of(factor.name, values, backend)
    labels, found = seen.labels, seen.labels.to_numpy()
    if factor.node.operation in TESTS.values():
        labels = labels.cast(pa.bool_())
    elif (np.abs(found) < 2**53).all() and (found == found.round()).all():
        labels = labels.cast(pa.int64())
    return replace(seen, labels=labels)


def lagged_levels(factor: Factor, frame: Frame, backend: Backend) -> pa.Array:
    """The levels of a category with lags: those without, which any part of the rows can tell."""
    if factor.node.operation in TESTS.values():
        return pa.array([False, True])
    return see_levels(replace(factor, node=factor.node.unshifted()), frame, backend).labels


def checked_levels(labels: Mapping[Factor, pa.Array]) -> dict[Factor, pa.Array]:
    for factor, levels in labels.items():
        if len(levels) > MOST_LEVELS:
            raise RegressError(
                f"{factor.name!r} is a category with {len(levels):,} levels; the limit is "
                f"{MOST_LEVELS}. Use `absorb` for its effects, or `by` for a fit in each level. "
                "If it should be a number, convert the column."
            )
    return {factor: plain(levels) for factor, levels in labels.items()}
