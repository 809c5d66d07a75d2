"""Damaged caches, late threads and limits, most of which need a process of their own."""

import errno
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

import gpu_regress as gr
from cpu_fallback import CpuBackend, loader
from gpu_regress.backends import precompiling
from gpu_regress.cli.commands import app
from gpu_regress.kernels.language import FloatMatrix, kernel
from gpu_regress.kernels.totals import merge_totals

from .conftest import ROOT


def output_of(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=300)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.strip()


@kernel
def double_first_column(item: int, totals: FloatMatrix) -> None:
    totals[item, 0] *= 2.0


def compiles():
    """Whether a launch, as the first of a process, has to compile."""
    loader._load.cache_clear()
    totals = np.ones((3, 1))
    with mock.patch.object(loader, "compile_and_keep", wraps=loader.compile_and_keep) as compiling:
        CpuBackend().launch(double_first_column, 3, totals)
    assert (totals == 2).all()
    return compiling.called


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(loader, "_load", loader.cache(loader._load.__wrapped__))
    return tmp_path


def test_a_damaged_kernel_is_compiled_again(cache):
    assert compiles()
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:68], bytes(len(whole)), whole[:68] + bytes(64) + whole[132:]):
        path.write_bytes(damaged)
        assert compiles()
        assert not compiles()


def test_a_full_cache_disk_does_not_stop_a_kernel(cache, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert compiles()
    assert "cannot be kept (No space left" in caplog.text
    assert not list(cache.iterdir())


def test_a_compiled_kernel_runs_without_numba():
    data = {"x": [1, 2, 3], "y": [1, 3, 2]}
    gr.ols("y ~ x", data, backend="cpu")
    script = f"""
import sys, gpu_regress as gr
print(round(gr.ols("y ~ x", {data}, backend="cpu").estimate[0, 1], 9), "numba" in sys.modules)
"""
    assert output_of(script) == "0.5 False"


def test_compile_prepares_what_is_missing(cache, monkeypatch):
    monkeypatch.setattr(precompiling, "all_kernels", lambda: {"merge_totals": merge_totals})
    for expected in ("1 had to be compiled", "0 had to be compiled"):
        assert expected in CliRunner().invoke(app, ["compile"]).stderr
    assert loader.is_compiled(merge_totals)

    (blocked := cache / "a file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(blocked))
    monkeypatch.setattr(precompiling, "ProcessPoolExecutor", None)  # refused before any work
    result = CliRunner().invoke(app, ["compile"])
    assert result.exit_code == 2
    assert "cannot be kept" in result.stderr


def test_compile_stops_cleanly_when_interrupted_twice(tmp_path):
    script = """
import multiprocessing, os, signal, threading, time
from gpu_regress.cli import main

def interrupt():
    while not multiprocessing.active_children():
        time.sleep(0.05)
    for _ in range(2):
        time.sleep(0.5)
        os.killpg(0, signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt, daemon=True).start()
main()
"""
    result = subprocess.run(
        [sys.executable, "-c", script, "compile"],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=60,
        check=False,
    )
    assert result.stderr.startswith("Interrupted.")
    assert "spawn_main" not in result.stderr


def test_a_thread_can_fit_after_the_main_one_has_ended(tmp_path):
    script = """
import sys, threading
import gpu_regress as gr

def late():
    threading.main_thread().join()
    import numpy as np, pandas as pd
    row = np.arange(200_000)
    data = pd.DataFrame({"g": row % 50, "x": row % 7, "y": 2 * (row % 7)})
    data.to_parquet(path := sys.argv[1] + "/data.parquet")
    for given, memory in ((data, None), (path, None), (path, "4MB")):
        fit = gr.ols("y ~ x", given, by="g", threads=2, memory=memory, backend="cpu")
        print(round(fit.coefficients().estimate[1], 9))
    fit.save(sys.argv[1] + "/model")

threading.Thread(target=late).start()
"""
    assert output_of(script, tmp_path).split() == ["2.0"] * 3


def test_kernels_cannot_run_uncompiled(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with pytest.raises(gr.RegressError, match=r"NUMBA_DISABLE_JIT is set.*Unset it"):
        gr.ols("y ~ x", {"x": [1, 2, 3], "y": [1, 3, 2]})


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_what_a_limit_on_addresses_leaves_no_room_for_is_refused():
    script = """
import resource, numpy as np, psutil, gpu_regress as gr
row = np.arange(240_000)
data = {"g": row // 2, "k": row % 100, "many": row % 500, "y": row % 7}
gr.ols("y ~ k", data, by="g", backend="cpu")
limit = psutil.Process().memory_info().vms + 2 * 10**9
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
few = {name: values[:20_000] for name, values in data.items()}
for fit in (
    lambda: gr.ols("y ~ C(k)", data, by="g", backend="cpu"),
    lambda: gr.rolling("y ~ C(many)", few, window=600, backend="cpu"),
):
    try:
        fit()
    except gr.RegressError as error:
        print(error)
"""
    results, windows = output_of(script).splitlines()
    assert "need 5.2 GB" in results
    assert "need 4.0 GB" in windows
