"""Each small number of columns has a loop of its own on the CPU."""

import numpy as np
import pytest

from gpu_regress.backends import host
from gpu_regress.data.design import Batch, Columns, Design
from gpu_regress.data.table import Column
from gpu_regress.data.variables import Variables
from gpu_regress.kernels.narrow import NARROW_COLUMNS
from gpu_regress.kernels.packed import entry_at
from gpu_regress.models.factoring import factor


@pytest.mark.parametrize("terms", range(NARROW_COLUMNS + 1))
def test_every_width_gives_numpys_factor(terms, monkeypatch):
    sizes, backend = [300] * 8 + [9, 131, 5000], host(1)
    offsets = np.cumsum([0, *sizes])
    values = np.random.default_rng(terms).normal(size=(offsets[-1], terms + 1))
    columns = Columns([Column(values[:, j]) for j in range(terms)], values[:, terms])
    batch, zeros = Batch.of(Variables.of({"all": values}), offsets, backend), np.zeros

    def with_scratch_of_nans(shape, dtype=float):
        return np.full(shape, 255, dtype) if dtype is np.uint8 else zeros(shape, dtype)

    with monkeypatch.context() as patch:
        patch.setattr(np, "zeros", with_scratch_of_nans)
        factors = factor(Design(batch, lambda _: columns, terms))
    i, j = np.triu_indices(terms + 1)
    for found, rows in zip(factors, np.split(values, offsets[1:-1]), strict=True):
        r = np.linalg.qr(rows, "r")
        r *= np.sign(r.diagonal())[:, None]
        np.testing.assert_allclose(found[entry_at(i, j)], r[i, j], rtol=0, atol=1e-12)
