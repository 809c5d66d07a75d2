"""What a call asks of a card, counted on the stand-in. These are counts, and no timings."""

from typing import NamedTuple
from unittest import mock

from gpu_regress.backends.cuda import self_check


class Work(NamedTuple):
    launches: int  # of this package's kernels
    operations: int  # of CuPy's own
    synchronisations: int
    threads: int  # in the launch that does the most
    longest_share: float  # of all the work, that each launch's longest thread does, added up
    cache_lines: float  # that a warp's load of users' data touches, on average


def count(machine, call):
    """Run `call` on the stand-in, without the checks that a kernel's first use would add."""
    machine.multiprocessors = 132
    machine.launches, machine.counting = [], True
    machine.downloads = machine.operations = 0
    with mock.patch.object(self_check, "verify", lambda *_: None):
        call()
    machine.counting = False

    def total(name):
        return sum(getattr(launch.counts, name) for launch in machine.launches)

    return Work(
        len(machine.launches),
        machine.operations,
        machine.downloads,
        max(machine.launches, key=lambda launch: launch.counts.work).threads,
        total("most_work") / total("work"),
        total("cache_lines") / max(total("warp_loads"), 1),
    )
