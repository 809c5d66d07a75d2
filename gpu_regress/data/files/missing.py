"""Codes that stand for a missing value: those that --na names, and those that it may have to."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.files.numbers import numeric_codes
from gpu_regress.data.values import is_text

_USUAL_CODES = (-99.99, -999.0, -9999.0)
_FAR = 3  # standard deviations below the least of the other values


def without_codes(column: pa.ChunkedArray, codes: tuple[str, ...]) -> pa.ChunkedArray:
    """Numbers are compared in the column's own type, since float32 holds no -99.99."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    numbers = list(numeric_codes(codes).values())
    if codes and is_text(kind):
        coded = pc.is_in(column, pa.array(codes, kind))
    elif numbers and kind == pa.float32():
        coded = pc.is_in(column, pa.array(numbers).cast(kind))
    elif numbers and (
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    ):
        coded = pc.is_in(column.cast(kind).cast(pa.float64(), safe=False), pa.array(numbers))
    else:
        return column
    return pc.if_else(coded, pa.scalar(None, column.type), column)


def suspected_codes(table: pa.Table, names: Iterable[str]) -> list[str]:
    """A warning for each usual code that lies far from the rest of its column."""
    return [
        f"{name!r} has the value {code:g}, far from its others, and it was fitted as a number. "
        f"If it stands for a missing value, pass --na={code:g} (na=[{code:g}] in gr.Files)."
        for name in names
        for code in _far_codes(table[name])
    ]


def _far_codes(column: pa.ChunkedArray) -> Iterator[float]:
    if not (pa.types.is_floating(column.type) or pa.types.is_signed_integer(column.type)):
        return
    # Without a copy or a look at the nulls, since few columns go so low.
    kind = np.dtype(column.type.to_pandas_dtype())
    stored = (
        np.frombuffer(chunk.buffers()[1], kind, len(chunk), chunk.offset * kind.itemsize)
        for chunk in column.chunks
        if len(chunk)
    )
    if not any(np.fmin.reduce(values) < -99 for values in stored):
        return
    values = column.drop_null().to_numpy()
    marks = {code: values == code for code in _USUAL_CODES}
    if not any(mark.any() for mark in marks.values()):
        return
    others = values[~np.any(list(marks.values()), axis=0) & np.isfinite(values)].astype(float)
    least, spread = others.min(initial=np.inf), others.std() if len(others) else 0.0
    for code, mark in marks.items():
        if mark.any() and (least - code > _FAR * spread or least > code / 10):
            yield code
