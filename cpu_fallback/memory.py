"""Teaches Numba how kernels reach memory: bare array views, typed loads and the work counter.

A view is an address and two extents. Unlike Numba's own arrays it has no reference count for
threads to fight over and no negative indices to test for, so it behaves as it does in CUDA.
"""

import operator
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
)

from cpu_fallback.lanes import DOUBLE, INT32, INT64, LANES, lanes
from cpu_fallback.processor import CHECKS_BOUNDS
from cpu_fallback.protocols import Type

# In the order of the kernel language's storage codes.
_STORAGE = (types.float64, types.float32, types.int64, types.int32, types.int16, types.uint8)


class ViewType(types.Type):
    def __init__(self, dtype: str, ndim: int, has_lanes: bool) -> None:
        self.element, self.rank, self.has_lanes = getattr(types, dtype), ndim, has_lanes
        super().__init__(f"View({dtype}, {ndim}, {has_lanes})")

    def item_type(self, index: Any) -> Any:
        depth = len(index) if isinstance(index, types.BaseTuple) else 1
        if depth == self.rank:
            return lanes if self.has_lanes else self.element
        return self.element if self.has_lanes and depth == self.rank + 1 else None


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: ViewType) -> None:
        members = [
            ("data", types.CPointer(kind.element)),
            ("shape", types.UniTuple(types.int64, 2)),
        ]
        super().__init__(manager, kind, members)


make_attribute_wrapper(ViewType, "shape", "shape")


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        item = isinstance(args[0], ViewType) and args[0].item_type(args[1])
        return item(*args) if item else None


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, args: Any, kws: Any) -> Any:
        item = isinstance(args[0], ViewType) and args[0].item_type(args[1])
        return types.none(args[0], args[1], item) if item else None


def _item_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, index_type = signature.args[:2]
    view = cgutils.create_struct_proxy(kind)(context, builder, value=values[0])
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    else:
        parts = [(values[1], index_type)]
    index = [context.cast(builder, value, given, types.int64) for value, given in parts]
    if CHECKS_BOUNDS:
        extents = [*cgutils.unpack_tuple(builder, view.shape)[: kind.rank], INT64(LANES)]
        for at, extent in zip(index, extents, strict=False):
            cgutils.do_boundscheck(context, builder, at, extent)
    offset = index[0]
    if kind.rank == 2:
        offset = builder.add(builder.mul(offset, builder.extract_value(view.shape, 1)), index[1])
    if kind.has_lanes:
        offset = builder.mul(offset, INT64(LANES))
    if len(index) > kind.rank:
        offset = builder.add(offset, index[-1])
    item = context.get_value_type(kind.item_type(index_type))
    return builder.bitcast(builder.gep(view.data, [offset], inbounds=True), item.as_pointer())


def _tag_with_type(access: Any, name: str) -> Any:
    """Tell LLVM that views of different types never overlap, so that it can hoist loads."""
    module = access.module
    kind = module.add_metadata([name, module.add_metadata(["views"]), INT64(0)])
    access.set_metadata("tbaa", module.add_metadata([kind, kind, INT64(0)]))
    return access


@lower_builtin(operator.getitem, ViewType, types.Any)
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer = _item_pointer(context, builder, signature, values)
    return _tag_with_type(builder.load(pointer, align=8), signature.args[0].name)


@lower_builtin(operator.setitem, ViewType, types.Any, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer = _item_pointer(context, builder, signature, values)
    _tag_with_type(builder.store(values[2], pointer, align=8), signature.args[0].name)
    return context.get_dummy_value()


@intrinsic
def _load(context: Any, address: Any, storage: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cases = [builder.append_basic_block() for _ in _STORAGE]
        done = builder.append_basic_block()
        switch = builder.switch(values[1], cases[0])
        with builder.goto_block(done):
            result = builder.phi(DOUBLE)
        for code, (kind, case) in enumerate(zip(_STORAGE, cases, strict=True)):
            switch.add_case(INT64(code), case)
            builder.position_at_end(case)
            pointer = builder.inttoptr(values[0], context.get_value_type(kind).as_pointer())
            value = context.cast(builder, builder.load(pointer), kind, types.float64)
            result.add_incoming(value, builder.block)
            builder.branch(done)
        builder.position_at_end(done)
        return result

    return types.float64(types.int64, types.int64), emit


def _lane_pointers(context: Any, builder: Any, signature: Any, values: Any, to: Any) -> list[Any]:
    view, row, offset = values
    # Hidden from the optimiser, which would keep a counter for each lane and spill them all.
    offset = builder.asm(ir.FunctionType(INT64, [INT64]), "", "=r,0", [offset], False)
    _tag_with_type(offset, "nothing")
    look_up = types.int64(signature.args[0], types.UniTuple(types.int64, 2))
    places = (cgutils.pack_array(builder, [row, INT64(lane)]) for lane in range(LANES))
    bases = [_get_item(context, builder, look_up, [view, place]) for place in places]
    return [builder.inttoptr(builder.add(base, offset), to.as_pointer()) for base in bases]


@intrinsic
def _load_lanes(context: Any, addresses: Any, row: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = ir.VectorType(DOUBLE, LANES)(ir.Undefined)
        for lane, pointer in enumerate(_lane_pointers(context, builder, signature, values, DOUBLE)):
            result = builder.insert_element(result, builder.load(pointer), INT32(lane))
        return result

    return lanes(addresses, types.int64, types.int64), emit


@intrinsic
def _load_lane_pairs(context: Any, addresses: Any, row: Any, offset: Any) -> Any:
    def shuffle(builder: Any, a: Any, b: Any, picks: Sequence[int]) -> Any:
        return builder.shuffle_vector(a, b, ir.VectorType(INT32, len(picks))(list(picks)))

    def join(builder: Any, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        halves = (join(builder, parts[: len(parts) // 2]), join(builder, parts[len(parts) // 2 :]))
        return shuffle(builder, *halves, range(2 * len(parts)))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = _lane_pointers(context, builder, signature, values, ir.VectorType(DOUBLE, 2))
        pairs = [builder.load(pointer, align=8) for pointer in pointers]
        even, odd = join(builder, pairs[::2]), join(builder, pairs[1::2])
        firsts = [lane // 2 * 2 + lane % 2 * LANES for lane in range(LANES)]
        both = [shuffle(builder, even, odd, [at + second for at in firsts]) for second in (0, 1)]
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(lanes, 2)(addresses, types.int64, types.int64), emit


@intrinsic
def _load_run(context: Any, values: Any, first: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        view, look_up = given[0], types.float64(values, types.int64)
        last = builder.add(given[1], INT64(LANES - 1))
        _item_pointer(context, builder, look_up, [view, last])  # for any check of the bounds
        pointer = _item_pointer(context, builder, look_up, given)
        run = builder.bitcast(pointer, ir.VectorType(DOUBLE, LANES).as_pointer())
        return _tag_with_type(builder.load(run, align=8), values.name)

    return lanes(values, types.int64), emit


@intrinsic
def _prefetch(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        read, second_level, data = INT32(0), INT32(2), INT32(1)
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        _tag_with_type(builder.call(function, [pointer, read, second_level, data]), "nothing")
        return context.get_dummy_value()

    return types.none(types.int64), emit


@intrinsic
def fetch_and_add(context: Any, address: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], INT64.as_pointer())
        return builder.atomic_rmw("add", pointer, values[1], "monotonic")

    return types.int64(types.int64, types.int64), emit


def _numba_type(kind: Type) -> Any:
    if kind.record:
        members = [_numba_type(field) for _, field in kind.fields]
        return types.BaseTuple.from_types(members, kind.record)
    if kind.ndim:
        return ViewType(kind.dtype, kind.ndim, kind.lanes)
    return getattr(types, kind.dtype)


def argument_reader(parameters: Sequence[Type]) -> Any:
    """An intrinsic that turns the address of 64-bit words into a kernel's arguments.

    A scalar takes one word and an array three: its address and two extents.
    """
    arguments = types.Tuple([_numba_type(kind) for kind in parameters])

    def read(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
        if isinstance(kind, types.BaseTuple):
            members = [read(context, builder, member, words) for member in kind]
            return context.make_tuple(builder, kind, members)
        if isinstance(kind, ViewType):
            view = cgutils.create_struct_proxy(kind)(context, builder)
            view.data = builder.inttoptr(next(words), view.data.type)
            view.shape = cgutils.pack_array(builder, [next(words), next(words)])
            return view._getvalue()
        return builder.bitcast(next(words), context.get_value_type(kind))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.inttoptr(values[0], INT64.as_pointer())
        words = (builder.load(builder.gep(first, [INT64(offset)])) for offset in count())
        return read(context, builder, arguments, words)

    return intrinsic(lambda context, address: (arguments(types.int64), emit))


PRIMITIVES = {
    "load": _load,
    "load_lanes": _load_lanes,
    "load_lane_pairs": _load_lane_pairs,
    "load_run": _load_run,
    "prefetch": _prefetch,
}
