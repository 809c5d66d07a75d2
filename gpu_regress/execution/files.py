"""Files as a source: read whole if they fit in memory, else spilled."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Backend
from gpu_regress.backends.choice import require_card
from gpu_regress.data.codes import encode
from gpu_regress.data.files.dataset import Dataset, Layout, Roles, survey_file
from gpu_regress.data.files.listing import Listing
from gpu_regress.data.files.missing import suspected_codes
from gpu_regress.data.files.options import Files
from gpu_regress.data.files.types import Role
from gpu_regress.data.frames import Flavor, Frame, from_table
from gpu_regress.data.sorting import count_rows
from gpu_regress.errors import RegressError
from gpu_regress.execution.budget import Budget
from gpu_regress.execution.column_uses import measured, named_columns, roles_in_fit, roles_in_rows
from gpu_regress.execution.in_memory import fit_frame
from gpu_regress.execution.joining import concatenate
from gpu_regress.execution.label_warnings import distinct_keys, warn_of_each, warn_of_labels
from gpu_regress.execution.lagging import NO_TERMS, Lagging, given_lags
from gpu_regress.execution.memory import naming_lack_of_memory
from gpu_regress.execution.partitions import Plan
from gpu_regress.execution.progress import Stage
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.row_results import FileFrame
from gpu_regress.execution.sources import RowMapper, check_order
from gpu_regress.execution.spilled import fit_spilled, labelled, spilled_lags
from gpu_regress.formula.parse import Formula
from gpu_regress.models.binding import formula_of
from gpu_regress.models.fitted import Fitted
from gpu_regress.spec import Spec

Result = TypeVar("Result")
_ROWS_WORTH_A_THREAD = 10**5
_ROWS_IN_CACHE = 2**19  # per-row results are made in runs, and written while the next is made


def _load_kernels(host: Backend) -> None:
    """Load a process's first kernel, which is slow, while Arrow reads."""
    count_rows(encode("", np.arange(2), host), host)


def file_frame(table: pa.Table, describe_row: Callable[[int], str]) -> Frame:
    frame = from_table(table, "pandas")
    return FileFrame(frame.names, frame.n_rows, frame.read, describe_row=describe_row)


class FileSource:
    """The files are opened anew for each use, unless `share` keeps their rows."""

    def __init__(self, files: Files, resources: Resources, listing: Listing | None = None) -> None:
        self.files, self.resources = files, resources
        self.listing = listing or Listing(files.paths, resources.temp_dir)
        self._shared: Dataset | None = None
        self.flavor = Flavor()  # of the latest fit
        self._stamps = self.listing.stamps()

    def has(self, column: str) -> bool:
        return column in self.open([column])

    def is_unchanged(self) -> bool:
        return self._stamps is not None and self._stamps == self.listing.stamps()

    def share(self, specs: Sequence[Spec]) -> None:
        """Read the columns of all these models together and only once, if memory holds them."""
        if self._shared is not None:
            return
        every = {name for spec in specs for name in named_columns(spec)}
        dataset = self._shared = Dataset(self.listing, self.files, every)
        uses, budgets = [], []
        for spec in specs:
            with suppress(RegressError):  # that model's own job will report the error
                _, formula, roles = self._prepare(spec)
                uses.append(roles)
                budgets.append(
                    Budget.of(self.resources, dataset.bytes_per_row(roles), spec, formula)
                )
        kept = dataset.bytes_per_row({name for roles in uses for name in roles})
        if all(dataset.estimated_rows * (kept + each.working) <= each.memory for each in budgets):
            dataset.keep_rows_for(uses)

    def using(self, resources: Resources) -> "FileSource":
        """The same files, and the same rows if they are kept."""
        other = copy(self)
        other.resources = resources
        return other

    def open(self, hints: Collection[str]) -> Dataset:
        return self._shared or Dataset(self.listing, self.files, hints)

    def near_rows(self, work: Callable[[], Result]) -> Result:
        """Do work that iterates over per-row results."""
        return work()

    def fit(self, spec: Spec, formula: Formula | None = None) -> tuple[Fitted, Flavor]:
        with naming_lack_of_memory():
            parts = list(self.fit_parts(spec, formula))
            return parts[0] if len(parts) == 1 else concatenate(parts), self.flavor

    def _prepare(
        self, spec: Spec, formula: Formula | None = None
    ) -> tuple[Dataset, Formula, Roles]:
        hints = named_columns(spec) if formula is None else [*spec.option_columns, *formula.columns]
        dataset = self.open(hints)
        formula = formula or formula_of(spec, dataset.variables(hints))
        roles = roles_in_fit(spec, formula)
        dataset.require(roles)
        check_order(spec, dataset)
        self.flavor = Flavor(unordered=tuple(filter(dataset.is_unordered, spec.by)))
        return dataset, formula, roles

    def fit_parts(self, spec: Spec, formula: Formula | None = None) -> Iterable[Fitted]:
        """One fit, except that rolling windows too many to hold come in parts, in input order."""
        require_card(self.resources.backend)
        dataset, formula, roles = self._prepare(spec, formula)
        budget = Budget.of(self.resources, dataset.bytes_per_row(roles), spec, formula)
        layout = self._layout_if_large(dataset, roles, budget)
        if layout is None:
            table, layout = self._read(dataset, roles)
            require_rows(layout)
            warn_of_each(suspected_codes(table, measured(roles)))
            Stage("Fitting", layout.n_rows)
            frame = file_frame(table, layout.describe_row)
            parts: Iterable[Fitted] = [fit_frame(self.resources, spec, formula, frame)]
        else:
            plan = Plan(spec, formula, self.resources, budget, layout.describe_row)
            tables = _suspecting_codes(layout.tables(budget.chunk_rows), measured(roles))
            parts = fit_spilled(plan, tables, layout.n_rows)
        keys = []
        for part in parts:
            keys.append(distinct_keys(part))
            yield part
        warn_of_labels(part.model, keys)

    def _read(self, dataset: Dataset, roles: Roles) -> tuple[pa.Table, Layout]:
        host, stage = self.resources.host, Stage("Reading", dataset.estimated_rows)
        with ThreadPoolExecutor(1) as thread:
            if host.threads > 1 and dataset.estimated_rows > _ROWS_WORTH_A_THREAD:
                with suppress(RuntimeError):  # the main thread has ended
                    thread.submit(_load_kernels, host)
            return dataset.read(roles, host.threads > 1, stage.advance)

    def _layout_if_large(self, dataset: Dataset, roles: Roles, budget: Budget) -> Layout | None:
        if dataset.estimated_rows <= budget.most_rows:
            return None
        stage = Stage("Checking", dataset.estimated_rows)
        surveys = [
            survey_file(file, roles, budget.chunk_rows, stage.advance) for file in dataset.files
        ]
        layout = Layout.of(dataset.files, roles, surveys)
        return layout if layout.n_rows > budget.most_rows else None

    def _row_roles(
        self, fitted: Fitted, with_response: bool, also: Sequence[str], all_columns: bool
    ) -> tuple[Dataset, Roles]:
        needed = [*fitted.model.columns_needed(with_response), *also]
        dataset, roles = self.open(needed), roles_in_rows(fitted, with_response)
        roles = {name: role for name, role in roles.items() if name in needed or name in dataset}
        in_fit = roles_in_fit(fitted.model.spec, fitted.model.coding.formula)
        for name in also:
            is_number = in_fit.get(name, Role.CATEGORY) >= Role.NUMBER
            roles.setdefault(name, in_fit[name] if is_number else Role.CATEGORY)
        dataset.require(roles)
        if all_columns or also or not roles:
            # Looking for integers is slow, and needless in a column that starts with fractions.
            shown = roles | {
                name: Role.EXACT
                for name, role in roles.items()
                if role in (Role.NUMBER, Role.AMOUNT) and not dataset.files[0].shows_fractions(name)
            }
            names = dataset.names(roles) if all_columns or not roles else roles
            roles = {name: shown.get(name, Role.CATEGORY) for name in names}
        return dataset, roles

    def _frames(
        self, fitted: Fitted, dataset: Dataset, roles: Roles, lagging: Lagging | None
    ) -> Iterator[Frame]:
        """The rows in order, in runs whose per-row results fit in memory."""
        model = fitted.model
        n_bytes = dataset.bytes_per_row(roles) + 64 * model.n_responses
        budget = Budget.of(self.resources, n_bytes, model.spec, model.coding.formula)
        layout = self._layout_if_large(dataset, roles, budget)
        if layout is None:
            table, layout = self._read(dataset, roles)
            step = max(_ROWS_IN_CACHE, 4 * len(fitted.keys), len(table) * (lagging is not None))
            runs = (table.slice(start, step) for start in range(0, max(len(table), 1), step))
            yield from _as_frames(runs, layout, lambda start, stop: None)
            return
        n_bytes = dataset.bytes_per_row(lagging.columns if lagging else ())
        for_lags = Budget.of(self.resources, n_bytes, model.spec, model.coding.formula)
        plan = Plan(model.spec, NO_TERMS, self.resources, for_lags, layout.describe_row)
        ahead = labelled(plan, layout.tables(budget.chunk_rows), layout.n_rows)
        with spilled_lags(lagging, plan, ahead, layout.n_rows) as lags:
            yield from _as_frames(layout.tables(budget.chunk_rows), layout, lags)

    def row_tables(
        self,
        fitted: Fitted,
        mapper: RowMapper,
        with_response: bool,
        also: Sequence[str] = (),
        all_columns: bool = False,
    ) -> Iterable[pa.Table]:
        lagging = Lagging.of(fitted.model, with_response, also)
        frames = self._frames(
            fitted, *self._row_roles(fitted, with_response, also, all_columns), lagging
        )
        return (mapper(frame, self.resources) for frame in frames)

    def row_frame(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Any:
        tables = self.row_tables(fitted, mapper, with_response, also)
        return Flavor().frame(pa.concat_tables(tables))


def _as_frames(
    tables: Iterable[pa.Table], layout: Layout, lags: Callable[[int, int], pa.Table | None]
) -> Iterator[Frame]:
    stage = Stage("Working out rows", layout.n_rows)
    for table in tables:
        frame = file_frame(table, partial(layout.describe_row, first=stage.done))
        yield given_lags(frame, lags(stage.done, stage.done + len(table)) if len(table) else None)
        stage.advance(len(table))


def _suspecting_codes(tables: Iterable[pa.Table], names: list[str]) -> Iterator[pa.Table]:
    doubts = []
    for table in tables:
        doubts += suspected_codes(table, names)
        yield table
    warn_of_each(doubts)


def require_rows(layout: Layout) -> None:
    if layout.n_rows == 0:
        raise RegressError(f"The data has no rows: {layout.files[0].label} holds only a header.")
