"""A hash of each row's key that is the same in every chunk, file and process."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gpu_regress.data.values import is_text, to_numbers

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_MOST_TEXT_BYTES = 64  # from the end; keys that differ only before them share a partition


def buckets_of(keys: Sequence[pa.ChunkedArray], n_rows: int, n_buckets: int) -> np.ndarray:
    hashed = np.zeros(n_rows, np.uint64)
    for key in keys:
        for word in _words(decoded(key)):
            hashed += _scramble(word)
        hashed = _scramble(hashed)
    return ((hashed >> _HALF) * np.uint64(n_buckets) >> _HALF).astype(np.uint16)


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _scramble(words: np.ndarray) -> np.ndarray:
    mixed = words ^ (words >> _HALF)
    mixed *= _ODD
    return mixed


def _words(key: pa.ChunkedArray) -> Iterator[np.ndarray]:
    """Equal keys give equal words, or extra words that are zero."""
    if is_text(key.type) or "binary" in str(key.type):
        yield from _text_words(key.cast(pa.large_binary()).fill_null(b"").combine_chunks())
    elif pa.types.is_primitive(key.type) or pa.types.is_decimal(key.type):
        numbers = np.add(to_numbers(key), 0.0, dtype=np.float64)  # adding 0 turns -0.0 into 0.0
        numbers[np.isnan(numbers)] = 0.0
        yield numbers.view(np.uint64)


def _text_words(text: pa.Array) -> Iterator[np.ndarray]:
    _, offsets, characters = text.buffers()
    edges = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    padded = np.zeros(8 + edges[-1], np.uint8)
    padded[8:] = np.frombuffer(characters or b"", np.uint8, edges[-1])
    ending_at = np.ndarray(edges[-1] + 1, "<u8", padded, strides=1)
    sizes = np.diff(edges)
    for back in range(0, min(sizes.max(initial=0), _MOST_TEXT_BYTES), 8):
        foreign_bits = (8 * np.maximum(8 + back - sizes, 0)).astype(np.uint64)
        yield (ending_at[np.maximum(edges[1:] - back, 0)] >> foreign_bits) * np.uint64(back + 1)
