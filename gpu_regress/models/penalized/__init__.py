"""The lasso, ridge, elastic net and non-negative least squares."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from gpu_regress.errors import RegressError
from gpu_regress.models.estimator import R_SQUARED, SOLVER_STATUSES, Cost, Display, Estimator
from gpu_regress.models.standard_errors import InTime
from gpu_regress.spec import Use, option, real_number, whole_number

if TYPE_CHECKING:
    from gpu_regress.backends import Array
    from gpu_regress.data.design import Batch
    from gpu_regress.models.model import Model
    from gpu_regress.models.solution import Solution
    from gpu_regress.models.statistics import Statistics


DEFAULT_FOLDS, MOST_PENALTIES = 5, 1000


def _number(given: Any) -> float:
    try:
        return real_number("penalty", float(given) if isinstance(given, str) else given, 0.0)
    except RegressError:
        raise
    except ValueError:
        raise RegressError(
            f"`penalty` must be a number, several numbers or 'cv', not {given!r}."
        ) from None


def _checked_penalty(given: Any) -> tuple[float, ...] | float | str:
    """One number, "cv", or several from the largest down. The command line gives them as text."""
    if isinstance(given, list) and len(given) == 1 and isinstance(given[0], str):
        given = given[0]
    if isinstance(given, str):
        return "cv" if given.casefold() == "cv" else _number(given)
    if not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        return real_number("penalty", given, 0.0)
    listed = list(islice(given, MOST_PENALTIES + 1))
    if any(isinstance(each, str) and each.casefold() == "cv" for each in listed):
        raise RegressError("`penalty` is either 'cv', which makes its own list, or numbers.")
    listed = [_number(each) for each in listed]
    if not 1 <= len(listed) <= MOST_PENALTIES:
        raise RegressError(f"`penalty` must list from 1 to {MOST_PENALTIES:,} numbers.")
    return tuple(sorted(set(listed), reverse=True))


@dataclass(frozen=True)
class Penalized(InTime, Estimator):
    penalty: tuple[str, ...] | str | float | None = option(
        "X", "Lasso, ridge or elastic net. Repeat it, or give cv, to cross-validate.", chooses=True
    )
    folds: str | int | None = option("N|COLUMN", "For cross-validation; 5 blocks by default.")
    l1_ratio: float = option("X", "1 for lasso (the default), 0 for ridge.", 1.0)
    positive: bool = option(None, "No negative slopes.", False, chooses=True)

    name = "penalized"
    methods = frozenset({"diagnostics", "predict", "r_squared"})
    statuses = (*SOLVER_STATUSES, "baseline_absent", "not_converged")
    extras = ("total_norm", "penalty", "cv_rmse")
    goodness = R_SQUARED
    is_linear = True
    display = Display(
        reading="Penalized or constrained estimates have no intervals or p-values.",
        checks=("residuals",),
        across=("distribution", "caterpillar"),
        metrics=("penalty", "cv_rmse"),
    )
    shifts_only_intercept = True  # the other terms are penalized

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.positive not in (True, False):
            raise RegressError(f"`positive` must be True or False, not {self.positive!r}.")
        if self.penalty is None and not self.positive:
            raise RegressError("A penalized model needs `penalty`, or `positive`.")
        self._set("positive", bool(self.positive))
        if self.folds is not None and self.penalty is None:
            raise RegressError("`folds` is for choosing among penalties, so it needs `penalty`.")
        l1_ratio = 1.0 if self.l1_ratio is None else self.l1_ratio
        self._set("penalty", _checked_penalty(0.0 if self.penalty is None else self.penalty))
        if self.folds is None:
            self._set("folds", None if isinstance(self.penalty, float) else DEFAULT_FOLDS)
        elif not isinstance(self.folds, str):
            self._set("folds", whole_number("folds", self.folds, 2))
        elif self.folds.isdecimal():
            self._set("folds", whole_number("folds", int(self.folds), 2))
        self._set("l1_ratio", real_number("l1_ratio", l1_ratio, 0.0, 1.0))

    def columns(self, use: Use) -> tuple[str, ...]:
        if use is Use.FOLD and isinstance(self.folds, str):
            return (self.folds,)
        return super().columns(use)

    @property
    def cost(self) -> Cost:
        if self.folds is None:
            return Cost(passes=1, streams=True, factors=2)
        return Cost(passes=20, copies=3, matrices=DEFAULT_FOLDS, factors=2)

    @property
    def uses_order(self) -> bool:
        return isinstance(self.folds, int)

    @property
    def may_be_free(self) -> bool:
        """Whether a fit can have no penalty."""
        return self.penalty == 0 or (isinstance(self.penalty, tuple) and 0 in self.penalty)

    @property
    def title(self) -> str:
        name = {1.0: "lasso", 0.0: "ridge"}.get(self.l1_ratio, "elastic net")
        name = name if self.penalty else "least squares"
        kinds = "cross-validated " * (self.folds is not None) + "non-negative " * self.positive
        return f"{kinds}{name}".capitalize()

    @property
    def in_title(self) -> tuple[str, ...]:
        return ("positive",) if self.penalty else ("positive", "l1_ratio")

    def fit(self, model: Model, batch: Batch) -> Solution:
        from gpu_regress.models.model import FOLD, ORDER
        from gpu_regress.models.penalized.cross_validation import cross_validate
        from gpu_regress.models.penalized.fitting import shrink
        from gpu_regress.models.steps import fit_batch

        if self.folds is None:
            return fit_batch(model, batch, partial(shrink, self))
        if isinstance(self.folds, str) or self.order is not None:
            batch = batch.sorted_by(FOLD if isinstance(self.folds, str) else ORDER)
        return fit_batch(model, batch, partial(cross_validate, self), jointly=False)

    def metrics(self, stats: Statistics) -> dict[str, Array]:
        """The columns of least squares, of which only R² needs no degrees of freedom."""
        undefined = ("adj_r_squared", "sigma", "f_statistic", "f_p_value", "log_likelihood")
        missing = stats.solution.sigma
        columns = {"r_squared": stats.r_squared} | dict.fromkeys(
            (*undefined, "aic", "bic"), missing
        )
        chosen = () if self.folds is None else ("penalty", "cv_rmse")
        return columns | {name: stats[name] for name in chosen}
