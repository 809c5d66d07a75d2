"""An approximate Cholesky factor of each of some graphs' Laplacians, and solving with it.

Eliminating a node would join all its neighbours to each other. A random tree among them, which is
right on average, takes the place of those edges (Gao, Kyng and Spielman, "Robust and practical
solution of Laplacian equations by approximate elimination"). Nodes of low degree go first, so the
factor of a chain or a tree is exact. An item is a whole graph: this is work for a CPU.
"""

from typing import NamedTuple

import numpy as np

from gpu_regress.kernels.examples import N_GROUPS, Example, Problem
from gpu_regress.kernels.language import Floats, Ints, LaneMatrix, checked_on, fma, kernel

NONE = -1
_MULTIPLIER, _MODULUS = 48_271, 2**31 - 1  # of the random numbers, which restart in each graph


class Graphs(NamedTuple):
    """Edge e has the halves 2e and 2e + 1. Each is listed at the node that the other points to."""

    first_edge: Ints  # of each graph, then the count
    target: Ints  # of each half
    weight: Floats  # of each edge; 0 once it is gone
    # The rest is working memory.
    following: Ints  # the next half in a node's list
    head: Ints  # of each node's list
    degree: Ints  # of each node, counting parallel edges
    listed_at: Ints  # where a node is among the neighbours at hand
    near: Ints  # a half that points to each of those neighbours
    near_weight: Floats
    beyond: Floats  # the weight of the neighbours that follow


class Elimination(NamedTuple):
    """A graph's nodes are numbered consecutively, as are the steps that eliminate them."""

    first_node: Ints  # of each graph, then the count
    sequence: Ints  # each step's node
    pivot: Floats  # 0 for the last node of a connected set, which is held at 0
    first_entry: Ints  # of each step
    last_entry: Ints
    neighbour: Ints  # of each entry
    share: Floats


def _example(problem: Problem) -> Example:
    nodes, edges, graph = 6 * N_GROUPS, 10 * N_GROUPS, np.arange(N_GROUPS + 1)
    one = problem.random.integers(0, 6, edges)
    pairs = np.column_stack([one, (one + problem.random.integers(1, 6, edges)) % 6])
    step = np.arange(nodes)
    return {
        **dict.fromkeys(("head", "degree", "listed_at", "near", "near_weight"), 0 * step),
        "beyond": 0 * step,
        "first_edge": 10 * graph,
        "target": pairs.ravel() + 6 * graph[:-1].repeat(20),
        "weight": problem.positive(edges),
        "following": np.zeros(2 * edges),
        "first_node": 6 * graph,
        "sequence": step,
        "pivot": (5 - step % 6) / 2,
        "first_entry": step,
        "last_entry": step + (step % 6 < 5),
        "neighbour": np.resize(step + 1, 2 * edges),
        "share": np.ones(2 * edges),
        "room": 2,
        "overflowed": np.zeros(N_GROUPS),
        "vector": problem.normal(nodes, 1),
    }


def twin_of(half: int) -> int:
    return half + 1 - 2 * (half & 1)


def list_at(graphs: Graphs, node: int, half: int) -> None:
    graphs.following[half] = graphs.head[node]
    graphs.head[node] = half
    graphs.degree[node] += 1


def gather_neighbours(graphs: Graphs, node: int, first: int) -> int:
    """List them from `first` on, merging parallel edges, and return where the list stops."""
    stop, half = first, graphs.head[node]
    while half != NONE:
        weight, other = graphs.weight[half // 2], graphs.target[half]
        if weight > 0.0 and graphs.listed_at[other] == NONE:
            graphs.listed_at[other], graphs.near[stop] = stop, half
            graphs.near_weight[stop] = weight
            stop += 1
        elif weight > 0.0:
            graphs.near_weight[graphs.listed_at[other]] += weight
            graphs.degree[other] -= 1
        graphs.weight[half // 2] = 0.0
        half = graphs.following[half]
    for at in range(first, stop):
        graphs.listed_at[graphs.target[graphs.near[at]]] = NONE
    return stop


def sort_neighbours(graphs: Graphs, first: int, stop: int) -> None:
    """Lightest first, by Shell's method."""
    gap = stop - first
    while gap > 1:
        gap = max(gap * 3 // 7, 1)
        for at in range(first + gap, stop):
            half, weight, hole = graphs.near[at], graphs.near_weight[at], at
            while hole - gap >= first and graphs.near_weight[hole - gap] > weight:
                graphs.near[hole] = graphs.near[hole - gap]
                graphs.near_weight[hole] = graphs.near_weight[hole - gap]
                hole -= gap
            graphs.near[hole], graphs.near_weight[hole] = half, weight


def join_neighbours(graphs: Graphs, first: int, stop: int, total: float, seed: int) -> int:
    """Turn each neighbour's edge towards a heavier one, drawn by weight. Returns the next seed."""
    state = seed
    for at in range(first, stop - 1):
        state = state * _MULTIPLIER % _MODULUS
        drawn, low, high = graphs.beyond[at] * state / _MODULUS, at + 1, stop - 1
        while low < high:
            middle = (low + high) // 2
            if graphs.beyond[middle] < drawn:
                high = middle
            else:
                low = middle + 1
        half, other = graphs.near[at], graphs.target[graphs.near[low]]
        graphs.target[twin_of(half)] = other
        graphs.weight[half // 2] = graphs.near_weight[at] * (graphs.beyond[at] / total)
        list_at(graphs, other, half)
    if stop > first:
        graphs.degree[graphs.target[graphs.near[stop - 1]]] -= 1
    return state


@checked_on(_example)
@kernel
def eliminate_nodes(
    graph: int, graphs: Graphs, factor: Elimination, room: int, overflowed: Ints
) -> None:
    """Fill in the factor, which has `room` entries for each edge. It uses up the graphs."""
    first, last = factor.first_node[graph], factor.first_node[graph + 1]
    for node in range(first, last):
        graphs.head[node], graphs.degree[node], graphs.listed_at[node] = NONE, 0, NONE
        factor.sequence[node] = node
    for half in range(2 * graphs.first_edge[graph], 2 * graphs.first_edge[graph + 1]):
        list_at(graphs, graphs.target[twin_of(half)], half)
    step, entry, limit, seed = first, room * graphs.first_edge[graph], 2, 1
    while step < last:
        before = step
        for waiting in range(before, last):
            chosen = factor.sequence[waiting]
            if graphs.degree[chosen] > limit:
                continue
            stop = gather_neighbours(graphs, chosen, first)
            if entry + stop - first > room * graphs.first_edge[graph + 1]:
                overflowed[graph] = 1
                return
            sort_neighbours(graphs, first, stop)
            total = 0.0
            for back in range(stop - first):
                graphs.beyond[stop - 1 - back] = total
                total += graphs.near_weight[stop - 1 - back]
            factor.sequence[waiting] = factor.sequence[step]
            factor.sequence[step], factor.pivot[step] = chosen, total
            factor.first_entry[step] = entry
            for at in range(first, stop):
                factor.neighbour[entry] = graphs.target[graphs.near[at]]
                factor.share[entry] = graphs.near_weight[at] / total
                entry += 1
            factor.last_entry[step] = entry
            seed = join_neighbours(graphs, first, stop, total, seed)
            step += 1
        if 8 * (step - before) < last - step:  # so that the sweeps cost little in all
            limit += 1 + limit // 8


@checked_on(_example)
@kernel
def solve_laplacians(item: int, factor: Elimination, vector: LaneMatrix) -> None:
    """Substitute forwards and backwards, in place, in one panel of one graph's nodes."""
    graph, panel = item // vector.shape[1], item % vector.shape[1]
    first, last = factor.first_node[graph], factor.first_node[graph + 1]
    for step in range(first, last):
        value = vector[factor.sequence[step], panel]
        for entry in range(factor.first_entry[step], factor.last_entry[step]):
            other = factor.neighbour[entry]
            vector[other, panel] = fma(factor.share[entry], value, vector[other, panel])
    for back in range(last - first):
        turn = last - 1 - back
        node, pivot = factor.sequence[turn], factor.pivot[turn]
        value = vector[node, panel] * (1.0 / pivot if pivot > 0.0 else 0.0)
        for entry in range(factor.first_entry[turn], factor.last_entry[turn]):
            value = fma(factor.share[entry], vector[factor.neighbour[entry], panel], value)
        vector[node, panel] = value
