"""The result of fitting."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpu_regress.backends import Array
from gpu_regress.data.arrays import GROUP, RESPONSE, WEIGHTS, design_array, frame_of_arrays
from gpu_regress.data.cubes import CubeFlavor, is_cube
from gpu_regress.data.frames import Flavor
from gpu_regress.errors import RegressError
from gpu_regress.execution.rereading import FittedRows
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.sources import DistributedWindows, MemorySource, Source, WindowFlavor
from gpu_regress.fit.as_arrays import AsArrays, read_only
from gpu_regress.fit.cube_source import open_data, with_keys
from gpu_regress.fit.datasets import windows_dataset
from gpu_regress.fit.every_group import for_every_group, lacks_keys
from gpu_regress.fit.keeping import window_diagnostics
from gpu_regress.fit.presenting import Presenting, tabulate
from gpu_regress.fit.questions import Questions
from gpu_regress.fit.rows import RowTable
from gpu_regress.fit.tables import Tables
from gpu_regress.inference.adjust import Adjustment
from gpu_regress.inference.distributions import check_level
from gpu_regress.inference.fama_macbeth import period_key
from gpu_regress.models.estimator import Method
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.refusals import not_offered
from gpu_regress.models.solution import Solution
from gpu_regress.models.standard_errors import checked_lags
from gpu_regress.models.status import STATUS_NAMES
from gpu_regress.spec import column_names


def _is_array(data: Any) -> bool:
    return hasattr(data, "__dlpack__") or isinstance(data, list | tuple)


class Fit(AsArrays, Questions, Presenting):
    """One regression for each group. Whatever is costly is computed on first use.

    Arrays have a row for each of `keys`, and live where the input did. Tables come back as the
    kind of frame that went in. Per-group results never depend on later changes to the input.
    """

    def __init__(
        self,
        fitted: Fitted | DistributedWindows,
        flavor: Flavor,
        source: Source | None = None,
        resources: Resources | None = None,
    ) -> None:
        self._held, self._flavor = fitted, flavor
        self._source = FittedRows(source, is_own=True) if source else None
        self._resources = source.resources if source else resources or Resources()
        self._like = fitted if isinstance(fitted, Fitted) else fitted.like
        self._model = self._like.model

    @cached_property
    def _fitted(self) -> Fitted:  # type: ignore[override]
        return self._held if isinstance(self._held, Fitted) else self._held.gather()

    @cached_property
    def _tables(self) -> Tables:  # type: ignore[override]
        return Tables(self._fitted, self._resources.threads)

    @property
    def _solution(self) -> Solution:
        return self._fitted.solution

    def __len__(self) -> int:
        return len(self._solution)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self._fitted, self._flavor)  # the input stays behind

    def _with(self, fitted: Fitted | DistributedWindows) -> Self:
        source = None if self._source is None else self._source.source
        return type(self)(fitted, self._flavor, source, self._resources)

    def __copy__(self) -> "Fit":
        return self._with(self._held)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Fit":
        return self.__copy__()  # nothing changes a fit, and its input is not part of it

    @property
    def terms(self) -> list[str]:
        """The names of the arrays' columns."""
        return list(self._model.terms)

    @cached_property
    def keys(self) -> Any:
        """The labels of the arrays' rows: a pandas `Index`, or a `MultiIndex` for several keys."""
        import pandas as pd

        keys = self._tables.keys
        if keys.num_columns == 0:
            return pd.RangeIndex(len(self))
        frame = (self._flavor if self._flavor.library == "pandas" else Flavor()).frame(keys)
        return (
            pd.Index(frame.iloc[:, 0]) if keys.num_columns == 1 else pd.MultiIndex.from_frame(frame)
        )

    @property
    def backend(self) -> str:
        """What did the fitting: `cpu`, `gpu:0` and so on."""
        return self._like.backend

    @property
    def estimate(self) -> Array:
        """(groups, terms); NaN for a dropped term."""
        return read_only(self._solution.estimate)

    @property
    def std_error(self) -> Array:
        """(groups, terms), by the fit's `cov`."""
        return read_only(self._solution.std_error)

    @property
    def statistic(self) -> Array:
        """(groups, terms): the estimate over its standard error."""
        return read_only(self._tables.stats.statistic)

    @property
    def p_value(self) -> Array:
        """(groups, terms), two-sided."""
        return read_only(self._tables.stats.p_value)

    @property
    def vcov(self) -> Array:
        """(groups, terms, terms), by the fit's `cov`."""
        self._require("vcov")
        return read_only(self._tables.stats.vcov)

    @property
    def n_obs(self) -> Array:
        """(groups,): the usable rows, each counted `frequency` times."""
        return read_only(self._tables.stats.n_obs)

    @property
    def rank(self) -> Array:
        """(groups,): the terms kept, and the absorbed effects."""
        return read_only(self._solution.rank)

    @property
    def df_resid(self) -> Array:
        """(groups,)"""
        return read_only(self._tables.stats.df_resid)

    @property
    def r_squared(self) -> Array:
        """(groups,); uncentred without an intercept."""
        self._require("r_squared")
        return read_only(self._tables.stats.r_squared)

    @property
    def sigma(self) -> Array:
        """(groups,): the residual standard deviation; for `glm`, the root of the dispersion."""
        return read_only(self._solution.sigma)

    @cached_property
    def status(self) -> np.ndarray:
        """(groups,): names such as `ok` and `rank_deficient`, always on the host."""
        return read_only(np.array(STATUS_NAMES, object)[self._tables.stats.status_codes])

    def _require(self, method: Method) -> None:
        estimator = self._model.spec.estimator
        if method not in estimator.methods:
            shown = f"{method}()" if callable(getattr(Fit, method, None)) else f"`{method}`"
            raise not_offered(estimator, method, shown)
        if method in ("test", "vcov") and not self._model.terms:
            raise RegressError(f"`{method}` needs a term, and this fit has only absorbed effects.")

    def _frame(self, name: str, *arguments: Any) -> Any:
        flavor, indexed = self._flavor, name != "coefficients"
        if not isinstance(self._held, Fitted):
            return self._held.frame(lambda part: tabulate(part, name, *arguments), flavor, indexed)
        index, k = None, self._model.n_responses
        if indexed and isinstance(flavor, WindowFlavor):
            index = flavor.index if k == 1 else flavor.index.repeat(k)
        return flavor.frame(self._tables.make(name, *arguments), index)

    def coefficients(
        self,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        *,
        wide: bool = False,
        prefix: str = "",
    ) -> Any:
        """A row for each group and term or, if `wide`, for each group.

        `adjust` is "bh", "holm" or "bonferroni", and adds `p_adjusted`, within each term.
        `prefix` goes before each term's name in the wide table, to tell it from the data's own.
        """
        if not isinstance(prefix, str) or (prefix and not wide):
            raise RegressError("`prefix` is text for the names of the wide table's columns.")
        if adjust is not None:
            self._require("adjust")
        if adjust is not None and not wide:  # which needs every p-value in one place
            return self._flavor.frame(self._tables.make("coefficients", level, adjust))
        if not wide:
            return self._frame("coefficients", level, adjust)
        if adjust is not None or level != 0.95:
            raise RegressError("`adjust` and `level` do not apply to the wide table.")
        return self._frame("wide_coefficients", prefix)

    def metrics(self) -> Any:
        """A row for each group: its counts, measures of fit and status."""
        return self._frame("metrics")

    def fama_macbeth(self, lags: int = 0, time: str | None = None) -> Any:
        """Each term's mean across periods, with Newey-West errors over `lags` earlier periods.

        With several keys, `time` names the period, and each value of the others has its result.
        """
        self._require("fama_macbeth")
        flavor, time = self._flavor, period_key(self._model.spec.by, time)
        table = self._tables.make(
            "fama_macbeth", checked_lags(lags), time, time in flavor.unordered
        )
        other_types = {name: kind for name, kind in flavor.key_types.items() if name != time}
        return Flavor(flavor.library, other_types).frame(table)

    def _input(self, method: str, data: Any = None) -> FittedRows:
        if (rows := self._rows(data)) is None:
            raise RegressError(
                f"A loaded fit does not have its input, so pass the rows to {method}."
            )
        return rows

    def _open(self, data: Any, groups: Any = None, weights: Any = None, y: Any = None) -> Source:
        if not _is_array(data):
            for option, given in {"groups": groups, "weights": weights, "y": y}.items():
                if given is not None:
                    raise RegressError(
                        f"`{option}` goes with an array; a frame has its own columns."
                    )
            data = with_keys(data, self._fitted, self._flavor) if is_cube(data) else data
            return open_data(data, self._resources)
        names = [column.name for column in self._model.columns if column.term >= 0]
        x, others = design_array(data), {GROUP: groups, WEIGHTS: weights, RESPONSE: y}
        return MemorySource(lambda: frame_of_arrays(x, names, **others), self._resources)

    def predict(
        self,
        new: Any = None,
        level: float = 0.95,
        *,
        groups: Any = None,
        weights: Any = None,
        keep: str | Sequence[str] | None = None,
    ) -> Any:
        """Fitted values and intervals for each row of `new`, or of the input, which is read again.

        Rows that have none of the keys are predicted in every group. `keep` names columns to copy.
        After `lstsq`, `new` is an array like `X`, with `groups` if it is ragged, and with
        `weights` for the prediction intervals of a weighted fit.
        """
        self._require("predict")
        fitted, kept = self._fitted, column_names("keep", keep)
        mapper = RowTable(fitted, check_level(level), kept)
        if new is None:
            return self._input("predict()").row_frame(fitted, mapper, False, kept)
        source = self._open(new, groups, weights)
        if not _is_array(new) and lacks_keys(fitted, source):
            source = for_every_group(source, fitted, self._flavor, kept)
        return source.row_frame(fitted, mapper, False, kept)

    def diagnostics(self, data: Any = None, *, keep: str | Sequence[str] | None = None) -> Any:
        """Residuals and influence for each row of the input, which is read again.

        A loaded fit has no input: pass the data that it was fitted to. A rolling fit
        needs none: it gives each row's fit in its own window, and its forecast from the one before.
        `keep` names columns of the input to copy.
        """
        self._require("diagnostics")
        kept = column_names("keep", keep)
        if self._model.spec.estimator.per_window:
            if data is not None:
                raise RegressError("A rolling fit keeps its diagnostics, so pass no data.")
            if kept:
                return self._windows_keeping(kept)
            if isinstance(self._flavor, CubeFlavor):
                return windows_dataset(self._fitted, self._tables, self._flavor)
            return self._frame("window_diagnostics")
        source = self._input("diagnostics()", data)
        return source.row_frame(self._fitted, RowTable(self._fitted, keep=kept), True, kept)

    def _windows_keeping(self, kept: Sequence[str]) -> Any:
        is_table = isinstance(self._held, Fitted) and not isinstance(self._flavor, CubeFlavor)
        if self._source is None or not is_table:
            raise RegressError(
                "`keep` needs a rolling fit's own input, as a file or a frame in memory. "
                "Join its diagnostics to the data by the keys and `order` instead."
            )
        return window_diagnostics(self._fitted, self._tables, self._flavor, self._source, kept)

    def save(self, path: Any) -> None:
        """Write the model to a folder, as Parquet and JSON, for `gpu_regress.load`."""
        from gpu_regress.fit.saving import save_model

        save_model(self._fitted, self._flavor, path)
