"""The command for a real card runs, at toy size, on the stand-in."""

import json
import sys

from benchmarks import __main__ as runner
from benchmarks import gpu_check
from benchmarks.suites import gpu, gpu_models
from benchmarks.suites.gpu_models import FEATURES
from gpu_regress.backends.cuda import self_check
from tests.cuda.catalogue import KERNELS


def test_the_whole_check_runs(stand_in, monkeypatch, tmp_path, pytestconfig):
    run_step, steps_so_far = gpu_check.run_step, []

    def with_the_stand_in(command, seconds):
        if command[2] == "benchmarks":  # another process would not have it
            return "failed" if runner.main(command[3:]) else "passed"
        if command[2] == "benchmarks.gpu_check":
            return "failed" if gpu_check.main(command[3:]) else "passed"
        steps_so_far.append(json.loads((tmp_path / "found.json").read_text()).get("steps", {}))
        return "passed" if "compile" in command else run_step(command, seconds)

    monkeypatch.setattr(gpu_check, "small_cases", lambda: None)  # the next test runs them
    monkeypatch.setattr(self_check, "verify", lambda *_: None)  # and test_kernels.py these
    if not pytestconfig.option.stand_in:  # each width needs its own builds
        monkeypatch.setattr(gpu, "SHAPES", {(12, 3): 10})
        monkeypatch.setattr(gpu_models, "SHAPES", gpu_models.SHAPES[:1])
    monkeypatch.setattr(gpu_check, "run_step", with_the_stand_in)
    monkeypatch.setattr(gpu_check.shutil, "which", lambda _: None)
    for peer in ("torch", "jax"):
        monkeypatch.setitem(sys.modules, peer, None)
    assert gpu_check.main(["--scale=0.00002", f"--json={tmp_path / 'found.json'}"]) == 0
    found = json.loads((tmp_path / "found.json").read_text())
    assert list(found["steps"].values()) == ["passed"] * 7 + ["not installed"] * 2
    assert list(steps_so_far[-1]) == ["warm", "warm-card", "cuda-tests", "headline"]
    cases = " ".join(result["case"] for result in found["results"])
    assert all(name in cases for name in (*FEATURES, "bandwidth", "pinned rate", "auto"))


def test_the_sanitizers_see_every_kernel(stand_in):
    gpu_check.small_cases()
    assert {launch.kernel for launch in stand_in.launches} == set(KERNELS)


def test_a_step_that_overruns_is_stopped():
    assert gpu_check.run_step([sys.executable, "-c", "while True: pass"], 0.2) == "out of time"


def without_optional_libraries(script):
    absent = (
        "cftime dask distributed jinja2 matplotlib mpmath openpyxl PIL playwright polars "
        "python_calamine sklearn statsmodels threadpoolctl websockets xarray xlsxwriter"
    )
    script = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n{script}"
    return gpu_check.run_step([sys.executable, "-c", script], 300)


def test_the_tests_load_and_a_scan_runs_without_the_optional_libraries():
    script = """
import pytest
import gpu_regress as gr
from benchmarks.gpu_check import scan_arrays

gr.scan(*scan_arrays(100, 40, 20), max_p=0.01)
sys.exit(pytest.main(["--collect-only", "-qq", "-m", "gpu", "-p", "no:cacheprovider"]))
"""
    assert without_optional_libraries(script) == "passed"
