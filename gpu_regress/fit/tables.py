"""The per-group tables, in Arrow. docs/python.md defines their columns."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.backends import backend_of
from gpu_regress.data.arrays import free_name
from gpu_regress.errors import RegressError
from gpu_regress.fit.assembly import labels, table, without_views
from gpu_regress.formula.surface import find_surface
from gpu_regress.inference import goodness, optimum
from gpu_regress.inference.adjust import Adjustment, adjust_p_values
from gpu_regress.inference.constraints import read_constraints
from gpu_regress.inference.distributions import f_p_values, t_multipliers, t_p_values
from gpu_regress.inference.fama_macbeth import arrange, average_over_periods, places_in_time
from gpu_regress.inference.wald import wald_test
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.model import Model
from gpu_regress.models.ranges import changed_baselines
from gpu_regress.models.statistics import Statistics
from gpu_regress.models.status import STATUS_NAMES


def response_column(model: Model, n_keys: int) -> dict[str, pa.Array]:
    """The `response` key, for a table with a row for each key and response; or nothing."""
    if not model.keyed_by_response:
        return {}
    codes = np.tile(np.arange(model.n_responses), n_keys)
    if model.responses_are_numbered:
        return {"response": pa.array(codes)}
    return {"response": labels([each.name for each in model.coding.formula.responses], codes)}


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
        if adjust is not None:
            columns["p_adjusted"] = adjust_p_values(columns["p_value"], adjust)
        return table(self.keys, columns, len(terms))

    def wide_coefficients(self) -> pa.Table:
        terms, columns = self._model.terms, {}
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
        found = {name: backend_of(values).to_host(values) for name, values in columns.items()}
        return table(self.keys, {**found, "status": self._status()})

    def window_diagnostics(self) -> pa.Table:
        names = ("fitted", "residual", "forecast")
        return table(self.keys, {name: self._host(self.stats[name]) for name in names})

    def anova(self) -> pa.Table:
        model, stats, xp = self._model, self.stats, self._xp
        names = [":".join(factor.name for factor in term) for term in model.coding.formula.terms]
        (effects, kept), term_of = stats.term_effects(), [c.term for c in model.columns]
        df, norms = goodness.sequential_sums(effects, kept, term_of, len(names), xp)
        df = self._host(xp.concatenate([df, stats.df_resid[:, None]], axis=1))
        norms = self._host(xp.concatenate([norms, stats.residual_norm[:, None]], axis=1))
        norms[self._host(stats.failed)] = np.nan
        sigma = self._host(self._solution.sigma)[:, None]
        per_df = np.where(df > 0, 1 / df, np.nan)
        f_statistic = np.where(sigma > 0, (norms / sigma) ** 2 * per_df, np.nan)
        f_statistic[:, -1] = np.nan
        columns = {
            "term": self._terms([*names, "Residuals"], len(df)),
            "df": df,
            "sum_sq": norms**2,
            "mean_sq": norms**2 * per_df,
            "f_statistic": f_statistic,
            "p_value": f_p_values(f_statistic, df, df[:, -1:], stats.cpu),
        }
        return table(self.keys, columns, len(names) + 1)

    def test(
        self, hypothesis: Any, value: Any, level: float, adjust: Adjustment | None
    ) -> pa.Table:
        stats, solution = self.stats, self._solution
        matrix, right = read_constraints(hypothesis, self._model.terms, value)
        contrasts, values = map(stats.backend.to_device, (matrix, right.copy()))
        estimate, sigma, meat = solution.estimate, solution.sigma, solution.meat
        result = wald_test(contrasts, values, estimate, stats.inverse, sigma, meat, stats.backend)
        f_statistic, difference, std_error = map(self._host, result)
        df = np.maximum(np.where(self._host(stats.failed), 0, self._host(stats.inference_df)), 0)
        columns = {
            "f_statistic": f_statistic,
            "df": np.full(len(df), len(matrix)),
            "df_resid": df if self._model.spec.estimator.fixed_dispersion else df.astype(np.int64),
            "p_value": f_p_values(f_statistic, np.array(len(matrix)), df, stats.cpu),
        }
        if len(matrix) == 1:
            columns |= {"estimate": difference, "std_error": std_error}
            columns |= self._interval(difference[:, None], std_error[:, None], level)
        if adjust is not None:
            columns["p_adjusted"] = adjust_p_values(columns["p_value"][:, None], adjust)
        return table(self.keys, columns)

    def optimum(self) -> pa.Table:
        model, solution, xp = self._model, self._solution, self._xp
        surface = find_surface(model.coding)
        if surface is None:
            raise RegressError(
                "optimum() needs a quadratic surface, such as "
                "'y ~ a + b + I(a**2) + I(b**2) + a:b', to which only categories may be added."
            )
        place = {name: at for at, name in enumerate(model.terms)}
        terms = {key: solution.estimate[:, place[name]] for key, name in surface.terms.items()}
        assert solution.bounds is not None
        best = optimum.stationary_points(terms, solution.bounds, xp)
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
        return table(self.keys, columns | closing)

    def fama_macbeth(self, lags: int, time: str, is_unordered: bool) -> pa.Table:
        model, stats, keys = self._model, self.stats, self._fitted.keys
        n_terms, k, others = stats.n_terms, model.n_responses, keys.drop_columns(time)
        places = np.arange(len(keys))
        if lags:
            places = places_in_time(time, keys[time], is_unordered, stats.cpu)
        series = arrange(others, places, stats.cpu)

        estimate = self._host(self._solution.estimate)
        has_period = np.repeat(keys[time].is_valid().to_numpy(), k)
        usable = (has_period & (self._host(stats.df_resid) > 0))[:, None] & ~np.isnan(estimate)
        for changed, affected in changed_baselines(model, self._solution):
            usable &= ~(self._host(changed)[:, None] & affected)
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
