import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    """The value for `backend=`."""
    if request.param == "gpu":
        pytest.skip("no CUDA device")
    return request.param


@pytest.fixture(scope="session")
def reference():
    """The folder with R's and NIST's answers."""
    folder = Path(os.environ.get("GPU_REGRESS_REFERENCE", ROOT.parent / "shared" / "reference"))
    if not (folder / "cases.json").exists():
        pytest.skip("no reference answers; set GPU_REGRESS_REFERENCE to their folder")
    return folder
