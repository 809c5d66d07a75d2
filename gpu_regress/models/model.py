"""A specification bound to data: its terms and levels, and how to build its design."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array
from gpu_regress.data.design import CLUSTER_SIDES, Batch, Columns, Design, Piece, Side
from gpu_regress.formula.coding import Category, Coding, DesignColumn
from gpu_regress.formula.evaluate import Evaluator
from gpu_regress.formula.expression import Factor, Node
from gpu_regress.formula.learning import State
from gpu_regress.formula.parse import lags_in
from gpu_regress.inference.cov_types import Covariance
from gpu_regress.models.estimator import WindowEstimator
from gpu_regress.models.factoring import factor_width
from gpu_regress.models.instruments import code_instruments
from gpu_regress.spec import Spec, Use

# Names for the variables that options supply. No column of a user's can have them.
WEIGHTS, FREQUENCY, ORDER, OFFSET = "\0weights", "\0frequency", "\0order", "\0offset"
FOLD = "\0fold"
CLUSTERS = {side: f"\0cluster {at}" for at, side in enumerate(CLUSTER_SIDES)}
GIVEN_FREQUENCY = "\0given frequency"  # FREQUENCY is also 0 where a label is missing
SIDE_VARIABLES: dict[Side, str] = {**CLUSTERS, Use.ORDER: ORDER, Use.OFFSET: OFFSET}
SIDE_VARIABLES[Use.FOLD] = FOLD


def effect_variable(at: int) -> str:
    return f"\0effect {at}"


@dataclass(frozen=True)
class Model:
    spec: Spec
    coding: Coding
    n_responses: int
    storage_rounding: np.ndarray  # for each response: of each term, then of the response
    effect_levels: Sequence[pa.Array] = ()
    responses_are_numbered: bool = False  # the unnamed columns of one matrix
    short_floats: Mapping[str, float] = field(default_factory=dict)  # such columns' rounding
    first_rules: bool = False  # fitted by 0.1.0: refitting its rows could give other numbers

    @cached_property
    def columns(self) -> Sequence[DesignColumn]:
        """Absorbed effects take the intercept's place."""
        return self.coding.columns[bool(self.spec.absorb) :]

    @cached_property
    def instruments(self) -> Sequence[DesignColumn]:
        return code_instruments(self.coding)

    @cached_property
    def terms(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def covariance(self) -> Covariance:
        return self.spec.estimator.covariance

    @property
    def constant(self) -> int:
        if self.spec.estimator.shifts_only_intercept:
            return int(self.has_intercept)
        return 0 if self.spec.absorb else self.coding.constant

    @property
    def n_variants(self) -> int:
        """How many neighbours among the `n_responses` are one response, under `Variants`."""
        variants = self.spec.estimator.variants
        return len(variants.values) if variants else 1

    @property
    def keyed_by_response(self) -> bool:
        several = self.n_responses > self.n_variants
        return several or self.responses_are_numbered or bool(self.spec.responses)

    @property
    def inner_keys(self) -> list[str]:
        """The columns that tell one group's fits apart."""
        variants = self.spec.estimator.variants
        return ["response"] * self.keyed_by_response + ([variants.key] if variants else [])

    def columns_needed(self, with_response: bool) -> list[str]:
        """What a frame must have for diagnostics or, without the response, for prediction."""
        spec, formula = self.spec, self.coding.formula
        factors = [*formula.responses, *formula.factors] if with_response else formula.predictors
        used = [n for f in factors for n in (f.node.sources if spec.finds_lags else f.node.columns)]
        if with_response:
            return [*spec.option_columns, *dict.fromkeys(used)]
        keys = spec.lag_columns if lags_in(factors) else spec.by
        return [*keys, *spec.absorbed_columns, *used, *filter(None, [spec.offset])]

    def baseline_dependence(self) -> list[np.ndarray]:
        """For each of `contrasted`: which terms change their meaning with its baseline."""

        def factors(column: DesignColumn, only_contrasts: bool) -> frozenset[Factor]:
            indicators = (each for each in column.indicators if each.contrast or not only_contrasts)
            return frozenset(each.category.factor for each in indicators)

        def mask(factor: Factor) -> np.ndarray:
            compared = (column for column in self.columns if factor in factors(column, True))
            kinds = {(frozenset(column.numeric), factors(column, False)) for column in compared}
            own = ((set(column.numeric), factors(column, True)) for column in self.columns)
            return np.array([any(a == n and b <= every for n, every in kinds) for a, b in own])

        return [mask(category.factor) for category in self.contrasted]

    @property
    def min_obs(self) -> int:
        if self.spec.min_obs is None:
            return self.spec.estimator.default_min_obs(len(self.columns))
        return max(self.spec.min_obs, 1)

    @property
    def has_intercept(self) -> bool:
        return self.coding.formula.intercept

    @cached_property
    def contrasted(self) -> list[Category]:
        """The categories that some term measures against a baseline."""
        found = (i.category.factor for c in self.columns for i in c.indicators if i.contrast)
        return [self.coding.categories[factor] for factor in dict.fromkeys(found)]

    @cached_property
    def group_nodes(self) -> list[Node]:
        """The calls of transforms such as `scale`, inner ones first."""
        formula = self.coding.formula
        nodes = (node for f in (*formula.factors, *formula.responses) for node in f.node.walk())
        return list(dict.fromkeys(node for node in nodes if node.learner is node))

    @property
    def state_size(self) -> int:
        """The longest state of `group_nodes`, to which the others are padded."""
        sizes = (node.transform.state_size for node in self.group_nodes if node.transform)
        return max(sizes, default=0)

    @cached_property
    def bytes_per_row(self) -> int:
        """Working memory beyond the variables themselves."""
        computed, copies = self.coding.n_computed, self.spec.estimator.cost.copies
        width = len(self.columns) + len(self.instruments) + self.n_responses + 3
        return 8 * (2 * computed + copies * width)

    @cached_property
    def bytes_per_group(self) -> int:
        """The results of one group, or of one window."""
        n_terms = len(self.columns) + len(self.instruments)
        if isinstance(self.spec.estimator, WindowEstimator):
            return 8 * self.n_responses * self.spec.estimator.values_per_window(n_terms)
        cost = self.spec.estimator.cost
        squares = cost.factors * factor_width(n_terms) + cost.matrices * n_terms**2
        states = len(self.group_nodes) * self.state_size
        return 8 * self.n_responses * (squares + states + 2 * n_terms + 8)

    def evaluator(self, piece: Piece, moments: Array | None) -> Evaluator:
        """`moments[group, node]` is the state of each of `group_nodes`."""

        def learnt(node: Node) -> State:
            assert moments is not None
            return State(moments[:, self.group_nodes.index(node)], piece.group)

        return Evaluator(piece.variables, piece.backend, learnt)

    def design(self, batch: Batch, moments: Array | None, with_response: bool = True) -> Design:
        def build(piece: Piece) -> Columns:
            evaluator, variables = self.evaluator(piece, moments), piece.variables
            terms = [evaluator.column(column) for column in self.columns]
            if not with_response:
                xp, shape = batch.backend.xp, (piece.stop - piece.start, self.n_responses)
                return Columns(terms, xp.broadcast_to(xp.zeros(1), shape))
            responses = [evaluator.values(each.node) for each in self.coding.formula.responses]
            if OFFSET in variables and self.spec.estimator.subtracts_offset:
                responses = [each.astype(np.float64) - variables[OFFSET] for each in responses]
            return Columns(
                terms,
                responses[0] if len(responses) == 1 or responses[0].ndim == 2 else responses,
                variables.get(WEIGHTS),
                variables.get(FREQUENCY),
                {use: variables[name] for use, name in SIDE_VARIABLES.items() if name in variables},
            )

        return Design(batch, build, len(self.columns), self.n_responses, self.constant)


def per_fit(per_group: Array, design: Design) -> Array:
    if design.n_responses == 1:
        return per_group
    return design.backend.xp.repeat(per_group, design.n_responses, axis=0)
