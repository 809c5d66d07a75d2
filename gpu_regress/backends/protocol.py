"""What a backend provides."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from gpu_regress.kernels.language import Kernel

Array: TypeAlias = np.ndarray  # or a CuPy array, which has the same interface
DeviceArray: TypeAlias = Any  # for CuPy's own methods; CuPy is optional, and has no type hints
Result = TypeVar("Result")


class Backend(Protocol):
    """An array namespace, a way to run kernels, and the sizes that suit the hardware."""

    @property
    def xp(self) -> Any:
        """NumPy or CuPy."""

    @property
    def name(self) -> str:
        """`cpu`, or `gpu:` and the card's number."""

    @property
    def threads(self) -> int:
        """How many CPU threads may work for this backend."""

    @property
    def lanes(self) -> int:
        """How many problems one item of a kernel holds."""

    @property
    def sort_window(self) -> int:
        """How many neighbouring tiles may change places to bring equal lengths together."""

    @property
    def sorts_quickly(self) -> bool:
        """Whether `xp.argsort` beats a counting sort with one histogram for each thread."""

    def block_rows(self, columns: int) -> int:
        """How many rows of this width a kernel should absorb at a time: an even number."""

    def factor_rows(self, columns: int) -> int:
        """`block_rows` for factoring one response, where each block costs roots and divisions."""

    def tile_rows(self, columns: int) -> int:
        """The longest tile. Short tiles balance the load and bound the rounding error."""

    def team_rows(self, columns: int) -> int:
        """Like `block_rows` where a team of threads should share a tile of this width, else 0."""

    def panel_width(self, terms: int, responses: int) -> int:
        """The most responses that should share one pass over a design."""

    def batch_bytes(self, bytes_per_row: int) -> int:
        """How much working memory one batch should take."""

    def active(self) -> AbstractContextManager[Any]:
        """The context in which `xp` allocates on this backend."""

    def to_device(self, array: Array) -> Array:
        """The array on this backend, not copied if it is there already."""

    def to_host(self, array: Array) -> Array:
        """One of this backend's arrays as a NumPy array."""

    def upload(self, batches: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        """`to_device` for a series of batches, each moved while the one before is in use."""

    def address(self, array: Array) -> int:
        """Where the array's first element is."""

    def map(self, function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        """Run host code that releases the interpreter lock on this backend's CPU threads."""

    def launch(self, kernel: Kernel, n_items: int, *arguments: Any, work: int = 0) -> None:
        """Run `kernel` for each item. `work` counts the values that it reads by address."""


def items_for(problems: int, backend: Backend) -> int:
    """How many items hold this many problems, one in each lane."""
    return -(-problems // backend.lanes)


def passes_per_wait(backend: Backend) -> int:
    """How many passes a loop queues before it asks if it is done, for which a card must drain."""
    return 4 if backend.lanes == 1 else 1
