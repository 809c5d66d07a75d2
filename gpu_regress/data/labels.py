"""Finding labels among those that a fit already knows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.backends import Backend
from gpu_regress.data.codes import encode_together
from gpu_regress.data.values import is_text
from gpu_regress.errors import RegressError


def plain(labels: pa.Array) -> pa.Array:
    """Without dictionary encoding, and with text in one type."""
    if pa.types.is_dictionary(labels.type):
        if isinstance(labels, pa.ChunkedArray):
            labels = labels.combine_chunks()
        return plain(labels.dictionary).take(labels.indices)
    return labels.cast(pa.large_string()) if is_text(labels.type) else labels


def _in_one_type(name: str, new: pa.Array, known: pa.Array) -> tuple[pa.Array, pa.Array]:
    new, known = plain(new), plain(known)
    if new.null_count == len(new):
        return pa.nulls(len(new), known.type), known
    if known.null_count == len(known):
        return new, pa.nulls(len(known), new.type)
    same_family = is_text(new.type) == is_text(known.type) and (
        pa.types.is_temporal(new.type) == pa.types.is_temporal(known.type)
    )
    for kind in (known.type, new.type) if same_family else ():
        try:
            converted = new.cast(kind), known.cast(kind)
            if converted[0].cast(new.type) == new and converted[1].cast(known.type) == known:
                return converted
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            continue
    raise RegressError(f"{name!r} holds {new.type} values, but in the fit it held {known.type}.")


def positions(name: str, new: pa.Array, known: pa.Array) -> np.ndarray:
    """Where each new label is among the known ones; -1 if nowhere."""
    new, known = _in_one_type(name, new, known)
    return pc.index_in(new, known).fill_null(-1).to_numpy()


def row_positions(new: pa.Table, known: pa.Table, backend: Backend) -> np.ndarray:
    """Where each new row of keys is among the known, distinct ones; -1 if nowhere."""
    both = []
    for name in known.column_names:
        pair = _in_one_type(name, new[name].combine_chunks(), known[name].combine_chunks())
        both.append(pa.chunked_array(pair))
    codes = encode_together(known.column_names, both, backend)
    values = codes.from_zero()
    table = np.full(codes.size, -1)
    table[values[len(new) :]] = np.arange(len(known))
    return table[values[: len(new)]]
