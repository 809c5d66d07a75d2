"""The factors of windows, from those of leaves: the stretches of rows between their bounds."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpu_regress.backends import Array, items_for
from gpu_regress.data.design import Batch, Design
from gpu_regress.data.sorting import edges_of, group_of_rows
from gpu_regress.kernels.accumulate import NEWEST, accumulate_factors
from gpu_regress.models.factoring import factor
from gpu_regress.models.rolling.windows import Windows, longest_run, spread, union

_RUN_ON_A_CARD = 16  # windows: one thread merges them in turn, and chosen ends are few
_BRANCHES = 8  # of each node of the tree from which long ranges of leaves are merged


class Decay(NamedTuple):
    clock: Array  # each row's time
    latest: Array  # for each row, the time of the last usable row up to it
    rate: float  # a weight falls by the factor e in each 1 / `rate` of time


@dataclass(frozen=True)
class Merger:
    design: Design
    decay: Decay | None = None
    _single_rows: list[Array] = field(default_factory=list)  # their factors, whatever the rate

    def squared(self) -> "Merger":
        """With each row's decay applied twice."""
        assert self.decay is not None
        return replace(self, decay=self.decay._replace(rate=2 * self.decay.rate))

    def leaves(self, cuts: Array) -> Array:
        design, decay = self.design, self.decay
        backend, columns = design.backend, design.columns
        xp, batch = backend.xp, Batch.of(design.batch.whole.variables, cuts, backend)
        if decay is None:
            return factor(design.with_columns(columns, batch=batch, given_tiles=None))
        newest = decay.latest[cuts[1:] - 1]
        has_single_rows = len(newest) == batch.n_rows
        if has_single_rows and self._single_rows:
            return self._single_rows[0]
        if not has_single_rows:
            rows, share = slice(int(cuts[0]), int(cuts[-1])), xp.zeros(batch.n_rows)
            age = xp.maximum(spread(newest, cuts, backend) - decay.clock[rows], 0.0)
            share[rows] = xp.exp(-decay.rate * age)
            repeats = columns.frequency
            columns = columns._replace(frequency=share if repeats is None else share * repeats)
        factors = factor(design.with_columns(columns, batch=batch, given_tiles=None))
        factors[:, NEWEST] = newest
        if has_single_rows:
            self._single_rows.append(factors)
        return factors

    def absorb(
        self,
        totals: Array,
        nodes: Array,
        first: Array,
        count: Array,
        *,
        targets: Array | None = None,
        direction: int = 1,
        running: Array | None = None,
    ) -> None:
        """Run `accumulate_factors`. By default each total is a target."""
        design, backend, xp = self.design, self.design.backend, self.design.backend.xp
        busy = xp.flatnonzero(count > 0)
        if len(busy) == 0:
            return
        spans = (busy if targets is None else targets[busy], nodes, first[busy], count[busy])
        rate = 0.0 if self.decay is None else self.decay.rate
        options = (direction, rate, xp.empty((0, 0)) if running is None else running)
        arguments = (totals, *spans, *options, design.n_terms + 1, design.constant)
        backend.launch(accumulate_factors, items_for(len(busy), backend), *arguments)

    def ranges(self, nodes: Array, low: Array, high: Array, roots: Array) -> Array:
        """The factor of the nodes from each `low` to its `high`.

        Each series has a tree of its own from one of the `roots`, so that the order of merging
        depends on nothing else. A range takes the ragged ends at each level, and goes up.
        """
        backend, xp = self.design.backend, self.design.backend.xp
        totals, targets = xp.zeros((len(low), nodes.shape[1])), xp.arange(len(low))
        tree = xp.searchsorted(roots[:-1], low, side="right") - 1
        shortest = 2 * _BRANCHES
        if backend.lanes > 1:  # a run has windows enough to pay for a longer range
            shortest = max(shortest, longest_run(self.design.n_terms) // 2)
        while True:
            root, goes_up = roots[tree], high - low >= shortest
            above_low, above_high = -((root - low) // _BRANCHES), (high - root) // _BRANCHES
            inner_low = xp.where(goes_up, root + above_low * _BRANCHES, high)
            inner_high = xp.where(goes_up, root + above_high * _BRANCHES, high)
            self.absorb(totals, nodes, low, inner_low - low, targets=targets)
            self.absorb(totals, nodes, inner_high, high - inner_high, targets=targets)
            if not bool(goes_up.any()):
                return totals
            above_roots = edges_of(xp.diff(roots) // _BRANCHES, backend)
            own = group_of_rows(above_roots, backend)
            first = roots[own] + (xp.arange(len(own)) - above_roots[own]) * _BRANCHES
            above = xp.zeros((len(own), nodes.shape[1]))
            self.absorb(above, nodes, first, xp.full(len(own), _BRANCHES, np.int64))
            nodes, roots, targets, tree = above, above_roots, targets[goes_up], tree[goes_up]
            low, high = roots[tree] + above_low[goes_up], roots[tree] + above_high[goes_up]

    def middles(self, windows: Windows, runs: Array) -> Array:
        """The factor of the rows from each run's last start to its first window's own rows."""
        pivots, starts = windows.edges[runs], windows.start[runs[1:] - 1]
        return self._stretches(windows, starts, pivots[:-1], pivots)

    def _stretches(self, windows: Windows, starts: Array, stops: Array, more_cuts: Array) -> Array:
        """The factors of some rising ranges of rows, from leaves that are cut only for them."""
        xp, cuts = windows.backend.xp, union(more_cuts, starts, windows.backend)
        bounds = (starts, stops, windows.edges[windows.series])
        return self.ranges(self.leaves(cuts), *(xp.searchsorted(cuts, each) for each in bounds))

    def windows(self, windows: Windows) -> Array:
        """The factor of each window. Here a run's pivot is where its first window stops."""
        backend, xp = windows.backend, windows.backend.xp
        cuts, low, high = _cuts(windows)
        longest = longest_run(self.design.n_terms)
        runs = windows.runs(min(longest, _RUN_ON_A_CARD) if backend.lanes == 1 else longest)
        leaves = self.leaves(cuts)
        first, last, n_leaves = runs[:-1], runs[1:] - 1, len(leaves)
        if windows.ends is None:  # rows are quicker to factor again than to merge one by one
            stops = windows.stop[first]
            more_cuts = union(windows.edges[windows.series], stops, backend)
            middles = self._stretches(windows, windows.start[last], stops, more_cuts)
        else:
            roots = xp.concatenate([low[windows.series[:-1]], high[-1:]])
            middles = self.ranges(leaves, low[last], high[first], roots)

        # Suffixes and prefixes are kept at the place of their furthest leaf, after the middles.
        suffix, prefix = len(middles), len(middles) + n_leaves
        parts = xp.empty((prefix + n_leaves, leaves.shape[1]))
        parts[:suffix], count = middles, low[last] - low[first]
        self.absorb(middles, leaves, low[last] - 1, count, direction=-1, running=parts[suffix:])
        # Where a run's windows all start together, its prefixes go on from its middle.
        expands = count == 0
        seeds, count = xp.where(expands[:, None], middles, 0.0), high[last] - high[first]
        self.absorb(seeds, leaves, high[first], count, running=parts[prefix:])

        run = group_of_rows(runs, backend)
        has_prefix, expands, own_prefix = high > high[first][run], expands[run], prefix + high - 1
        earlier = xp.where(low == low[last][run], run, suffix + low)
        factors = parts.take(xp.where(has_prefix & expands, own_prefix, earlier), axis=0)
        self.absorb(factors, parts, own_prefix, (has_prefix & ~expands).astype(np.int64))
        return factors


def _cuts(windows: Windows) -> tuple[Array, Array, Array]:
    """The bounds of the leaves, and the places among them of each window's start and stop."""
    xp = windows.backend.xp
    if isinstance(windows.of_results, slice) and windows.ends is None:
        return windows.edges, windows.start, windows.stop
    bounds = xp.concatenate([windows.start, windows.stop])
    order = xp.argsort(bounds, kind="stable")  # which merges the two
    bounds, is_new, place = bounds[order], xp.ones(len(order), bool), xp.empty(len(order), np.int64)
    is_new[1:] = bounds[1:] != bounds[:-1]
    place[order] = xp.cumsum(is_new) - 1
    return bounds[is_new], place[: len(windows)], place[len(windows) :]
