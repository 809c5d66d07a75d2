"""The rounding that a formula's differences hide in each window, as `centring.py` describes."""

from collections.abc import Iterator

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.sorting import edges_of, group_of_rows
from gpu_regress.data.table import Column
from gpu_regress.inference.covariance import row_norms
from gpu_regress.kernels.packed import entry_at, shift_at
from gpu_regress.models.centring import add_hidden_rounding, find_centring
from gpu_regress.models.model import Model
from gpu_regress.models.rolling.merging import Decay, Merger
from gpu_regress.models.rolling.windows import Windows

# Rows that are examined together. A single row often cancels by chance, and that harms no fit.
_LEAST_BLOCK, _MOST_BLOCK = 4, 64


def _blocks(batch: Batch, length: int) -> tuple[Batch, Array]:
    """Each group in blocks, of which the last takes the rows left over, and their groups."""
    backend, offsets, xp = batch.backend, batch.offsets, batch.backend.xp
    first = edges_of(xp.maximum(batch.sizes // length, 1), backend)
    group = group_of_rows(first, backend)
    starts = offsets[group] + (xp.arange(len(group)) - first[group]) * length
    return Batch.of(batch.whole.variables, xp.concatenate([starts, offsets[-1:]]), backend), group


def _sums(model: Model) -> Iterator[object]:
    factors = (each for each in model.coding.formula.factors if not each.category)
    return (n for each in factors for n in each.node.walk() if n.operation in ("add", "subtract"))


def rounding_of_rows(model: Model, batch: Batch) -> Array | None:
    """(rows, responses, terms + 1), weighted; `None` if no window can have cancelled much."""
    if not any(_sums(model)):
        return None
    backend, xp = batch.backend, batch.backend.xp
    blocks, group = _blocks(batch, min(max(model.min_obs // 2, _LEAST_BLOCK), _MOST_BLOCK))
    cancels = xp.zeros(batch.n_groups, bool)
    for relative in find_centring(model, blocks).rounding.values():
        cancels[group[relative > 0]] = True
    if not bool(cancels.any()):
        return None
    rows = Batch.of(batch.whole.variables, xp.arange(batch.n_rows + 1), backend)
    centring = find_centring(model, rows)
    errors = add_hidden_rounding(model, model.design(rows, centring.moments), centring, None)
    if errors is None:
        return None
    errors = errors.reshape(batch.n_rows, model.n_responses, -1)
    return xp.where(cancels[batch.whole.group][:, None, None] & (errors < np.inf), errors, 0.0)


def rounding_of_windows(
    errors: Array, design: Design, windows: Windows, decay: Decay | None
) -> Array:
    """`noise` for `solve`, from a row of errors for each row of a design with one response."""
    xp, terms = design.backend.xp, design.n_terms
    usable = design.columns.usable().view(np.uint8)
    columns = Columns([Column(errors[:, j]) for j in range(terms)], errors[:, terms], usable)
    factors = Merger(design.with_columns(columns, constant=0), decay).windows(windows)
    norms = (row_norms(factors[:, entry_at(0, j) : shift_at(j + 1)], xp) for j in range(terms + 1))
    return xp.stack(list(norms), axis=1)
