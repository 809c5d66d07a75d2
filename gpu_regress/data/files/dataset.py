"""The files of a job, read as one table."""

import warnings
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.files.cells import TEXT, BadCellError, Cells, Target
from gpu_regress.data.files.columnar import ArrowReader, ParquetReader
from gpu_regress.data.files.delimited import DelimitedReader
from gpu_regress.data.files.excel import ExcelReader
from gpu_regress.data.files.listing import Entry, Listing, format_of
from gpu_regress.data.files.missing import without_codes
from gpu_regress.data.files.options import Files
from gpu_regress.data.files.reader import Chunk, Reader, Request
from gpu_regress.data.files.statistical import SasReader, StataReader
from gpu_regress.data.files.types import Evidence, Role, digits_may_be_dates, settle
from gpu_regress.errors import RegressError

Roles = Mapping[str, Role]
Advance = Callable[[int], object]  # hears how many more rows were read
_READERS = {
    "parquet": ParquetReader,
    "arrow": ArrowReader,
    "xlsx": ExcelReader,
    "stata": StataReader,
    "sas": SasReader,
}
_PARSED_AT_ONCE = (Role.TERM, Role.NUMBER, Role.AMOUNT)


def open_file(entry: Entry, options: Files, hints: Collection[str]) -> Reader:
    return _READERS.get(format_of(entry.path) or "", DelimitedReader)(entry, options, hints)


@dataclass
class Survey:
    """What one file shows about some columns."""

    n_rows: int = 0
    columns: dict[str, Evidence] = field(default_factory=lambda: defaultdict(Evidence))
    left_out: str = ""

    @classmethod
    def of(cls, chunks: Iterable[Chunk], roles: Roles) -> "Survey":
        survey = cls()
        for chunk in chunks:
            survey.n_rows += chunk.n_rows
            survey.left_out = chunk.file.left_out
            for name, role in roles.items():
                survey.columns[name].add(_evidence(chunk, name, role))
        return survey


def _evidence(chunk: Chunk, name: str, role: Role) -> Evidence:
    column, file = chunk.columns[name], chunk.file
    if isinstance(column, Cells):
        return Evidence.of(column, role, file.options)
    if file.is_typed:
        return Evidence(stored={column.type: file.label}, levels=file.levels(name))
    n_parsed = len(column) - column.null_count
    return Evidence(Counter(parsed=1, present=n_parsed, number=n_parsed))


def survey_file(file: Reader, roles: Roles, n_rows: int, advance: Advance = id) -> Survey:
    """Without holding more than `n_rows` of it."""
    request = Request(list(roles), _numeric(roles, file.options), n_rows)
    return Survey.of(_counted(file.samples(request), advance), roles)


def _numeric(roles: Roles, options: Files) -> set[str]:
    return {
        name
        for name, role in roles.items()
        if role in _PARSED_AT_ONCE and not digits_may_be_dates(role, options)
    }


@dataclass(frozen=True)
class Layout:
    """The settled types of some columns, and where each file's rows start."""

    files: Sequence[Reader]
    targets: Mapping[str, Target]
    numeric: Collection[str]
    starts: Sequence[int]

    @classmethod
    def of(cls, files: Sequence[Reader], roles: Roles, surveys: Sequence[Survey]) -> "Layout":
        targets, options = {}, files[0].options
        for survey in surveys:
            if survey.left_out:
                warnings.warn(survey.left_out, stacklevel=1)
        for name, role in roles.items():
            evidence = Evidence()
            for survey in surveys:
                evidence.add(survey.columns[name])
            targets[name] = settle(name, role, evidence, options)
        numeric = {name for name in _numeric(roles, options) if targets[name].type == pa.float64()}
        return cls(files, targets, numeric, [0, *accumulate(s.n_rows for s in surveys)])

    @property
    def n_rows(self) -> int:
        return self.starts[-1]

    def describe_row(self, row: int, first: int = 0) -> str:
        at = bisect_right(self.starts, first + row) - 1
        return self.files[at].describe(first + row - self.starts[at])

    def tables(self, n_rows: int) -> Iterator[pa.Table]:
        """All the rows, at most about `n_rows` at a time."""
        request = Request(list(self.targets), self.numeric, n_rows)
        for file in self.files:
            yield from (convert(chunk, self.targets) for chunk in file.chunks(request))


def convert(chunk: Chunk, targets: Mapping[str, Target]) -> pa.Table:
    return pa.table({name: _convert(chunk, name, target) for name, target in targets.items()})


def _convert(chunk: Chunk, name: str, target: Target) -> pa.ChunkedArray:
    column = chunk.columns[name]
    try:
        if isinstance(column, Cells):
            column = column.without(target.missing).convert(target)
        elif target.levels is not None:
            places = pc.index_in(column.cast(TEXT), target.levels).combine_chunks()
            column = pa.chunked_array(
                [pa.DictionaryArray.from_arrays(places, target.levels, ordered=True)]
            )
        return without_codes(column, target.missing).cast(target.type)
    except BadCellError as error:
        where = chunk.file.describe(chunk.first_row + error.row)
        note = chunk.file.header_note if chunk.first_row + error.row == 0 else ""
        raise RegressError(f"{where}, column {name!r}: {error} {note}".rstrip()) from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise RegressError(
            f"{chunk.file.label}, column {name!r}: other files hold {target.type}, and this one "
            f"cannot be converted without loss. ({error})"
        ) from None


class Dataset:
    """Opened files. `hints` are names that their headers are likely to have."""

    def __init__(self, listing: Listing, options: Files, hints: Collection[str]) -> None:
        self.files = [open_file(entry, options, hints) for entry in listing.entries]
        self._options = options
        self._row_labels = {name for file in self.files for name in file.index_names}
        self._uses: Sequence[Roles] = ()
        self._kept: tuple[Request, list[list[Chunk]]] | None = None

    def keep_rows_for(self, uses: Sequence[Roles]) -> None:
        """The next reading takes the columns of all these models, and serves the later ones."""
        self._uses = uses

    def __contains__(self, name: str) -> bool:
        return any(name in file.names for file in self.files)

    def names(self, hints: Collection[str]) -> list[str]:
        """The named columns of any file, but for row labels that only some files have."""
        first, *others = self.files
        names = first.names.spelled_as(hints)
        for file in others:
            names += [name for name in file.names.all if name not in first.names]
        return [
            name
            for name in dict.fromkeys(filter(None, names))
            if name not in self._row_labels or all(name in file.names for file in self.files)
        ]

    def variables(self, hints: Collection[str]) -> list[str]:
        """The columns that a formula's dot may stand for."""
        return [name for name in self.names(hints) if name not in self._row_labels]

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            for file in self.files:
                file.names.place(name)

    def is_unordered(self, name: str) -> bool:
        files = (file for file in self.files if file.unordered)
        return any(file.names.all[file.names.place(name)] in file.unordered for file in files)

    @property
    def estimated_rows(self) -> int:
        return sum(file.estimated_rows for file in self.files)

    def bytes_per_row(self, names: Iterable[str]) -> int:
        return int(sum(map(self.files[0].stored_bytes, names)))

    def read(self, roles: Roles, threads: bool, advance: Advance) -> tuple[pa.Table, Layout]:
        """All the rows at once."""
        request = Request(list(roles), _numeric(roles, self._options), threads=threads)
        while True:
            by_file = self._chunks(request, advance)
            layout = Layout.of(self.files, roles, [Survey.of(each, roles) for each in by_file])
            chunks = [chunk for each in by_file for chunk in each]
            # Some rows of a column of other things may have passed for numbers.
            if not any(
                isinstance(chunk.columns[name], pa.ChunkedArray) and not chunk.file.is_typed
                for name in {*request.numeric} - {*layout.numeric}
                for chunk in chunks
            ):
                break
            request = replace(request, numeric=layout.numeric)
        tables = [convert(chunk, layout.targets) for chunk in chunks]
        schema = pa.schema({name: target.type for name, target in layout.targets.items()})
        return pa.concat_tables(tables or [schema.empty_table()]), layout

    def _chunks(self, request: Request, advance: Advance) -> list[list[Chunk]]:
        if self._uses and self._kept is None:
            wider = self._widen(request)
            try:
                self._kept = wider, [_read(file, wider, advance) for file in self.files]
            except RegressError:
                if len(wider.names) == len(request.names):  # else the fault may be another model's
                    raise
        if self._kept is not None:
            kept, chunks = self._kept
            as_text = {*request.names} - {*request.numeric}
            if {*request.names} <= {*kept.names} and as_text.isdisjoint(kept.numeric):
                return chunks
        return [_read(file, request, advance) for file in self.files]

    def _widen(self, request: Request) -> Request:
        names, as_text = dict.fromkeys(request.names), set(request.names) - set(request.numeric)
        for roles in self._uses:
            names |= dict.fromkeys(roles)
            as_text |= roles.keys() - _numeric(roles, self._options)
        return Request(list(names), names.keys() - as_text, threads=request.threads)


def _read(file: Reader, request: Request, advance: Advance) -> list[Chunk]:
    chunks = list(_counted(file.chunks(request), advance))
    return chunks or list(file.samples(request))  # a file with no rows may still have types


def _counted(chunks: Iterable[Chunk], advance: Advance) -> Iterator[Chunk]:
    for chunk in chunks:
        advance(chunk.n_rows)
        yield chunk
