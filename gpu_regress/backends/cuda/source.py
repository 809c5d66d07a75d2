"""The whole CUDA source of a kernel's variant: the prelude, its functions and an entry point.

The entry point takes the number of items, the workspace, its entries for each item, and then the
arguments as `Kernel.flatten` lists them, each array followed by its two extents.
"""

from functools import cache
from importlib import resources
from types import FunctionType
from typing import cast

from gpu_regress.backends.cuda.expressions import C_TYPES, INT, Value, literal
from gpu_regress.backends.cuda.layout import REGISTERS, SHARED, SharedStage, Variant
from gpu_regress.backends.cuda.statements import Program
from gpu_regress.kernels.language import Type, extent

# Fusing only where the source says `fma` keeps the card's arithmetic that of the CPU.
OPTIONS = ("--std=c++17", "--fmad=false")


class _Entry:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.fixed = variant, {"LANES": 1, **dict(variant.fixed)}
        if variant.stage:
            self.fixed |= {"rows_weighted": int(variant.stage.weights > 0), "rows_n_responses": 1}
        self.parameters = ["Int n_items", "double* workspace", "Int workspace_entries"]
        self.records: dict[str, str] = {}

    def argument(self, name: str, kind: Type) -> tuple[str, str]:
        """Its C++ type and initialiser, made of parameters that this adds."""
        if kind.record:
            members = [self.argument(f"{name}_{field}", each) for field, each in kind.fields]
            pairs = zip(members, kind.fields, strict=True)
            declared = " ".join(f"{c_type} {field}_;" for (c_type, _), (field, _) in pairs)
            self.records[kind.record.__name__] = f"struct {kind.record.__name__} {{ {declared} }};"
            return kind.record.__name__, f"{{{', '.join(value for _, value in members)}}}"
        element = C_TYPES[kind.dtype]
        if not kind.ndim:
            self.parameters.append(f"{element} {name}_value")
            return element, literal(
                self.fixed[name]
            ).code if name in self.fixed else f"{name}_value"
        self.parameters += [f"{element}* {name}_data", f"Int {name}_rows", f"Int {name}_columns"]
        return (
            f"View<{element}>",
            f"{{{name}_data, {name}_rows, {name}_columns, {name}_columns, 1}}",
        )

    def extents(self, kind: Type) -> tuple[int | None, ...]:
        def if_fixed(total: str | int) -> int | None:
            try:
                return extent(total, self.fixed)
            except KeyError:
                return None

        return tuple(map(if_fixed, kind.shape))

    def scratch(self, name: str, kind: Type, place: str) -> str:
        """Its declaration, which moves `next_shared` or `next_workspace` on past it."""
        element = C_TYPES[kind.dtype]
        rows, columns = (
            "(" + " + ".join(p if p.isdigit() else f"{p}_" for p in str(total).split(" + ")) + ")"
            if fixed is None
            else str(fixed)
            for total, fixed in zip(kind.shape, self.extents(kind), strict=True)
        )
        if place == REGISTERS and kind.scope == "member":
            return f"OwnRow<{element}, {columns}> {name}_;"
        if place == REGISTERS:
            return f"Registers<{element}, {rows}, {columns}> {name}_;"
        if self.variant.stage:  # or the compiler would hold the entries in registers after all
            element = f"volatile {element}"
        start = f"({element}*)next_{place}, {rows}, {columns}"
        if kind.upper:
            view, size = (
                f"Upper<{element}> {name}_{{{start}, int(step)}}",
                f"({rows} * {columns} - {rows} * ({rows} - 1) / 2"
                f" + ({rows} > {columns}) * {columns}) * step",
            )
        elif place == SHARED and self.variant.in_teams:
            view, size = (
                f"Shared<{element}> {name}_{{{start}, {columns} | 1}}",
                f"{rows} * ({columns} | 1)",
            )
        else:
            view, size = (
                f"View<{element}> {name}_{{{start}, {columns}, step}}",
                f"{rows} * {columns} * step",
            )
        return f"{view}; next_{place} += {size};"


_FOR_THREADS = """\
  const Int step = blockDim.x, stride = gridDim.x * step, before = blockIdx.x * step;
  const Int first = before + threadIdx.x;
  double* next_workspace = workspace + before * workspace_entries + threadIdx.x;"""
_FOR_TEAMS = """\
  const Int first = blockIdx.x, stride = gridDim.x, step = 1;
  double* next_shared = shared_memory;
  double* next_workspace = workspace + first * workspace_entries;"""
# The spare threads of the last warp take part too. `open_tiles` gives them the last tile again.
_FOR_WARPS = """\
  const Int step = stage::WARP, stride = gridDim.x * step, first = blockIdx.x * step + threadIdx.x;
  double* next_shared = shared_memory + STAGE_ENTRIES + threadIdx.x;
  n_items = (n_items + step - 1) / step * step;"""


def _header(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _staging(stage: SharedStage) -> list[str]:
    sizes = stage._asdict() | {"entries": stage.entries}
    defined = [f"#define STAGE_{name.upper()} {size}" for name, size in sizes.items()]
    return [*defined, _header("staging.cuh")]


@cache
def cuda_source(variant: Variant) -> str:
    kernel, entry, places = variant.kernel, _Entry(variant), dict(variant.places)
    arguments, outside, inside = [Value("item", INT)], list[str](), list[str]()
    for name, kind in kernel.parameters.items():
        if kind.shape:
            declaration = entry.scratch(name, kind, places[name])
            (inside if places[name] == REGISTERS else outside).append(declaration)
            arguments.append(Value(f"{name}_", kind, extents=entry.extents(kind)))
        else:
            c_type, value = entry.argument(name, kind)
            outside.append(f"{c_type} {name}_ = {value};")
            arguments.append(Value(f"{name}_", kind, known=name in entry.fixed))
    program = Program(variant.stage is not None, variant.in_teams)
    call = program.call(cast(FunctionType, kernel.function), arguments)
    return "\n".join(
        [
            _header("prelude.cuh"),
            *(_staging(variant.stage) if variant.stage else ()),
            *entry.records.values(),
            *program.definitions,
            f'extern "C" __global__ void __launch_bounds__({variant.most_threads}, 1)',
            f"{kernel.name}({', '.join(entry.parameters)}) {{",
            _FOR_TEAMS if variant.in_teams else _FOR_WARPS if variant.stage else _FOR_THREADS,
            *(f"  {line}" for line in outside),
            "#pragma unroll 1",
            "  for (Int item = first; item < n_items; item += stride) {",
            *(f"    {line}" for line in inside),
            f"    {call.code};",
            "  }",
            "}\n",
        ]
    )
