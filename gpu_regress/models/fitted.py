"""A model with its solution and its keys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from gpu_regress.backends import to_host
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

    def of_input(self, per_row: Any, first_row: int = 0) -> Any:
        """From an entry for each row of the input, those of the rows that have a window."""
        rows = self.solution.extras.get("input_row")
        if rows is None:
            return per_row
        return per_row.take(to_host(rows[:: self.model.n_responses]) - first_row)

    def keys_as_text(self, is_text: Callable[[str], bool]) -> pa.Table:
        """A new key such as `A7` turns a file's integer keys into text. The old ones must match."""
        keys = self.keys
        for at, field in enumerate(keys.schema):
            if pa.types.is_integer(field.type) and is_text(field.name):
                keys = keys.set_column(at, field.name, keys[at].cast(pa.large_string()))
        return keys

    def __getattr__(self, name: Literal["keys"]) -> pa.Table:  # type: ignore[misc]
        """Make a stack's keys on first use: a fit that is only read as arrays needs none."""
        if name != "keys":
            raise AttributeError(name)
        n_groups = len(self.solution) // self.model.n_responses
        return vars(self).setdefault(name, numbered_keys(self.model.spec, n_groups))
