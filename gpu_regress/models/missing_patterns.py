"""Which responses are missing in the same rows, and so can share a factorisation."""

import numpy as np

from gpu_regress.backends import Array, Backend

_VALUES_PER_THREAD = 2**19


def missing_patterns(responses: Array | list[Array], backend: Backend) -> np.ndarray:
    """A number for each response, equal for those that are missing in the same rows."""
    if isinstance(responses, list) or backend.name != "cpu":
        found = [_gaps(responses, backend)]
    else:
        k = responses.shape[1]
        n_parts = max(min(responses.size // _VALUES_PER_THREAD, backend.threads, k // 64), 1)
        parts = np.array_split(responses, n_parts, axis=1)
        found = backend.map(lambda part: _gaps(part, backend), parts)
    has_gaps = np.concatenate([each for each, _ in found])
    patterns = np.zeros(len(has_gaps), np.int64)
    if has_gaps.any():
        bits = np.ascontiguousarray(np.vstack([each for _, each in found if len(each)]))
        rows = bits.view(f"V{bits.shape[1]}")[:, 0]
        patterns[has_gaps] = 1 + np.unique(rows, return_inverse=True)[1]
    return patterns


def _gaps(responses: Array | list[Array], backend: Backend) -> tuple[np.ndarray, np.ndarray]:
    """Whether each response may have any; and for each that may, a bit for each of its rows."""
    xp = backend.xp
    if isinstance(responses, list):
        totals = xp.stack([response.sum() for response in responses])
    elif backend.name == "cpu" and abs(responses.strides[1]) < abs(responses.strides[0]):
        return _gaps_across(responses)
    else:
        totals = responses.sum(axis=0)
    has_gaps = backend.to_host(xp.isnan(totals))
    if len(suspects := np.flatnonzero(has_gaps)) == 0:
        return has_gaps, np.empty(0)
    if isinstance(responses, list):
        missing = xp.stack([xp.isnan(responses[at]) for at in suspects])
    else:
        missing = xp.isnan(responses).T[backend.to_device(suspects)]
    return has_gaps, np.packbits(backend.to_host(missing), axis=1)


def _gaps_across(responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a matrix stored row by row. Transposing it unpacked would cost more than all the rest."""
    bits = np.zeros((-(-len(responses) // 8), responses.shape[1]), np.uint8)
    for bit in range(8 if responses.dtype.kind == "f" else 0):
        strip = np.isnan(responses[bit::8])
        if strip.any():
            bits[: len(strip)] |= strip.view(np.uint8) * np.uint8(1 << bit)
    has_gaps = np.bitwise_or.reduce(bits, axis=0) != 0
    return has_gaps, bits.T[has_gaps]
