"""On a card, with standard errors and synchronised: groups × rows × regressors."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.samples import Sample, shape_name
from gpu_regress.backends.cuda import cards

# The rows and regressors of a group, and the speed-up wanted over the libraries' QR routines.
SHAPES = {(50, 1): 10, (12, 2): 10, (100, 5): 10, (200, 8): 10, (1000, 20): 3, (5000, 50): 3}
CARD_BYTES, HOST_BYTES = 5_600_000_000, 2**32
LOOPED_GROUPS = 500  # for a peer that makes a call for each group


def run(bench: Bench) -> None:
    on_a_card(bench, _device_data, _columns, _host_data)


def on_a_card(bench: Bench, *parts: Callable[[Bench, Any], None]) -> None:
    if cards.why_unusable():
        print(f"\nSkipped. {cards.why_unusable()}")
        return
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xp = cards.cupy()
    bench.synchronize, before = xp.cuda.runtime.deviceSynchronize, bench.synchronize
    try:
        for part in parts:
            part(bench, xp)
            xp.get_default_memory_pool().free_all_blocks()
    finally:
        bench.synchronize = before


def stack_on_card(xp: Any, n_bytes: int, n_rows: int, n_regressors: int) -> tuple[Any, Any]:
    """Made on the card from a small block, each group scaled differently."""
    n_groups = max(n_bytes // (8 * n_rows * (n_regressors + 2)), 2)
    x, y = map(xp.asarray, Sample.equal(min(n_groups, 64), n_rows, n_regressors).stacked())
    chosen = xp.arange(n_groups) % len(x)
    return x[chosen], y[chosen] * (1 + xp.arange(n_groups)[:, None] / n_groups)


def lstsq_of(x: Any, y: Any, backend: str = "auto") -> Callable[[], Any]:
    return lambda: gr.lstsq(x, y, backend=backend).estimate  # standard errors come with it


def _device_data(bench: Bench, xp: Any) -> None:
    n_bytes = bench.scaled(min(CARD_BYTES, cards.describe(0).memory // 12))
    block = xp.zeros(n_bytes // 8)
    bandwidth = 2 * block.nbytes / bench.seconds(block.copy)
    del block
    bench.figure("memory bandwidth", bandwidth / 1e9, "GB/s")
    for (n_rows, n_regressors), target in SHAPES.items():
        n_rows = n_rows if bench.scale == 1 else min(n_rows, 2 * n_regressors + 4)
        x, y = stack_on_card(xp, n_bytes, n_rows, n_regressors)
        case = f"on the card, {shape_name(len(x), n_rows, n_regressors)}"
        if not bench.wants(case):
            continue
        ours = Entry("lstsq", lstsq_of(x, y), xp.asnumpy)
        seconds = bench.compare(case, ours, *_qr_peers(xp, x, y), target=target)
        if n_regressors <= 8:
            bench.compare(f"{case}, normal equations", ours, _normal_equations(x, y), target=1)
            share = (x.nbytes + y.nbytes) / seconds / bandwidth
            bench.figure(
                f"{case}: of the bandwidth", share, at_least=0.7 if n_rows >= 100 else None
            )


def _qr_peers(xp: Any, x: Any, y: Any) -> list[Entry]:
    few = min(LOOPED_GROUPS, len(x))
    some = max(len(x) // 20, few)

    def cupy_qr() -> Any:
        q, r = xp.linalg.qr(x[:few])
        return xp.linalg.solve(r, q.transpose(0, 2, 1) @ y[:few, :, None])[..., 0]

    def torch_lstsq() -> Any:
        import torch

        return torch.linalg.lstsq(
            torch.from_dlpack(x[:some]), torch.from_dlpack(y[:some])[..., None]
        )[0][..., 0]

    def jax_qr() -> Any:
        import jax

        jax.config.update("jax_enable_x64", True)
        q, r = jax.numpy.linalg.qr(jax.numpy.from_dlpack(x[:some]))
        effects = q.transpose(0, 2, 1) @ jax.numpy.from_dlpack(y[:some])[..., None]
        return jax.scipy.linalg.solve_triangular(r, effects)[..., 0].block_until_ready()

    peers = [
        Entry("cupy.linalg.qr", cupy_qr, xp.asnumpy, share=few / len(x)),
        Entry("torch.linalg.lstsq", torch_lstsq, lambda b: b.cpu().numpy(), share=some / len(x)),
        Entry("JAX's QR", jax_qr, share=some / len(x)),
    ]
    return [replace(peer, prepare=peer.run) for peer in peers]  # each compiles or loads at first


def _normal_equations(x: Any, y: Any) -> Entry:
    def solve() -> Any:
        import torch

        a, b = torch.from_dlpack(x), torch.from_dlpack(y)[..., None]
        return torch.linalg.solve(a.mT @ a, a.mT @ b)[..., 0]

    return Entry("PyTorch", solve, lambda b: b.cpu().numpy(), prepare=solve)


def _columns(bench: Bench, xp: Any) -> None:
    """The same rows through a formula, whose key must be grouped first."""
    n_bytes = bench.scaled(min(CARD_BYTES, cards.describe(0).memory // 12))
    x, y = stack_on_card(xp, n_bytes, 100, 5)
    columns = {f"x{at}": x[..., at].ravel() for at in range(1, 6)}
    formula, size = f"y ~ {' + '.join(columns)}", shape_name(len(x), 100, 5)
    columns |= {"y": y.ravel(), "g": xp.arange(y.size) // 100}
    for order in ("sorted", "shuffled"):
        if bench.wants(case := f"ols on the card, {order} columns, {size}"):
            if order == "shuffled":
                rows = xp.argsort(xp.sin(xp.arange(y.size) ** 1.5))
                columns = {name: values[rows] for name, values in columns.items()}
            seconds = bench.seconds(partial(gr.ols, formula, columns, by="g"))
            bench.figure(case, seconds * 1e3, "ms")


def _host_data(bench: Bench, xp: Any) -> None:
    if not bench.wants(case := "from the host, groups of 100 × 5"):
        return
    x, y = map(xp.asnumpy, stack_on_card(xp, bench.scaled(HOST_BYTES), 100, 5))
    n_bytes = min(x.nbytes, 2**28)
    pinned = np.frombuffer(xp.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)
    target, stream = xp.empty(n_bytes, np.uint8), xp.cuda.Stream()
    rate = n_bytes / bench.seconds(lambda: target.set(pinned, stream=stream))
    bench.figure("pinned transfer", rate / 1e9, "GB/s")
    share = (x.nbytes + y.nbytes) / bench.seconds(lstsq_of(x, y, "gpu")) / rate
    bench.figure(f"{case}: of the pinned rate", share, at_least=0.7)
