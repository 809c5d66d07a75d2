"""Checking and converting the columns that have rules of their own: weights, labels, counts."""

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend
from gpu_regress.data.frames import Frame
from gpu_regress.data.stretches import extremes
from gpu_regress.data.values import (
    Values,
    check_numeric,
    from_arrow,
    is_arrow,
    to_numbers,
    to_ticks,
)
from gpu_regress.errors import RegressError
from gpu_regress.formula.inputs import SeenLevels


def refuse_rows(bad: Array, values: Array, frame: Frame, rule: str) -> None:
    if bool(bad.any()):
        row = int(bad.argmax())
        raise RegressError(
            f"{rule}, but it is {float(values[row]):g} in {frame.describe_row(row)}."
        )


def weights_in(option: str, name: str, frame: Frame) -> Array:
    check_numeric(name, frame[name])
    values = to_numbers(frame[name])
    refuse_rows(values < 0, values, frame, f"`{option}` column {name!r} cannot be negative")
    if option == "frequency" and values.dtype.kind == "f":
        broken = (values != values.round()) & (values == values) | (values >= 2**53)
        refuse_rows(broken, values, frame, f"`frequency` column {name!r} must hold whole numbers")
    return values


def in_ticks(values: Values) -> Values:
    """Dates, times and durations as whole numbers; anything else as it is."""
    temporal = is_arrow(values) and pa.types.is_temporal(values.type)
    return from_arrow(to_ticks(values)[0]) if temporal else values


def ranks(name: str, values: Values, backend: Backend) -> Array:
    """Numbers that are equal, and ordered, as the labels are, even when held as floats."""
    values = in_ticks(values)
    dtype = getattr(values, "dtype", None)
    if dtype in (np.int16, np.int32):
        return values
    if dtype == np.int64 and max(map(abs, extremes(backend, values))) < 2**53:
        return values
    levels = SeenLevels.of(name, values, backend)
    return levels.look_up(np.arange(len(levels.labels)), np.float64)
