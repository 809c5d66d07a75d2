"""The kind of processor that kernels are compiled for.

Most machines fall into one of two levels of x86-64, so machine code made on one serves the rest.
"""

import os
import sys
from typing import Any, NamedTuple

from llvmlite import binding

_AVX2 = {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
# LLVM's names for the levels, the best first.
LEVELS = {"x86-64-v4": _AVX512, "x86-64-v3": _AVX2}


class Processor(NamedTuple):
    system: str
    name: str
    features: str = ""

    @property
    def lanes(self) -> int:
        return 8 if self.name == "x86-64-v4" else 4

    def machine(self) -> Any:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.initialize_native_asmparser()
        target = binding.Target.from_triple(binding.get_process_triple())
        reloc = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
        return target.create_target_machine(
            self.name, self.features, opt=3, reloc=reloc, codemodel="jitdefault", jit=True
        )


def _this_processor() -> Processor:
    # A wheel is built for each level, whatever the processor that builds it.
    if (level := os.environ.get("GPU_REGRESS_BUILD_FOR")) in LEVELS:
        return Processor(sys.platform, level)
    features = binding.get_host_cpu_features()
    for level, needed in LEVELS.items():
        if all(map(features.get, needed)):
            return Processor(sys.platform, level)
    return Processor(sys.platform, binding.get_host_cpu_name(), features.flatten())


PROCESSOR = _this_processor()
LANES = PROCESSOR.lanes
CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK", "").strip("0 ") != ""
