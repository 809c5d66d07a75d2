"""Everything that needs a card, in under ten minutes, with the most telling steps first.

Needs only the dependencies, CuPy, pytest and Hypothesis. Results are written as they come. Exits
with 1 if any step fails.
"""

import argparse
import importlib.util
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import gpu_regress as gr
from benchmarks.suites.gpu_models import FEATURES, mixed_columns, scan_arrays
from gpu_regress.backends import host
from gpu_regress.backends.cuda import cards, self_check
from gpu_regress.backends.cuda.backend import CudaBackend, compiled
from tests.cuda.catalogue import NARROW, WIDE, cases, sized

ROOT = Path(__file__).parent.parent
# What each step may take, besides what those before it left over.
SECONDS = {
    "warm": 70,
    "warm-card": 20,
    "cuda-tests": 90,
    "headline": 70,
    "other-tests": 100,
    "models": 100,
    "small-cases": 20,
    "memcheck": 40,
    "racecheck": 60,
}


def compile_for_card() -> None:
    """Into CuPy's cache, on every core: NVRTC does not hold the interpreter's lock."""
    xp = cards.cupy()
    kernels = [compiled(xp, sized(*case)[1]) for case in cases(NARROW, WIDE)]
    with ThreadPoolExecutor(host().threads) as pool:
        list(pool.map(lambda kernel: kernel.compile(), kernels))


def small_cases() -> None:
    """Every kernel on its own example, narrow and wide, and each model, for the sanitizers."""
    card = CudaBackend()
    for case in cases(NARROW, WIDE):
        sizes, variant = sized(*case)
        assert not self_check.mismatches(variant, sizes, card), case
    formula, columns = mixed_columns()
    on_card = {name: card.to_device(values) for name, values in columns.items()}
    for model, options in FEATURES.values():
        model(formula, on_card, by="g", **options).diagnostics()
    y, x, covariates = scan_arrays(100, 40, 20)
    for max_p in (None, 0.01):
        gr.scan(y, card.to_device(x), covariates, max_p=max_p)


def commands(scale: float, results: Path) -> dict[str, list[str] | None]:
    """Each step's command; `None` if its tool is not installed."""
    python = [sys.executable, "-m"]
    tests = [*python, "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", "--tb=short"]
    if scale == 1 and importlib.util.find_spec("xdist"):
        tests += ["-n", str(min(host().threads, 14))]
    few = ["tests/cuda/test_translator.py"]
    timings = [*python, "benchmarks", f"--scale={scale}", f"--json={results}", "--append"]
    own = [*python, "benchmarks.gpu_check"]
    sanitizer = shutil.which("compute-sanitizer")
    watched = ["--error-exitcode", "1", *own, "--small-cases"]
    return {
        "warm": [*python, "gpu_regress", "compile"],  # what the card is checked against
        "warm-card": [*own, "--compile"],
        "cuda-tests": tests + (["tests/cuda"] if scale == 1 else few),
        "headline": [*timings, "gpu"],
        "other-tests": tests + (["--ignore=tests/cuda"] if scale == 1 else few),
        "models": [*timings, "--repeats=1", "gpu_models"],
        "small-cases": [*own, "--small-cases"],  # compiles them, so that the sanitizers need not
        "memcheck": [sanitizer, "--tool", "memcheck", *watched] if sanitizer else None,
        "racecheck": [sanitizer, "--tool", "racecheck", *watched] if sanitizer else None,
    }


def run_step(command: list[str], seconds: float) -> str:
    process = psutil.Popen(command, cwd=ROOT)
    try:
        return "failed" if process.wait(seconds) else "passed"
    except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
        for each in (*process.children(recursive=True), process):
            each.kill()
        return "out of time"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("gpu_check.json"), metavar="FILE")
    parser.add_argument("--scale", type=float, default=1.0, help="share of full size")
    parser.add_argument("--steps", nargs="+", choices=SECONDS, default=list(SECONDS))
    parser.add_argument("--small-cases", action="store_true", help="run only what is sanitized")
    parser.add_argument("--compile", action="store_true", help="only compile the card's kernels")
    options = parser.parse_args(arguments)
    if problem := cards.why_unusable():
        parser.exit(2, f"{problem}\n")
    if options.small_cases or options.compile:
        (small_cases if options.small_cases else compile_for_card)()
        return 0
    results, started = options.json.resolve(), time.monotonic()
    results.write_text(json.dumps({"card": cards.describe(0)._asdict()}), "utf-8")
    steps: dict[str, str] = {}
    for name, command in commands(options.scale, results).items():
        if name in options.steps:
            spare = sum(SECONDS[each] for each in (*steps, name)) - (time.monotonic() - started)
            steps[name] = "not installed" if command is None else run_step(command, spare)
            print(f"{name}: {steps[name]}, at {time.monotonic() - started:.0f} s", flush=True)
            report = json.loads(results.read_text("utf-8")) | {"steps": steps}
            results.write_text(json.dumps(report, indent=1), "utf-8")
    return int(any(outcome not in ("passed", "not installed") for outcome in steps.values()))


if __name__ == "__main__":
    sys.exit(main())
