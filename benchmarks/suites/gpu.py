"""On a card, with standard errors and synchronised: groups × rows × regressors."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.samples import Sample, shape_name
from gpu_regress.backends.cuda import cards

# The rows and regressors of a group, and the speed-up wanted over the libraries' QR routines.
SHAPES = {(50, 1): 10, (12, 2): 10, (100, 5): 10, (200, 8): 10, (1000, 20): 3, (5000, 50): 3}
CARD_BYTES, HOST_BYTES = 2**31, 2**31
LOOPED_GROUPS = 500  # for a peer that makes a call for each group
FEATURES: dict[str, tuple[Callable[..., gr.Fit], dict[str, Any]]] = {
    "HC3": (gr.ols, {"cov": "HC3"}),
    "cluster": (gr.ols, {"cov": "cluster", "cluster": "unit"}),
    "HAC": (gr.ols, {"cov": "HAC", "lags": 4}),
    "two absorbed effects": (gr.ols, {"absorb": ["unit", "period"]}),
    "Poisson": (gr.glm, {"family": "poisson"}),
    "lasso": (gr.penalized, {"penalty": 0.1}),
    "rolling": (gr.rolling, {"window": 30}),
}


def run(bench: Bench) -> None:
    if cards.why_unusable():
        print(f"\nSkipped. {cards.why_unusable()}")
        return
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xp = cards.cupy()
    bench.synchronize, before = xp.cuda.runtime.deviceSynchronize, bench.synchronize
    try:
        for part in (_device_data, _host_data, _auto, _features):
            part(bench, xp)
            xp.get_default_memory_pool().free_all_blocks()
    finally:
        bench.synchronize = before


def _stack(xp: Any, n_bytes: int, n_rows: int, n_regressors: int) -> tuple[Any, Any]:
    """Made on the card from a small block, each group scaled differently."""
    n_groups = max(n_bytes // (8 * n_rows * (n_regressors + 2)), 2)
    x, y = map(xp.asarray, Sample.equal(min(n_groups, 64), n_rows, n_regressors).stacked())
    chosen = xp.arange(n_groups) % len(x)
    return x[chosen], y[chosen] * (1 + xp.arange(n_groups)[:, None] / n_groups)


def _lstsq(x: Any, y: Any, backend: str = "auto") -> Callable[[], Any]:
    return lambda: gr.lstsq(x, y, backend=backend).estimate  # standard errors come with it


def _device_data(bench: Bench, xp: Any) -> None:
    n_bytes = bench.scaled(min(CARD_BYTES, cards.describe(0).memory // 12))
    block = xp.zeros(n_bytes // 8)
    bandwidth = 2 * block.nbytes / bench.seconds(block.copy)
    bench.figure("memory bandwidth", bandwidth / 1e9, "GB/s")
    for (n_rows, n_regressors), target in SHAPES.items():
        n_rows = n_rows if bench.scale == 1 else min(n_rows, 2 * n_regressors + 4)
        x, y = _stack(xp, n_bytes, n_rows, n_regressors)
        case = f"on the card, {shape_name(len(x), n_rows, n_regressors)}"
        if not bench.wants(case):
            continue
        ours = Entry("lstsq", _lstsq(x, y), xp.asnumpy)
        seconds = bench.compare(case, ours, *_qr_peers(xp, x, y), target=target)
        if n_regressors <= 8:
            bench.compare(f"{case}, normal equations", ours, _normal_equations(x, y), target=1)
            share = (x.nbytes + y.nbytes) / seconds / bandwidth
            bench.figure(
                f"{case}: of the bandwidth", share, at_least=0.5 if n_rows >= 100 else None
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


def _host_data(bench: Bench, xp: Any) -> None:
    if not bench.wants(case := "from the host, groups of 100 × 5"):
        return
    x, y = map(xp.asnumpy, _stack(xp, bench.scaled(HOST_BYTES), 100, 5))
    n_bytes = min(x.nbytes, 2**28)
    pinned = np.frombuffer(xp.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)
    target, stream = xp.empty(n_bytes, np.uint8), xp.cuda.Stream()
    rate = n_bytes / bench.seconds(lambda: target.set(pinned, stream=stream))
    bench.figure("pinned transfer", rate / 1e9, "GB/s")
    share = (x.nbytes + y.nbytes) / bench.seconds(_lstsq(x, y, "gpu")) / rate
    bench.figure(f"{case}: of the pinned rate", share, at_least=0.7)


def _auto(bench: Bench, xp: Any) -> None:
    for n_rows in (10**power for power in range(2, 9)):
        if bench.wants(case := f"auto, {n_rows:,} rows") and n_rows <= 10**8 * bench.scale:
            x, y = map(xp.asnumpy, _stack(xp, 56 * n_rows, 50, 5))
            ours, *named = (Entry(name, _lstsq(x, y, name)) for name in ("auto", "cpu", "gpu"))
            bench.compare(
                case, ours, *(replace(each, prepare=each.run) for each in named), target=1 / 1.2
            )


def feature_columns(n_groups: int) -> tuple[str, dict[str, Any]]:
    sample = Sample.equal(n_groups, 100, 3)
    panel = {"unit": sample.position // 10, "period": sample.position % 10}
    return sample.formula, sample.columns | panel | {"y": np.abs(sample.columns["y"]).round()}


def _features(bench: Bench, xp: Any) -> None:
    n_groups = bench.scaled(100_000)
    formula, columns = feature_columns(n_groups)
    on_card = {name: xp.asarray(values) for name, values in columns.items()}
    for name, (model, options) in FEATURES.items():
        if bench.wants(case := f"{name} on the card, {shape_name(n_groups, 100, 3)}"):

            def fit(data: Any, backend: str, model: Any = model, options: Any = options) -> Entry:
                def estimate() -> Any:
                    return model(formula, data, by="g", backend=backend, **options).estimate

                return Entry(backend, estimate, xp.asnumpy, tolerance=1e-9, prepare=estimate)

            bench.compare(case, fit(on_card, "gpu"), fit(columns, "cpu"))
