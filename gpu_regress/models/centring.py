"""Learning each group's state of a formula's transforms, and the rounding that they hide.

Taking away a large mean leaves values that look precise, but that were rounded at their old size.
The rank rule must know that, or it would fit the rounding.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design, Piece
from gpu_regress.data.table import Column
from gpu_regress.formula.evaluate import Evaluator
from gpu_regress.formula.expression import TESTS, Factor, Node
from gpu_regress.formula.transforms import STATE_SIZE, Sample
from gpu_regress.inference.covariance import row_norms
from gpu_regress.kernels.packed import OBSERVATIONS, entry_at, shift_at
from gpu_regress.kernels.solve import OFFSET_ROUNDING, RESPONSE_SHARE, SPREAD_ROUNDING
from gpu_regress.models.factoring import factor
from gpu_regress.models.model import FREQUENCY, WEIGHTS, Model

_IN_STEPS = (*TESTS.values(), "floor_divide", "remainder")  # whose results carry no small error


class Centring(NamedTuple):
    """Both have a row for each group, and a column for each of `Model.group_nodes`."""

    moments: Array | None = None  # the transform's state
    rounding: Array | None = None  # of the argument, relative; 0 if the rank rule allows for it


def find_centring(model: Model, batch: Batch) -> Centring:
    """Inner transforms come first, since an outer one learns from their results."""
    if not model.group_nodes:
        return Centring()
    xp, shape = batch.backend.xp, (batch.n_groups, len(model.group_nodes))
    moments, rounding = xp.zeros((*shape, STATE_SIZE)), xp.empty(shape)
    for at, node in enumerate(model.group_nodes):

        def build(piece: Piece, node: Node = node) -> Columns:
            values = model.evaluator(piece, moments).values(node.arguments[0])
            weights = piece.variables.get(WEIGHTS)
            has_weight = None if weights is None else (weights > 0).view(np.uint8)
            return Columns([Column()], values, has_weight, piece.variables.get(FREQUENCY))

        r = factor(Design(batch, build, n_terms=1, constant=1))
        mean = r[:, shift_at(1)] + r[:, entry_at(0, 1)] / r[:, entry_at(0, 0)]
        deviation = r[:, entry_at(1, 1)] / xp.sqrt(r[:, OBSERVATIONS] - 1)
        relative = _relative_rounding(model, node)
        hidden = relative * xp.abs(mean)
        assert node.transform is not None
        for place, values in enumerate(node.transform.learn(Sample(mean, deviation, hidden))):
            moments[:, at, place] = values
        matters = (hidden > SPREAD_ROUNDING * deviation) | (relative > SPREAD_ROUNDING)
        rounding[:, at] = relative * matters
    return Centring(moments, rounding)


def _relative_rounding(model: Model, node: Node) -> float:
    (argument,) = node.arguments
    stored = model.short_floats.get(argument.value) if argument.operation == "column" else None
    return stored or OFFSET_ROUNDING


def _row_errors(node: Node, evaluator: Evaluator, own: dict[Node, Array], xp: Any) -> Array | None:
    """How far hidden rounding may have moved each row's value; `None` for not at all."""
    errors = [_row_errors(argument, evaluator, own, xp) for argument in node.arguments]
    if node.operation in _IN_STEPS or not (node.transform or any(e is not None for e in errors)):
        return None
    values = [evaluator.values(each).astype(np.float64, copy=False) for each in node.arguments]
    if node.transform:
        error = own[node] * xp.abs(values[0]) + (0.0 if errors[0] is None else errors[0])
        return node.transform.carry(error, evaluator.state(node))
    operation, total = getattr(xp, node.operation), xp.zeros(())
    for at, error in enumerate(errors):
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
    if rounding is None or not bool(rounding.any()):
        return noise
    xp, terms, k = design.backend.xp, design.n_terms, design.n_responses
    products = [c.numeric for c in model.columns] + [(r,) for r in model.coding.formula.responses]
    centred = {
        j: _product(factors)
        for j, factors in enumerate(products)
        if any(each.node.uses_other_rows for each in factors)
    }

    def errors(piece: Piece, columns: Columns) -> Columns:
        evaluator, found = model.evaluator(piece, moments), []
        own = {n: rounding[:, at][piece.group] for at, n in enumerate(model.group_nodes)}
        for j, node in centred.items():
            error = _row_errors(node, evaluator, own, xp)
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
