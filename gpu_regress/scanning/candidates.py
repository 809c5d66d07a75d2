"""The matrix of candidates, which is never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gpu_regress.backends import Array, Backend, backend_of, is_on_device
from gpu_regress.data.arrays import numeric_array, rounding_of_type
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.errors import RegressError
from gpu_regress.kernels.candidate_sums import Stored
from gpu_regress.kernels.language import STORAGE_TYPES

# Types that kernels read as the one of the other signedness.
_READ_AS = {"int8": "uint8", "uint16": "int16", "uint32": "int32", "bool": "uint8"}
_LONGEST_RUN = {True: 2**16, False: 2**20}  # on the CPU, and on a card


def _is_readable(array: Any) -> bool:
    if isinstance(array, np.ma.MaskedArray):
        return False
    is_plain = is_on_device(array) or (isinstance(array, np.ndarray) and array.flags.aligned)
    return is_plain and array.dtype.isnative and array.dtype.name in (*STORAGE_TYPES, *_READ_AS)


@dataclass(frozen=True)
class Run:
    """Neighbouring candidates, at hand on a backend in a type that kernels read."""

    start: int
    values: Array
    missing_code: float
    rounding: float
    backend: Backend

    def __len__(self) -> int:
        return self.values.shape[1]

    def stored(self, rows: Array, candidates: Array) -> Stored:
        values, name = self.values, self.values.dtype.name
        first = values[:, 0].view(_READ_AS.get(name, name))
        table = ColumnTable([Column(first)], len(values), self.backend).entries
        least, beyond = -np.inf, np.inf
        if name in _READ_AS and name != "bool":
            least, beyond = float(np.iinfo(name).min), np.iinfo(name).max + 1.0
        return Stored(table, values.strides[1], least, beyond, self.missing_code, rows, candidates)

    def read(self, rows: Array, candidates: Array) -> Array:
        """A row of floats for each of some candidates, with NaN where it is missing."""
        values = self.values[rows[None, :], candidates[:, None]].astype(np.float64)
        return self.backend.xp.where(values == self.missing_code, np.nan, values)


@dataclass(frozen=True)
class Candidates:
    matrix: Any  # an array, or anything of that shape whose slices NumPy can read
    missing_code: float  # as the matrix' type holds it; NaN for none

    @classmethod
    def of(cls, given: Any, missing: Any) -> "Candidates":
        given = given.tocsc() if hasattr(given, "tocsc") and given.ndim == 2 else given
        is_sliced = isinstance(getattr(given, "dtype", None), np.dtype) and (
            isinstance(given, np.ndarray) or hasattr(given, "chunks") or hasattr(given, "toarray")
        )
        matrix = given if is_sliced and given.dtype.kind in "biuf" else numeric_array("X", given)
        if len(matrix.shape) != 2:
            hint = " For one candidate, pass X[:, None]." if len(matrix.shape) == 1 else ""
            raise RegressError(
                f"`X` must have shape (rows, candidates), not {tuple(matrix.shape)}.{hint}"
            )
        if 0 in matrix.shape:
            raise RegressError(f"`X` has no {'columns' if matrix.shape[0] else 'rows'}.")
        return cls(matrix, _stored_code(missing, matrix.dtype))

    def runs(self, backend: Backend, noted_bytes: int) -> Iterator[Run]:
        """`noted_bytes` are what the work on a run keeps for each of its candidates."""
        matrix, (n_rows, n_candidates) = self.matrix, self.matrix.shape
        home, step = backend_of(matrix), _LONGEST_RUN[backend.name == "cpu"]
        step = min(step, max(backend.batch_bytes(0) // noted_bytes, 1))
        if home.name != backend.name or not _is_readable(matrix):
            per_candidate = n_rows * (matrix.dtype.itemsize if _is_readable(matrix) else 16)
            step = min(step, max(backend.batch_bytes(0) // per_candidate, 1))
        starts = range(0, n_candidates, step)

        def at_hand(start: int) -> list[Array]:
            with home.active():
                values = matrix[:, start : start + step]
                if not (isinstance(values, np.ndarray) or is_on_device(values)):
                    values = values.toarray() if hasattr(values, "toarray") else np.asarray(values)
                values = values if _is_readable(values) else numeric_array("X", values)
                values = values if _is_readable(values) else values.astype(np.float64)
                return [values if home.name == backend.name else home.to_host(values)]

        for start, (values,) in zip(starts, backend.upload(map(at_hand, starts)), strict=True):
            yield Run(start, values, self.missing_code, rounding_of_type(matrix.dtype), backend)


def _stored_code(missing: Any, dtype: np.dtype) -> float:
    if missing is None:
        return np.nan
    if not isinstance(missing, Real) or isinstance(missing, bool):
        raise RegressError(f"`missing` must be one number, such as -1, not {missing!r}.")
    code = float(missing)
    if dtype.kind == "f" or code != code:
        with np.errstate(over="ignore"):
            return float(dtype.type(code)) if code == code else code
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not (code.is_integer() and least <= code <= most):
        raise RegressError(
            f"`X` holds {dtype.name}, whole numbers from {least} to {most}, so none of its values "
            f"is missing={missing!r}. Give the code as it is stored."
        )
    return code
