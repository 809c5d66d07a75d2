"""A model with its solution and its keys."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from gpu_regress.models.model import Model
from gpu_regress.models.solution import Solution
from gpu_regress.spec import Spec


def numbered_keys(spec: Spec, n_groups: int) -> pa.Table:
    return pa.table({spec.by[0]: np.arange(n_groups)})


@dataclass(frozen=True)
class Fitted:
    """A solved model. Fit f belongs to row `f // n_responses` of the keys."""

    model: Model
    keys: pa.Table  # may be given as `None` for a stack of groups
    solution: Solution
    backend: str  # that did the work

    def __post_init__(self) -> None:
        assert {*self.solution.extras} <= {*self.model.spec.estimator.extras}, "undeclared extras"
        if self.keys is None:
            del vars(self)["keys"]

    def __getattr__(self, name: Literal["keys"]) -> pa.Table:  # type: ignore[misc]
        """Make a stack's keys on first use: a fit that is only read as arrays needs none."""
        if name != "keys":
            raise AttributeError(name)
        n_groups = len(self.solution) // self.model.n_responses
        return vars(self).setdefault(name, numbered_keys(self.model.spec, n_groups))
