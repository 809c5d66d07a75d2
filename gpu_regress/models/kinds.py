"""What each kind of model does."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_regress.data.design import Batch
from gpu_regress.models.model import Model
from gpu_regress.models.ols import fit_ols
from gpu_regress.models.solution import Solution


class Kind(NamedTuple):
    fit: Callable[[Model, Batch], Solution]
    passes: int  # roughly how often it factors the rows, for choosing a backend


KINDS = {"ols": Kind(fit_ols, 1)}
