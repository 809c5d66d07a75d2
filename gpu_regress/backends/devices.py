"""What this machine can compute on, for `gpu-regress devices`."""

from typing import NamedTuple

from gpu_regress.backends.choice import host
from gpu_regress.backends.cuda import cards


class Device(NamedTuple):
    backend: str  # the value of `backend=` that selects it
    usable: bool
    description: str  # what it is, or why it cannot be used and what to install


def list_devices() -> list[Device]:
    cpu = host()
    devices = [Device("cpu", True, f"{cpu.threads} threads, {cpu.lanes} groups in each register")]
    if problem := cards.why_unusable():
        return [*devices, Device("gpu", False, problem)]
    found = map(cards.describe, range(cards.count()))
    return devices + [
        Device(f"gpu:{at}", True, f"{card.name}, {card.memory / 2**30:.0f} GiB, {card.software}")
        for at, card in enumerate(found)
    ]
