"""What the readers of all formats share."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa

from gpu_regress.data.files.cells import Cells
from gpu_regress.data.files.footer import several_header_lines
from gpu_regress.data.files.header import Names, Record
from gpu_regress.data.files.listing import Entry, format_of
from gpu_regress.data.files.options import Files
from gpu_regress.errors import RegressError

Column: TypeAlias = pa.ChunkedArray | Cells


@dataclass(frozen=True)
class Request:
    """Which columns to read, and how."""

    names: Sequence[str]
    numeric: Collection[str] = ()  # may be parsed at once if all their text is numbers
    n_rows: int | None = None  # at a time; `None` if the whole file may be held
    threads: bool = True


@dataclass
class Chunk:
    """Some rows of one file, before their types are settled."""

    file: "Reader"
    first_row: int
    n_rows: int
    columns: dict[str, Column] = field(default_factory=dict)


class Reader:
    """One file. Opening it reads its column names and no more."""

    is_typed = False  # whether its format records types
    index_names: Collection[str] = ()  # of the columns that only label the rows
    unordered: Collection[str] = ()  # pandas categories whose order means nothing in time
    header_note = ""  # why a column may not be found, or its first row not be read
    left_out = ""  # a warning, once reading has found that the table ends before the file does
    _own_names: Sequence[str]
    estimated_rows: int

    def __init__(self, entry: Entry, options: Files, hints: Collection[str]) -> None:
        self.path, self.label, self.options = entry.path, entry.label, options
        with self._naming_failures():
            self._open(hints)
        own = Names(self._own_names, self.label)
        self._partition = {n: value for n, value in entry.partition.items() if n not in own}
        self.names = Names([*self._own_names, *self._partition], self.label, self.header_note)

    def _open(self, hints: Collection[str]) -> None:
        """Find `_own_names` and `estimated_rows`."""
        raise NotImplementedError

    def _read(
        self, places: dict[str, int], request: Request, part: range | None
    ) -> Iterator[Chunk]:
        raise NotImplementedError

    def describe(self, row: int) -> str:
        return f"{self.label}, row {row + 1}"

    def parts(self, n_rows: int) -> Sequence[range | None]:
        """Stretches of about this many rows that can be read apart. `None` is the whole file."""
        return [None]

    def first_row(self, part: range | None) -> int:
        return 0

    def _sample(self, place: int) -> Sequence[str] | None:
        """Some of a column's text; `None` if it holds none."""
        return None

    def levels(self, name: str) -> dict[str, Any]:
        """The text of each value of a column of Periods or Intervals, and what sorts it."""
        return {}

    def _look_for_more_header(self, records: Sequence[Record], header_at: int) -> None:
        if lines := several_header_lines(records, header_at, self.options.na):
            self.header_note = (
                "The header seems to take several lines ({} and {}), but the column names must be "
                "on one. Join those lines, or keep one.".format(*lines)
            )

    def shows_fractions(self, name: str) -> bool:
        """Whether a column's first rows of text prove that it does not hold only integers."""
        return False

    def stored_bytes(self, name: str) -> float:
        """About how much memory a value of a column takes."""
        at = self.names.place(name)
        sample = self._sample(at) if at < len(self._own_names) else ["a folder's name"]
        return 8 if sample is None else 8 + sum(map(len, sample)) / max(len(sample), 1)

    def samples(self, request: Request) -> Iterator[Chunk]:
        """Chunks that show all there is to know about the columns' types."""
        return self.chunks(request)

    def chunks(self, request: Request, part: range | None = None) -> Iterator[Chunk]:
        places = {name: self.names.place(name) for name in request.names}
        own = {name: at for name, at in places.items() if at < len(self._own_names)}
        with self._naming_failures():
            for chunk in self._read(own, request, part):
                for name in places.keys() - own.keys():
                    value = self._partition[self.names.all[places[name]]]
                    chunk.columns[name] = Cells.repeating(value, chunk.n_rows)
                yield chunk

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except UnicodeError:
            other = (
                " If it is not text, end its name in .parquet, .arrow, .xlsx, .dta or .sas7bdat."
            )
            raise RegressError(
                f"{self.label} is not {self.options.encoding} text. Name its encoding, as in "
                f"--encoding cp1252 or --encoding utf-16.{'' if format_of(self.path) else other}"
            ) from None
        except (pa.ArrowException, OSError, EOFError) as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> RegressError:
        reason = getattr(error, "strerror", None) or str(error).strip().split("\n")[0]
        return RegressError(f"Cannot read {self.label}: {reason}")
