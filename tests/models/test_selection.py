"""Each group's quantiles, against NumPy's."""

import numpy as np
import pytest

from gpu_regress.backends import host
from gpu_regress.backends.cuda.backend import CudaBackend
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.quantiles import neighbours, quantiles
from gpu_regress.data.variables import Variables

PROBABILITIES = [0, 0.01, 0.25, 0.5, 2 / 3, 0.999, 1]
SIZES = [0, 1, 2, 3, 7, 100, 101, 0, 600, 9001, 50]
KINDS = {
    "normal": lambda random, n: random.normal(size=n),
    "sorted": lambda random, n: np.arange(n, dtype=float),
    "tied": lambda random, n: random.integers(-2, 3, n).astype(float),
    "constant": lambda random, n: np.full(n, 0.1),
    "offset": lambda random, n: 1e15 + random.standard_cauchy(n),
    "every size": lambda random, n: (
        random.choice([-1, 0, 1], n) * 10 ** random.uniform(-300, 300, n)
    ),
}


def sample(piece):
    return Columns([], *(piece.variables.get(name) for name in ("x", "weights", "frequency")))


def opened(backend):
    return host() if backend == "cpu" else CudaBackend()


def as_batch(sizes, backend, **columns):
    moved = {name: backend.to_device(column) for name, column in columns.items()}
    return Batch.of(Variables.of(moved), backend.to_device(np.cumsum([0, *sizes])), backend)


def expected(x, sizes, repeats=None):
    repeats = np.where(np.isnan(x), 0, 1 if repeats is None else repeats)
    cuts = np.cumsum(sizes)[:-1]
    groups = map(np.repeat, np.split(x, cuts), np.split(repeats, cuts))
    return [np.quantile(each if len(each) else [np.nan], PROBABILITIES) for each in groups]


@pytest.mark.parametrize("kind", KINDS)
def test_quantiles_are_those_of_numpy(kind, backend):
    random, backend = np.random.default_rng(0), opened(backend)
    x = KINDS[kind](random, sum(SIZES))
    x[random.random(len(x)) < 0.05] = np.nan
    with backend.active():
        found = backend.to_host(
            quantiles(Design(as_batch(SIZES, backend, x=x), sample, 0), PROBABILITIES)
        )
    np.testing.assert_allclose(found, expected(x, SIZES), rtol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
def test_no_guess_changes_a_quantile(kind, backend):
    backend, x = opened(backend), KINDS[kind](np.random.default_rng(0), sum(SIZES))
    with backend.active():
        design = Design(as_batch(SIZES, backend, x=x), sample, 0)
        truth = neighbours(design, 0.3).quantile
        for guesses in (truth, truth * 1.001, -truth, truth + np.inf, truth * np.nan):
            found = neighbours(design, 0.3, guesses).quantile
            np.testing.assert_array_equal(backend.to_host(found), backend.to_host(truth))


def test_frequencies_repeat_rows_and_weights_only_leave_them_out(backend):
    random, backend = np.random.default_rng(1), opened(backend)
    x, frequency = random.normal(size=sum(SIZES)), random.integers(0, 5, sum(SIZES))
    weights = random.choice([0, 0.1, 7], len(x))
    with backend.active():
        batch = as_batch(SIZES, backend, x=x, weights=weights, frequency=frequency)
        found = backend.to_host(quantiles(Design(batch, sample, 0), PROBABILITIES))
    np.testing.assert_allclose(found, expected(x, SIZES, frequency * (weights > 0)), rtol=1e-11)


def test_infinities_are_ordinary_values():
    x = np.array([np.inf, 1, -np.inf, 3, 2, np.inf, -np.inf, np.inf, 1e308])
    with host().active():
        found = quantiles(Design(as_batch([9], host(), x=x), sample, 0), np.arange(9) / 8)
    assert (found[0] == np.sort(x)).all()


def test_a_group_may_be_read_in_pieces():
    x = np.random.default_rng(2).exponential(size=20_000)

    def read(spans):
        return (Variables.of({"x": x[start:stop]}) for start, stop in spans)

    batch = Batch(host(), np.array([0, len(x)]), len(x), read, piece_rows=5000)
    with host().active():
        found = quantiles(Design(batch, sample, 0), PROBABILITIES)
    np.testing.assert_allclose(found, expected(x, [len(x)]))


def test_each_response_of_the_wanted_groups_has_its_own():
    x = np.random.default_rng(3).normal(size=(sum(SIZES), 2))
    design = Design(as_batch(SIZES, host(), x=x), sample, n_terms=0, n_responses=2)
    wanted = np.array(SIZES) % 2 == 1
    with host().active():
        found = quantiles(design.only(wanted), PROBABILITIES).reshape(len(SIZES), 2, -1)
    for at in range(2):
        np.testing.assert_allclose(found[wanted, at], np.array(expected(x[:, at], SIZES))[wanted])
