"""Everything that needs a card, in under eight minutes: tests, sanitizers, then benchmarks.

Needs only the dependencies, CuPy, pytest and Hypothesis. Exits with 1 if any step fails.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import gpu_regress as gr
from benchmarks.suites.gpu import FEATURES, feature_columns
from gpu_regress.backends.cuda import cards

ROOT = Path(__file__).parent.parent
SECONDS = {"tests": 200, "small cases": 40, "memcheck": 30, "racecheck": 40, "benchmarks": 160}


def small_cases() -> None:
    """A little of every kernel, for the sanitizers to watch."""
    xp = cards.cupy()
    formula, columns = feature_columns(3)
    on_card = {name: xp.asarray(values) for name, values in columns.items()}
    for model, options in FEATURES.values():
        model(formula, on_card, by="g", **options).diagnostics()
    gr.ols(formula, on_card, by="g").coefficients()
    gr.ols(f"{formula} + C(unit)", columns, backend="gpu").predict()
    random = np.random.default_rng(0)
    for n_rows, n_terms in ((2100, 14), (130, 120)):
        x = random.normal(size=(n_rows, n_terms))
        gr.lstsq(x, x[:, :3] + 1e-6 * random.normal(size=(n_rows, 3)), backend="gpu")
    row = np.arange(1200)
    long = {"x": np.sin(row), "y": np.cos(row * row), "age": row % 7, "year": row // 7 % 6}
    long["cohort"] = long["year"] - long["age"]
    effects = {"absorb": ["age", "year", "cohort"], "cluster": "age"}
    gr.ols("y ~ x", long, backend="gpu", **effects).test("x = 0")
    _ = gr.ols("y ~ x", long, backend="gpu").vcov


def commands(scale: float, results: Path) -> dict[str, list[str] | None]:
    """Each step's command; `None` if its tool is not installed."""
    python = [sys.executable, "-m"]
    tests = [*python, "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider"]
    if scale < 1:
        tests += ["tests/cuda/test_translator.py"]
    elif importlib.util.find_spec("xdist"):
        tests += ["-n", str(min(os.cpu_count() or 1, 12))]
    sanitizer = shutil.which("compute-sanitizer")
    watched = ["--error-exitcode", "1", *python, "benchmarks.gpu_check", "--small-cases"]
    return {
        "tests": tests,
        "small cases": [*watched[2:]],  # compiles them, so that the sanitizers need not
        "memcheck": [sanitizer, "--tool", "memcheck", *watched] if sanitizer else None,
        "racecheck": [sanitizer, "--tool", "racecheck", *watched] if sanitizer else None,
        "benchmarks": [
            *python,
            "benchmarks",
            "gpu",
            f"--scale={scale}",
            "--repeats=3",
            f"--json={results}",
        ],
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
    parser.add_argument("--small-cases", action="store_true", help="run only what is sanitized")
    options = parser.parse_args(arguments)
    if problem := cards.why_unusable():
        parser.exit(2, f"{problem}\n")
    if options.small_cases:
        small_cases()
        return 0
    results, started = options.json.resolve(), time.monotonic()
    results.unlink(missing_ok=True)
    steps: dict[str, Any] = {}
    for name, command in commands(options.scale, results).items():
        spare = sum(SECONDS[each] for each in (*steps, name)) - (time.monotonic() - started)
        steps[name] = "not installed" if command is None else run_step(command, spare)
        print(f"{name}: {steps[name]}", flush=True)
    measured = json.loads(results.read_text("utf-8")) if results.exists() else {}
    report = {"card": cards.describe(0)._asdict(), "steps": steps, **measured}
    results.write_text(json.dumps(report, indent=1), "utf-8")
    return int(any(outcome not in ("passed", "not installed") for outcome in steps.values()))


if __name__ == "__main__":
    sys.exit(main())
