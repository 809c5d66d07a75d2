"""Moving rows with equal codes next to each other, keeping their order."""

from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.data.codes import Codes, encode
from gpu_regress.data.stretches import elementwise
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.data.values import to_numbers
from gpu_regress.data.variables import Variables
from gpu_regress.kernels.counting_sort import count_codes, scatter_rows

_GROUP = "\0group"
_CONVERTED_BYTES = 2**24  # columns that need converting are moved this much at a time


def _count(codes: Codes, start: int, stop: int, backend: Backend) -> tuple[Array, tuple[Any, ...]]:
    """A histogram of the codes in each thread's share of some rows, and the arguments used."""
    n_rows = stop - start
    n_chunks = max(min(backend.threads, n_rows // codes.size), 1)
    table = ColumnTable([Column(to_numbers(codes.values[start:stop]))], n_rows, backend)
    counts = backend.xp.zeros((n_chunks, codes.size), np.int64)
    arguments = (table.entries, codes.low, n_rows, -(-n_rows // n_chunks))
    backend.launch(count_codes, n_chunks, *arguments, counts, work=n_rows)
    return counts, (table, *arguments)


def _narrow(codes: Codes) -> Array:
    """From zero, in the fewest bytes, since a radix sort makes a pass for each."""
    return codes.from_zero(np.min_scalar_type(codes.size).type)


def _count_sorted(ranked: Array, size: int, backend: Backend) -> Array:
    """CuPy's `bincount` would allocate a whole histogram for each block of threads."""
    starts = backend.xp.searchsorted(ranked, backend.xp.arange(size + 1).astype(ranked.dtype))
    return starts[1:] - starts[:-1]


def count_rows(codes: Codes, backend: Backend) -> Array:
    """How many rows have each code."""
    if backend.sorts_quickly:
        return _count_sorted(backend.xp.sort(_narrow(codes)), codes.size, backend)
    return _count(codes, 0, len(codes.values), backend)[0].sum(axis=0)


def sort_rows(variables: Variables, codes: Codes, backend: Backend) -> tuple[Variables, Array]:
    """One copy of the rows, sorted by code, and how many rows have each code."""
    xp, n_rows = backend.xp, variables.n_rows
    if backend.sorts_quickly:
        narrow = _narrow(codes)
        order = xp.argsort(narrow, kind="stable")
        moved = [block[order] for block in variables.rows(0, n_rows, backend).blocks]
        return variables.with_blocks(moved), _count_sorted(narrow[order], codes.size, backend)

    step = n_rows
    if variables.needs_conversion:
        step = max(_CONVERTED_BYTES // (8 * variables.width), codes.size * backend.threads)
    sizes = count_rows(codes, backend) if step < n_rows else None
    filled = None if sizes is None else xp.cumsum(sizes) - sizes
    grouped = xp.empty((n_rows, variables.width))
    for start in range(0, n_rows, step):
        stop = min(start + step, n_rows)
        counts, (_keep_alive, *arguments) = _count(codes, start, stop, backend)
        if sizes is None:
            sizes = counts.sum(axis=0)
            filled = xp.cumsum(sizes) - sizes
        next_row = counts  # each count gives way to the place of its first row
        for count in counts:
            filled += count
            xp.subtract(filled, count, out=count)
        blocks = variables.rows(start, stop, backend).blocks
        table = ColumnTable([Column(block) for block in blocks], stop - start, backend)
        backend.launch(
            scatter_rows,
            len(counts),
            *arguments,
            next_row,
            table.entries,
            grouped,
            backend.address(grouped),
        )
    assert sizes is not None
    return _as_columns_of(grouped, variables), sizes


def _as_columns_of(matrix: Array, variables: Variables) -> Variables:
    """The same names, for a matrix that holds the blocks side by side."""
    widths = [1 if getattr(b, "ndim", 1) == 1 else b.shape[1] for b in variables.blocks]
    first = np.cumsum([0, *widths]).tolist()
    places: dict[str, tuple[int, int | slice | None]] = {}
    for name, (block, part) in variables.places.items():
        if part is None:
            flat = getattr(variables.blocks[block], "ndim", 1) == 1
            part = 0 if flat else slice(0, widths[block])
        if isinstance(part, slice):
            places[name] = (0, slice(first[block] + part.start, first[block] + part.stop))
        else:
            places[name] = (0, first[block] + part)
    return Variables([matrix], places)


def _falls(earlier: Array, later: Array) -> Array:
    """Whether each pair is out of order, where a missing value belongs last."""
    if later.dtype.kind in "biu":
        return later < earlier
    return ~(later >= earlier) & (later == later)


def is_sorted_within_groups(values: Array, offsets: Array, backend: Backend) -> bool:
    falls = elementwise(backend, _falls, values[:-1], values[1:])
    inner = offsets[1:-1]
    falls[inner[(inner > 0) & (inner < len(values))] - 1] = False
    return not bool(falls.any())


def sort_within_groups(
    variables: Variables, offsets: Array, name: str, backend: Backend
) -> Variables:
    """Sort each group's rows by one variable, with missing values last."""
    values = variables[name]
    if is_sorted_within_groups(values, offsets, backend):
        return variables
    if values.dtype.kind == "f":
        whole = values.astype(np.int64)
        values = whole if bool((whole == values).all()) else values
    codes, n_groups = encode(name, values, backend), len(offsets) - 1
    if n_groups == 1:
        return sort_rows(variables, codes, backend)[0]
    group = group_of_rows(offsets, backend)
    if codes.size * n_groups <= 2 * len(values):
        cells = group * codes.size + codes.from_zero()
        pairs = Codes(cells, 0, codes.size * n_groups, codes.labels)
        return sort_rows(variables, pairs, backend)[0]
    # Too many pairs to count: sort by the minor key and then, stably, by the major one.
    tagged = sort_rows(variables.including(_GROUP, group), codes, backend)[0]
    return sort_rows(tagged, Codes(tagged[_GROUP], 0, n_groups, codes.labels), backend)[0]


def edges_of(sizes: Array, backend: Backend) -> Array:
    """Where each of some consecutive spans starts, and then where the last one stops."""
    xp = backend.xp
    return xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(sizes)])


def group_of_rows(offsets: Array, backend: Backend) -> Array:
    """The group of each row, where group g has rows `offsets[g]` to `offsets[g + 1]`."""
    xp = backend.xp
    if backend.sorts_quickly:  # CuPy's `repeat` loops over the counts in Python
        rows = xp.arange(int(offsets[0]), int(offsets[-1]))
        return xp.searchsorted(offsets, rows, side="right") - 1
    return xp.repeat(xp.arange(len(offsets) - 1), xp.diff(offsets))
