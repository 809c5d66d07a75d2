"""Moving batches of host arrays to a card while it works on the batch before."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from gpu_regress.backends.protocol import Array, Backend

STAGED_BYTES = 2**25  # in each of the two pinned buffers
DIRECT_BYTES = 2**20  # a batch this small is not worth a thread and a stream
_BYTES_PER_THREAD = 2**20


class _Stager:
    """Fills one pinned buffer while the other is being sent, on a stream of its own."""

    def __init__(self, card: Backend) -> None:
        self._card, self._cuda = card, card.xp.cuda
        self._stream = self._cuda.Stream(non_blocking=True)
        self._buffers = [np.empty(0, np.uint8)] * 2
        self._sent: list[Any] = [None, None]
        self._turn = 0

    def send(self, pairs: list[tuple[np.ndarray, Array]], allocated: Any) -> list[Array]:
        with self._card.active():
            # The targets may be memory that work before this event was still reading.
            self._stream.wait_event(allocated)
            try:
                for source, target in pairs:
                    step = max(STAGED_BYTES // max(source[:1].nbytes, 1), 1)
                    for start in range(0, len(source) if source.size else 0, step):
                        self._send_rows(source[start : start + step], target[start : start + step])
            finally:
                self._stream.synchronize()
        return [target for _, target in pairs]

    def _send_rows(self, source: np.ndarray, target: Array) -> None:
        turn = self._turn = 1 - self._turn
        if self._sent[turn] is not None:
            self._sent[turn].synchronize()
        if len(self._buffers[turn]) < source.nbytes:
            pinned = self._cuda.alloc_pinned_memory(source.nbytes)
            self._buffers[turn] = np.frombuffer(pinned, np.uint8, source.nbytes)
        staged = self._buffers[turn][: source.nbytes].view(source.dtype).reshape(source.shape)
        # One core cannot copy as fast as the bus sends.
        n_parts = max(min(self._card.threads, source.nbytes // _BYTES_PER_THREAD), 1)
        parts = zip(np.array_split(staged, n_parts), np.array_split(source, n_parts), strict=True)
        self._card.map(lambda part: np.copyto(*part), list(parts))
        target.set(staged, stream=self._stream)
        self._sent[turn] = self._stream.record()


def upload(batches: Iterable[Sequence[Array]], card: Backend) -> Iterator[list[Array]]:
    xp, stager = card.xp, None
    moving: Future[list[Array]] | None = None
    with ThreadPoolExecutor(1, thread_name_prefix="gpu-regress-upload") as mover:
        for batch in batches:
            on_host = all(isinstance(array, np.ndarray) for array in batch)
            if not on_host or sum(array.nbytes for array in batch) < DIRECT_BYTES:
                if moving is not None:
                    yield moving.result()
                moving = None
                yield [card.to_device(array) for array in batch]
                continue
            stager = stager or _Stager(card)
            # A matrix that is stored by column travels by column, and is not transposed.
            flipped = [a.ndim == 2 and abs(a.strides[0]) < abs(a.strides[1]) for a in batch]
            sources = [a.T if flip else a for a, flip in zip(batch, flipped, strict=True)]
            pairs = [(source, xp.empty(source.shape, source.dtype)) for source in sources]
            allocated = xp.cuda.get_current_stream().record()
            before, moving = moving, mover.submit(_send, stager, pairs, flipped, allocated)
            if before is not None:
                yield before.result()
            del before, pairs
        if moving is not None:
            yield moving.result()


def _send(stager: _Stager, pairs: list[Any], flipped: list[bool], allocated: Any) -> list[Array]:
    sent = stager.send(pairs, allocated)
    return [array.T if flip else array for array, flip in zip(sent, flipped, strict=True)]
