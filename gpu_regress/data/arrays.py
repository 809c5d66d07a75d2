"""The arrays of `lstsq`, seen as a frame."""

import math
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpu_regress.backends import Array, as_array, backend_of
from gpu_regress.data.frames import Frame, as_column
from gpu_regress.data.values import Values, storage_rounding
from gpu_regress.data.variables import Variables
from gpu_regress.errors import RegressError

GROUP, RESPONSE, WEIGHTS, CLUSTER = "group", "y", "weights", "cluster"
_CHECKED_VALUES = 2**20


def numeric_array(name: str, given: Any) -> Array:
    try:
        array = as_array(given)
        if array.dtype == object and _is_pandas(given):
            array = given.to_numpy(np.float64, na_value=np.nan)
        elif array.dtype == object:
            array = array.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise RegressError(f"`{name}` must be a rectangular array of numbers. ({error})") from None
    if array.dtype.kind not in "biuf":
        raise RegressError(f"`{name}` must hold real numbers, not {array.dtype}.")
    if isinstance(array, np.ma.MaskedArray) and array.mask.any():
        kind = array.dtype if array.dtype.kind == "f" else np.dtype(np.float64)
        array = np.where(array.mask, kind.type(np.nan), array.data)
    if isinstance(array, np.ndarray):
        return np.asarray(
            array, np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("=")
        )
    return array


def rounding_of_type(dtype: np.dtype) -> float:
    return storage_rounding(np.empty(0, dtype.newbyteorder("="))) if dtype.itemsize < 8 else 0.0


def design_array(given: Any) -> Array:
    x = numeric_array("X", given)
    if x.ndim not in (2, 3):
        hint = " For one regressor, pass X[:, None]." if x.ndim == 1 else ""
        raise RegressError(
            f"`X` must have shape (groups, n, p) or (rows, p), not {tuple(x.shape)}.{hint}"
        )
    return x


def free_name(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_"
    return name


def pandas_names(given: Any) -> tuple[str, ...]:
    """Those of a pandas frame's columns, or of a series, if they are text and distinct."""
    if not _is_pandas(given):
        return ()
    names = tuple(given.columns) if given.ndim == 2 else (given.name,)
    usable = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return names if usable else ()


def _is_pandas(given: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(given, (pandas.DataFrame, pandas.Series))


def check_indexes(**inputs: Any) -> None:
    """Rows are matched by position, which pandas' labels must not contradict."""
    indexed = [(name, given.index) for name, given in inputs.items() if _is_pandas(given)]
    for (first, index), (second, other) in pairwise(indexed):
        if len(index) == len(other) and not index.equals(other):
            raise RegressError(
                f"`{first}` and `{second}` have different indexes. Match their rows by label with "
                f"{second}.reindex({first}.index), or by position with to_numpy()."
            )
    y, weights = (pandas_names(inputs.get(name)) for name in (RESPONSE, WEIGHTS))
    if y != weights and {*y} == {*weights}:
        raise RegressError(
            "`weights` has the columns of `y` in another order. Match them with weights[y.columns]."
        )


def frame_of_arrays(x: Array, names: Sequence[str], **others: Any) -> Frame:
    """A column for each of X's, and one for each of `y`, `group`, `weights` and `cluster` given."""
    if len(names) != x.shape[-1]:
        raise RegressError(f"`X` has {x.shape[-1]} columns, but there are {len(names)} terms.")
    row_shape = tuple(x.shape[:-1])
    n_rows, stacked = math.prod(row_shape), x.ndim == 3
    if stacked and others.get(GROUP) is not None:
        raise RegressError("A stacked `X` is grouped by its first axis, so leave out `groups`.")
    matrix = Variables([x.reshape(n_rows, len(names))], {n: (0, j) for j, n in enumerate(names)})
    columns = {
        free_name(name, names): _by_row(name, given, row_shape)
        for name, given in others.items()
        if given is not None
    }

    weights, y = (columns.get(free_name(name, names)) for name in (WEIGHTS, RESPONSE))
    _check_own_weights(weights, y, x)

    def read(name: str) -> Values:
        if name in matrix.places:
            return matrix[name]
        return columns[name] if name in columns else backend_of(x).xp.arange(n_rows) // x.shape[1]

    def describe_row(row: int) -> str:
        return "group {}, row {}".format(*divmod(row, x.shape[1])) if stacked else f"row {row}"

    return Frame(
        [*names, *columns, *[free_name(GROUP, names)] * stacked],
        n_rows,
        read,
        describe_row=describe_row,
        matrix=matrix if names else None,
        group_size=x.shape[1] if stacked else None,
    )


def _check_own_weights(weights: Any, y: Any, x: Array) -> None:
    """For weights with a column for each response."""
    if weights is None or weights.ndim == 1:
        return
    rows = tuple(x.shape[:-1])
    if y is not None and y.shape != weights.shape:
        raise RegressError(
            f"`weights` has shape {(*rows, weights.shape[1])}, but it must have that of the rows "
            f"of `X`, {rows}, or that of `y`, {(*rows, *y.shape[1:])}."
        )
    step = max(_CHECKED_VALUES // weights.shape[1], 1)
    for start in range(0, len(weights), step):
        if bool((negative := weights[start : start + step] < 0).any()):
            row, response = divmod(int(negative.argmax()), weights.shape[1])
            place = ", ".join(map(str, (*np.unravel_index(start + row, rows), response)))
            raise RegressError(f"`weights` cannot be negative, but weights[{place}] is.")


def _by_row(name: str, given: Any, row_shape: tuple[int, ...]) -> Values:
    label = "groups" if name == GROUP else name
    if name in (RESPONSE, WEIGHTS):
        given = numeric_array(name, given)
    elif len(row_shape) == 2:
        given = as_array(given)
    else:
        given = as_column(label, given)
    shape = tuple(given.shape) if hasattr(given, "shape") else (len(given),)
    spare = shape[len(row_shape) :]
    if (
        shape[: len(row_shape)] != row_shape
        or len(spare) > (name in (RESPONSE, WEIGHTS))
        or 0 in spare
    ):
        raise RegressError(
            f"`{label}` has shape {shape}, but the rows of `X` have shape {row_shape}."
        )
    if len(row_shape) == 2:
        given = given.reshape(row_shape[0] * row_shape[1], *spare)
    return given if spare else as_column(label, given)
