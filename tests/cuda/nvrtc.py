"""Compiles a kernel's variant for a card that need not be present, and reads the result."""

import re
import subprocess
import tempfile
from functools import cache
from importlib import metadata
from typing import NamedTuple

from gpu_regress.backends.cuda.source import OPTIONS, cuda_source

ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")
_FLOAT64 = re.compile(r"\b(DFMA|DMUL|DADD|DSETP|DMNMX)\b")


class Usage(NamedTuple):
    registers: int
    spilled: int  # bytes stored
    stack: int  # bytes of local memory, spills included
    machine_code: bytes


@cache
def compile_for(variant, architecture):
    from cuda.bindings import nvrtc

    source = cuda_source(variant).encode()
    _, program = nvrtc.nvrtcCreateProgram(source, b"kernel.cu", 0, [], [])
    options = [
        *OPTIONS,
        *ADDED_BY_CUPY,
        f"-arch={architecture}",
        "--ptxas-options=-v",
        "--no-cache",
    ]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    machine_code = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, machine_code)
    nvrtc.nvrtcDestroyProgram(program)
    patterns = (r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame")
    return Usage(*(int(re.search(pattern, log.decode())[1]) for pattern in patterns), machine_code)


def float64_in_main_loop(usage):
    """The float64 instructions of the shortest loop that both copies rows and does arithmetic.

    Every branch inside the loop counts, whether or not it is taken.
    """
    (program,) = (f for f in metadata.files("nvidia-cuda-nvdisasm") if f.stem == "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        file.write(usage.machine_code)
        file.flush()
        lines = subprocess.check_output([program.locate(), "-c", file.name], text=True).splitlines()
    labels, loops = {}, []
    for at, line in enumerate(lines):
        labels[line.rstrip(":")] = at
        if (jump := re.search(r"\bBRA\b.*`\((.*)\)", line)) and jump[1] in labels:
            loops.append("\n".join(lines[labels[jump[1]] : at]))
    main = [loop for loop in loops if "LDGSTS" in loop and _FLOAT64.search(loop)]
    return len(_FLOAT64.findall(min(main, key=len))) if main else None
