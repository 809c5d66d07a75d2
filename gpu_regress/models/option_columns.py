"""Checking and converting the columns that have rules of their own: weights, orders, counts."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.data.frames import Frame
from gpu_regress.data.values import (
    Values,
    check_numeric,
    from_arrow,
    is_arrow,
    is_categorical,
    to_numbers,
    to_ticks,
)
from gpu_regress.errors import RegressError
from gpu_regress.formula.evaluate import Evaluator
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.inputs import SeenLevels
from gpu_regress.spec import Days


def _refuse_rows(bad: Array, values: Array, frame: Frame, rule: str) -> None:
    if bool(bad.any()):
        row = int(bad.argmax())
        raise RegressError(
            f"{rule}, but it is {float(values[row]):g} in {frame.describe_row(row)}."
        )


def weights_in(option: str, name: str, frame: Frame) -> Array:
    check_numeric(name, frame[name])
    values = to_numbers(frame[name])
    _refuse_rows(values < 0, values, frame, f"`{option}` column {name!r} cannot be negative")
    if option == "frequency" and values.dtype.kind == "f":
        broken = (values != values.round()) & (values == values) | (values >= 2**53)
        _refuse_rows(broken, values, frame, f"`frequency` column {name!r} must hold whole numbers")
    return values


def check_responses(
    family: str | None, responses: Sequence[Factor], frame: Frame, variables: Mapping[str, Values]
) -> None:
    """An infinite response is no such mistake: it fails its own group."""
    if family in (None, "gaussian"):
        return
    for response in responses:
        leaves = [name for name in variables if name in response.node.columns or name[0] == "\0"]
        numbers = {name: to_numbers(variables[name]) for name in leaves}
        xp = backend_of(next(iter(numbers.values()))).xp
        y = Evaluator(numbers, xp).values(response.node)
        if family == "binomial":
            bad, rule = (y < 0) | (y > 1), "from 0 to 1 (a share, with the trials as `weights`)"
        else:
            bad, rule = (y < 0, "0 or more") if family == "poisson" else (y <= 0, "more than 0")
        rule = f"The {family} response {response.name!r} must be {rule}"
        _refuse_rows(bad & xp.isfinite(y), y, frame, rule)


def _in_ticks(values: Values) -> tuple[Values, float]:
    if not (is_arrow(values) and pa.types.is_temporal(values.type)):
        return values, 1
    ticks, per_day = to_ticks(values)
    return from_arrow(ticks), per_day


def ranks(name: str, values: Values, backend: Backend) -> Array:
    """Numbers that are equal, and ordered, as the labels are, even when held as floats."""
    values, _ = _in_ticks(values)
    dtype = getattr(values, "dtype", None)
    if dtype in (np.int16, np.int32):
        return values
    if dtype == np.int64 and max(-int(values.min()), int(values.max())) < 2**53:
        return values
    levels = SeenLevels.of(name, values, backend)
    return levels.look_up(np.arange(len(levels.labels)), np.float64)


def ordering(name: str, values: Values, backend: Backend) -> Array:
    if is_categorical(values) and not getattr(values.type, "ordered", False):
        raise RegressError(
            f"`order` column {name!r} holds text, which has no reliable order in time. "
            "Convert it to dates or numbers."
        )
    return ranks(name, values, backend)


def ranks_and_reach(
    name: str, values: Values, span: float, backend: Backend
) -> tuple[Array, Array]:
    """Each row's rank among the distinct values, and the least rank that is within its span."""
    check_numeric(name, values)
    if isinstance(span, Days) and not (is_arrow(values) and pa.types.is_temporal(values.type)):
        raise RegressError(
            f"`span` is a length of time, but `order` column {name!r} holds plain numbers. "
            "Give the span in their units, or convert them to dates."
        )
    values, per_unit = _in_ticks(values)
    levels = SeenLevels.of(name, values, backend)
    labels = (
        levels.labels
        if pa.types.is_integer(levels.labels.type)
        else levels.labels.cast(pa.float64())
    )
    distinct, length = labels.to_numpy(zero_copy_only=False), span * per_unit
    if distinct.dtype.kind == "f":
        # 0.3 - 0.2 is below 0.1, which must nevertheless be outside a span of 0.2.
        precision = 2e-7 if levels.labels.type == pa.float32() else 1e-15
        slack = precision * np.maximum(np.abs(distinct), length)
        far_end = distinct - length + np.minimum(slack, 0.25)  # whole numbers have no rounding
        reach = np.searchsorted(distinct, far_end, side="right")
    else:
        since_first = distinct.astype(np.uint64) - distinct[:1].astype(np.uint64)
        inside = np.uint64(min(math.ceil(length * (1 - 4e-16)) - 1, 2**64 - 1))
        reach = np.searchsorted(since_first, since_first - np.minimum(since_first, inside))
    own = np.arange(len(distinct))
    return levels.look_up(own, np.float64), levels.look_up(np.minimum(reach, own), np.float64)
