"""The address tables through which kernels read columns in place."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend
from gpu_regress.kernels.language import STORAGE_TYPES
from gpu_regress.kernels.rows import ADDRESS, COLUMN_FIELDS, NO_LEVEL, ONES

_STORAGE_CODES = {np.dtype(name): code for code, name in enumerate(STORAGE_TYPES)}


class Column(NamedTuple):
    """`values` (ones if `None`; several columns if 2-D), zeroed where `codes` is not `level`."""

    values: Array | None = None
    codes: Array | None = None
    level: int = NO_LEVEL

    def dense(self, xp: Any) -> Array | np.float64:
        """The values that a kernel would read; a scalar for plain ones."""
        values = np.float64(1.0) if self.values is None else self.values
        if self.codes is None:
            return values
        absent = xp.where(xp.isnan(self.codes) | xp.isnan(values), np.nan, 0.0)
        return xp.where(self.codes == self.level, values, absent)


class ColumnTable:
    """Checks the columns and keeps them alive: kernels read their addresses with no bounds.

    The arrays hold `n_rows` rows, of which kernels call the first `first_row`.
    """

    def __init__(
        self, columns: Sequence[Column], n_rows: int, backend: Backend, first_row: int = 0
    ) -> None:
        self._columns, self._n_rows = columns, n_rows
        self._backend, self._first_row = backend, first_row
        entries: list[Any] = []  # one column's, or a matrix of several
        for values, codes, level in columns:
            entry = [*self._locate(values), *self._locate(codes), level]
            if values is None or values.ndim == 1:
                entries.append(entry)
                continue
            several = np.tile(entry, (values.shape[1], 1))
            several[:, ADDRESS] += np.arange(values.shape[1]) * values.strides[1]
            entries.append(several)
        stack = np.vstack if any(isinstance(each, np.ndarray) for each in entries) else np.array
        self.entries = stack(entries, dtype=np.int64).reshape(-1, COLUMN_FIELDS)

    def _locate(self, array: Array | None) -> tuple[int, int, int]:
        if array is None:
            return 0, 0, ONES
        if not isinstance(array, self._backend.xp.ndarray):
            raise TypeError(f"a column is not on {self._backend.name}")
        if len(array) != self._n_rows or array.dtype not in _STORAGE_CODES or array.ndim > 2:
            raise TypeError(f"cannot read {self._n_rows} rows from {array.dtype} {array.shape}")
        stride = array.strides[0]
        address = self._backend.address(array) - self._first_row * stride
        return address, stride, _STORAGE_CODES[array.dtype]
