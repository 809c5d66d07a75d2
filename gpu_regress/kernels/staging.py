"""What the threads of a GPU warp do together in a kernel that is declared `in_step`.

Each thread has a tile of its own, so its loads would be far from its neighbours'. Instead the warp
copies the next rows of all its tiles to shared memory, neighbouring threads taking neighbouring
addresses, while it works on the rows before. backends/cuda/staging.cuh has these primitives. Only
the functions marked `when_staged` call them, and never on the CPU.
"""

from typing import Annotated, Any

from gpu_regress.kernels.language import FloatMatrix, IntMatrix, LaneMatrix, Lanes, Type, primitive

Bool = Annotated[Any, Type("bool")]


@primitive
def open_stage(
    table: IntMatrix, side: IntMatrix, first_row: int, n_rows: int
) -> Annotated[Any, Type("int64")]:
    """Tell the warp of this thread's tile. Returns the length of the warp's longest."""


@primitive
def take_staged(done: int, block: LaneMatrix, weight: LaneMatrix) -> None:
    """Fill a block and, in a weighted fit, its weights."""


@primitive
def stage_result(matrix: FloatMatrix, index: IntMatrix, which: int, at: int, values: Lanes) -> None:
    """Keep an entry in shared memory, if there is room, and else write it."""


@primitive
def write_staged(matrix: FloatMatrix, index: IntMatrix, which: int) -> None:
    """Write the entries that were kept, with neighbouring threads at neighbouring addresses."""


@primitive
def any_in_warp(condition: bool) -> Bool:
    """Whether the condition holds in any of the warp's threads."""


# The rest do with integers what would keep the float64 unit busy, which is slow on most cards.


@primitive
def zero_where_missing(block: LaneMatrix, weight: LaneMatrix, which: int) -> None:
    """Set `weight[which]` to 0 in the rows of the block that have a NaN."""


@primitive
def negate_exponent(power: Lanes) -> Lanes:
    """The reciprocal of a power of two."""


@primitive
def larger_exponent(largest: Lanes, value: Lanes) -> Lanes:
    """`max(largest, abs(value))` to six digits."""
