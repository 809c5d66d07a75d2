"""Where a kernel's scratch lives on a card, and which of its sizes are compiled in."""

from dataclasses import dataclass
from functools import lru_cache

from gpu_regress.kernels.language import Kernel

REGISTERS, SHARED, WORKSPACE = "registers", "shared", "workspace"
WARP = 32
_THREADS = 128
_LARGEST_TEAM = 512  # threads, which leaves each 128 registers
_SHARED_ENTRIES = 48 * 1024 // 8  # what every card offers without being asked
# Much of a kernel's scratch is never live at once, so more entries fit than there are registers.
_UNROLLED_ENTRIES = 400
_UNROLLED_SIZE = 12


@dataclass(frozen=True)
class Variant:
    """One compilation of a kernel."""

    kernel: Kernel
    fixed: tuple[tuple[str, int], ...]  # the sizes that are constants in it
    places: tuple[tuple[str, str], ...]  # of each scratch array
    in_teams: bool  # a block of threads does each item, rather than one thread

    @property
    def most_threads(self) -> int:
        return _LARGEST_TEAM if self.in_teams else _THREADS


@dataclass(frozen=True)
class Layout:
    threads: int  # in a block
    shared_entries: int  # for each block
    workspace_entries: int  # for each item in progress


Sizes = tuple[tuple[str, int], ...]


def _stored_entries(shape: tuple[int, ...], upper: bool, place: str) -> int:
    rows, columns = shape
    if upper:
        return rows * columns - rows * (rows - 1) // 2
    return rows * (columns | 1 if place == SHARED else columns)  # odd, to spread over the banks


def _team_size(kernel: Kernel, shapes: dict[str, tuple[int, ...]]) -> int:
    own = [shape[0] for name, shape in shapes.items() if kernel.parameters[name].scope == "member"]
    return max(own, default=0)


@lru_cache(maxsize=1024)
def choose_variant(kernel: Kernel, sizes: Sizes) -> Variant:
    shapes = kernel.scratch_shapes(dict(sizes), lanes=1)
    if _team_size(kernel, shapes):
        return _for_teams(kernel, sizes, shapes)
    in_memory = {name: kind.shape[0] for name, kind in kernel.parameters.items() if kind.looked_up}
    fixed = tuple((name, size) for name, size in sizes if name not in in_memory.values())
    entries = sum(rows * columns for n, (rows, columns) in shapes.items() if n not in in_memory)
    largest = max((size for name, size in fixed if name != "stored"), default=0)
    if entries <= _UNROLLED_ENTRIES and largest <= _UNROLLED_SIZE:
        places = tuple((name, WORKSPACE if name in in_memory else REGISTERS) for name in shapes)
        return Variant(kernel, fixed, places, False)
    # One compilation serves every larger size.
    cursors = [name for name in shapes if kernel.parameters[name].shape[1] == "LANES"]
    places = tuple((name, REGISTERS if name in cursors else WORKSPACE) for name in shapes)
    return Variant(kernel, (), places, False)


def _for_teams(kernel: Kernel, sizes: Sizes, shapes: dict[str, tuple[int, ...]]) -> Variant:
    """Shared memory goes to the arrays in the order of their parameters, while it lasts."""
    places, free, row_lengths = {}, _SHARED_ENTRIES, set()
    for name, shape in shapes.items():
        kind = kernel.parameters[name]
        needed = _stored_entries(shape, kind.upper, SHARED)
        if kind.scope == "member":
            row_lengths.add(kind.shape[1])
        if kind.scope == "item" or (kind.scope == "member" and shape[0] <= _LARGEST_TEAM):
            places[name] = REGISTERS
        elif needed <= free:
            places[name], free = SHARED, free - needed
        else:
            places[name] = WORKSPACE
    fixed = tuple((name, size) for name, size in sizes if name in row_lengths)
    return Variant(kernel, fixed, tuple(places.items()), True)


@lru_cache(maxsize=1024)
def lay_out(variant: Variant, sizes: Sizes) -> Layout:
    kernel, used = variant.kernel, dict.fromkeys((REGISTERS, SHARED, WORKSPACE), 0)
    shapes = kernel.scratch_shapes(dict(sizes), lanes=1)
    for name, place in variant.places:
        used[place] += _stored_entries(shapes[name], kernel.parameters[name].upper, place)
    # Items that need a workspace are long and few, so small blocks spread them over the card.
    threads = _team_size(kernel, shapes) or (WARP if used[WORKSPACE] else _THREADS)
    threads = min(-(-threads // WARP) * WARP, variant.most_threads)
    return Layout(threads, used[SHARED], used[WORKSPACE])
