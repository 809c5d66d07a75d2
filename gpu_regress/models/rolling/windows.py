"""Which rows each rolling window has, and the runs of windows that share their work.

Rows that tie in `order` share one window. All the windows of a run reach back to the run's first
row, its pivot, so each is a prefix that starts there, a middle that they all have, and a suffix
of what comes before the middle. Every piece lies inside the window, so nothing is ever subtracted.
"""

from dataclasses import dataclass

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Design
from gpu_regress.models.factoring import factor, factor_width, merge_into
from gpu_regress.models.model import ORDER, REACH
from gpu_regress.models.rolling import Rolling

_LONGEST_RUN = 128  # windows: so many that finding the middles costs little
_RUN_ENTRIES = 2**21  # a run holds a factor for each of its windows


def longest_run(n_terms: int) -> int:
    """The most windows that a run may have: a power of two."""
    return min(_LONGEST_RUN, 1 << max((_RUN_ENTRIES // factor_width(n_terms)).bit_length() - 1, 0))


@dataclass(frozen=True)
class Windows:
    """Window w ends with the rows `edges[w]` to `edges[w + 1]`, and starts at row `start[w]`."""

    edges: Array
    start: Array
    series: Array  # the first window of each stretch that no window reaches out of, then the count
    runs: Array  # the first window of each run, then the count

    @classmethod
    def of(cls, options: Rolling, batch: Batch, longest_run: int) -> "Windows":
        """For a batch whose groups are sorted by `order`, with any missing values last."""
        xp, variables = batch.backend.xp, batch.whole.variables
        order = variables.get(ORDER)
        opens = xp.zeros(batch.n_rows + 1, bool)
        opens[batch.offsets] = True
        edges = xp.arange(batch.n_rows + 1)
        if order is not None and order.dtype.kind == "f":
            opens[:-1] |= xp.isnan(order)
        if order is not None and options.window is None:
            distinct = opens.copy()
            distinct[1:-1] |= order[1:] != order[:-1]
            edges = xp.flatnonzero(distinct)
            opens = opens[edges]
        series, window = xp.flatnonzero(opens), xp.arange(len(edges) - 1)
        owner = xp.cumsum(opens[:-1]) - 1
        first = opening = series[owner]
        run_length: Array | int = min(options.window or longest_run, longest_run)
        if options.window is not None:
            first = xp.maximum(window - (options.window - 1), opening)
        if options.span is not None:
            ranks, reach = (
                xp.fmax(variables[name][edges[:-1]], 0).astype(np.int64) for name in (ORDER, REACH)
            )
            base = owner * (ranks.max() + 1)
            first = xp.searchsorted(base + ranks, base + reach)
            # Powers of two make neighbouring windows agree on where their run begins.
            longest = 2 ** xp.log2(xp.minimum(window - first + 1.0, longest_run)).astype(np.int64)
            run_length = xp.where(first == opening, longest_run, longest)
        opens[window - (window - opening) % run_length] = True
        return cls(edges, edges[first], series, xp.flatnonzero(opens))

    def __len__(self) -> int:
        return len(self.start)

    def middles(self, design: Design) -> Array:
        """The factor of each run's middle: from its last window's start to its pivot.

        Leaves between all such rows are merged into a binary tree, level by level, and each
        middle takes at most two nodes of each level.
        """
        backend = design.backend
        xp, pivots, starts = backend.xp, self.edges[self.runs], self.start[self.runs[1:] - 1]
        cuts = xp.unique(xp.concatenate([pivots, starts]))
        leaves = Batch.of(design.batch.whole.variables, cuts, backend)
        nodes = factor(design.with_columns(design.columns, batch=leaves, given_tiles=None))
        middles = xp.zeros((len(starts), nodes.shape[1]))

        # Each series has a tree of its own, so that the order of merging depends on nothing else.
        roots, node = xp.searchsorted(cuts, self.edges[self.series]), xp.arange(len(nodes))
        tree = xp.searchsorted(roots, node, side="right") - 1
        low, high = xp.searchsorted(cuts, starts), xp.searchsorted(cuts, pivots[:-1])
        run, root, size = xp.arange(len(starts)), roots[tree[high]], 1
        while True:
            run, low, high, root = (array[low < high] for array in (run, low, high, root))
            if len(run) == 0:
                return middles
            odd = (low - root) & size != 0
            merge_into(design, middles, run[odd], nodes, low[odd])
            low = low + odd * size
            odd = ((high - root) & size != 0) & (low < high)
            high = high - odd * size
            merge_into(design, middles, run[odd], nodes, high[odd])
            own = tree[node]
            node = node[((node - roots[own]) & size == 0) & (node + size < roots[own + 1])]
            merge_into(design, nodes, node, nodes, node + size)
            size *= 2
