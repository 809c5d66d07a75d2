"""The generated CUDA source gives the CPU's results."""

import pytest

from gpu_regress.backends.cuda.backend import CudaBackend
from gpu_regress.backends.cuda.self_check import mismatches
from gpu_regress.kernels import model_codes
from gpu_regress.models.glm.families import FAMILIES
from tests.cuda.catalogue import NARROW, WIDE, cases, sized

VARIANCES_AND_LINKS = sorted(
    {
        (family.variance, link.code)
        for family in FAMILIES.values()
        for link in (family.link, *family.other_links)
        if link.code is not None
    }
)


def pytest_generate_tests(metafunc):
    if "weights" in metafunc.fixturenames:
        further = (1, 3, 9, 150) if metafunc.config.option.stand_in else ()
        metafunc.parametrize(("name", "terms", "weights"), cases(NARROW, WIDE, *further))


def test_kernel_matches_the_cpu(card, name, terms, weights):
    sizes, variant = sized(name, terms, weights)
    for card.backwards in (False, True):
        assert mismatches(variant, sizes, CudaBackend()) == []


@pytest.mark.parametrize(
    ("name", "terms", "changes"),
    [
        ("factor_and_solve", 1, {}),
        ("factor_and_solve", 9, {}),  # some of its scratch is in shared memory
        ("solve_factors", 150, {}),  # too much for shared memory
        ("factor_tiles", 3, {"constant": 0}),
        ("factor_tiles", 4, {"constant": 3, "width": 2, "weights": None}),
        ("factor_tiles_in_teams", 5, {"constant": 2, "width": 17}),
        ("factor_tiles_in_teams", 600, {}),
        *[
            (name, terms, {"variance": variance, "link": link})
            for variance, link in VARIANCES_AND_LINKS
            for name, terms in (("reweigh_rows", 2), ("approach_maxima", 11))
        ],
        ("sum_score_products", 3, {"method": model_codes.CLUSTER}),
        ("sum_score_products", 3, {"method": model_codes.BARTLETT, "lags": 3}),
        ("sum_score_products", 3, {"method": model_codes.BARTLETT, "lags": 300}),
        ("sum_score_products", 3, {"method": model_codes.BARTLETT, "lags": 2, "in_windows": 1}),
    ],
)
def test_other_variants_match_the_cpu(card, name, terms, changes):
    sizes, variant = sized(name, terms, **changes)
    for card.backwards in (False, True):
        assert mismatches(variant, sizes, CudaBackend()) == []
