"""Every CPU kernel on its own example, with indices checked. `make bounds` runs this.

The check is compiled in, so it needs a process of its own and is no part of the ordinary suite.
"""

import numpy as np
import pytest

from cpu_fallback import CpuBackend
from gpu_regress.backends.cuda.self_check import Trial
from gpu_regress.kernels.language import FloatMatrix, kernel
from tests.cuda.catalogue import KERNELS, sized


@kernel
def copy_beside(item: int, table: FloatMatrix, down: int, across: int) -> None:
    table[item + down, across] = table[item, 0]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("stray", [(1, 0), (-1, 0), (0, 2), (0, -1)])
def test_a_stray_index_is_caught(stray, threads):
    cpu, table = CpuBackend(threads), np.zeros((5, 2))[1:4]  # with room to stray unchecked
    cpu.launch(copy_beside, len(table), table, 0, 1)
    with pytest.raises(IndexError):
        cpu.launch(copy_beside, len(table), table, *stray, work=2**30)


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_stays_within_its_arrays(name):
    cpu = CpuBackend(threads=1)
    for terms in (1, 4, 13):
        trial = Trial(KERNELS[name], sized(name, terms)[0], cpu)
        with cpu.active():
            cpu.launch(KERNELS[name], trial.n_items, *trial.arguments)
