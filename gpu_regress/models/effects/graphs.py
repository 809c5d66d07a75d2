"""A preconditioner for groups whose levels are poorly connected, such as firms with few movers.

Two effects' levels are the nodes of a graph whose edges are the rows, and their normal equations
are its Laplacian, but for the sign of one effect. The preconditioner adds up an approximate inverse
for each pair of effects with many levels. It is made and applied on the host.
"""

from itertools import combinations

import numpy as np
from scipy import sparse

from gpu_regress.backends import Array, Backend, host
from gpu_regress.data.folding import padded
from gpu_regress.data.sorting import edges_of, group_of_rows
from gpu_regress.data.spans import runs_in
from gpu_regress.kernels.laplacian import Elimination, Graphs, eliminate_nodes, solve_laplacians
from gpu_regress.models.effects.arrangement import Arrangement

# Conjugate gradients deal with this many levels of a third effect more quickly by themselves.
_FEW_LEVELS = 200
_ENTRIES_PER_EDGE = 6  # nearly always enough; pages that stay unused cost nothing


class GraphPreconditioner:
    def __init__(self, arranged: Arrangement, weight: Array, groups: Array) -> None:
        """For the groups in a mask. `weight` is each place's."""
        self.backend, self.host = arranged.backend, host(arranged.backend.threads)
        to_host, parts = self.backend.to_host, arranged.parts
        levels, first = to_host(arranged.levels), to_host(arranged.first_renumbered)
        wanted = to_host(groups) & (levels > _FEW_LEVELS)
        wanted[:2] = to_host(groups)
        sizes = np.diff(to_host(parts.edges[parts.first_part]))
        cells = [group_of_rows(to_host(parts.starts), self.host), *to_host(parts.minors).T]
        weight = np.maximum(to_host(weight), 0.0)
        self.pairs = []
        for one, other in combinations(range(len(levels)), 2):
            if (both := wanted[one] & wanted[other]).any():
                rows = slice(None) if both.all() else np.repeat(both, sizes)
                edges = (cells[one][rows], cells[other][rows], weight[rows])
                self.pairs.append(_Pair(*edges, first[one], first[other], one == 0, self.host))
        counts = (levels * wanted)[1:].ravel()
        spans = edges_of(counts, self.host)
        self.cells = np.arange(spans[-1]) + np.repeat(first[1:].ravel() - spans[:-1], counts)
        for pair in self.pairs:
            pair.look_among(self.cells, arranged.n_minor)
        self.cells = self.backend.to_device(self.cells)

    def apply(self, gradient: Array, guess: Array) -> None:
        """Replace the guesses for the cells that the graphs cover."""
        given = self.backend.to_host(gradient[self.cells]).reshape(len(self.cells), -1)
        total = np.zeros_like(given)
        for pair in self.pairs:
            pair.add_solution(given, total)
        guess[self.cells] = self.backend.to_device(total).reshape(-1, *guess.shape[1:])


class _Pair:
    """The factored graph of two effects in each group. The first may be the major effect."""

    def __init__(
        self,
        ones: np.ndarray,
        others: np.ndarray,
        weight: np.ndarray,
        first_one: np.ndarray,
        first_other: np.ndarray,
        is_major: bool,
        backend: Backend,
    ) -> None:
        """Takes each row's cells and weight, and each group's first cell of either effect."""
        self.backend = backend
        links = _distinct_links(ones, others, weight)
        # A major cell with one link, such as a worker who never moves, tells nothing.
        lefts = np.flatnonzero(np.diff(links.indptr) > is_major)
        links = links[lefts]
        rights = np.flatnonzero(np.bincount(links.indices, minlength=links.shape[1]))
        left_edges = np.append(np.searchsorted(lefts, first_one), len(lefts))
        right_edges = np.append(np.searchsorted(rights, first_other), len(rights))
        left_nodes = np.arange(len(lefts)) + np.repeat(right_edges[:-1], np.diff(left_edges))
        right_nodes = np.arange(len(rights)) + np.repeat(left_edges[1:], np.diff(right_edges))
        node_of = np.empty(links.shape[1], np.int64)
        node_of[rights] = right_nodes
        target = np.column_stack([left_nodes.repeat(np.diff(links.indptr)), node_of[links.indices]])
        first_edge, first_node = links.indptr[left_edges].astype(np.int64), left_edges + right_edges
        self.factor = _factor(first_node, first_edge, target.ravel(), links.data, backend)
        self.cells, self.nodes, self.sign = rights, right_nodes, np.ones((len(rights), 1))
        if not is_major:
            self.cells, self.nodes = np.append(rights, lefts), np.append(right_nodes, left_nodes)
            self.sign = np.append(self.sign, -np.ones((len(lefts), 1)), axis=0)

    def look_among(self, cells: np.ndarray, n_cells: int) -> None:
        """Expect matrices with a row for each of only these cells."""
        position = np.empty(n_cells, np.int64)
        position[cells] = np.arange(len(cells))
        self.cells = position[self.cells]

    def add_solution(self, given: np.ndarray, total: np.ndarray) -> None:
        backend, width = self.backend, given.shape[1]
        n_nodes, n_panels = len(self.factor.sequence), padded(width, backend) // backend.lanes
        vector = np.zeros((n_nodes, n_panels * backend.lanes))
        vector[self.nodes, :width] = self.sign * given[self.cells]
        n_items = (len(self.factor.first_node) - 1) * n_panels
        in_panels = vector.reshape(n_nodes, n_panels, backend.lanes)
        backend.launch(solve_laplacians, n_items, self.factor, in_panels)
        total[self.cells] += self.sign * vector[self.nodes, :width]


def _distinct_links(ones: np.ndarray, others: np.ndarray, weight: np.ndarray) -> sparse.csr_array:
    """The total weight of each pair of cells, where it has any."""
    runs = runs_in(host(), ones, others)[:-1]
    links = sparse.csr_array((np.add.reduceat(weight, runs), (ones[runs], others[runs])))
    links.eliminate_zeros()
    return links


def _factor(
    first_node: np.ndarray,
    first_edge: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    backend: Backend,
) -> Elimination:
    n_nodes, room = int(first_node[-1]), _ENTRIES_PER_EDGE
    while True:
        working = (*np.empty((4, n_nodes), np.int64), *np.empty((2, n_nodes)))
        graphs = Graphs(first_edge, target.copy(), weight.copy(), np.empty_like(target), *working)
        sequence, first_entry, last_entry = np.empty((3, n_nodes), np.int64)
        entries = (np.empty(room * len(weight), np.int64), np.empty(room * len(weight)))
        steps = (sequence, np.empty(n_nodes), first_entry, last_entry)
        factor = Elimination(first_node, *steps, *entries)
        overflowed = np.zeros(len(first_node) - 1, np.int64)
        backend.launch(eliminate_nodes, len(overflowed), graphs, factor, room, overflowed)
        if not overflowed.any():
            return factor
        room *= 2
