"""Removing the effects from one set of columns, under one set of weights.

The major effect goes exactly, by its cells' means. The minor ones are found by conjugate gradients:
first with the cells' weights as the preconditioner and, where that is slow, with their graphs.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.folding import padded
from gpu_regress.data.sorting import group_of_rows
from gpu_regress.data.spans import spans_and_places
from gpu_regress.kernels import conjugate, effects
from gpu_regress.kernels import parts as fields
from gpu_regress.kernels.conjugate import N_TURNS, PAUSED, RUNNING, Search, iterate_effects
from gpu_regress.kernels.effects import Values
from gpu_regress.kernels.language import Kernel
from gpu_regress.kernels.parts import TALLY_COUNT, TALLY_WEIGHT, Work
from gpu_regress.models.effects.arrangement import Arrangement

# A launch cannot be interrupted, so it takes the turns of about this many rows and panels.
_WORK_PER_LAUNCH, _LEAST_TURNS = 2**28, 128
# Iterations before slow progress counts. A search takes about as many as it has levels at most, so
# with few of them a graph does not pay, unless the group is long. Among more than two effects it
# shows only part of what makes a search slow, and pays later still.
_PATIENCE, _PATIENCE_FOR_FEW, _PATIENCE_FOR_FEW_AMONG_MORE = 8, 300, 6000
_FEW_LEVELS, _FEW_LEVELS_IF_LONG, _LONG_GROUP = 100, 24, 2**14
_STALLED_MARGIN = 1e3  # of the error over what the preconditioner shows of it
# An error is worth another search if it exceeds these shares of the residual and of the spread.
_DOUBT_OF_RESIDUAL, _DOUBT_OF_SPREAD, _MOST_REFINEMENTS = 1e-9, 1e-12, 3
_PROBE_ERROR = 1e-7


class Removal:
    """Leaves the residuals in `data`, for the groups in a mask.

    A `probe` is a further column of zeros whose search starts from arbitrary minor effects. It ends
    at effects that sum to zero in a row exactly if that combination of levels is estimable.
    """

    unconverged: Array
    # Norms of each group's columns: what the shift took, the rest, and any error that a stall left.
    offset: Array
    spread: Array
    error: Array
    _left: Array  # the residual's
    _doubt: Array  # the error's, as large as it may be

    def __init__(
        self,
        arranged: Arrangement,
        data: Values,
        weight: Array,
        groups: Array | None = None,
        start: "Removal | None" = None,
        probe: bool = False,
        is_hard: Array | None = None,
    ) -> None:
        self.arranged, self.data, self.probe = arranged, data, probe
        self.backend, self.parts = backend, parts = arranged.backend, arranged.parts
        xp, n_parts, n_minor = backend.xp, len(parts.owner), arranged.n_minor
        self.chosen = xp.arange(n_parts) if groups is None else xp.flatnonzero(groups[parts.owner])
        self.n_panels = padded(data.width + probe, backend) // backend.lanes
        n_ends = 0 if arranged.is_split is None else 2 * n_parts
        found, product = self._in_panels(n_minor), self._in_panels(arranged.n_slots)
        self.work = work = Work(
            weight,
            tally=_zeros(arranged.n_slots, padded(2, backend), backend),
            effects=found,
            product=product,
            ranges=self._in_panels(n_parts, fields.N_RANGES),
            sums=self._in_panels(n_parts, fields.N_SUMS),
            facts=self._in_panels(n_parts, fields.N_FACTS),
            end_ranges=self._in_panels(n_ends, 2),
            end_sums=self._in_panels(n_ends, fields.N_END_SUMS),
            effects_address=backend.address(found),
            product_address=backend.address(product),
        )
        # Groups that needed their graphs, and will again under other weights.
        self.is_hard = xp.zeros(len(parts.first_part) - 1, bool) if is_hard is None else is_hard
        if n_minor:
            self._weigh()
        self._launch(effects.survey_values, data)
        arranged.over_parts.apply(work.ranges, work.ranges.shape[1])
        arranged.over_ends.apply(work.end_ranges, work.end_ranges.shape[1])
        if n_minor:
            self._begin(start)
            self._search()

        # For the major cells and then the minor ones. The last column is the probe's.
        self.fitted = xp.zeros((arranged.n_major + n_minor, data.width + 1))
        self.cell_weight = xp.zeros(len(self.fitted))
        self._centre(self.fitted, self.cell_weight)
        self._judge()
        self.fitted[arranged.n_major :, : data.width + probe] = self._minor_effects()
        self.cell_weight[arranged.n_major :] = work.tally[:n_minor, TALLY_WEIGHT]

    def refine(self) -> None:
        """Search again on the residuals of groups that may have been left with much of an error.

        What rounding hides from a search is in proportion to the values that it starts from.
        """
        xp, last, width = self.backend.xp, self, self.data.width
        for _ in range(_MOST_REFINEMENTS if self.arranged.n_minor else 0):
            least = xp.maximum(_DOUBT_OF_RESIDUAL * last._left, _DOUBT_OF_SPREAD * self.spread)
            groups = xp.any(last._doubt > least, axis=1) & ~self.unconverged
            if not bool(groups.any()):
                return
            weight = xp.abs(self.work.weight)
            last = Removal(self.arranged, self.data, weight, groups, is_hard=last.is_hard)
            self.fitted += last.fitted
            self._minor_effects()[:, :width] += last._minor_effects()
            self.error = xp.where(groups[:, None], last.error, self.error)
            self.unconverged = self.unconverged | last.unconverged

    def refine_probe(self) -> None:
        """The probe's sum in each row should be zero. Where it is far from that, fit the sums."""
        xp, arranged, found = self.backend.xp, self.arranged, self.fitted[:, -1]
        weight, offsets = xp.abs(self.work.weight), self.parts.edges[self.parts.first_part]
        sums = found[group_of_rows(self.parts.starts, self.backend)]
        for cells in self.parts.minors.T:
            sums += found[arranged.n_major + cells]
        far = xp.flatnonzero((xp.abs(sums) > _PROBE_ERROR) & (weight > 0))
        if len(far):
            groups = (xp.diff(xp.searchsorted(far, offsets)) > 0) & ~self.unconverged
            data = Values(xp.concatenate([sums, xp.zeros(fields.SPARE_VALUES)]), 1)
            errors = Removal(arranged, data, weight, groups, is_hard=self.is_hard)
            errors.refine()
            found -= errors.fitted[:, 0]

    def _judge(self) -> None:
        xp, work = self.backend.xp, self.work
        facts, sums = self._by_field(work.facts), self._by_field(work.sums)
        scale = facts[fields.SCALE]
        self.unconverged = xp.any(facts[conjugate.ACTIVE] > 0, axis=1)
        self.offset = xp.abs(facts[fields.SHIFT]) * xp.sqrt(sums[fields.WEIGHT])
        self.spread = xp.sqrt(sums[fields.SPREAD]) / scale
        self.error = _STALLED_MARGIN * xp.sqrt(facts[conjugate.STALLED_AT]) / scale
        # A long step shows a small eigenvalue, whose share of the error the gradient understates.
        unseen = facts[conjugate.LONGEST] * xp.sqrt(facts[conjugate.PREVIOUS]) / scale
        self._doubt = xp.maximum(self.error, unseen)
        self._left = xp.sqrt(sums[fields.SQUARES]) / scale

    def _in_panels(self, n_rows: int, n_fields: int = 1) -> Array:
        n_columns, lanes = n_fields * self.n_panels, self.backend.lanes
        return _zeros(n_rows, n_columns * lanes, self.backend).reshape(n_rows, n_columns, lanes)

    def _minor_effects(self) -> Array:
        """A view, with a column for each of the data's and for the probe."""
        found, width = self.work.effects, self.n_panels * self.backend.lanes
        return found.reshape(len(found), width)[:, : self.data.width + self.probe]

    def _by_field(self, per_part: Array) -> Array:
        """Each group's totals, as [field, group, column]."""
        totals = per_part[self.parts.first_part[:-1]]
        totals = totals.reshape(len(totals), -1, self.n_panels * self.backend.lanes)
        return totals.transpose(1, 0, 2)[..., : self.data.width]

    def _launch(self, kernel: Kernel, *arguments: Any, chosen: Array | None = None) -> None:
        chosen = self.chosen if chosen is None else chosen
        if len(chosen):
            n_items = len(chosen) * self.n_panels
            self.backend.launch(kernel, n_items, chosen, self.parts, self.work, *arguments)

    def _weigh(self) -> None:
        """Tally the minor cells, and mark the lone rows."""
        weight, tally, xp = self.work.weight, self.work.tally, self.backend.xp
        if len(self.chosen):
            arguments = (self.chosen, self.parts, weight, tally)
            self.backend.launch(effects.weigh_minor_cells, len(self.chosen), *arguments)
        self.arranged.over_slots.apply(tally)
        has_one = tally[: self.arranged.n_minor, TALLY_COUNT] == 1
        if bool(has_one.any()):
            lone = xp.flatnonzero(has_one[self.parts.minors]) // self.parts.minors.shape[1]
            weight[lone] = -weight[lone]

    def _centre(self, fitted: Array, major_weight: Array) -> None:
        if self.arranged.over_ends.levels:
            self._launch(effects.sum_ends, self.data)
            self.arranged.over_ends.apply(self.work.end_sums)
        self._launch(effects.centre_values, self.data, fitted, major_weight)
        self.arranged.over_parts.apply(self.work.sums)

    def _begin(self, start: "Removal | None") -> None:
        """Set the first minor effects, and find the gradient there."""
        xp, work, first_minor = self.backend.xp, self.work, self.parts.first_minor
        found, width, nothing = self._minor_effects(), self.data.width, xp.empty((0, 0))
        if self.probe or start is not None:
            group, place = spans_and_places(first_minor, self.backend)
        if self.probe:
            found[:, width] = xp.sin((place + 2.0) ** 1.5)
        if start is not None:
            found[:, :width], self.is_hard = start._minor_effects()[:, :width], start.is_hard
        self._centre(nothing, xp.empty(0))
        if start is not None:
            sums = self._by_field(work.sums)
            is_worse = ~(sums[fields.SQUARES] <= 4 * sums[fields.SPREAD])
            if bool(is_worse.any()):  # than no start at all: it could cost digits
                found[:, :width] = xp.where(is_worse[group], 0.0, found[:, :width])
                work.product[:] = 0.0
                self._centre(nothing, xp.empty(0))
        self.arranged.over_slots.apply(work.product)

    def _search(self) -> None:
        xp, arranged, chosen = self.backend.xp, self.arranged, self.chosen
        gradient, guess, direction = (self._in_panels(arranged.n_minor) for _ in range(3))
        state = xp.zeros((len(self.parts.owner), self.n_panels), np.int64)
        is_long = xp.diff(self.parts.edges[self.parts.first_part]) > _LONG_GROUP
        few = xp.where(is_long, _FEW_LEVELS_IF_LONG, _FEW_LEVELS)
        longer = _PATIENCE_FOR_FEW if len(arranged.levels) == 2 else _PATIENCE_FOR_FEW_AMONG_MORE
        patience = xp.where(arranged.levels[1] > few, _PATIENCE, longer)
        patience = xp.where(self.is_hard, 0, patience)
        address = self.backend.address(direction)
        search = Search(gradient, guess, direction, address, state, patience, resumed=0)
        if arranged.is_split is None:
            self._iterate_whole(search, chosen)
        else:
            self._iterate_whole(search, chosen[~arranged.is_split[chosen]])
            self._iterate_in_turns(search, chosen[arranged.is_split[chosen]], conjugate.STEP)

        is_paused = (state == PAUSED).any(axis=1)
        if bool(is_paused.any()):
            from gpu_regress.models.effects.graphs import GraphPreconditioner  # SciPy is slow

            groups = is_paused[self.parts.first_part[:-1]]
            graphs = GraphPreconditioner(arranged, self.work.weight, groups)
            self.is_hard = self.is_hard | groups
            xp.copyto(state, RUNNING, where=state == PAUSED)
            search = search._replace(resumed=1)
            self._iterate_in_turns(search, xp.flatnonzero(is_paused), conjugate.GAUGE, graphs.apply)

    def _iterate_whole(self, search: Search, chosen: Array) -> None:
        work = max(len(self.work.weight) * self.n_panels, 1)
        turn, n_turns = 0, max(_WORK_PER_LAUNCH // work, _LEAST_TURNS)
        while len(chosen) and (turn == 0 or bool((search.state[chosen] == RUNNING).any())):
            self._launch(iterate_effects, search, turn, n_turns, chosen=chosen)
            turn += n_turns

    def _iterate_in_turns(
        self,
        search: Search,
        chosen: Array,
        first_turn: int,
        precondition: Callable[[Array, Array], None] | None = None,
    ) -> None:
        arranged, work = self.arranged, self.work
        if precondition is not None and arranged.is_split is None:  # there is nothing to add up
            for turn in count(first_turn, N_TURNS):
                precondition(search.gradient, search.guess)
                self._launch(iterate_effects, search, turn, N_TURNS, chosen=chosen)
                if not bool((search.state[chosen] == RUNNING).any()):
                    return
        for turn in count(first_turn) if len(chosen) else ():
            stage = turn % N_TURNS
            if stage == conjugate.GAUGE and precondition is not None:
                precondition(search.gradient, search.guess)
            if stage != conjugate.GAUGE or precondition is not None:
                self._launch(iterate_effects, search, turn, 1, chosen=chosen)
            if stage == conjugate.GAUGE:
                arranged.over_parts.apply(work.sums)
            elif stage == conjugate.SUM_ENDS:
                arranged.over_ends.apply(work.end_sums)
            elif stage == conjugate.MULTIPLY:
                arranged.over_parts.apply(work.sums)
                arranged.over_slots.apply(work.product)
            elif stage == conjugate.AIM and not bool((search.state[chosen] == RUNNING).any()):
                return


def _zeros(n_rows: int, width: int, backend: Backend) -> Array:
    """A matrix in which no item's lanes straddle two cache lines."""
    flat = backend.xp.zeros(n_rows * width + backend.lanes)
    skipped = -backend.address(flat) // flat.itemsize % backend.lanes
    return flat[skipped : skipped + n_rows * width].reshape(n_rows, width)
