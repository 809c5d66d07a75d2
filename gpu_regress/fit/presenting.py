"""The methods of `Fit` that show it: text, plots and HTML."""

from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array
from gpu_regress.execution.in_memory import Fitted
from gpu_regress.fit.statistics import Statistics
from gpu_regress.fit.tables import Tables
from gpu_regress.report import text
from gpu_regress.report.results import Results


def _tabulate(fitted: Fitted, name: str, *arguments: Any) -> pa.Table:
    tables = Tables(fitted, Statistics(fitted.model, fitted.solution, threads=1))
    with np.errstate(all="ignore"):
        return getattr(tables, name)(*arguments)


class Presenting:
    _fitted: Fitted
    _stats: Statistics
    _tables: Tables

    def _results(self) -> Results:
        stats = self._stats

        def statistic(name: str) -> Array:
            with np.errstate(all="ignore"), stats.backend.active():
                return getattr(stats if hasattr(Statistics, name) else stats.solution, name)

        return Results(self._fitted, self._tables.keys, stats.status_codes, statistic, _tabulate)

    def __repr__(self) -> str:
        return text.brief(self._results())

    def summary(self, key: Any = ...) -> str:
        """One group's regression table or, without a key, an overview of all. It fits 80 columns.

        `key` is a value of `by`, or a tuple for several columns; `None` is the missing key. It may
        go on to name a rolling window's `order` (else the last) and the response (else each).
        """
        results = self._results()
        return text.overview(results) if key is ... else text.group_summary(results, key)
