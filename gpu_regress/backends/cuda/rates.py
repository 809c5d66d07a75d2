"""Whether moving a job to a card pays."""

from gpu_regress.backends.protocol import Backend


def transfer_pays(n_bytes: int, n_operations: int, home: Backend) -> bool:
    return False
