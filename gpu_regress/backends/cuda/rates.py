"""Whether moving a job to a card pays, judged from rates that are measured once on this machine."""

import platform
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from cpu_fallback import CpuBackend
from gpu_regress.backends.cuda import cards, disk_cache
from gpu_regress.backends.protocol import Array, Backend, items_for
from gpu_regress.kernels.factor import factor_tiles
from gpu_regress.kernels.factor_in_teams import factor_tiles_in_teams
from gpu_regress.kernels.packed import shift_at
from gpu_regress.kernels.rows import NO_LEVEL, ONES, Rows

_LEAST_VALUES = 2**18  # any CPU is done with fewer before a card has been asked
_START_SECONDS = 1.0  # to import CuPy and open a card
_GUESSED_SECONDS = 1e-9, 1e-10  # for one core to read a value, and to do an operation
_CALLS_PER_JOB = 30  # the launches and small transfers of one fit
PROBED_VALUES = 2**24
_NARROW, _WIDE, _PROBED_ROWS = 3, 31, 250
_spent_on_the_cpu = 0.0


class Load(NamedTuple):
    moved: int  # bytes, to the card and back
    values: int  # that are read, counting each pass
    operations: int  # multiplications
    serial: int  # operations that must follow one another


class Rates(NamedTuple):
    """Seconds for each."""

    cpu_value: float
    cpu_operation: float
    moved_byte: float
    card_operation: float
    serial_operation: float
    call: float

    def favour_card(self, load: Load) -> bool:
        on_cpu = load.values * self.cpu_value + load.operations * self.cpu_operation
        overlapping = max(load.moved * self.moved_byte, load.operations * self.card_operation)
        return (
            overlapping + load.serial * self.serial_operation + _CALLS_PER_JOB * self.call < on_cpu
        )


def transfer_pays(load: Load, cpu: Backend) -> bool:
    global _spent_on_the_cpu
    if load.values < _LEAST_VALUES:
        return False
    if "cupy" not in sys.modules:
        # Start the card only once the CPU has had as much work as starting it would cost.
        seconds = load.values * _GUESSED_SECONDS[0] + load.operations * _GUESSED_SECONDS[1]
        _spent_on_the_cpu += seconds / cpu.threads
        if _spent_on_the_cpu < _START_SECONDS or not cards.has_driver():
            return False
    if cards.why_unusable():
        return False
    return rates(cards.cupy().cuda.runtime.getDevice(), cpu.threads).favour_card(load)


@cache
def rates(index: int, threads: int) -> Rates:
    subject = (Rates._fields, cards.describe(index), platform.node(), threads)
    known = disk_cache.recall(subject)
    if not (isinstance(known, list) and list(map(type, known)) == [float] * len(Rates._fields)):
        from gpu_regress.backends.cuda.backend import CudaBackend  # a CPU job needs no translator

        card = CudaBackend(index, threads)
        with card.active():
            known = _measure(CpuBackend(threads), card, card.batch_bytes(8) // 8)
        disk_cache.remember(subject, known)
    return Rates(*known)


def _measure(cpu: Backend, card: Backend, room: int) -> Rates:
    values = np.random.default_rng(0).random(max(min(PROBED_VALUES, room), _PROBED_ROWS * 32))
    on_card = card.to_device(values)
    one_tile = _PROBED_ROWS * (_WIDE + 1)
    cpu_narrow, cpu_wide = (
        _factoring(cpu, values, terms) / len(values) for terms in (_NARROW, _WIDE)
    )
    cpu_operation = max(cpu_wide - cpu_narrow, cpu_wide / 10) / (_WIDE - _NARROW)
    call = _best_time(lambda: card.to_host(on_card[:1] + 1))
    return Rates(
        cpu_value=cpu_narrow,
        cpu_operation=cpu_operation,
        moved_byte=_best_time(lambda: list(card.upload([[values]]))) / values.nbytes,
        card_operation=_factoring(card, on_card, _WIDE) / (len(values) * (_WIDE + 3)),
        serial_operation=_factoring(card, on_card[:one_tile], _WIDE) / one_tile,
        call=call,
    )


def _factoring(backend: Backend, values: Array, terms: int) -> float:
    """The seconds that it takes to factor the values, read as rows of `terms + 1`."""
    columns, xp = terms + 1, backend.xp
    n_tiles = len(values) // (columns * _PROBED_ROWS)
    ones = [0, 0, ONES]
    table = [
        [backend.address(values) + 8 * j, 8 * columns, 0, *ones, NO_LEVEL] for j in range(columns)
    ]
    side = np.array([[*ones, *ones, NO_LEVEL]] * 3)
    tiles, edges = xp.arange(n_tiles), xp.arange(n_tiles + 1) * _PROBED_ROWS
    rows = Rows(np.array(table), side, edges, tiles, tiles, np.zeros((1, 1), np.int64), 1, 0)
    factors, team_rows = xp.empty((n_tiles, shift_at(columns))), backend.team_rows(columns)
    kernel = factor_tiles_in_teams if team_rows else factor_tiles
    arguments = (rows, terms, 0, 1, team_rows or backend.factor_rows(columns), factors)

    def run() -> None:
        backend.launch(kernel, items_for(n_tiles, backend), *arguments, work=len(values))
        backend.to_host(factors[0])

    return _best_time(run)


def _best_time(run: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return min(times)
