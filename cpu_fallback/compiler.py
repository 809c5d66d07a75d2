"""Turns a kernel into machine code that needs neither Python nor Numba to run.

Numba types each function and translates it to LLVM's language. Left alone, it would also optimise
each one and make its machine code, which is most of its time. Here that is done once for a kernel.
"""

from collections.abc import Iterator
from functools import cache
from types import FunctionType
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate
from numba.extending import lower_builtin

from cpu_fallback import elementary, lanes, memory
from cpu_fallback.processor import LANES, PROCESSOR
from cpu_fallback.protocols import ENTRY, Kernel, globals_used

_PRIMITIVES = lanes.PRIMITIVES | elementary.PRIMITIVES | memory.PRIMITIVES | {"team": range}

# Bound anew in each kernel's copy of `_run_items`.
_kernel: Any = None
_read_arguments: Any = None


def _run_items(counters: int, threads: int, own: int, n_items: int, batch: int, words: int) -> int:
    # A thread starts on its own stretch of the items, so that it goes through memory in order, and
    # then helps with the others. A stretch's counter is how many of its items have been claimed.
    arguments = _read_arguments(words)
    for turn in range(own, own + threads):
        stretch = turn % threads
        start, stop = n_items * stretch // threads, n_items * (stretch + 1) // threads
        while True:
            first = start + memory.fetch_and_add(counters + 8 * stretch, batch)
            if first >= stop:
                break
            for item in range(first, min(first + batch, stop)):
                _kernel(item, *arguments)
    return 0


class _Pipeline(compiler.CompilerBase):
    """Only the passes that the kernels' subset of Python needs."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("kernel")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(step, step.name())
        manager.finalize()
        return [manager]


class _Unoptimised(JITCodeLibrary):
    """One function in LLVM's language, and a list of those that it calls."""

    def _optimize_functions(self, module: Any) -> None:
        """Left to `machine_code`."""

    def finalize(self) -> None:
        self._finalized = True


@cache
def _translate(function: FunctionType, arguments: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model, flags.nrt = "numpy", False
    flags.forceinline = hasattr(function, "inlined")
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Unoptimised(target.codegen(), function.__name__)
    return compiler.compile_extra(
        typing, target, function, arguments, None, flags, {}, library, _Pipeline
    )


def _copy(function: Any, **names: Any) -> FunctionType:
    return FunctionType(function.__code__, function.__globals__ | names, function.__name__)


@cache
def _callable(function: FunctionType) -> Any:
    """What stands for a function in those that call it."""
    if hasattr(function, "primitive"):
        return _PRIMITIVES[function.__name__]
    used = globals_used(function).items()
    helpers = {name: _callable(value) for name, value in used if isinstance(value, FunctionType)}
    bound = _copy(function, **helpers, LANES=LANES)
    vars(bound).update(vars(function))

    class Call(AbstractTemplate):
        key = bound

        def generic(self, args: Any, kws: Any) -> Any:
            # Otherwise each constant argument would get a translation of its own.
            return _translate(bound, tuple(map(types.unliteral, args))).signature

    @lower_builtin(bound, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = _translate(bound, signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    cpu_target.typing_context.insert_global(bound, types.Function(Call))
    return bound


def _with_callees(library: Any, seen: set[Any]) -> Iterator[Any]:
    """Callers come first, since the linker drops a function that nothing yet calls."""
    if library in seen:
        return
    seen.add(library)
    if isinstance(library, _Unoptimised):
        yield library._final_module
        for callee in library._linking_libraries:
            yield from _with_callees(callee, seen)
    else:
        yield library._get_module_for_linking()


@global_compiler_lock
def machine_code(kernel: Kernel) -> bytes:
    """An object file, whose `ENTRY` is `_run_items` for this kernel."""
    loop = _copy(
        _run_items,
        _kernel=_callable(kernel.function),
        _read_arguments=memory.argument_reader(list(kernel.parameters.values())),
    )
    entry = _translate(loop, (types.int64,) * 6)
    machine = PROCESSOR.machine()
    module = entry.library._final_module.clone()
    for part in list(_with_callees(entry.library, set()))[1:]:
        # Numba's own functions bring copies of what they call, so one may come twice.
        module.link_in(part, preserve=True)
    for value in (*module.functions, *module.global_variables):
        if value.name == entry.fndesc.llvm_func_name:
            value.name = ENTRY
        elif not value.is_declaration:
            value.linkage = "internal"
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    builder = binding.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)
