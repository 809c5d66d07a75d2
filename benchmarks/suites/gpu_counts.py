"""What each model asks of a card, counted in the emulator and by the compiler: no timings."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import gpu_regress as gr
from benchmarks.harness import Bench
from benchmarks.samples import Sample, shape_name
from benchmarks.suites.gpu_models import FEATURES, feature_columns, scan_arrays

SHAPES = ((640, 100, 5), (1, 100_000, 3), (4, 2000, 49))
WORK = ("Call", "Launches", "CuPy operations", "Synchronisations", "Threads")
WORK += ("Longest threads' share", "Cache lines a load")
USAGE = ("Kernel", "Terms", "Registers", "Bytes spilled", "Float64 instructions a row")


def run(bench: Bench) -> None:
    try:
        import pytest

        from tests.cuda.stand_in import installed
    except ImportError as error:
        print(f"\nSkipped. {error}")
        return
    with (
        pytest.MonkeyPatch.context() as patches,
        tempfile.TemporaryDirectory() as notes,
        installed(patches, Path(notes)) as machine,
    ):
        _calls(bench, machine)
    _kernels(bench)


def _calls(bench: Bench, machine: Any) -> None:
    import cupy

    from tests.cuda.counting import count

    def show(case: str, call: Any) -> None:
        if bench.wants(case):
            *whole, share, lines = count(machine, call)
            bench.counts(WORK, case, *whole, round(share, 5), round(lines, 1))

    x, y = map(cupy.asarray, Sample.equal(*SHAPES[0]).stacked())
    show(f"lstsq, {shape_name(*SHAPES[0])}", partial(gr.lstsq, x, y))
    for shape in SHAPES if bench.scale == 1 else [(2, 100, 3)]:
        formula, columns = feature_columns(*shape)
        on_card = {name: cupy.asarray(values) for name, values in columns.items()}
        for name, (model, options) in FEATURES.items():
            call = partial(model, formula, on_card, by="g", **options)
            show(f"{name}, {shape_name(*shape)}", call)
    for n_responses, max_p in ((1, None), (50, 1e-5)):
        y, x, covariates = scan_arrays(1000, bench.scaled(2000, 50), n_responses)
        call = partial(gr.scan, y, cupy.asarray(x), covariates, max_p=max_p)
        show(f"scan, {n_responses} × 1,000 × {x.shape[1]:,}", call)


def _kernels(bench: Bench) -> None:
    from tests.cuda.catalogue import cases, sized
    from tests.cuda.nvrtc import compile_for, float64_in_main_loop

    for name, terms, weights in cases(6, 9, 11, 50) if bench.scale == 1 else cases(2)[:1]:
        if bench.wants(name) and weights == 0:
            sizes, variant = sized(name, terms)
            usage = compile_for(variant, "sm_90")
            per_row = float64_in_main_loop(usage) if variant.stage else None
            per_row = "" if per_row is None else round(per_row / sizes["height"], 1)
            bench.counts(USAGE, name, terms, usage.registers, usage.spilled, per_row)
