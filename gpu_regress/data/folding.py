"""Sums over lists of any length, in parallel and in an order that depends only on the list."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu_regress.backends import Array, Backend
from gpu_regress.data.sorting import edges_of
from gpu_regress.data.spans import spans_and_places
from gpu_regress.kernels.folding import fold_pieces

_LONGEST_PIECE = 256


@dataclass(frozen=True)
class Folding:
    """A plan for such sums, made once and applied at will. With no levels it does nothing."""

    backend: Backend
    levels: Sequence[tuple[Array, Array, Array]] = ()  # the lists that `fold_pieces` takes

    @classmethod
    def of(cls, members: Array, edges: Array, targets: Array, backend: Backend) -> "Folding":
        """List k, `members[edges[k]:edges[k + 1]]`, is not empty. Its sum goes to `targets[k]`."""
        xp, levels = backend.xp, []
        while len(targets):
            counts = -(-xp.diff(edges) // _LONGEST_PIECE)
            first = edges_of(counts, backend)
            if int(first[-1]) == len(targets):
                levels.append((members, edges, targets))
                break
            # The pieces of a long list leave their sums in their first rows, for the next level.
            owner, place = spans_and_places(first, backend)
            starts = edges[owner] + place * _LONGEST_PIECE
            is_long = counts > 1
            places = xp.where(is_long[owner], members[starts], targets[owner])
            levels.append((members, xp.concatenate([starts, edges[-1:]]), places))
            members, targets = places[is_long[owner]], targets[is_long]
            edges = edges_of(counts[is_long], backend)
        return cls(backend, levels)

    def apply(self, matrix: Array, n_minima: int = 0) -> None:
        """Fold the rows of a matrix whose width is `padded`, in place, as `fold_pieces` says."""
        for level in self.levels:
            values = matrix.reshape(len(matrix), -1, self.backend.lanes)
            n_items = len(level[2]) * values.shape[1]
            self.backend.launch(fold_pieces, n_items, *level, n_minima, values)


def padded(width: int, backend: Backend) -> int:
    """The least width of whole lanes that holds this one."""
    return -(-width // backend.lanes) * backend.lanes
