"""The levels of an absorbed effect: one column's labels, or several columns' combinations.

Combinations are held as an array of structs, with a field for each column.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Backend, backend_of, is_on_device
from gpu_regress.data.codes import encode_together
from gpu_regress.data.labels import plain
from gpu_regress.data.sorting import count_rows
from gpu_regress.data.values import Values, to_arrow
from gpu_regress.formula.inputs import SeenLevels


def see_effect(columns: Mapping[str, Values], backend: Backend) -> SeenLevels:
    """The levels that occur. A row with any of the columns missing has none."""
    names, values = list(columns), list(columns.values())
    if len(names) == 1:
        return SeenLevels.of(names[0], values[0], backend)
    if not is_on_device(values[0]):
        values = [to_arrow(each) if is_on_device(each) else each for each in values]
    codes = encode_together(names, values, backend)
    home = backend_of(codes.values, backend.threads)
    present = np.flatnonzero(home.to_host(count_rows(codes, home)))
    fields = [plain(labels) for labels in codes.labels(present)]
    whole = np.all([each.is_valid().to_numpy(zero_copy_only=False) for each in fields], axis=0)
    combinations = pa.StructArray.from_arrays(fields, names).filter(whole)
    return SeenLevels(codes, present[whole], combinations, backend.threads)


def merge_combinations(found: Sequence[pa.Array], backend: Backend) -> pa.Array:
    """The distinct combinations of several partitions, ordered as if they were one partition."""
    tables = map(pa.Table.from_struct_array, found)
    table = pa.concat_tables(tables, promote_options="permissive")
    return see_effect({name: table[name] for name in table.column_names}, backend).labels


def labels_by_column(
    effects: Sequence[Sequence[str]], levels: Sequence[pa.Array]
) -> dict[str, pa.Array]:
    """The labels, perhaps repeated, that each of some effects' columns has in their levels."""
    found: dict[str, pa.Array] = {}
    for names, labels in zip(effects, levels, strict=True):
        found |= zip(names, labels.flatten() if len(names) > 1 else [labels], strict=True)
    return found
