"""The per-fit arrays that follow from a solution, each computed on first use where it lives."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import TypeVar

import numpy as np

from gpu_regress.backends import Array, backend_of, host
from gpu_regress.inference import goodness, ones
from gpu_regress.inference.covariance import covariances, inverse_factors
from gpu_regress.inference.distributions import f_p_values, t_p_values
from gpu_regress.kernels.packed import OBSERVATIONS
from gpu_regress.models.estimator import WindowEstimator
from gpu_regress.models.model import Model
from gpu_regress.models.per_row import inference_df
from gpu_regress.models.remarks import Remark
from gpu_regress.models.solution import Solution
from gpu_regress.models.status import status_codes

Value = TypeVar("Value")


def _lazy(compute: Callable[["Statistics"], Value]) -> "cached_property[Value]":
    @wraps(compute)
    def on_backend(self: "Statistics") -> Value:
        with self.backend.active():
            return compute(self)

    return cached_property(on_backend)


class Statistics:
    def __init__(self, model: Model, solution: Solution, threads: int | None) -> None:
        self.model, self.solution = model, solution
        self.backend = backend_of(solution.flags, threads)
        self.cpu, self.host = host(threads), self.backend.to_host
        self.xp, self.n_terms = self.backend.xp, len(model.terms)

    def __getitem__(self, name: str) -> Array:
        """An array of the solution's or a statistic, by name."""
        if hasattr(Statistics, name):
            return getattr(self, name)
        extras = self.solution.extras
        with self.backend.active():
            return extras[name] if name in extras else getattr(self.solution, name)

    @cached_property
    def status_codes(self) -> np.ndarray:
        return status_codes(self.host(self.solution.flags))

    @_lazy
    def failed(self) -> Array:
        return self.solution.failed

    @_lazy
    def n_obs(self) -> Array:
        return self.solution.n_obs

    @_lazy
    def df_resid(self) -> Array:
        return self.xp.where(self.failed, 0, self.xp.maximum(self.n_obs - self.solution.rank, 0))

    @_lazy
    def inference_df(self) -> Array:
        return inference_df(self.model, self.solution)

    @property
    def has_whole_df(self) -> bool:
        """Whether `inference_df` is a count."""
        is_counted = (
            self.solution.moderated_df is None and "effective_obs" not in self.solution.extras
        )
        return is_counted and not self.model.spec.estimator.fixed_dispersion

    @property
    def sigma_df(self) -> Array:
        """The degrees of freedom of `sigma`, for the classical F tests."""
        return self.df_resid if self.solution.moderated_df is None else self.solution.moderated_df

    @_lazy
    def statistic(self) -> Array:
        std_error = self.solution.std_error
        statistic = self.solution.estimate / std_error
        self.xp.copyto(statistic, np.nan, where=std_error == 0)
        return statistic

    @_lazy
    def p_value(self) -> Array:
        return t_p_values(self.statistic, self.inference_df, self.backend)

    @_lazy
    def inverse(self) -> Array:
        estimator = self.model.spec.estimator
        if isinstance(estimator, WindowEstimator) and not estimator.keeps_factors:
            return estimator.inverse(self)
        return inverse_factors(
            self.solution.factors, self.n_terms, self.model.constant, self.backend
        )

    @_lazy
    def vcov(self) -> Array:
        solution = self.solution
        return covariances(
            self.inverse, solution.sigma, solution.meat, solution.std_error, self.backend
        )

    @_lazy
    def residual_norm(self) -> Array:
        norm = self.solution.extras.get("residual_norm")
        if norm is None:
            norm = goodness.residual_norm(self.solution.factors, self.n_terms)
        return self.xp.where(self.failed, np.nan, norm)

    @_lazy
    def within_r_squared(self) -> Array:
        if "within_r_squared" in self.solution.extras:
            return self.solution.extras["within_r_squared"]
        explained = self._explained_by_terms
        # Where the effects explain everything, what is left to the terms is rounding.
        nothing = (self.residual_norm == 0) & (explained <= 1e-10 * self["total_norm"])
        return self.xp.where(nothing, np.nan, self._share_explained(explained))

    @_lazy
    def _ones(self) -> Array | None:
        """Each fit's term that stands for an intercept, or -1; `None` if none is looked for."""
        if not self.model.coding.formula.ones_are_intercept:
            return None
        found = ones.ones_column(self.solution.factors, self.n_terms, self.xp)
        return self.xp.where(self.failed, -1, found)

    @_lazy
    def _has_intercept(self) -> Array | bool:
        return self.model.has_intercept if self._ones is None else self._ones >= 0

    def term_effects(self) -> tuple[Array, Array]:
        """What each term adds to the intercept and to those before it, and whether it has a df."""
        factors, xp = self.solution.factors, self.xp
        effects = goodness.term_effects(factors, self.n_terms, self.model.constant, xp)
        kept = ~xp.isnan(self.solution.estimate)
        if self._ones is None:
            return effects, kept
        effects, spent = ones.effects_after_ones(factors, effects, self._ones, self.backend)
        return effects, kept & ~spent

    @_lazy
    def _explained_by_terms(self) -> Array:
        model, xp = self.model, self.xp
        centred = model.has_intercept and not model.spec.absorb
        norm = goodness.explained_norm(
            self.solution.factors, self.n_terms, model.constant, centred, self.backend
        )
        if self._ones is None:
            return norm
        beyond = ones.explained_after_ones(self.term_effects()[0], norm, self.residual_norm, xp)
        return xp.where(self._ones >= 0, beyond, norm)

    @_lazy
    def explained_norm(self) -> Array:
        if "explained_norm" in self.solution.extras:
            return self.solution.extras["explained_norm"]
        total = self.solution.extras.get("total_norm")
        if total is None:
            return self._explained_by_terms
        share = self.xp.maximum(1 - (self.residual_norm / total) ** 2, 0.0)
        return total * self.xp.sqrt(share)

    def _share_explained(self, explained: Array) -> Array:
        return 1 / (1 + (self.residual_norm / explained) ** 2)

    @_lazy
    def r_squared(self) -> Array:
        if "r_squared" in self.solution.extras:
            return self.solution.extras["r_squared"]
        return self._share_explained(self.explained_norm)

    @_lazy
    def adj_r_squared(self) -> Array:
        spent = (self.n_obs - self._has_intercept) / self.df_resid
        return self.xp.where(self.df_resid > 0, 1 - (1 - self.r_squared) * spent, np.nan)

    @_lazy
    def df_model(self) -> Array:
        return self.solution.rank - self._has_intercept

    @_lazy
    def f_statistic(self) -> Array:
        sigma = self.solution.sigma
        ratio = (self.explained_norm / sigma) ** 2 / self.df_model
        return self.xp.where((sigma > 0) & (self.df_model > 0), ratio, np.nan)

    @_lazy
    def gaussian_likelihood(self) -> Array:
        return goodness.gaussian_log_likelihood(self.solution.factors, self.residual_norm, self.xp)

    @_lazy
    def share_explained(self) -> Array:
        return self.model.spec.estimator.goodness.share(self)

    @_lazy
    def remarks(self) -> dict[Remark, np.ndarray]:
        found = self.model.spec.estimator.remarks(self)
        return {remark: self.host(fits) for remark, fits in found.items()}

    def least_squares_metrics(self) -> dict[str, Array]:
        columns = {"r_squared": self.r_squared, "adj_r_squared": self.adj_r_squared}
        if self.model.spec.absorb:
            columns["within_r_squared"] = self.within_r_squared
        f, df_model, df_resid = map(self.host, (self.f_statistic, self.df_model, self.sigma_df))
        p_value = f_p_values(f, df_model, df_resid, self.cpu)
        columns |= {"sigma": self.solution.sigma, "f_statistic": f, "f_p_value": p_value}
        return columns | self.likelihood_metrics(self.gaussian_likelihood)

    def likelihood_metrics(self, log_likelihood: Array) -> dict[str, Array]:
        log_likelihood = self.xp.where(self.failed, np.nan, log_likelihood)
        n_parameters = self.solution.rank + (not self.model.spec.estimator.fixed_dispersion)
        log_n = self.xp.log(self.solution.factors[:, OBSERVATIONS])
        return {
            "log_likelihood": log_likelihood,
            "aic": 2 * n_parameters - 2 * log_likelihood,
            "bic": log_n * n_parameters - 2 * log_likelihood,
        }
