"""Putting together what was fitted apart, and taking a fit apart again."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend, to_host
from gpu_regress.data.codes import encode_together
from gpu_regress.data.labels import plain, positions
from gpu_regress.execution.memory import check_results_fit
from gpu_regress.formula.inputs import SeenLevels
from gpu_regress.models.effects.levels import merge_combinations
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.solution import Solution, fits_of_groups


def on_host(fitted: Fitted) -> Fitted:
    return replace(fitted, solution=fitted.solution.moved(to_host))


def take_keys(fitted: Fitted, rows: np.ndarray) -> Fitted:
    """The fits of some rows of the keys."""
    keys = fitted.keys.take(rows) if fitted.keys.num_columns else fitted.keys
    solution = fitted.solution.take(fits_of_groups(rows, fitted.model.n_responses))
    return replace(fitted, keys=keys, solution=solution)


def slices(fitted: Fitted, n_fits: int) -> Iterator[Fitted]:
    """Runs of keys with about this many fits."""
    k = fitted.model.n_responses
    n_keys, step = len(fitted.solution) // k, max(n_fits // k, 1)
    if n_keys <= step:
        yield fitted
        return
    for start in range(0, n_keys, step):
        yield take_keys(fitted, np.arange(start, min(start + step, n_keys)))


def merge_labels(name: str, found: Sequence[pa.Array], backend: Backend) -> pa.Array:
    """The distinct labels of several partitions, ordered as if they were one partition."""
    found = [labels for labels in found if len(labels)] or found[:1]
    if pa.types.is_struct(found[0].type):
        return merge_combinations(found, backend)
    if len({labels.type for labels in found}) > 1:  # C(x / 2) is whole in some partitions only
        found = [labels.cast(pa.float64()) for labels in found]
    if len(found) == 1:
        return found[0]
    return SeenLevels.of(name, pa.chunked_array(found), backend).labels


def concatenate(parts: Sequence[Fitted]) -> Fitted:
    keys = pa.concat_tables([part.keys for part in parts])
    solution = Solution.concatenate([part.solution for part in parts])
    backends = ", ".join(sorted({part.backend for part in parts}))
    return Fitted(parts[0].model, keys, solution, backends)


def join_groups(parts: Iterable[Fitted], backend: Backend) -> Fitted:
    """One fit, sorted by key, from those of partitions that share no group."""
    held: list[Fitted] = []
    n_fits = n_bytes = 0
    for part in parts:
        held.append(part)
        n_fits += len(part.solution)
        n_bytes += part.solution.nbytes
        check_results_fit(n_bytes, n_fits, len(part.model.terms))  # joining takes as much again
    if len(held) == 1:
        return held[0]
    spec = held[0].model.spec
    levels = [
        plain(merge_labels(name, [part.model.effect_levels[at] for part in held], backend))
        for at, name in enumerate(spec.absorb)
    ]
    joined = concatenate([_with_effect_levels(part, levels) for part in held])
    held.clear()  # before sorting makes a third copy
    codes = encode_together(spec.by, [joined.keys[name] for name in spec.by], backend)
    return take_keys(joined, np.argsort(codes.from_zero()))


def _with_effect_levels(part: Fitted, levels: Sequence[pa.Array]) -> Fitted:
    model, effects = part.model, part.solution.effects
    if effects is None:
        return part
    level = effects.level.copy()
    for at, (own, common) in enumerate(zip(model.effect_levels, levels, strict=True)):
        rows = effects.effect == at
        level[rows] = positions(model.spec.absorb[at], own, common)[level[rows]]
    solution = replace(part.solution, effects=replace(effects, level=level))
    return replace(part, model=replace(model, effect_levels=levels), solution=solution)


def as_rows(windows: Fitted) -> pa.Table:
    """A fit of windows as a table with a row for each input row, for spilling and shuffling."""
    n_rows = len(windows.solution) // windows.model.n_responses
    columns = {f"key {at}": key for at, key in enumerate(windows.keys.columns)}
    for name, array in windows.solution.arrays().items():
        buffers = [None, pa.py_buffer(np.ascontiguousarray(array))]
        columns[name] = pa.Array.from_buffers(pa.binary(array.nbytes // n_rows), n_rows, buffers)
    return pa.table(columns)


def from_rows(rows: pa.Table, like: Fitted) -> Fitted:
    keys = pa.table({name: rows[f"key {at}"] for at, name in enumerate(like.keys.column_names)})
    arrays: dict[str, Array] = {}
    n_fits = len(rows) * like.model.n_responses
    for name, array in like.solution.arrays().items():
        shape, stored = (n_fits, *array.shape[1:]), rows[name].combine_chunks()
        start = stored.offset * stored.type.byte_width
        arrays[name] = np.ndarray(shape, array.dtype, stored.buffers()[1], start)
    return replace(like, keys=keys, solution=Solution.of(arrays, {}))
