"""Least squares on many responses, a block of them at a time.

That bounds the memory for a matrix of responses, lets each have its own weights, and spares a wide
frame the handling of each column by itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.data.frames import Frame
from gpu_regress.data.groups import INPUT_ROW, Groups
from gpu_regress.data.values import Values
from gpu_regress.data.variables import Variables
from gpu_regress.errors import RegressError
from gpu_regress.execution.memory import check_results_fit
from gpu_regress.execution.resources import Resources
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.parse import Formula
from gpu_regress.models.factoring import factor_width
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import WEIGHTS, Model
from gpu_regress.models.solution import Solution
from gpu_regress.spec import Spec

_MATRIX = "\0responses"
_LEAST_GATHERED = 64  # columns of a frame; fewer are read where they are
_LEAST_IN_A_BLOCK = 256  # unless `memory` says less: enough to fill a thread's panels and lanes
# Not scaled by the threads: which responses share a panel could then change a last digit.
_HOST_BYTES, _CARD_BYTES = 2**25, 2**28
FITTING_BYTES = 12  # for each value of a block: its copy as a float, and the masks of what it lacks


@dataclass(frozen=True)
class Block:
    """Some of the responses, as a job of their own."""

    spec: Spec
    formula: Formula
    frame: Frame
    responses: range

    def of(self, model: Model) -> Model:
        """The part of a whole model that these responses have."""
        return replace(
            model,
            spec=self.spec,
            coding=replace(model.coding, formula=self.formula),
            n_responses=len(self.responses),
            storage_rounding=model.storage_rounding[self.responses.start : self.responses.stop],
        )


def working_bytes(resources: Resources) -> int:
    """For a block of work that is cut before its backend is chosen."""
    usual = _CARD_BYTES if resources.backend.startswith("gpu") else _HOST_BYTES
    return min(usual, resources.memory // 4) if resources.memory else usual


def split_responses(
    spec: Spec, formula: Formula, frame: Frame, k: int, value_bytes: int, resources: Resources
) -> Iterator[Block] | None:
    """`None` if the `k` responses are best left together. The frame need not have them."""
    first, last = formula.responses[0], formula.responses[-1]
    if not spec.estimator.is_plain_least_squares:
        return None
    weights = frame[spec.weights] if spec.weights and spec.weights in frame else np.empty(0)
    own_weights = _is_matrix(weights)
    if own_weights and weights.shape[1] != k:
        raise RegressError(f"`weights` is for {weights.shape[1]:,} responses, but there are {k:,}.")
    if k == 1 and not own_weights:
        return None
    n_terms, n_rows = len(formula.terms) + 1, frame.group_size or frame.n_rows
    if own_weights:
        n_rows, value_bytes = frame.n_rows, value_bytes + 8 * (n_terms + 4)
    per_response = n_rows * value_bytes + 24 * factor_width(n_terms)
    size = max(working_bytes(resources) // per_response, 1)
    if first.node != last.node:
        if min(size, k) < _LEAST_GATHERED or len(spec.responses) != k:
            return None
        return (_gathered(spec, formula, frame, span) for span in _spans(k, size))
    if not own_weights and resources.memory is None:
        y = first.node.value
        is_read_in_place = y in frame and not Variables([frame[y]], {}).needs_conversion
        if is_read_in_place and value_bytes <= FITTING_BYTES:
            return None
        size = max(size, _LEAST_IN_A_BLOCK * FITTING_BYTES // value_bytes)
    if size >= k and not own_weights:
        return None
    return (_sliced(spec, formula, frame, span) for span in _spans(k, size))


def count_responses(formula: Formula, frame: Frame) -> int:
    name = formula.responses[0].node.value
    if len(formula.responses) == 1 and name in frame and _is_matrix(frame[name]):
        return frame[name].shape[1]
    return len(formula.responses)


def _is_matrix(values: Values) -> bool:
    return getattr(values, "ndim", 1) == 2


def _spans(k: int, most: int) -> list[range]:
    size = -(-k // -(-k // most))
    return [range(start, min(start + size, k)) for start in range(0, k, size)]


def _sliced(spec: Spec, formula: Formula, frame: Frame, span: range) -> Block:
    """Of responses that are the columns of one matrix."""
    response = formula.responses[0]
    names = [name for name in (response.node.value, spec.weights) if name and name in frame]
    columns = {n: frame[n][:, span.start : span.stop] for n in names if _is_matrix(frame[n])}
    one = replace(formula, responses=(response,))
    return Block(replace(spec, responses=()), one, frame.showing(columns), span)


def _gathered(spec: Spec, formula: Formula, frame: Frame, span: range) -> Block:
    """Of responses that are a frame's columns: in a matrix, if they can share one."""
    names = spec.responses[span.start : span.stop]
    matrix = frame.side_by_side(names)
    if matrix is None:
        listed = replace(formula, responses=formula.responses[span.start : span.stop])
        return Block(replace(spec, responses=names), listed, frame, span)
    one = replace(formula, responses=(Factor.of_column(_MATRIX),))
    return Block(replace(spec, responses=()), one, frame.showing({_MATRIX: matrix}), span)


def join_blocks(spec: Spec, formula: Formula, k: int, blocks: Iterator[Fitted]) -> Fitted:
    """Each block's fits are copied to their place before the next are made."""
    first = next(blocks)
    n_groups, models = len(first.solution) // first.model.n_responses, []
    n_fits, home = n_groups * k, backend_of(first.solution.flags)
    check_results_fit(
        first.solution.nbytes // len(first.solution) * n_fits, n_fits, len(first.model.terms)
    )

    def solutions() -> Iterator[Solution]:
        for block in chain([first], blocks):
            models.append(block.model)
            yield block.solution

    solution = Solution.concatenate(solutions(), n_fits, home)
    if n_groups > 1 and len(models) > 1:
        ends = np.cumsum([n_groups * model.n_responses for model in models])
        places = [each.reshape(n_groups, -1) for each in np.split(np.arange(n_fits), ends[:-1])]
        with home.active():
            solution = solution.take(home.to_device(np.hstack(places).ravel()))
    model = replace(
        first.model,
        spec=spec,
        coding=replace(first.model.coding, formula=formula),
        n_responses=k,
        storage_rounding=np.concatenate([model.storage_rounding for model in models]),
        responses_are_numbered=not spec.responses,
    )
    return replace(first, model=model, solution=solution)


def one_after_another(model: Model, groups: Groups, home: Backend) -> tuple[Model, Groups]:
    """If each response has its own weights, the groups again for each; or else as they are."""
    block, part = groups.variables.places.get(WEIGHTS, (0, 0))
    if not (
        isinstance(part, slice) or (part is None and _is_matrix(groups.variables.blocks[block]))
    ):
        return model, groups
    xp, k, n_rows = home.xp, model.n_responses, groups.variables.n_rows
    starts, rows = n_rows * xp.arange(k)[:, None], groups.variables.rows(0, n_rows, home)

    def lengthened(name: str, values: Array) -> Array:
        if k == 1:
            return values if values.ndim == 1 else values[:, 0]
        if name == INPUT_ROW:
            return (values + starts).ravel()
        return xp.tile(values, k) if values.ndim == 1 else values.T.ravel()

    variables = Variables.of({name: lengthened(name, each) for name, each in rows.items()})
    offsets = xp.concatenate([groups.offsets[:1], (groups.offsets[1:] + starts).ravel()])
    single = replace(model, n_responses=1, storage_rounding=model.storage_rounding[:1])
    return single, Groups(variables, offsets, None, size=groups.size)
