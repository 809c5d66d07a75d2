"""Compiles a kernel's variant for a card that need not be present."""

import re
from typing import NamedTuple

from gpu_regress.backends.cuda.source import OPTIONS, cuda_source


class Usage(NamedTuple):
    registers: int
    spilled: int  # bytes stored
    stack: int  # bytes of local memory, spills included


def compile_for(variant, architecture):
    from cuda.bindings import nvrtc

    source = cuda_source(variant).encode()
    _, program = nvrtc.nvrtcCreateProgram(source, b"kernel.cu", 0, [], [])
    options = [*OPTIONS, f"--gpu-architecture={architecture}", "--ptxas-options=-v", "--no-cache"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    patterns = (r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame")
    return Usage(*(int(re.search(pattern, log.decode())[1]) for pattern in patterns))
