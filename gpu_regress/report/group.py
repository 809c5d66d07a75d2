"""One fit with its rows: the numbers behind its plots."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from gpu_regress.data.frames import from_table
from gpu_regress.data.values import to_numbers
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.row_results import compute_rows
from gpu_regress.formula.evaluate import Evaluator
from gpu_regress.formula.expression import Node
from gpu_regress.formula.inputs import numeric_variables
from gpu_regress.formula.learning import State
from gpu_regress.models.fitted import Fitted

_HOST = Resources("cpu")
_ROUNDING, _LEFT_BY_ITERATING = 2e-15, 1e-12  # as shares of the response


class Group:
    """`fitted` is a single fit on the host. Only the rows that it could use are kept."""

    def __init__(self, fitted: Fitted, rows: pa.Table, response: str, sampled: bool) -> None:
        self.fitted, self.model, self.estimator = fitted, fitted.model, fitted.model.spec.estimator
        self.response, self.sampled = response, sampled
        self.rows = rows.filter(self._usable(rows)).combine_chunks()

    def _usable(self, rows: pa.Table) -> np.ndarray:
        coding, spec = self.model.coding, self.model.spec
        usable = np.ones(len(rows), bool)
        for column in rows.columns:
            usable &= ~column.is_null(nan_is_null=True).to_numpy()
        for factor in (*coding.formula.responses, *coding.formula.factors):
            if factor not in coding.categories:
                usable &= np.isfinite(np.atleast_2d(self.evaluate(factor.node, rows))).all(axis=0)
        for name in filter(None, (spec.weights, spec.frequency)):
            usable &= to_numbers(rows[name]) > 0
        return usable

    def evaluate(self, node: Node, rows: pa.Table) -> np.ndarray:
        variables = numeric_variables([node], from_table(rows, "pyarrow"), _HOST.host)

        def learnt(learner: Node) -> State:
            assert self.fitted.solution.moments is not None
            state = self.fitted.solution.moments[0, self.model.group_nodes.index(learner)]
            return State.shared(state, len(rows), _HOST.host)

        numbers = {name: to_numbers(values) for name, values in variables.items()}
        with np.errstate(all="ignore"):
            return Evaluator(numbers, _HOST.host, learnt).values(node).astype(np.float64)

    @cached_property
    def observed(self) -> np.ndarray:
        return self.evaluate(self.model.coding.formula.responses[0].node, self.rows)

    def _option(self, name: str | None) -> np.ndarray:
        return np.ones(len(self.rows)) if name is None else to_numbers(self.rows[name]) * 1.0

    @property
    def repeats(self) -> np.ndarray:
        return self._option(self.model.spec.frequency)

    @property
    def weights(self) -> np.ndarray:
        """The precision weights times the repeat counts."""
        return self._option(self.model.spec.weights) * self.repeats

    def _compute(self, rows: pa.Table, level: float | None) -> dict[str, np.ndarray]:
        found = compute_rows(_HOST, self.fitted, from_table(rows, "pyarrow"), level)
        return {name: values[:, 0] for name, values in found.items()}

    @cached_property
    def diagnostics(self) -> dict[str, np.ndarray]:
        return self._compute(self.rows, level=None)

    @property
    def has_residuals(self) -> bool:
        """Whether they are more than rounding noise. A fit with no inference has no sigma."""
        solution = self.fitted.solution.unmoderated()
        if len(self.rows) == 0 or (self.estimator.has_inference and not solution.sigma[0] > 0):
            return False
        noise = _ROUNDING if self.estimator.is_linear else _LEFT_BY_ITERATING
        largest = np.abs(self.observed).max()
        return bool((np.abs(self.diagnostics["residual"]) > noise * largest).any())

    @cached_property
    def variables(self) -> list[str]:
        """The columns on the formula's right side."""
        factors = self.model.coding.formula.predictors
        return list(dict.fromkeys(name for factor in factors for name in factor.node.columns))

    @cached_property
    def labelled(self) -> set[str]:
        """The columns whose values are labels, between which there is nothing to draw."""
        coding = self.model.coding
        leaves = (leaf for factor in coding.formula.factors for leaf in factor.node.walk())
        tested = {leaf.value[0] for leaf in leaves if leaf.operation == "text_test"}
        flags = {name for name in self.variables if self.rows[name].type == pa.bool_()}
        bare = {factor.column for factor in coding.categories if factor.column}
        return {*bare, *tested, *flags, *self.model.spec.absorbed_columns}

    def count_values(self, name: str) -> int:
        return len(self.rows[name].unique())

    def _typical(self, name: str) -> pa.Scalar:
        """The commonest label, or the median number."""
        column = self.rows[name].combine_chunks()
        if name in self.labelled:
            values, counts = column.value_counts().flatten()
            return values[int(counts.to_numpy().argmax())]
        order = np.argsort(to_numbers(self.rows[name]))
        return column[int(order[(len(order) - 1) // 2])]

    def predict(self, varied: Mapping[str, pa.Array], level: float) -> dict[str, np.ndarray]:
        """Predict at the `varied` values, with every other column held at a typical value."""
        n_rows = len(next(iter(varied.values())))
        spec = self.model.spec
        names = [
            *self.variables,
            *spec.absorbed_columns,
            *filter(None, (spec.weights, spec.offset)),
        ]
        held = {name: pa.repeat(self._typical(name), n_rows) for name in names}
        return self._compute(pa.table({**held, **varied}), level)
