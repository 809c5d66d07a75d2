"""Many responses as many groups, for the work in which responses cannot share a pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.design import Batch, Design
from gpu_regress.data.variables import Variables
from gpu_regress.models.model import Model
from gpu_regress.models.solution import Solution

_COPIES = 4  # of a row's values: the repeated row, and the working memory of its fit


class LongForm(NamedTuple):
    """Some responses, one after the other: a design with one response, and its groups repeated."""

    model: Model
    design: Design
    responses: Array
    n_responses: int  # of the whole model

    def places(self, positions: Array) -> Array:
        """From a position for each group or row, one for each of this design's, among all fits."""
        if self.n_responses == 1:
            return positions
        return (positions * self.n_responses + self.responses[:, None]).ravel()


@dataclass(frozen=True)
class _Repeated(Variables):
    """Repeats a variable only when it is read, since most of them are other responses."""

    times: int
    backend: Backend

    def __getitem__(self, name: str) -> Array:
        return self.backend.xp.tile(super().__getitem__(name), self.times)

    @property
    def n_rows(self) -> int:
        return self.times * super().n_rows


def long_forms(model: Model, design: Design) -> Iterator[LongForm]:
    """Each response once, with as many others of the same precision as memory has room for."""
    backend, k, rounding = design.backend, design.n_responses, model.storage_rounding
    if k == 1:
        yield LongForm(model, design.single_response(0), np.zeros(1, np.int64), k)
        return
    per_row = 8 * _COPIES * (design.n_terms + 4)
    most = max(backend.batch_bytes(per_row) // (per_row * design.batch.n_rows), 1)
    for precision in np.unique(rounding[:, -1]):
        alike = np.flatnonzero(rounding[:, -1] == precision)
        single = replace(model, n_responses=1, storage_rounding=rounding[alike[:1]])
        for some in np.array_split(alike, -(-len(alike) // most)):
            long = _lengthen(design, some) if len(some) > 1 else design.single_response(some[0])
            yield LongForm(single, long, backend.to_device(some), k)


def _lengthen(design: Design, some: np.ndarray) -> Design:
    backend, batch, times = design.backend, design.batch, len(some)
    xp, responses = backend.xp, design.columns.responses
    if isinstance(responses, list):
        stacked = xp.concatenate([responses[at] for at in some.tolist()], dtype=np.float64)
    else:
        stacked = responses.T[backend.to_device(some)].ravel()
    shared = design.columns._replace(responses=[])
    columns = shared.mapped(lambda array: xp.tile(array, times))._replace(responses=stacked)

    ends = batch.offsets[1:] + batch.n_rows * xp.arange(times)[:, None]
    offsets, once = xp.concatenate([batch.offsets[:1], ends.ravel()]), batch.whole.variables
    variables = _Repeated(once.blocks, once.places, times, backend)
    long = replace(Batch.of(variables, offsets, backend), group_size=batch.group_size)
    return Design(long, lambda _: columns, design.n_terms, 1, design.constant)


def fit_in_long_form(
    model: Model,
    design: Design,
    drops: Array | None,
    fitter: Callable[[Model, Design, Array | None], Solution],
) -> Solution:
    """Fit a design with a `fitter` that takes one response. `drops` has a row for each fit."""
    if design.n_responses == 1:
        return fitter(model, design, drops)
    xp, parts, places = design.backend.xp, [], []
    for long in long_forms(model, design):
        places.append(long.places(xp.arange(design.batch.n_groups)))
        parts.append(fitter(long.model, long.design, None if drops is None else drops[places[-1]]))
    return Solution.concatenate(parts).take(xp.argsort(xp.concatenate(places)))
