"""Files that the workers of a cluster read for themselves."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain

import pyarrow as pa

from gpu_regress.data.files.cells import Target
from gpu_regress.data.files.dataset import Dataset, Layout, Roles, convert, survey_file
from gpu_regress.data.files.missing import suspected_codes
from gpu_regress.data.files.reader import Reader, Request
from gpu_regress.errors import RegressError, missing_extra
from gpu_regress.execution.column_uses import measured
from gpu_regress.execution.files import FileSource, Result, file_frame, require_rows
from gpu_regress.execution.label_warnings import distinct_keys, warn_of_each, warn_of_labels
from gpu_regress.execution.lagging import Lagging, given_lags
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import RowMapper
from gpu_regress.formula.parse import Formula
from gpu_regress.models.fitted import Fitted
from gpu_regress.spec import Spec

try:
    import dask
    from dask.delayed import Delayed
    from distributed import Client

    from gpu_regress.execution.cluster.fitting import ClusterWindows, fit_pieces
    from gpu_regress.execution.cluster.lagging import lags_of_pieces
    from gpu_regress.execution.cluster.tasks import OneAtATime, for_each, kept, task_resources
except ImportError:
    raise missing_extra("--scheduler", "dask") from None

_PIECE_BYTES = 2**26
_CONNECT_SECONDS = 10


@contextmanager
def connected(source: FileSource, address: str) -> Iterator[FileSource]:
    if pipes := source.listing.pipes:
        raise RegressError(
            f"Workers cannot read {pipes[0]}, a pipe. With --scheduler, name a file."
        )
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise RegressError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client, warnings.catch_warnings():
        # The fitted model travels in the graph, so that a worker's death cannot lose it.
        warnings.filterwarnings("ignore", "Sending large graph")
        yield ClusterFiles(source.files, source.resources, source.listing)


class ClusterFiles(FileSource):
    """Every worker must see the files under the same paths as the client does."""

    def near_rows(self, work: Callable[[], Result]) -> Result:
        return for_each(lambda _: work(), [None])[0].compute()

    def _pieces(self, dataset: Dataset, roles: Roles) -> tuple[list[Delayed], list[int], Layout]:
        """The tables, and the row at which each starts."""
        n_rows, files = max(_PIECE_BYTES // dataset.bytes_per_row(roles), 1), dataset.files
        # A typed file's survey is its schema, which the client has read already.
        surveys = [
            survey_file(file, roles, n_rows)
            if file.is_typed
            else _survey_later(file, roles, n_rows)
            for file in files
        ]
        found = iter(dask.compute(*(each for each in surveys if isinstance(each, Delayed))))
        layout = Layout.of(
            files, roles, [next(found) if isinstance(s, Delayed) else s for s in surveys]
        )
        request = Request(list(roles), layout.numeric, threads=False)
        pieces, starts = [], []
        for file, start in zip(files, layout.starts, strict=False):
            parts = file.parts(n_rows) or [None]
            pieces += for_each(partial(_read_piece, file, request, layout.targets), parts)
            starts += [start + file.first_row(part) for part in parts]
        return pieces, starts, layout

    def fit_parts(self, spec: Spec, formula: Formula | None = None) -> Iterable[Fitted]:
        dataset, formula, roles = self._prepare(spec, formula)
        pieces, _, layout = self._pieces(dataset, roles)
        require_rows(layout)
        pieces = kept(pieces)
        suspect = partial(suspected_codes, names=measured(roles))
        warn_of_each(chain.from_iterable(dask.compute(*for_each(suspect, pieces))))
        fitted = fit_pieces(spec, formula, pieces, self.resources, layout.describe_row)
        if isinstance(fitted, ClusterWindows):
            warn_of_labels(fitted.like.model, dask.compute(*for_each(distinct_keys, fitted.parts)))
            return OneAtATime(fitted.parts)
        warn_of_labels(fitted.model, [distinct_keys(fitted)])
        return [fitted]

    def row_tables(
        self,
        fitted: Fitted,
        mapper: RowMapper,
        with_response: bool,
        also: Sequence[str] = (),
        all_columns: bool = False,
    ) -> Iterable[pa.Table]:
        pieces, starts, layout = self._pieces(
            *self._row_roles(fitted, with_response, also, all_columns)
        )
        make = partial(_row_table, mapper, task_resources(self.resources)[0], layout)
        lagging = Lagging.of(fitted.model, with_response, also)
        lags = lags_of_pieces(lagging, pieces, self.resources, layout.describe_row)
        return OneAtATime(kept(for_each(make, pieces, starts, lags)))


def _survey_later(file: Reader, roles: Roles, n_rows: int) -> Delayed:
    return for_each(partial(survey_file, file, roles), [n_rows])[0]


def _read_piece(
    file: Reader, request: Request, targets: Mapping[str, Target], part: range | None
) -> pa.Table:
    tables = [convert(chunk, targets) for chunk in file.chunks(request, part)]
    schema = pa.schema({name: target.type for name, target in targets.items()})
    return pa.concat_tables(tables or [schema.empty_table()])


def _row_table(
    mapper: RowMapper,
    resources: Resources,
    layout: Layout,
    table: pa.Table,
    start: int,
    lags: pa.Table | None,
) -> pa.Table:
    frame = file_frame(table, partial(layout.describe_row, first=start))
    return mapper(given_lags(frame, lags), resources)
