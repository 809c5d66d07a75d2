"""A Polars LazyFrame as a source. Each use runs its query for the model's columns alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gpu_regress.data.frames import Flavor, as_frame
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import MemorySource, RowMapper
from gpu_regress.formula.parse import Formula
from gpu_regress.models.binding import formula_of
from gpu_regress.models.fitted import Fitted
from gpu_regress.spec import Spec


@dataclass(frozen=True)
class LazySource:
    query: Any
    resources: Resources

    def _collected(self, needed: list[str], optional: str | None = None) -> MemorySource:
        import polars as pl

        empty = as_frame(pl.DataFrame(schema=self.query.collect_schema()))
        empty.require(needed)
        wanted = {*needed, optional}
        # By place, since Polars would read some names as patterns. One column counts the rows.
        places = [at for at, name in enumerate(empty.names) if name in wanted] or [0]
        frame = as_frame(self.query.select(pl.nth(places)).collect())
        return MemorySource(lambda: frame, self.resources)

    def _rows(self, fitted: Fitted, with_response: bool, also: Sequence[str]) -> MemorySource:
        model = fitted.model
        return self._collected([*model.columns_needed(with_response), *also], model.spec.weights)

    def has(self, column: str) -> bool:
        return column in self.query.collect_schema()

    def is_unchanged(self) -> bool:
        return False

    def fit(self, spec: Spec, formula: Formula | None = None) -> tuple[Fitted, Flavor]:
        formula = formula or formula_of(spec, self.query.collect_schema().names())
        return self._collected([*formula.columns, *spec.option_columns]).fit(spec, formula)

    def row_tables(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Iterable[pa.Table]:
        return self._rows(fitted, with_response, also).row_tables(fitted, mapper, with_response)

    def row_frame(
        self, fitted: Fitted, mapper: RowMapper, with_response: bool, also: Sequence[str] = ()
    ) -> Any:
        return self._rows(fitted, with_response, also).row_frame(
            fitted, mapper, with_response, also
        )
