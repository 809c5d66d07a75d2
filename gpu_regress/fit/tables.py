"""The per-group tables, in Arrow. docs/results.md defines their columns."""

from functools import cached_property
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Array, to_host
from gpu_regress.data.arrays import free_name
from gpu_regress.errors import RegressError
from gpu_regress.fit.assembly import labels, response_column, table, without_views
from gpu_regress.formula.surface import find_surface
from gpu_regress.inference import goodness, optimum
from gpu_regress.inference.adjust import Adjustment, adjust_p_values
from gpu_regress.inference.constraints import read_constraints
from gpu_regress.inference.distributions import f_p_values, t_multipliers, t_p_values
from gpu_regress.inference.fama_macbeth import arrange, average_over_periods, places_in_time
from gpu_regress.inference.term_tests import term_sums
from gpu_regress.inference.wald import Alternative, delta_errors, one_sided, wald_test
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.ranges import changed_baselines
from gpu_regress.models.statistics import Statistics
from gpu_regress.models.status import STATUS_NAMES
from gpu_regress.spec import one_of

_CURVATURE_LEVEL = 0.95


def _adjusted(p_value: np.ndarray, adjust: Adjustment | None) -> dict[str, np.ndarray]:
    return {} if adjust is None else {"p_adjusted": adjust_p_values(p_value, adjust)}


class Tables:
    def __init__(self, fitted: Fitted, threads: int | None) -> None:
        self._fitted, self.stats = fitted, Statistics(fitted.model, fitted.solution, threads)
        self._model, self._solution = fitted.model, fitted.solution
        self._host, self._xp = self.stats.host, self.stats.xp

    @cached_property
    def keys(self) -> pa.Table:
        """A row for each fit."""
        k = self._model.n_responses
        return table(self._fitted.keys, response_column(self._model, len(self._solution) // k), k)

    def make(self, name: str, *arguments: Any) -> pa.Table:
        """Call a table's method where the solution lives."""
        with self.stats.backend.active():
            return getattr(self, name)(*arguments)

    def _status(self, times: int = 1) -> pa.Array:
        return labels(STATUS_NAMES, np.repeat(self.stats.status_codes, times))

    def _terms(self, names: list[str], n_fits: int) -> pa.Array:
        return labels(names, np.tile(np.arange(len(names), dtype=np.int32), n_fits))

    def _interval(
        self, estimate: np.ndarray, std_error: np.ndarray, level: float
    ) -> dict[str, Any]:
        reach = std_error * t_multipliers(level, self._host(self.stats.inference_df))[:, None]
        return {"conf_low": estimate - reach, "conf_high": np.add(estimate, reach, out=reach)}

    def coefficients(self, level: float, adjust: Adjustment | None) -> pa.Table:
        terms = self._model.terms
        estimate, std_error = map(self._host, (self._solution.estimate, self._solution.std_error))
        columns = {
            "term": self._terms(terms, len(estimate)),
            "estimate": estimate,
            "std_error": std_error,
            "statistic": self._host(self.stats.statistic),
            "p_value": self._host(self.stats.p_value),
            **self._interval(estimate, std_error, level),
            "status": self._status(len(terms)),
        }
        return table(self.keys, columns | _adjusted(columns["p_value"], adjust), len(terms))

    def wide_coefficients(self, prefix: str = "") -> pa.Table:
        terms, columns = [prefix + term for term in self._model.terms], {}
        estimate, std_error = map(self._host, (self._solution.estimate, self._solution.std_error))
        for at, term in enumerate(terms):
            columns[term] = estimate[:, at]
            columns[free_name(f"{term}_se", [*terms, *columns])] = std_error[:, at]
        measure = self._model.spec.estimator.goodness.column
        closing = {name: self._host(self.stats[name]) for name in ("n_obs", measure)}
        # The table's own columns keep their names; a term that shares one gives way.
        closing["status"] = self._status()
        taken = [*closing, *columns]
        renamed = {free_name(n, taken) if n in closing else n: v for n, v in columns.items()}
        return table(self.keys, renamed | closing)

    def metrics(self) -> pa.Table:
        columns = {name: self.stats[name] for name in ("n_obs", "n_dropped", "rank", "df_resid")}
        columns |= self._model.spec.estimator.metrics(self.stats)
        if (prior := self._solution.variance_prior) is not None:
            columns |= {"prior_df": prior[:, 0], "prior_sigma": prior[:, 1]}
        found = {name: to_host(values) for name, values in columns.items()}
        return table(self.keys, {**found, "status": self._status()})

    def window_diagnostics(self) -> pa.Table:
        names = ("fitted", "residual", "forecast")
        return table(self.keys, {name: self._host(self.stats[name]) for name in names})

    @property
    def _formula_terms(self) -> list[str]:
        terms = self._model.coding.formula.terms
        return [":".join(factor.name for factor in term) for term in terms]

    def anova(self, adjust: Adjustment | None = None) -> pa.Table:
        model, stats, xp, names = self._model, self.stats, self._xp, self._formula_terms
        (effects, kept), term_of = stats.term_effects(), [c.term for c in model.columns]
        df, norms = goodness.sequential_sums(effects, kept, term_of, len(names), xp)
        df = self._host(xp.concatenate([df, stats.df_resid[:, None]], axis=1))
        norms = self._host(xp.concatenate([norms, stats.residual_norm[:, None]], axis=1))
        norms[self._host(stats.failed)] = np.nan
        tested = norms.copy()
        tested[:, -1] = np.nan
        return self._f_tests([*names, "Residuals"], df, norms**2, tested, stats.sigma_df, adjust)

    def term_tests(self, adjust: Adjustment | None) -> pa.Table:
        model, stats, solution, names = self._model, self.stats, self._solution, self._formula_terms
        layout = (model.coding.formula.terms, [c.term for c in model.columns], model.constant)
        sums = term_sums(*layout, solution.factors, solution.meat, stats.backend)
        df, norms, robust_norms = map(self._host, sums)
        failed = self._host(stats.failed)[:, None]
        has_sums = "anova" in model.spec.estimator.methods
        df = np.where(failed, 0, df).astype(np.int64)
        sum_sq = np.where(~failed & has_sums, norms**2, np.nan)
        return self._f_tests(names, df, sum_sq, robust_norms, stats.inference_df, adjust)

    def _f_tests(
        self,
        names: list[str],
        df: np.ndarray,
        sum_sq: np.ndarray,
        tested_norms: np.ndarray,
        df_resid: Array,
        adjust: Adjustment | None,
    ) -> pa.Table:
        sigma, per_df = self._host(self._solution.sigma)[:, None], np.where(df > 0, 1 / df, np.nan)
        f_statistic = np.where(sigma > 0, (tested_norms / sigma) ** 2 * per_df, np.nan)
        p_value = f_p_values(f_statistic, df, self._host(df_resid)[:, None], self.stats.cpu)
        columns = {
            "term": self._terms(names, len(df)),
            "df": df,
            "sum_sq": sum_sq,
            "mean_sq": sum_sq * per_df,
            "f_statistic": f_statistic,
            "p_value": p_value,
        }
        return table(self.keys, columns | _adjusted(p_value, adjust), len(names))

    def errors_of(self, gradients: Array) -> Array:
        """Standard errors by the delta method, from (fits, functions, terms)."""
        stats, solution = self.stats, self._solution
        return delta_errors(gradients, stats.inverse, solution.sigma, solution.meat, stats.backend)

    def test(
        self,
        hypothesis: Any,
        value: Any,
        level: float,
        adjust: Adjustment | None,
        alternative: Alternative = "two-sided",
    ) -> pa.Table:
        stats, solution, backend = self.stats, self._solution, self.stats.backend
        alternative = one_of("alternative", alternative, get_args(Alternative))
        constraints = read_constraints(hypothesis, self._model.terms, value)
        gradients, differences = constraints.at(solution.estimate, backend)
        if (count := differences.shape[1]) > 1 and alternative != "two-sided":
            raise RegressError(f"A one-sided test takes one constraint, but this has {count}.")
        covariance = (stats.inverse, solution.sigma, solution.meat)
        result = wald_test(gradients, differences, *covariance, backend)
        f_statistic, std_error = map(self._host, result)
        df = np.maximum(np.where(self._host(stats.failed), 0, self._host(stats.inference_df)), 0)
        p_value = f_p_values(f_statistic, np.array(count), df, stats.cpu)
        columns = {
            "f_statistic": f_statistic,
            "df": np.full(len(df), count),
            "df_resid": df.astype(np.int64) if stats.has_whole_df else df,
            "p_value": p_value,
        }
        if count == 1:
            estimate = self._host(differences)[:, 0]
            columns |= {"estimate": estimate, "std_error": std_error}
            if alternative == "two-sided":
                columns |= self._interval(estimate[:, None], std_error[:, None], level)
            else:
                sign = 1 if alternative == "greater" else -1
                columns |= one_sided(sign, estimate, std_error, p_value, level, df)
        return table(self.keys, columns | _adjusted(columns["p_value"][:, None], adjust))

    def optimum(self) -> pa.Table:
        model, solution, xp = self._model, self._solution, self._xp
        surface = find_surface(model.coding)
        if surface is None:
            raise RegressError(
                "optimum() needs a quadratic surface, such as "
                "'y ~ a + b + I(a**2) + I(b**2) + a:b', to which only categories may be added."
            )
        places = {key: model.terms.index(name) for key, name in surface.terms.items()}
        critical = t_multipliers(_CURVATURE_LEVEL, self._host(self.stats.inference_df))
        assert solution.bounds is not None
        uncertainty = (self.errors_of, self.stats.backend.to_device(critical))
        best = optimum.stationary_points(
            places, solution.estimate, solution.bounds, *uncertainty, xp
        )
        # Categories are held at the group's baseline: the first constant term that it has.
        constants = [
            at
            for at, column in enumerate(model.columns)
            if not (column.numeric or any(each.contrast for each in column.indicators))
        ]
        base = xp.full(len(solution), np.nan if constants or model.spec.absorb else 0.0)
        for at in constants:
            base = xp.where(xp.isnan(base), solution.estimate[:, at], base)
        point, kind = self._host(best.point), self._host(best.kind)
        closing = {
            "fitted": self._host(base + best.gain),
            "kind": labels(optimum.KINDS, kind),
            "inside": pa.array(self._host(best.inside), mask=kind < 0),
            "status": self._status(),
        }
        columns = {
            free_name(v.name, list(closing)): point[:, at] for at, v in enumerate(surface.variables)
        }
        std_error = self._host(best.std_error)
        for at, variable in enumerate(surface.variables):
            columns[free_name(f"{variable.name}_se", list(columns))] = std_error[:, at]
        return table(self.keys, columns | closing)

    def comparable(self) -> np.ndarray:
        """Which estimates exist, and mean the same as that term does in the other fits."""
        comparable = ~np.isnan(self._host(self._solution.estimate))
        for changed, affected in changed_baselines(self._model, self._solution):
            comparable &= ~(self._host(changed)[:, None] & affected)
        return comparable

    def fama_macbeth(self, lags: int, time: str, is_unordered: bool) -> pa.Table:
        model, stats, keys = self._model, self.stats, self._fitted.keys
        n_terms, k, others = stats.n_terms, model.n_responses, keys.drop_columns(time)
        places = np.arange(len(keys))
        if lags:
            places = places_in_time(time, keys[time], is_unordered, stats.cpu)
        series = arrange(others, places, stats.cpu)

        estimate = self._host(self._solution.estimate)
        has_period = np.repeat(keys[time].is_valid().to_numpy(), k)
        usable = (has_period & (self._host(stats.df_resid) > 0))[:, None] & self.comparable()
        average, r_squared = (
            average_over_periods(np.where(usable, each, np.nan).reshape(len(keys), -1), series, n)
            for each, n in ((estimate, lags), (self._host(stats.r_squared)[:, None], 0))
        )
        statistic = np.where(average.std_error > 0, average.mean / average.std_error, np.nan)
        df = average.n_periods - 1
        columns = {
            "term": self._terms(model.terms, k * len(series.starts)),
            "estimate": average.mean,
            "std_error": average.std_error,
            "statistic": statistic,
            "p_value": t_p_values(statistic.reshape(-1, 1), df.ravel(), stats.cpu),
            "n_groups": average.n_periods,
            "mean_r_squared": r_squared.mean,
        }
        firsts = series.groups[series.starts]
        labelled = without_views(others).take(firsts) if others.num_columns else pa.table({})
        labelled = table(labelled, response_column(model, len(series.starts)), k)
        return table(labelled, columns, n_terms)
