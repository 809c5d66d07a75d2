"""Where a kernel's scratch lives on a card, and which of its sizes are compiled in."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from gpu_regress.kernels.language import Kernel

REGISTERS, SHARED, WORKSPACE = "registers", "shared", "workspace"
WARP = 32
_THREADS = 128
_LARGEST_TEAM = 512  # threads, which leaves each 128 registers
_SHARED_ENTRIES = 48 * 1024 // 8  # what every card offers without being asked
# Much of a kernel's scratch is never live at once, so more entries fit than there are registers.
_UNROLLED_ENTRIES = 400
_UNROLLED_SIZE = 12
_STAGED_ROWS = 8  # 64 bytes of a column, which is two whole sectors of a cache line
_ENTRIES_IN_REGISTERS = 88  # of the block and what may leave for shared memory


class SharedStage(NamedTuple):
    """The shared memory through which a warp reads its tiles: `Stage` in staging.cuh."""

    rows: int
    columns: int
    weights: int  # how many columns of them

    @property
    def entries(self) -> int:
        columns = self.columns + self.weights
        slots = -(-self.rows * columns // WARP) * WARP
        return 2 * WARP + 3 * slots + 7 * columns + 2 + WARP * (self.rows * (columns | 1) | 1)


@dataclass(frozen=True)
class Variant:
    """One compilation of a kernel."""

    kernel: Kernel
    fixed: tuple[tuple[str, int], ...]  # the sizes that are constants in it
    places: tuple[tuple[str, str], ...]  # of each scratch array
    in_teams: bool  # a block of threads does each item, rather than one thread
    stage: SharedStage | None = None

    @property
    def most_threads(self) -> int:
        return _LARGEST_TEAM if self.in_teams else WARP if self.stage else _THREADS


@dataclass(frozen=True)
class LaunchShape:
    threads: int  # in a block
    shared_entries: int  # for each block
    workspace_entries: int  # for each item in progress


Sizes = tuple[tuple[str, int], ...]
Shapes = dict[str, tuple[int, ...]]


def _stored_entries(shape: tuple[int, ...], upper: bool, place: str) -> int:
    rows, columns = shape
    if upper:
        return rows * columns - rows * (rows - 1) // 2 + (columns if rows > columns else 0)
    return rows * (columns | 1 if place == SHARED else columns)  # odd, to spread over the banks


def _in_scope(scope: str, kernel: Kernel, shapes: Shapes) -> list[tuple[int, ...]]:
    kinds = ((kernel.parameters[name], shape) for name, shape in shapes.items())
    return [shape for kind, shape in kinds if kind.scope == scope and not kind.looked_up]


def _team_size(kernel: Kernel, shapes: Shapes) -> int:
    """A member for each row of its own scratch, or else for each column of the largest square."""
    own = [rows for rows, _ in _in_scope("member", kernel, shapes)]
    return max(own or map(min, _in_scope("team", kernel, shapes)))


@lru_cache(maxsize=1024)
def choose_variant(kernel: Kernel, sizes: Sizes, staged_weights: int | None = None) -> Variant:
    """`staged_weights` is how many columns of weights a warp could read in step, if it could."""
    shapes = kernel.scratch_shapes(dict(sizes), lanes=1)
    if _in_scope("member", kernel, shapes):
        return _for_teams(kernel, sizes, shapes)
    in_memory = {name: kind.shape[0] for name, kind in kernel.parameters.items() if kind.looked_up}
    fixed = tuple((name, size) for name, size in sizes if name not in in_memory.values())
    entries = {
        name: _stored_entries(shape, kernel.parameters[name].upper, REGISTERS)
        for name, shape in shapes.items()
        if name not in in_memory
    }
    largest = max((size for name, size in fixed if name not in ("stored", "height")), default=0)
    if sum(entries.values()) <= _UNROLLED_ENTRIES and largest <= _UNROLLED_SIZE:
        if staged_weights is not None and not in_memory:
            return _staged(kernel, sizes, entries, staged_weights)
        places = tuple((name, WORKSPACE if name in in_memory else REGISTERS) for name in shapes)
        return Variant(kernel, fixed, places, False)
    if largest > _UNROLLED_SIZE and _in_scope("team", kernel, shapes):
        return _for_teams(kernel, sizes, shapes)
    # One compilation serves every larger size.
    cursors = [name for name in shapes if kernel.parameters[name].shape[1] == "LANES"]
    places = tuple((name, REGISTERS if name in cursors else WORKSPACE) for name in shapes)
    return Variant(kernel, (), places, False)


def _staged(kernel: Kernel, sizes: Sizes, entries: dict[str, int], weights: int) -> Variant:
    """Seldom used scratch moves to shared memory, the largest first, until the rest fits."""
    height, columns = dict(sizes)["height"], dict(sizes)["terms"] + 1
    movable = [name for name in entries if kernel.parameters[name].seldom_used]
    held = height * (columns + weights) + sum(entries[name] for name in movable)
    stage, places = SharedStage(height, columns, weights), dict.fromkeys(entries, REGISTERS)
    free = _SHARED_ENTRIES
    for name in sorted(movable, key=entries.__getitem__, reverse=True):
        if held > _ENTRIES_IN_REGISTERS and WARP * entries[name] + stage.entries <= free:
            places[name], free, held = SHARED, free - WARP * entries[name], held - entries[name]
    taller = stage._replace(rows=max(_STAGED_ROWS // height, 1) * height)
    return Variant(
        kernel, sizes, tuple(places.items()), False, taller if taller.entries <= free else stage
    )


def _for_teams(kernel: Kernel, sizes: Sizes, shapes: Shapes) -> Variant:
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
def lay_out(variant: Variant, sizes: Sizes) -> LaunchShape:
    kernel, used = variant.kernel, dict.fromkeys((REGISTERS, SHARED, WORKSPACE), 0)
    shapes = kernel.scratch_shapes(dict(sizes), lanes=1)
    if variant.stage:
        moved = (name for name, place in variant.places if place == SHARED)
        own = sum(_stored_entries(shapes[n], kernel.parameters[n].upper, REGISTERS) for n in moved)
        return LaunchShape(WARP, variant.stage.entries + WARP * own, 0)
    for name, place in variant.places:
        used[place] += _stored_entries(shapes[name], kernel.parameters[name].upper, place)
    # Items that need a workspace are long and few, so small blocks spread them over the card.
    threads = WARP if used[WORKSPACE] else _THREADS
    if variant.in_teams:
        threads = _team_size(kernel, shapes)
    threads = min(-(-threads // WARP) * WARP, variant.most_threads)
    return LaunchShape(threads, used[SHARED], used[WORKSPACE])
