"""NVRTC builds every kernel for real cards, within a budget of registers and local memory."""

import pytest

from tests.cuda.catalogue import cases, sized
from tests.cuda.nvrtc import compile_for, float64_in_main_loop

pytest.importorskip("cuda.bindings.nvrtc")

NEEDS_LOCAL_MEMORY = {
    ("approach_maxima", 30): 128,  # never launched: a card gives no head start to a wide fit
    ("shrink_estimates", 2): 192,  # its matrix, whose columns the active set chooses at run time
    ("measure_fold_errors", 2): 216,  # the same, with one more row
    ("roll_clear_windows", 2): 800,  # only the CPU launches it
}


def pytest_generate_tests(metafunc):
    if "architecture" in metafunc.fixturenames:
        fuller = metafunc.config.option.stand_in
        # The other ways of reading rows are code that all kernels share, so one stands for them.
        chosen = [c for c in cases(2, 30) if fuller or c[2] == 0 or c[0] == "factor_and_solve"]
        metafunc.parametrize(("name", "terms", "weights"), chosen)
        metafunc.parametrize("architecture", ["sm_90", *["sm_89"] * fuller])


def test_kernel_compiles_and_keeps_out_of_local_memory(name, terms, weights, architecture):
    usage = compile_for(sized(name, terms, weights)[1], architecture)
    assert usage.stack <= NEEDS_LOCAL_MEMORY.get((name, terms), 64)


@pytest.mark.parametrize(
    ("name", "terms", "registers", "stack"),
    [
        ("factor_and_solve", 2, 170, 0),
        ("factor_and_solve", 9, 255, 0),
        ("factor_and_solve", 11, 255, 0),
        ("factor_tiles", 11, 255, 0),
        ("factor_tiles_in_teams", 12, 128, 0),
        ("factor_tiles_in_teams", 50, 128, 0),
        ("factor_tiles_in_teams", 300, 128, 64),
        ("roll_windows", 4, 255, 0),
        ("solve_factors", 6, 255, 0),
        ("solve_factors", 9, 255, 200),
    ],
)
def test_the_main_kernels_keep_to_their_budget(name, terms, registers, stack):
    usage = compile_for(sized(name, terms)[1], "sm_90")
    assert usage.registers <= registers
    assert usage.stack <= stack


def test_the_main_kernel_does_little_more_arithmetic_than_it_must():
    sizes, variant = sized("factor_and_solve", 6)
    usage = compile_for(variant, "sm_90")
    assert usage.stack == 0
    assert 50 <= float64_in_main_loop(usage) / sizes["height"] <= 90
