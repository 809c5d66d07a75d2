"""What every partition of a job must agree on, and the fit of one that is at hand."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.frames import Frame, from_table
from gpu_regress.execution.budget import Budget
from gpu_regress.execution.in_memory import LongGroup, fit_frame
from gpu_regress.execution.joining import as_rows, from_rows, merge_labels
from gpu_regress.execution.resources import Resources
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.inputs import checked_levels, is_category, lagged_levels, see_levels
from gpu_regress.formula.parse import Formula, lags_in
from gpu_regress.models.fitted import Fitted
from gpu_regress.spec import Spec

ROW = "\0row"  # the column that says where in the input a row was


@dataclass
class Labels:
    """The labels of all the rows seen so far."""

    levels: dict[Factor, pa.Array] = field(default_factory=dict)
    # Dictionary columns travel decoded. Each keeps its dictionary here, in an array of no rows.
    dictionaries: dict[str, pa.DictionaryArray] = field(default_factory=dict)

    @classmethod
    def of(cls, table: pa.Table, formula: Formula, resources: Resources) -> "Labels":
        labels, frame = cls(), from_table(table, "pandas")
        if len(table) == 0:
            return labels
        with np.errstate(all="ignore"):
            for factor in filter(lambda each: is_category(each, frame), formula.factors):
                if lags_in([factor]):
                    labels.levels[factor] = lagged_levels(factor, frame, resources.host)
                else:
                    labels.levels[factor] = see_levels(factor, frame, resources.host).labels
        for name, column in zip(table.column_names, table.columns, strict=True):
            for chunk in column.chunks if pa.types.is_dictionary(column.type) else ():
                labels._add_dictionary(name, chunk)
        return labels

    def _add_dictionary(self, name: str, column: pa.DictionaryArray) -> None:
        values = column.dictionary
        if name in self.dictionaries and not values.equals(self.dictionaries[name].dictionary):
            values = pc.unique(pa.chunked_array([self.dictionaries[name].dictionary, values]))
        no_rows = pa.array([], pa.int32())
        self.dictionaries[name] = pa.DictionaryArray.from_arrays(
            no_rows, values, ordered=column.type.ordered
        )

    def add(self, other: "Labels", resources: Resources) -> None:
        for factor, found in other.levels.items():
            both = [self.levels.get(factor, found[:0]), found]
            self.levels[factor] = merge_labels(factor.name, both, resources.host)
        checked_levels(self.levels)
        for name, column in other.dictionaries.items():
            self._add_dictionary(name, column)

    def encode(self, table: pa.Table) -> pa.Table:
        """With the dictionaries that all partitions share."""
        for at, name in enumerate(table.column_names):
            if (like := self.dictionaries.get(name)) is not None:
                indices = pc.index_in(table[at], like.dictionary).combine_chunks()
                column = like.from_arrays(indices, like.dictionary, ordered=like.type.ordered)
                table = table.set_column(at, name, column)
        return table


class Part(NamedTuple):
    fitted: Fitted
    rows: pa.ChunkedArray | None = None  # of the input, if there is a fit for each

    def windows(self) -> pa.Table:
        return as_rows(self.fitted).append_column(ROW, self.rows)


def windows_in_order(windows: pa.Table, like: Fitted) -> Fitted:
    """From `Part.windows` of a run of the input's rows."""
    rows = windows[ROW].to_numpy()
    if rows.max() - rows.min() >= len(rows):
        return from_rows(windows.take(np.argsort(rows)), like)
    order = np.empty_like(rows)
    order[rows - rows.min()] = np.arange(len(rows))
    return from_rows(windows.take(order), like)


@dataclass(frozen=True)
class Plan:
    spec: Spec
    formula: Formula
    resources: Resources
    budget: Budget
    describe_row: Callable[[int], str]
    labels: Labels = field(default_factory=Labels)

    def frame(self, table: pa.Table) -> Frame:
        frame = from_table(self.labels.encode(table), "pandas")
        frame.describe_row = lambda row: self.describe_row(table[ROW][row].as_py())
        return frame

    def fit(self, table: pa.Table, long: LongGroup | None = None) -> Part:
        """Whole groups, each with its rows in input order."""
        frame, levels = self.frame(table), self.labels.levels
        fitted = fit_frame(self.resources, self.spec, self.formula, frame, levels, long)
        if not self.spec.estimator.per_window:
            return Part(fitted)
        rows = fitted.of_input(table[ROW])
        if "input_row" in fitted.solution.extras:  # so far it counts the partition's rows
            in_input = rows.to_numpy().repeat(fitted.model.n_responses)
            fitted = replace(fitted, solution=fitted.solution.adding(input_row=in_input))
        return Part(fitted, rows)


def numbered(table: pa.Table, first_row: int) -> pa.Table:
    return table.append_column(ROW, pa.array(np.arange(first_row, first_row + len(table))))


def split(table: pa.Table, targets: np.ndarray) -> Iterator[tuple[int, pa.Table]]:
    """The rows for each target, in their order."""
    counts = np.bincount(targets)
    if np.count_nonzero(counts) > 1:
        narrow = targets.astype(np.min_scalar_type(len(counts)))  # which NumPy sorts by counting
        table = table.take(np.argsort(narrow, kind="stable"))
    ends = np.cumsum(counts)
    for target in np.flatnonzero(counts).tolist():
        yield target, table.slice(ends[target] - counts[target], counts[target])


def pack(sizes: np.ndarray, aim: int, alone: np.ndarray) -> np.ndarray:
    """Each item's partition. Those `alone` get the first ones; others share about `aim` rows."""
    shared = np.where(alone, 0, sizes)
    partition = (np.cumsum(shared) - shared) // aim + alone.sum()
    partition[alone] = np.arange(alone.sum())
    return partition
