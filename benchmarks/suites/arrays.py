"""`lstsq` with standard errors on stacked arrays: groups × rows × regressors."""

import gpu_regress as gr
from benchmarks.harness import Bench, Entry
from benchmarks.peers import normal_equations
from benchmarks.samples import Sample, shape_name

TARGETS = {
    (100_000, 50, 1): 3,
    (200_000, 12, 2): 3,
    (50_000, 100, 3): 3,
    (50_000, 100, 5): 2,
    (25_000, 200, 8): 2,
    (2_000, 1_000, 20): 2,
    (200, 5_000, 50): 1,
    (1, 5_000_000, 5): 2,
}


def run(bench: Bench) -> None:
    for (n_groups, n_rows, n_regressors), target in TARGETS.items():
        case = shape_name(n_groups, n_rows, n_regressors)
        if bench.wants(case):
            size = (
                (bench.scaled(n_groups), n_rows) if n_groups > 1 else (1, bench.scaled(n_rows, 99))
            )
            compare_stack(bench, case, Sample.equal(*size, n_regressors), target)


def compare_stack(bench: Bench, case: str, sample: Sample, target: float | None) -> None:
    x, y = sample.stacked()

    def ours() -> tuple[object, object]:
        fit = gr.lstsq(x, y, backend="cpu")
        return fit.estimate, fit.std_error

    entry = Entry("lstsq", ours, lambda result: result[0])
    bench.compare(case, entry, normal_equations(x, y), target=target)
