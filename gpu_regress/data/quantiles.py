"""Each group's quantiles, of R's default kind.

A row counts as often as its frequency says. Weights only leave out the rows that have none, as a
missing value does. A group with no rows has NaN.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, passes_per_wait
from gpu_regress.data.design import Design
from gpu_regress.kernels import selection

_HELD_ROWS = 512  # a CPU reads a tile that is no longer only once


class Neighbours(NamedTuple):
    """For each fit: the last value up to its quantile, the least larger one, and the quantile."""

    lower: Array
    following: Array
    quantile: Array


def quantiles(design: Design, probabilities: Sequence[float]) -> Array:
    """A row for each fit, of its response in its usable rows."""
    found = design.backend.xp.empty((design.n_fits, len(probabilities)))
    for at, probability in enumerate(probabilities):
        found[:, at] = neighbours(design, probability).quantile
    return found


def neighbours(design: Design, probability: float, guesses: Array | None = None) -> Neighbours:
    """Good `guesses` of the quantiles save passes, and none changes the result."""
    xp = design.backend.xp
    guesses = xp.empty((0, 1)) if guesses is None else guesses.reshape(-1, 1)
    brackets = _closed_brackets(design, probability, guesses)
    position, through = brackets[:, selection.POSITION], brackets[:, selection.THROUGH]
    lower, share = xp.where(through > 0, brackets[:, selection.HIGH], np.nan), position % 1
    is_between = (share > 0) & (through > 0) & (through <= position)
    following = brackets[:, selection.NEXT]
    between = (1 - share) * lower + share * following
    return Neighbours(lower, following, xp.where(is_between, between, lower))


def _closed_brackets(design: Design, probability: float, guesses: Array) -> Array:
    backend, tiles, fields = design.backend, design.tiles, selection.BRACKET_FIELDS
    xp, totals = backend.xp, design.per_tile(fields)
    height = design.block_rows if backend.lanes == 1 else _HELD_ROWS

    def only(groups: Array) -> Design:
        # A batch that is read in pieces has only one group.
        return design.only(groups if design.batch.piece_rows is None else None)

    def narrow(some: Design, brackets: Array, first_pass: int, is_whole: bool) -> None:
        options = (float(probability), first_pass, is_whole, guesses)
        some.launch(selection.narrow_brackets, design.n_terms, height, *options, brackets, totals)

    if tiles.first is None:
        narrow(design, totals, 0, True)
        return totals
    is_long = tiles.is_split()
    by_tile = totals.reshape(len(tiles), design.n_responses, fields)
    if bool((~is_long).any()):
        narrow(only(~is_long), totals, 0, True)
    brackets = by_tile[tiles.first[:-1]]
    unfinished = is_long if tiles.wanted is None else is_long & tiles.wanted
    for passes in count():
        if passes % passes_per_wait(backend) == 0:
            if not bool(unfinished.any()):
                break
            some = only(unfinished)
        narrow(some, brackets.reshape(-1, fields), passes, False)
        merged = design.merge_totals(totals, n_minima=selection.COUNT).reshape(brackets.shape)
        xp.copyto(brackets, merged, where=unfinished[:, None, None])
        unfinished = unfinished & (brackets[:, :, selection.IS_OPEN] > 0).any(axis=1)
    return brackets.reshape(-1, fields)
