"""What a model sees: the terms, responses and weights of some whole groups, on a backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gpu_regress.backends import Array, Backend, items_for
from gpu_regress.data.sorting import group_of_rows, sort_within_groups
from gpu_regress.data.table import Column, ColumnTable
from gpu_regress.data.tiles import Tiles
from gpu_regress.data.variables import Variables
from gpu_regress.kernels.language import Kernel
from gpu_regress.kernels.rows import Rows
from gpu_regress.kernels.summary import summarize_tiles
from gpu_regress.spec import Use

# An option's column, or the part of each row's leverage that comes from absorbed effects.
Side = Use | Literal["leverage", "second cluster", "third cluster"]
CLUSTER_SIDES: tuple[Side, ...] = (Use.CLUSTER, "second cluster", "third cluster")


@dataclass(frozen=True)
class Piece:
    """Some of a batch's rows, at hand on its backend."""

    variables: Variables
    start: int
    stop: int
    backend: Backend
    offsets: Array  # the batch's

    @cached_property
    def group(self) -> Array:
        """Each row's group."""
        own = self.backend.xp.clip(self.offsets, self.start, self.stop)
        return group_of_rows(own, self.backend)


@dataclass(frozen=True)
class Batch:
    """Whole groups: group g has rows `offsets[g]` to `offsets[g + 1]`.

    `read` yields the variables of each span of rows. A group that is too large to hold is read
    `piece_rows` at a time, again for each pass; any other batch is read once.
    """

    backend: Backend
    offsets: Array
    n_rows: int
    read: Callable[[Sequence[tuple[int, int]]], Iterator[Variables]]
    piece_rows: int | None = None
    group_size: int | None = None  # where it is known that all have the same
    _tilings: dict[int, Tiles] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, variables: Variables, offsets: Array, backend: Backend) -> "Batch":
        """Rows that are already on the backend."""
        return cls(backend, offsets, variables.n_rows, lambda _: iter([variables]))

    @property
    def n_groups(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> Array:
        if self.group_size is None:
            return self.offsets[1:] - self.offsets[:-1]
        return self.backend.xp.full(self.n_groups, self.group_size, np.int64)

    @cached_property
    def whole(self) -> Piece:
        if self.piece_rows is not None:
            raise MemoryError("this model needs all the rows of a group at once")
        return Piece(
            next(self.read([(0, self.n_rows)])), 0, self.n_rows, self.backend, self.offsets
        )

    def tiles(self, longest: int) -> Tiles:
        if longest not in self._tilings:
            self._tilings[longest] = Tiles.cut(self.offsets, longest, self.backend, self.group_size)
        return self._tilings[longest]

    def sorted_by(self, name: str) -> "Batch":
        """With each group's rows in the order of one variable."""
        variables = sort_within_groups(self.whole.variables, self.offsets, name, self.backend)
        return Batch.of(variables, self.offsets, self.backend)

    def pieces(self, tiles: Tiles) -> Iterator[tuple[Piece, Array]]:
        """Each piece and the tiles in it."""
        if self.piece_rows is None:
            yield self.whole, tiles.order
            return
        edges = self.backend.to_host(tiles.edges)
        step = max(self.piece_rows // int(np.diff(edges).max()), 1)
        cuts = [(tile, min(tile + step, len(tiles))) for tile in range(0, len(tiles), step)]
        spans = [(int(edges[first]), int(edges[last])) for first, last in cuts]
        for cut, span, variables in zip(cuts, spans, self.read(spans), strict=True):
            yield Piece(variables, *span, self.backend, self.offsets), self.backend.xp.arange(*cut)


class Columns(NamedTuple):
    """A design's values in one piece. `None` stands for ones."""

    terms: Sequence[Column]
    responses: Array | list[Array]  # 1-D, 2-D with a column for each, or a list of 1-D arrays
    weights: Array | None = None
    frequency: Array | None = None
    side: Mapping[Side, Array] = {}  # more columns, of which a kernel can read one

    @property
    def response(self) -> Array:
        """The response of a design that has only one."""
        assert not isinstance(self.responses, list)
        return self.responses

    @property
    def clusters(self) -> list[Array]:
        """The codes of each column of clusters."""
        return [self.side[name] for name in CLUSTER_SIDES if name in self.side]

    def arrays(self) -> list[Array]:
        """Each array once, however many terms share it."""
        terms, responses, weights, frequency, side = self
        listed = responses if isinstance(responses, list) else [responses]
        every = (*(a for term in terms for a in term[:2]), *listed, weights, frequency)
        return list({id(a): a for a in (*every, *side.values()) if a is not None}.values())

    def mapped(self, change: Callable[[Array], Array]) -> "Columns":
        """With each of the arrays changed. Terms that shared one still do."""
        changed = {id(array): change(array) for array in self.arrays()}

        def new(array: Array | None) -> Any:
            return changed.get(id(array))

        terms, responses, weights, frequency, side = self
        return Columns(
            [Column(new(term.values), new(term.codes), term.level) for term in terms],
            list(map(new, responses)) if isinstance(responses, list) else new(responses),
            new(weights),
            new(frequency),
            {name: new(array) for name, array in side.items()},
        )

    def usable(self) -> Array:
        """Which rows are complete and have some weight."""
        usable = self.response == self.response
        for array in {id(a): a for term in self.terms for a in term[:2] if a is not None}.values():
            usable &= array == array
        for weights in (self.weights, self.frequency):
            if weights is not None:
                usable &= weights > 0
        return usable


class Summary(NamedTuple):
    """For each fit, and each term and the response, over the usable rows."""

    minimum: Array
    maximum: Array
    sum: Array  # weighted


@dataclass(frozen=True)
class Design:
    """A fit for each group and response, numbered `group * n_responses + response`."""

    batch: Batch
    build: Callable[[Piece], Columns]
    n_terms: int
    n_responses: int = 1
    constant: int = 0  # how many leading terms add up to a column of ones
    given_tiles: Tiles | None = field(default=None, repr=False)

    @property
    def backend(self) -> Backend:
        return self.batch.backend

    @property
    def n_fits(self) -> int:
        return self.batch.n_groups * self.n_responses

    @property
    def block_rows(self) -> int:
        return self.backend.block_rows(self.n_terms + 1)

    @property
    def longest_tile(self) -> int:
        """Most passes give a tile one thread, however wide the design."""
        return max(self.backend.tile_rows(1), 4 * self.n_terms)

    @cached_property
    def tiles(self) -> Tiles:
        if self.given_tiles is not None:
            return self.given_tiles
        return self.batch.tiles(self.longest_tile)

    def for_factoring(self) -> "Design":
        """In the tiles that suit a factor of this width, which are longer where a team has each."""
        longest = self.backend.tile_rows(self.n_terms + 1)
        if longest == self.backend.tile_rows(1):
            return self
        tiles = self.batch.tiles(longest)
        wanted = None if self.given_tiles is None else self.given_tiles.wanted
        return self.derive(lambda _, columns: columns, given_tiles=tiles.only(wanted))

    @cached_property
    def columns(self) -> Columns:
        """All the rows' values at once."""
        return self.build(self.batch.whole)

    def with_columns(self, columns: Columns, **changes: Any) -> "Design":
        """The same groups and tiles with other values."""
        return replace(self, build=lambda _: columns, **{"given_tiles": self.tiles, **changes})

    def derive(self, change: Callable[[Piece, Columns], Columns], **changes: Any) -> "Design":
        """Like `with_columns`, for a design that may be read in pieces."""

        def build(piece: Piece) -> Columns:
            return change(piece, self.columns_in(piece))

        tiles = changes.pop("given_tiles", None) or self.tiles
        return replace(self, build=build, given_tiles=tiles, **changes)

    def only(self, groups: Array | None) -> "Design":
        """Work on the groups in a mask, or on all for `None`. The others' results are garbage."""
        if groups is None:
            return self
        return self.with_columns(self.columns, given_tiles=self.tiles.only(groups))

    def single_response(self, at: int) -> "Design":
        responses = self.columns.responses
        if isinstance(responses, list):
            responses = responses[at]
        elif responses.ndim == 2:
            responses = responses[:, at]
        return self.with_columns(self.columns._replace(responses=responses), n_responses=1)

    def columns_in(self, piece: Piece) -> Columns:
        return self.columns if self.batch.piece_rows is None else self.build(piece)

    def per_tile(self, width: int, zeroed: bool = False) -> Array:
        """A matrix with a row for each tile and response."""
        allocate = self.backend.xp.zeros if zeroed else self.backend.xp.empty
        return allocate((len(self.tiles) * self.n_responses, width))

    def launch(
        self,
        kernel: Kernel,
        *arguments: Any,
        panels: Array | None = None,
        extra: Side | None = None,
    ) -> None:
        """Run a kernel of `(item, rows, *arguments)` on each tile with each panel of responses.

        It reads as EXTRA the side column that `extra` names, or ones if there is none.
        """
        backend, tiles = self.backend, self.tiles
        if panels is None:
            panels = np.arange(self.n_responses).reshape(-1, 1)
        for piece, order in self.batch.pieces(tiles):
            columns = self.columns_in(piece)
            n_rows = piece.stop - piece.start
            main = [*columns.terms, *_alike(columns.responses, backend)]
            table = ColumnTable(main, n_rows, backend, piece.start)
            if len(table.entries) != self.n_terms + self.n_responses:
                raise TypeError("the design's columns do not match its size")
            others = (columns.weights, columns.frequency, extra and columns.side.get(extra))
            side = ColumnTable(list(map(Column, others)), n_rows, backend, piece.start)
            weighted = columns.weights is not None or columns.frequency is not None
            rows = Rows(
                table.entries,
                side.entries,
                tiles.edges,
                tiles.owner,
                order,
                panels,
                self.n_responses,
                weighted,
            )
            n_items = items_for(len(order) * len(panels), backend)
            backend.launch(kernel, n_items, rows, *arguments, work=n_rows * len(table.entries))

    def merge_totals(self, totals: Array, n_minima: int = 0, n_pairs: int = 0) -> Array:
        """From a row for each tile to one for each fit, as the kernel of this name says."""
        return self.tiles.merge_totals(totals, n_minima, n_pairs)

    def add_up(
        self,
        kernel: Kernel,
        width: int,
        *arguments: Any,
        n_minima: int = 0,
        extra: Side | None = None,
    ) -> Array:
        """Each fit's totals, by a kernel of `(item, rows, terms, height, *arguments, totals)`."""
        totals = self.per_tile(width)
        self.launch(kernel, self.n_terms, self.block_rows, *arguments, totals, extra=extra)
        return self.merge_totals(totals, n_minima)

    def summarize(self) -> Summary:
        columns = self.n_terms + 1
        totals = self.add_up(summarize_tiles, 3 * columns, n_minima=2 * columns)
        totals = totals.reshape(-1, 3, columns)
        return Summary(totals[:, 0], -totals[:, 1], totals[:, 2])


def _alike(responses: Array | list[Array], backend: Backend) -> list[Column]:
    """The responses with one stride and storage, since lanes read different ones together."""
    if not isinstance(responses, list):
        return [Column(responses)]
    if len({(response.dtype, response.strides) for response in responses}) > 1:
        responses = [backend.xp.ascontiguousarray(each, np.float64) for each in responses]
    return [Column(response) for response in responses]
