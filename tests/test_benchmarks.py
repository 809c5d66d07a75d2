"""The benchmarks run, at toy size, and notice a wrong answer."""

import json
import pkgutil

import numpy as np
import pytest

from benchmarks import suites
from benchmarks.__main__ import main
from benchmarks.harness import Bench, Entry

# These need a card or reference answers, or cannot be made small.
LEFT_OUT = {"accuracy", "files", "gpu", "gpu_counts", "gpu_models", "reports", "scale"}
SUITES = [each.name for each in pkgutil.iter_modules(suites.__path__) if each.name not in LEFT_OUT]


@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_runs_without_its_peers(suite, tmp_path, capsys):
    pytest.importorskip("polars")
    saved = tmp_path / "results.json"
    assert main([suite, "--scale=0.001", "--repeats=0", "--no-peers", f"--json={saved}"]) == 0
    results, printed = json.loads(saved.read_text())["results"], capsys.readouterr().out
    assert results
    assert all(f"| {result['case']} |" in printed for result in results)


@pytest.mark.parametrize(
    ("theirs", "result"),
    [([1, 2], "met"), ([1, 2.001], "WRONG"), ([1, np.nan], "WRONG"), ([1, 2, 3], "WRONG")],
)
def test_answers_are_compared(theirs, result):
    bench = Bench(repeats=1)
    bench.compare("case", Entry("ours", lambda: [1, 2]), Entry("peer", lambda: theirs), target=0)
    assert bench.records[0]["result"] == result


def test_a_peer_that_is_not_installed_is_left_out(capsys):
    def absent():
        raise ImportError

    bench = Bench(repeats=1)
    bench.compare("case", Entry("ours", lambda: [1]), Entry("peer", absent), target=2)
    assert (bench.records[0]["ratio"], bench.records[0]["result"]) == (None, "")
    assert "peer is not installed" in capsys.readouterr().out
