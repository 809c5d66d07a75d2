"""Other tools, called as their manuals suggest. Their answers list the intercept first."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.harness import Entry

_WARM_UP_ROWS = 1000


def on_frame(
    name: str, query: Callable[[Any], Any], frame: Any, answer: Callable[[Any], Any], **options: Any
) -> Entry:
    """A Polars peer. Its imports and start-up are paid on the first group, off the clock."""

    def warm_up() -> None:
        query(frame.filter(frame["g"] == frame["g"][0]).head(_WARM_UP_ROWS))

    return Entry(name, lambda: query(frame), answer, prepare=warm_up, **options)


def intercept_first(values: Any, names: Sequence[str]) -> np.ndarray:
    """A row for each fit, from a tool that lists the intercept last."""
    return np.roll(np.reshape(np.asarray(values), (-1, len(names) + 1)), 1, axis=1)


def normal_equations(x: np.ndarray, y: np.ndarray) -> Entry:
    """Estimates only, with no check of rank."""

    def solve() -> np.ndarray:
        transposed = x.transpose(0, 2, 1)
        return np.linalg.solve(transposed @ x, transposed @ y[..., None])[..., 0]

    return Entry("NumPy normal equations", solve)


def estimates_and_errors(table: Any) -> np.ndarray:
    """What the full-table peers answer, from a table like our `coefficients()`."""
    return np.column_stack([table["estimate"], table["std_error"]])


def polars_ds_report(frame: Any, names: Sequence[str], errors: bool = True) -> Entry:
    def query(frame: Any) -> Any:
        import polars_ds as pds

        report = pds.lin_reg_report(*names, target="y", add_bias=True)
        return frame.group_by("g").agg(report.alias("fit"))

    def answer(result: Any) -> np.ndarray:
        table = result.sort("g").explode("fit").unnest("fit")
        columns = [intercept_first(table[name], names).ravel() for name in ("beta", "std_err")]
        return np.column_stack(columns) if errors else columns[0]

    return on_frame("polars-ds", query, frame, answer)


def polars_statistics_summary(frame: Any, names: Sequence[str]) -> Entry:
    def query(frame: Any) -> Any:
        import polars_statistics as ps

        return frame.group_by("g").agg(ps.ols_summary("y", *names).alias("fit"))

    def answer(result: Any) -> np.ndarray:
        return estimates_and_errors(result.sort("g").explode("fit").unnest("fit"))

    return on_frame("polars-statistics", query, frame, answer)
