"""What kernels make their examples from. A card must match the CPU on these before it is used.

An example gives a value to each of a kernel's parameters, and to each field of its records, by
name. "problems" is their number, if there is not one for each group.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpu_regress.kernels.packed import COUNTS, entry_at, shift_at
from gpu_regress.kernels.rows import NO_LEVEL

Example = dict[str, Any]
N_GROUPS = 40  # more than a warp, and no multiple of one


class InPlace(NamedTuple):
    """A column that is read by address, as `data.table.Column` describes. A list makes a table."""

    values: np.ndarray | None
    codes: np.ndarray | None = None
    level: int = NO_LEVEL


@dataclass(frozen=True)
class Problem:
    """Small, ragged groups, for given values of a kernel's `Size` parameters."""

    sizes: dict[str, int]
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @property
    def terms(self) -> int:
        return self.sizes.get("terms", self.sizes.get("columns", 4) - 1)

    @property
    def edges(self) -> np.ndarray:
        """Group g has rows `edges[g]` to `edges[g + 1]`."""
        return np.cumsum([0, *(self.terms + 3 + np.arange(N_GROUPS) * 7 % 23)])

    @property
    def n_rows(self) -> int:
        return int(self.edges[-1])

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.normal(size=shape)

    def positive(self, *shape: int) -> np.ndarray:
        return self.random.uniform(0.1, 0.9, size=shape)

    def tiles(self) -> Example:
        """Each group as one tile."""
        return {"edges": self.edges, "owner": np.arange(N_GROUPS), "n_responses": 1}

    def codes(self) -> np.ndarray:
        return np.arange(self.n_rows) // 2 % 3

    def rows(self) -> Example:
        """`Rows` with weights, a missing value, a category and a column of short floats."""
        terms, width, codes = self.terms, self.sizes.get("width", 1), self.codes()
        values = self.normal(terms + width, self.n_rows)
        values[terms:] = np.abs(values[terms:]).clip(0.1, 1.0)  # suits every family
        values[terms:, 5] = np.nan
        table = [InPlace(None), *map(InPlace, values[1:])]
        if terms > 2:
            table[1] = InPlace(values[1].astype(np.float32))
            table[2] = InPlace(values[2], np.arange(self.n_rows, dtype=np.int32) % 2, 1)
        return self.tiles() | {
            "table": table,
            "side": list(map(InPlace, (self.positive(self.n_rows), codes + 1, codes / 99))),
            "order": np.arange(N_GROUPS)[::-1],
            "panels": np.arange(width)[None],
            "n_responses": width,
            "weighted": 1,
        }

    def factors(self) -> np.ndarray:
        """One of full rank for each group and response."""
        columns = np.arange(self.terms + 1)
        factors = self.normal(N_GROUPS * self.sizes.get("width", 1), shift_at(len(columns))) / 4
        factors[:, :COUNTS] = 4 * len(columns)
        factors[:, [entry_at(j, j) for j in range(len(columns))]] = 3 + columns
        return factors

    def totals(self, width: int) -> Example:
        """The rows and factors of a pass that leaves some totals for each tile."""
        return self.rows() | {"factors": self.factors(), "totals": self.normal(N_GROUPS, width)}
