"""What this machine can compute on, for `gpu-regress devices`."""

from typing import NamedTuple

from gpu_regress.backends.choice import host


class Device(NamedTuple):
    backend: str  # the value of `backend=` that selects it
    usable: bool
    description: str  # what it is, or why it cannot be used and what to install


def list_devices() -> list[Device]:
    cpu = host()
    return [Device("cpu", True, f"{cpu.threads} threads, {cpu.lanes} groups in each register")]
