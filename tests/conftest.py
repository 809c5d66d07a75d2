import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent
REFERENCE = Path(os.environ.get("GPU_REGRESS_REFERENCE", ROOT.parent / "shared" / "reference"))

# Emulation is slow, so only these modules get it unless --stand-in is given.
ALSO_EMULATED = ("tests.cuda.test_device", "tests.ols.test_statuses", "tests.ols.test_rows")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--stand-in",
        action="store_true",
        help="run every test that takes a backend on the CuPy stand-in too",
    )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        emulated = metafunc.config.option.stand_in or metafunc.module.__name__ in ALSO_EMULATED
        names = ["cpu", *["stand-in"] * emulated, pytest.param("gpu", marks=pytest.mark.gpu)]
        metafunc.parametrize("backend", names, indirect=True)


@pytest.fixture
def backend(request):
    """The value for `backend=`: the CPU, the CuPy stand-in or a real card."""
    if request.param == "cpu":
        return "cpu"
    request.getfixturevalue("stand_in" if request.param == "stand-in" else "real_card")
    return "gpu"


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def card(request):
    """Makes `import cupy` give the stand-in, whose `Machine` this is, or a real card."""
    return request.getfixturevalue("stand_in" if request.param == "stand-in" else "real_card")


@pytest.fixture
def real_card():
    from gpu_regress.backends.cuda import cards

    if not cards.has_driver() or cards.why_unusable():
        pytest.skip("no CUDA device")
    return SimpleNamespace()


@pytest.fixture
def stand_in(monkeypatch, tmp_path_factory):
    pytest.importorskip("cupy")
    if not (sys.platform == "linux" and shutil.which("g++")):
        pytest.skip("the emulator needs g++ on Linux")
    from tests.cuda.stand_in import installed

    with installed(monkeypatch, tmp_path_factory.getbasetemp() / "notes") as machine:
        yield machine


@pytest.fixture(scope="session")
def reference():
    """The folder with R's and NIST's answers."""
    if not (REFERENCE / "cases.json").exists():
        pytest.skip("no reference answers; set GPU_REGRESS_REFERENCE to their folder")
    return REFERENCE
