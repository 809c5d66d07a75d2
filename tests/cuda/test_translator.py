"""The translator keeps Python's meaning or refuses, and the emulator notices what it should."""

from typing import Annotated

import numpy as np
import pytest

from gpu_regress.backends.cuda.backend import CudaBackend
from gpu_regress.backends.cuda.expressions import UnsupportedError
from gpu_regress.backends.cuda.layout import choose_variant
from gpu_regress.backends.cuda.source import cuda_source
from gpu_regress.kernels.language import FloatMatrix, Floats, Ints, Scratch, kernel, team


def run(function, *arrays, n_items=1):
    backend = CudaBackend()
    on_card = [backend.to_device(array) for array in arrays]
    backend.launch_variant(choose_variant(kernel(function), ()), n_items, on_card)
    return backend.to_host(on_card[-1])


def arithmetic(item: int, given: Ints, out: FloatMatrix) -> None:
    a, b = given[2 * item], given[2 * item + 1]
    out[item, 0], out[item, 1], out[item, 2] = a // b, a % b, a / b
    a, b = b, a
    stop = 3
    for _ in range(stop):
        stop += 1
        out[item, 3] += a - b
    out[item, 4] = 1 if -8 < a < b <= 7 else 0


def test_integers_swaps_and_ranges_mean_what_they_do_in_python(card):
    given = np.array([7, 2, -7, 2, 7, -2, -7, -2, 6, -3, 2**40 + 1, 2**33])
    expected = np.zeros((6, 5))
    for item in range(6):
        arithmetic(item, given, expected)
    np.testing.assert_array_equal(run(arithmetic, given, np.zeros((6, 5)), n_items=6), expected)


def counter_after_loop(item: int, out: Floats) -> None:
    for i in range(3):
        out[i] = 0.0
    out[0] = i


def negative_index(item: int, out: Floats) -> None:
    out[-1] = 0.0


def changing_type(item: int, out: Floats) -> None:
    total = 0
    total += out[0]


def falling_range(item: int, out: Floats) -> None:
    for i in range(3, 0, -1):
        out[i] = 0.0


def sliced(item: int, out: Floats) -> None:
    out[:2] = 0.0


def foreign_call(item: int, out: Floats) -> None:
    out[0] = np.tanh(out[0])


def members_value(item: int, out: Floats) -> None:
    last = 0.0
    for j in team(4):
        last = out[j]
    out[0] = last


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (counter_after_loop, "`i` is not set here"),
        (negative_index, "counts from the end"),
        (changing_type, "would change its type"),
        (falling_range, "positive number"),
        (sliced, "outside the subset"),
        (foreign_call, "np.tanh"),
        (members_value, "`last` is not set here"),
    ],
)
def test_what_cpp_would_get_wrong_is_refused(function, named):
    with pytest.raises(UnsupportedError, match=named):
        cuda_source(choose_variant(kernel(function), ()))


def racing(
    item: int,
    out: Floats,
    own: Annotated[FloatMatrix, Scratch(4, 1, scope="member")],
    seen: Annotated[FloatMatrix, Scratch(1, 4, scope="team")],
) -> None:
    for j in team(4):
        seen[0, j] = j
        out[j] = seen[0, 0]


def test_the_emulator_shows_a_race_in_one_of_its_orders(stand_in):
    assert run(racing, np.ones(4)).tolist() == [0, 0, 0, 0]
    stand_in.backwards = True
    assert np.isnan(run(racing, np.ones(4))[1:]).all()


def overrun(item: int, out: Floats) -> None:
    out[item + 1] = 0.0


def test_the_emulator_stops_at_a_stray_index(stand_in):
    with pytest.raises(AssertionError, match="out of bounds"):
        run(overrun, np.zeros(3), n_items=3)


def test_the_stand_in_is_stricter_than_numpy(stand_in):
    import cupy

    values = cupy.arange(3.0)
    for mistake in (
        lambda: np.asarray(values),
        lambda: values + np.ones(3),
        lambda: np.ones(3) + values,
        lambda: np.sum(values),
        lambda: cupy.max(values, initial=0),
        lambda: cupy.errstate,
    ):
        with pytest.raises((TypeError, AttributeError)):
            mistake()
