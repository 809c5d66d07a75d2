"""Moving batches of host arrays to a card while it works on the batch before."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from gpu_regress.backends.protocol import Array, Backend, DeviceArray

STAGED_BYTES = 2**22  # in each pinned buffer
DIRECT_BYTES = 2**20  # a batch this small is not worth a thread and a stream
_BYTES_PER_THREAD = 2**23
_MOST_THREADS = 12  # one core cannot copy as fast as the bus sends, but this many can

Pair = tuple[np.ndarray, DeviceArray]  # rows on the host, and their place on the card


class _Buffers:
    """A thread's two pinned buffers: it fills one while the other is being sent."""

    def __init__(self, cuda: Any, stream: Any) -> None:
        self._cuda, self._stream = cuda, stream
        self._buffers = [np.empty(0, np.uint8)] * 2
        self._sent: list[Any] = [None, None]
        self._turn = 0

    def send(self, source: np.ndarray, target: DeviceArray) -> None:
        turn = self._turn = 1 - self._turn
        if self._sent[turn] is not None:
            self._sent[turn].synchronize()
        if len(self._buffers[turn]) < source.nbytes:
            size = max(source.nbytes, STAGED_BYTES)
            pinned = self._cuda.alloc_pinned_memory(size)
            self._buffers[turn] = np.frombuffer(pinned, np.uint8, size)
        staged = self._buffers[turn][: source.nbytes].view(source.dtype).reshape(source.shape)
        np.copyto(staged, source)
        target.set(staged, stream=self._stream)
        self._sent[turn] = self._stream.record()


def _in_parts(source: np.ndarray, target: DeviceArray) -> Iterator[Pair]:
    if source.ndim == 2 and source[:1].nbytes > STAGED_BYTES:
        for pair in zip(source, target, strict=True):
            yield from _in_parts(*pair)
    elif source.size:
        step = max(STAGED_BYTES // source[:1].nbytes, 1)
        for start in range(0, len(source), step):
            yield source[start : start + step], target[start : start + step]


class _Stager:
    """Sends arrays from several threads, on a stream of its own."""

    def __init__(self, card: Backend) -> None:
        cuda = card.xp.cuda
        self._card, self._stream = card, cuda.Stream(non_blocking=True)
        n_threads = min(card.threads, _MOST_THREADS)
        self._buffers = [_Buffers(cuda, self._stream) for _ in range(n_threads)]

    def send(self, pairs: list[Pair], allocated: Any) -> list[Array]:
        parts = iter([part for pair in pairs for part in _in_parts(*pair)])

        def work(buffers: _Buffers) -> None:
            with self._card.active():
                for part in parts:
                    buffers.send(*part)

        n_threads = 1 + sum(source.nbytes for source, _ in pairs) // _BYTES_PER_THREAD
        with self._card.active():
            # The targets may be memory that work before this event was still reading.
            self._stream.wait_event(allocated)
            try:
                self._card.map(work, self._buffers[:n_threads])
            finally:
                self._stream.synchronize()
        return [target for _, target in pairs]


def upload(batches: Iterable[Sequence[Array]], card: Backend) -> Iterator[list[Array]]:
    xp, stager = card.xp, None
    moving: Callable[[], list[Array]] | None = None
    with ThreadPoolExecutor(1, thread_name_prefix="gpu-regress-upload") as mover:
        for batch in batches:
            on_host = all(isinstance(array, np.ndarray) for array in batch)
            if not on_host or sum(array.nbytes for array in batch) < DIRECT_BYTES:
                if moving is not None:
                    yield moving()
                moving = None
                yield [card.to_device(array) for array in batch]
                continue
            stager = stager or _Stager(card)
            # A matrix that is stored by column travels by column, and is not transposed.
            flipped = [a.ndim == 2 and abs(a.strides[0]) < abs(a.strides[1]) for a in batch]
            sources = [a.T if flip else a for a, flip in zip(batch, flipped, strict=True)]
            pairs = [(source, xp.empty(source.shape, source.dtype)) for source in sources]
            allocated = xp.cuda.get_current_stream().record()
            before, moving = moving, partial(_send, stager, pairs, flipped, allocated)
            with suppress(RuntimeError):  # no thread starts once the main one has ended
                moving = mover.submit(moving).result
            if before is not None:
                yield before()
            del before, pairs
        if moving is not None:
            yield moving()


def _send(stager: _Stager, pairs: list[Any], flipped: list[bool], allocated: Any) -> list[Array]:
    sent = stager.send(pairs, allocated)
    return [array.T if flip else array for array, flip in zip(sent, flipped, strict=True)]
