"""What there is to show of a fit, on the host."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, backend_of, to_host
from gpu_regress.data.labels import plain
from gpu_regress.formula.expression import Factor
from gpu_regress.inference.adjust import adjust_p_values
from gpu_regress.inference.distributions import t_multipliers
from gpu_regress.kernels.packed import COUNTS
from gpu_regress.models.estimator import Estimator
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import Model
from gpu_regress.models.ranges import changed_baselines
from gpu_regress.models.remarks import Remark
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import STATUS_NAMES
from gpu_regress.report import noise
from gpu_regress.report.series import Series
from gpu_regress.report.wording import label, printable

OK, _TOO_FEW_ROWS = STATUS_NAMES.index("ok"), STATUS_NAMES.index("too_few_rows")
_FACTOR_ENTRIES = 2**22  # that are unpacked at a time
_MOST_RESPONSES_APART, _MOST_VARIANTS_APART = 6, 20


def _statistic(name: str) -> "cached_property[np.ndarray]":
    return cached_property(lambda results: to_host(results.statistic(name)))


class Coefficient(NamedTuple):
    """One term across the fits of one response, or of all if `response` is `None`."""

    term: int
    response: int | None
    name: str


@dataclass(frozen=True)
class Results:
    fitted: Fitted
    keys: pa.Table  # a row for each fit
    status_codes: np.ndarray
    statistic: Callable[[str], Array]  # a per-fit array by its name, such as "p_value"
    tabulate: Callable[..., pa.Table]  # given a `Fitted`, a table's name and its arguments
    level: float = 0.95
    adjust: str | None = None

    std_error = _statistic("std_error")
    p_value = _statistic("p_value")
    inference_df = _statistic("inference_df")
    n_obs = _statistic("n_obs")
    n_dropped = _statistic("n_dropped")

    def __len__(self) -> int:
        return len(self.status_codes)

    @cached_property
    def estimate(self) -> np.ndarray:
        """With 0 in place of rounding noise."""
        estimate = to_host(self.statistic("estimate"))
        is_noise = noise.is_nothing_beside(estimate, self.std_error)
        has_no_errors = ~(self.std_error > 0).any(axis=1) & np.isfinite(estimate).any(axis=1)
        fits = np.flatnonzero(has_no_errors)
        with np.errstate(all="ignore"):
            if self.has_factors:
                step = max(_FACTOR_ENTRIES // self.fitted.solution.factors.shape[1], 1)
                for some in (fits[at : at + step] for at in range(0, len(fits), step)):
                    is_noise[some] = noise.noise_in_fits(self.model, self._take(some))
            elif len(fits):
                is_noise |= noise.noise_in_windows(self.series, estimate, has_no_errors)
        return np.where(is_noise, 0.0, estimate) if is_noise.any() else estimate

    @cached_property
    def goodness(self) -> np.ndarray:
        found = {"goodness": to_host(self.statistic("share_explained"))}
        return noise.without_noise(found, known_scale=False)["goodness"]

    @cached_property
    def p_adjusted(self) -> np.ndarray:
        """The p-values as they are, if no adjustment is asked for."""
        return adjust_p_values(self.p_value, self.adjust) if self.adjust else self.p_value

    @property
    def p_name(self) -> str:
        return "adjusted p" if self.adjust else "p"

    @property
    def statistic_name(self) -> str:
        return "z" if self.estimator.fixed_dispersion else "t"

    def multipliers(self, fits: np.ndarray) -> np.ndarray:
        """How many standard errors each fit's intervals reach on each side."""
        return t_multipliers(self.level, self.inference_df[fits])

    def reach(self, fits: np.ndarray, term: int) -> np.ndarray:
        return self.std_error[fits, term] * self.multipliers(fits)

    @property
    def has_estimates(self) -> bool:
        return bool(np.isfinite(self.estimate).any())

    @property
    def has_factors(self) -> bool:
        return self.fitted.solution.factors.shape[1] > COUNTS

    @cached_property
    def series(self) -> Series:
        return Series(self.fitted)

    @cached_property
    def warm_up(self) -> np.ndarray:
        """The windows that come before the first of their series to have enough rows."""
        is_short = self.status_codes == _TOO_FEW_ROWS
        if self.per_window and is_short.any():
            return self.series.before_first(~is_short)
        return np.zeros(len(self), bool)

    @property
    def n_warm_up(self) -> int:
        return int(self.warm_up.sum())

    @property
    def model(self) -> Model:
        return self.fitted.model

    @property
    def formula(self) -> str:
        return printable(" ".join(self.model.spec.formula.split()))

    @cached_property
    def slopes(self) -> list[int]:
        """The terms to read one by one: not the intercept or a basis, if there are others.

        Instrumented terms come first, since they are the question.
        """
        columns = self.model.columns
        terms = [at for at, column in enumerate(columns) if column.term >= 0]
        whole = [at for at in terms if all(f.node.operation != "part" for f in columns[at].numeric)]
        formula = self.model.coding.formula
        n_exogenous = len(formula.terms) - formula.n_endogenous
        return sorted(whole or terms, key=lambda at: columns[at].term < n_exogenous) or [0]

    @property
    def slope_coefficients(self) -> list[Coefficient]:
        return [
            self.coefficient(term, each)
            for each in self.responses_apart
            for term in self.slopes
            if self.model.terms
        ]

    def is_learnt_basis(self, term: int) -> bool:
        return any(f.node.is_basis and f.node.learner for f in self.factors_of(term))

    def factors_of(self, term: int) -> tuple[Factor, ...]:
        place = self.model.columns[term].term
        return self.model.coding.formula.terms[place] if place >= 0 else ()

    @property
    def estimator(self) -> Estimator:
        return self.model.spec.estimator

    @property
    def per_window(self) -> bool:
        return self.estimator.per_window

    @property
    def can_draw_rows(self) -> bool:
        return self.estimator.methods >= {"predict", "diagnostics"} and not self.per_window

    @property
    def unit(self) -> str:
        """What one fit is called."""
        if self.per_window:
            return "window"
        if not self.model.keyed_by_response and self.model.n_responses == 1:
            return "group"
        return "fit" if self.model.spec.by or self.estimator.variants else "response"

    @property
    def listed_unit(self) -> str:
        """What the page lists: of windows, it has one for each group."""
        return "group" if self.per_window else self.unit

    def coefficient_label(self, term: str = "") -> str:
        """For an axis."""
        unit = self.estimator.display.unit
        return "coefficient" + f" of {printable(term)}" * bool(term) + f" ({unit})" * bool(unit)

    @property
    def remarks(self) -> dict[Remark, np.ndarray]:
        """The model's warnings, each with a mask of the fits that it applies to."""
        return cast("dict[Remark, np.ndarray]", self.statistic("remarks"))

    @cached_property
    def status_counts(self) -> dict[str, int]:
        """How many fits have each status that occurs, from best to worst, warm-up apart."""
        counts = np.bincount(self.status_codes, minlength=len(STATUS_NAMES)).tolist()
        counts[_TOO_FEW_ROWS] -= self.n_warm_up
        return {name: n for name, n in zip(STATUS_NAMES[::-1], counts[::-1], strict=True) if n}

    def status(self, fit: int) -> str:
        return STATUS_NAMES[self.status_codes[fit]]

    def key_labels(self, fit: int) -> list[str]:
        return [label(column[fit].as_py()) for column in self.keys.columns]

    def name(self, fit: int, n_columns: int | None = None) -> str:
        """The fit's key as text, or the first columns of it."""
        labels = self.key_labels(fit)
        if variants := self.estimator.variants:
            labels[-1] = f"{variants.option}={labels[-1]}"
        labels = labels[:n_columns]
        if self.per_window and self.model.spec.order is None and n_columns is None:
            rows = self.fitted.solution.extras.get("input_row")
            labels.append(f"row {fit // self.model.n_responses if rows is None else rows[fit]}")
        return ", ".join(labels) or "all rows"

    def series_name(self, fit: int) -> str:
        """The name of the group and response that a window belongs to."""
        model = self.model
        response = fit % model.n_responses if model.keyed_by_response else None
        return self.qualified(self.name(fit, len(model.spec.by)), response)

    def key_column(self, at: int) -> pa.ChunkedArray:
        column = plain(self.keys.column(at))
        return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])

    def response_name(self, response: int) -> str:
        responses = self.model.coding.formula.responses
        if self.model.responses_are_numbered:
            return f"{responses[0].name}[{response}]"
        return printable(responses[response].name)

    @property
    def responses_apart(self) -> list[int | None]:
        """The responses to summarise one by one, or `[None]` to pool them if there are many."""
        k = self.model.n_responses
        most = _MOST_VARIANTS_APART if self.model.n_variants > 1 else _MOST_RESPONSES_APART
        return [*range(k)] if 1 < k <= most and len(self) > k else [None]

    def variants_of(self, fit: int) -> np.ndarray:
        """The fits of the same group and response, such as one for each quantile."""
        return fit - fit % self.model.n_variants + np.arange(self.model.n_variants)

    @property
    def middle_variant(self) -> int:
        """The place of the one nearest to the median."""
        variants = self.estimator.variants
        return int(np.abs(np.subtract(variants.values, 0.5)).argmin()) if variants else 0

    def of_response(self, response: int | None) -> slice:
        """The fits of a response, or all the fits for `None`."""
        return slice(response or 0, None, 1 if response is None else self.model.n_responses)

    def qualified(self, name: str, response: int | None) -> str:
        if response is None:
            return name
        labels = [self.response_name(response)] * self.model.keyed_by_response
        if variants := self.estimator.variants:
            labels.append(f"{variants.option}={variants.values[response % len(variants.values)]:g}")
        return f"{', '.join(labels)}: {name}"

    def coefficient(self, term: int, response: int | None) -> Coefficient:
        name = self.qualified(printable(self.model.terms[term]), response)
        return Coefficient(term, response, name)

    @property
    def coefficients(self) -> list[Coefficient]:
        terms = range(len(self.model.terms))
        return [self.coefficient(term, each) for each in self.responses_apart for term in terms]

    @cached_property
    def changed_baselines(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each category: the fits that lack its baseline, and the terms that this affects."""
        if "baseline_absent" not in self.status_counts:
            return []
        if self.per_window:  # which keep only that some baseline is absent
            changed = self.status_codes == STATUS_NAMES.index("baseline_absent")
            return [(changed, affected) for affected in self.model.baseline_dependence()]
        found = changed_baselines(self.model, self.fitted.solution)
        return [(to_host(changed), affected) for changed, affected in found]

    def comparable(self, coefficient: Coefficient) -> np.ndarray:
        """The fits that estimate a term and that have its usual baseline."""
        fits = self.of_response(coefficient.response)
        usable = np.isfinite(self.estimate[fits, coefficient.term])
        for changed, affected in self.changed_baselines:
            if affected[coefficient.term]:
                usable &= ~changed[fits]
        return np.flatnonzero(usable) * fits.step + fits.start

    def _take(self, fits: np.ndarray) -> Solution:
        solution = self.fitted.solution
        owner = backend_of(solution.flags)
        with owner.active():
            return solution.take(owner.to_device(fits)).moved(to_host)

    def alone(self, fit: int) -> Fitted:
        """One fit as a model of its own, with no keys and one response."""
        model, solution = self.model, self._take(np.array([fit]))
        formula, response = model.coding.formula, fit % model.n_responses
        responses = (formula.responses[0 if model.responses_are_numbered else response],)
        estimator: Any = self.estimator
        if model.spec.order and not self.per_window:  # only the standard errors needed it
            estimator = replace(estimator, order=None)
        no_lags: Any = {"panel": None, "step": None}  # its rows come with their lags worked out
        if variants := estimator.variants:
            own = variants.values[response % model.n_variants]
            estimator = replace(estimator, **{variants.option: own})
        single = replace(
            model,
            spec=replace(model.spec, by=(), responses=(), estimator=estimator, **no_lags),
            coding=replace(model.coding, formula=replace(formula, responses=responses)),
            n_responses=1,
            storage_rounding=model.storage_rounding[response : response + 1],
            responses_are_numbered=False,
        )
        if solution.moments is not None:
            kept = [model.group_nodes.index(node) for node in single.group_nodes]
            solution = replace(solution, moments=solution.moments[:, kept])
        return Fitted(single, pa.table({}), solution, "cpu")

    def records(self, fit: int, table: str, *arguments: Any) -> list[dict[str, Any]]:
        """One fit's rows of a table, at a cost that does not grow with the other fits."""
        return self.tabulate(self.alone(fit), table, *arguments).to_pylist()
