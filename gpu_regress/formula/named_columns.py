"""The responses that an option lists, of which there may be many thousands."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpu_regress.formula.expression import Factor


@dataclass(frozen=True)
class NamedColumns(Sequence[Factor]):
    """Makes their factors only when it must: that takes longer than fitting short columns."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return NamedColumns(self.names[at])
        return Factor.of_column(self.names[at])

    def __iter__(self) -> Iterator[Factor]:
        return iter(self._factors)

    @cached_property
    def _factors(self) -> tuple[Factor, ...]:
        return tuple(map(Factor.of_column, self.names))
