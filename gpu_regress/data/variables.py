"""The columns that a model reads, in whatever blocks they happen to be stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpu_regress.backends import Array, Backend
from gpu_regress.data.values import Values, is_arrow, to_numbers

_PARALLEL_VALUES = 200_000


@dataclass(frozen=True)
class Variables(Mapping[str, Array]):
    """Named arrays with the same rows. A name stands for a block, or for some of its columns."""

    blocks: Sequence[Values]
    places: Mapping[str, tuple[int, int | slice | None]]

    @classmethod
    def of(cls, columns: Mapping[str, Values], matrix: "Variables | None" = None) -> "Variables":
        """A block for each column, except those that `matrix` already holds side by side."""
        blocks = list(matrix.blocks if matrix else ())
        places = dict(matrix.places if matrix else {})
        for name, values in columns.items():
            if name not in places:
                places[name] = (len(blocks), None)
                blocks.append(values)
        return cls(blocks, places)

    def __getitem__(self, name: str) -> Array:
        block, part = self.places[name]
        return self.blocks[block] if part is None else self.blocks[block][:, part]

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def n_rows(self) -> int:
        return len(self.blocks[0])

    @property
    def width(self) -> int:
        return sum(1 if is_arrow(b) or b.ndim == 1 else b.shape[1] for b in self.blocks)

    @property
    def needs_conversion(self) -> bool:
        """Whether `rows` makes copies."""
        return any(is_arrow(b) or to_numbers(b[:0]).itemsize != b.itemsize for b in self.blocks)

    def with_blocks(self, blocks: Sequence[Array]) -> "Variables":
        return Variables(blocks, self.places)

    def including(self, name: str, values: Values) -> "Variables":
        return Variables([*self.blocks, values], {**self.places, name: (len(self.blocks), None)})

    def rows(self, start: int, stop: int, backend: Backend) -> "Variables":
        """Some rows, as numbers that kernels can read. `backend` lends its threads."""

        def convert(block: Values) -> Array:
            return to_numbers(block[start:stop])

        if (stop - start) * len(self.blocks) >= _PARALLEL_VALUES and any(
            map(is_arrow, self.blocks)
        ):
            return self.with_blocks(backend.map(convert, self.blocks))
        return self.with_blocks([convert(block) for block in self.blocks])
