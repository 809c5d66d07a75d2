"""What each kind of model does. `rolling`, with a fit for each row, is run apart."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_regress.data.design import Batch
from gpu_regress.models.glm import fit_glm
from gpu_regress.models.model import Model
from gpu_regress.models.ols import fit_ols
from gpu_regress.models.penalized import fit_penalized
from gpu_regress.models.solution import Solution


class Kind(NamedTuple):
    fit: Callable[[Model, Batch], Solution]
    passes: int  # roughly how often it factors the rows, for choosing a backend


KINDS = {"ols": Kind(fit_ols, 1), "glm": Kind(fit_glm, 12), "penalized": Kind(fit_penalized, 1)}
ROLLING_PASSES = 20
