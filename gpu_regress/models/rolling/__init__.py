"""Least squares on the window that ends at each row, or at some of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from gpu_regress.errors import RegressError
from gpu_regress.inference.cov_types import COVARIANCES, Cov, Covariance, NeweyWest
from gpu_regress.models.estimator import R_SQUARED, SOLVER_STATUSES, Cost, Display, WindowEstimator
from gpu_regress.models.standard_errors import InTime, checked_lags
from gpu_regress.spec import Options, Use, length_of_time, one_of, option, whole_number

if TYPE_CHECKING:
    from gpu_regress.backends import Array
    from gpu_regress.formula.parse import Formula
    from gpu_regress.models.statistics import Statistics

# Beyond this many terms, the covariances of every row's window would dwarf the other results.
MOST_TESTED_TERMS = 12
_LENGTHS = ("span", "every", "halflife")


@dataclass(frozen=True)
class Rolling(InTime, WindowEstimator):
    window: int | None = option("N", "Rolling windows of this many rows.", chooses=True)
    span: float | str | None = option(  # text is a `Duration`
        "LENGTH", "Windows of 30d, 3mo, or a length of --order.", chooses=True
    )
    every: float | str | None = option(
        "LENGTH", "Fit only the last window of each 1mo, 1w, ...", chooses=True
    )
    halflife: float | str | None = option(
        "LENGTH", "Halve a row's weight at each such age.", chooses=True
    )
    cov: Cov = option("KIND", "classical, HC0 to HC3 or HAC.", "classical")
    lags: int | None = option("N", "For --cov HAC.")

    name = "rolling"
    methods = frozenset({"adjust", "diagnostics", "r_squared", "test"})
    statuses = (*SOLVER_STATUSES, "baseline_absent")
    extras = (
        *("fitted", "residual", "forecast"),
        *("residual_norm", "explained_norm", "couplings"),  # in place of a factor
        *("effective_obs", "input_row"),  # with `halflife`, and with `every`
    )
    goodness = R_SQUARED
    is_linear = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window is not None and self.span is not None:
            raise RegressError("Give `window` or `span`, not both.")
        if self.window is not None:
            self._set("window", whole_number("window", self.window, 1))
        for name in _LENGTHS:
            if getattr(self, name) is not None:
                self._set(name, length_of_time(name, getattr(self, name)))
        if self.order is None:
            self._check_counts_of_rows()
        self._check_errors()

    def _check_counts_of_rows(self) -> None:
        if self.span is not None:
            raise RegressError("`span` needs `order`, the column of times that it reaches along.")
        for name in ("every", "halflife"):
            if isinstance(getattr(self, name), str):
                raise RegressError(
                    f"`{name}` is a length of time, so it needs `order`, the column of times. "
                    "A bare number counts rows."
                )
        if isinstance(self.every, float) and not self.every.is_integer():
            raise RegressError("Without `order`, `every` counts rows, so it must be whole.")

    def _check_errors(self) -> None:
        self._set("cov", one_of("cov", self.cov, COVARIANCES))
        if COVARIANCES[self.cov].counts_clusters:
            raise RegressError(
                "Rolling fits have no clustered errors. To cluster by time, use cov='HAC' with "
                "lags=0: rows that tie in `order` are one period."
            )
        if self.lags is not None:
            self._set("lags", checked_lags(self.lags))
        if self.cov == NeweyWest.name and self.lags is None:
            raise RegressError("cov='HAC' needs `lags`.")
        if self.cov != NeweyWest.name and self.lags is not None:
            raise RegressError("`lags` applies only with cov='HAC'.")

    @cached_property
    def covariance(self) -> Covariance:
        return COVARIANCES[self.cov]() if self.lags is None else NeweyWest(self.lags, self.order)

    def check_shared(self, shared: Options) -> None:
        self.covariance.check(bool(shared.columns(Use.FREQUENCY)), 0)

    @property
    def title(self) -> str:
        if self.halflife is not None:
            return "Exponentially weighted least squares"
        return f"{'Rolling' if self.window or self.span else 'Expanding'} least squares"

    @property
    def display(self) -> Display:
        return Display(
            reading="Neighbouring windows share rows, so they are not separate evidence.",
            across=("timeline", "distribution") if self.order else ("distribution",),
        )

    @property
    def cost(self) -> Cost:
        sliding = 20 if self.every is None else 2
        return Cost(sliding * (1 + (self.halflife is not None)) + 40 * self.covariance.is_robust)

    @property
    def has_calendar(self) -> bool:
        return self.order is not None and any(getattr(self, n) is not None for n in _LENGTHS)

    @property
    def has_sandwich(self) -> bool:
        return self.halflife is not None or self.covariance.is_robust

    @property
    def keeps_factors(self) -> bool:
        return self.has_sandwich or self.every is not None

    def values_per_window(self, n_terms: int) -> int:
        usual = 2 * n_terms + 12
        if self.keeps_factors:
            return usual + (n_terms + 1) * (n_terms + 4) // 2 + self.has_sandwich * n_terms**2
        return usual + (n_terms <= MOST_TESTED_TERMS) * n_terms * (n_terms - 1) // 2

    def default_min_obs(self, n_terms: int) -> int:
        return self.window or n_terms + 1

    def check_formula(self, formula: Formula) -> None:
        from gpu_regress.formula.expression import refuse_transforms

        everything = [*formula.responses, *formula.factors]
        refuse_transforms(everything, "would look ahead in `rolling`")

    def inverse(self, stats: Statistics) -> Array:
        from gpu_regress.models.rolling.errors import inverse_from_couplings

        return inverse_from_couplings(stats.solution, stats.backend)

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        if self.halflife is None:
            return stats.least_squares_metrics()
        # Decay is no variance, so there is no likelihood and no classical F.
        return {name: stats[name] for name in ("effective_obs", "r_squared", "sigma")}
