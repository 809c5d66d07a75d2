"""Binding a specification to a frame: checking the data, and reading the model's variables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Backend, backend_of
from gpu_regress.data.frames import Frame
from gpu_regress.data.labels import plain, positions
from gpu_regress.data.stretches import elementwise
from gpu_regress.data.values import Values, check_numeric, storage_rounding, to_numbers
from gpu_regress.errors import RegressError
from gpu_regress.formula.coding import code_terms
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.inputs import (
    UNSEEN_LEVEL,
    SeenLevels,
    checked_levels,
    is_category,
    lagged_levels,
    numeric_variables,
    see_levels,
)
from gpu_regress.formula.parse import Formula, lags_in, parse_formula
from gpu_regress.models.effects.levels import see_effect
from gpu_regress.models.estimator import WindowEstimator
from gpu_regress.models.lagging import check_lags, with_lags
from gpu_regress.models.model import (
    CLUSTERS,
    FOLD,
    FREQUENCY,
    GIVEN_FREQUENCY,
    OFFSET,
    ORDER,
    WEIGHTS,
    Model,
    effect_variable,
)
from gpu_regress.models.option_columns import ranks, weights_in
from gpu_regress.models.time_labels import ordering
from gpu_regress.spec import Spec, Use


def formula_of(spec: Spec, column_names: Sequence[str]) -> Formula:
    taken = set(spec.option_columns)
    others = [name for name in column_names if name not in taken]
    parse = partial(parse_formula, named=[*others, *spec.option_columns])
    formula = spec.estimator.read_formula(parse, spec.formula, spec.responses, others)
    check_lags(spec, formula)
    spec.estimator.check_formula(formula)
    if variants := spec.estimator.variants:
        repeated = tuple(each for each in formula.responses for _ in variants.values)
        formula = replace(formula, responses=repeated)
    return replace(formula, intercept=True) if spec.absorb else formula


def bind(
    spec: Spec,
    formula: Formula,
    frame: Frame,
    backend: Backend,
    levels: Mapping[Factor, pa.Array] | None = None,
) -> tuple[Model, dict[str, Values]]:
    """The model and its variables. The categories have `levels`, or those seen in the frame."""
    frame.require([*formula.columns, *spec.option_columns])
    frame = with_lags(spec, formula.lagged, frame, backend)
    spec.estimator.check_frame(formula, frame)
    if frame.n_rows == 0:
        raise RegressError("The data has no rows.")
    seen = {f: see_levels(f, frame, backend) for f in formula.factors if is_category(f, frame)}
    levels = levels or {
        f: lagged_levels(f, frame, backend) if lags_in([f]) else seen[f].labels for f in seen
    }
    coding = code_terms(formula, checked_levels(levels))
    if formula.terms and len(coding.columns) == bool(spec.absorb):
        raise RegressError("The model has no terms: its categories have one level in this data.")
    effects = [see_effect({name: frame[name] for name in each}, backend) for each in spec.effects]

    numeric = [f for f in (*formula.factors, *formula.responses) if f not in coding.categories]
    used = {name for factor in numeric for name in factor.node.columns}
    short_floats = {name: rounding for name in used if (rounding := storage_rounding(frame[name]))}

    def rounding_of(factors: Sequence[Factor]) -> float:
        bare = factors[0].column if len(factors) == 1 else None
        return 0.0 if bare is None else short_floats.get(bare, 0.0)

    first_response = frame[formula.responses[0].node.columns[0]]
    # `lstsq` holds several responses in one matrix, whose columns pandas may have named.
    numbered = getattr(first_response, "ndim", 1) == 2 and not spec.responses
    n_responses = first_response.shape[1] if numbered else len(formula.responses)
    listed = coding.columns[bool(spec.absorb) :]
    table = np.empty((n_responses, len(listed) + 1))
    table[:, :-1] = [rounding_of(column.numeric) for column in listed]
    table[:, -1] = [rounding_of([response]) for response in formula.responses]
    effect_levels = [plain(each.labels) for each in effects]
    model = Model(spec, coding, n_responses, table, effect_levels, numbered, short_floats)
    return model, read_variables(model, frame, backend, seen=seen, effects=effects)


def read_variables(
    model: Model,
    frame: Frame,
    backend: Backend,
    *,
    with_response: bool = True,
    seen: Mapping[Factor, SeenLevels] | None = None,
    effects: Sequence[SeenLevels] | None = None,
) -> dict[str, Values]:
    """What the model's design reads from a frame. Without the response: what prediction needs."""
    spec, formula, categories = model.spec, model.coding.formula, model.coding.categories
    frame = frame.in_float64() if model.first_rules else frame  # as 0.1.0 compared numbers
    lags = formula.lagged if with_response else lags_in(formula.predictors)
    frame = with_lags(spec, lags, frame, backend)
    factors = formula.factors if with_response else formula.predictors
    categories = {factor: categories[factor] for factor in factors if factor in categories}
    numeric = [factor for factor in factors if factor not in categories]
    nodes = [factor.node for factor in (*numeric, *(formula.responses if with_response else ()))]
    variables = numeric_variables(nodes, frame, backend)
    for factor, category in categories.items():
        levels = seen[factor] if seen else see_levels(factor, frame, backend)
        variables[category.variable] = levels.recode(category)
    for at, (name, columns) in enumerate(zip(spec.absorb, spec.effects, strict=True)):
        levels = effects[at] if effects else see_effect({c: frame[c] for c in columns}, backend)
        known = model.effect_levels[at]  # given `effects`, these are their labels
        codes = np.arange(len(known)) if effects else positions(name, levels.labels, known)
        variables[effect_variable(at)] = levels.look_up(
            np.where(codes < 0, UNSEEN_LEVEL, codes), np.float64
        )
    if spec.weights is not None and (with_response or spec.weights in frame):
        variables[WEIGHTS] = weights_in("weights", spec.weights, frame)
    if spec.offset is not None:
        check_numeric(spec.offset, frame[spec.offset])
        variables[OFFSET] = to_numbers(frame[spec.offset])
    if with_response:
        spec.estimator.check_responses(formula, frame, variables)
        _read_fitting_options(model, frame, backend, variables)
    return variables


def _read_fitting_options(
    model: Model, frame: Frame, backend: Backend, variables: dict[str, Values]
) -> None:
    spec = model.spec
    if spec.frequency is not None:
        variables[FREQUENCY] = weights_in("frequency", spec.frequency, frame)
        if model.group_nodes:
            variables[GIVEN_FREQUENCY] = variables[FREQUENCY]
    for name, variable in zip(spec.uses[Use.CLUSTER], CLUSTERS.values(), strict=False):
        variables[variable] = ranks(name, frame[name], backend)
    for name in spec.uses[Use.FOLD]:
        variables[FOLD] = ranks(name, frame[name], backend)
    has_calendar = isinstance(spec.estimator, WindowEstimator) and spec.estimator.has_calendar
    if spec.order is not None and not has_calendar:
        read = ranks if model.first_rules else ordering  # 0.1.0 allowed unordered categories
        variables[ORDER] = read(spec.order, frame[spec.order], backend)
    # A missing value drops its row even where no design column would show it.
    shown = {i.category.variable for column in model.columns for i in column.indicators}
    hidden = [c.variable for c in model.coding.categories.values() if c.variable not in shown]
    hidden += CLUSTERS.values()
    for name in (*hidden, ORDER, OFFSET, FOLD, *map(effect_variable, range(len(spec.absorb)))):
        values = variables.get(name)
        if values is not None and values.dtype.kind == "f":
            home = backend_of(values)
            missing = elementwise(backend, home.xp.isnan, values)
            if bool(missing.any()):
                repeats = variables.get(FREQUENCY)
                repeats = 1.0 if repeats is None else home.to_device(repeats)
                variables[FREQUENCY] = home.xp.where(missing, 0.0, repeats)
