"""Cutting groups into folds, and the factor of all that lies outside each fold."""

from dataclasses import replace

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Design
from gpu_regress.data.sorting import edges_of, group_of_rows
from gpu_regress.data.spans import runs_in, spans_and_places
from gpu_regress.data.tiles import Tiles
from gpu_regress.models.factoring import merge_into
from gpu_regress.spec import Use


def cut_folds(design: Design, folds: int | str) -> Tiles:
    """Each fold as a tile. The rows are sorted by their fold's label, or else by time.

    Only usable rows count, and those that share a time stay together. A group with no usable
    rows has one fold.
    """
    backend, xp, offsets = design.backend, design.backend.xp, design.batch.offsets
    rows = xp.flatnonzero(design.columns.usable())
    first = xp.searchsorted(rows, offsets)  # of each group, among the usable rows
    labels = design.columns.side.get(Use.ORDER if isinstance(folds, int) else Use.FOLD)
    if labels is not None:
        changes = runs_in(backend, labels[rows])
    if isinstance(folds, int):
        sizes = xp.diff(first)
        cuts = edges_of(xp.clip(sizes - 1, 0, folds - 1), backend)
        group, place = spans_and_places(cuts, backend)
        before = place + 1
        starts = first[group] + before * (sizes[group] // folds)
        starts += xp.minimum(before, sizes[group] % folds)
        if labels is not None:
            starts = changes[xp.searchsorted(changes, starts)]
            starts = xp.unique(starts[starts < first[group + 1]])
    else:
        starts = changes[first[xp.searchsorted(first, changes)] != changes]
    inner = rows[starts]
    first_fold = xp.searchsorted(inner, offsets) + xp.arange(len(offsets))
    owner = group_of_rows(first_fold, backend)
    edges = xp.sort(xp.concatenate([offsets, inner]))
    return Tiles(backend, edges, owner, xp.arange(len(owner)), first_fold)


def folds_as_groups(design: Design, folds: Tiles) -> Design:
    batch = Batch.of(design.batch.whole.variables, folds.edges, design.backend)
    return replace(design.with_columns(design.columns), batch=batch, given_tiles=None)


def leave_each_out(
    design: Design, folds: Tiles, factors: Array, weights: Array
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """From each fold's factor and total weight: those of its other folds, and of each group.

    Folds pair off into blocks of 2, 4, 8 and so on. At each size, a fold takes in the block that
    its own is paired with. Nothing is ever subtracted.
    """
    assert folds.first is not None
    xp, fold = design.backend.xp, folds.order
    start, stop = folds.first[folds.owner], folds.first[folds.owner + 1]
    others, other_weights = xp.zeros(factors.shape), xp.zeros(len(fold))
    blocks, block_weights = factors.copy(), weights.copy()

    def join_pairs(targets: Array, size: int) -> None:
        paired = start + ((fold - start) // size ^ 1) * size
        takers = xp.flatnonzero(paired < stop)
        merge_into(design, others, takers, blocks, paired[takers])
        other_weights[takers] += block_weights[paired[takers]]
        merge_into(design, blocks, targets, blocks, targets + size)
        block_weights[targets] += block_weights[targets + size]

    whole = folds.merge(blocks, 1, join_pairs)
    return (others, other_weights), (whole, block_weights[folds.first[:-1]])
