"""Learning each group's state of a formula's transforms, and the rounding that they hide.

Taking away a large mean, or a column of the same size, leaves values that look precise, but that
were rounded at their old size. The rank rule must know that, or it would fit the rounding.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design, Piece
from gpu_regress.data.table import Column
from gpu_regress.formula.evaluate import Evaluator
from gpu_regress.formula.expression import TESTS, Factor, Node
from gpu_regress.formula.learning import Sample
from gpu_regress.inference.covariance import row_norms
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, shift_at
from gpu_regress.kernels.solve import OFFSET_ROUNDING, RESPONSE_SHARE, SPREAD_ROUNDING
from gpu_regress.models.factoring import factor
from gpu_regress.models.model import FREQUENCY, GIVEN_FREQUENCY, WEIGHTS, Model

_IN_STEPS = (*TESTS.values(), "floor_divide", "remainder")  # whose results carry no small error
_LAST_DIGIT = float(np.finfo(float).eps)


class Centring(NamedTuple):
    """The arrays have a row for each group."""

    moments: Array | None  # the state of each of `Model.group_nodes`
    rounding: dict[Node, Array]  # of a node's arguments, relative; 0 if the rank rule allows for it


def find_centring(model: Model, batch: Batch) -> Centring:
    """Inner transforms come first, since an outer one learns from their results."""
    if not model.group_nodes:
        return Centring(None, _rounding_in_sums(model, batch, None))
    xp, rounding = batch.backend.xp, {}
    moments = xp.zeros((batch.n_groups, len(model.group_nodes), model.state_size))
    for at, node in enumerate(model.group_nodes):
        assert node.transform is not None
        sample = _sample(model, batch, moments, node)
        table, hidden = node.transform.learn(sample)
        moments[:, at, : table.shape[1]] = table
        if hidden is not None:
            (size, spread), relative = hidden, sample.rounding
            matters = (relative * size > SPREAD_ROUNDING * spread) | (relative > SPREAD_ROUNDING)
            rounding[node] = relative * matters
    return Centring(moments, rounding | _rounding_in_sums(model, batch, moments))


def _sample(model: Model, batch: Batch, states: Array, node: Node) -> Sample:
    def build(piece: Piece) -> Columns:
        values = model.evaluator(piece, states).values(node.arguments[0])
        return Columns([], values, frequency=piece.variables.get(GIVEN_FREQUENCY))

    def weighted(piece: Piece, columns: Columns) -> Columns:
        weights = piece.variables.get(WEIGHTS)
        has_weight = None if weights is None else (weights > 0).view(np.uint8)
        return Columns([Column()], columns.responses, has_weight, piece.variables.get(FREQUENCY))

    def moments() -> tuple[Array, Array]:
        r = factor(design.derive(weighted, n_terms=1, constant=1))
        mean = r[:, shift_at(1)] + r[:, entry_at(0, 1)] / r[:, entry_at(0, 0)]
        return mean, r[:, entry_at(1, 1)] / batch.backend.xp.sqrt(r[:, OBSERVATIONS] - 1)

    design = Design(batch, build, n_terms=0)
    return Sample(design, moments, _relative_rounding(model, node))


def _rounding_in_sums(model: Model, batch: Batch, moments: Array | None) -> dict[Node, Array]:
    """For the sums and differences in the terms, whose ranges show whether much has cancelled."""
    found, factors = {}, model.coding.formula.factors
    inside = (node for each in factors if not each.category for node in each.node.walk())
    for node in dict.fromkeys(node for node in inside if node.operation in ("add", "subtract")):
        if not node.columns:
            continue

        def build(piece: Piece, node: Node = node) -> Columns:
            evaluator = model.evaluator(piece, moments)
            operand = Column(evaluator.values(next(a for a in node.arguments if a.columns)))
            weights, frequency = (piece.variables.get(name) for name in (WEIGHTS, FREQUENCY))
            return Columns([operand], evaluator.values(node), weights, frequency)

        least, most, _ = Design(batch, build, n_terms=1).summarize()
        operand, result = batch.backend.xp.maximum(-least, most).T
        relative = max(model.short_floats.get(name, _LAST_DIGIT) for name in node.columns)
        found[node] = relative * (relative * operand > SPREAD_ROUNDING * result)
    return found


def _relative_rounding(model: Model, node: Node) -> float:
    (argument,) = node.arguments
    stored = model.short_floats.get(argument.value) if argument.operation == "column" else None
    return stored or OFFSET_ROUNDING


def _row_errors(
    node: Node, evaluator: Evaluator, own: dict[Node, Array], bases: dict[Node, Array | None]
) -> Array | None:
    """How far hidden rounding may have moved each row's value; `None` for not at all.

    `bases` keeps the errors of each basis, for its other columns.
    """
    xp = evaluator.xp
    if node.operation == "part":
        if (basis := node.arguments[0]) not in bases:
            bases[basis] = _row_errors(basis, evaluator, own, bases)
        return None if (every := bases[basis]) is None else every[node.value]
    if node.transform:
        error = _row_errors(node.arguments[0], evaluator, own, bases)
        x = evaluator.values(node.arguments[0]).astype(np.float64, copy=False)
        if node.learner in own:
            error = own[node.learner] * xp.abs(x) + (0.0 if error is None else error)
        state, backend = evaluator.state(node), evaluator.backend
        return None if error is None else node.transform.carry(x, error, state, backend)
    errors = [_row_errors(argument, evaluator, own, bases) for argument in node.arguments]
    if node.operation in _IN_STEPS or not (node in own or any(e is not None for e in errors)):
        return None
    values = [evaluator.values(each).astype(np.float64, copy=False) for each in node.arguments]
    operation, total = getattr(xp, node.operation), xp.zeros(())
    for at, error in enumerate(errors):
        if node in own and node.arguments[at].columns:
            stored = own[node] * xp.abs(values[at])  # but a whole number is taken to be exact
            total = total + xp.where((values[at] % 1 == 0) & (stored < 1), 0.0, stored)
        if error is not None:
            moved = operation(*values[:at], values[at] + error, *values[at + 1 :])
            total = total + xp.abs(moved - operation(*values))
    return total


def _product(factors: tuple[Factor, ...]) -> Node:
    nodes = (each.node for each in factors)
    return reduce(lambda left, right: Node("multiply", (left, right)), nodes)


def add_hidden_rounding(
    model: Model, design: Design, centring: Centring, noise: Array | None
) -> Array | None:
    """`noise` for `solve`, plus the norms of the columns' hidden rounding."""
    moments, rounding = centring
    if not any(bool(each.any()) for each in rounding.values()):
        return noise
    xp, terms, k = design.backend.xp, design.n_terms, design.n_responses
    products = [c.numeric for c in model.columns] + [(r,) for r in model.coding.formula.responses]
    centred = {
        j: _product(factors)
        for j, factors in enumerate(products)
        if any(node in rounding for each in factors for node in each.node.walk())
    }

    def errors(piece: Piece, columns: Columns) -> Columns:
        evaluator, found = model.evaluator(piece, moments), []
        own = {node: each[piece.group] for node, each in rounding.items()}
        bases: dict[Node, Array | None] = {}
        for j, node in centred.items():
            error = _row_errors(node, evaluator, own, bases)
            error = xp.zeros(piece.stop - piece.start) if error is None else error
            column = columns.terms[j] if j < terms else Column()
            found.append(column._replace(values=xp.where(error < np.inf, error, 0.0)))
        return columns._replace(terms=found)

    factors = factor(design.derive(errors, n_terms=len(centred), constant=0))
    noise = xp.zeros((design.n_fits, terms + 1)) if noise is None else noise
    for at, j in enumerate(centred):
        norms = row_norms(factors[:, entry_at(0, at) : shift_at(at + 1)], xp)
        if j < terms:
            noise[:, j] += norms
        else:
            # `solve` shrinks a response's margin, but the rounding of short floats is real.
            is_short = not model.short_floats.keys().isdisjoint(centred[j].columns)
            noise[j - terms :: k, terms] += norms[j - terms :: k] / RESPONSE_SHARE**is_short
    return noise
