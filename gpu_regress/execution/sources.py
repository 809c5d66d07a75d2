"""The one interface through which models reach data, wherever it is."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from gpu_regress.data.frames import Flavor, Frame
from gpu_regress.execution.memory import naming_lack_of_memory
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.scattered import fit_in_memory
from gpu_regress.formula.parse import Formula
from gpu_regress.models.binding import formula_of
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.time_labels import no_order_in_time
from gpu_regress.spec import Spec

if TYPE_CHECKING:
    from gpu_regress.data.files.dataset import Dataset

# Makes the per-row table of any run of rows.
RowMapper = Callable[[Frame, Resources], pa.Table]


@dataclass(frozen=True)
class WindowFlavor(Flavor):
    """Keeps a pandas input's index, for a rolling fit's tables with a row for each input row."""

    index: Any = None


class DistributedWindows(Protocol):
    """A rolling fit that stays on a cluster's workers."""

    @property
    def like(self) -> Fitted:
        """The fit of one row, which shows the model and the types."""

    def gather(self) -> Fitted: ...

    def frame(self, make: Callable[[Fitted], pa.Table], flavor: Flavor, indexed: bool) -> Any:
        """A Dask frame of a table of each part; if `indexed`, with the input's index."""


class Source(Protocol):
    @property
    def resources(self) -> Resources: ...

    def fit(
        self, spec: Spec, formula: Formula | None = None
    ) -> tuple[Fitted | DistributedWindows, Flavor]:
        """`formula` is given to repeat an earlier fit."""

    def has(self, column: str) -> bool: ...

    def is_unchanged(self) -> bool:
        """Whether its rows are known to be as they were when it was opened."""

    def row_tables(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Iterable[pa.Table]:
        """The per-row table in parts, in input order. The mapper `also` reads these columns."""

    def row_frame(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Any:
        """The per-row table, as the kind of frame that went in."""


def check_order(spec: Spec, columns: "Frame | Dataset") -> None:
    if spec.order is not None and spec.order in columns and columns.is_unordered(spec.order):
        raise no_order_in_time(spec.order)


@dataclass(frozen=True)
class MemorySource:
    """A frame or arrays. `open` wraps them anew each time, so nothing stale is kept."""

    open: Callable[[], Frame]
    resources: Resources
    formula: Formula | None = None  # if the model has no text to parse

    def has(self, column: str) -> bool:
        return column in self.open()

    def is_unchanged(self) -> bool:
        return False

    def fit(self, spec: Spec, formula: Formula | None = None) -> tuple[Fitted, Flavor]:
        frame = self.open()
        columns = [name for name in frame.names if name not in frame.index_levels]
        formula = formula or self.formula or formula_of(spec, columns)
        check_order(spec, frame)
        with naming_lack_of_memory():
            fitted = fit_in_memory(self.resources, spec, formula, frame)
        flavor = frame.flavor(spec.key_columns)
        if spec.estimator.per_window and frame.index is not None:
            index = fitted.of_input(frame.index)
            flavor = WindowFlavor(flavor.library, flavor.key_types, flavor.unordered, index)
        return fitted, flavor

    def row_tables(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Iterator[pa.Table]:
        yield mapper(self.open(), self.resources)

    def row_frame(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Any:
        frame, k = self.open(), fitted.model.n_responses
        with naming_lack_of_memory():
            table = mapper(frame, self.resources)
        index = frame.index if frame.index is None or k == 1 else frame.index.repeat(k)
        return frame.flavor([*fitted.model.spec.by, *also]).frame(table, index)
