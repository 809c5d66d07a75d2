import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from gpu_regress.cli.commands import app


class Command:
    """Runs the command line in this process."""

    def __call__(self, *arguments, stdin=None, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    def table(self, *arguments, stdin=None, **reading):
        output = io.BytesIO(self(*arguments, stdin=stdin).stdout_bytes)
        return pd.read_csv(output, **reading)

    def mistake(self, *arguments):
        result = self(*arguments, status=2)
        assert result.stdout == ""
        assert result.stderr.count("Error:") == 1
        return result.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()


@pytest.fixture(scope="session")
def panel():
    """Shuffled groups with missing values, a missing key, and a baseline only in the last rows."""
    rng, n = np.random.default_rng(0), 9000
    data = pd.DataFrame(
        {
            "store": rng.choice([f"store number {at}" for at in range(60)], n),
            "region": rng.integers(0, 3, n),
            "day": rng.permutation(n),
            "kind": rng.choice(["b", "c", "d"], n),
            "week": rng.integers(0, 9, n),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 5, n),
            "w": rng.uniform(0.5, 2, n),
        }
    )
    data.loc[n - 300 :, "kind"] = "a"
    data["y"] = 1 + 0.1 * data.x + data.z + rng.normal(size=n)
    data["won"] = (data.x + rng.logistic(size=n) > 0).astype(int)
    data.loc[::97, "x"] = np.nan
    data.loc[5::150, "store"] = None
    return data


def assert_same(found, expected, tolerance=1e-10):
    pd.testing.assert_frame_equal(
        found, expected, rtol=tolerance, atol=1e-12, check_dtype=False, check_categorical=False
    )
