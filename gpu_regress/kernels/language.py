"""The vocabulary of kernels: parameter types, primitives and the `@kernel` decorator.

A kernel does one work item. It is never run as Python: the CPU backend compiles it with Numba and
the CUDA backend translates it to C++. docs/architecture.md lists the subset that both accept.

An item holds `LANES` independent problems. On the CPU a `Lanes` value is a SIMD register with one
problem in each lane; on the GPU `LANES` is 1 and it is a plain double. Lanes never mix, so a
problem's result does not depend on its neighbours.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints


@dataclass(frozen=True)
class Type:
    """What a backend needs to know about a parameter or a value."""

    dtype: str = ""
    ndim: int = 0
    lanes: bool = False
    fixed: bool = False  # a compile-time constant on the GPU
    shape: tuple[str | int, ...] = ()  # of a scratch array
    scope: str = "item"  # of a scratch array
    upper: bool = False  # of a scratch array
    looked_up: bool = False  # of a scratch array
    seldom_used: bool = False  # of a scratch array
    from_host: bool = False  # of a small array that the kernel only reads
    record: type | None = None  # a NamedTuple class, whose members are `fields`
    fields: tuple[tuple[str, "Type"], ...] = ()


class Scratch:
    """Marks a trailing parameter as working memory, undefined at the start of each item.

    Each extent is a number or a sum of numbers, `LANES` and `Size` parameters: `"terms + 1"`.
    In a kernel with `team` loops, the members share scratch of the scope "team", and each uses
    only its own row of scratch of the scope "member". `upper` promises that no entry below the
    diagonal is used, except in a row past the last column. `looked_up` says that rows are chosen
    at run time, so that a GPU keeps the array in memory even when the others are in registers.
    `seldom_used` entries are touched once a block, so shared memory serves if registers run short.
    """

    def __init__(
        self,
        *shape: str | int,
        scope: str = "item",
        upper: bool = False,
        looked_up: bool = False,
        seldom_used: bool = False,
    ) -> None:
        self.shape, self.scope, self.upper = shape, scope, upper
        self.looked_up, self.seldom_used = looked_up, seldom_used


Size = Annotated[int, Type("int64", fixed=True)]
Lanes = Annotated[Any, Type("float64", lanes=True)]
Mask = Annotated[Any, Type("bool", lanes=True)]
Floats = Annotated[Any, Type("float64", 1)]
FloatMatrix = Annotated[Any, Type("float64", 2)]
Ints = Annotated[Any, Type("int64", 1)]
IntMatrix = Annotated[Any, Type("int64", 2)]
# Callers may pass these as NumPy arrays on any backend. A launch sends all of its own in one copy.
IntTable = Annotated[Any, Type("int64", 2, from_host=True)]
FloatTable = Annotated[Any, Type("float64", 2, from_host=True)]
# `matrix[i, j]` is a `Lanes` value and `matrix[i, j, lane]` a float. Callers pass a
# 3-D array whose last extent is `LANES`.
LaneMatrix = Annotated[Any, Type("float64", 2, lanes=True)]

LANES = 1  # each backend substitutes its own
NAN = float("nan")
INFINITY = float("inf")

_SCALARS = {int: Type("int64"), float: Type("float64"), bool: Type("bool")}


def type_of(annotation: Any) -> Type:
    """Read the `Type` out of a parameter's annotation."""
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if get_origin(annotation) is Annotated:
        _, declared, *scratch = get_args(annotation)
        if scratch:
            return replace(declared, **vars(scratch[0]))
        return declared
    if hasattr(annotation, "_fields"):
        hints = get_type_hints(annotation, include_extras=True)
        fields = tuple((name, type_of(hint)) for name, hint in hints.items())
        return Type(record=annotation, fields=fields)
    raise TypeError(f"{annotation!r} is not a kernel type")


def extent(total: str | int, sizes: dict[str, int]) -> int:
    """The value of one of a `Scratch`'s extents. Raises `KeyError` if it needs another size."""
    return sum(int(part) if part.isdigit() else sizes[part] for part in str(total).split(" + "))


ExampleMaker = Callable[[Any], dict[str, Any]]  # from an `examples.Problem`
SizeRule = Callable[[int], int]  # from the number of terms


@dataclass(frozen=True, eq=False)
class Kernel:
    """A function of `(item, *arguments, *scratch)`, run by `Backend.launch`."""

    function: Callable[..., None]
    example: ExampleMaker | None = None
    example_sizes: Mapping[str, int | SizeRule] = field(default_factory=dict)
    in_step: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def parameters(self) -> dict[str, Type]:
        """Every parameter after the item number."""
        declared = list(inspect.signature(self.function).parameters.values())[1:]
        return {parameter.name: type_of(parameter.annotation) for parameter in declared}

    @cached_property
    def _passed(self) -> list[tuple[str, Type]]:
        return [(name, kind) for name, kind in self.parameters.items() if not kind.shape]

    def flatten(self, arguments: Sequence[Any]) -> Iterator[tuple[Type, Any]]:
        """Yield each scalar and array, checked: compiled code trusts them blindly."""
        return self._flatten(self._passed, arguments)

    def _flatten(
        self, declared: Sequence[tuple[str, Type]], values: Sequence[Any]
    ) -> Iterator[tuple[Type, Any]]:
        for (name, kind), value in zip(declared, values, strict=True):
            if kind.record:
                yield from self._flatten(kind.fields, value)
                continue
            if kind.ndim and not (
                value.dtype == kind.dtype
                and value.ndim == kind.ndim + kind.lanes
                and value.flags.c_contiguous
            ):
                raise TypeError(
                    f"{self.name}: {name} must be a contiguous {kind.ndim}-D {kind.dtype} array"
                )
            yield kind, value

    def sizes(self, arguments: Sequence[Any]) -> dict[str, int]:
        """The values of the `Size` parameters."""
        pairs = zip(self._passed, arguments, strict=True)
        return {name: int(value) for (name, kind), value in pairs if kind.fixed}

    def scratch_shapes(self, sizes: dict[str, int], lanes: int) -> dict[str, tuple[int, ...]]:
        """The shape of each scratch parameter, not counting a `LaneMatrix`'s lanes."""
        return _scratch_shapes(self, (*sizes.items(), ("LANES", lanes)))


@lru_cache(maxsize=1024)
def _scratch_shapes(
    kernel: Kernel, sizes: tuple[tuple[str, int], ...]
) -> dict[str, tuple[int, ...]]:
    return {
        name: tuple(extent(total, dict(sizes)) for total in kind.shape)
        for name, kind in kernel.parameters.items()
        if kind.shape
    }


def kernel(function: Callable[..., None]) -> Kernel:
    """Declare a kernel. The plain functions that it calls are compiled with it."""
    return Kernel(function)


def checked_on(example: ExampleMaker, **sizes: int | SizeRule) -> Callable[[Kernel], Kernel]:
    """Give a kernel its example, and values for any `Size` parameters that only it has."""
    return lambda declared: replace(declared, example=example, example_sizes=sizes)


def in_step(declared: Kernel) -> Kernel:
    """Promise what lets a GPU's warp read its tiles together, as staging.py describes.

    After `open_tiles`, the kernel calls `read_block` for all the columns, on each block in turn
    from the first. Whether it goes on depends only on what `open_tiles` and `any_in_step` return.
    """
    return replace(declared, in_step=True)


_Function = TypeVar("_Function", bound=Callable[..., Any])


def when_staged(replacement: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Name the function that takes this one's place where a warp reads its tiles together."""

    def mark(function: _Function) -> _Function:
        function.when_staged = replacement  # type: ignore[attr-defined]
        return function

    return mark


def when_in_teams(replacement: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Name the function that takes this one's place where a team of threads shares an item."""

    def mark(function: _Function) -> _Function:
        function.when_in_teams = replacement  # type: ignore[attr-defined]
        return function

    return mark


def inlined(function: _Function) -> _Function:
    """Copy a long function into each caller, which then pays only for the results that it uses."""
    function.inlined = True  # type: ignore[attr-defined]
    return function


def primitive(declaration: _Function) -> _Function:
    """Declare an operation that each backend supplies under the same name."""
    declaration.primitive = True  # type: ignore[attr-defined]
    return declaration


# These take floats or `Lanes`, as do the operators, `abs`, `min` and `max`.


@primitive
def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """`a * b + c`, rounded once. Nothing else is ever fused or reordered."""


@primitive
def sqrt(x: Lanes) -> Lanes:
    """The square root."""


@primitive
def log(x: Lanes) -> Lanes:
    """The natural logarithm."""


@primitive
def exp(x: Lanes) -> Lanes:
    """The exponential."""


@primitive
def log1p(x: Lanes) -> Lanes:
    """`log(1 + x)`, accurate near 0."""


@primitive
def erfc(x: Lanes) -> Lanes:
    """The complementary error function."""


@primitive
def power_of_two_below(x: Lanes) -> Lanes:
    """The largest power of two that is at most `abs(x)`; 0 for a denormal."""


@primitive
def isnan(x: Lanes) -> Mask:
    """Whether `x` is NaN."""


@primitive
def where(mask: Mask, chosen: Lanes, otherwise: Lanes) -> Lanes:
    """Choose lane by lane."""


@primitive
def any_lane(mask: Mask) -> Annotated[Any, Type("bool")]:
    """Whether any lane is set. Use it only to skip work that would change nothing."""


@primitive
def in_lane(x: Lanes, lane: int) -> Annotated[Any, Type("float64")]:
    """One lane's value."""


@primitive
def with_lane(x: Lanes, lane: int, value: float) -> Lanes:
    """`x` with one lane replaced."""


@primitive
def load(address: int, storage: int) -> Annotated[Any, Type("float64")]:
    """The number at an address, held as `STORAGE_TYPES[storage]`."""


@primitive
def load_lanes(addresses: IntMatrix, row: int, offset: int) -> Lanes:
    """The float64 at `addresses[row, lane] + offset` in each lane."""


@primitive
def load_lane_pairs(addresses: IntMatrix, row: int, offset: int) -> tuple[Lanes, Lanes]:
    """`load_lanes` at `offset` and at `offset + 8`, for little more than the cost of one."""
    return load_lanes(addresses, row, offset), load_lanes(addresses, row, offset + 8)


@primitive
def load_run(values: Floats, first: int) -> Lanes:
    """`values[first + lane]` in each lane, by one load."""


@primitive
def prefetch(address: int) -> None:
    """Hint that an address, which need not be valid, will be read soon."""


@primitive
def team(members: int) -> range:
    """`range(members)`, for a loop whose turns are independent: on the GPU, a thread takes each.

    The threads wait for each other before and after the loop. All of them run the code outside
    such loops, which therefore writes only to variables and to scratch of the scope "item". Where
    an item has one thread, as it does unless it has team scratch too large for registers, this is
    a plain loop.
    """
    return range(members)


STORAGE_TYPES = ("float64", "float32", "int64", "int32", "int16", "uint8")
