"""Seeded regression problems, in the layouts that users have."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

Columns = dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """Groups of the given sizes, in order, with normal regressors and noise."""

    sizes: np.ndarray
    n_regressors: int

    @classmethod
    def equal(cls, n_groups: int, n_rows: int, n_regressors: int) -> "Sample":
        return cls(np.full(n_groups, n_rows), n_regressors)

    @classmethod
    def skewed(cls, n_groups: int, mean_rows: int, n_regressors: int) -> "Sample":
        """Sizes from a power law: at full size, the largest group has about 5% of the rows."""
        least = n_regressors + 5
        shares = np.arange(1, n_groups + 1) ** -0.9
        spare = (mean_rows - least) * n_groups * shares / shares.sum()
        return cls(least + np.random.default_rng(0).permutation(spare).astype(int), n_regressors)

    @property
    def names(self) -> list[str]:
        return [f"x{at}" for at in range(self.n_regressors)]

    @property
    def formula(self) -> str:
        return f"y ~ {' + '.join(self.names)}"

    @cached_property
    def columns(self) -> Columns:
        """The key `g`, the regressors and `y`."""
        random = np.random.default_rng(0)
        key = np.repeat(np.arange(len(self.sizes)), self.sizes)
        x = random.standard_normal((self.n_regressors, len(key)))
        slopes = np.linspace(1, 0.2, self.n_regressors)
        y = 0.5 + slopes @ x + random.standard_normal(len(key))
        return {"g": key, **dict(zip(self.names, x, strict=True)), "y": y}

    @property
    def position(self) -> np.ndarray:
        """Each row's place in its group."""
        return np.arange(self.sizes.sum()) - np.repeat(self.sizes.cumsum() - self.sizes, self.sizes)

    def stacked(self) -> tuple[np.ndarray, np.ndarray]:
        """X, whose first column is ones, and y, for groups of one size."""
        y = self.columns["y"]
        x = np.stack([np.ones(len(y)), *(self.columns[name] for name in self.names)], axis=1)
        return x.reshape(len(self.sizes), -1, x.shape[1]), y.reshape(len(self.sizes), -1)


def shape_name(n_groups: int, n_rows: int, n_regressors: int) -> str:
    return f"{n_groups:,} × {n_rows:,} × {n_regressors}"


def shuffled(columns: Columns) -> Columns:
    order = np.random.default_rng(1).permutation(len(columns["y"]))
    return {name: values.take(order) for name, values in columns.items()}


def as_text(codes: np.ndarray) -> pa.Array:
    """Labels that sort as their codes do."""
    return pa.array([f"item-{code:07}" for code in range(codes.max() + 1)]).take(codes)


def with_text_keys(columns: Columns) -> Columns:
    return columns | {"g": as_text(columns["g"])}


def to_pandas(columns: Columns) -> pd.DataFrame:
    return pa.table(columns).to_pandas(date_as_object=False)


def to_polars(columns: Columns) -> Any:
    import polars as pl

    return pl.from_arrow(pa.table(columns), rechunk=False)


FRAMES = {"pandas": to_pandas, "Polars": to_polars, "PyArrow": pa.table}
